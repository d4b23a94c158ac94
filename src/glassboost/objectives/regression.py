"""Regression on the label's own scale."""

import numpy as np

from glassboost.foundation.arrays import Bools, Doubles, Floats
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.kernel import kernel
from glassboost.foundation.params import Params
from glassboost.foundation.portable_math import exp, log1p
from glassboost.objectives import links
from glassboost.objectives.base import store_pairs
from glassboost.objectives.pointwise import Pointwise, kernel_weight, weight_at
from glassboost.objectives.task import Task


class SquaredError(Pointwise):
    """(margin - label)^2 / 2."""

    name = "reg:squarederror"
    gains_follow_labels = True
    default_metric = "rmse"
    section = "reg_loss_param"

    def _write_pairs(
        self, margin: Floats, label: Floats, weight: Floats | None, output: int, out: Floats
    ) -> None:
        _squared_error_pairs(margin, label, kernel_weight(weight), out.reshape(-1))

    def _losses(self, margin: Floats, label: Floats, output: int) -> Doubles:
        losses: Doubles = np.subtract(margin, label, dtype=np.float64)
        losses *= losses
        losses *= 0.5
        return losses


@kernel
def _squared_error_pairs(margin: Floats, label: Floats, weight: Floats, out: Floats) -> None:
    for row in range(len(margin)):
        row_weight = weight_at(weight, row)
        out[2 * row] = (margin[row] - label[row]) * row_weight
        out[2 * row + 1] = row_weight


class SquaredLogError(Pointwise):
    """(ln(1 + margin) - ln(1 + label))^2 / 2, for labels above -1."""

    name = "reg:squaredlogerror"
    gains_follow_labels = True
    default_metric = "rmsle"
    label_domain = "above -1"
    min_margin = np.float32(-1 + 1e-6)
    # The true second derivative turns negative where the margin is far above the label.
    min_hessian = np.float32(1e-6)

    def _allows(self, label: Floats) -> Bools:
        return label > -1

    def _write_pairs(
        self, margin: Floats, label: Floats, weight: Floats | None, output: int, out: Floats
    ) -> None:
        margin = np.maximum(margin, self.min_margin)
        gap = log1p(margin) - log1p(label)
        hess = ((1 - gap) / np.square(margin + 1, dtype=np.float64)).astype(np.float32)
        store_pairs(gap / (margin + 1), np.maximum(hess, self.min_hessian), weight, out)

    def _losses(self, margin: Floats, label: Floats, output: int) -> Doubles:
        wide = np.maximum(margin, self.min_margin, dtype=np.float64)
        return 0.5 * np.square(log1p(wide) - log1p(label.astype(np.float64)))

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

    def _write_pairs(
        self, margin: Floats, label: Floats, weight: Floats | None, output: int, out: Floats
    ) -> None:
        store_pairs(margin - log1p(label), 1, weight, out)

    def _losses(self, margin: Floats, label: Floats, output: int) -> Doubles:
        return 0.5 * np.square(margin - log1p(label.astype(np.float64)))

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

    def _write_pairs(
        self, margin: Floats, label: Floats, weight: Floats | None, output: int, out: Floats
    ) -> None:
        error = margin - label
        square = error * error
        root = np.sqrt(1 + square / self._slope_squared)
        hess = self._slope_squared / ((self._slope_squared + square) * root)
        store_pairs(error / root, hess, weight, out)

    def _losses(self, margin: Floats, label: Floats, output: int) -> Doubles:
        square = np.square(np.subtract(margin, label, dtype=np.float64))
        return square / (np.sqrt(1 + square / self._slope_squared) + 1)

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
