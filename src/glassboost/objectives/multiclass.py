"""One of `num_class` classes in each row."""

from typing import Any

import numpy as np

from glassboost.data.meta import Meta
from glassboost.foundation.arrays import Doubles, Floats, Longs
from glassboost.foundation.errors import GlassboostError, listing, warn
from glassboost.foundation.fixed_point import to_fixed
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import inline, subroutine
from glassboost.foundation.params import Params
from glassboost.foundation.portable_math import log, scalar_exp32, scalar_log
from glassboost.foundation.team import Team, task_range, team_kernel
from glassboost.objectives.base import Objective
from glassboost.objectives.binary import MIN_HESSIAN
from glassboost.objectives.formulas import CELLS_A_TASK, ONE, Loop, kernel_weight, weight_at
from glassboost.objectives.links import EPSILON
from glassboost.objectives.task import Task, run_chunks

# For gradients, XGBoost takes the larger of this and a row's top margin from each margin.
_LEAST_GRADIENT_SHIFT = np.finfo(np.float32).tiny
# That would give 0 / 0 on a row of very low margins, so below this we use the top one regardless.
_VERY_LOW_MARGIN = np.float32(-50)
# Rows are taken in tiles that stay in the nearest cache.
_TILE_ROWS = 128


class Softprob(Objective):
    """Cross-entropy: ln(sum of e^margin) - the margin of the row's class."""

    name = "multi:softprob"
    default_metric = "mlogloss"
    section = "softmax_multiclass_param"

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        if params.num_class < 1:
            raise GlassboostError(f"{self.name} needs num_class, the number of classes.")

    def n_outputs(self, meta: Meta) -> int:
        return self.params.num_class

    def estimate_base_score(self, task: Task) -> Floats:
        totals, scale = self._class_weights(task)
        share = (totals / scale).astype(np.float32).astype(np.float64) * (1 / task.total_weight)
        logs = log(share.astype(np.float32) + EPSILON)
        return logs - np.cumsum(logs / np.float32(len(logs)))[-1]

    def gradient(self, margin: Floats, task: Task, iteration: int, out: Floats) -> None:
        self._check_buffers(margin, task, out)
        truth = task.label_columns[0], kernel_weight(task.weight)
        run_on_tiles(_write_pairs, task.team, margin, *truth, out.reshape(len(out), -1))

    def loss(self, margin: Floats, task: Task) -> Doubles:
        self._check_buffers(margin, task)
        task.require_classes(self.params.num_class, self.name)
        truth, losses = (task.label_columns[0], kernel_weight(task.weight)), np.empty(task.n_rows)
        run_on_tiles(_write_losses, task.team, margin, *truth, losses)
        return losses

    def transform(self, margin: Floats, n_threads: int = 1) -> Floats:
        return self.metric_input(margin, n_threads)

    def metric_input(self, margin: Floats, n_threads: int = 1) -> Floats:
        probabilities = np.empty(margin.shape, np.float32)
        run_on_tiles(_write_probabilities, Team(n_threads), margin, probabilities)
        return probabilities

    def _class_weights(self, task: Task) -> tuple[Longs, float]:
        """Return the weight of each class on all workers in fixed point, and its scale."""
        weight, scale = to_fixed(task.weight_or_ones(), task.collective)
        totals = np.zeros(self.params.num_class, np.int64)
        np.add.at(totals, task.label_columns[0].astype(np.intp), weight)
        return task.collective.allreduce(totals), scale

    def _check_labels(self, task: Task) -> None:
        task.require_classes(self.params.num_class, self.name)

    def _warn_of_useless_labels(self, task: Task) -> None:
        totals, _ = self._class_weights(task)
        present, absent = np.flatnonzero(totals), np.flatnonzero(totals == 0)
        if len(present) == 1:
            message = f"Every label is {present[0]}, so the model can only learn to predict that."
            warn("class-imbalance", message)
        elif len(absent):
            listed = listing(absent.tolist(), 5)
            warn(
                "class-imbalance",
                f"num_class is {len(totals)}, but no training row has class {listed}, "
                "so these rounds can only make it less likely.",
            )


class Softmax(Softprob):
    """Predicts the first class with the highest margin. Metrics still see probabilities."""

    name = "multi:softmax"

    def transform(self, margin: Floats, n_threads: int = 1) -> Floats:
        classes = np.empty((len(margin), 1), np.float32)

        def fill(rows: slice) -> None:
            classes[rows, 0] = margin[rows].argmax(axis=1)

        run_chunks(fill, len(margin), n_threads, margin.shape[1])
        return classes


