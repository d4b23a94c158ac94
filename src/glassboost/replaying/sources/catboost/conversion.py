"""Turn what a CatBoost model stores into a `Model`."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from glassboost.data.category_values import hash_of, hashed_name
from glassboost.data.cuts import NO_LIMIT
from glassboost.data.schema import CategoryNames, Schema
from glassboost.foundation.arrays import Bools, Doubles, Floats, Ints
from glassboost.foundation.errors import NotConvertibleError
from glassboost.model.ensemble import Model
from glassboost.model.tree import Tree
from glassboost.replaying.sources.catboost import losses
from glassboost.replaying.sources.catboost.stored import CATEGORICAL, StoredModel, StoredTree
from glassboost.replaying.sources.converted import empty_model, release_in
from glassboost.replaying.sources.rounding import LARGEST_VALUE
from glassboost.replaying.trees import sums_of_leaves

# The hashes of a column of numbers are looked for among this many, from 0 on.
_NUMBERS_TRIED = 2**14
_ONE_HOT_NONE = -1


class _Splits(NamedTuple):
    """By condition. `code` is the category that goes right, or -1 for a numeric condition."""

    feature: Ints
    threshold: Floats
    default_left: Bools
    code: Ints


def schema_of(stored: StoredModel) -> Schema:
    types = tuple("c" if feature.kind == CATEGORICAL else "float" for feature in stored.features)
    return Schema(len(types), types=types if "c" in types else None).with_names(stored.names)


def convert(stored: StoredModel, data: Schema) -> Model:
    """`Tree.cover` holds the weight of a node's rows. A file keeps no sums of hessians, or gains.

    data : the rows' schema, which gives names to the categories. The file has only their hashes.
    """
    if stored.obstacle:
        raise NotConvertibleError(stored.obstacle)
    schema, codes = _with_categories(schema_of(stored), stored, data)
    lacks = {"cover", "gain", "base_weight", "search"}
    if not losses.loss_of(stored).is_ours:
        lacks.add("objective")
    model = empty_model(schema, losses.objective_of(stored), _finite(stored.bias), lacks)
    if not np.isfinite(model.base_score).all():
        raise ValueError("its bias is too large")
    model.writer_version = release_in(str(stored.info.get("catboost_version_info", "")))
    splits = _splits(stored, codes)
    for tree in stored.trees:
        model.add_round([_tree(tree, splits, stored.scale)], [0])
    return model


def _with_categories(
    schema: Schema, stored: StoredModel, data: Schema
) -> tuple[Schema, dict[int, Mapping[int, int]]]:
    """Return the schema with its categories' names, and for each such column the hashes' codes."""
    hashes: dict[int, set[int]] = {
        at: set() for at in np.flatnonzero(schema.is_categorical).tolist()
    }
    for column, value in stored.conditions:
        if column in hashes:
            hashes[column].add(int(value))
    by_name = schema.names and data.names and set(schema.names) <= set(data.names)
    categories: dict[int, CategoryNames] = {}
    codes: dict[int, Mapping[int, int]] = {}
    for column, wanted in hashes.items():
        place = data.names.index(schema.name(column)) if by_name and data.names else column
        names = data.categories.get(place, ())
        if data.n_columns and not names and (numbers := _as_numbers(wanted)) is not None:
            codes[column] = numbers
            continue
        found = {hash_of(name): code for code, name in enumerate(names)}
        # A column needs a name to be read by value, even if no split uses it.
        if unnamed := sorted(wanted - found.keys()) or ([] if names else [0]):
            found |= {hashed: code for code, hashed in enumerate(unnamed, len(names))}
            names = (*map(str, names), *map(hashed_name, unnamed))
        categories[column], codes[column] = names, found
    return Schema(schema.n_columns, schema.names, schema.types, categories), codes


def _as_numbers(hashes: set[int]) -> dict[int, int] | None:
    """Return the small whole number that has each hash, or None if one has none."""
    found: dict[int, int] = {}
    for number in range(_NUMBERS_TRIED):
        if len(found) == len(hashes):
            return found
        if (hashed := hash_of(number)) in hashes:
            found[hashed] = number
    return None


def _splits(stored: StoredModel, codes: Mapping[int, Mapping[int, int]]) -> _Splits:
    """A value goes right if it is above the border, which is to say not below the next float32."""
    conditions = stored.conditions
    feature = np.array([column for column, _ in conditions], np.int32)
    if ((feature < 0) | (feature >= len(stored.features))).any():
        raise ValueError("a split has a feature that the model lacks")
    code = np.array(
        [codes[at][int(value)] if at in codes else _ONE_HOT_NONE for at, value in conditions],
        np.int32,
    )
    borders = np.array([value for _, value in conditions], np.float64)
    if np.isnan(borders).any():
        raise ValueError("a border is not a number")
    borders[borders == -np.inf] = -LARGEST_VALUE  # As a replay reads such a value.
    borders = np.clip(borders, -NO_LIMIT, NO_LIMIT).astype(np.float32)
    # The outermost borders part missing values from all others.
    threshold = np.where(borders == -NO_LIMIT, borders, np.nextafter(borders, NO_LIMIT))
    nan_is_high = np.array([each.nan_is_high for each in stored.features])
    return _Splits(feature, threshold * (code < 0), ~nan_is_high[feature], code)


def _tree(stored: StoredTree, splits: _Splits, scale: float) -> Tree:
    left, conditions = stored.left, stored.conditions
    if ((conditions < 0) | (conditions >= len(splits.code))).any():
        raise ValueError("a tree has a split that the model lacks")
    is_split = left >= 0

    def by_node(field: np.ndarray) -> np.ndarray:
        spread = np.zeros(len(left), field.dtype)
        spread[is_split] = field[conditions]
        return spread

    value = np.zeros((len(left), stored.values.shape[1]), np.float32)
    value[~is_split] = _finite(stored.values * scale)
    cover = np.zeros(len(left))
    if stored.weights is not None:
        cover[~is_split] = stored.weights
    code, inner = splits.code[conditions], np.flatnonzero(is_split)
    return Tree(
        left=left,
        right=left + is_split,
        feature=by_node(splits.feature),
        threshold=by_node(splits.threshold),
        default_left=by_node(splits.default_left),
        gain=np.zeros(len(left), np.float32),
        value=value,
        base_weight=value,
        cover=_finite(sums_of_leaves(left, cover)),
        categories={int(inner[at]): code[at : at + 1] for at in np.flatnonzero(code >= 0).tolist()},
    )


def _finite(numbers: Doubles) -> Floats:
    if not (np.abs(numbers) <= NO_LIMIT).all():
        raise ValueError("a value or weight is not a finite float32")
    return numbers.astype(np.float32)
