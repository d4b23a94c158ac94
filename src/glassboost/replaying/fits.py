"""Parameters read off a model's numbers. Each fit is a proposal, for the caller to test."""

import numpy as np

from glassboost.foundation.arrays import Bools, Doubles
from glassboost.foundation.params import Params, Settings
from glassboost.replaying.checks import Measures

_LARGEST_RESIDUAL = 1e-4
# A fit cannot tell regularisers apart that are closer than this.
REGULARISER_NOISE = 2e-3


def from_leaves(found: Measures, params: Params) -> Settings:
    """A leaf is -eta (G -+ alpha) / (H + lambda), which is linear in lambda, eta and eta alpha."""
    is_leaf = np.broadcast_to(found.is_leaf[:, None], found.value.shape)
    free, largest = _unclipped(found.value, is_leaf)
    value, grad, hess = found.value[free], found.grad[free], found.hess[free]
    fit = _solve([value, grad, -np.sign(grad)], -value * hess)
    if fit is None or fit[1] <= 0:
        return {}
    reg_lambda, step, pull = fit
    return _rounded(
        eta=step * params.num_parallel_tree,
        reg_lambda=reg_lambda,
        reg_alpha=pull / step,
        max_delta_step=largest / step if largest else params.max_delta_step,
    )


def from_inner_weights(found: Measures, params: Params) -> Settings:
    """For leaves that are not Newton steps. `eta` is their ratio to the replay's own."""
    free, _ = _unclipped(
        found.base_weight, np.broadcast_to(~found.is_leaf[:, None], found.grad.shape)
    )
    weight, grad, hess = found.base_weight[free], found.grad[free], found.hess[free]
    fit = _solve([weight, -np.sign(grad)], -weight * hess - grad)
    fitted = {} if fit is None else _rounded(reg_lambda=fit[0], reg_alpha=fit[1])
    telling = found.is_leaf[:, None] & (found.own_value != 0)
    if telling.any() and (ratio := np.median(found.value[telling] / found.own_value[telling])) > 0:
        fitted |= _rounded(eta=params.eta * ratio)
    return fitted


def rescheduled_eta(found: Measures, eta: float) -> float | None:
    """Return the rate of a round whose sums agree and whose leaves do not. One leaf fits any."""
    own, stored = (v[found.is_leaf].astype(np.float64) for v in (found.own_value, found.value))
    if found.agrees("leaf") or not found.agrees("cover", "gain") or np.count_nonzero(own) < 2:
        return None
    return _rounded(eta=eta * (own * stored).sum() / (own * own).sum())["eta"] or None


def from_the_file_alone(found: Measures, params: Params) -> Settings:
    """Whatever the rows were, a parent's weight x (cover + lambda) is the sum of its children's."""
    parents = np.flatnonzero(~found.is_leaf)
    if found.value.shape[1] > 1:
        return {}
    inner, leaf = np.where(found.is_leaf, 0, found.base_weight[:, 0]), found.value[:, 0]

    def of_children(values: Doubles) -> Doubles:
        return values[found.left[parents]].astype(np.float64) + values[found.left[parents] + 1]

    pull = inner * found.cover.astype(np.float64)
    columns = [
        of_children(inner) - inner[parents],
        of_children(leaf * found.cover),
        of_children(leaf),
    ]
    # Each side is a small difference of large float32 numbers, and has their rounding.
    fit = _solve(columns, pull[parents] - of_children(pull), 0.05 * of_children(np.abs(pull)))
    # The third unknown is the product of the other two, which tests the fit once more.
    if fit is None or fit[1] <= 0 or not np.isclose(fit[2] / fit[1], fit[0], 0.01, 0.01):
        return {}
    return _rounded(eta=params.num_parallel_tree / fit[1], reg_lambda=round(fit[2] / fit[1], 2))


def sampled_share(found: Measures) -> float | None:
    """Return the share of the rows that the covers hold, if they look like a fair sample's."""
    hess, leaves = found.hess.sum(axis=1), found.is_leaf & (found.n_rows > 0)
    if not (hess[leaves] > 0).all() or (found.cover > hess * 1.0001).any():
        return None
    share = float(found.cover[leaves].sum() / hess[leaves].sum())
    if not 0 < share < 0.995:
        return None
    per_row, n_rows = hess[leaves] / found.n_rows[leaves], found.n_rows[leaves]
    counts = found.cover[leaves] / per_row
    if np.allclose(per_row, per_row[0]) and not np.allclose(counts, counts.round(), 1e-6, 0.01):
        return None
    variances = (counts - share * n_rows) ** 2 / (n_rows * share * (1 - share))
    # Above 1 where hessians vary among a leaf's rows, and since splits were fitted to the sample.
    return share if 0.1 < variances.mean() < 8 else None


