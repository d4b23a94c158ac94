"""Areas under the ROC and precision-recall curves."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from glassboost.foundation.arrays import Array, Doubles, Floats, Longs
from glassboost.foundation.errors import warn
from glassboost.foundation.fixed_point import exact_sum, to_fixed
from glassboost.foundation.kernel import kernel
from glassboost.foundation.portable_math import log1p
from glassboost.foundation.threads import run_tasks
from glassboost.metrics.base import Metric, ratio
from glassboost.objectives.ordering import descending_order
from glassboost.objectives.queries import Queries, queries_of
from glassboost.objectives.task import Task, read_only


class Steps(NamedTuple):
    """Arrays (steps,) of weights. A step passes one distinct score, from the highest down."""

    true_before: Doubles
    false_before: Doubles
    true_added: Doubles
    false_added: Doubles


class _Area(Metric):
    maximize = True
    weighs_classes: ClassVar[bool]

    @abstractmethod
    def _step_areas(self, steps: Steps) -> Doubles:
        """Return the area under each step, before the axes are scaled to end at 1."""

    @abstractmethod
    def _whole_area(self, positive: Array, negative: Array) -> Array:
        """Return the sum of `_step_areas` for a perfect ranking."""

    @abstractmethod
    def _query_areas(self, score: Floats, queries: Queries) -> Doubles:
        """Return the areas of those queries that have one."""

    def __call__(self, prediction: Floats, task: Task) -> float:
        if task.anywhere(task.meta.group_ptr is not None):
            queries = queries_of(task, self.name)
            task.require_shape(prediction, 1, self.name)
            areas = self._query_areas(prediction[:, 0], queries)
            count = task.collective.allreduce(np.array([len(areas)]))[0]
            score = ratio(task.total(areas), int(count))
        else:
            score = self._mean_over_columns(prediction, task)
        if np.isnan(score) and not np.isnan(prediction).any():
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

        def gather_truth() -> tuple[Floats, Longs]:
            if not multiclass:
                task.require_labels((task.label >= 0) & (task.label <= 1), self.name, "from 0 to 1")
            return task.gather(task.label), to_fixed(task.gather(task.weight_or_ones()))[0]

        label, weight = task.remember(("curve truth", multiclass), gather_truth)
        score = task.gather(prediction)
        if np.isnan(score).any():
            return np.nan

        def area_and_mass(k: int) -> tuple[float, float]:
            share = (label[:, 0] == k).astype(np.float32) if multiclass else label[:, k]
            order = descending_order(score[:, k])
            steps, _ = _steps_of(score[:, k], share, weight, order, np.array([0, len(order)]))
            positive = steps.true_before[-1:] + steps.true_added[-1:]
            negative = steps.false_before[-1:] + steps.false_added[-1:]
            if not (positive.any() and negative.any()):
                return np.nan, 1.0
            whole = self._whole_area(positive, negative)[0]
            return min(exact_sum(self._step_areas(steps)) / whole, 1.0), positive[0]

        areas, masses = np.array(run_tasks(area_and_mass, n_columns, task.n_threads)).T
        if multiclass and self.weighs_classes:
            return exact_sum(areas * masses) / exact_sum(masses)
        return exact_sum(areas) / n_columns


class RocArea(_Area):
    family = "auc"
    weighs_classes = True

    def _step_areas(self, steps: Steps) -> Doubles:
        return steps.false_added * (steps.true_before + steps.true_added / 2)

    def _whole_area(self, positive: Array, negative: Array) -> Array:
        return positive * negative

    def _query_areas(self, score: Floats, queries: Queries) -> Doubles:
        """As in XGBoost: the share of all pairs whose scores agree with the order of the labels."""
        by_label, agreed = score[queries.ideal_order], np.zeros(queries.count)

        def count(first: int, stop: int) -> None:
            _count_agreement(by_label, queries.start[first : stop + 1], agreed[first:stop])

        queries.run(count, cost=8)
        size = queries.size[queries.size >= 3]
        return agreed[queries.size >= 3] / (size * (size - 1) / 2)


class PrecisionRecallArea(_Area):
    """Davis and Goadrich's curve: within a step, false positives grow in step with true ones."""

    family = "aucpr"
    weighs_classes = False

    def _step_areas(self, steps: Steps) -> Doubles:
        passed, added = steps.true_before + steps.false_before, steps.true_added + steps.false_added
        with np.errstate(all="ignore"):
            precision = steps.true_added / added  # Of the step's own rows.
            surplus = steps.true_before - precision * passed
            areas = precision * (steps.true_added + surplus * log1p(added / passed))
            areas = np.where(passed > 0, areas, precision * steps.true_added)
        return np.where(steps.true_added > 0, areas, 0)

    def _whole_area(self, positive: Array, negative: Array) -> Array:
        return positive

    def _query_areas(self, score: Floats, queries: Queries) -> Doubles:
        queries.require_binary(self.name)
        weight, order = np.ones(len(score), np.int64), queries.order_by(score)
        steps, query = _steps_of(score, queries.label, weight, order, queries.start)
        positive = queries.totals(queries.label)
        mixed = (positive > 0) & (positive < queries.size)
        return np.bincount(query, self._step_areas(steps), queries.count)[mixed] / positive[mixed]


def _steps_of(
    score: Floats, share: Floats, weight: Longs, order: Longs, start: Longs
) -> tuple[Steps, Longs]:
    """Return the steps of one curve for each run of `order`, and the run that each belongs to.

    score, share : (rows,), where `share` is the part of a row's weight that is positive
    weight : (rows,), in fixed point so that the order of tied rows does not matter
    start : (runs + 1,), where each run starts in `order`
    """
    table, run = np.empty((4, len(order))), np.empty(len(order), np.int64)
    score, share, start = read_only(score), read_only(share), read_only(start)
    n_steps = _trace_steps(score, share, weight, order, start, table, run)
    return Steps(*table[:, :n_steps]), run[:n_steps]


@kernel
def _trace_steps(
    score: Floats,
    share: Floats,
    weight: Longs,
    order: Longs,
    start: Longs,
    table: Doubles,
    run_of_step: Longs,
) -> int:
    step = 0
    for run in range(len(start) - 1):
        true_before = false_before = true_added = false_added = 0
        for place in range(start[run], start[run + 1]):
            row = order[place]
            positive = int(weight[row] * np.float64(share[row]))
            true_added += positive
            false_added += weight[row] - positive
            if place + 1 == start[run + 1] or score[order[place + 1]] != score[row]:
                table[0, step], table[1, step] = true_before, false_before
                table[2, step], table[3, step] = true_added, false_added
                run_of_step[step] = run
                true_before, false_before = true_before + true_added, false_before + false_added
                true_added = false_added = 0
                step += 1
    return step


@kernel
def _count_agreement(score: Floats, start: Longs, out: Doubles) -> None:
    """Count each run's pairs in which the earlier row has the higher score, and ties as half."""
    for run in range(len(start) - 1):
        halves, scores = 0, score[start[run] : start[run + 1]]
        for later in range(len(scores)):
            for earlier in range(later):
                halves += (scores[earlier] > scores[later]) + (scores[earlier] >= scores[later])
        out[run] = halves / 2
