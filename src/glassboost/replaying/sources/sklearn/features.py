"""A user's X, as a table on which the converted model decides as the estimator does."""

from typing import Any

import numpy as np
import pyarrow as pa

from glassboost.data.adapters import read_table
from glassboost.data.scoring import as_model_reads
from glassboost.foundation.arrays import Array, Doubles, Ints
from glassboost.model.ensemble import Model
from glassboost.model.predict import leaf_indices
from glassboost.replaying.sources.sklearn import estimators
from glassboost.replaying.sources.sklearn.thresholds import LARGEST_VALUE, on_their_sides
from glassboost.replaying.sources.tables import columns_in_model, in_model_kinds


def read_features(estimator: Any, features: Any) -> Any:
    """Replace infinite values, and those that float32 would send to another leaf."""
    schema = estimators.schema_of(estimator)
    table = in_model_kinds(features, schema)
    if isinstance(table, pa.Table):
        places = columns_in_model(table.column_names, schema)
        table = table.select(sorted(places, key=places.__getitem__))
    elif not isinstance(table, np.ndarray) or table.shape[1:] != (schema.n_columns,):
        return table
    thresholds, moved = estimators.used_thresholds(estimator), dict[int, Doubles]()
    for column in np.flatnonzero(~schema.is_categorical).tolist():
        values = _column(table, column)
        if values.dtype.kind == "f" and (np.abs(values) > LARGEST_VALUE).any():
            values = np.clip(values, -LARGEST_VALUE, LARGEST_VALUE)
            table = _with_columns(table, {column: values})
        if column in thresholds and values.dtype.itemsize > 4:
            kept = _kept_on_their_sides(values.astype(np.float64), thresholds[column])
            moved |= {} if kept is None else {column: kept}
    return _where_it_matters(estimator, table, moved) if moved else table


def _kept_on_their_sides(values: Doubles, thresholds: Doubles) -> Doubles | None:
    """Return `values` with a neighbouring float32 where rounding crosses a threshold, if any."""
    rounded = values.astype(np.float32)
    near = np.flatnonzero(rounded != values)
    near = near[np.isin(rounded[near], thresholds[np.abs(thresholds) < 1e38].astype(np.float32))]
    right = on_their_sides(values[near], thresholds)
    is_wrong = right != rounded[near]
    if not is_wrong.any():
        return None
    values[near[is_wrong]] = right[is_wrong]
    return values


def _where_it_matters(estimator: Any, table: Any, moved: dict[int, Doubles]) -> Any:
    """Move only the rows that would reach another leaf, as a diff shows each changed value."""
    changed = np.zeros(len(table), bool)
    for column, values in moved.items():
        changed |= np.abs(values - _column(table, column)) > 0
    rows, model = np.flatnonzero(changed), estimators.read_model(estimator)
    other = _with_columns(table, moved)
    changed[rows] = (_leaves(model, table, rows) != _leaves(model, other, rows)).any(axis=1)
    kept = {at: np.where(changed, values, _column(table, at)) for at, values in moved.items()}
    return _with_columns(table, kept) if changed.any() else table


def _leaves(model: Model, table: Any, rows: Array) -> Ints:
    chosen = table.take(rows) if isinstance(table, pa.Table) else table[rows]
    block, schema, _ = read_table(chosen, enable_categorical=True)
    block = as_model_reads(block, schema, model.schema)
    return leaf_indices(model, block, range(len(model.trees)), 1)


def _column(table: Any, column: int) -> Array:
    return np.asarray(table.column(column) if isinstance(table, pa.Table) else table[:, column])


def _with_columns(table: Any, columns: dict[int, Array]) -> Any:
    if isinstance(table, pa.Table):
        for column, values in columns.items():
            table = table.set_column(column, table.column_names[column], pa.array(values))
        return table
    table = table.astype(np.result_type(table, *columns.values()))
    for column, values in columns.items():
        table[:, column] = values
    return table
