"""Accelerated failure time: ln(time) = margin + scale * noise, with the time between two bounds."""

from typing import NamedTuple

import numpy as np

from glassboost.data.meta import Meta
from glassboost.foundation.arrays import Bools, Doubles, Floats
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.foundation.params import Params
from glassboost.foundation.portable_math import log
from glassboost.objectives import links
from glassboost.objectives.base import Objective, store_pairs
from glassboost.objectives.noise import NOISES, Density
from glassboost.objectives.task import Task, run_chunks, weighted

# XGBoost's clips.
_MAX_DERIVATIVE = 15.0
_MIN_HESSIAN = 1e-16


class Bounds(NamedTuple):
    """Logarithms of the bounds on each row's time: -inf or inf on an open side."""

    lower: Doubles
    upper: Doubles
    exact: Bools

    def part(self, rows: slice) -> "Bounds":
        return Bounds(self.lower[rows], self.upper[rows], self.exact[rows])


def bounds_of(task: Task, user: str) -> Bounds:
    def build() -> Bounds:
        lower, upper = task.meta.label_lower_bound, task.meta.label_upper_bound
        if lower is None or upper is None:
            if task.n_rows:
                raise GlassboostError(
                    f"{user} needs label_lower_bound and label_upper_bound in the DMatrix."
                )
            lower = upper = np.empty(0, np.float32)
        allowed = (lower <= upper) & (upper > 0) & (lower < np.inf)
        if not allowed.all():
            row = int(np.argmin(allowed))
            raise GlassboostError(
                f"{user} needs a finite lower bound, and a positive upper bound that is not "
                f"below it, but row {row} has {lower[row]!s} and {upper[row]!s}."
            )
        wide_lower = np.maximum(lower, 0, dtype=np.float64)
        return Bounds(log(wide_lower), log(upper.astype(np.float64)), lower == upper)

    return task.remember("log bounds", build)


class TimeLikelihood:
    """The likelihood of each row's bounds, given a flat float32 margin."""

    def __init__(self, params: Params) -> None:
        if params.aft_loss_distribution not in NOISES:
            raise GlassboostError(
                f"aft_loss_distribution must be one of {', '.join(NOISES)}, "
                f"but got {params.aft_loss_distribution!r}."
            )
        self._noise = NOISES[params.aft_loss_distribution]
        self._scale = float(np.float32(params.aft_loss_distribution_scale))
        if not self._scale > 0:
            raise GlassboostError(
                f"aft_loss_distribution_scale must be above 0, but got {self._scale:g}."
            )

    def losses(self, margin: Floats, bounds: Bounds) -> Doubles:
        """Return -ln(likelihood)."""
        low, high = self._scores(margin, bounds)
        losses = log(self._scale) + bounds.lower - self._noise.log_density(low)
        censored = np.flatnonzero(~bounds.exact)
        below_low, above_low = self._noise.tails(low[censored])
        below_high, above_high = self._noise.tails(high[censored])
        mass = np.where(low[censored] > 0, above_low - above_high, below_high - below_low)
        losses[censored] = -log(np.maximum(mass, 1e-300))
        return losses

    def derivatives(self, margin: Floats, bounds: Bounds) -> tuple[Doubles, Doubles]:
        """Return the clipped gradient and hessian of `losses`."""
        low, high = self._scores(margin, bounds)
        # Up to a constant the likelihood is the density, or else the mass between the bounds.
        # Either way these three are it and its derivatives in z.
        value, slope, curvature = self._density(low)
        censored = np.flatnonzero(~bounds.exact)
        at_high = self._density(high[censored])
        curvature[censored] = at_high.slope - slope[censored]
        slope[censored] = at_high.value - value[censored]
        value[censored] = self._noise.cdf(high[censored]) - self._noise.cdf(low[censored])

        divisor = self._scale * value
        grad = slope / divisor
        hess = (slope * slope - value * curvature) / (divisor * divisor)
        # Where the likelihood underflows, the margin is far to one side: use the limit there.
        side = (low > 0).astype(np.intp)
        far_grad = -np.take(self._noise.far_slopes, side) / self._scale
        far_hess = np.take(self._noise.far_curvatures, side) / (self._scale * self._scale)
        grad = np.where(np.isfinite(grad), grad, far_grad)
        hess = np.where(np.isfinite(hess), hess, far_hess)
        return (
            np.clip(grad, -_MAX_DERIVATIVE, _MAX_DERIVATIVE),
            np.clip(hess, _MIN_HESSIAN, _MAX_DERIVATIVE),
        )

    def _scores(self, margin: Floats, bounds: Bounds) -> tuple[Doubles, Doubles]:
        return (bounds.lower - margin) / self._scale, (bounds.upper - margin) / self._scale

    def _density(self, z: Doubles) -> Density:
        return Density(*(np.where(np.isnan(part), 0, part) for part in self._noise.density(z)))


class AcceleratedFailureTime(Objective):
    """-ln of the density of an exact time, or of the probability between censoring bounds."""

    name = "survival:aft"
    default_metric = "aft-nloglik"
    section = "aft_loss_param"
    link_function = links.Log()

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self._likelihood = TimeLikelihood(params)

    def n_outputs(self, meta: Meta) -> int:
        return 1

    def estimate_base_score(self, task: Task) -> Floats:
        return np.array([0.5], np.float32)  # XGBoost estimates none.

    def gradient(self, margin: Floats, task: Task, iteration: int, out: Floats) -> None:
        self._check_buffers(margin, task, out)
        bounds, weight = bounds_of(task, self.name), task.weight

        def fill(rows: slice) -> None:
            pair = self._likelihood.derivatives(margin[rows, 0], bounds.part(rows))
            grad, hess = (part.astype(np.float32) for part in pair)
            store_pairs(grad, hess, None if weight is None else weight[rows], out[0, rows])

        run_chunks(fill, task.n_rows, task.n_threads, width=8)

    def loss(self, margin: Floats, task: Task) -> Doubles:
        self._check_buffers(margin, task)
        bounds, losses = bounds_of(task, self.name), np.empty(task.n_rows)

        def fill(rows: slice) -> None:
            losses[rows] = self._likelihood.losses(margin[rows, 0], bounds.part(rows))

        run_chunks(fill, task.n_rows, task.n_threads, width=8)
        return weighted(losses, task.weight)

    def metric_input(self, margin: Floats, n_threads: int = 1) -> Floats:
        return margin.copy()

    def _check_labels(self, task: Task) -> None:
        self._refuse_classes()
        bounds_of(task, self.name)

    def _warn_of_useless_labels(self, task: Task) -> None:
        if not task.anywhere((bounds_of(task, self.name).upper < np.inf).any()):
            warn(
                "no-signal",
                "Every label_upper_bound is infinite, so no event was seen and the predicted "
                "times can only grow.",
            )
