"""Areas under the ROC and precision-recall curves."""

import math
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from glassboost.foundation.arrays import Array, Doubles, Floats, Longs
from glassboost.foundation.errors import warn
from glassboost.foundation.fixed_point import exact_sum, to_fixed
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import inline, subroutine
from glassboost.foundation.portable_math import scalar_log1p
from glassboost.foundation.team import task_range, team_kernel
from glassboost.metrics.base import Metric, ratio
from glassboost.objectives.ordering import N_COUNTERS, sort_descending
from glassboost.objectives.queries import Queries, queries_of
from glassboost.objectives.task import Task

# In place of a class: a label is the part of its row's weight that is positive.
_NO_CLASS = -1
_CELLS_A_TASK = 1024


class Area(Metric):
    maximize = True
    is_of_precision: ClassVar[bool]
    weighs_classes: ClassVar[bool]

    @abstractmethod
    def _query_areas(self, score: Floats, queries: Queries) -> Doubles:
        """Return the areas of those queries that have one."""

    def __call__(self, prediction: Floats, task: Task) -> float:
        if task.remember("has groups", task.anywhere, task.meta.group_ptr is not None):
            queries = queries_of(task, self.name)
            task.require_shape(prediction, 1, self.name)
            areas = self._query_areas(prediction[:, 0], queries)
            count = task.collective.allreduce(np.array([len(areas)]))[0]
            score = ratio(task.total(areas), int(count))
        else:
            score = self._mean_over_columns(prediction, task)
        if math.isnan(score) and not np.isnan(prediction).any():
            task.remember(("warned", self.name), self._warn_undefined)
        return score

    def _warn_undefined(self) -> None:
        warn("class-imbalance", f"{self.name} is NaN: the data lacks rows of a class to compare.")

    def _mean_over_columns(self, prediction: Floats, task: Task) -> float:
        n_columns = prediction.shape[1]
        multiclass = n_columns > 1 and task.label.shape[1] == 1
        task.require_shape(prediction, n_columns if multiclass else task.label.shape[1], self.name)
        if multiclass:
            task.require_classes(n_columns, self.name)
        truth = task.remember(("curve truth", multiclass), self._gather_truth, task, multiclass)
        score = np.ascontiguousarray(task.gather(prediction).T)
        n_tasks = min(n_columns, task.team.n_tasks(score.size, _CELLS_A_TASK, 1))
        orders = np.empty((n_tasks, 2, score.shape[1]), np.int64)
        scratch = orders, np.empty((n_tasks, N_COUNTERS), np.uint32)
        steps, totals = np.empty(score.shape), np.empty((n_columns, 3))
        _trace_columns(
            task.team, n_tasks, self.is_of_precision, score, *truth, *scratch, steps, totals
        )
        areas = [self._area(steps[k], *total) for k, total in enumerate(totals.tolist())]
        if n_columns == 1:
            return areas[0]
        if multiclass and self.weighs_classes:
            masses = totals[:, 1]
            return ratio(exact_sum(areas * masses), exact_sum(masses))
        return exact_sum(np.array(areas)) / n_columns

    def _gather_truth(self, task: Task, multiclass: bool) -> tuple[Floats, Longs]:
        """Return the labels (label columns, rows) and the weights of all workers."""
        if not multiclass:
            self.require_shares(task)
        weight, _ = to_fixed(task.gather(task.weight_or_ones()))
        return np.ascontiguousarray(task.gather(task.label).T), weight

    def require_shares(self, task: Task) -> None:
        """Refuse labels that are not the share of a row that is positive."""

        def check() -> None:
            task.require_labels((task.label >= 0) & (task.label <= 1), self.name, "from 0 to 1")

        task.remember("labels are shares", check)

    def _area(self, steps: Doubles, n_steps: float, positive: float, negative: float) -> float:
        if not (positive and negative):
            return math.nan
        return self.scaled_area(exact_sum(steps[: int(n_steps)]), positive, negative)

    def scaled_area(self, area: float, positive: float, negative: float) -> float:
        """Scale the axes to end at 1."""
        return min(area / (positive if self.is_of_precision else positive * negative), 1.0)


class RocArea(Area):
    family = "auc"
    is_of_precision = False
    weighs_classes = True

    def _query_areas(self, score: Floats, queries: Queries) -> Doubles:
        """As in XGBoost: the share of all pairs whose scores agree with the order of the labels."""
        by_label, agreed = score[queries.ideal_order], np.zeros(queries.count)
        queries.run(_count_agreement, 8, queries.start, by_label, agreed)
        size = queries.size[queries.size >= 3]
        return agreed[queries.size >= 3] / (size * (size - 1) / 2)


