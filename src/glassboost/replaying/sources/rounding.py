"""For libraries that take infinite values, or send a float64 value left if it is `<=` a threshold.

A `DMatrix` holds finite float32 values. These functions keep each row in its leaf despite that.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from glassboost.data.adapters import read_table
from glassboost.data.cuts import NO_LIMIT
from glassboost.data.schema import Schema
from glassboost.data.scoring import as_model_reads
from glassboost.foundation.arrays import Array, Doubles, Floats, Ints
from glassboost.model.ensemble import Model
from glassboost.model.predict import leaf_indices

# What stands for an infinite value.
LARGEST_VALUE = np.nextafter(NO_LIMIT, np.float32(0))


class Thresholds(NamedTuple):
    """A column's ascending thresholds: the library's own, and those of the converted model."""

    own: Doubles
    converted: Floats


def is_table(features: Any) -> bool:
    """Whether the other functions can read `features`."""
    is_array = isinstance(features, np.ndarray) or hasattr(features, "iloc")
    return isinstance(features, pa.Table) or (is_array and features.ndim == 2)


def with_finite_values(table: Any) -> Any:
    clipped = {}
    for column in range(table.shape[1]):
        values = _numbers(table, column)
        if values.dtype.kind == "f" and (np.abs(values) > LARGEST_VALUE).any():
            clipped[column] = np.clip(values, -LARGEST_VALUE, LARGEST_VALUE)
    return _with_columns(table, clipped) if clipped else table


def has_wide_numbers(table: Any) -> bool:
    return any(_numbers(table, at).dtype.itemsize > 4 for at in range(table.shape[1]))


def kept_in_leaves(
    table: Any,
    places: Sequence[int],
    thresholds: Mapping[int, Thresholds],
    read_model: Callable[[Schema], Model],
) -> Any:
    """Give a neighbouring float32 to each value that rounding would send to another leaf.

    places : for each column of the model, its place in `table`
    thresholds : by column of the model
    """
    moved, changed = dict[int, Doubles](), np.zeros(len(table), bool)
    for column, limits in thresholds.items():
        values = _numbers(table, places[column])
        if values.dtype.itemsize > 4 and (kept := _on_their_sides(values, limits)) is not None:
            moved[places[column]] = kept
            changed |= np.abs(kept - values) > 0
    if not moved:
        return table
    # Only the rows that would reach another leaf move, as a diff shows each changed value.
    rows = np.flatnonzero(changed)
    before, after = (
        _leaves(_part(each, rows, places), read_model)
        for each in (table, _with_columns(table, moved))
    )
    changed[rows] = (before != after).any(axis=1)
    needed = {at: np.where(changed, values, _numbers(table, at)) for at, values in moved.items()}
    return _with_columns(table, needed) if changed.any() else table


def _on_their_sides(numbers: Array, limits: Thresholds) -> Doubles | None:
    """Return None unless rounding takes a value across a threshold."""
    values, rounded = numbers.astype(np.float64), numbers.astype(np.float32)
    near = np.flatnonzero(rounded != values)
    near = near[np.isin(rounded[near], limits.own[np.abs(limits.own) < 1e38].astype(np.float32))]
    edges = np.concatenate([[-NO_LIMIT], limits.converted, [NO_LIMIT]], dtype=np.float32)
    bins = limits.own.searchsorted(values[near])
    right = np.clip(rounded[near], edges[bins], np.nextafter(edges[1:], -NO_LIMIT)[bins])
    is_wrong = right != rounded[near]
    if not is_wrong.any():
        return None
    values[near[is_wrong]] = right[is_wrong]
    return values


def _leaves(table: Any, read_model: Callable[[Schema], Model]) -> Ints:
    block, schema, _ = read_table(table, enable_categorical=True)
    model = read_model(schema)
    block = as_model_reads(block, schema, model.schema)
    return leaf_indices(model, block, range(len(model.trees)), 1)


def _part(table: Any, rows: Array, columns: Sequence[int]) -> Any:
    if isinstance(table, pa.Table):
        return table.select(columns).take(rows)
    return table[rows][:, columns] if isinstance(table, np.ndarray) else table.iloc[rows, columns]


def _numbers(table: Any, column: int) -> Array:
    """A column that does not hold numbers gives an empty array."""
    nothing = np.empty(0, np.float32)
    if isinstance(table, pa.Table):
        cells: Any = table.column(column)
        is_number = pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)
        return np.asarray(cells) if is_number else nothing
    cells = table[:, column] if isinstance(table, np.ndarray) else table.iloc[:, column]
    if cells.dtype.kind not in "iuf":
        return nothing
    is_nullable = not isinstance(cells.dtype, np.dtype)
    return cells.to_numpy(np.float64, na_value=np.nan) if is_nullable else np.asarray(cells)


def _with_columns(table: Any, columns: Mapping[int, Array]) -> Any:
    if isinstance(table, pa.Table):
        for column, values in columns.items():
            table = table.set_column(column, table.column_names[column], pa.array(values))
    elif isinstance(table, np.ndarray):
        table = table.astype(np.result_type(table, *columns.values()))
        for column, values in columns.items():
            table[:, column] = values
    else:
        table = table.copy()
        for column, values in columns.items():
            table.isetitem(column, values)
    return table
