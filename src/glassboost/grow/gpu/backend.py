"""The `Backend` that runs on a device.

Trees grow in one of three ways, with the same kernels:

- Whole, with one copy each way for a group of trees (`lookahead.py`).
- With one copy each way for a batch of nodes, if they may be too large for that, or if an observer
  stops at each batch. The partition and the sums then wait for `evaluate`.
- With one for each step, if the workers of a cluster exchange counts and sums between them.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from glassboost.data.binned import BinnedMatrix
from glassboost.foundation.arrays import Ints, Longs
from glassboost.foundation.params import Params
from glassboost.foundation.structs import BoundStep
from glassboost.grow.backend import Gradients, Held
from glassboost.grow.batch import Batch
from glassboost.grow.buffers import buffers_within_budget
from glassboost.grow.columns import Columns
from glassboost.grow.gpu import lookahead
from glassboost.grow.gpu.device import Device, Launcher, Recording
from glassboost.grow.gpu.histograms import Histograms
from glassboost.grow.gpu.leaves import Leaves
from glassboost.grow.gpu.pages import Pages
from glassboost.grow.gpu.rows import RowList
from glassboost.grow.gpu.search import Search
from glassboost.grow.gpu.tables import (
    Layout,
    Level,
    Slots,
    Tables,
    take_candidates,
    take_rows,
    write_nodes,
    write_parents,
)
from glassboost.grow.grown_trees import GrownTrees
from glassboost.grow.nodes import Candidates

# Two places in the row list and a mark; then a margin, a pair, a label and a weight.
_BYTES_A_ROW, _BYTES_AN_OUTPUT = 9, 20
_PARTITION, _SUM, _SEARCH = _ALL_STEPS = ("partition", "sum", "search")


class GpuBackend:
    """n_outputs : those of the whole model, which has a margin and a pair for each"""

    def __init__(
        self, device: Device, binned: BinnedMatrix, n_tree_outputs: int, n_outputs: int
    ) -> None:
        self._device, cuts = device, binned.cuts
        shape = (n_tree_outputs, int(cuts.slot_offsets[-1]) + 1, 2)
        n_buffers = buffers_within_budget(cuts, n_tree_outputs)
        self.batch = Batch(cuts, n_tree_outputs, n_buffers)
        self._candidates = Candidates.empty(len(self.batch.summed), cuts, n_tree_outputs)
        row_bytes = binned.n_rows * (_BYTES_A_ROW + _BYTES_AN_OUTPUT * n_outputs)
        self._pages = pages = Pages(device, binned, row_bytes + 16 * math.prod(shape) * n_buffers)
        self._rows = RowList(device, pages, binned.n_rows)
        self._leaves = Leaves(device, pages, binned.n_rows)
        self._histograms = Histograms(device, pages, cuts.slot_offsets, (n_buffers, *shape))
        self._search = Search(device, cuts, pages.slot_offsets)
        self._slots = Slots(len(pages.bounds))
        self._tables: dict[tuple[Layout, bool], Tables] = {}
        self._lookaheads: dict[Tables, lookahead.Lookahead] = {}
        self._recordings: dict[tuple[object, ...], Recording] = {}
        self._recorded_buffers: tuple[object, ...] = ()

    def configure(self, params: Params, is_alone: bool) -> None:
        self._max_leaves, self._is_alone = params.max_leaves, is_alone

    def rebin(self, binned: BinnedMatrix) -> None:
        self._recordings.clear()
        self._pages.refill(binned)

    def reserve(self, n_slots: int) -> None:
        self._slots.reserve(n_slots)

    def start(self, gradients: Gradients) -> None:
        hold, n_trees, fitted = self._device.hold, len(gradients.planes), gradients.fitted
        self._pairs, self._fitted = hold(gradients.pairs), None if fitted is None else hold(fitted)
        self._gradients, self.batch.candidates = gradients, self._candidates
        self._rows.reserve(n_trees)
        self._is_root = True
        self._positions: Ints | None = None
        if not self._is_alone:
            self._give_rows(n_trees)

    def look_ahead(self, columns: Columns) -> Sequence[BoundStep] | None:
        batch, n_trees = self.batch, len(self._gradients.planes)
        layout = lookahead.layout_for(batch, n_trees, self._max_leaves)
        if layout is None or batch.is_inspected or not self._is_alone:
            return None
        tables = self._tables_for(layout, layout.n_places // 2)
        ahead = self._lookaheads.get(tables)
        if ahead is None or ahead.columns is not columns:
            ahead = lookahead.Lookahead(self._device, tables, self._search, columns)
            self._lookaheads[tables], self._leaves.n_expected = ahead, layout.n_runs
            self._recordings.clear()
        self._histograms.reserve(layout.n_places // 2)
        self._rows.empty_roots(tables, n_trees)
        ahead.draw_columns()
        tables.send(with_parents=False)
        self._launch((tables, batch.explained_depth), partial(self._launch_trees, ahead))
        tables.fetch("orders" if batch.explained_depth else "best_orders")
        take_rows(tables, 0, n_trees)
        return ahead.steps

    def partition(self) -> None:
        batch, self._is_root = self.batch, False
        # Nodes at `max_depth` are not evaluated, so no later step comes for them.
        if not self._is_alone or batch.first == batch.stop:
            self._give_rows(2 * batch.n_parents)

    def build_histograms(self) -> None:
        if not self._is_alone:
            self._evaluate_by(self._current, (_SUM,))

    def read_summed(self) -> Longs:
        return self._histograms.read(self.batch.summed_buffers)

    def write_summed(self, histograms: Longs) -> None:
        self._histograms.write(self.batch.summed_buffers, histograms)

    def evaluate(self) -> None:
        batch, size = self.batch, self.batch.nodes.size
        tables = self._open_batch(size - batch.first) if self._is_alone else self._current
        self._evaluate_by(tables, _ALL_STEPS if self._is_alone else (_SEARCH,))
        tables.fetch("orders" if batch.explains else "best_orders")
        if self._is_alone:
            take_rows(tables, batch.first, size)
        batch.candidates = self._candidates
        take_candidates(tables)

    def read_histograms(self, slots: Longs) -> Longs:
        return self._histograms.read(self.batch.nodes.table["buffer"][slots])

    def add_leaves(self, grown: GrownTrees, margin: Held) -> None:
        self._leaves.add(grown, margin)

    def positions(self, grown: GrownTrees, tree: int) -> Ints:
        if self._positions is None:  # One copy serves all trees of the group.
            self._positions = self._leaves.positions(grown)
        return self._positions[tree]

    packed_positions = positions

    def _tables_for(self, layout: Layout, n_searched: int) -> Tables:
        nodes = self.batch.nodes
        if (tables := self._tables.get(key := (layout, nodes.bounds_vectors))) is None:
            tables = self._tables[key] = Tables(self._device, self.batch, self._slots, layout)
        self._search.reserve(n_searched, self._histograms.buffers, nodes.rules.max_cat_to_onehot)
        tables.describe(self._gradients)
        return tables

    def _open_batch(self, n_nodes: int) -> Tables:
        """Return tables that describe the parents. Batches of about one size share them."""
        batch, size = self.batch, max(2, 1 << (n_nodes - 1).bit_length())
        kind = (len(batch.vetoes) > 0, batch.nodes.rules.is_monotone)
        tables = self._tables_for(Layout(size, size, len(self._gradients.planes), *kind), size)
        if self._is_root:
            self._rows.empty_roots(tables, 0)
        else:
            write_parents(tables)
        return tables

    def _give_rows(self, n_nodes: int) -> None:
        self._current = tables = self._open_batch(n_nodes)
        self._run(tables, (_PARTITION,), explains=False)
        tables.fetch("runs")
        first = 0 if self._is_root else self.batch.first
        take_rows(tables, first, first + n_nodes)

    def _evaluate_by(self, tables: Tables, steps: tuple[str, ...]) -> None:
        self._histograms.reserve(int(self.batch.summed_buffers.max()) + 1)
        write_nodes(tables)
        self._run(tables, steps, self.batch.explains)

    def _run(self, tables: Tables, steps: tuple[str, ...], explains: bool) -> None:
        tables.send(with_parents=True)
        work = (tables, Level(0, tables.layout.n_places, explains), self._is_root, steps)
        self._launch((*work, self._is_alone), partial(self._launch_steps, *work))

    def _launch(self, key: tuple[object, ...], work: Callable[[Launcher], None]) -> None:
        """Record the launches, unless some pages come and go. `key` is all that they depend on."""
        if not self._pages.are_all_kept:
            work(self._device)
            return
        scratch = (self._rows.rows, self._search.running, self._search.sorted)
        buffers = (*scratch, self._histograms.buffers, self._pairs, self._fitted)
        if buffers != self._recorded_buffers:
            self._recordings, self._recorded_buffers = {}, buffers
        if key not in self._recordings:
            work(recording := Recording(self._device))
            self._recordings[key] = recording
        self._recordings[key].play()

    def _launch_steps(
        self, tables: Tables, level: Level, is_root: bool, steps: Sequence[str], launcher: Launcher
    ) -> None:
        histograms, may_trade = self._histograms, self._is_alone and not is_root
        if _PARTITION in steps and is_root:
            self._rows.fill_roots(launcher, tables, level, self._fitted)
        elif _PARTITION in steps:
            self._rows.partition(launcher, tables, level)
        if _SUM in steps:
            histograms.build(launcher, tables, level, self._rows.rows, self._pairs, may_trade)
        if _SEARCH in steps:
            if not is_root:
                histograms.subtract(launcher, tables, level, may_trade)
            self._search.run(launcher, tables, level, histograms.buffers)

    def _launch_trees(self, ahead: lookahead.Lookahead, launcher: Launcher) -> None:
        roots, *levels, leaves = ahead.levels()
        self._launch_steps(ahead.tables, roots, True, _ALL_STEPS, launcher)
        for level in levels:
            ahead.open_parents(launcher, level)
            self._launch_steps(ahead.tables, level, False, _ALL_STEPS, launcher)
        if leaves.explains:  # Only an observer needs their counts of rows.
            ahead.open_parents(launcher, leaves)
            self._rows.partition(launcher, ahead.tables, leaves)
