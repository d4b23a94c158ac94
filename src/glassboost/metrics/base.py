"""The base class of the metrics."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from glassboost.foundation.arrays import Array, Floats
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import Params
from glassboost.objectives.task import Task, run_chunks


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


def weighted_mean(
    terms_of: Callable[[slice], Array], task: Task, n_columns: int, row_width: int | None = None
) -> float:
    """Average `terms_of(rows)`, of shape (rows, n_columns), over the cells of all workers.

    `row_width` is the number of cells that `terms_of` reads in a row, if not `n_columns`.
    """
    weight, terms = task.weight, np.empty((task.n_rows, n_columns))

    def fill(rows: slice) -> None:
        terms[rows] = terms_of(rows)
        if weight is not None:
            terms[rows] *= weight[rows, None]
            terms[rows][weight[rows] == 0] = 0  # Even where the term is infinite.

    run_chunks(fill, task.n_rows, task.n_threads, row_width or n_columns)
    return ratio(task.total(terms), task.total_weight * n_columns)
