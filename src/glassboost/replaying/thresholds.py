"""A model keeps only the cuts that it used. These are what stands in for the rest."""

import numpy as np

from glassboost.data.blocks import DenseBlock, offsets_of
from glassboost.data.cuts import NO_LIMIT, Cuts
from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Array, Bools, Floats
from glassboost.model.tree import Tree
from glassboost.replaying.source import joined

_N_PROBES = 16
# Before 1.6, `approx` put each cut this far below a value.
_NUDGE = 2e-6


def used_thresholds(trees: list[Tree], cuts: Cuts) -> tuple[Array, Floats]:
    """Return the features and thresholds of the numeric splits that lie within the cuts' range."""
    features, thresholds = joined(trees, "feature"), joined(trees, "threshold")
    is_inner = (joined(trees, "left") >= 0) & ~cuts.is_categorical[features]
    is_inner &= thresholds > cuts.floors[features]
    is_inner &= thresholds < cuts.values[cuts.offsets[features + 1] - 1]
    return features[is_inner], thresholds[is_inner]


def are_cuts(features: Array, thresholds: Floats, cuts: Cuts) -> Bools:
    count = cuts.n_cuts_up_to(features, thresholds)
    return (count > 0) & (cuts.values[cuts.offsets[features] + count - 1] == thresholds)


def stand_in_cuts(own: Cuts, trees: list[Tree], data: DMatrix) -> Cuts:
    """Return `own` with every threshold among them, each in place of the next cut above it.

    So histograms stay as small as in training. In a column of few values the two are equivalent.
    """
    ends = own.offsets[1:] - 1
    if data.meta.weight is not None and not data.meta.weight.all():
        # Rows without weight may lie beyond the ends, yet must take their turns like the others.
        values, is_numeric = own.values.copy(), ~own.is_categorical
        values[ends[is_numeric]] = NO_LIMIT
        own = Cuts(own.offsets, values, is_numeric * -NO_LIMIT, own.is_categorical)
    features, thresholds = used_thresholds(trees, own)
    above = own.offsets[features] + own.n_cuts_up_to(features, thresholds)
    is_own, keep = are_cuts(features, thresholds, own), np.ones(len(own.values), bool)
    keep[above[~is_own]] = False
    keep[above[is_own] - 1] = keep[ends] = True

    owners = np.repeat(np.arange(own.n_features), np.diff(own.offsets))
    owners = np.concatenate([owners[keep], features[~is_own]])
    values = np.concatenate([own.values[keep], thresholds[~is_own]])
    order = np.lexsort((values, owners))
    owners, values = owners[order], values[order]
    is_new = np.concatenate([[True], (owners[1:] != owners[:-1]) | (values[1:] != values[:-1])])
    offsets = offsets_of(np.bincount(owners[is_new]))
    return Cuts(offsets, values[is_new], own.floors, own.is_categorical)


def lie_between_values(trees: list[Tree], cuts: Cuts, data: DMatrix) -> bool:
    """Whether thresholds are midpoints, as the exact method's are. The others' are values."""
    features, thresholds = (array[:_N_PROBES] for array in used_thresholds(trees, cuts))
    is_value = np.zeros(len(features), bool)
    for block in data.blocks():
        for at in np.flatnonzero(~is_value):
            if isinstance(block, DenseBlock):
                column = block.values[:, features[at]]
            else:
                column = block.values[block.indices == features[at]]
            # A threshold is most often met early, and a column of a large table is slow to read.
            is_value[at] = any(
                (np.abs(part - thresholds[at]) <= _NUDGE).any()
                for part in np.array_split(column, 1 + len(column) // 100_000)
            )
    return bool(len(features) and is_value.mean() < 0.7)
