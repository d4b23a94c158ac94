"""Metrics that are a weighted mean over cells. Terms are float32, as in XGBoost."""

import math
from abc import abstractmethod

import numpy as np

from glassboost.foundation.arrays import Array, Floats
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.kernel import kernel
from glassboost.foundation.params import Params
from glassboost.foundation.portable_math import lgamma, log, log1p, scalar_log
from glassboost.metrics.base import Metric, weighted_mean
from glassboost.objectives.links import EPSILON
from glassboost.objectives.log_linear import power_term, variance_power
from glassboost.objectives.multiclass import own_class
from glassboost.objectives.quantile import pinball, quantile_levels
from glassboost.objectives.regression import huber_slope
from glassboost.objectives.task import Task, read_only

# XGBoost's floor under a probability or a rate whose logarithm is taken.
_LEAST = np.float32(1e-16)


class CellMean(Metric):
    @abstractmethod
    def _terms(self, prediction: Floats, label: Floats) -> Array:
        """Return each cell's term. All three arrays are (rows, K)."""

    def __call__(self, prediction: Floats, task: Task) -> float:
        label = task.label
        task.require_shape(prediction, label.shape[1], self.name)
        return weighted_mean(
            lambda rows: self._terms(prediction[rows], label[rows]), task, label.shape[1]
        )


class RootMeanSquaredError(CellMean):
    family = "rmse"

    def _terms(self, prediction: Floats, label: Floats) -> Array:
        return np.square(label - prediction, dtype=np.float64)

    def __call__(self, prediction: Floats, task: Task) -> float:
        return math.sqrt(super().__call__(prediction, task))


class RootMeanSquaredLogError(RootMeanSquaredError):
    family = "rmsle"

    def _terms(self, prediction: Floats, label: Floats) -> Array:
        return super()._terms(log1p(prediction), log1p(label))


class MeanAbsoluteError(CellMean):
    family = "mae"

    def _terms(self, prediction: Floats, label: Floats) -> Array:
        return np.abs(label - prediction)


class MeanAbsolutePercentageError(CellMean):
    family = "mape"

    def _terms(self, prediction: Floats, label: Floats) -> Array:
        return np.abs((label - prediction) / label)


class MeanPseudoHuberError(CellMean):
    family = "mphe"

    def _terms(self, prediction: Floats, label: Floats) -> Array:
        slope = huber_slope(self.params)
        return slope * slope * (np.sqrt(1 + np.square((label - prediction) / slope)) - 1)


class LogLoss(CellMean):
    family = "logloss"

    def _terms(self, prediction: Floats, label: Floats) -> Array:
        terms = np.empty(label.size, np.float32)
        _log_losses(read_only(prediction).reshape(-1), label.reshape(-1), terms)
        return terms.reshape(label.shape)


@kernel
def _log_losses(prediction: Floats, label: Floats, out: Floats) -> None:
    one = np.float32(1)
    for i in range(len(label)):
        p, q = prediction[i], one - prediction[i]
        log_p = np.float32(scalar_log(np.float64(_LEAST if p < _LEAST else p)))
        log_q = np.float32(scalar_log(np.float64(_LEAST if q < _LEAST else q)))
        out[i] = -label[i] * log_p - (one - label[i]) * log_q


class Error(CellMean):
    family = "error"
    takes_argument = True

    def __init__(self, params: Params, argument: str | None = None) -> None:
        super().__init__(params, argument)
        self._threshold = np.float32(0.5 if argument is None else self._number(argument))
        self.name = "error" if self._threshold == 0.5 else f"error@{self._threshold:g}"

    def _terms(self, prediction: Floats, label: Floats) -> Array:
        above = prediction > self._threshold
        return above * (1 - label) + ~above * label


class PoissonLikelihood(Metric):
    family = "poisson-nloglik"

    def __call__(self, prediction: Floats, task: Task) -> float:
        label = task.label
        task.require_shape(prediction, label.shape[1], self.name)

        def log_factorials() -> Array:
            task.require_labels(label >= 0, self.name, "of 0 or more")
            return lgamma(label + 1)

        constant = task.remember("log factorials", log_factorials)

        def terms(rows: slice) -> Array:
            rate = np.maximum(prediction[rows], _LEAST)
            return constant[rows] + rate - log(rate) * label[rows]

        return weighted_mean(terms, task, label.shape[1])


class GammaLikelihood(CellMean):
    family = "gamma-nloglik"

    def _terms(self, prediction: Floats, label: Floats) -> Array:
        mean = np.maximum(prediction, EPSILON)
        return label / mean + log(mean)


class GammaDeviance(CellMean):
    family = "gamma-deviance"

    def _terms(self, prediction: Floats, label: Floats) -> Array:
        mean, label = prediction + EPSILON, label + EPSILON
        return 2 * (log(mean / label) + label / mean - 1)


class TweedieLikelihood(CellMean):
    family = "tweedie-nloglik"
    takes_argument = True

    def __init__(self, params: Params, argument: str | None = None) -> None:
        super().__init__(params, argument)
        power = params.tweedie_variance_power if argument is None else self._number(argument)
        self._power = float(variance_power(power))
        self.name = f"{self.family}@{self._power:g}"

    def _terms(self, prediction: Floats, label: Floats) -> Array:
        margin = log(prediction)
        return power_term(margin, 2 - self._power) - label * power_term(margin, 1 - self._power)


class Pinball(Metric):
    family = "quantile"

    def __call__(self, prediction: Floats, task: Task) -> float:
        levels, label = quantile_levels(self.params, self.name), task.label
        if len(levels) > 1:
            task.require_one_label(self.name)
        n_columns = len(levels) * label.shape[1]
        task.require_shape(prediction, n_columns, self.name)
        return weighted_mean(
            lambda rows: pinball(label[rows] - prediction[rows], levels), task, n_columns
        )


class ClassMean(Metric):
    @abstractmethod
    def _terms(self, probability: Floats, label: Floats) -> Array:
        """Return each row's term (rows,), given `probability` (rows, K) and `label` (rows,)."""

    def __call__(self, prediction: Floats, task: Task) -> float:
        n_classes = prediction.shape[1]
        if n_classes == 1 and self.params.num_class != 1:
            raise GlassboostError(
                f"{self.name} needs a probability for each class, but the model has one output. "
                f"Use {self.name[1:]}, or a multi: objective."
            )
        task.require_shape(prediction, n_classes, self.name)
        task.require_classes(n_classes, self.name)
        label = task.label_columns[0]
        return weighted_mean(
            lambda rows: self._terms(prediction[rows], label[rows])[:, None], task, 1, n_classes
        )


class MulticlassLogLoss(ClassMean):
    family = "mlogloss"

    def _terms(self, probability: Floats, label: Floats) -> Array:
        return -log(np.maximum(own_class(probability, label), _LEAST))


class MulticlassError(ClassMean):
    family = "merror"

    def _terms(self, probability: Floats, label: Floats) -> Array:
        return probability.argmax(axis=1) != label
