"""A task's rows as ranked queries: what ranking losses and ranking metrics share."""

from functools import cached_property
from typing import Any

import numpy as np

from glassboost.foundation.arrays import Array, Doubles, Floats, Longs
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.portable_math import LN2, log
from glassboost.foundation.team import task_range, team_kernel
from glassboost.objectives.formulas import CELLS_A_TASK, Loop
from glassboost.objectives.lambdarank import LANES
from glassboost.objectives.ordering import N_COUNTERS, sort_descending
from glassboost.objectives.task import Task

# XGBoost's default for both the depth of `topk` pairs and the cut-off of a bare metric.
DEFAULT_DEPTH = 32
ALL_RANKS = 2**32


def queries_of(task: Task, user: str) -> "Queries":
    return task.remember("queries", Queries, task, user)


class Queries:
    """A query never spans workers. Data without groups is one query.

    A *place* is a row's position once each query is sorted; places and rows span the same range.

    start : (queries + 1,), where each query starts
    """

    def __init__(self, task: Task, user: str) -> None:
        group_ptr = task.meta.group_ptr
        ungrouped = task.anywhere(group_ptr is None and task.n_rows)
        if ungrouped and task.collective.size > 1:
            raise GlassboostError(f"{user} needs qid or group when rows are shared among workers.")
        if group_ptr is None:
            group_ptr = np.array([0, task.n_rows] if task.n_rows else [0])
        task.require_one_label(user)
        self._task, self._user = task, user
        self.label = task.label_columns[0]
        self.start = group_ptr.astype(np.int64)
        self.size = np.diff(self.start)
        self.count = len(self.size)
        if self.start[0] != 0 or self.start[-1] != task.n_rows or (self.size < 0).any():
            raise GlassboostError(f"The query groups do not divide up the {task.n_rows} rows.")

    @cached_property
    def weight(self) -> Floats:
        """(queries,)"""
        weight = self._task.meta.weight
        if weight is None:
            return np.ones(self.count, np.float32)
        if len(weight) != self.count:
            raise GlassboostError(
                f"{self._user} needs one weight for each query, not each row, but there are "
                f"{len(weight)} weights for {self.count} queries."
            )
        return np.ascontiguousarray(weight)

    @cached_property
    def discount(self) -> Doubles:
        """(largest size + LANES,): 1 / log2(rank + 2)."""
        return LN2 / log(np.arange(self.size.max(initial=0) + LANES) + 2.0)

    @cached_property
    def ideal_order(self) -> Longs:
        """(rows,): the row at each place, by descending label."""
        return self.order_by(self.label)

    def order_by(self, score: Floats) -> Longs:
        """Return the row at each place, by descending `score` (rows,). Ties keep row order."""
        order, spare = np.empty(len(score), np.int64), np.empty(len(score), np.int64)
        counters = np.empty((self._task.team.size, N_COUNTERS), np.uint32)
        self.run(_sort_queries, 4, self.start, np.ascontiguousarray(score), order, spare, counters)
        return order

    def n_tasks(self, cost: int) -> int:
        """Return how many tasks share the queries, for work of `cost` cells a row."""
        return min(self._task.team.n_tasks(self._task.n_rows * cost, CELLS_A_TASK), self.count or 1)

    def run(self, kernel: Loop, cost: int, *arguments: Any) -> None:
        """Run the team kernel `kernel(task, seat, n_tasks, *arguments)` over the queries."""
        n_tasks = self.n_tasks(cost)
        kernel(self._task.team, n_tasks, n_tasks, *arguments)

    def totals(
        self, values: Doubles, order: Longs, depth: int, discounted: bool = False
    ) -> Doubles:
        """Add `values` (rows,) over each query's first `depth` rows in `order`, one by one."""
        totals, discount = np.empty(self.count), self.discount[: None if discounted else 0]
        self.run(_add_top, 1, self.start, values, order, discount, depth, totals)
        return totals

    def gains(self, exponential: bool, user: str) -> Doubles:
        """Return each row's gain: 2^label - 1, or else the label."""

        def compute() -> Doubles:
            label = self._task.label
            if not exponential:
                self._task.require_labels(label >= 0, user, "of 0 or more")
                return self.label.astype(np.float64)
            allowed = (label >= 0) & (label <= 31) & (label == np.floor(label))
            domain = "that are whole numbers from 0 to 31 (or else ndcg_exp_gain=False)"
            self._task.require_labels(allowed, user, domain)
            return (1 << self.label.astype(np.int64)) - 1.0

        return self._task.remember(("gains", exponential), compute)

    def ideal_gain(self, exponential: bool, depth: int, user: str) -> Doubles:
        """Return the highest DCG (queries,) that any order reaches within `depth`."""
        return self._task.remember(
            ("ideal gain", exponential, depth),
            lambda: self.totals(self.gains(exponential, user), self.ideal_order, depth, True),
        )

    def relevance(self, user: str) -> Doubles:
        """Return the labels (rows,), which must be 0 or 1."""

        def compute() -> Doubles:
            label = self._task.label
            self._task.require_labels((label == 0) | (label == 1), user, "that are 0 or 1")
            return self.label.astype(np.float64)

        return self._task.remember("relevance", compute)

    def n_relevant(self, user: str) -> Doubles:
        """(queries,)"""
        everything = self.relevance(user), self.ideal_order, ALL_RANKS
        return self._task.remember("relevant rows", self.totals, *everything)


@team_kernel
def _sort_queries(
    task: int,
    seat: int,
    n_tasks: int,
    start: Longs,
    score: Floats,
    order: Longs,
    spare: Longs,
    counters: Array,
) -> None:
    for query in range(*task_range(task, n_tasks, len(start) - 1)):
        first, stop = start[query], start[query + 1]
        sort_descending(score, first, order[first:stop], spare[first:stop], counters[seat])


@team_kernel
def _add_top(
    task: int,
    _seat: int,
    n_tasks: int,
    start: Longs,
    values: Doubles,
    order: Longs,
    discount: Doubles,
    depth: int,
    out: Doubles,
) -> None:
    for query in range(*task_range(task, n_tasks, len(out))):
        total, rows = 0.0, order[start[query] : start[query + 1]]
        for rank in range(unsigned(min(len(rows), depth))):
            total += values[unsigned(rows[rank])] * (discount[rank] if len(discount) else 1.0)
        out[query] = total
