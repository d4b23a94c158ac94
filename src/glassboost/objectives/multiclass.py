"""One of `num_class` classes in each row."""

from typing import NamedTuple

import numpy as np

from glassboost.data.meta import Meta
from glassboost.foundation.arrays import Doubles, Floats, Longs
from glassboost.foundation.errors import GlassboostError, listing, warn
from glassboost.foundation.fixed_point import to_fixed
from glassboost.foundation.kernel import kernel
from glassboost.foundation.params import Params
from glassboost.foundation.portable_math import log, scalar_exp32
from glassboost.objectives.base import Objective
from glassboost.objectives.binary import MIN_HESSIAN
from glassboost.objectives.links import EPSILON
from glassboost.objectives.pointwise import kernel_weight, weight_at
from glassboost.objectives.task import Task, read_only, run_chunks, weighted

# For gradients, XGBoost takes the larger of this and a row's top margin from each margin.
_LEAST_GRADIENT_SHIFT = np.finfo(np.float32).tiny
# That would give 0 / 0 on a row of very low margins, so below this we use the top one regardless.
_VERY_LOW_MARGIN = np.float32(-50)


class _Exponentials(NamedTuple):
    terms: Floats  # (K, rows): e^(margin - shift), a class at a time so that loops vectorise
    shift: Floats  # (rows,)
    total: Doubles  # (rows,): the sum of the terms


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
        label, weight = task.label_columns[0], kernel_weight(task.weight)
        flat = np.reshape(out, (len(out), -1))

        def fill(rows: slice) -> None:
            terms, _, total = _exponentials(margin[rows], _LEAST_GRADIENT_SHIFT)
            divisor = total.astype(np.float32)
            _softmax_pairs(terms, divisor, label[rows], weight[rows], rows.start, flat)

        run_chunks(fill, task.n_rows, task.n_threads, len(out))

    def loss(self, margin: Floats, task: Task) -> Doubles:
        self._check_buffers(margin, task)
        task.require_classes(self.params.num_class, self.name)
        label, weight, losses = task.label_columns[0], task.weight, np.empty(task.n_rows)

        def fill(rows: slice) -> None:
            _, shift, total = _exponentials(margin[rows])
            gap = np.subtract(shift, own_class(margin[rows], label[rows]), dtype=np.float64)
            losses[rows] = weighted(log(total) + gap, None if weight is None else weight[rows])

        run_chunks(fill, task.n_rows, task.n_threads, margin.shape[1])
        return losses

    def transform(self, margin: Floats, n_threads: int = 1) -> Floats:
        return self.metric_input(margin, n_threads)

    def metric_input(self, margin: Floats, n_threads: int = 1) -> Floats:
        probabilities = np.empty(margin.shape, np.float32)

        def fill(rows: slice) -> None:
            terms, _, total = _exponentials(margin[rows])
            np.divide(terms, total.astype(np.float32), out=probabilities[rows].T)

        run_chunks(fill, len(margin), n_threads, margin.shape[1])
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


def own_class(scores: Floats, label: Floats) -> Floats:
    """Return the cell of each row of `scores` (rows, K) that its `label` (rows,) points at."""
    return scores.take(np.arange(0, scores.size, scores.shape[1]) + label.astype(np.intp))


def _exponentials(margin: Floats, least_shift: float | np.floating = -np.inf) -> _Exponentials:
    n_rows, n_classes = margin.shape
    result = _Exponentials(
        np.empty((n_classes, n_rows), np.float32),
        np.full(n_rows, -np.inf, np.float32),
        np.zeros(n_rows),
    )
    _exponentiate(read_only(margin), np.float32(least_shift), *result)
    return result


@kernel
def _exponentiate(
    margin: Floats, least_shift: np.float32, terms: Floats, shift: Floats, total: Doubles
) -> None:
    n_rows, n_classes = margin.shape
    for k in range(n_classes):
        for row in range(n_rows):
            terms[k, row] = margin[row, k]
        for row in range(n_rows):
            shift[row] = max(terms[k, row], shift[row])
    for row in range(n_rows):
        shift[row] = max(shift[row], least_shift) if shift[row] > _VERY_LOW_MARGIN else shift[row]
    for k in range(n_classes):
        for row in range(n_rows):
            term = scalar_exp32(terms[k, row] - shift[row])
            terms[k, row] = term
            total[row] += term


@kernel
def _softmax_pairs(
    terms: Floats, total: Floats, label: Floats, weight: Floats, first_row: int, out: Floats
) -> None:
    """Write the pairs of the rows from `first_row` on to `out` (K, all rows * 2)."""
    one = np.float32(1)
    for k in range(len(terms)):
        pairs = out[k, 2 * first_row :]
        for row in range(len(label)):
            row_weight = weight_at(weight, row)
            p = terms[k, row] / total[row]
            pairs[2 * row] = (p - one if label[row] == np.float32(k) else p) * row_weight
            # Twice the true second derivative, as in XGBoost: all classes step at once.
            pairs[2 * row + 1] = max((p + p) * (one - p) * row_weight, MIN_HESSIAN)
