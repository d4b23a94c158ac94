"""The `Backend` that runs on a device."""

import math

import numpy as np

from glassboost.data.binned import BinnedMatrix
from glassboost.foundation.arrays import Floats, Ints, Longs
from glassboost.foundation.params import Params
from glassboost.grow.backend import Gradients, Held
from glassboost.grow.batch import Batch
from glassboost.grow.buffers import buffers_within_budget
from glassboost.grow.gpu.device import Device
from glassboost.grow.gpu.histograms import Histograms, Source
from glassboost.grow.gpu.pages import Pages
from glassboost.grow.gpu.rows import RowSets
from glassboost.grow.gpu.search import Search
from glassboost.grow.grown_trees import GrownTrees

# Two places in the row list and a mark; then a margin, a pair, a label and a weight.
_BYTES_A_ROW, _BYTES_AN_OUTPUT = 9, 20


class GpuBackend:
    """n_outputs : those of the whole model, which has a margin and a pair for each"""

    def __init__(
        self, device: Device, binned: BinnedMatrix, n_tree_outputs: int, n_outputs: int
    ) -> None:
        self._device, cuts = device, binned.cuts
        shape = (n_tree_outputs, int(cuts.slot_offsets[-1]) + 1, 2)
        n_buffers = buffers_within_budget(cuts, n_tree_outputs)
        self.batch = Batch(cuts, n_tree_outputs, n_buffers)
        row_bytes = binned.n_rows * (_BYTES_A_ROW + _BYTES_AN_OUTPUT * n_outputs)
        self._pages = pages = Pages(device, binned, row_bytes + 8 * math.prod(shape) * n_buffers)
        self._row_sets = RowSets(device, pages, binned.n_rows)
        self._histograms = Histograms(device, pages, cuts.slot_offsets, (n_buffers, *shape))
        self._search = Search(device, cuts, pages.slot_offsets)

    def configure(self, params: Params, is_alone: bool) -> None:
        """Python launches each step's kernels."""

    def rebin(self, binned: BinnedMatrix) -> None:
        self._pages.refill(binned)

    def reserve(self, n_slots: int) -> None:
        self._row_sets.reserve(n_slots)

    def start(self, gradients: Gradients) -> None:
        arrays = (gradients.pairs, gradients.planes, gradients.scales)
        self._source = Source(*map(self._device.hold, arrays))
        self._search_scales = self._device.hold(gradients.search_scales)
        self._gradients = gradients
        counts = self._row_sets.reset(len(gradients.planes), gradients.fitted)
        self.batch.nodes.table["n_rows"][: len(counts)] = counts

    def partition(self) -> None:
        nodes, parents = self.batch.nodes, self.batch.partitioned
        counts = self._row_sets.partition(nodes, parents, nodes.routes(parents))
        nodes.table["n_rows"][nodes.table["left"][parents, None] + (0, 1)] = counts

    def build_histograms(self) -> None:
        batch, row_sets = self.batch, self._row_sets
        slots = batch.summed[: batch.n_summed]
        table, edges = batch.nodes.table[slots], row_sets.edges[slots]
        self._histograms.build(table, edges, row_sets, self._source)
        if batch.first == 0:
            batch.nodes.sums[slots] = self._histograms.read_totals(table["buffer"])

    def read_summed(self) -> Longs:
        return self._histograms.read(self.batch.summed_buffers)

    def write_summed(self, histograms: Longs) -> None:
        self._histograms.write(self.batch.summed_buffers, histograms)

    def evaluate(self) -> None:
        batch, nodes = self.batch, self.batch.nodes
        siblings = batch.siblings[: batch.n_summed]
        if (inherits := siblings >= 0).any():
            buffers = nodes.table["buffer"][siblings[inherits]]
            self._histograms.subtract(buffers, batch.summed_buffers[inherits])
        table = nodes.table[batch.first : batch.stop]
        batch.candidates = self._search.run(
            table, self._histograms.buffers, self._search_scales, nodes.rules, nodes.monotone,
            self._search_bounds() if nodes.bounds_vectors else None,
            batch.vetoes[: len(table)] if len(batch.vetoes) else None, batch.explains,
        )  # fmt: skip

    def _search_bounds(self) -> Floats:
        """The search may see an output's gradients, and so its weights, multiplied."""
        nodes, slots = self.batch.nodes, self.batch.evaluated
        factors = (self._gradients.scales / self._gradients.search_scales)[:, :, :1]
        with np.errstate(over="ignore"):
            return (nodes.bounds[slots] * factors[nodes.table["tree"][slots]]).astype(np.float32)

    def read_histograms(self, slots: Longs) -> Longs:
        return self._histograms.read(self.batch.nodes.table["buffer"][slots])

    def add_leaves(self, grown: GrownTrees, margin: Held) -> None:
        leaves = grown.leaves()
        slots, values = grown.slots[leaves], grown.values[leaves]
        trees = grown.nodes.table["tree"][slots]
        self._row_sets.add_leaves(trees, slots, values, grown.outputs, margin)

    def positions(self, grown: GrownTrees, tree: int) -> Ints:
        ids = grown.leaves(span := grown.span(tree))
        return self._row_sets.positions(tree, grown.slots[span][ids], ids.astype(np.int32))

    packed_positions = positions
