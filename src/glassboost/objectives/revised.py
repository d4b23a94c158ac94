"""Gradients and hessians as XGBoost computes them after 3.2. `formulas` chooses them.

Each keeps the loss, the link and the intercept of the objective that it revises.
"""

from typing import Any

import numpy as np

from glassboost.foundation.arrays import Doubles, Floats
from glassboost.foundation.kernel import inline
from glassboost.foundation.portable_math import exp, scalar_exp32
from glassboost.objectives.base import Objective, store_pairs
from glassboost.objectives.binary import MIN_HESSIAN
from glassboost.objectives.formulas import ONE, THREE, TWO, pair_formula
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

    @staticmethod
    @pair_formula
    def _write_pairs(margin: Any, label: Any, weight: Any, slope_squared: Any) -> Any:
        error = margin - label
        root = np.sqrt(ONE + error * error / slope_squared)
        return error / root * weight, ONE / root * weight


class BoundedPoisson(Poisson):
    @staticmethod
    @pair_formula
    def _write_pairs(margin: Any, label: Any, weight: Any, _: Any) -> Any:
        return _bounded_pair(label, scalar_exp32(margin), ONE, weight)


class BoundedGamma(Gamma):
    @staticmethod
    @pair_formula
    def _write_pairs(margin: Any, label: Any, weight: Any, _: Any) -> Any:
        return _bounded_pair(label / scalar_exp32(margin), ONE, TWO, weight)


class BoundedTweedie(Tweedie):
    @staticmethod
    @pair_formula
    def _write_pairs(margin: Any, label: Any, weight: Any, power: Any) -> Any:
        falling, rising = scalar_exp32((ONE - power) * margin), scalar_exp32((TWO - power) * margin)
        return _bounded_pair(label * falling, rising, power, weight)


@inline
def _bounded_pair(seen: Any, expected: Any, power: Any, weight: Any) -> Any:
    """The hessian blends the gradient's two terms, which keeps every step within 3 of 0."""
    return (expected - seen) * weight, (power * seen + (THREE - power) * expected) / THREE * weight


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
