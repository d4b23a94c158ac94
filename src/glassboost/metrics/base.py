"""The base class of the metrics."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from glassboost.foundation.arrays import Doubles, Floats
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import Params
from glassboost.objectives.task import Task


class Metric(ABC):
    """A score of predictions against labels. Row order, threads and workers do not change it."""

    # The name without an argument: "error" for "error@0.7".
    family: ClassVar[str]
    maximize: ClassVar[bool] = False
    takes_argument: ClassVar[bool] = False

    def __init__(self, params: Params, argument: str | None = None) -> None:
        self.params = params
        self.name = self.family if argument is None else f"{self.family}@{argument}"

    @abstractmethod
    def __call__(self, prediction: Floats, task: Task) -> float:
        """Score `prediction` (rows, K), the objective's `metric_input`. NaN if undefined."""

    def _number(self, argument: str) -> float:
        try:
            number = float(argument)
        except ValueError:
            number = np.nan
        if not np.isfinite(number):
            raise GlassboostError(f"The metric {self.name!r} needs a number after the @.")
        return number


def ratio(numerator: float, denominator: float) -> float:
    """Divide, giving NaN for a mean over nothing."""
    return numerator / denominator if denominator else np.nan


def mean_of(terms: Doubles, task: Task, n_columns: int) -> float:
    """Average weighted `terms`, `n_columns` for each row, over all workers."""
    return ratio(task.total(terms), task.total_weight * n_columns)
