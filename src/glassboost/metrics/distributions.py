"""Metrics of models whose outputs all describe the distribution of one label."""

from typing import Any

import numpy as np

from glassboost.foundation.arrays import Floats
from glassboost.metrics.base import Metric, mean_of
from glassboost.metrics.pointwise import LevelMean
from glassboost.objectives.expectile import expectile_levels
from glassboost.objectives.formulas import ONE, metric_formula
from glassboost.objectives.normal import negative_log_likelihood
from glassboost.objectives.task import Task, weighted


class Expectile(LevelMean):
    family = "expectile"

    def _levels(self) -> Floats:
        return expectile_levels(self.params, self.name)

    @staticmethod
    @metric_formula
    def _write_terms(prediction: Any, label: Any, level: Any) -> Any:
        error = np.float64(prediction - label)
        return (ONE - level if error >= 0 else level) * error * error


class NormalLikelihood(Metric):
    family = "normal-nloglik"

    def __call__(self, prediction: Floats, task: Task) -> float:
        task.require_one_label(self.name)
        task.require_shape(prediction, 2, self.name)
        # A row of weight 0 counts for nothing, even where its term is infinite.
        terms = np.where(task.weight_or_ones() > 0, negative_log_likelihood(prediction, task), 0)
        return mean_of(weighted(terms, task.weight), task, 1)
