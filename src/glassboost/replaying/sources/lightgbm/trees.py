"""LightGBM's trees as ours. They are validated here, because kernels have no bounds checks.

Split k's children get the ids 2k + 1 and 2k + 2. The codes of a categorical split go left in
LightGBM and right here, so its children change places.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from glassboost.data.blocks import concatenated_ranges, offsets_of
from glassboost.data.cuts import NO_LIMIT
from glassboost.data.limits import MAX_CATEGORIES
from glassboost.foundation.arrays import Array, Bools, Doubles, Floats, Ints, Longs
from glassboost.foundation.errors import GlassboostError
from glassboost.model.tree import Tree
from glassboost.replaying.sources.lightgbm.saved import (
    CATEGORICAL,
    DEFAULT_LEFT,
    MISSING_SHIFT,
    MISSING_TYPES,
    SavedTrees,
)

# LightGBM reads a value of at most this magnitude as 0.
ZERO_WIDTH = float(np.float32(1e-35))
NONE, ZERO, NAN = range(len(MISSING_TYPES))


@dataclass(frozen=True)
class Layout:
    """Where the saved splits and leaves are among the nodes of all trees.

    starts : (trees + 1,)
    children : (splits, 2), LightGBM's left and right child
    """

    starts: Longs
    splits: Longs
    leaves: Longs
    children: Longs

    def by_node(self, of_splits: Array | float, of_leaves: Array | float, dtype: type) -> Array:
        values: Array = np.empty(self.starts[-1], dtype)
        values[self.splits], values[self.leaves] = of_splits, of_leaves
        return values


def missing_types(saved: SavedTrees) -> Longs:
    return saved.decision_type >> MISSING_SHIFT


def is_categorical(saved: SavedTrees) -> Bools:
    return saved.decision_type & CATEGORICAL != 0


def lay_out(saved: SavedTrees, n_columns: int) -> Layout:
    n_splits, starts = saved.n_leaves - 1, offsets_of(2 * saved.n_leaves - 1)
    tree = np.repeat(np.arange(len(n_splits)), n_splits)
    number = concatenated_ranges(np.zeros_like(n_splits), n_splits)
    links, size = np.column_stack([saved.left_child, saved.right_child]), n_splits[tree, None]
    is_valid = ((links > number[:, None]) & (links < size)) | ((links < 0) & (~links <= size))
    _require(is_valid[:, 0] & is_valid[:, 1], tree, "has a child out of range")
    has_column = (saved.split_feature >= 0) & (saved.split_feature < n_columns)
    _require(has_column, tree, f"splits on a feature out of range for {n_columns} features")
    _require(np.isin(missing_types(saved), (NONE, ZERO, NAN)), tree, "has an unknown decision_type")
    _require(~np.isnan(saved.threshold), tree, "has a threshold that is not a number")
    for split, codes in saved.categories.items():
        if not len(codes) or codes[0] < 0 or codes[-1] >= MAX_CATEGORIES:
            raise GlassboostError(f"tree {tree[split]} has a set that is empty or out of range")

    sides = np.arange(2) ^ is_categorical(saved)[:, None]
    children = (starts[tree] + 2 * number + 1)[:, None] + sides
    first_splits, first_leaves = offsets_of(n_splits)[:-1], offsets_of(saved.n_leaves)[:-1]
    splits, leaves = np.full(len(tree), -1), np.full(len(saved.leaf_value), -1)
    splits[first_splits[n_splits > 0]] = starts[:-1][n_splits > 0]
    leaves[first_leaves[n_splits == 0]] = starts[:-1][n_splits == 0]
    splits[(first_splits[tree, None] + links)[links >= 0]] = children[links >= 0]
    leaves[(first_leaves[tree, None] + ~links)[links < 0]] = children[links < 0]
    # There are as many links as nodes below the roots, so none is reached twice if all are reached.
    _require(splits >= 0, tree, "has a split that no row can reach")
    owners = np.repeat(np.arange(len(n_splits)), saved.n_leaves)
    _require(leaves >= 0, owners, "has a leaf that no row can reach")
    return Layout(starts, splits, leaves, children)


def _require(holds: Bools, tree: Longs, fault: str) -> None:
    if not holds.all():
        raise GlassboostError(f"tree {tree[holds.argmin()]} {fault}")


def float32_thresholds(limits: Doubles) -> Floats:
    """Return the thresholds below which lie exactly the float32 values that are `<= limits`."""
    limits = np.where((limits >= 0) & (limits < ZERO_WIDTH), ZERO_WIDTH, limits)
    with np.errstate(over="ignore"):
        nearest = limits.astype(np.float32)
        above = np.where(nearest > limits, nearest, np.nextafter(nearest, np.float32(np.inf)))
    is_below_zero = (limits < 0) & (limits >= -ZERO_WIDTH)
    return np.clip(np.where(is_below_zero, np.float32(-ZERO_WIDTH), above), -NO_LIMIT, NO_LIMIT)


def as_trees(saved: SavedTrees, layout: Layout, leaf_values: Doubles, scale: float) -> list[Tree]:
    """leaf_values : replace the saved ones
    scale : our margins over LightGBM's
    """
    has_codes, starts = is_categorical(saved), layout.starts
    owners = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    # Without a missing type, LightGBM reads a missing value as 0.
    has_default = saved.decision_type & DEFAULT_LEFT != 0
    goes_left = np.where(missing_types(saved) == NONE, saved.threshold >= 0, has_default)
    left = layout.by_node(layout.children.min(axis=1) - starts[owners[layout.splits]], -1, np.int32)
    with np.errstate(over="ignore", invalid="ignore"):
        value = layout.by_node(0, leaf_values, np.float32)
        gain = layout.by_node(saved.split_gain * scale**2, 0, np.float32)
        cover = layout.by_node(saved.internal_weight, saved.leaf_weight, np.float32)
        roots = starts[:-1][saved.n_leaves > 1]  # Older releases store 0 as a root's weight.
        cover[roots] = cover[roots + 1] + cover[roots + 2]
    _require(np.isfinite(value), owners, "has a leaf whose value is not finite")
    _require(
        np.isfinite(cover) & ~np.isnan(gain), owners, "has a weight or gain that is not finite"
    )
    by_node = (  # In the order of the fields of `Tree`.
        left,
        np.where(left < 0, left, left + 1),
        layout.by_node(saved.split_feature, 0, np.int32),
        layout.by_node(np.where(has_codes, 0, float32_thresholds(saved.threshold)), 0, np.float32),
        layout.by_node(goes_left | has_codes, False, bool),
        np.minimum(gain, NO_LIMIT),
        value[:, None],
        np.zeros((len(left), 1), np.float32),
        cover,
    )
    categories: list[dict[int, Ints]] = [{} for _ in saved.n_leaves]
    for split, codes in saved.categories.items():
        tree = owners[layout.splits[split]]
        categories[tree][int(layout.splits[split] - starts[tree])] = codes
    spans = [slice(*span) for span in pairwise(starts.tolist())]
    return list(map(Tree, *([array[span] for span in spans] for array in by_node), categories))
