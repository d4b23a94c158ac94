"""Metrics of the top of each query's ranking, averaged with the queries' weights."""

import re
from abc import abstractmethod

import numpy as np

from glassboost.foundation.arrays import Doubles, Floats, Longs
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import Params
from glassboost.foundation.team import task_range, team_kernel
from glassboost.metrics.base import Metric, ratio
from glassboost.objectives.queries import ALL_RANKS, DEFAULT_DEPTH, Queries, queries_of
from glassboost.objectives.task import Task


class QueryMean(Metric):
    """Takes `@depth`. A query with no relevant row scores 1, or 0 with a trailing minus."""

    maximize = True
    takes_argument = True

    def __init__(self, params: Params, argument: str | None = None) -> None:
        super().__init__(params, argument)
        parts = re.fullmatch(r"([1-9][0-9]{0,9})?(-?)", argument or "")
        if parts is None:
            raise GlassboostError(
                f"The metric {self.name!r} needs a whole number of 1 or more after the @."
            )
        depth, minus = parts.groups()
        self.name = self.family + (f"@{depth}" if depth else "") + minus
        self._depth = int(depth or DEFAULT_DEPTH)
        self._empty_score = 0.0 if minus else 1.0

    @abstractmethod
    def _weighted_scores(self, queries: Queries, order: Longs) -> Doubles:
        """Return each query's score times its weight, given the row at each place."""

    def __call__(self, prediction: Floats, task: Task) -> float:
        queries = queries_of(task, self.name)
        task.require_shape(prediction, 1, self.name)
        scores = self._weighted_scores(queries, queries.order_by(prediction[:, 0]))
        return ratio(task.total(scores), task.remember("query weight", task.total, queries.weight))


class NDCG(QueryMean):
    family = "ndcg"

    def __init__(self, params: Params, argument: str | None = None) -> None:
        super().__init__(params, argument)
        # As the default metric of sampled pairs, and only then, XGBoost scores whole queries.
        if argument is None and not params.eval_metric and params.lambdarank_pair_method == "mean":
            self._depth = ALL_RANKS

    def _weighted_scores(self, queries: Queries, order: Longs) -> Doubles:
        exponential = self.params.ndcg_exp_gain
        ideal = queries.ideal_gain(exponential, self._depth, self.name)
        gain = queries.totals(queries.gains(exponential, self.name), order, self._depth, True)
        # XGBoost leaves the weight off a query without a relevant row.
        scores = np.full(queries.count, self._empty_score)
        return np.divide(gain * queries.weight, ideal, out=scores, where=ideal > 0)

    def __call__(self, prediction: Floats, task: Task) -> float:
        score = super().__call__(prediction, task)
        if score > 1 + 1e-6:
            raise GlassboostError(
                f"{self.name} came to {score:.4g}: as in XGBoost, a query without a relevant row "
                f"adds 1 however small its weight. Use '{self.name}-', or weights of 1 or more."
            )
        return min(score, 1.0)


class MeanAveragePrecision(QueryMean):
    family = "map"

    def _weighted_scores(self, queries: Queries, order: Longs) -> Doubles:
        relevance, precision = queries.relevance(self.name), np.empty(queries.count)
        queries.run(_add_precisions, 1, queries.start, relevance, order, self._depth, precision)
        reachable = np.minimum(queries.n_relevant(self.name), self._depth)
        scores = np.full(queries.count, self._empty_score)
        return np.divide(precision, reachable, out=scores, where=reachable > 0) * queries.weight


@team_kernel
def _add_precisions(
    task: int,
    _seat: int,
    n_tasks: int,
    start: Longs,
    relevance: Doubles,
    order: Longs,
    depth: int,
    out: Doubles,
) -> None:
    """Add the precision at each relevant row among a query's first `depth`."""
    for query in range(*task_range(task, n_tasks, len(out))):
        total = hits = 0.0
        for rank in range(min(start[query + 1] - start[query], depth)):
            relevant = relevance[order[start[query] + rank]]
            hits += relevant
            total += relevant * hits / (rank + 1)
        out[query] = total


class Precision(QueryMean):
    family = "pre"

    def _weighted_scores(self, queries: Queries, order: Longs) -> Doubles:
        hits = queries.totals(queries.relevance(self.name), order, self._depth)
        return hits / np.clip(queries.size, 1, self._depth) * queries.weight
