"""What a CatBoost model holds, whichever format it was read from.

The readers raise a ValueError, LookupError or TypeError if a file is damaged.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from glassboost.foundation.arrays import Doubles, Ints, Longs

MAX_DEPTH = 16  # CatBoost's own limit for symmetric trees.

NUMERIC, CATEGORICAL, TEXT, EMBEDDING = "numeric", "categorical", "text", "embedding"


class Feature(NamedTuple):
    """nan_is_high : a missing value counts as the highest of all, and not as the lowest"""

    column: int
    name: str
    kind: str
    nan_is_high: bool = False


class Condition(NamedTuple):
    """A row goes right if its number is above `value`, or if `value` is its category's hash."""

    column: int
    value: float


class StoredTree(NamedTuple):
    """By node, level after level. Each right child follows its sibling.

    left : -1 at a leaf
    conditions : for each split, its place in `StoredModel.conditions`
    values, weights : for each leaf, its outputs and the weight of its training rows, if known
    """

    left: Ints
    conditions: Longs
    values: Doubles
    weights: Doubles | None


@dataclass(eq=False)
class StoredModel:
    """A prediction is `scale` times the sum of the trees, plus `bias`.

    info : the metadata, with "params" and "class_params" parsed
    has_target_statistics : if so, or with text or embeddings, the trees are not read
    """

    features: list[Feature]
    info: dict[str, Any]
    scale: float
    bias: Doubles
    has_target_statistics: bool
    conditions: Sequence[Condition] = ()
    trees: Sequence[StoredTree] = ()

    def __post_init__(self) -> None:
        self.features = sorted(self.features)
        if [feature.column for feature in self.features] != list(range(len(self.features))):
            raise ValueError("the features are not numbered 0, 1, 2 and so on")
        if not self.features or any(type(feature.name) is not str for feature in self.features):
            raise ValueError("the list of features is empty or has a name that is not text")
        if self.bias.ndim != 1 or not len(self.bias):
            raise ValueError("the bias is not a list of numbers")

    @property
    def obstacle(self) -> str | None:
        """The part of the model that cannot be converted, if any."""
        kinds = {feature.kind for feature in self.features}
        if TEXT in kinds:
            return "text features (`text_features`)"
        if EMBEDDING in kinds:
            return "embedding features (`embedding_features`)"
        if self.has_target_statistics:
            return (
                "target statistics (CTRs), which CatBoost uses for a feature with more categories "
                "than `one_hot_max_size`"
            )
        return None

    @property
    def names(self) -> tuple[str, ...] | None:
        """CatBoost names the columns of an array "0", "1" and so on, or not at all."""
        names = tuple(feature.name or str(feature.column) for feature in self.features)
        return None if names == tuple(map(str, range(len(names)))) else names


def symmetric_tree(conditions: Longs, values: Doubles, weights: Doubles | None) -> StoredTree:
    """All nodes of a level share a condition. Level i sets bit i of a leaf's number."""
    depth = len(conditions)
    if depth > MAX_DEPTH:
        raise ValueError(f"a symmetric tree is {depth} levels deep")
    left, levels, leaves = _symmetric_layout(depth)
    if len(values) != len(leaves) or (weights is not None and weights.shape != leaves.shape):
        raise ValueError("a tree does not have one value and one weight for each leaf")
    return StoredTree(
        left, conditions[levels], values[leaves], None if weights is None else weights[leaves]
    )


@cache
def _symmetric_layout(depth: int) -> tuple[Ints, Longs, Longs]:
    """Return each node's left child, each split's level, and each leaf's number in the file."""
    n_leaves = 2**depth
    left = np.full(2 * n_leaves - 1, -1, np.int32)
    left[: n_leaves - 1] = np.arange(1, len(left), 2)
    leaves = np.arange(n_leaves).reshape((2,) * depth).T.ravel()  # With the bits reversed.
    return left, np.repeat(np.arange(depth), 2 ** np.arange(depth)), leaves


def walk(
    root: Any, children: Callable[[Any], Sequence[Any]], max_nodes: float = np.inf
) -> tuple[Ints, list[Any], list[Any]]:
    """Return `StoredTree.left` of a tree of any shape, with its splits and its leaves."""
    nodes, left, splits, leaves = [root], [], list[Any](), list[Any]()
    for node in nodes:
        below = children(node)
        left.append(len(nodes) if below else -1)
        (splits if below else leaves).append(node)
        nodes += below
        if len(nodes) > max_nodes:
            raise ValueError("a node of a tree has two parents")
    return np.array(left, np.int32), splits, leaves
