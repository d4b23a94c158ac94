"""A task's rows as ranked queries: what ranking losses and ranking metrics share."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from glassboost.foundation.arrays import Array, Doubles, Floats, Longs
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.portable_math import LN2, log
from glassboost.objectives.ordering import descending_order
from glassboost.objectives.task import Task, read_only, run_chunks

# XGBoost's default for both the depth of `topk` pairs and the cut-off of a bare metric.
DEFAULT_DEPTH = 32


def queries_of(task: Task, user: str) -> "Queries":
    return task.remember("queries", lambda: Queries(task, user))


class Queries:
    """A query never spans workers. Data without groups is one query.

    A *place* is a row's position once each query is sorted; places and rows span the same range.

    start : (queries + 1,), where each query starts
    query : (rows,), the query of each row or place
    rank : (rows,), each place's rank in its query, from 0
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
        self.start = read_only(group_ptr.astype(np.int64))
        self.size = np.diff(self.start)
        self.count = len(self.size)
        if self.start[0] != 0 or self.start[-1] != task.n_rows or (self.size < 0).any():
            raise GlassboostError(f"The query groups do not divide up the {task.n_rows} rows.")
        self.query = np.repeat(np.arange(self.count, dtype=np.int32), self.size)

    @cached_property
    def rank(self) -> Longs:
        return np.arange(len(self.query)) - self.start[self.query]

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
        return weight

    @cached_property
    def discount(self) -> Doubles:
        """(largest size,): 1 / log2(rank + 2)."""
        return read_only(LN2 / log(np.arange(self.size.max(initial=0)) + 2.0))

    @cached_property
    def ideal_order(self) -> Longs:
        """(rows,): the row at each place, by descending label."""
        return read_only(self.order_by(self.label))

    def order_by(self, score: Floats) -> Longs:
        """Return the row at each place, by descending `score` (rows,). Ties keep row order."""
        order = np.empty(len(score), np.int64)

        def sort(first: int, stop: int) -> None:
            rows = slice(self.start[first], self.start[stop])
            order[rows] = descending_order(score[rows], self.query[rows]) + rows.start

        self.run(sort)
        return order

    def run(self, job: Callable[[int, int], None], cost: int = 1) -> None:
        """Run `job(first, stop)` on threads, over runs of queries. A row is worth `cost` cells."""

        def run_queries_that_start_in(rows: slice) -> None:
            first, stop = np.searchsorted(self.start[:-1], [rows.start, rows.stop])
            job(int(first), int(stop))

        run_chunks(run_queries_that_start_in, len(self.query), self._task.n_threads, cost)

    def totals(self, values: Array, depth: int | None = None) -> Doubles:
        """Add `values` (rows,) over each query's first `depth` places, in the order of places."""
        if depth is not None:
            values = values * (self.rank < depth)
        return np.bincount(self.query, values, self.count).astype(np.float64)

    def gains(self, exponential: bool, user: str) -> Doubles:
        """Return each row's gain: 2^label - 1, or else the label."""

        def compute() -> Doubles:
            label = self._task.label
            if not exponential:
                self._task.require_labels(label >= 0, user, "of 0 or more")
                return read_only(self.label.astype(np.float64))
            allowed = (label >= 0) & (label <= 31) & (label == np.floor(label))
            domain = "that are whole numbers from 0 to 31 (or else ndcg_exp_gain=False)"
            self._task.require_labels(allowed, user, domain)
            return read_only((1 << self.label.astype(np.int64)) - 1.0)

        return self._task.remember(("gains", exponential), compute)

    def discounted_gain(self, gains: Doubles, order: Longs, depth: int | None) -> Doubles:
        return self.totals(gains[order] * self.discount[self.rank], depth)

    def ideal_gain(self, exponential: bool, depth: int | None, user: str) -> Doubles:
        """Return the highest DCG (queries,) that any order reaches within `depth`."""
        return self._task.remember(
            ("ideal gain", exponential, depth),
            lambda: self.discounted_gain(self.gains(exponential, user), self.ideal_order, depth),
        )

    def require_binary(self, user: str) -> None:
        label = self._task.label
        self._task.require_labels((label == 0) | (label == 1), user, "that are 0 or 1")
