"""Estimate `eta` and the regularisers from the node statistics that a model stores.

G and H are a node's sums of gradients and hessians. The caller must test each estimate.
"""

import numpy as np

from glassboost.foundation.arrays import Bools, Doubles
from glassboost.foundation.params import Params, Settings
from glassboost.replaying.checks import NodeStats

# The largest relative error that any equation of an accepted fit may have.
_MAX_RESIDUAL = 1e-4
# A fit cannot distinguish two values of a regulariser that are closer than this.
_REGULARISER_NOISE = 2e-3


def from_leaves(stats: NodeStats, params: Params) -> Settings:
    """Fit the leaves as Newton steps: leaf = -eta * (G - sign(G) * alpha) / (H + lambda).

    Multiplied by (H + lambda), the equation is linear in lambda, eta and eta * alpha.
    """
    is_leaf = np.broadcast_to(stats.is_leaf[:, None], stats.value.shape)
    unclipped, largest = _unclipped(stats.value, is_leaf)
    value, grad, hess = stats.value[unclipped], stats.grad[unclipped], stats.hess[unclipped]
    fit = _solve([value, grad, -np.sign(grad)], -value * hess)
    if fit is None:  # A library may have another penalty for some leaves, and the replay knows it.
        plain = stats.replayed_value[unclipped] * (hess + params.reg_lambda)
        kept = np.isclose(plain, -params.eta * grad, 1e-4, 0)
        fit = _solve([value[kept], grad[kept], -np.sign(grad[kept])], (-value * hess)[kept])
    if fit is None or fit[1] <= 0:
        return {}
    reg_lambda, step, step_times_alpha = fit
    return _rounded(
        eta=step * params.num_parallel_tree,
        reg_lambda=reg_lambda,
        reg_alpha=step_times_alpha / step,
        max_delta_step=largest / step if largest else params.max_delta_step,
    )


def from_inner_weights(stats: NodeStats, params: Params) -> Settings:
    """Fit the regularisers to the weights of the inner nodes.

    Some objectives replace the Newton steps in the leaves, but not in the inner nodes. `eta` comes
    from the ratio of the stored leaves to the replayed ones.
    """
    is_split = np.broadcast_to(~stats.is_leaf[:, None], stats.grad.shape)
    unclipped, _ = _unclipped(stats.base_weight, is_split)
    weight, grad, hess = stats.base_weight[unclipped], stats.grad[unclipped], stats.hess[unclipped]
    fit = _solve([weight, -np.sign(grad)], -weight * hess - grad)
    fitted = {} if fit is None else _rounded(reg_lambda=fit[0], reg_alpha=fit[1])
    usable = stats.is_leaf[:, None] & (stats.replayed_value != 0)
    ratios = stats.value[usable] / stats.replayed_value[usable]
    if len(ratios) and (ratio := np.median(ratios)) > 0:
        fitted |= _rounded(eta=params.eta * ratio)
    return fitted


def rescheduled_eta(stats: NodeStats, eta: float) -> float | None:
    """Return the `eta` of a round whose covers and gains agree, but whose leaves do not.

    At least two leaves must be non-zero, because some `eta` always fits a single leaf.
    """
    replayed = stats.replayed_value[stats.is_leaf].astype(np.float64)
    stored = stats.value[stats.is_leaf].astype(np.float64)
    if stats.agrees("leaf") or not stats.agrees("cover", "gain") or np.count_nonzero(replayed) < 2:
        return None
    return _rounded(eta=eta * (replayed * stored).sum() / (replayed**2).sum())["eta"] or None


def from_stored_numbers(stats: NodeStats, params: Params) -> Settings:
    """Fit `eta` and `lambda` from the model alone. This also works if rows were sampled.

    In each node, weight * (cover + lambda) = -G, and a parent's G is the sum of its children's. A
    leaf's weight is its value / eta. So each split gives one linear equation in three unknowns:
    lambda, 1 / eta and lambda / eta.
    """
    parents = np.flatnonzero(~stats.is_leaf)
    if stats.value.shape[1] > 1:
        return {}
    inner, leaf = np.where(stats.is_leaf, 0, stats.base_weight[:, 0]), stats.value[:, 0]

    def of_children(values: Doubles) -> Doubles:
        return values[stats.left[parents]].astype(np.float64) + values[stats.left[parents] + 1]

    weighted = inner * stats.cover.astype(np.float64)
    columns = [
        of_children(inner) - inner[parents],
        of_children(leaf * stats.cover),
        of_children(leaf),
    ]
    # Both sides are small differences of large float32 terms. Measure errors against those terms.
    fit = _solve(
        columns, weighted[parents] - of_children(weighted), 0.05 * of_children(np.abs(weighted))
    )
    # The third unknown is the product of the other two, which tests the fit once more.
    if fit is None or fit[1] <= 0 or not np.isclose(fit[2] / fit[1], fit[0], 0.01, 0.01):
        return {}
    return _rounded(eta=params.num_parallel_tree / fit[1], reg_lambda=round(fit[2] / fit[1], 2))


def differing(fitted: Settings, params: Params) -> Settings:
    """Return the fitted values that differ from `params`.

    A regulariser that is fitted as 0 counts as equal to one within `_REGULARISER_NOISE` of 0.
    """
    return {
        name: value
        for name, value in fitted.items()
        if not np.isclose(value, getattr(params, name), 2e-5, 0)
        if value or not name.startswith("reg_") or getattr(params, name) > _REGULARISER_NOISE
    }


def _unclipped(values: Doubles, chosen: Bools) -> tuple[Bools, float]:
    """Return a mask of the `chosen` values that cannot have been clipped, and the clipping limit.

    The mask leaves out zeros and the values of the largest magnitude. If several values share that
    magnitude, as with `max_delta_step`, it is the limit. Otherwise the limit is 0.
    """
    sizes = np.where(chosen, np.abs(values), 0)
    is_largest = sizes >= sizes.max() * (1 - 1e-6)
    return (sizes > 0) & ~is_largest, float(sizes.max()) if is_largest.sum() > 1 else 0.0


def _solve(
    columns: list[Doubles], target: Doubles, min_size: Doubles | float = 0.0
) -> Doubles | None:
    """Solve a linear system by least squares, or return None if the solution is not reliable.

    There must be more equations than unknowns, and all must hold. Each equation's error is relative
    to the size of its terms, or to `min_size` if that is larger.
    """
    matrix = np.column_stack(columns).astype(np.float64)
    if len(matrix) <= len(columns) or not (np.isfinite(matrix).all() and np.isfinite(target).all()):
        return None
    size = np.maximum(np.abs(matrix).sum(axis=1) + np.abs(target), min_size + 1e-30)
    matrix, target = matrix / size[:, None], target / size
    fit, _, rank, _ = np.linalg.lstsq(matrix, target, rcond=1e-9)
    holds = rank == len(columns) and np.abs(matrix @ fit - target).max() < _MAX_RESIDUAL
    return fit if holds else None


def _rounded(**values: float) -> Settings:
    """Round each value to what a user probably typed.

    That is three significant digits if they are close enough, and otherwise six. A value that is
    negative, or within the fit's noise of 0, becomes 0.
    """
    rounded = {}
    for name, value in values.items():
        noise = _REGULARISER_NOISE if name.startswith("reg_") else 0
        short = float(f"{value:.3g}")
        is_short = abs(short - value) <= max(noise, 1e-5 * abs(value))
        rounded[name] = 0.0 if value <= noise else short if is_short else float(f"{value:.6g}")
    return rounded
