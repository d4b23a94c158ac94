"""A model as the document that XGBoost 3.2 saves. Array types are those of its UBJSON."""

from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from glassboost.data.blocks import offsets_of
from glassboost.foundation.arrays import Floats, Ints, Longs
from glassboost.model.category_names import write_category_names
from glassboost.model.ensemble import Model
from glassboost.model.table import Lists, Table
from glassboost.model.tree import Tree
from glassboost.model.weights import write_weights

_NO_NODE = 2**31 - 1
_NO_THRESHOLD = np.float32(1e-45)


def write_document(model: Model) -> dict[str, Any]:
    learner = {
        "attributes": model.attributes,
        "feature_names": list(model.schema.names or ()),
        "feature_types": list(model.schema.types or ()),
        "gradient_booster": write_weights(model.linear) if model.linear else _booster(model),
        "learner_model_param": {
            "base_score": _number_list(model.base_score),
            "boost_from_average": str(int(model.boost_from_average)),
            "num_class": str(model.num_class),
            "num_feature": str(model.schema.n_columns),
            "num_target": str(1 if model.num_class > 1 else model.n_outputs),
        },
        "objective": model.objective,
    }
    return {"learner": learner, "version": list(model.version_to_write)}


def _number_list(values: Floats) -> str:
    """Format 0.5 and 20 as XGBoost does: "[5E-1,2E1]"."""
    texts = [np.format_float_scientific(np.float32(v), trim="-", exp_digits=1) for v in values]
    return "[" + ",".join(texts).replace("e", "E").replace("+", "") + "]"


def _booster(model: Model) -> dict[str, Any]:
    trees = model.trees
    is_dart = model.is_dart or model.has_weighted_trees
    if any(tree.n_outputs > 1 for tree in trees):  # XGBoost 3.2 has no dart for vector leaves.
        trees = [replace(tree, value=tree.weighted_value, weight=1.0) for tree in trees]
        is_dart = False
    contents = {
        "cats": write_category_names(model.schema),
        "gbtree_model_param": {
            "num_parallel_tree": str(model.num_parallel_tree),
            "num_trees": str(len(trees)),
        },
        "iteration_indptr": [int(start) for start in model.iteration_indptr],
        "tree_info": [int(output) for output in model.tree_outputs],
        "trees": _tables(trees, model.schema.n_columns),
    }
    gbtree = {"model": contents, "name": "gbtree"}
    if not is_dart:
        return gbtree
    return {"gbtree": gbtree, "name": "dart", "weight_drop": [float(t.weight) for t in trees]}


def _tables(trees: list[Tree], n_columns: int) -> list[Table]:
    """Return one table for each run of trees whose leaves and base weights are equally wide."""
    tables, first_id = [], 0
    for _, run in groupby(trees, key=lambda tree: (tree.n_outputs, tree.base_weight.shape[1])):
        tables.append(_table(list(run), first_id, n_columns))
        first_id += tables[-1].n_rows
    return tables