def likeliest_share(share: float, found: Measures) -> float:
    """Return the roundest `subsample` that may have drawn this share, so two seeds give one."""
    spread = np.sqrt(share * (1 - share) / found.n_rows[found.is_leaf].sum())
    rounded = (round(round(share / step) * step, 2) for step in (0.1, 0.05, 0.01))
    return next(
        (r for r in rounded if 0 < r < 1 and abs(r - share) < 2.5 * spread), round(share, 3)
    )


def outgrow_their_sample(found: Measures, params: Params) -> bool:
    """Whether all rows ask for far larger leaves than the sample did, tree after tree.

    Chance works the other way, since the splits were chosen to make the sample's leaves large.
    """
    share, hess, checks = params.subsample, np.abs(found.hess), found.checks
    shrunk = share * (hess + params.reg_lambda) / (share * hess + params.reg_lambda + 1e-30)
    trees = np.cumsum(checks["node"] == 0)[found.is_leaf]
    own, stored = (
        np.bincount(trees, (hess * values**2).sum(axis=1)[found.is_leaf])
        for values in (found.own_value * shrunk, found.value)
    )
    is_telling = np.bincount(trees) >= 3
    return bool(is_telling.sum() >= 3 and (own > 2.5 * stored)[is_telling].all())


def is_fair_sample(found: Measures, params: Params) -> bool:
    """Whether drawing `subsample` of the rows accounts for stored sums that differ from ours."""
    share = params.subsample
    if share == 1:
        return False
    if params.sampling_method == "uniform" and found.cover.any():
        seen, spread = sampled_share(found), np.sqrt(share * (1 - share) / found.n_rows[0])
        is_even = seen is not None and abs(seen - share) <= 8 * spread + 0.005
        if not (is_even or _is_uneven_sample(found, share)):
            return False
    # Even if a tree fits only noise, its sample's part of each leaf shows among all the rows.
    checks = found.checks
    first = found.is_leaf & (checks["iteration"] == checks["iteration"][0]) & (checks["tree"] == 0)
    n_rows = found.n_rows[first, None]
    stored, own = (
        v[first] - (v[first] * n_rows).sum(axis=0) / n_rows.sum()
        for v in (found.value, found.own_value)
    )
    return bool((n_rows * stored * own).sum() >= 0.4 * share * (n_rows * stored * stored).sum())


def _is_uneven_sample(found: Measures, share: float) -> bool:
    """Where a few rows carry most of the hessian, fair covers stray far from their share."""
    cover, heaviest = found.cover[found.is_leaf], found.heaviest[found.is_leaf]
    hess = found.hess.sum(axis=1)[found.is_leaf]
    if not (hess > 0).all() or (cover > hess * 1.0001).any():
        return False
    is_uneven = heaviest.min() > 8 * hess.sum() / found.n_rows[found.is_leaf].sum()
    greatest_variance = share * (1 - share) * heaviest * hess
    return bool(is_uneven and np.mean((cover - share * hess) ** 2 / greatest_variance) < 4)


def _unclipped(values: Doubles, chosen: Bools) -> tuple[Bools, float]:
    """Return the chosen values that no limit has set, and the upper limit, if one shows."""
    sizes = np.where(chosen, np.abs(values), 0)
    is_largest = sizes >= sizes.max() * (1 - 1e-6)
    return (sizes > 0) & ~is_largest, float(sizes.max()) if is_largest.sum() > 1 else 0.0


def _solve(
    columns: list[Doubles], target: Doubles, least_size: Doubles | float = 0.0
) -> Doubles | None:
    """Return the coefficients, if the equations are more than enough and all of them hold."""
    matrix = np.column_stack(columns).astype(np.float64)
    if len(matrix) <= len(columns) or not (np.isfinite(matrix).all() and np.isfinite(target).all()):
        return None
    size = np.maximum(np.abs(matrix).sum(axis=1) + np.abs(target), least_size + 1e-30)
    matrix, target = matrix / size[:, None], target / size
    fit, _, rank, _ = np.linalg.lstsq(matrix, target, rcond=1e-9)
    holds = rank == len(columns) and np.abs(matrix @ fit - target).max() < _LARGEST_RESIDUAL
    return fit if holds else None


def _rounded(**values: float) -> Settings:
    """People choose short numbers, and what is nearly nothing is a fit's noise."""
    rounded = {}
    for name, value in values.items():
        noise = REGULARISER_NOISE if name.startswith("reg_") else 0
        short = float(f"{value:.3g}")
        is_short = abs(short - value) <= max(noise, 1e-5 * abs(value))
        rounded[name] = 0.0 if value <= noise else short if is_short else float(f"{value:.6g}")
    return rounded
