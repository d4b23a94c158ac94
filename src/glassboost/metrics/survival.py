"""Metrics for times to an event."""

from collections.abc import Callable

import numpy as np

from glassboost.foundation.arrays import Array, Floats
from glassboost.foundation.portable_math import log
from glassboost.metrics.base import Metric, mean_of, ratio
from glassboost.objectives.aft import TimeLikelihood, bounds_of
from glassboost.objectives.cox import timeline_of
from glassboost.objectives.task import Task, run_chunks

# XGBoost floors a row's likelihood at 1e-12.
_MAX_TIME_LOSS = 27.631021115928547


class CoxLikelihood(Metric):
    """The mean over events of ln(the risk set's hazard / the row's). It ignores weights."""

    family = "cox-nloglik"

    def __call__(self, prediction: Floats, task: Task) -> float:
        timeline = timeline_of(task, self.name)
        task.require_shape(prediction, 1, self.name)
        hazard = prediction[timeline.order, 0].astype(np.float64)
        with np.errstate(all="ignore"):
            costs = log((timeline.at_risk(hazard) / hazard)[timeline.event])
        return ratio(task.total(costs), len(costs))


class TimeLikelihoodMetric(Metric):
    family = "aft-nloglik"

    def __call__(self, prediction: Floats, task: Task) -> float:
        likelihood, bounds = TimeLikelihood(self.params), bounds_of(task, self.name)
        task.require_shape(prediction, 1, self.name)

        def terms(rows: slice) -> Array:
            losses = likelihood.losses(prediction[rows, 0], bounds.part(rows))
            return np.minimum(losses, _MAX_TIME_LOSS)

        return _weighted_mean(terms, task, cost=8)


class IntervalAccuracy(Metric):
    """The share of rows whose predicted time lies within their bounds."""

    family = "interval-regression-accuracy"
    maximize = True

    def __call__(self, prediction: Floats, task: Task) -> float:
        lower, upper, _ = bounds_of(task, self.name)
        task.require_shape(prediction, 1, self.name)

        def terms(rows: slice) -> Array:
            return (lower[rows] <= prediction[rows, 0]) & (prediction[rows, 0] <= upper[rows])

        return _weighted_mean(terms, task, cost=1)


def _weighted_mean(terms_of: Callable[[slice], Array], task: Task, cost: int) -> float:
    """Average `terms_of(rows)` over the rows of all workers. A row is worth `cost` cells."""
    weight, terms = task.weight, np.empty(task.n_rows)

    def fill(rows: slice) -> None:
        terms[rows] = terms_of(rows)
        if weight is not None:
            terms[rows] *= weight[rows]
            terms[rows][weight[rows] == 0] = 0  # Even where the term is infinite.

    run_chunks(fill, task.n_rows, task.n_threads, cost)
    return mean_of(terms, task, 1)
