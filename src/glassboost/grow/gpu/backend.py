"""The `Backend` that runs on a device."""

import math

from glassboost.data.binned import BinnedMatrix
from glassboost.foundation.arrays import Array, Bools, Floats, Ints, Longs
from glassboost.grow.backend import Gradients, Held
from glassboost.grow.buffers import buffers_within_budget
from glassboost.grow.gpu.device import Device
from glassboost.grow.gpu.histograms import Histograms, Source
from glassboost.grow.gpu.pages import Pages
from glassboost.grow.gpu.rows import RowSets
from glassboost.grow.gpu.search import Search
from glassboost.grow.nodes import Candidates, Nodes
from glassboost.grow.rules import Rules

# Two places in the row list and a mark; then a margin, a pair, a label and a weight.
_BYTES_A_ROW, _BYTES_AN_OUTPUT = 9, 20


class GpuBackend:
    """n_outputs : those of the whole model, which has a margin and a pair for each"""

    def __init__(
        self, device: Device, binned: BinnedMatrix, n_tree_outputs: int, n_outputs: int
    ) -> None:
        self._device, cuts = device, binned.cuts
        shape = (n_tree_outputs, int(cuts.slot_offsets[-1]) + 1, 2)
        # As many as on the CPU, so that workers on unlike devices make the same batches.
        self.n_buffers = buffers_within_budget(8 * math.prod(shape))
        row_bytes = binned.n_rows * (_BYTES_A_ROW + _BYTES_AN_OUTPUT * n_outputs)
        pages = Pages(device, binned, row_bytes + 8 * math.prod(shape) * self.n_buffers)
        self._row_sets = RowSets(device, pages, binned.n_rows)
        self._histograms = Histograms(device, pages, cuts.slot_offsets, (self.n_buffers, *shape))
        self._search = Search(device, cuts, pages.slot_offsets)

    def start(self, gradients: Gradients) -> Longs:
        arrays = (gradients.pairs, gradients.planes, gradients.scales)
        self._source = Source(*map(self._device.hold, arrays))
        self._search_scales = self._device.hold(gradients.search_scales)
        return self._row_sets.reset(len(gradients.planes), gradients.fitted)

    def partition(self, nodes: Nodes, batch: Longs, goes_left: Bools) -> Longs:
        return self._row_sets.partition(nodes, batch, goes_left)

    def build_histograms(self, nodes: Nodes, batch: Longs) -> None:
        row_sets = self._row_sets
        self._histograms.build(nodes.table[batch], row_sets.edges[batch], row_sets, self._source)

    def subtract(self, buffers: Longs, taken: Longs) -> None:
        self._histograms.subtract(buffers, taken)

    def read_histograms(self, buffers: Longs) -> Longs:
        return self._histograms.read(buffers)

    def read_totals(self, buffers: Longs) -> Longs:
        return self._histograms.read_totals(buffers)

    def write_histograms(self, buffers: Longs, histograms: Longs) -> None:
        self._histograms.write(buffers, histograms)

    def evaluate(
        self,
        nodes: Nodes,
        batch: Longs,
        rules: Rules,
        monotone: Longs,
        vetoes: Array | None,
        explain: bool,
    ) -> Candidates:
        table, buffers, scales = nodes.table[batch], self._histograms.buffers, self._search_scales
        return self._search.run(table, buffers, scales, rules, monotone, vetoes, explain)

    def add_leaves(
        self, nodes: Nodes, leaves: Longs, values: Floats, outputs: Longs, margin: Held
    ) -> None:
        self._row_sets.add_leaves(nodes.table["tree"][leaves], leaves, values, outputs, margin)

    def positions(self, tree: int, leaves: Longs, ids: Ints) -> Ints:
        return self._row_sets.positions(tree, leaves, ids)
