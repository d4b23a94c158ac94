"""The gain of every split of one feature at one node, by the formulas that the search uses."""

from typing import NamedTuple

import numpy as np

from glassboost.foundation.arrays import Bools, Doubles, Floats, Longs
from glassboost.foundation.fixed_point import scale_for
from glassboost.foundation.kernel import kernel
from glassboost.grow.cpu.gains import (
    NO_RANK,
    PADDING,
    best_bounded_vector,
    best_clipped,
    best_plain,
    best_vector,
    gain_of,
)
from glassboost.grow.rules import UNBOUNDED, Limits, Rules, free_weight

NO_BOUNDS = np.empty((0, 2), np.float32)
_NO_LIMITS = Limits(0.0, -UNBOUNDED, UNBOUNDED, 0)


class GainCurve(NamedTuple):
    """Split i separates the bins `order[: i + 1]` from the rest, or only bin i if `one_hot`.

    gains : (bins,), with missing values on the better side. NaN where one child is empty.
        A split that is not allowed has the gain that it would have without limits.
    allowed : (bins,), whether `min_child_weight`, `max_cat_threshold` and monotone constraints
        allow the split
    """

    order: Longs
    gains: Doubles
    allowed: Bools
    one_hot: bool


def gain_curve(
    bins: Doubles,
    total: Doubles,
    is_categorical: bool,
    limits: Limits,
    rules: Rules,
    bounds: Floats = NO_BOUNDS,
) -> GainCurve:
    """`bins` is the feature's histogram (bins, outputs, 2), and `total` the node's (outputs, 2).

    bounds : (outputs, 2), those of a vector node under monotone constraints
    """
    n_bins = len(bins)
    one_hot = is_categorical and n_bins < rules.max_cat_to_onehot
    order, has_allowed_size = np.arange(n_bins), np.ones((2, n_bins), bool)
    if is_categorical and not one_hot:
        order = np.argsort(_sort_keys(bins, total, rules), kind="stable")
        # The side without the missing values holds a limited number of categories.
        sizes = np.stack([np.arange(1, n_bins + 1), np.arange(n_bins - 1, -1, -1)])
        has_allowed_size = (sizes > 0) & (sizes < min(n_bins, rules.max_cat_threshold))

    fixed_bins, missing, scales = _to_fixed_point(bins[order], total)
    fixed_total = fixed_bins.sum(axis=0) + missing
    chosen = fixed_bins if one_hot else np.cumsum(fixed_bins, axis=0)
    chosen = np.concatenate([chosen, chosen + missing])
    if not is_categorical:
        # The last split separates the missing values, which a constraint may allow only one way.
        chosen[-1] = missing
    left = fixed_total - chosen if is_categorical else chosen  # Listed categories go right.
    left = np.pad(left.transpose(1, 0, 2), [(0, 0), (0, PADDING), (0, 0)]).copy()

    def gains_under(limits: Limits, bounds: Floats) -> Doubles:
        gains = np.empty(2 * n_bins)
        _gains(left, fixed_total, scales, limits, rules, np.empty((3, PADDING)), bounds, gains)
        return gains.reshape(2, n_bins)

    gains = np.where(has_allowed_size, gains_under(limits, bounds), np.nan)
    limited: Doubles = np.fmax.reduce(gains)
    allowed = np.isfinite(limited)
    unlimited: Doubles = np.fmax.reduce(gains_under(_NO_LIMITS, NO_BOUNDS))
    return GainCurve(order, np.where(allowed, limited, unlimited), allowed, one_hot)


def _to_fixed_point(bins: Doubles, total: Doubles) -> tuple[Longs, Longs, Doubles]:
    """Return the bins, the sums of the missing values, and the scales (outputs, 2) of both."""
    missing = total - bins.sum(axis=0)
    magnitude = np.abs(bins).sum(axis=0) + np.abs(missing)
    # The trainer's integer sums were rounded to doubles, so a zero difference is not exact.
    missing[np.abs(missing) <= 1e-12 * magnitude] = 0
    scales = scale_for(magnitude, 1)
    return (bins * scales).astype(np.int64), (missing * scales).astype(np.int64), scales


def _sort_keys(bins: Doubles, total: Doubles, rules: Rules) -> Floats:
    """Return what `categories.py` sorts the codes by."""
    sums = np.concatenate([bins, total[None]])
    weights = np.empty(sums.shape[:2], np.float32)
    min_hess = rules.min_child_weight if len(total) == 1 else 0.0
    _weights(sums.reshape(-1, 2), min_hess, rules, weights.ravel())
    if len(total) == 1 or not weights[-1].any():
        return weights[:-1, 0]
    return (weights[:-1].astype(np.float64) * weights[-1]).cumsum(axis=1)[:, -1].astype(np.float32)


@kernel
def _weights(sums: Doubles, min_hess: float, rules: Rules, out: Floats) -> None:
    for at in range(len(out)):
        out[at] = free_weight(sums[at, 0], sums[at, 1], min_hess, rules)


@kernel
def _gains(
    left: Longs,
    total: Longs,
    scales: Doubles,
    limits: Limits,
    rules: Rules,
    scores: Doubles,
    bounds: Floats,
    out: Doubles,
) -> None:
    """Write each candidate's gain, or NaN if it is refused. `scores` is scratch."""
    for i in range(len(out)):
        if len(bounds):
            rank = best_bounded_vector(left, i, 1, total, scales, limits, rules, scores, bounds)
        elif len(total) > 1:
            rank = best_vector(left, i, 1, total, scales, limits, rules, scores)
        elif rules.is_monotone or rules.max_delta_step > 0:
            rank = best_clipped(left, i, 1, total, scales, limits, rules)
        else:
            rank = best_plain(left, i, 1, total, scales, limits, rules)
        out[i] = np.nan if rank == NO_RANK else gain_of(rank)