def _table(trees: list[Tree], first_id: int, n_columns: int) -> Table:
    def joined(name: str, dtype: type) -> Any:
        return np.concatenate([getattr(tree, name) for tree in trees]).astype(dtype, copy=False)

    width, n_nodes = trees[0].n_outputs, [tree.n_nodes for tree in trees]
    offsets, is_vector = offsets_of(np.array(n_nodes)), width > 1
    left, right = joined("left", np.int32), joined("right", np.int32)
    is_split = left >= 0
    pruned = [start + n for tree, start in zip(trees, offsets, strict=False) for n in tree.pruned]
    is_misplaced = is_split & (right != left + 1)
    is_misplaced[pruned] = is_vector
    if is_misplaced.any():
        chosen = zip(trees, np.logical_or.reduceat(is_misplaced, offsets[:-1]), strict=True)
        return _table([_renumbered(t) if flag else t for t, flag in chosen], first_id, n_columns)

    categories, categorical = _categories(trees, offsets)
    value, split_type = joined("value", np.float32), np.zeros(len(left), np.uint8)
    at_leaves = _NO_THRESHOLD if is_vector else value[:, 0]
    conditions = np.where(is_split, joined("threshold", np.float32), at_leaves)
    split_type[categorical], conditions[categorical] = 1, _NO_THRESHOLD
    features = joined("feature", np.int32) * is_split
    default_left = (joined("default_left", bool) & is_split).view(np.uint8)
    parents = _parents(left, offsets, of_root=-1 if is_vector else _NO_NODE)
    features[pruned], default_left[pruned], parents[pruned] = _NO_NODE, 1, 0
    base_weights = joined("base_weight", np.float32)
    columns: dict[str, Any] = {
        "base_weights": Lists(base_weights.ravel(), offsets * base_weights.shape[1]),
        "id": list(range(first_id, first_id + len(trees))),
        "tree_param": _sizes(trees, n_nodes, n_columns),
    }
    right = np.where(is_split, right, np.int32(-1))
    if is_vector:  # A leaf's right child is its row of `leaf_weights`.
        n_leaves = offsets_of(~is_split)
        right[~is_split] = (n_leaves[:-1] - np.repeat(n_leaves[offsets[:-1]], n_nodes))[~is_split]
        columns["leaf_weights"] = Lists(value[~is_split].ravel(), n_leaves[offsets] * width)
    by_node = {
        "default_left": default_left,
        "left_children": left,
        "loss_changes": joined("gain", np.float32),
        "parents": parents,
        "right_children": right,
        "split_conditions": conditions,
        "split_indices": features,
        "split_type": split_type,
        "sum_hessian": joined("cover", np.float32),
    }
    columns |= {key: Lists(values, offsets) for key, values in by_node.items()}
    return Table(len(trees), columns | categories)


def _sizes(trees: list[Tree], n_nodes: list[int], n_columns: int) -> Table:
    columns = {
        "num_deleted": [str(len(tree.pruned)) for tree in trees],
        "num_feature": [str(n_columns)] * len(trees),
        "num_nodes": [str(count) for count in n_nodes],
        "size_leaf_vector": [str(trees[0].n_outputs)] * len(trees),
    }
    return Table(len(trees), columns)


def _parents(left: Ints, offsets: Longs, of_root: int) -> Ints:
    """Each right child must follow its sibling."""
    splits = np.flatnonzero(left >= 0)
    roots = np.repeat(offsets[:-1], np.diff(offsets))[splits]
    parents, children = np.full(len(left), -1, np.int32), roots + left[splits]
    parents[children] = parents[children + 1] = splits - roots
    parents[offsets[:-1]] = of_root
    return parents


def _categories(trees: list[Tree], offsets: Longs) -> tuple[dict[str, Lists], Longs]:
    """Return the fields of the categorical splits, and their places among all trees' nodes."""
    ids = [sorted(tree.categories) for tree in trees]
    sets = [tree.categories[node] for tree, own in zip(trees, ids, strict=True) for node in own]
    nodes = np.array([node for own in ids for node in own], np.int32)
    n_sets, sizes = np.array([*map(len, ids)]), np.array([*map(len, sets)], np.int64)
    first_sets, first_codes = offsets_of(n_sets), offsets_of(sizes)
    codes = np.concatenate(sets or [np.empty(0, np.int32)]).astype(np.int32, copy=False)
    segments = first_codes[:-1] - np.repeat(first_codes[first_sets[:-1]], n_sets)
    fields = {
        "categories": Lists(codes, first_codes[first_sets]),
        "categories_nodes": Lists(nodes, first_sets),
        "categories_segments": Lists(segments, first_sets),
        "categories_sizes": Lists(sizes, first_sets),
    }
    return fields, np.repeat(offsets[:-1], n_sets) + nodes


def _renumbered(tree: Tree) -> Tree:
    """Number the nodes breadth first. XGBoost takes a right child to follow its sibling."""
    order = [0]
    for node in order:
        if tree.left[node] >= 0:
            order += [tree.left[node], tree.right[node]]
    return tree.with_nodes(np.array(order))
