"""Metrics that are a weighted mean over cells. Terms are float32, as in XGBoost."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from glassboost.foundation.arrays import Doubles, Floats
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import inline
from glassboost.foundation.params import Params
from glassboost.foundation.portable_math import lgamma, scalar_exp32, scalar_log1p, scalar_log32
from glassboost.foundation.team import task_range, team_kernel
from glassboost.metrics.base import Metric, mean_of
from glassboost.objectives.formulas import (
    CELLS_A_TASK,
    NO_WEIGHT,
    ONE,
    TWO,
    ZERO,
    Loop,
    kernel_weight,
    metric_formula,
    weight_at,
    weighted_term,
)
from glassboost.objectives.links import EPSILON
from glassboost.objectives.log_linear import variance_power
from glassboost.objectives.quantile import pinball, quantile_levels
from glassboost.objectives.regression import huber_slope
from glassboost.objectives.task import Task

# XGBoost's floor under a probability or a rate whose logarithm is taken.
_LEAST = np.float32(1e-16)


class CellMean(Metric):
    """Subclasses give a `@metric_formula`."""

    _write_terms: Loop

    def _labels(self, task: Task) -> Floats:
        """Return the label (rows, K) of each prediction."""
        return task.label

    def constant(self) -> float:
        """Return the parameter that the formula is given, if it needs one."""
        return 1.0

    def constants(self, task: Task) -> Floats:
        """Return a constant for each cell, if the formula needs those instead."""
        return NO_WEIGHT

    def score_of_mean(self, mean: float) -> float:
        return mean

    def __call__(self, prediction: Floats, task: Task) -> float:
        label = self._labels(task)
        n_columns, terms = label.shape[1], np.empty(label.size)
        task.require_shape(prediction, n_columns, self.name)
        weight = task.remember(("cell weights", n_columns), _cell_weights, task, n_columns)
        cells = prediction.ravel(), label.ravel(), weight
        self._write_terms(task.team, *cells, self.constant(), self.constants(task), terms)
        return self.score_of_mean(mean_of(terms, task, n_columns))


def _cell_weights(task: Task, n_columns: int) -> Floats:
    if task.weight is None or n_columns == 1:
        return kernel_weight(task.weight)
    return np.repeat(task.weight, n_columns)


class RootMeanSquaredError(CellMean):
    family = "rmse"

    @staticmethod
    @metric_formula
    def _write_terms(prediction: Any, label: Any, _: Any) -> Any:
        error = np.float64(label - prediction)
        return error * error

    def score_of_mean(self, mean: float) -> float:
        return math.sqrt(mean)


class RootMeanSquaredLogError(RootMeanSquaredError):
    family = "rmsle"

    @staticmethod
    @metric_formula
    def _write_terms(prediction: Any, label: Any, _: Any) -> Any:
        error = np.float64(np.float32(scalar_log1p(label)) - np.float32(scalar_log1p(prediction)))
        return error * error


class MeanAbsoluteError(CellMean):
    family = "mae"

    @staticmethod
    @metric_formula
    def _write_terms(prediction: Any, label: Any, _: Any) -> Any:
        return abs(label - prediction)


class MeanAbsolutePercentageError(CellMean):
    family = "mape"

    @staticmethod
    @metric_formula
    def _write_terms(prediction: Any, label: Any, _: Any) -> Any:
        return abs((label - prediction) / label)


class MeanPseudoHuberError(CellMean):
    family = "mphe"

    def constant(self) -> float:
        return float(huber_slope(self.params))

    @staticmethod
    @metric_formula
    def _write_terms(prediction: Any, label: Any, slope: Any) -> Any:
        scaled = (label - prediction) / slope
        return slope * slope * (np.sqrt(ONE + scaled * scaled) - ONE)


class LogLoss(CellMean):
    family = "logloss"

    @staticmethod
    @metric_formula
    def _write_terms(prediction: Any, label: Any, _: Any) -> Any:
        return -label * _floored_log(prediction) - (ONE - label) * _floored_log(ONE - prediction)


@inline
def _floored_log(value: Any) -> Any:
    return scalar_log32(_LEAST if value < _LEAST else value)


class Error(CellMean):
    family = "error"
    takes_argument = True

    def __init__(self, params: Params, argument: str | None = None) -> None:
        super().__init__(params, argument)
        self._threshold = np.float32(0.5 if argument is None else self._number(argument))
        self.name = "error" if self._threshold == 0.5 else f"error@{self._threshold:g}"

    def constant(self) -> float:
        return float(self._threshold)

    @staticmethod
    @metric_formula
    def _write_terms(prediction: Any, label: Any, threshold: Any) -> Any:
        return ONE - label if prediction > threshold else label


class PoissonLikelihood(CellMean):
    family = "poisson-nloglik"

    def constants(self, task: Task) -> Floats:
        def log_factorials() -> Floats:
            task.require_labels(task.label >= 0, self.name, "of 0 or more")
            return lgamma(task.label + 1).ravel()

        return task.remember("log factorials", log_factorials)

    @staticmethod
    @metric_formula
    def _write_terms(prediction: Any, label: Any, log_factorial: Any) -> Any:
        rate = _LEAST if prediction < _LEAST else prediction
        return log_factorial + rate - scalar_log32(rate) * label


class GammaLikelihood(CellMean):
    family = "gamma-nloglik"

    @staticmethod
    @metric_formula
    def _write_terms(prediction: Any, label: Any, _: Any) -> Any:
        mean = EPSILON if prediction < EPSILON else prediction
        return label / mean + scalar_log32(mean)


class GammaDeviance(CellMean):
    family = "gamma-deviance"

    @staticmethod
    @metric_formula
    def _write_terms(prediction: Any, label: Any, _: Any) -> Any:
        mean, label = prediction + EPSILON, label + EPSILON
        return TWO * (scalar_log32(mean / label) + label / mean - ONE)


class TweedieLikelihood(CellMean):
    family = "tweedie-nloglik"
    takes_argument = True

    def __init__(self, params: Params, argument: str | None = None) -> None:
        super().__init__(params, argument)
        power = params.tweedie_variance_power if argument is None else self._number(argument)
        self._power = variance_power(power)
        self.name = f"{self.family}@{float(self._power):g}"

    def constant(self) -> float:
        return float(self._power)

    @staticmethod
    @metric_formula
    def _write_terms(prediction: Any, label: Any, power: Any) -> Any:
        margin = scalar_log32(prediction)
        return _power_term(margin, TWO - power) - label * _power_term(margin, ONE - power)


@inline
def _power_term(margin: Any, exponent: Any) -> Any:
    """Return an integral of e^(exponent * margin), which at exponent 0 is the margin itself."""
    return scalar_exp32(exponent * margin) / exponent if exponent else margin


class LevelMean(CellMean):
    """A mean over outputs that each estimate the label at a level, which the formula is given."""

    @abstractmethod
    def _levels(self) -> Floats: ...

    def _labels(self, task: Task) -> Floats:
        return self._by_cell(task)[0]

    def constants(self, task: Task) -> Floats:
        return self._by_cell(task)[1]

    def _by_cell(self, task: Task) -> tuple[Floats, Floats]:
        levels = self._levels()
        return task.remember(("levels", levels.tobytes()), self._repeated, levels, task)

    def _repeated(self, levels: Floats, task: Task) -> tuple[Floats, Floats]:
        if len(levels) > 1:
            task.require_one_label(self.name)
        label = np.repeat(task.label, len(levels), axis=1)
        return label, np.tile(levels, task.label.size)


class Pinball(LevelMean):
    family = "quantile"

    def _levels(self) -> Floats:
        return quantile_levels(self.params, self.name)

    @staticmethod
    @metric_formula
    def _write_terms(prediction: Any, label: Any, level: Any) -> Any:
        return pinball(label - prediction, level)


class ClassMean(Metric):
    # A team kernel of each row's weighted term.
    _write_terms: Loop

    def __call__(self, prediction: Floats, task: Task) -> float:
        n_classes = prediction.shape[1]
        if n_classes == 1 and self.params.num_class != 1:
            raise GlassboostError(
                f"{self.name} needs a probability for each class, but the model has one output. "
                f"Use {self.name[1:]}, or a multi: objective."
            )
        task.require_shape(prediction, n_classes, self.name)
        task.require_classes(n_classes, self.name)
        n_tasks, terms = task.team.n_tasks(prediction.size, CELLS_A_TASK, 2), np.empty(task.n_rows)
        rows = np.ascontiguousarray(prediction), task.label_columns[0], kernel_weight(task.weight)
        self._write_terms(task.team, n_tasks, n_tasks, *rows, terms)
        return mean_of(terms, task, 1)


class MulticlassLogLoss(ClassMean):
    family = "mlogloss"

    @staticmethod
    @team_kernel
    def _write_terms(
        task: int,
        _seat: int,
        n_tasks: int,
        probability: Floats,
        label: Floats,
        weight: Floats,
        out: Doubles,
    ) -> None:
        start, stop = task_range(task, n_tasks, len(out))
        for row in range(unsigned(start), unsigned(stop)):
            out[row] = probability[row, unsigned(label[row])]
        for row in range(unsigned(start), unsigned(stop)):  # Apart, so that it vectorises.
            out[row] = weighted_term(-_floored_log(np.float32(out[row])), weight_at(weight, row))


class MulticlassError(ClassMean):
    family = "merror"

    @staticmethod
    @team_kernel
    def _write_terms(
        task: int,
        _seat: int,
        n_tasks: int,
        probability: Floats,
        label: Floats,
        weight: Floats,
        out: Doubles,
    ) -> None:
        start, stop = task_range(task, n_tasks, len(out))
        for row in range(unsigned(start), unsigned(stop)):
            is_wrong = _first_highest(probability[row]) != label[row]
            out[row] = weighted_term(ONE if is_wrong else ZERO, weight_at(weight, row))


@inline
def _first_highest(values: Floats) -> int:
    """As in `np.argmax`, NaN is the highest."""
    best, highest = 0, values[0]
    for k in range(len(values)):
        if values[k] != values[k]:
            return k
        best, highest = (k, values[k]) if values[k] > highest else (best, highest)
    return best
