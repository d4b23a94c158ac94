"""Reconstruct the cuts (bin edges) for a replay. A model holds only those that it split at."""

import numpy as np

from glassboost.data.blocks import offsets_of
from glassboost.data.cuts import NO_LIMIT, Cuts
from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Array, Bools, Floats
from glassboost.model.tree import Tree
from glassboost.replaying.trees import joined


def used_thresholds(trees: list[Tree], cuts: Cuts) -> tuple[Array, Floats]:
    """Return the features and thresholds of the numeric splits that lie within the cuts' range."""
    features, thresholds = joined(trees, "feature"), joined(trees, "threshold")
    is_inner = (joined(trees, "left") >= 0) & ~cuts.is_categorical[features]
    is_inner &= thresholds > cuts.floors[features]
    is_inner &= thresholds < cuts.values[cuts.offsets[features + 1] - 1]
    return features[is_inner], thresholds[is_inner]


def splits_only_at(cuts: Cuts, trees: list[Tree]) -> bool:
    return bool(_are_cuts(*used_thresholds(trees, cuts), cuts).all())


def _are_cuts(features: Array, thresholds: Floats, cuts: Cuts) -> Bools:
    count = cuts.n_cuts_up_to(features, thresholds)
    return (count > 0) & (cuts.values[cuts.offsets[features] + count - 1] == thresholds)


def stand_in_cuts(own: Cuts, trees: list[Tree], data: DMatrix) -> Cuts:
    """Return our `own` cuts of the data, with each threshold in place of the next cut above it.

    Replacing cuts, not adding them, keeps histograms as small as in training. In a column of few
    values, a threshold and the cut that it replaces split the rows alike.
    """
    ends = own.offsets[1:] - 1
    if data.meta.weight is not None and not data.meta.weight.all():
        # Rows of weight 0 may lie outside the cuts' range, and must still reach the right leaf.
        values, is_numeric = own.values.copy(), ~own.is_categorical
        values[ends[is_numeric]] = NO_LIMIT
        own = Cuts(own.offsets, values, is_numeric * -NO_LIMIT, own.is_categorical)
    features, thresholds = used_thresholds(trees, own)
    above = own.offsets[features] + own.n_cuts_up_to(features, thresholds)
    is_own, keep = _are_cuts(features, thresholds, own), np.ones(len(own.values), bool)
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
