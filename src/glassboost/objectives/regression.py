"""Regression on the label's own scale."""

from typing import Any

import numpy as np

from glassboost.foundation.arrays import Bools, Floats
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import Params
from glassboost.foundation.portable_math import exp, log1p, scalar_log1p
from glassboost.objectives import links
from glassboost.objectives.formulas import ONE, loss_formula, pair_formula
from glassboost.objectives.pointwise import Pointwise
from glassboost.objectives.task import Task

_MIN_LOG_MARGIN = np.float32(-1 + 1e-6)
# The squared log error's true second derivative turns negative far above the label.
_MIN_LOG_HESSIAN = np.float32(1e-6)


class SquaredError(Pointwise):
    """(margin - label)^2 / 2."""

    name = "reg:squarederror"
    gains_follow_labels = True
    default_metric = "rmse"
    section = "reg_loss_param"

    @staticmethod
    @pair_formula
    def _write_pairs(margin: Any, label: Any, weight: Any, _: Any) -> Any:
        return (margin - label) * weight, weight

    @staticmethod
    @loss_formula
    def _write_losses(margin: Any, label: Any, _: Any) -> Any:
        return (margin - label) * (margin - label) * 0.5


class SquaredLogError(Pointwise):
    """(ln(1 + margin) - ln(1 + label))^2 / 2, for labels above -1."""

    name = "reg:squaredlogerror"
    gains_follow_labels = True
    default_metric = "rmsle"
    label_domain = "above -1"

    def _allows(self, label: Floats) -> Bools:
        return label > -1

    @staticmethod
    @pair_formula
    def _write_pairs(margin: Any, label: Any, weight: Any, _: Any) -> Any:
        margin = np.maximum(margin, _MIN_LOG_MARGIN)
        gap = np.float32(scalar_log1p(margin)) - np.float32(scalar_log1p(label))
        wide = np.float64(margin + ONE)
        hess = np.maximum(np.float32((ONE - gap) / (wide * wide)), _MIN_LOG_HESSIAN)
        return gap / (margin + ONE) * weight, hess * weight

    @staticmethod
    @loss_formula
    def _write_losses(margin: Any, label: Any, _: Any) -> Any:
        gap = scalar_log1p(np.maximum(margin, _MIN_LOG_MARGIN)) - scalar_log1p(label)
        return 0.5 * (gap * gap)

    def estimate_base_score(self, task: Task) -> Floats:
        return self._newton_unless_worse(task, _mean_of_logs(task))


class SquaredLog1pError(Pointwise):
    """(margin - ln(1 + label))^2 / 2. It predicts e^margin - 1. XGBoost has it from 3.5."""

    name = "reg:squaredlog1perror"
    gains_follow_labels = True
    default_metric = "rmsle"
    label_domain = "above -1"
    link_function = links.LogOfOnePlus()

    def _allows(self, label: Floats) -> Bools:
        return label > -1

    @staticmethod
    @pair_formula
    def _write_pairs(margin: Any, label: Any, weight: Any, _: Any) -> Any:
        return (margin - np.float32(scalar_log1p(label))) * weight, weight

    @staticmethod
    @loss_formula
    def _write_losses(margin: Any, label: Any, _: Any) -> Any:
        gap = margin - scalar_log1p(label)
        return 0.5 * (gap * gap)

    def estimate_base_score(self, task: Task) -> Floats:
        return _mean_of_logs(task)


def _mean_of_logs(task: Task) -> Floats:
    """Return, for each output, the label whose ln(1 + label) is the weighted mean of all."""
    totals = [task.weighted_total(log1p(y.astype(np.float64))) for y in task.label_columns]
    return (exp(np.array(totals) / task.total_weight) - 1).astype(np.float32)


class PseudoHuber(Pointwise):
    """d^2 (sqrt(1 + ((margin - label) / d)^2) - 1), where d is `huber_slope`."""

    name = "reg:pseudohubererror"
    gains_follow_labels = True
    default_metric = "mphe"
    section = "pseudo_huber_param"

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self._slope_squared = huber_slope(params) * huber_slope(params)

    def _constant(self, output: int) -> float:
        return float(self._slope_squared)

    @staticmethod
    @pair_formula
    def _write_pairs(margin: Any, label: Any, weight: Any, slope_squared: Any) -> Any:
        error = margin - label
        root = np.sqrt(ONE + error * error / slope_squared)
        hess = slope_squared / ((slope_squared + error * error) * root)
        return error / root * weight, hess * weight

    @staticmethod
    @loss_formula
    def _write_losses(margin: Any, label: Any, slope_squared: Any) -> Any:
        square = (margin - label) * (margin - label)
        return square / (np.sqrt(1.0 + square / slope_squared) + 1.0)

    def estimate_base_score(self, task: Task) -> Floats:
        # XGBoost's one Newton step lands far outside the labels unless they lie near zero.
        return np.array([self._minimiser(label, task) for label in task.label_columns], np.float32)

    def _minimiser(self, label: Floats, task: Task) -> float:
        """Find the root of the summed gradient, by Newton steps kept inside a shrinking bracket."""
        wide = label.astype(np.float64)
        low = float(task.collective.allreduce(np.array([wide.min(initial=np.inf)]), "min")[0])
        high = float(task.collective.allreduce(np.array([wide.max(initial=-np.inf)]), "max")[0])
        guess = min(max(task.weighted_total(wide) / task.total_weight, low), high)
        last_move = high - low
        for _ in range(300):  # Enough to halve any float32 interval down to one value.
            error = guess - wide
            inverse_root = 1 / np.sqrt(1 + error * error / self._slope_squared)
            grad = task.weighted_total(error * inverse_root)
            hess = task.weighted_total(inverse_root * inverse_root * inverse_root)
            if grad == 0:
                break
            low, high = (low, guess) if grad > 0 else (guess, high)
            step = guess - grad / hess if hess else low
            if not low <= step <= high or abs(step - guess) > last_move / 2:
                step = (low + high) / 2
            last_move, guess = abs(step - guess), step
            if last_move <= 1e-9 * abs(guess):
                break
        return guess


def huber_slope(params: Params) -> np.float32:
    slope = np.float32(params.huber_slope)
    if slope * slope == 0:
        raise GlassboostError(f"huber_slope must not be zero, but got {params.huber_slope}.")
    return slope
