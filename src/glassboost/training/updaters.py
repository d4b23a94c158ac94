"""Applies the updaters `refresh` and `prune` to one round's finished trees."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Doubles, Floats, Ints, Longs
from glassboost.foundation.collective import Collective
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.packed_records import PackedRecords
from glassboost.foundation.params import Params
from glassboost.foundation.team import Team
from glassboost.grow.builder import Refit, RoundInputs
from glassboost.grow.cpu.processor import CpuProcessor
from glassboost.grow.refresh import Refreshed, add_leaves, node_sums, refresh
from glassboost.grow.rules import Rules
from glassboost.grow.sampling import RowSampler
from glassboost.grow.updated_records import depths_of, node_records, with_other_defaults
from glassboost.model.ensemble import Model
from glassboost.model.pruning import prune, surviving_nodes
from glassboost.model.tree import Tree
from glassboost.training.margins import find_leaves
from glassboost.training.state import ModelState

TREE_UPDATERS = ("refresh", "prune")


class Updaters:
    """Works on the CPU from each row's leaf, so it needs no cuts and no bins."""

    def __init__(self, state: ModelState, dtrain: DMatrix, collective: Collective) -> None:
        self.n_rows, self.collective = dtrain.meta.n_rows, collective
        self._state, self._dtrain = state, dtrain
        self._sampler = RowSampler(self.n_rows, CpuProcessor(state.n_threads), collective)
        self._params: Params | None = None

    @property
    def model(self) -> Model:
        return self._state.model

    def leaves(self, source: Model, trees: range) -> Ints:
        """Return each row's leaf in some of the trees of `source`, (trees, rows)."""
        source.schema = self.model.schema
        found = find_leaves(source, self._dtrain, trees, self._state.processor())
        return np.ascontiguousarray(found.T)

    def update(
        self, trees: list[Tree], outputs: list[int], leaves: Ints, inputs: RoundInputs
    ) -> list[Tree]:
        """Return one round's trees updated, emit their events, and add them to the margin."""
        if inputs.params is not self._params:
            self._configure(inputs.params)
        pairs, margin, updated = np.asarray(inputs.pairs), np.asarray(inputs.margin), []
        scales = np.ones((len(pairs), 2))
        if inputs.dispatcher or "refresh" in inputs.params.updater:
            scales = self._sampler.scales(pairs, inputs.iteration)
        for index, (tree, output) in enumerate(zip(trees, outputs, strict=True)):
            job = _TreeUpdate(self, tree, leaves[index], pairs[output], scales[output])
            job.run(inputs, output, np.float32(inputs.params.eta) / outputs.count(output))
            if inputs.dispatcher:
                job.emit(inputs, index)
            add_leaves(job.leaf_values(), leaves[index], output, margin, self.team)
            updated.append(job.tree)
        if margin is not inputs.margin:  # It is a copy from a device.
            inputs.margin.device.send(inputs.margin, margin)
        return updated

    def _configure(self, params: Params) -> None:
        self._params, self.rules, self.team = params, Rules.of(params), Team(self._state.n_threads)
        self.directions = np.zeros(self.model.schema.n_columns, np.int32)
        self.directions[: len(params.monotone_constraints)] = params.monotone_constraints


def model_of(trees: list[Tree], outputs: list[int], like: Model) -> Model:
    """Return a model whose one round has these trees."""
    return replace(like, trees=trees, tree_outputs=outputs, iteration_indptr=[0, len(trees)])


