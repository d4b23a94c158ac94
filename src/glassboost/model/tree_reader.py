"""One tree of a model file, validated so that no kernel reads outside its arrays."""

import numpy as np

from glassboost.foundation.arrays import Bools, Floats, Ints, Longs
from glassboost.model.fields import Fields
from glassboost.model.tree import Tree

MAX_INDEX = 2**31 - 1
_N_CODES = 2**24  # The whole numbers that float32 tells apart.


def read_tree(fields: Fields, n_columns: int, n_outputs: int, weight: float) -> Tree:
    sizes = fields.child("tree_param")
    n_nodes = sizes.count("num_nodes", MAX_INDEX)
    if n_nodes == 0:
        raise sizes.error("num_nodes", "is 0, but a tree has a root")
    width = sizes.count("size_leaf_vector", n_outputs, default=1) or 1
    if width not in (1, n_outputs):
        raise sizes.error("size_leaf_vector", f"is {width}, but the model has {n_outputs} outputs")
    left = fields.integers("left_children", n_nodes)
    right = fields.integers("right_children", n_nodes)
    for key in {"parents", "split_type"} & fields.values.keys():
        fields.integers(key, n_nodes)
    if width == 1:
        _refuse_any(fields, "right_children", (left == -1) & (right != -1), "has only one child")
    reachable = _reachable(fields, left, right)
    is_split, is_leaf = reachable & (left != -1), reachable & (left == -1)

    feature = fields.integers("split_indices", n_nodes)
    stray = is_split & ((feature < 0) | (feature >= n_columns))
    _refuse_any(fields, "split_indices", stray, f"is out of range for {n_columns} features")
    conditions = fields.floats("split_conditions", n_nodes)
    categories = _categories(fields, is_split)
    is_numeric = is_split.copy()
    is_numeric[list(categories)] = False
    _refuse_any(fields, "split_conditions", is_numeric & np.isnan(conditions), "has no threshold")

    base_weight = _statistic(fields, "base_weights", n_nodes * width, required=width > 1)
    base_weight = base_weight.reshape(n_nodes, width)
    value = _leaf_values(fields, is_leaf, right, conditions, base_weight, weight)
    return Tree(
        left=np.where(is_split, left, -1).astype(np.int32),
        right=np.where(is_split, right, -1).astype(np.int32),
        feature=np.where(is_split, feature, 0).astype(np.int32),
        threshold=np.where(is_numeric, conditions, np.float32(0)),
        default_left=is_split & (fields.integers("default_left", n_nodes) != 0),
        gain=_statistic(fields, "loss_changes", n_nodes),
        value=value,
        base_weight=base_weight,
        cover=_statistic(fields, "sum_hessian", n_nodes),
        categories=categories,
        weight=weight,
        pruned=tuple(np.flatnonzero(~reachable).tolist()),
    )


def _refuse_any(fields: Fields, key: str, faulty: Bools, fault: str) -> None:
    if faulty.any():
        raise fields.error(key, f"is wrong: node {faulty.argmax()} {fault}")


def _statistic(fields: Fields, key: str, length: int, required: bool = False) -> Floats:
    return fields.floats(key, length) if required or key in fields else np.zeros(length, np.float32)


def _reachable(fields: Fields, left: Longs, right: Longs) -> Bools:
    """Check that the links form trees, and mark the nodes of the one that starts at node 0."""
    n_nodes, is_split = len(left), left != -1
    for key, child in (("left_children", left), ("right_children", right)):
        stray = is_split & ((child < 0) | (child >= n_nodes))
        _refuse_any(fields, key, stray, f"has a child out of range for {n_nodes} nodes")
    n_parents = np.bincount(np.concatenate([[0], left[is_split], right[is_split]]), None, n_nodes)
    _refuse_any(fields, "left_children", n_parents > 1, "is reached twice, or lies on a cycle")
    if n_parents.all() and (np.minimum(left, right) > np.arange(n_nodes))[is_split].all():
        return np.ones(n_nodes, bool)  # Ids rise along every link, so all paths lead from 0.

    def below(roots: list[int]) -> Bools:
        nodes, lefts, rights = list(roots), left.tolist(), right.tolist()
        for node in nodes:
            if lefts[node] != -1:
                nodes += (lefts[node], rights[node])
        return np.bincount(np.array(nodes, np.int64), minlength=n_nodes) > 0

    reachable, pruned = below([0]), below(np.flatnonzero(n_parents == 0).tolist())
    _refuse_any(fields, "left_children", ~reachable & ~pruned, "lies on or under a cycle")
    return reachable


def _leaf_values(
    fields: Fields,
    is_leaf: Bools,
    right: Longs,
    conditions: Floats,
    base_weight: Floats,
    weight: float,
) -> Floats:
    width = base_weight.shape[1]
    if width == 1:
        key, stored = "split_conditions", conditions[:, None]
    elif "leaf_weights" not in fields:
        key, stored = "base_weights", base_weight
    else:
        key, rows = "leaf_weights", fields.floats("leaf_weights")
        if len(rows) % width:
            raise fields.error(key, f"has {len(rows)} entries, which is not a multiple of {width}")
        stray = is_leaf & ((right < 0) | (right >= len(rows) // width))
        _refuse_any(fields, "right_children", stray, "names a row out of range for leaf_weights")
        stored = rows.reshape(-1, width)[np.where(is_leaf, right, 0)]
    value = np.where(is_leaf[:, None], stored, np.float32(0))
    with np.errstate(over="ignore", invalid="ignore"):
        finite = np.isfinite(value * np.float32(weight))
    _refuse_any(fields, key, finite.sum(axis=1) < width, "is a leaf whose value is not finite")
    return value


def _categories(fields: Fields, is_split: Bools) -> dict[int, Ints]:
    nodes = fields.integers("categories_nodes", default=[])
    flagged = np.flatnonzero(fields.integers("split_type", default=[]))
    if not len(nodes) and not is_split[flagged].any():
        return {}
    if sorted(nodes.tolist()) != flagged.tolist():
        raise fields.error("categories_nodes", "must list the nodes whose split_type is 1")
    codes = fields.integers("categories")
    if ((codes < 0) | (codes >= _N_CODES)).any():
        raise fields.error("categories", f"has a code out of range: codes are below {_N_CODES}")
    starts = fields.integers("categories_segments", len(nodes)).tolist()
    sizes = fields.integers("categories_sizes", len(nodes)).tolist()
    runs = zip(nodes.tolist(), starts, sizes, strict=True)
    sets = {node: codes[s : s + n] for node, s, n in runs if is_split[node]}
    fit = all(0 <= s < s + n <= len(codes) for s, n in zip(starts, sizes, strict=True))
    if not fit or sum(sizes) > len(codes):
        raise fields.error("categories_sizes", "gives a set that is empty or out of range")
    return {node: np.unique(members).astype(np.int32) for node, members in sets.items()}
