"""A saved model's columns: their names, their categories, and what is missing in them."""

from typing import Any

import numpy as np

from glassboost.data.schema import CategoryNames, Schema, require_unicode, spelled_as
from glassboost.foundation.arrays import Bools
from glassboost.foundation.errors import GlassboostError, NotConvertibleError, listing, warn
from glassboost.model.training_facts import TrainingFacts
from glassboost.replaying.sources.lightgbm import trees
from glassboost.replaying.sources.lightgbm.saved import FeatureInfo, SavedModel, SavedTrees

# A replay stores the zeros of a sparse table, unless it has more columns than this.
_MOST_COLUMNS_TO_FILL = 1000


def schema_of(saved: SavedModel, splits: SavedTrees, data: Schema) -> Schema:
    """data : the rows that the model is read for, if any"""
    n_columns, names = len(saved.features), _names(saved.feature_names, data)
    is_categorical = np.array([bool(info and info.codes is not None) for info in saved.features])
    if (is_categorical[splits.split_feature] != trees.is_categorical(splits)).any():
        raise GlassboostError("its trees and its feature_infos disagree on what is categorical")
    schema = Schema(n_columns).with_names(names)
    categories = _categories(saved, schema, data)
    for column in categories:
        is_categorical[column] |= saved.features[column] is None
    has_types = is_categorical.any() or categories
    types = tuple("c" if flag else "float" for flag in is_categorical) if has_types else None
    return Schema(n_columns, schema.names, types, categories)


def named_columns(saved: SavedModel, data: Schema) -> Schema:
    """Return the columns as LightGBM's own `predict` wants them, without reading the trees."""
    schema = Schema(len(saved.features)).with_names(_names(saved.feature_names, data))
    categories = _categories(saved, schema, data)
    types = tuple("c" if column in categories else "float" for column in range(schema.n_columns))
    return Schema(schema.n_columns, schema.names, types, categories)


def reading_rules(schema: Schema, splits: SavedTrees, data: Schema) -> TrainingFacts:
    """An absent entry of a sparse table is 0, and with `zero_as_missing` a numeric 0 is missing."""
    features, kinds = splits.split_feature, trees.missing_types(splits)
    is_zero = (kinds == trees.ZERO) & ~trees.is_categorical(splits)
    # In the other columns, a missing value goes the way that 0 goes.
    tells_apart = schema.is_categorical
    tells_apart[features[kinds == trees.NAN]] = True
    facts = TrainingFacts(None, container="dense", unknown_is_missing=True)
    if is_zero.any():
        if tells_apart[features[is_zero]].any():
            raise NotConvertibleError("a feature in which 0 is missing only for some trees")
        facts = facts._replace(container="sparse", zero_free=True, zero_width=trees.ZERO_WIDTH)
    elif not (data.open_ended and data.n_columns > _MOST_COLUMNS_TO_FILL):
        tells_apart[:] = True
    return facts._replace(complete=_edges_of(tells_apart))


def _edges_of(columns: Bools) -> tuple[int, ...]:
    return tuple(np.flatnonzero(np.diff(columns, prepend=False, append=False)).tolist())


def _names(saved: list[str], data: Schema) -> tuple[str, ...] | None:
    """LightGBM numbers the columns that have no names."""
    if saved == [f"Column_{column}" for column in range(len(saved))]:
        return None
    return spelled_as(saved, data.names)


def _categories(saved: SavedModel, schema: Schema, data: Schema) -> dict[int, CategoryNames]:
    """The file lists the categories of the pandas columns in order, but does not name them."""
    lists = saved.pandas_categorical
    if not lists:
        return {}
    declared = {data.name(column) for column in data.declared}
    is_declared = np.array([schema.name(at) in declared for at in range(schema.n_columns)])
    scores = np.array([[_fit(len(names), info) for info in saved.features] for names in lists])
    found, unclear = {}, []
    for column, indices in _best_matches(scores + 4 * is_declared).items():
        choices = {_as_names(lists[index]) for index in indices}
        if len(choices) > 1:
            unclear.append(schema.name(column))
        elif names := choices.pop():
            found[column] = names
    if unclear:
        warn(
            "category-names-lost",
            f"LightGBM's file does not show which categories belong to {listing(unclear)}. They "
            "are matched by code, so give the same categories as in training, in the same order.",
        )
    return found


def _fit(n_names: int, info: FeatureInfo | None) -> float:
    """Score a feature as the codes of so many categories. Ordered ones make a numeric feature."""
    if info is None:
        return 1
    if info.low < 0 or info.high >= n_names or info.low % 1 or info.high % 1:
        return -np.inf
    uses_last = info.high == n_names - 1
    return 2 * uses_last if info.codes is None else 3 + uses_last


def _best_matches(scores: Any) -> dict[int, list[int]]:
    """Match each list with a later column than the one before, for the highest total score.

    scores : (lists, columns)
    Return, by column, the lists that some best matching gives it.
    """

    def best_up_to(table: Any) -> Any:
        totals = table.copy()
        for index in range(1, len(table)):
            totals[index] += np.append(-np.inf, np.maximum.accumulate(totals[index - 1])[:-1])
        return totals

    is_possible = np.isfinite(scores)
    totals = best_up_to(scores) + best_up_to(scores[::-1, ::-1])[::-1, ::-1]
    totals -= np.where(is_possible, scores, 0)
    is_best = np.isfinite(totals) & (totals == totals.max())
    if not is_best.any():
        raise GlassboostError("its pandas_categorical does not fit its feature_infos")
    columns = np.flatnonzero(is_best.any(axis=0)).tolist()
    return {column: np.flatnonzero(is_best[:, column]).tolist() for column in columns}


def _as_names(names: list[Any]) -> Any:
    """Return nothing for names that no `DMatrix` takes, such as fractions."""
    if {*map(type, names)} == {str}:
        require_unicode(names, "The category")
    elif all(
        isinstance(name, int | float) and abs(name) < 2**63 and name % 1 == 0 for name in names
    ):
        names = [int(name) for name in names]
    else:
        return ()
    if len(set(names)) < len(names):
        raise GlassboostError("its pandas_categorical lists a category twice")
    return tuple(names)
