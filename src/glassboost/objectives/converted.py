"""Objectives for the models of other libraries, where XGBoost has none that is the same."""

from typing import Any

import numpy as np

from glassboost.foundation.arrays import Doubles, Floats
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.params import Params
from glassboost.foundation.portable_math import exp, log1p, scalar_sigmoid32
from glassboost.foundation.team import task_range, team_kernel
from glassboost.objectives.base import store_pairs
from glassboost.objectives.binary import Logistic, LogisticRegression
from glassboost.objectives.formulas import ONE, kernel_weight, pair_formula, weight_at
from glassboost.objectives.multiclass import Softprob, exponentiate, run_on_tiles
from glassboost.objectives.regression import SquaredError
from glassboost.objectives.task import Task, weighted


class Huber(SquaredError):
    """Squared error up to `huber_slope`, and linear beyond it. The hessian is always 1."""

    name = "reg:huber"
    section = "pseudo_huber_param"

    def gradient(self, margin: Floats, task: Task, iteration: int, out: Floats) -> None:
        self._check_buffers(margin, task, out)
        slope = self.params.huber_slope
        for output, (label, weight) in enumerate(self.columns(task)):
            store_pairs(np.clip(margin[:, output] - label, -slope, slope), 1, weight, out[output])

    def _losses(self, margin: Floats, task: Task, output: int) -> Doubles:
        label, weight = self.columns(task)[output]
        size = np.abs(margin.astype(np.float64) - label)
        inner = np.minimum(size, self.params.huber_slope)
        return weighted(inner * (size - inner / 2), weight)


class SignedSquare(SquaredError):
    """Squared error on the labels' square roots. Roots and squares keep the sign."""

    name = "reg:signedsquare"

    def columns(self, task: Task) -> list[tuple[Floats, Floats | None]]:
        return [(np.copysign(np.sqrt(np.abs(y)), y), w) for y, w in super().columns(task)]

    def transform(self, margin: Floats, n_threads: int = 1) -> Floats:
        return margin * np.abs(margin)


class Softplus(LogisticRegression):
    """Log loss, but it predicts the intensity ln(1 + e^margin) in place of the probability."""

    name = "reg:softplus"

    def transform(self, margin: Floats, n_threads: int = 1) -> Floats:
        return np.maximum(margin, 0) + log1p(exp(-np.abs(margin)))

    def metric_input(self, margin: Floats, n_threads: int = 1) -> Floats:
        return super().transform(margin, n_threads)


class OneVsAll(Logistic):
    """The log loss of each class against the rest. The probabilities need not add up to 1."""

    name = "multi:onevsall"
    default_metric = "merror"
    section = "softmax_multiclass_param"

    def columns(self, task: Task) -> list[tuple[Floats, Floats | None]]:
        label, classes = task.label_columns[0], range(self.params.num_class)
        return [((label == each).astype(np.float32), task.weight) for each in classes]

    def _check_labels(self, task: Task) -> None:
        task.require_classes(self.params.num_class, self.name)


KINDS = (Huber, SignedSquare, Softplus, OneVsAll)


# XGBoost's 1 - p loses its digits on a confident row. These two keep them, as a library that
# computes in float64 does.


class PreciseLogistic(Logistic):
    @staticmethod
    @pair_formula
    def _write_pairs(margin: Any, label: Any, weight: Any, _: Any) -> Any:
        p, rest = scalar_sigmoid32(margin), scalar_sigmoid32(-margin)
        return ((ONE - label) * p - label * rest) * weight, p * rest * weight


class PreciseSoftprob(Softprob):
    """The hessian is `factor` * p * (1 - p)."""

    def __init__(self, params: Params, factor: float) -> None:
        super().__init__(params)
        self._factor = factor

    def gradient(self, margin: Floats, task: Task, iteration: int, out: Floats) -> None:
        self._check_buffers(margin, task, out)
        given = task.label_columns[0], kernel_weight(task.weight), self._factor
        run_on_tiles(_write_precise_pairs, task.team, margin, *given, out.reshape(len(out), -1))


@team_kernel
def _write_precise_pairs(
    task: int,
    seat: int,
    n_tasks: int,
    margin: Floats,
    all_terms: Floats,
    totals: Doubles,
    label: Floats,
    weight: Floats,
    factor: float,
    out: Floats,
) -> None:
    """`out` is (K, rows * 2)."""
    start, stop = task_range(task, n_tasks, len(margin))
    terms, total = all_terms[seat], totals[seat]
    for first in range(start, stop, len(total)):
        n_rows = min(len(total), stop - first)
        exponentiate(margin, first, n_rows, np.float32(-np.inf), terms, total)
        for k in range(unsigned(len(out))):
            for i in range(unsigned(n_rows)):
                row, p = unsigned(first) + i, terms[k, i] / total[i]
                row_weight = weight_at(weight, row)
                out[k, row + row] = (p - 1 if label[row] == np.float32(k) else p) * row_weight
                out[k, row + row + unsigned(1)] = factor * p * (1 - p) * row_weight
