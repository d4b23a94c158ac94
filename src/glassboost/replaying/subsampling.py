"""Decide whether a model's sums differ because of `subsample` or because of other data."""

import numpy as np

from glassboost.foundation.params import Params
from glassboost.replaying.checks import NodeStats


def sampled_share(stats: NodeStats) -> float | None:
    """Estimate the share of the rows that was sampled, from the stored covers.

    Return None if the covers do not look like those of a random sample.
    """
    hess, leaves = stats.hess.sum(axis=1), stats.is_leaf & (stats.n_rows > 0)
    if not (hess[leaves] > 0).all() or (stats.cover > hess * 1.0001).any():
        return None
    share = float(stats.cover[leaves].sum() / hess[leaves].sum())
    if not 0 < share < 0.995:
        return None
    per_row, n_rows = hess[leaves] / stats.n_rows[leaves], stats.n_rows[leaves]
    counts = stats.cover[leaves] / per_row
    # If all rows have the same hessian, each cover must be that of a whole number of rows.
    if np.allclose(per_row, per_row[0]) and not np.allclose(counts, counts.round(), 1e-6, 0.01):
        return None
    variances = (counts - share * n_rows) ** 2 / (n_rows * share * (1 - share))
    # For a binomial sample the mean is about 1. It is higher if hessians vary within a leaf, and
    # because the splits were fitted to the sample.
    return share if 0.1 < variances.mean() < 8 else None


def roundest_subsample(share: float, stats: NodeStats) -> float:
    """Round `share` as far as sampling noise allows, so that different seeds give one value."""
    spread = np.sqrt(share * (1 - share) / stats.n_rows[stats.is_leaf].sum())
    rounded = (round(round(share / step) * step, 2) for step in (0.1, 0.05, 0.01))
    return next(
        (r for r in rounded if 0 < r < 1 and abs(r - share) < 2.5 * spread), round(share, 3)
    )


def leaves_are_too_small(stats: NodeStats, params: Params) -> bool:
    """Whether in every tree the stored leaves are far smaller than all the rows would give.

    Sampling cannot cause that: the splits were chosen to make the sample's leaves large.
    """
    share, hess, checks = params.subsample, np.abs(stats.hess), stats.checks
    shrunk = share * (hess + params.reg_lambda) / (share * hess + params.reg_lambda + 1e-30)
    trees = np.cumsum(checks["node"] == 0)[stats.is_leaf]
    replayed, stored = (
        np.bincount(trees, (hess * values**2).sum(axis=1)[stats.is_leaf])
        for values in (stats.replayed_value * shrunk, stats.value)
    )
    is_big_enough = np.bincount(trees) >= 3
    return bool(is_big_enough.sum() >= 3 and (replayed > 2.5 * stored)[is_big_enough].all())


def is_random_sample(stats: NodeStats, params: Params) -> bool:
    """Whether sampling `subsample` of the rows explains why the stored sums differ from ours."""
    share = params.subsample
    if share == 1:
        return False
    if params.sampling_method == "uniform" and stats.cover.any():
        seen, spread = sampled_share(stats), np.sqrt(share * (1 - share) / stats.n_rows[0])
        is_even = seen is not None and abs(seen - share) <= 8 * spread + 0.005
        if not (is_even or _is_uneven_sample(stats, share)):
            return False
    # The sample is part of all the rows, so stored and replayed leaves correlate, even on noise.
    checks = stats.checks
    first = stats.is_leaf & (checks["iteration"] == checks["iteration"][0]) & (checks["tree"] == 0)
    n_rows = stats.n_rows[first, None]
    stored, replayed = (
        v[first] - (v[first] * n_rows).sum(axis=0) / n_rows.sum()
        for v in (stats.value, stats.replayed_value)
    )
    return bool(
        (n_rows * stored * replayed).sum() >= 0.4 * share * (n_rows * stored * stored).sum()
    )


def _is_uneven_sample(stats: NodeStats, share: float) -> bool:
    """If a few rows carry most of the hessian, a sample's covers vary far more than its counts."""
    cover, max_row_hess = stats.cover[stats.is_leaf], stats.max_row_hess[stats.is_leaf]
    hess = stats.hess.sum(axis=1)[stats.is_leaf]
    if not (hess > 0).all() or (cover > hess * 1.0001).any():
        return False
    is_uneven = max_row_hess.min() > 8 * hess.sum() / stats.n_rows[stats.is_leaf].sum()
    max_variance = share * (1 - share) * max_row_hess * hess
    return bool(is_uneven and np.mean((cover - share * hess) ** 2 / max_variance) < 4)
