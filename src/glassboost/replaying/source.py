"""A model from a file or from either library, made ready to be dictated on some data."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from glassboost.data.categories import names_in_model_codes
from glassboost.data.schema import Schema, check_features
from glassboost.foundation.arrays import Longs
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.model import files
from glassboost.model.ensemble import Model
from glassboost.model.tree import Tree

_BY_NODE = ("feature", "threshold", "default_left", "gain", "value", "base_weight", "cover")


def load_model(source: Any, settings: Mapping[str, Any], schema: Schema) -> Model:
    """`settings` and the data's `schema` fill in what a dump lacks."""
    supplied = {**settings, "num_feature": schema.n_columns, "feature_names": schema.names}
    model = _read(source, supplied)
    if unknown := [name for name in ("objective", "base_score") if name in model.unknown]:
        warn(
            "dump-incomplete",
            f"A dump holds only trees, so the replay must infer its {' and '.join(unknown)}.",
        )
    return replace(model, unknown=())  # The replay says what it inferred, and how well that fits.


def _read(source: Any, supplied: Mapping[str, Any]) -> Model:
    if isinstance(source, str | os.PathLike):
        return files.load(source, supplied)
    if isinstance(source, bytes | bytearray):
        return files.loads(source, supplied)
    if hasattr(source, "save_raw"):
        return files.loads(source.save_raw("ubj"), supplied)
    raise GlassboostError(
        f"The model must be a path, or a Booster of glassboost or XGBoost, "
        f"not {type(source).__name__}."
    )


def prepared(model: Model, schema: Schema) -> Model:
    """Return the model with trees that can be dictated, and a schema that the data completes."""
    if not model.trees:
        raise GlassboostError("The model has no trees, so there is nothing to replay.")
    width, n_parallel = model.trees[0].n_outputs, model.num_parallel_tree
    outputs = np.arange(model.n_outputs // width * n_parallel) // n_parallel
    for iteration in range(model.n_rounds):
        ids = model.tree_range(iteration, iteration + 1)
        is_regular = model.tree_outputs[ids.start : ids.stop] == outputs.tolist()
        if not is_regular or any(model.trees[index].n_outputs != width for index in ids):
            raise GlassboostError(
                f"Round {iteration} of the model does not have {n_parallel} tree(s) of one kind "
                "for each output, as a replay needs. Check `num_parallel_tree` and `num_class`."
            )
    trees = [compacted(tree) for tree in model.trees]
    return replace(model.copy(), trees=trees, schema=_joint_schema(model, schema))


def compacted(tree: Tree) -> Tree:
    """Close the gaps that pruning left among the ids, and put siblings side by side."""
    splits = np.flatnonzero(tree.left >= 0)
    if not tree.pruned and (tree.right[splits] == tree.left[splits] + 1).all():
        return tree
    splits = splits[np.argsort(tree.left[splits])]
    old = np.concatenate([[0], np.column_stack([tree.left[splits], tree.right[splits]]).ravel()])
    new = np.full(tree.n_nodes + 1, -1, np.int32)  # The last entry serves the id -1.
    new[old] = np.arange(len(old))
    return replace(
        tree,
        left=new[tree.left[old]],
        right=new[tree.right[old]],
        categories={int(new[node]): codes for node, codes in tree.categories.items()},
        pruned=(),
        **{name: getattr(tree, name)[old] for name in _BY_NODE},
    )


def joined(trees: list[Tree], name: str) -> Any:
    """Return one field of all the trees' nodes, tree after tree."""
    return np.concatenate([getattr(tree, name) for tree in trees])


def left_places(trees: list[Tree]) -> Longs:
    """Return where in `joined` arrays each node's left child is, or -1."""
    sizes, left = [tree.n_nodes for tree in trees], joined(trees, "left")
    return np.where(left < 0, -1, left + np.repeat(np.cumsum(sizes) - sizes, sizes))


def depth_of(trees: list[Tree]) -> int:
    sizes, left = [tree.n_nodes for tree in trees], left_places(trees)
    level, depth = np.cumsum(sizes) - sizes, 0
    while len(lefts := left[level][left[level] >= 0]):
        level, depth = np.concatenate([lefts, lefts + 1]), depth + 1
    return depth


def _joint_schema(model: Model, given: Schema) -> Schema:
    own = model.schema
    # Kinds are left out: older files do not hold them, and the splits show them anyway.
    names_alone = replace(given, types=None, categories={})
    check_features(Schema(own.n_columns, own.names if given.names else None), names_alone)
    padding = ("float",) * (own.n_columns - given.n_columns)
    types = list(own.types or (given.types and given.types + padding) or ["float"] * own.n_columns)
    by_set, by_threshold = set(), set()
    for tree in model.trees:
        is_numeric = tree.left >= 0
        is_numeric[list(tree.categories)] = False
        by_set |= set(tree.feature[list(tree.categories)].tolist())
        by_threshold |= set(tree.feature[is_numeric].tolist())
    if both := by_set & by_threshold:
        raise GlassboostError(
            f"The model splits {own.name(min(both))!r} both as numbers and as categories."
        )
    for column in by_set:
        types[column] = "c"
    for column in by_threshold:
        types[column] = "float" if types[column] == "c" else types[column]
    # Plain text has no codes of its own. Sorted ones are tried, and the replay checks them.
    numbered = replace(given, declared={**given.categories, **given.declared})
    names = dict(names_in_model_codes(numbered, own).categories)
    for column, known in given.categories.items():
        if {*map(type, known)} == {int} and {*map(type, names[column])} == {str}:
            names[column] = tuple(range(len(names[column])))  # The data has the names' codes.
    return Schema(
        own.n_columns,
        own.names or (None if padding else given.names),
        tuple(types) if own.types or given.types or by_set else None,
        {column: known for column, known in names.items() if types[column] == "c"},
        integer_types={**given.integer_types, **own.integer_types},
        missing=own.missing,
    )