class _TreeUpdate:
    """One tree on its way through the updaters. `leaves` are those of the tree as it was given."""

    def __init__(
        self, owner: Updaters, tree: Tree, leaves: Ints, pairs: Floats, scales: Doubles
    ) -> None:
        self.tree = self._given = tree
        self._owner, self._leaves, self._pairs, self._scales = owner, leaves, pairs, scales
        self._sums: Longs | None = None
        self._refreshes: list[Refreshed] = []

    def run(self, inputs: RoundInputs, output: int, eta: np.float32) -> None:
        params, owner = inputs.params, self._owner
        for name in params.updater:
            if name == "refresh":
                rules = self._scales, owner.rules, owner.directions
                leaf_eta = eta if params.refresh_leaf else None
                self._refreshes.append(refresh(self.tree, self._node_sums(), *rules, leaf_eta))
                self.tree = self._refreshes[-1].tree
            elif name == "prune":
                self.tree = prune(self.tree, params.gamma, params.max_depth, float(eta))
        if inputs.refit:
            self._refit(inputs.refit, output, eta, params.refresh_leaf)
        if not np.isfinite(self.tree.value).all():
            raise GlassboostError(
                "An updated leaf's value is too large for float32. Lower `eta`, set "
                "`max_delta_step`, or rescale the labels and weights."
            )

    def leaf_values(self) -> Floats:
        """Return what the updated tree adds for each leaf of the given one."""
        values = self.tree.weighted_value.ravel()
        if self.tree.pruned is self._given.pruned:
            return values
        return values.take(surviving_nodes(self._given, self.tree))

    def emit(self, inputs: RoundInputs, index: int) -> None:
        """Listeners know a tree by ids without gaps, as a trace stores it."""
        dispatcher, where = inputs.dispatcher, (inputs.iteration, index)
        n_columns = self._owner.model.schema.n_columns
        dispatcher.emit("sample", lambda: np.ones(len(self._leaves), bool), *where)
        dispatcher.emit("columns", lambda: np.arange(n_columns, dtype=np.int32), *where)
        packed = cache(partial(self._records, inputs.params.max_depth))
        if dispatcher.wants("node", inputs.iteration):
            records = packed().unpacked()
            for node, depth in enumerate(records["depth"].tolist()):
                dispatcher.emit("node", records[node, ...].view, *where, node, depth)
        dispatcher.emit("tree", packed, *where)
        dispatcher.emit("position", self._compact_positions, *where)

    def _refit(self, refit: Refit, output: int, eta: np.float32, refresh_leaf: bool) -> None:
        """The objective's Newton step is of no use, so each new leaf value is fitted directly."""
        tree, positions = self.tree, surviving_nodes(self._given, self.tree)[self._leaves]
        weights = refit(output, positions, np.ones(len(positions), bool), tree.n_nodes)
        is_new = self._given.left >= 0
        if self._refreshes:
            weights, is_new = np.clip(weights, *self._refreshes[-1].bounds.T), is_new | refresh_leaf
        is_refitted = is_new & (tree.left < 0) & ~np.isnan(weights)
        value = np.where(is_refitted, weights * eta, tree.value[:, 0])
        self.tree = replace(tree, value=value.astype(np.float32)[:, None])

    def _node_sums(self) -> Longs:
        if self._sums is None:
            self._sums = self._owner.collective.allreduce(self._own_sums(self._leaves))
        return self._sums

    def _own_sums(self, leaves: Ints) -> Longs:
        return node_sums(self._given, leaves, self._pairs, self._scales, self._owner.team)

    def _compact_positions(self) -> Ints:
        order, new_ids = self.tree.compact_order, np.zeros(self.tree.n_nodes, np.int32)
        new_ids[order] = np.arange(len(order))
        return new_ids[surviving_nodes(self._given, self.tree)][self._leaves]

    def _missing_sums(self) -> Longs:
        depths, trees = depths_of(self._given), with_other_defaults(self._given)
        probes = model_of(trees, [0] * len(trees), self._owner.model)
        missing = np.zeros((len(depths), 3), np.int64)
        for depth in range(len(trees)):
            is_missing = self._owner.leaves(probes, range(depth, depth + 1))[0] != self._leaves
            sums = self._own_sums(np.where(is_missing, self._leaves, np.int32(-1)))
            missing[depths == depth] = sums[depths == depth]
        return self._owner.collective.allreduce(missing)

    def _records(self, max_depth: int) -> PackedRecords:
        gain = self._given.gain
        for tree, _ in self._refreshes:
            gain = np.where(tree.left >= 0, tree.gain, gain)
        return node_records(
            replace(self._given, gain=gain), self.tree, self._node_sums(), self._missing_sums(),
            self._scales, max_depth, self._owner.model.schema,
        )  # fmt: skip
