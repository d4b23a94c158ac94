"""What LightGBM saves, as text or as a JSON dump, before it becomes a `Model`.

A fault raises a `GlassboostError` whose message completes "Cannot read the model: ...".
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from glassboost.foundation.arrays import Doubles, Ints, Longs

# The bits of a split's `decision_type`, and the kinds of missing value that the next two hold.
CATEGORICAL, DEFAULT_LEFT, MISSING_SHIFT = 1, 2, 2
MISSING_TYPES = ("None", "Zero", "NaN")
LINEAR_TREES = "linear trees (`linear_tree`)"


class SavedTrees(NamedTuple):
    """All trees, laid end to end. Within a tree, splits are in the order in which they were made.

    n_leaves, shrinkage : by tree
    left_child, right_child : a split of the same tree, or ~leaf
    categories : by split, the codes that go left
    """

    n_leaves: Longs
    shrinkage: Doubles
    split_feature: Longs
    split_gain: Doubles
    threshold: Doubles
    decision_type: Longs
    left_child: Longs
    right_child: Longs
    internal_value: Doubles
    internal_weight: Doubles
    internal_count: Longs
    leaf_value: Doubles
    leaf_weight: Doubles
    leaf_count: Longs
    categories: dict[int, Ints]


class FeatureInfo(NamedTuple):
    """A feature that training could split: its range, and its binned codes if it is categorical."""

    low: float
    high: float
    codes: tuple[int, ...] | None = None


@dataclass(frozen=True)
class SavedModel:
    """objective : such as "binary sigmoid:1". It is empty for a custom one.
    parameters : as text, by their main names. A dump has hardly any.
    pandas_categorical : the categories of each pandas column that had any, in the columns' order
    """

    objective: str
    n_outputs: int
    is_averaged: bool
    feature_names: list[str]
    features: list[FeatureInfo | None]
    parameters: dict[str, str]
    pandas_categorical: list[list[Any]]
    read_trees: Callable[[], SavedTrees]

    @property
    def has_categories(self) -> bool:
        return any(info and info.codes is not None for info in self.features)
