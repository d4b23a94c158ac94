"""The `hist` tree builder: one round's trees, from histograms of its gradients."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from glassboost.data.binned import BinnedMatrix
from glassboost.data.schema import Schema
from glassboost.events import read_only
from glassboost.foundation.arrays import Bools, Doubles, Floats, Longs
from glassboost.foundation.collective import Collective
from glassboost.foundation.params import Params
from glassboost.grow.backend import Backend, Gradients, LooksAhead, Processor
from glassboost.grow.builder import BuiltRound, Refit, RoundInputs
from glassboost.grow.cpu.backend import CpuBackend
from glassboost.grow.cpu.forced_splits import ForcedSplits, without_sampling
from glassboost.grow.cpu.library_search import LibrarySearch, force_and_measure
from glassboost.grow.gain_scale import GainScale
from glassboost.grow.grown_trees import GrownTrees
from glassboost.grow.library_rules import LibraryRules
from glassboost.grow.loop import EVERY_DEPTH, Attention, Growth
from glassboost.grow.probes import Probes, attention_of
from glassboost.grow.records import RecordPacker
from glassboost.grow.rules import Rules
from glassboost.grow.sampling import RowSampler
from glassboost.grow.tree_store import TreeStore
from glassboost.model.tree import Tree

# Trees grow side by side while they hold no more rows than this together. That gives each step
# more to share among threads, and shares the cost of a message or a launch among the trees.
_ROWS_SIDE_BY_SIDE = 2**20
# A device waits for the host after each group. Workers keep the lower limit, as they must agree.
_ROWS_SIDE_BY_SIDE_AHEAD = 2**25
_UNWATCHED = Attention()


class Plan(NamedTuple):
    """All that a round's groups, and the loop's settings, depend on."""

    params: Params
    gain_scale: GainScale
    is_forced: bool
    takes_columns: bool
    is_one_by_one: bool
    library_rules: LibraryRules | None


class _Group(NamedTuple):
    """Trees that grow side by side.

    trees : their numbers within the round
    outputs : (trees,), the first of the model's outputs that each adds to
    planes : (trees, tree outputs), all of those outputs
    scales : (trees, tree outputs, 2), filled in each round
    """

    trees: range
    outputs: Longs
    planes: Longs
    scales: Doubles
    rules: Rules


class HistBuilder:
    """Keeps the back end's buffers and the row numbering from round to round.

    n_tree_outputs : 1, or `n_outputs` for trees with vector leaves
    rules_version : see `builder.RULES_VERSION`
    """

    # Only trees that have the same cuts can grow side by side.
    _shares_cuts = True

    def __init__(
        self,
        binned: BinnedMatrix,
        schema: Schema,
        n_tree_outputs: int,
        n_outputs: int,
        processor: Processor,
        collective: Collective,
        rules_version: int,
    ) -> None:
        self.binned = binned
        self._n_tree_outputs = n_tree_outputs
        self._feature_weights: Floats | None = None
        self._rules_version, self._collective = rules_version, collective
        self._sampler = RowSampler(binned.n_rows, processor, collective)
        self._backend = self._make_backend(processor, n_outputs)
        most_rows = int(collective.allreduce(np.array([binned.n_rows]), "max")[0])
        looks_ahead = isinstance(self._backend, LooksAhead) and collective.size == 1
        limit = _ROWS_SIDE_BY_SIDE_AHEAD if looks_ahead else _ROWS_SIDE_BY_SIDE
        # Wide levels of many trees would crowd each other's histograms out of the buffers.
        room = min(limit // max(most_rows, 1), len(self._backend.batch.parents) // 32)
        self._side_by_side = max(1, room) if self._shares_cuts else 1
        self._growth = Growth(self._backend, collective, self._side_by_side, rules_version > 1)
        self._store = TreeStore(self._growth.grown)
        self._packer = RecordPacker(self._growth.grown, self._growth.shortlist, schema)
        self._planned_for: tuple[object, ...] = ()

    def build(self, inputs: RoundInputs) -> BuiltRound:
        is_forced, attention = inputs.forced is not None, _UNWATCHED
        takes_columns = inputs.forced is not None and inputs.forced.draws.tree_columns is not None
        if inputs.dispatcher:
            draws = takes_columns if is_forced else _samples_columns(inputs.params)
            attention = attention_of(inputs.dispatcher, inputs.iteration, draws)
        # An observer of nodes sees them tree after tree.
        rules = inputs.forced.rules if inputs.forced else inputs.rules
        plan = Plan(
            inputs.params, inputs.gain_scale, is_forced, takes_columns, attention.inspects, rules
        )
        if plan != self._planned_for or inputs.feature_weights is not self._feature_weights:
            self._feature_weights = inputs.feature_weights
            self._plan(plan)
            self._planned_for = plan
        if is_forced or rules:  # Such a search gives each feature a column of the candidates.
            attention = attention._replace(explained_depth=EVERY_DEPTH)
        elif inputs.explain_roots and not attention.explained_depth:
            attention = attention._replace(explained_depth=1)
        self._growth.attend(attention)

        # Forced trees do not depend on the sums, so those may as well be exact.
        refine = self._rules_version > 1 or is_forced
        scales = self._sampler.scales(inputs.pairs, inputs.iteration, refine)
        built = BuiltRound([], [], [], [])
        for group in self._groups:
            self._grow_group(inputs, group, scales, built)
        return built

    def _make_backend(self, processor: Processor, n_outputs: int) -> Backend:
        return processor.backend(self.binned, self._n_tree_outputs, n_outputs)

    def _plan(self, plan: Plan) -> None:
        params, scale, self._forced = plan.params, plan.gain_scale, None
        if plan.is_forced:
            assert isinstance(self._backend, CpuBackend), "A replay runs on the CPU."
            params, self._forced = without_sampling(params), ForcedSplits(self._backend.runs)
        self._params = params
        self._growth.configure(params, self._feature_weights, self._forced, plan.takes_columns)
        self._library_search: LibrarySearch | None = None
        if plan.library_rules and isinstance(self._backend, CpuBackend):
            assert self._n_tree_outputs == 1, "Those libraries have no vector leaves."
            forced = self._forced or ForcedSplits(self._backend.runs)
            self._library_search = self._backend.search_by(plan.library_rules, forced, params)
            if self._forced:
                self._growth.force_by(force_and_measure.on(self._library_search))
        floors = scale.floors.max(keepdims=True) if self._n_tree_outputs > 1 else scale.floors
        self._groups, stop, step = [], 0, 1 if plan.is_one_by_one else self._side_by_side
        for floor, alike in groupby(floors.tolist()):
            start, stop = stop, stop + len(list(alike)) * params.num_parallel_tree
            rules = Rules.of(params, floor)
            for first in range(start, stop, step):
                trees = range(first, min(first + step, stop))
                outputs = np.arange(trees.start, trees.stop) // params.num_parallel_tree
                planes = outputs[:, None] + np.arange(self._n_tree_outputs)
                self._groups.append(
                    _Group(trees, outputs, planes, np.empty((*planes.shape, 2)), rules)
                )

    def _grow_group(
        self, inputs: RoundInputs, group: _Group, scales: Doubles, built: BuiltRound
    ) -> None:
        """Add the group's trees to `built`, and their leaves to the margin."""
        trees, growth, probes = group.trees, self._growth, None
        gradients = self._start_group(inputs, group, scales)
        if inputs.dispatcher:
            probes = Probes(
                inputs.dispatcher, self._params, self._packer, inputs.iteration, trees, growth,
                self._backend,
            )  # fmt: skip
            self._tree_begins(probes, gradients, 0)
        grown = self._grow(gradients, probes.batch_evaluated if probes else _do_nothing)
        if inputs.refit:
            self._refit(grown, gradients, inputs.refit)
        if inputs.forced:
            self._finish_forced(inputs, grown, built)
        else:
            built.trees.extend(self._finish_trees(inputs, grown, gradients))
        built.outputs.extend(group.outputs.tolist())
        if probes:
            for tree in range(len(trees)):
                if tree:  # Late, so that each tree's events stay together.
                    self._tree_begins(probes, gradients, tree)
                probes.tree_ends(tree)
        if inputs.explain_roots and grown.size == len(trees):
            for tree in range(len(trees)):
                built.unsplit_roots.extend(self._packer.tree(tree, self._params).unpacked())

    def _start_group(self, inputs: RoundInputs, group: _Group, scales: Doubles) -> Gradients:
        """Sample the group's rows and columns, and return what its trees are fitted to."""
        params, iteration, trees, growth = self._params, inputs.iteration, group.trees, self._growth
        scales.take(group.planes, 0, group.scales, "clip")
        gradients = Gradients(inputs.pairs, group.outputs, group.scales, None)
        gradients = self._sampler.sample(
            gradients, params, iteration, trees, self._rules_version > 1
        )
        if self._n_tree_outputs > 1:
            gradients = gradients._replace(factors=inputs.gain_scale.factors)
        self._take_cuts(inputs, group.outputs[0], gradients)
        growth.nodes.rules, growth.grown.outputs = group.rules, group.outputs
        growth.columns.start(iteration, trees)
        if not (inputs.forced and self._forced):
            if self._library_search:
                self._library_search.start(np.asarray(inputs.pairs)[np.unique(group.outputs), :, 1])
            return gradients
        own = slice(trees.start, trees.stop)
        draws = inputs.forced.draws.checked(inputs.forced.trees, self.binned)
        self._forced.take(inputs.forced.trees[own], params.max_leaves)
        if self._library_search:
            self._library_search.start(np.asarray(inputs.pairs)[own, :, 1])
        if draws.tree_columns is not None:
            growth.columns.take(
                draws.tree_columns[own], draws.node_columns and draws.node_columns[own]
            )
        if draws.rows is None:
            return gradients
        eligible = True if gradients.fitted is None else gradients.fitted
        return gradients._replace(fitted=np.ascontiguousarray(draws.rows[own] & eligible))

    def _finish_forced(self, inputs: RoundInputs, grown: GrownTrees, built: BuiltRound) -> None:
        """Note what the data gives, and then add the model's own leaves to the margin."""
        forced = self._forced
        assert inputs.forced and forced
        if inputs.forced.steps_light_roots:
            forced.restore_stump_steps(grown)
        if self._library_search:
            self._library_search.restore_steps(grown, has_newton_leaves=inputs.refit is None)
        built.trees.extend(forced.trees)
        built.measured.append(grown.measured())
        grown.values[:] = forced.weighted_values()
        self._backend.add_leaves(grown, inputs.margin)
        grown.values[:] = forced.values()

    def _grow(self, gradients: Gradients, inspect: Callable[[], None]) -> GrownTrees:
        return self._growth.run(gradients, inspect)

    def _take_cuts(self, inputs: RoundInputs, output: int, gradients: Gradients) -> None:
        """Choose the cuts of a group's trees. With `hist`, all trees have the matrix's."""

    def _tree_begins(self, probes: Probes, gradients: Gradients, tree: int) -> None:
        probes.tree_begins(tree, partial(self._fitted, gradients))

    def _finish_trees(
        self, inputs: RoundInputs, grown: GrownTrees, gradients: Gradients
    ) -> list[Tree]:
        """Return a group's trees, and add their leaves to the margin."""
        trees = self._store.trees(len(grown.outputs))
        self._backend.add_leaves(grown, inputs.margin)
        return trees

    def _fitted(self, gradients: Gradients, tree: int) -> Bools:
        if gradients.fitted is None:
            return self._every_row
        return np.asarray(gradients.fitted)[tree]

    @cached_property
    def _every_row(self) -> Bools:
        return read_only(np.ones(self.binned.n_rows, bool))

    def _refit(self, grown: GrownTrees, gradients: Gradients, refit: Refit) -> None:
        if gradients.fitted is not None:  # One copy from a device serves all trees.
            gradients = gradients._replace(fitted=np.asarray(gradients.fitted))
        for tree, output in enumerate(grown.outputs.tolist()):
            span, positions = grown.span(tree), self._backend.positions(grown, tree)
            slots, values = grown.slots[span], grown.values[span]
            for column in range(self._n_tree_outputs):
                weights = refit(
                    output + column, positions, self._fitted(gradients, tree), len(slots)
                )
                # Without the clip, a refitted model would break its monotone constraints.
                bounds = grown.nodes.bounds_of(slots, column)
                refitted = np.clip(weights, *bounds) * np.float32(grown.eta)
                values[:, column] = np.where(np.isnan(weights), values[:, column], refitted)


def _do_nothing() -> None:
    pass


def _samples_columns(params: Params) -> bool:
    return min(params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode) < 1