class PrecisionRecallArea(Area):
    """Davis and Goadrich's curve: within a step, false positives grow in step with true ones."""

    family = "aucpr"
    is_of_precision = True
    weighs_classes = False

    def _query_areas(self, score: Floats, queries: Queries) -> Doubles:
        positive, areas = queries.n_relevant(self.name), np.empty(queries.count)
        rows = np.ascontiguousarray(score), queries.label, np.ones(len(score), np.int64)
        order, steps = queries.order_by(score), np.empty(len(score))
        queries.run(_trace_queries, 8, queries.start, *rows, order, steps, areas)
        mixed = (positive > 0) & (positive < queries.size)
        return areas[mixed] / positive[mixed]


@team_kernel
def _trace_columns(
    task: int,
    _seat: int,
    is_of_precision: bool,
    score: Floats,
    label: Floats,
    weight: Longs,
    orders: Longs,
    counters: Array,
    steps: Doubles,
    totals: Doubles,
) -> None:
    """Trace a curve for each row of `score` (K, rows). With one row of `label`, they are classes.

    totals : (K, 3), gets what `_trace_curve` returns, or zeros if a score is NaN
    """
    order, by_class = orders[task, 0], len(label) < len(score)
    for k in range(*task_range(task, len(orders), len(score))):
        own = score[k]
        sort_descending(own, 0, order, orders[task, 1], counters[task])
        totals[k, 0] = totals[k, 1] = totals[k, 2] = 0
        if len(order) and not (np.isnan(own[order[0]]) or np.isnan(own[order[-1]])):
            truth, positive_class = (label[0], k) if by_class else (label[k], _NO_CLASS)
            totals[k, 0], totals[k, 1], totals[k, 2] = _trace_curve(
                is_of_precision, own, truth, positive_class, weight, order, steps[k]
            )


@team_kernel
def _trace_queries(
    task: int,
    _seat: int,
    n_tasks: int,
    start: Longs,
    score: Floats,
    label: Floats,
    weight: Longs,
    order: Longs,
    steps: Doubles,
    out: Doubles,
) -> None:
    """Write the area under each query's precision-recall curve, before it is scaled."""
    for query in range(*task_range(task, n_tasks, len(out))):
        rows, own = order[start[query] : start[query + 1]], steps[start[query] :]
        out[query] = 0.0
        for step in range(_trace_curve(True, score, label, _NO_CLASS, weight, rows, own)[0]):
            out[query] += own[step]


@subroutine
def _trace_curve(
    is_of_precision: bool,
    score: Floats,
    label: Floats,
    positive_class: int,
    weight: Longs,
    order: Longs,
    steps: Doubles,
) -> tuple[int, float, float]:
    """Write the area under each step. A step passes one distinct score, from the highest down.

    weight : (rows,), in fixed point so that the order of tied rows does not matter

    Return the number of steps, and the weights of the positive and of the negative rows.
    """
    step = true_before = false_before = true_added = false_added = 0
    trues = falses = (0.0, 0.0)
    for place in range(len(order)):
        row = unsigned(order[unsigned(place)])
        share = label[row] if positive_class < 0 else np.float32(label[row] == positive_class)
        positive = int(weight[row] * np.float64(share))
        true_added += positive
        false_added += weight[row] - positive
        if place + 1 == len(order) or score[unsigned(order[unsigned(place + 1)])] != score[row]:
            trues = float(true_before), float(true_added)
            falses = float(false_before), float(false_added)
            if is_of_precision:
                steps[unsigned(step)] = _precision_area(*trues, *falses)
            else:
                steps[unsigned(step)] = falses[1] * (trues[0] + trues[1] / 2)
            true_before, false_before = true_before + true_added, false_before + false_added
            step, true_added, false_added = step + 1, 0, 0
    return step, trues[0] + trues[1], falses[0] + falses[1]


@inline
def _precision_area(true_before: Any, true_added: Any, false_before: Any, false_added: Any) -> Any:
    if true_added <= 0:
        return 0.0
    passed, added = true_before + false_before, true_added + false_added
    precision = true_added / added  # Of the step's own rows.
    if passed <= 0:
        return precision * true_added
    surplus = true_before - precision * passed
    return precision * (true_added + surplus * scalar_log1p(added / passed))


@team_kernel
def _count_agreement(
    task: int, _seat: int, n_tasks: int, start: Longs, score: Floats, out: Doubles
) -> None:
    """Count each query's pairs in which the earlier row has the higher score, and ties as half."""
    for query in range(*task_range(task, n_tasks, len(out))):
        halves, scores = 0, score[start[query] : start[query + 1]]
        for later in range(len(scores)):
            for earlier in range(later):
                halves += (scores[earlier] > scores[later]) + (scores[earlier] >= scores[later])
        out[query] = halves / 2
