"""Learning to rank: three losses for a pair of rows that is in the wrong order."""

from typing import Any, ClassVar

import numpy as np

from glassboost.data.meta import Meta
from glassboost.foundation.arrays import Array, Doubles, Floats
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.foundation.hashing import hash_of
from glassboost.foundation.params import Params
from glassboost.objectives import lambdarank, position_bias
from glassboost.objectives.base import Objective
from glassboost.objectives.formulas import Loop
from glassboost.objectives.position_bias import BIAS_KEYS, NO_BIASES, Biases
from glassboost.objectives.queries import ALL_RANKS, DEFAULT_DEPTH, queries_of
from glassboost.objectives.task import Task

# Keeps these draws apart from the other uses of the seed.
_PAIR_STREAM = 0x70616972
# Beyond the largest query a bias means nothing, so a huge depth does not make a huge model.
_MOST_SPARE_POSITIONS = 1024


class RankPairwise(Objective):
    """Each pair with different labels costs ln(1 + e^-(lead of the better row)).

    `loss` gives half of that to each row. It leaves out the two normalisations and the position
    biases, which would make rounds incomparable. Sampled pairs are always those of round 0.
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
        self.learns_biases = params.lambdarank_unbiased
        self._sampled = method == "mean"
        self._n_pairs = n_pairs or (1 if self._sampled else DEFAULT_DEPTH)
        self.default_metric = self.metric_family + ("" if self._sampled else f"@{self._n_pairs}")

    def block(self) -> dict[str, Any]:
        biases = BIAS_KEYS if self.learns_biases else ()
        return super().block() | {key: [] for key in biases}

    def n_outputs(self, meta: Meta) -> int:
        return 1

    def estimate_base_score(self, task: Task) -> Floats:
        return self._newton_step(task)

    def gradient(self, margin: Floats, task: Task, iteration: int, out: Floats) -> None:
        self._check_buffers(margin, task, out)
        self._run(lambdarank.write_pairs, margin, task, iteration, out[0])

    def debiased_gradient(
        self, margin: Floats, task: Task, iteration: int, block: dict[str, Any], out: Floats
    ) -> dict[str, Any]:
        self._check_buffers(margin, task, out)
        queries, norm = queries_of(task, self.name), self.params.lambdarank_bias_norm
        sizes = np.array([queries.size.max(initial=0)])
        largest = int(task.remember("largest query", task.collective.allreduce, sizes, "max")[0])
        n_positions = min(self._n_pairs, largest + _MOST_SPARE_POSITIONS)
        if self._sampled:
            n_positions = min(largest, DEFAULT_DEPTH)
        biases = position_bias.starting_biases(block, n_positions, task.n_rows)
        self._run(lambdarank.write_pairs, margin, task, iteration, out[0], biases)
        # A model file rounds the norm, and a resumed run must not differ.
        norm = float(np.float32(norm))
        return self.block() | position_bias.next_biases(
            biases, queries.start, norm, task.collective
        )

    def loss(self, margin: Floats, task: Task) -> Doubles:
        self._check_buffers(margin, task)
        losses = np.empty(task.n_rows)
        self._run(lambdarank.write_losses, margin, task, 0, losses)
        return losses

    def _run(
        self,
        kernel: Loop,
        margin: Floats,
        task: Task,
        iteration: int,
        out: Array,
        biases: Biases = NO_BIASES,
    ) -> None:
        queries, params = queries_of(task, self.name), self.params
        score = np.ascontiguousarray(margin[:, 0])
        key = "ranking", self.measure, self._sampled, self._n_pairs, params.ndcg_exp_gain
        ranking = task.remember(key, self._ranking, task)
        rules = lambdarank.Rules(
            self.measure,
            self._sampled,
            int(self._n_pairs),
            np.uint64(hash_of(params.seed, _PAIR_STREAM, iteration) if self._sampled else 0),
            bool(params.lambdarank_score_normalization),
            bool(params.lambdarank_normalization),
            task.remember("inverse mean query weight", self._inverse_mean_weight, task),
        )
        cost = 4 * min(self._n_pairs, DEFAULT_DEPTH)
        scratch = lambdarank.scratch_for(task.n_rows, queries.n_tasks(cost))
        order = queries.order_by(score)
        queries.run(kernel, cost, ranking, rules, score, order, scratch, biases, out)

    def _ranking(self, task: Task) -> lambdarank.Ranking:
        queries, exponential = queries_of(task, self.name), self.params.ndcg_exp_gain
        gain, inverse_ideal = np.empty(0), np.zeros(queries.count)
        if self.measure == lambdarank.NDCG:
            depth = ALL_RANKS if self._sampled else self._n_pairs
            gain = queries.gains(exponential, self.name)
            ideal = queries.ideal_gain(exponential, depth, self.name)
            np.divide(1, ideal, out=inverse_ideal, where=ideal > 0)
        by_query = queries.start, queries.weight, inverse_ideal
        return lambdarank.Ranking(
            *by_query, queries.discount, queries.label, gain, queries.ideal_order
        )

    def _inverse_mean_weight(self, task: Task) -> np.float32:
        queries = queries_of(task, self.name)
        count = task.collective.allreduce(np.array([queries.count]))[0]
        return np.float32(count / (task.total(queries.weight) or np.inf))

    def _check_labels(self, task: Task) -> None:
        self._refuse_classes()
        task.require_labels(np.isfinite(task.label), self.name, "that are finite")
        queries = queries_of(task, self.name)
        if self.measure == lambdarank.NDCG:
            queries.gains(self.params.ndcg_exp_gain, self.name)
        if self.measure == lambdarank.AVERAGE_PRECISION:
            queries.relevance(self.name)

    def _warn_of_useless_labels(self, task: Task) -> None:
        queries = queries_of(task, self.name)
        query = np.repeat(np.arange(queries.count), queries.size)
        differs = queries.label != queries.label[queries.start[query]]
        if not task.anywhere((differs & (queries.weight > 0)[query]).any()):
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
