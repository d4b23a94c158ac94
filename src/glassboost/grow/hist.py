"""The `hist` tree builder: one round's trees, from histograms of its gradients."""

from dataclasses import replace
from functools import cache
from itertools import groupby

import numpy as np

from glassboost.data.binned import BinnedMatrix
from glassboost.data.schema import Schema
from glassboost.foundation.arrays import Bools, Doubles, Floats, Ints
from glassboost.foundation.collective import Collective
from glassboost.grow.backend import Processor
from glassboost.grow.builder import BuiltRound, Refit, RoundInputs
from glassboost.grow.columns import Columns
from glassboost.grow.forced_splits import ForcedSplits, without_sampling
from glassboost.grow.grown_trees import GrownTrees
from glassboost.grow.loop import Growth, batch_limit
from glassboost.grow.probes import Probes, follows_nodes
from glassboost.grow.records import node_records
from glassboost.grow.rules import Rules
from glassboost.grow.sampling import RowSampler

# Trees grow side by side while they hold no more rows than this together. That shares Python's
# cost for a batch among them, which matters only while their kernels are short.
_ROWS_SIDE_BY_SIDE = 2**20


class HistBuilder:
    """Keeps the back end's buffers and the row numbering from round to round.

    n_tree_outputs : 1, or `n_outputs` for trees with vector leaves
    rules_version : see `builder.RULES_VERSION`
    """

    def __init__(
        self,
        binned: BinnedMatrix,
        schema: Schema,
        feature_weights: Floats | None,
        n_tree_outputs: int,
        n_outputs: int,
        processor: Processor,
        collective: Collective,
        rules_version: int,
    ) -> None:
        self.binned, self._schema = binned, schema
        self._feature_weights, self._n_tree_outputs = feature_weights, n_tree_outputs
        self._collective, self._rules_version = collective, rules_version
        self._sampler = RowSampler(binned.n_rows, processor, collective)
        self._backend = processor.backend(binned, n_tree_outputs, n_outputs)
        most_rows = int(collective.allreduce(np.array([binned.n_rows]), "max")[0])
        # Wide levels of many trees would crowd each other's histograms out of the buffers.
        room = min(_ROWS_SIDE_BY_SIDE // max(most_rows, 1), batch_limit(self._backend) // 32)
        self._side_by_side = max(1, room)

    def build(self, inputs: RoundInputs) -> BuiltRound:
        if inputs.forced:
            inputs = replace(inputs, params=without_sampling(inputs.params))
        floors = inputs.gain_scale.floors
        if self._n_tree_outputs > 1:
            floors = floors.max(keepdims=True)
        # Forced trees do not depend on the sums, so those may as well be exact.
        refine = self._rules_version > 1 or inputs.forced is not None
        scales = self._sampler.scales(inputs.pairs, inputs.iteration, refine)
        step = 1 if follows_nodes(inputs.dispatcher, inputs.iteration) else self._side_by_side
        groups, stop = [], 0
        for floor, alike in groupby(floors.tolist()):
            start, stop = stop, stop + len(list(alike)) * inputs.params.num_parallel_tree
            rules = Rules.of(inputs.params, floor)
            for first in range(start, stop, step):
                trees = range(first, min(first + step, stop))
                groups.append(self._grow_group(inputs, trees, scales, rules))
        return BuiltRound.joined(groups)

    def _grow_group(
        self, inputs: RoundInputs, trees: range, scales: Doubles, rules: Rules
    ) -> BuiltRound:
        params, iteration, cuts = inputs.params, inputs.iteration, self.binned.cuts
        forced = None
        if inputs.forced:
            forced = ForcedSplits(inputs.forced.trees[trees.start : trees.stop], cuts, params)
        outputs = np.array(trees) // params.num_parallel_tree
        gradients = self._sampler.sample(
            inputs.pairs, scales, outputs, self._n_tree_outputs, params, iteration, trees,
            refine=self._rules_version > 1,
        )  # fmt: skip
        if self._n_tree_outputs > 1:
            gradients = replace(gradients, factors=inputs.gain_scale.factors)
        columns = Columns(params, cuts.n_features, self._feature_weights, iteration, trees)
        probes = Probes(
            inputs.dispatcher, params, self._schema, iteration, trees, inputs.explain_roots
        )
        masks = cache(lambda: np.asarray(gradients.fitted))

        def fitted(tree: int) -> Bools:
            return np.ones(self.binned.n_rows, bool) if gradients.fitted is None else masks()[tree]

        probes.tree_begins(0, fitted, columns)
        growth = Growth(
            self._backend, self._collective, params, rules, cuts, gradients, columns, probes,
            forced, is_open_ended=self._rules_version > 1,
        )  # fmt: skip
        eta = np.float32(params.eta) / np.float32(params.num_parallel_tree)
        grown = GrownTrees.of(growth.run(), rules, eta)
        if inputs.refit:
            for tree, output in enumerate(outputs.tolist()):
                self._refit(grown, tree, output, fitted(tree), inputs.refit, eta)

        if forced:
            if inputs.forced and inputs.forced.steps_light_roots:
                forced.restore_stump_steps(grown, eta)
            new_trees, measured, added = forced.trees, [grown], forced.weighted_values()
            grown = replace(grown, values=forced.values())
        else:
            new_trees, measured, added = grown.trees(eta), [], grown.values
        leaves = grown.leaves()
        self._backend.add_leaves(
            grown.nodes, grown.slots[leaves], added[leaves], outputs, inputs.margin
        )
        if inputs.dispatcher:
            tree_ends = probes.finisher(grown, lambda tree: self._positions(grown, tree))
            for tree in range(len(trees)):
                if tree:  # Late, so that each tree's events stay together.
                    probes.tree_begins(tree, fitted, columns)
                tree_ends(tree)
        are_stumps = inputs.explain_roots and len(grown.slots) == len(trees)
        roots = list(node_records(grown, params, self._schema)) if are_stumps else []
        return BuiltRound(new_trees, outputs.tolist(), roots, measured)

    def _positions(self, grown: GrownTrees, tree: int) -> Ints:
        span = grown.span(tree)
        ids = grown.leaves(span)
        return self._backend.positions(tree, grown.slots[span][ids], ids.astype(np.int32))

    def _refit(
        self,
        grown: GrownTrees,
        tree: int,
        output: int,
        fitted: Bools,
        refit: Refit,
        eta: np.float32,
    ) -> None:
        span, positions = grown.span(tree), self._positions(grown, tree)
        table, values = grown.table[span], grown.values[span]
        for column in range(self._n_tree_outputs):
            weights = refit(output + column, positions, fitted, len(table))
            # Without the clip, a refitted model would break its monotone constraints.
            refitted = np.clip(weights, table["lower"], table["upper"]) * eta
            values[:, column] = np.where(np.isnan(weights), values[:, column], refitted)
