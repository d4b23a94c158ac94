"""The `Backend` that runs on a team of threads."""

from glassboost.data.binned import BinnedMatrix
from glassboost.foundation.arrays import Array, Bools, Floats, Ints, Longs
from glassboost.foundation.team import Team
from glassboost.grow.backend import Gradients
from glassboost.grow.cpu.histograms import Histograms
from glassboost.grow.cpu.rows import RowSets
from glassboost.grow.cpu.search import Search
from glassboost.grow.nodes import Candidates, Nodes
from glassboost.grow.rules import Rules


class CpuBackend:
    def __init__(self, binned: BinnedMatrix, n_tree_outputs: int, n_threads: int) -> None:
        team = Team(n_threads)
        self._row_sets = RowSets(binned, team)
        self._histograms = Histograms(binned, n_tree_outputs, team)
        self._search = Search(binned.cuts, n_tree_outputs, team)
        self.n_buffers = self._histograms.n_buffers

    def start(self, gradients: Gradients) -> Longs:
        self._gradients = gradients
        return self._row_sets.reset(len(gradients.planes), gradients.fitted)

    def partition(self, nodes: Nodes, batch: Longs, goes_left: Bools) -> Longs:
        return self._row_sets.partition(nodes, batch, goes_left)

    def build_histograms(self, nodes: Nodes, batch: Longs) -> None:
        self._histograms.build(nodes.table, batch, self._row_sets, self._gradients)

    def subtract(self, buffers: Longs, taken: Longs) -> None:
        self._histograms.subtract(buffers, taken)

    def read_histograms(self, buffers: Longs) -> Longs:
        return self._histograms.buffers[buffers]

    def read_totals(self, buffers: Longs) -> Longs:
        return self._histograms.buffers[buffers, :, -1]

    def write_histograms(self, buffers: Longs, histograms: Longs) -> None:
        self._histograms.buffers[buffers] = histograms

    def evaluate(
        self,
        nodes: Nodes,
        batch: Longs,
        rules: Rules,
        monotone: Longs,
        vetoes: Array | None,
        explain: bool,
    ) -> Candidates:
        buffers, scales = self._histograms.buffers, self._gradients.search_scales
        return self._search.run(buffers, nodes, scales, batch, rules, monotone, vetoes, explain)

    def add_leaves(
        self, nodes: Nodes, leaves: Longs, values: Floats, outputs: Longs, margin: Floats
    ) -> None:
        self._row_sets.add_leaves(nodes.table, leaves, values, outputs, margin)

    def positions(self, tree: int, leaves: Longs, ids: Ints) -> Ints:
        return self._row_sets.positions(tree, leaves, ids)
