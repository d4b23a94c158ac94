"""A model as the document that XGBoost 3.2 saves. Array types are those of its UBJSON."""

from dataclasses import replace
from typing import Any

import numpy as np

from glassboost.foundation.arrays import Floats
from glassboost.model.category_names import write_category_names
from glassboost.model.ensemble import Model
from glassboost.model.tree import Tree

_NO_NODE = 2**31 - 1
_NO_THRESHOLD = np.float32(1e-45)


def write_document(model: Model) -> dict[str, Any]:
    learner = {
        "attributes": model.attributes,
        "feature_names": list(model.schema.names or ()),
        "feature_types": list(model.schema.types or ()),
        "gradient_booster": _booster(model),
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
    if any(tree.n_outputs > 1 for tree in trees):  # XGBoost 3.2 has no dart for vector leaves.
        trees = [replace(tree, value=tree.weighted_value, weight=1.0) for tree in trees]
    contents = {
        "cats": write_category_names(model.schema),
        "gbtree_model_param": {
            "num_parallel_tree": str(model.num_parallel_tree),
            "num_trees": str(len(trees)),
        },
        "iteration_indptr": [int(start) for start in model.iteration_indptr],
        "tree_info": [int(output) for output in model.tree_outputs],
        "trees": [_tree(tree, index, model.schema.n_columns) for index, tree in enumerate(trees)],
    }
    gbtree = {"model": contents, "name": "gbtree"}
    if all(tree.weight == 1 for tree in trees):
        return gbtree
    return {"gbtree": gbtree, "name": "dart", "weight_drop": [float(t.weight) for t in trees]}


def _tree(tree: Tree, index: int, n_columns: int) -> dict[str, Any]:
    is_vector, is_split = tree.n_outputs > 1, tree.left >= 0
    if (is_split & (tree.right != tree.left + 1)).any() or (is_vector and tree.pruned):
        return _tree(_renumbered(tree), index, n_columns)
    categorical = sorted(tree.categories)
    sets = [tree.categories[node] for node in categorical]
    sizes = np.array([len(codes) for codes in sets], np.int64)
    split_type = np.zeros(tree.n_nodes, np.uint8)
    conditions = np.where(
        is_split, tree.threshold, _NO_THRESHOLD if is_vector else tree.value[:, 0]
    )
    if categorical:
        split_type[categorical], conditions[categorical] = 1, _NO_THRESHOLD
    features = np.where(is_split, tree.feature, 0).astype(np.int32)
    default_left = np.logical_and(is_split, tree.default_left).astype(np.uint8)
    parents = tree.parent
    parents[0] = -1 if is_vector else _NO_NODE
    if pruned := list(tree.pruned):
        features[pruned], default_left[pruned], parents[pruned] = _NO_NODE, 1, 0
    right = np.where(is_split, tree.right, np.cumsum(~is_split) - 1 if is_vector else -1)
    document = {
        "base_weights": tree.base_weight.astype(np.float32).ravel(),
        "categories": np.concatenate(sets or [np.empty(0, np.int32)]).astype(np.int32),
        "categories_nodes": np.array(categorical, np.int32),
        "categories_segments": np.cumsum(sizes) - sizes,
        "categories_sizes": sizes,
        "default_left": default_left,
        "id": index,
        "left_children": tree.left.astype(np.int32),
        "loss_changes": tree.gain.astype(np.float32),
        "parents": parents,
        "right_children": right.astype(np.int32),
        "split_conditions": conditions.astype(np.float32),
        "split_indices": features,
        "split_type": split_type,
        "sum_hessian": tree.cover.astype(np.float32),
        "tree_param": {
            "num_deleted": str(len(pruned)),
            "num_feature": str(n_columns),
            "num_nodes": str(tree.n_nodes),
            "size_leaf_vector": str(tree.n_outputs),
        },
    }
    if is_vector:
        document["leaf_weights"] = tree.value[~is_split].astype(np.float32).ravel()
    return document


def _renumbered(tree: Tree) -> Tree:
    """Number the nodes breadth first. XGBoost takes a right child to follow its sibling."""
    order = [0]
    for node in order:
        if tree.left[node] >= 0:
            order += [tree.left[node], tree.right[node]]
    return tree.with_nodes(np.array(order))
