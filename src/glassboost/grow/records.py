"""The tree builder's fixed-point state, put into the records that observers read."""

from collections.abc import Callable
from typing import Any

import numpy as np

from glassboost.data.schema import Schema
from glassboost.events import node_dtype
from glassboost.foundation.arrays import Array, Doubles, Ints, Longs, Records
from glassboost.foundation.params import Params
from glassboost.grow import rules
from glassboost.grow.grown_trees import GrownTrees
from glassboost.grow.nodes import LEFT, MISSING, Nodes

_WORDS = np.array(rules.VERDICTS)


def candidate_records(
    dtype: np.dtype[Any],
    nodes: Nodes,
    slots: Longs,
    splits: Records,
    left_sums: Longs,
    right_codes: Callable[[int], Ints],
    schema: Schema,
) -> Records:
    """Return a record of `dtype`, which has CANDIDATE's fields, for each split of a node."""
    records = np.zeros(len(splits), dtype)
    _describe_splits(records, splits, left_sums, nodes, slots, right_codes, schema)
    records["rejected_by"] = _WORDS[splits["verdict"]]
    return records


def node_records(grown: GrownTrees, params: Params, schema: Schema) -> Records:
    """Return the record of every node of `grown`, in its order."""
    nodes, table, splits = grown.nodes, grown.table, grown.splits
    records = np.zeros(len(table), node_dtype(grown.weights.shape[1]))
    is_leaf = table["left_id"] < 0
    records["node"] = nodes.ids(grown.slots)
    records["parent"] = np.where(table["parent"] < 0, -1, nodes.ids(table["parent"]))
    records["left"], records["right"] = table["left_id"], table["left_id"] + ~is_leaf
    records["depth"], records["n_rows"] = table["depth"], table["n_rows"]

    split_sums = nodes.split_sums[grown.slots]
    missing = split_sums[:, MISSING] / grown.scales
    vectors: dict[str, Array] = {
        "grad": grown.sums[:, :, 0],
        "hess": grown.sums[:, :, 1],
        "missing_grad": missing[:, :, 0],
        "missing_hess": missing[:, :, 1],
        "weight": grown.weights,
        "leaf_value": np.where(is_leaf[:, None], grown.values, 0),
    }
    for name, vector in vectors.items():
        records[name] = vector.reshape(records[name].shape)

    lightest = _describe_splits(
        records, splits, split_sums[:, LEFT], nodes, grown.slots,
        lambda at: nodes.right_codes(grown.slots[at]), schema,
    )  # fmt: skip
    verdicts = splits["verdict"].copy()
    verdicts[is_leaf & (verdicts == rules.ADMITTED)] = rules.MAX_LEAVES
    records["stop_reason"] = _WORDS[verdicts]
    records["admitted_at"] = np.select(
        [verdicts == v for v in (rules.GAMMA, rules.MIN_CHILD_WEIGHT, rules.MAX_DEPTH)],
        [splits["gain"], _rounded_down(lightest), table["depth"] + 1],
    )
    _rank_waiting(records, table["tree"], np.flatnonzero(verdicts == rules.MAX_LEAVES), params)
    return records


def _describe_splits(
    records: Records,
    splits: Records,
    left: Longs,
    nodes: Nodes,
    slots: Longs,
    right_codes: Callable[[int], Ints],
    schema: Schema,
) -> Doubles:
    """Fill the fields that nodes and candidates share. Return each split's least hessian sum."""
    exists = splits["feature"] >= 0
    scales = nodes.scales[nodes.table["tree"][slots], :, 1]
    left_hess = np.where(exists[:, None], left[:, :, 1] / scales, 0)
    right_hess = np.where(exists[:, None], (nodes.sums[slots, :, 1] - left[:, :, 1]) / scales, 0)
    records["feature"], records["gain"] = splits["feature"], splits["gain"]
    records["threshold"] = nodes.thresholds_of(splits)
    records["default_left"] = splits["default_left"]
    records["categories"].fill(())
    for at in np.flatnonzero(exists & nodes.cuts.is_categorical[splits["feature"]]).tolist():
        records["categories"][at] = _names(right_codes(at), splits["feature"][at], schema)
    records["left_hess"] = np.cumsum(left_hess, axis=1)[:, -1]
    records["right_hess"] = np.cumsum(right_hess, axis=1)[:, -1]
    return np.minimum(left_hess, right_hess).min(axis=1)


def _names(codes: Ints, feature: int, schema: Schema) -> tuple[str | int, ...]:
    names = schema.categories.get(int(feature))
    return tuple(names[code] if names else code for code in codes.tolist())


def _rounded_down(values: Doubles) -> Doubles:
    """Parameters are rounded to float32, which must not lift one above what it is to admit."""
    rounded = values.astype(np.float32)
    return np.where(rounded > values, np.nextafter(rounded, -np.inf), rounded).astype(np.float64)


def _rank_waiting(records: Records, trees: Longs, waiting: Longs, params: Params) -> None:
    """Each leaf that `max_leaves` stopped needs one more leaf than the one before it in line."""
    if params.grow_policy == "lossguide":
        waiting = waiting[np.lexsort((-records["gain"][waiting], trees[waiting]))]
    place_in_line = np.arange(len(waiting)) - np.searchsorted(trees[waiting], trees[waiting])
    records["admitted_at"][waiting] = params.max_leaves + 1 + place_in_line
