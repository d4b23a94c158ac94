"""Learning to rank: three losses for a pair of rows that is in the wrong order."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from glassboost.data.meta import Meta
from glassboost.foundation.arrays import Array, Doubles, Floats, Longs
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.foundation.hashing import hash_of
from glassboost.foundation.params import Params
from glassboost.objectives import lambdarank
from glassboost.objectives.base import Objective
from glassboost.objectives.block import block_of
from glassboost.objectives.queries import DEFAULT_DEPTH, Queries, queries_of
from glassboost.objectives.task import Task, read_only

# Keeps these draws apart from the other uses of the seed.
_PAIR_STREAM = 0x70616972


class RankPairwise(Objective):
    """Each pair with different labels costs ln(1 + e^-(lead of the better row)).

    `loss` gives half of that to each row. It leaves out the two normalisations, which set the
    size of a step and would make rounds incomparable. Sampled pairs are always those of round 0.
    """

    name = "rank:pairwise"
    section = "lambdarank_param"
    measure: ClassVar[int] = lambdarank.PAIRWISE
    metric_family: ClassVar[str] = "ndcg"

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        method, n_pairs = params.lambdarank_pair_method, params.lambdarank_num_pair_per_sample
        if method not in ("topk", "mean"):
            raise GlassboostError(f"lambdarank_pair_method must be topk or mean, not {method!r}.")
        if n_pairs is not None and n_pairs < 1:
            raise GlassboostError(f"lambdarank_num_pair_per_sample is {n_pairs}: use 1 or more.")
        self._sampled = method == "mean"
        self._n_pairs = n_pairs or (1 if self._sampled else DEFAULT_DEPTH)
        self.default_metric = self.metric_family + ("" if self._sampled else f"@{self._n_pairs}")

    def block(self) -> dict[str, Any]:
        # With this flag set, XGBoost would look for position biases, which we never keep.
        return block_of(self.name, self.section, replace(self.params, lambdarank_unbiased=False))

    def n_outputs(self, meta: Meta) -> int:
        return 1

    def estimate_base_score(self, task: Task) -> Floats:
        return self._newton_step(task)

    def gradient(self, margin: Floats, task: Task, iteration: int, out: Floats) -> None:
        self._check_buffers(margin, task, out)
        order, ranked = self._add_pairs(margin, task, iteration, wants_loss=False)
        for column, values in enumerate((ranked.grad, ranked.hess)):
            out[0, :, column][order] = self._weighted(values, task)

    def loss(self, margin: Floats, task: Task) -> Doubles:
        self._check_buffers(margin, task)
        order, ranked = self._add_pairs(margin, task, 0, wants_loss=True)
        losses = np.empty(task.n_rows)
        losses[order] = self._weighted(ranked.loss, task)
        return losses

    def _add_pairs(
        self, margin: Floats, task: Task, iteration: int, wants_loss: bool
    ) -> tuple[Longs, lambdarank.Ranked]:
        queries = queries_of(task, self.name)
        order = queries.order_by(margin[:, 0])
        ranked = self._arrange(margin[:, 0], queries, order)
        inverse_ideal = self._inverse_ideal_gain(queries)
        rules = lambdarank.Rules(
            self.measure,
            self._sampled,
            int(self._n_pairs),
            np.uint64(hash_of(self.params.seed, _PAIR_STREAM, iteration)),
            bool(self.params.lambdarank_score_normalization),
            bool(self.params.lambdarank_normalization),
            wants_loss,
        )
        discount = queries.discount

        def add(first: int, stop: int) -> None:
            start = queries.start[first : stop + 1]
            lambdarank.add_pairs(ranked, start, inverse_ideal[first:stop], discount, rules)

        queries.run(add, cost=min(self._n_pairs, DEFAULT_DEPTH))
        return order, ranked

    def _arrange(self, margin: Floats, queries: Queries, order: Longs) -> lambdarank.Ranked:
        n_rows, gain, by_label = len(order), np.empty(0), np.empty(0, np.int64)
        if self.measure == lambdarank.NDCG:
            gain = queries.gains(self.params.ndcg_exp_gain, self.name)[order]
        if self._sampled:
            place = np.empty_like(order)
            place[order] = np.arange(n_rows)
            by_label = place[queries.ideal_order]
        hits, precision, loss = np.zeros((3, n_rows))
        grad, hess = np.zeros((2, n_rows), np.float32)
        label = queries.label[order]
        return lambdarank.Ranked(
            margin[order], label, gain, by_label, hits, precision, grad, hess, loss
        )

    def _inverse_ideal_gain(self, queries: Queries) -> Doubles:
        inverse = np.zeros(queries.count)
        if self.measure == lambdarank.NDCG:
            depth = None if self._sampled else self._n_pairs
            ideal = queries.ideal_gain(self.params.ndcg_exp_gain, depth, self.name)
            np.divide(1, ideal, out=inverse, where=ideal > 0)
        return read_only(inverse)

    def _weighted(self, values: Array, task: Task) -> Array:
        """Scale `values` (rows,) by their query's weight over the mean weight of all queries."""
        queries = queries_of(task, self.name)

        def inverse_mean() -> np.float32:
            count = task.collective.allreduce(np.array([queries.count]))[0]
            return np.float32(count / (task.total(queries.weight) or np.inf))

        factor = task.remember("inverse mean query weight", inverse_mean)
        return values * task.weight_or_ones() * factor

    def _check_labels(self, task: Task) -> None:
        if self.params.lambdarank_unbiased:
            raise GlassboostError(
                "lambdarank_unbiased=True is not implemented: glassboost learns no position "
                "biases. Leave it out to train plain LambdaMART."
            )
        self._refuse_classes()
        task.require_labels(np.isfinite(task.label), self.name, "that are finite")
        queries = queries_of(task, self.name)
        if self.measure == lambdarank.NDCG:
            queries.gains(self.params.ndcg_exp_gain, self.name)
        if self.measure == lambdarank.AVERAGE_PRECISION:
            queries.require_binary(self.name)

    def _warn_of_useless_labels(self, task: Task) -> None:
        queries = queries_of(task, self.name)
        differs = queries.label != queries.label[queries.start[queries.query]]
        if not task.anywhere((differs & (queries.weight > 0)[queries.query]).any()):
            warn(
                "no-ranking-pairs",
                "No query holds two different labels, so there are no pairs to learn from. "
                "Check that qid or group puts rows that compete into the same query.",
            )


class RankNDCG(RankPairwise):
    """A pair's cost is multiplied by the change in its query's NDCG if the two rows swap."""

    name = "rank:ndcg"
    measure = lambdarank.NDCG


class RankMAP(RankPairwise):
    """A pair's cost is multiplied by the change in average precision if the two rows swap."""

    name = "rank:map"
    measure = lambdarank.AVERAGE_PRECISION
    metric_family = "map"
