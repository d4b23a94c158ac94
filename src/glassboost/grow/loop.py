"""Sets the compiled driver up, and does the stages that it leaves to Python."""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from glassboost.data.cuts import Cuts
from glassboost.foundation.arrays import Floats
from glassboost.foundation.collective import Collective
from glassboost.foundation.params import Params
from glassboost.foundation.structs import BoundStep
from glassboost.grow import driver as stages
from glassboost.grow.backend import Backend, BinnedBackend, Gradients, LooksAhead
from glassboost.grow.buffers import Buffers
from glassboost.grow.choice import Choice, choose_splits
from glassboost.grow.columns import Columns, write_vetoes
from glassboost.grow.cpu.forced_splits import ForcedSplits, force_splits
from glassboost.grow.driver import Driver, advance
from glassboost.grow.grown_trees import GrownTrees, number_nodes
from glassboost.grow.queue import NO_LEAF_LIMIT, SHARE_AHEAD, Queue, next_by_depth, next_by_gain
from glassboost.grow.row_split import RowSplit
from glassboost.grow.shortlist import N_BEST_CANDIDATES, Shortlist, note_batch

EVERY_DEPTH = 2**31


class Attention(NamedTuple):
    """What is wanted of the nodes besides the trees. None of it changes them.

    explained_depth : see `Batch`
    ranks, notes_draws : see `Shortlist`
    inspects : stop after each batch, whose nodes must then have their ids
    """

    explained_depth: int = 0
    ranks: bool = False
    notes_draws: bool = False
    inspects: bool = False


class Growth:
    """Grows the shapes of one group of trees after another. A group's trees grow side by side.

    is_open_ended : see `Nodes`
    """

    def __init__(
        self, backend: Backend, collective: Collective, most_trees: int, is_open_ended: bool = True
    ) -> None:
        self._backend, self._collective, self._most_trees = backend, collective, most_trees
        binned = cast(BinnedBackend, backend)  # No other leaves steps to Python.
        self._steps = RowSplit(binned, collective) if collective.size > 1 else binned
        self._looks_ahead = backend if isinstance(backend, LooksAhead) else None
        self.batch, self.nodes = batch, nodes = backend.batch, backend.batch.nodes
        nodes.is_open_ended = is_open_ended
        self.use_cuts(nodes.cuts)
        self._choice, self._queue = Choice(batch), Queue(batch, most_trees)
        self.grown, self.shortlist = GrownTrees(nodes, most_trees), Shortlist(self._choice)
        self._driver = Driver(
            batch=batch,
            buffers=Buffers(freed=np.empty(batch.n_buffers, np.int64)),
            codes_a_node=len(self._choice.marks) * (2 + N_BEST_CANDIDATES),  # Chosen, forced.
            choose=choose_splits.on(self._choice),
            finish=number_nodes.on(self.grown),
        )
        self._attention: Attention | None = None
        self._column_settings: tuple[object, ...] = ()
        self._make_room(4 * most_trees)

    def configure(
        self,
        params: Params,
        feature_weights: Floats | None,
        forced: ForcedSplits | None = None,
        takes_columns: bool = False,
    ) -> None:
        """takes_columns : the column samples are given for each group, see `Columns.take`"""
        driver, batch, is_forced = self._driver, self.batch, forced is not None
        driver.force, self._attention = forced and force_splits.on(forced), None
        batch.max_depth = params.max_depth
        self.nodes.constrain(params.monotone_constraints)
        self.grown.eta = float(np.float32(params.eta) / np.float32(params.num_parallel_tree))
        self._queue.update(max_leaves=params.max_leaves or NO_LEAF_LIMIT, is_forced=is_forced)
        is_by_gain = params.grow_policy == "lossguide" and not is_forced
        driver.next_parents = (next_by_gain if is_by_gain else next_by_depth).on(self._queue)
        settings = Columns.settings(params, feature_weights), takes_columns
        if settings != self._column_settings:
            self.columns = Columns(batch, params, feature_weights, self._most_trees, takes_columns)
            self._column_settings = settings
            driver.veto = write_vetoes.on(self.columns) if self.columns.has_vetoes else None
        steps = self._backend.configure(params, is_alone=self._collective.size == 1)
        driver.partition, driver.sum_rows, driver.search = steps or (None, None, None)

    def force_by(self, force: BoundStep) -> None:
        """Use this step in place of `force_splits`, until the next `configure`."""
        self._driver.force = force

    def use_cuts(self, cuts: Cuts) -> None:
        """They must have the bin counts of the batch's."""
        nodes = self.nodes
        nodes.cuts = cuts
        nodes.thresholds = cuts.open_thresholds if nodes.is_open_ended else cuts.thresholds

    def attend(self, attention: Attention) -> None:
        if attention != self._attention:
            self._attention = attention
            self.batch.explained_depth = attention.explained_depth
            self.batch.is_inspected = attention.inspects
            self.batch.keeps_histograms = attention.inspects or self._queue.is_forced
            self._queue.share_ahead = 0.0 if attention.inspects else SHARE_AHEAD
            self.shortlist.update(ranks=attention.ranks, notes_draws=attention.notes_draws)
            is_noted = attention.ranks or attention.notes_draws
            self._driver.note = note_batch.on(self.shortlist) if is_noted else None

    def run(self, gradients: Gradients, inspect: Callable[[], None] | None = None) -> GrownTrees:
        """inspect : is called when a batch has been evaluated, if the attention asks for that"""
        backend, batch, nodes, driver = self._backend, self.batch, self.nodes, self._driver
        nodes.scales, nodes.n_trees = gradients.scales, len(gradients.planes)
        backend.start(gradients)
        if self._looks_ahead:
            steps = self._looks_ahead.look_ahead(self.columns)
            driver.partition, driver.sum_rows, driver.search = steps or (None, None, None)
        stage = advance(driver, stages.PLANT)
        while stage != stages.FINISHED:
            if stage == stages.MAKE_ROOM:
                self._make_room(2 * batch.n_parents)
            elif stage == stages.PARTITION:
                self._steps.partition()
            elif stage == stages.SUM:
                self._steps.build_histograms()
            elif stage == stages.SEARCH:
                self._steps.evaluate()
            elif inspect:
                inspect()
            stage = advance(driver, stage + 1)
        return self.grown

    def _make_room(self, n_new: int) -> None:
        nodes = self.nodes
        # The next group's roots are evaluated before the driver looks at the room.
        nodes.reserve_codes((n_new + self._most_trees) * self._driver.codes_a_node)
        if nodes.size + n_new > len(nodes.table):
            n_slots = max(2 * (nodes.size + n_new), 256)
            for holder in (nodes, self._queue, self.grown, self.shortlist, self._backend):
                holder.reserve(n_slots)
