"""One round's trees, from its gradients."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import groupby

import numpy as np

from glassboost.data.binned import BinnedMatrix
from glassboost.data.schema import Schema
from glassboost.events import Audience
from glassboost.foundation.arrays import Bools, Doubles, Floats, Ints, Records
from glassboost.foundation.collective import Collective
from glassboost.foundation.params import Params
from glassboost.grow.backend import Held, Processor
from glassboost.grow.columns import Columns
from glassboost.grow.dictation import Dictation, Prompter, without_draws
from glassboost.grow.forest import Forest
from glassboost.grow.gain_scale import GainScale
from glassboost.grow.loop import Growth, batch_limit
from glassboost.grow.probes import Probes, follows_nodes
from glassboost.grow.records import node_records
from glassboost.grow.rules import Rules
from glassboost.grow.sampling import RowSampler
from glassboost.model.tree import Tree

# Trees grow side by side while they hold no more rows than this together. That shares Python's
# cost for a batch among them, which matters only while their kernels are short.
_ROWS_SIDE_BY_SIDE = 2**20

# A trace names the rules that its trees were grown by, so that they can be grown again. Version 1
# is XGBoost's: a gain floor whatever the labels, and a split of missing from present values that
# ends at the last value seen. It also never refines a fixed-point scale.
RULES_VERSION = 2

# (output, each row's leaf, the fitted rows, node count) -> each node's weight, or NaN to keep it
Refit = Callable[[int, Ints, Bools, int], Floats]


@dataclass(eq=False)
class Round:
    """One round's order for trees, and what has been delivered of it.

    pairs : (outputs, rows, 2), gradients and hessians
    margin : (rows, outputs), which the new leaves are added to
    explain_roots : fill `refused_roots` with the node records of trees that found no split
    dictation : the trees to grow, if a model has chosen them already
    """

    iteration: int
    params: Params
    pairs: Held
    margin: Held
    audience: Audience
    gain_scale: GainScale
    refit: Refit | None = None
    explain_roots: bool = False
    dictation: Dictation | None = None
    trees: list[Tree] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    refused_roots: list[Records] = field(default_factory=list)


class Grower:
    """Keeps what lasts from round to round: the back end's buffers, and the row numbering.

    rules_version : see `RULES_VERSION`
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
        self._cuts, self._n_rows, self._schema = binned.cuts, binned.n_rows, schema
        self._feature_weights, self._n_tree_outputs = feature_weights, n_tree_outputs
        self._collective, self._rules_version = collective, rules_version
        self._sampler = RowSampler(binned.n_rows, processor, collective)
        self._backend = processor.backend(binned, n_tree_outputs, n_outputs)
        most_rows = int(collective.allreduce(np.array([binned.n_rows]), "max")[0])
        # Wide levels of many trees would crowd each other's histograms out of the buffers.
        room = min(_ROWS_SIDE_BY_SIDE // max(most_rows, 1), batch_limit(self._backend) // 32)
        self._side_by_side = max(1, room)

    def grow(self, round_: Round) -> None:
        floors = round_.gain_scale.floors
        if self._n_tree_outputs > 1:
            floors = floors.max(keepdims=True)
        # Dictated trees do not depend on the sums, so those may as well be exact.
        refine = self._rules_version > 1 or round_.dictation is not None
        scales = self._sampler.scales(round_.pairs, round_.iteration, refine)
        step = 1 if follows_nodes(round_.audience, round_.iteration) else self._side_by_side
        stop = 0
        for floor, alike in groupby(floors.tolist()):
            start, stop = stop, stop + len(list(alike)) * round_.params.num_parallel_tree
            for first in range(start, stop, step):
                trees = range(first, min(first + step, stop))
                self._grow_group(round_, trees, scales, Rules.of(round_.params, floor))

    def _grow_group(self, round_: Round, trees: range, scales: Doubles, rules: Rules) -> None:
        params, iteration, prompter = round_.params, round_.iteration, None
        if round_.dictation:
            params = without_draws(params)
            prompter = Prompter(round_.dictation, trees, self._cuts, params)
        outputs = np.array(trees) // params.num_parallel_tree
        gradients = self._sampler.sample(
            round_.pairs, scales, outputs, self._n_tree_outputs, params, iteration, trees
        )
        if self._n_tree_outputs > 1:
            gradients = replace(gradients, factors=round_.gain_scale.factors)
        columns = Columns(params, self._cuts.n_features, self._feature_weights, iteration, trees)
        probes = Probes(
            round_.audience, params, self._schema, iteration, trees, round_.explain_roots
        )

        masks = cache(lambda: np.asarray(gradients.fitted))

        def fitted(tree: int) -> Bools:
            return np.ones(self._n_rows, bool) if gradients.fitted is None else masks()[tree]

        probes.tree_begins(0, fitted, columns)
        growth = Growth(
            self._backend,
            self._collective,
            params,
            rules,
            self._cuts,
            gradients,
            columns,
            probes,
            prompter,
            is_open_ended=self._rules_version > 1,
        )
        eta = np.float32(params.eta) / np.float32(params.num_parallel_tree)
        forest = Forest.of(growth.run(), rules, eta)
        if round_.refit:
            for tree, output in enumerate(outputs.tolist()):
                self._refit(forest, tree, output, fitted(tree), round_.refit, eta)

        if prompter:
            forest, added = prompter.give_values(forest, eta)
        else:
            added = forest.values
            round_.trees += forest.trees(eta)
        leaves = forest.leaves()
        self._backend.add_leaves(
            forest.nodes, forest.slots[leaves], added[leaves], outputs, round_.margin
        )
        round_.outputs += outputs.tolist()
        if round_.explain_roots and len(forest.slots) == len(trees):
            round_.refused_roots += list(node_records(forest, params, self._schema))

        if round_.audience:
            tree_ends = probes.finisher(forest, lambda tree: self._positions(forest, tree))
            for tree in range(len(trees)):
                if tree:  # Late, so that each tree's events stay together.
                    probes.tree_begins(tree, fitted, columns)
                tree_ends(tree)

    def _positions(self, forest: Forest, tree: int) -> Ints:
        span = forest.span(tree)
        ids = forest.leaves(span)
        return self._backend.positions(tree, forest.slots[span][ids], ids.astype(np.int32))

    def _refit(
        self, forest: Forest, tree: int, output: int, fitted: Bools, refit: Refit, eta: np.float32
    ) -> None:
        span, positions = forest.span(tree), self._positions(forest, tree)
        table, values = forest.table[span], forest.values[span]
        for column in range(self._n_tree_outputs):
            weights = refit(output + column, positions, fitted, len(table))
            # Without the clip, a refitted model would break its monotone constraints.
            refitted = np.clip(weights, table["lower"], table["upper"]) * eta
            values[:, column] = np.where(np.isnan(weights), values[:, column], refitted)
