"""Gradients and hessians as XGBoost computes them after 3.2. `formulas` chooses them.

Each keeps the loss, the link and the intercept of the objective that it revises.
"""

import numpy as np

from glassboost.foundation.arrays import Doubles, Floats
from glassboost.foundation.portable_math import exp
from glassboost.objectives.base import Objective, store_pairs
from glassboost.objectives.binary import MIN_HESSIAN
from glassboost.objectives.log_linear import Gamma, Poisson, Tweedie
from glassboost.objectives.multiclass import Softmax, Softprob
from glassboost.objectives.quantile import AbsoluteError, QuantileError
from glassboost.objectives.regression import PseudoHuber
from glassboost.objectives.task import Task

# XGBoost's constants: the width of the quantile's bend over the residuals' scale, and a floor.
_BEND, _LEAST_CURVATURE = 0.04, 3e-4


class SmoothedAbsoluteError(AbsoluteError):
    """Pseudo-Huber, with a slope that shrinks as the residuals do."""

    refits_leaves = False
    gains_follow_labels = True

    def gradient(self, margin: Floats, task: Task, iteration: int, out: Floats) -> None:
        self._check_buffers(margin, task, out)
        for output, (label, weight) in enumerate(self.columns(task)):
            residual, scale = _residuals(margin[:, output], label, task)
            hess = scale / np.sqrt(scale * scale + residual * residual) if scale else 1.0
            store_pairs(residual * hess, hess, weight, out[output])


class SmoothedQuantileError(QuantileError):
    """The pinball loss with its kink rounded by tanh."""

    refits_leaves = False
    gains_follow_labels = True

    def gradient(self, margin: Floats, task: Task, iteration: int, out: Floats) -> None:
        self._check_buffers(margin, task, out)
        for output, (label, weight) in enumerate(self.columns(task)):
            residual, scale = _residuals(margin[:, output], label, task)
            if not scale:
                out[output] = 0
                continue
            # Below 1e-6, tanh(x) / x is 1 in float32, and the formula would lose its digits.
            distance = np.maximum(np.abs(residual) / (_BEND * scale), 1e-6)
            tanh = 2 / (1 + exp(-2 * distance)) - 1
            grad = scale / 2 * (np.sign(residual) * tanh + 1 - 2 * self._level(output))
            hess = np.maximum(tanh / distance, _LEAST_CURVATURE) / (2 * _BEND)
            store_pairs(grad, hess, weight, out[output])


def _residuals(margin: Floats, label: Floats, task: Task) -> tuple[Doubles, float]:
    """Return the residuals, and their scale over all workers: the squared mean of their roots."""
    residual = (margin - label).astype(np.float64)
    mean_root = task.weighted_total(np.sqrt(np.abs(residual))) / task.total_weight
    return residual, mean_root * mean_root


class BoundedPseudoHuber(PseudoHuber):
    """The hessian is the gradient over the error, so a step ends at a weighted mean of labels."""

    def _write_pairs(
        self, margin: Floats, label: Floats, weight: Floats | None, output: int, out: Floats
    ) -> None:
        error = margin - label
        root = np.sqrt(1 + error * error / self._slope_squared)
        store_pairs(error / root, 1 / root, weight, out)


class BoundedPoisson(Poisson):
    def _write_pairs(
        self, margin: Floats, label: Floats, weight: Floats | None, output: int, out: Floats
    ) -> None:
        _store_bounded(label, exp(margin), np.float32(1), weight, out)


class BoundedGamma(Gamma):
    def _write_pairs(
        self, margin: Floats, label: Floats, weight: Floats | None, output: int, out: Floats
    ) -> None:
        seen = np.divide(label, exp(margin), dtype=np.float32)
        _store_bounded(seen, np.ones_like(label), np.float32(2), weight, out)


class BoundedTweedie(Tweedie):
    def _write_pairs(
        self, margin: Floats, label: Floats, weight: Floats | None, output: int, out: Floats
    ) -> None:
        falling, rising = exp((1 - self._power) * margin), exp((2 - self._power) * margin)
        _store_bounded(label * falling, rising, self._power, weight, out)


def _store_bounded(
    seen: Floats, expected: Floats, power: np.float32, weight: Floats | None, out: Floats
) -> None:
    """The hessian blends the gradient's two terms, which keeps every step within 3 of 0."""
    store_pairs(expected - seen, (power * seen + (3 - power) * expected) / 3, weight, out)


class BoundedSoftprob(Softprob):
    """The hessian is the gradient's magnitude, which keeps every step within 1 of 0."""

    def gradient(self, margin: Floats, task: Task, iteration: int, out: Floats) -> None:
        super().gradient(margin, task, iteration, out)
        np.maximum(np.abs(out[:, :, 0]), MIN_HESSIAN, out=out[:, :, 1])


class BoundedSoftmax(BoundedSoftprob, Softmax):
    pass


KINDS: tuple[type[Objective], ...] = (
    SmoothedAbsoluteError,
    SmoothedQuantileError,
    BoundedPseudoHuber,
    BoundedPoisson,
    BoundedGamma,
    BoundedTweedie,
    BoundedSoftprob,
    BoundedSoftmax,
)
