"""A model's trees, in the form that a replay needs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from glassboost.data.schema import Schema
from glassboost.foundation.arrays import Array, Doubles, Ints, Longs
from glassboost.foundation.errors import GlassboostError
from glassboost.model.ensemble import Model
from glassboost.model.tree import Tree
from glassboost.replaying.columns import joint_schema


def replayable(model: Model, schema: Schema) -> Model:
    """Return the model with its nodes numbered as the trainer's, and the data's `schema` added."""
    model.require_trees("A replay")
    if not model.trees:
        raise GlassboostError("The model has no trees, so there is nothing to replay.")
    if any(tree.base_weight.shape != tree.value.shape for tree in model.trees):
        raise GlassboostError(
            "This model cannot be replayed: its splits, gains and covers come from a reduced "
            "gradient, which only its objective's `split_grad` can give. Train it in "
            "glassboost with a Recorder instead."
        )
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
    trees = [tree.compacted() for tree in model.trees]
    return replace(model.copy(), trees=trees, schema=joint_schema(model, schema))


def trees_of(model: Model, iteration: int) -> list[Tree]:
    return [model.trees[index] for index in model.tree_range(iteration, iteration + 1)]


def joined(trees: Sequence[Tree], name: str) -> Any:
    """Return one field of all the trees' nodes, tree after tree."""
    return np.concatenate([getattr(tree, name) for tree in trees])


def joined_left(trees: list[Tree]) -> Longs:
    """Return where in `joined` arrays each node's left child is, or -1."""
    sizes, left = [tree.n_nodes for tree in trees], joined(trees, "left")
    return np.where(left < 0, -1, left + np.repeat(np.cumsum(sizes) - sizes, sizes))


def sums_of_leaves(left: Ints, of_leaves: Array) -> Doubles:
    """Return, for each node of a tree, the sum over the leaves below it. Splits must hold 0."""
    levels, level = [], np.zeros(1, np.int64)
    while len(level := level[left[level] >= 0]):
        levels.append(level)
        level = np.concatenate([left[level], left[level] + 1])
    sums = of_leaves.astype(np.float64)
    for splits in reversed(levels):
        sums[splits] = sums[left[splits]] + sums[left[splits] + 1]
    return sums


def max_depth_of(trees: list[Tree]) -> int:
    sizes, left = [tree.n_nodes for tree in trees], joined_left(trees)
    level, depth = np.cumsum(sizes) - sizes, 0
    while len(lefts := left[level][left[level] >= 0]):
        level, depth = np.concatenate([lefts, lefts + 1]), depth + 1
    return depth
