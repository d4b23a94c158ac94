"""The gain of every way to split one feature at one node, from its histogram."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from glassboost.foundation.arrays import Bools, Doubles, Longs


class GainCurve(NamedTuple):
    """Split i parts the bins `order[: i + 1]` from the rest; if `one_hot`, only bin i.

    gains : (bins,), with missing values on the better side; NaN where nothing is parted
    allowed : (bins,), whether `min_child_weight` and `max_cat_threshold` let the split be
    """

    order: Longs
    gains: Doubles
    allowed: Bools
    one_hot: bool


def gain_curve(
    bins: Doubles, total: Doubles, is_categorical: bool, params: Mapping[str, Any]
) -> GainCurve:
    """Monotone constraints are left out. `bins` is (bins, outputs, 2), `total` (outputs, 2)."""
    n_bins = len(bins)
    order, one_hot = np.arange(n_bins), is_categorical and n_bins < params["max_cat_to_onehot"]
    in_reach = np.ones((2, n_bins), bool)
    if is_categorical and not one_hot:
        is_heavy = bins[:, 0, 1] >= params["min_child_weight"]
        weights = np.where(is_heavy, _weight(bins[:, 0], params), 0).astype(np.float32)
        order = np.argsort(weights, kind="stable")
        sizes = np.stack([np.arange(1, n_bins + 1), np.arange(n_bins - 1, -1, -1)])
        in_reach = (sizes > 0) & (sizes < min(n_bins, params["max_cat_threshold"]))

    own = bins if one_hot else np.cumsum(bins[order], axis=0)
    sides = np.stack([own, own + (total - bins.sum(axis=0))])  # Without the missing, and with.
    gains = _score(sides, params) + _score(total - sides, params) - _score(total, params)
    hessians = np.stack([sides[..., 1], total[:, 1] - sides[..., 1]])
    # Sums that were exact as integers leave a trace of rounding here.
    parts_rows = (np.abs(hessians).sum(axis=-1) > 1e-12 * np.abs(total[:, 1]).sum()).all(axis=0)
    allowed = parts_rows & in_reach & (hessians >= params["min_child_weight"]).all(axis=(0, -1))
    counts = np.where(allowed.any(axis=0), allowed, parts_rows)
    best = np.fmax.reduce(np.where(counts, gains, np.nan), axis=0)
    return GainCurve(order, best, allowed.any(axis=0), one_hot)


def _pull(sums: Doubles, params: Mapping[str, Any]) -> Doubles:
    return np.sign(sums[..., 0]) * np.maximum(np.abs(sums[..., 0]) - params["reg_alpha"], 0)


def _weight(sums: Doubles, params: Mapping[str, Any]) -> Doubles:
    curvature = np.where(sums[..., 1] > 0, sums[..., 1] + params["reg_lambda"], np.inf)
    largest = params["max_delta_step"] or np.inf
    return np.clip(-_pull(sums, params) / curvature, -largest, largest)


def _score(sums: Doubles, params: Mapping[str, Any]) -> Doubles:
    """Twice the fall in loss at the best weight, added over the outputs."""
    weight = _weight(sums, params)
    if sums.shape[-2] > 1 or not (params["max_delta_step"] or params["monotone_constraints"]):
        return -(weight * _pull(sums, params)).sum(axis=-1)
    curvature = sums[..., 1] + params["reg_lambda"]
    return -(2 * sums[..., 0] * weight + curvature * weight**2).sum(axis=-1)
