"""Vector trees whose splits are searched on a reduced gradient, which has fewer columns.

Such a tree grows as any other does, with one output for each of those columns. Then its leaves get
their values from the full gradient. Its gains, covers and base weights stay those of the search.
"""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from glassboost.events import node_dtype
from glassboost.foundation.arrays import Bools, Doubles, Floats, Ints, Longs
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import kernel
from glassboost.foundation.packed_records import PackedRecords
from glassboost.foundation.params import Params
from glassboost.foundation.threads import run_tasks, thread_count
from glassboost.grow.backend import Gradients
from glassboost.grow.builder import BuiltRound, RoundInputs
from glassboost.grow.gain_scale import GainScale
from glassboost.grow.grown_trees import GrownTrees
from glassboost.grow.hist import HistBuilder
from glassboost.grow.records import RecordPacker
from glassboost.grow.rules import Rules, free_weight
from glassboost.grow.tree_store import LEAF_OVERFLOW
from glassboost.model.tree import Tree

# Fewer gradient pairs than this are summed before another thread would have started.
_PAIRS_A_TASK = 2**18


class VectorBuilder(HistBuilder):
    """Builds vector trees, and passes a round with a reduced gradient to a builder of its width."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._arguments = arguments
        self._reduced: _ReducedBuilder | None = None

    def build(self, inputs: RoundInputs) -> BuiltRound:
        if inputs.split_pairs is None:
            return super().build(inputs)
        width = len(inputs.split_pairs)
        if self._reduced is None or self._reduced._n_tree_outputs != width:
            binned, schema, _, *others = self._arguments
            self._reduced = _ReducedBuilder(binned, schema, width, *others)
        return self._reduced.build(inputs)


class _FullRecords:
    """Stands in for a `RecordPacker`, and gives each node the vectors of the full gradient."""

    def __init__(self, packer: RecordPacker) -> None:
        self._packer = packer
        self.best_candidates = packer.best_candidates
        self.split_candidates = packer.split_candidates
        # By tree: the sums (nodes, outputs, 2), and the weights and values (nodes, outputs).
        self.fitted: dict[int, tuple[Doubles, Floats, Floats]] = {}

    def tree(self, tree: int, params: Params) -> PackedRecords:
        sums, weights, values = self.fitted[tree]
        not_summed = np.full(weights.shape, np.nan)  # The rows with a missing value.
        vectors = sums[:, :, 0], sums[:, :, 1], not_summed, not_summed, weights, values
        return self._packer.tree(tree, params)._replace(
            dtype=node_dtype(weights.shape[1]), vectors=np.stack(vectors, axis=1)
        )


class _ReducedBuilder(HistBuilder):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        *_, self._processor, _, _ = arguments
        self._records = _FullRecords(self._packer)
        self._packer = cast(RecordPacker, self._records)
        self._gain_scales: dict[GainScale, GainScale] = {}

    def build(self, inputs: RoundInputs) -> BuiltRound:
        self._full_pairs = np.asarray(inputs.pairs)
        self._full_scales = self._sampler.scales(inputs.pairs, inputs.iteration)
        if inputs.gain_scale not in self._gain_scales:
            width, floor = self._n_tree_outputs, inputs.gain_scale.floors.max()
            self._gain_scales = {
                inputs.gain_scale: GainScale(np.full(width, floor), np.ones(width))
            }
        scale = self._gain_scales[inputs.gain_scale]
        return super().build(replace(inputs, pairs=inputs.split_pairs, gain_scale=scale))

    def _finish_trees(
        self, inputs: RoundInputs, grown: GrownTrees, gradients: Gradients
    ) -> list[Tree]:
        trees = self._store.trees(len(grown.outputs))
        for index, tree in enumerate(trees):
            sums = self._node_sums(inputs, grown, gradients, index, tree.left)
            weights, values = np.empty((2, *sums.shape[:2]), np.float32)
            _weigh_nodes(sums, tree.left, grown.nodes.rules, grown.eta, weights, values)
            if not np.isfinite(values).all():
                raise GlassboostError(LEAF_OVERFLOW)
            trees[index] = replace(tree, value=values)
            self._records.fitted[index] = sums, weights, values
        searched, grown.node_values = grown.node_values, np.concatenate([t.value for t in trees])
        try:
            self._backend.add_leaves(grown, inputs.margin)
        finally:
            grown.node_values = searched
        return trees

    def _node_sums(
        self, inputs: RoundInputs, grown: GrownTrees, gradients: Gradients, tree: int, left: Ints
    ) -> Doubles:
        """Return (nodes, outputs, 2): the full gradient's sums over the rows that were sampled."""
        pairs, scales = self._full_pairs, self._full_scales
        if gradients.pairs is not inputs.pairs:
            planes = slice(tree * self._n_tree_outputs, (tree + 1) * self._n_tree_outputs)
            factors = _row_factors(np.asarray(inputs.pairs), np.asarray(gradients.pairs)[planes])
            pairs = pairs * factors[:, None]
            scales = self._sampler.scales(self._processor.hold(pairs), inputs.iteration)
        positions, fitted = self._backend.positions(grown, tree), self._fitted(gradients, tree)
        sums = np.zeros((len(pairs), len(left), 2), np.int64)
        n_tasks = min(thread_count(inputs.params.nthread), 1 + pairs.size // (2 * _PAIRS_A_TASK))

        def add_up(task: int) -> None:
            own = slice(len(pairs) * task // n_tasks, len(pairs) * (task + 1) // n_tasks)
            _sum_by_node(pairs[own], scales[own], positions, fitted, left, sums[own])

        run_tasks(add_up, n_tasks, n_tasks)
        return np.ascontiguousarray(self._collective.allreduce(sums).swapaxes(0, 1) / scales)


def _row_factors(plain: Floats, weighted: Floats) -> Floats:
    """Return (rows,): what gradient-based sampling multiplied each row's reduced pairs by."""
    before, after = (np.abs(pairs).max(axis=(0, 2)) for pairs in (plain, weighted))
    return np.divide(after, before, out=np.ones_like(after), where=before > 0)


@kernel
def _sum_by_node(
    pairs: Floats, scales: Doubles, positions: Ints, fitted: Bools, left: Ints, out: Longs
) -> None:
    """Add to `out` (outputs, nodes, 2), in fixed point. A node's id is below its children's."""
    for output in range(len(pairs)):
        own, sums = pairs[output], out[output]
        grad_scale, hess_scale = scales[output, 0], scales[output, 1]
        for row in range(len(positions)):
            if fitted[row]:
                leaf = unsigned(positions[row])
                sums[leaf, 0] += np.int64(own[row, 0] * grad_scale)
                sums[leaf, 1] += np.int64(own[row, 1] * hess_scale)
        for node in range(len(left) - 1, -1, -1):
            for half in range(2 if left[node] >= 0 else 0):
                sums[node, half] = sums[left[node], half] + sums[left[node] + 1, half]


@kernel
def _weigh_nodes(
    sums: Doubles, left: Ints, rules: Rules, eta: float, weights: Floats, values: Floats
) -> None:
    for node in range(len(left)):
        for output in range(sums.shape[1]):
            grad, hess = sums[node, output, 0], sums[node, output, 1]
            weight = free_weight(grad, hess, rules.min_child_weight, rules)
            weights[node, output] = weight
            values[node, output] = weight * eta if left[node] < 0 else 0