def run_on_tiles(loop: Loop, team: Team, margin: Floats, *others: Any) -> None:
    n_tasks = team.n_tasks(margin.size, CELLS_A_TASK, 4)
    n_rows = min(_TILE_ROWS, len(margin) // n_tasks + 1)
    terms = np.empty((team.size, margin.shape[1] + 1, n_rows), np.float32)
    totals = np.empty((team.size, n_rows))
    loop(team, n_tasks, n_tasks, np.ascontiguousarray(margin), terms, totals, *others)


@subroutine
def exponentiate(
    margin: Floats, first: int, n_rows: int, least_shift: np.float32, terms: Floats, total: Doubles
) -> None:
    """Exponentiate `n_rows` rows of `margin` from `first` on.

    terms : (K + 1, tile rows), gets e^(margin - shift), a class at a time so that loops
        vectorise, and last the shift
    total : (tile rows,), gets the sum of the terms
    """
    classes, rows, shift = range(unsigned(margin.shape[1])), range(unsigned(n_rows)), terms[-1]
    for row in rows:
        shift[row], total[row] = -np.inf, 0.0
    for k in classes:
        for row in rows:
            terms[k, row] = margin[unsigned(first) + row, k]
        for row in rows:
            shift[row] = max(terms[k, row], shift[row])
    for row in rows:
        shift[row] = max(shift[row], least_shift) if shift[row] > _VERY_LOW_MARGIN else shift[row]
    for k in classes:
        for row in rows:
            term = scalar_exp32(terms[k, row] - shift[row])
            terms[k, row] = term
            total[row] += term


@inline
def _probability(terms: Floats, total: Doubles, k: int, row: int) -> Any:
    return terms[k, row] / np.float32(total[row])


@team_kernel
def _write_pairs(
    task: int,
    seat: int,
    n_tasks: int,
    margin: Floats,
    all_terms: Floats,
    totals: Doubles,
    label: Floats,
    weight: Floats,
    out: Floats,
) -> None:
    """`out` is (K, rows * 2)."""
    start, stop = task_range(task, n_tasks, len(margin))
    terms, total = all_terms[seat], totals[seat]
    for first in range(start, stop, len(total)):
        n_rows = min(len(total), stop - first)
        exponentiate(margin, first, n_rows, _LEAST_GRADIENT_SHIFT, terms, total)
        for k in range(unsigned(len(out))):
            for i in range(unsigned(n_rows)):
                row, p = unsigned(first) + i, _probability(terms, total, k, i)
                row_weight = weight_at(weight, row)
                out[k, row + row] = (p - ONE if label[row] == np.float32(k) else p) * row_weight
                # Twice the true second derivative, as in XGBoost: all classes step at once.
                hess = (p + p) * (ONE - p) * row_weight
                out[k, row + row + unsigned(1)] = max(hess, MIN_HESSIAN)


@team_kernel
def _write_losses(
    task: int,
    seat: int,
    n_tasks: int,
    margin: Floats,
    all_terms: Floats,
    totals: Doubles,
    label: Floats,
    weight: Floats,
    out: Doubles,
) -> None:
    start, stop = task_range(task, n_tasks, len(margin))
    terms, total = all_terms[seat], totals[seat]
    for first in range(start, stop, len(total)):
        n_rows = min(len(total), stop - first)
        exponentiate(margin, first, n_rows, np.float32(-np.inf), terms, total)
        for i in range(unsigned(n_rows)):
            total[i] = scalar_log(total[i])
        for i in range(unsigned(n_rows)):
            row = unsigned(first) + i
            gap = np.float64(terms[-1, i]) - np.float64(margin[row, unsigned(label[row])])
            out[row] = (total[i] + gap) * weight_at(weight, row)


@team_kernel
def _write_probabilities(
    task: int,
    seat: int,
    n_tasks: int,
    margin: Floats,
    all_terms: Floats,
    totals: Doubles,
    out: Floats,
) -> None:
    start, stop = task_range(task, n_tasks, len(margin))
    terms, total = all_terms[seat], totals[seat]
    classes = range(unsigned(margin.shape[1]))
    for first in range(start, stop, len(total)):
        n_rows = min(len(total), stop - first)
        exponentiate(margin, first, n_rows, np.float32(-np.inf), terms, total)
        for k in classes:
            for i in range(unsigned(n_rows)):
                terms[k, i] = _probability(terms, total, k, i)
        for i in range(unsigned(n_rows)):
            for k in classes:
                out[unsigned(first) + i, k] = terms[k, i]
