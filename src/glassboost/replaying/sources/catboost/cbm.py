"""Read CatBoost's binary format: "CBM1", a length, and a FlatBuffer.

The numbers of the fields follow `model.fbs` and `features.fbs` in CatBoost's source.
"""

import json
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import numpy as np

from glassboost.foundation.arrays import Doubles, Longs
from glassboost.replaying.sources.catboost import stored
from glassboost.replaying.sources.catboost.flatbuffer import Table
from glassboost.replaying.sources.catboost.stored import Condition, Feature, StoredModel, StoredTree

MAGIC = b"CBM1"
_FORMAT = "FlabuffersModel_v1"  # So CatBoost spells it.
_JSON_ENTRIES = ("params", "class_params", "multiclass_params")
_TEXT_ENTRIES = ("catboost_version_info", "loss_function")
_NAN_AS_TRUE = 2


class _Field(IntEnum):
    """The fields of the table `TModelTrees`."""

    N_OUTPUTS = 0
    SPLITS = 1
    TREE_SIZES = 2
    TREE_STARTS = 3
    CATEGORICAL = 4
    NUMERIC = 5
    ONE_HOT = 6
    TARGET_STATISTICS = 7
    LEAF_VALUES = 8
    LEAF_WEIGHTS = 9
    STEPS = 10
    VALUE_STARTS = 11
    TEXT = 12
    SCALE = 14
    BIAS = 15
    BIASES = 16
    EMBEDDING = 18


def read(content: bytes) -> StoredModel:
    size = int.from_bytes(content[4:8], "little")
    if len(content) < 8 + size:
        raise ValueError(f"it has {len(content):,} bytes, but needs {8 + size:,}")
    core = Table(content[8 : 8 + size])
    if core.text(0) != _FORMAT:
        raise ValueError(f"the format {core.text(0)[:40]!r} is unknown")
    body = core.table(1)
    model = StoredModel(
        list(_features(body)),
        _info(core),
        body.scalar(_Field.SCALE, "<f8", 1.0),
        _bias(body, size),
        has_target_statistics=len(body.vector(_Field.TARGET_STATISTICS, "<u4")) > 0,
    )
    if not model.obstacle:
        model.conditions, model.trees = list(_conditions(body)), _trees(body, len(model.bias))
    return model


def _info(core: Table) -> dict[str, Any]:
    entries = {entry.text(0): entry for entry in core.tables(2)}
    info = {key: entries[key].text(1) for key in _TEXT_ENTRIES if key in entries}
    return info | {key: json.loads(entries[key].text(1)) for key in _JSON_ENTRIES if key in entries}


def _bias(body: Table, file_size: int) -> Doubles:
    n_outputs, bias = body.scalar(_Field.N_OUTPUTS, "<i4", 0), body.vector(_Field.BIASES, "<f8")
    if not 0 < n_outputs < file_size or len(bias) not in (0, n_outputs):
        raise ValueError(f"it has {n_outputs:,} outputs and {len(bias):,} biases")
    return bias if len(bias) else np.full(n_outputs, body.scalar(_Field.BIAS, "<f8", 0.0))


def _features(body: Table) -> Iterator[Feature]:
    for table in body.tables(_Field.NUMERIC):
        nan_is_high = table.scalar(0, "?", False) and table.scalar(5, "i1", 0) == _NAN_AS_TRUE
        yield Feature(table.scalar(2, "<i4", -1), table.text(4), stored.NUMERIC, nan_is_high)
    for field, kind in (
        (_Field.CATEGORICAL, stored.CATEGORICAL),
        (_Field.TEXT, stored.TEXT),
        (_Field.EMBEDDING, stored.EMBEDDING),
    ):
        for table in body.tables(field):
            yield Feature(table.scalar(1, "<i4", -1), table.text(2), kind)


def _conditions(body: Table) -> Iterator[Condition]:
    """The trees number all borders, feature after feature, and then all one-hot values."""
    for table in body.tables(_Field.NUMERIC):
        column = table.scalar(2, "<i4", -1)
        yield from (Condition(column, border) for border in table.vector(3, "<f4").tolist())
    columns = {
        table.scalar(0, "<i4", -1): table.scalar(1, "<i4", -1)
        for table in body.tables(_Field.CATEGORICAL)
    }
    for table in body.tables(_Field.ONE_HOT):
        column = columns[table.scalar(0, "<i4", -1)]
        yield from (Condition(column, value) for value in table.vector(1, "<u4").tolist())


def _trees(body: Table, n_outputs: int) -> list[StoredTree]:
    splits, sizes, starts = (
        body.vector(field, "<i4").astype(np.int64)
        for field in (_Field.SPLITS, _Field.TREE_SIZES, _Field.TREE_STARTS)
    )
    ends = np.cumsum(sizes)
    if (sizes < 0).any() or not np.array_equal(starts, ends - sizes) or sizes.sum() != len(splits):
        raise ValueError("the sizes of the trees do not add up to their splits")
    values = body.vector(_Field.LEAF_VALUES, "<f8").reshape(-1, n_outputs)
    weights = body.vector(_Field.LEAF_WEIGHTS, "<f8")
    if len(weights) not in (0, len(values)):
        raise ValueError("the leaves do not have one weight each")
    spans = [slice(*pair) for pair in zip(starts.tolist(), ends.tolist(), strict=True)]
    steps = body.vector(_Field.STEPS, "(2,)<u2")
    if len(steps):
        value_starts = body.vector(_Field.VALUE_STARTS, "<u4")
        return [
            _tree_of_any_shape(splits[span], steps[span], value_starts[span], values, weights)
            for span in spans
        ]
    trees, first = [], 0
    for span in spans:
        own = slice(first, first := first + 2 ** min(span.stop - span.start, stored.MAX_DEPTH))
        own_weights = weights[own] if len(weights) else None
        trees.append(stored.symmetric_tree(splits[span], values[own], own_weights))
    if first != len(values):
        raise ValueError("some leaf values belong to no tree")
    return trees


def _tree_of_any_shape(
    splits: Longs, steps: Longs, value_starts: Longs, values: Doubles, weights: Doubles
) -> StoredTree:
    """A node has a step forward to each child. With a step of 0, the row gets the node's value."""
    by_node = steps.tolist()

    def children(node: tuple[int, bool]) -> list[tuple[int, bool]]:
        place, has_stopped = node
        if has_stopped or not any(by_node[place]):
            return []
        return [(place + step, not step) for step in by_node[place]]

    left, inner, leaves = stored.walk((0, False), children, 2 * len(steps) + 1)
    rows, remainder = np.divmod(value_starts[[place for place, _ in leaves]], values.shape[1])
    if remainder.any():
        raise ValueError("a leaf starts in the middle of another")
    conditions = splits[[place for place, _ in inner]]
    return StoredTree(left, conditions, values[rows], weights[rows] if len(weights) else None)
