"""The `Backend` of `exact`. It grows one tree at a time, on the CPU, with all rows in memory."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from glassboost.data.binned import BinnedMatrix, DenseBins
from glassboost.data.blocks import Block
from glassboost.foundation.arrays import Floats, Ints, Longs
from glassboost.foundation.params import Params
from glassboost.foundation.structs import BoundStep
from glassboost.foundation.team import Team
from glassboost.grow.backend import Gradients
from glassboost.grow.batch import Batch
from glassboost.grow.exact.positions import Positions, partition_rows, plant_root
from glassboost.grow.exact.runs import ColumnRuns, plan_dealing
from glassboost.grow.exact.search import ExactSearch, search_batch
from glassboost.grow.exact.sorted_columns import SortedEntries
from glassboost.grow.grown_trees import GrownTrees
from glassboost.grow.nodes import Candidates

# Each batch is a pass over all columns, so it takes a whole level where these limits allow.
_MOST_NODES, _MOST_CANDIDATES = 2**14, 2**23


class ExactBackend:
    """binned : the bins of the histograms that observers are shown. No search uses them."""

    def __init__(self, block: Block, binned: BinnedMatrix, n_threads: int) -> None:
        self._binned, self._team = binned, Team(n_threads)
        n_nodes = max(2, min(_MOST_NODES, _MOST_CANDIDATES // block.n_columns, block.n_rows))
        self.batch = Batch(binned.cuts, 1, n_buffers=2 * n_nodes)
        self.batch.nodes.is_exact = True
        self._positions = Positions(self.batch, block, self._team)
        maker = ColumnRuns(self._positions, SortedEntries(block, self._team), n_threads)
        self._search = ExactSearch(maker, self._team)
        candidates = Candidates.empty(len(self.batch.summed), binned.cuts, 1)
        self.batch.candidates = self._search.search.candidates = candidates
        self._n_tasks = max(len(self._search.group_starts) - 1, len(self._positions.tallies))

    def configure(self, params: Params, is_alone: bool) -> Sequence[BoundStep]:
        self._search.configure(params)
        return (
            partition_rows.on(self._positions),
            plan_dealing.on(self._search.maker),
            search_batch.on(self._search),
        )

    def reserve(self, n_slots: int) -> None:
        self._positions.reserve(n_slots)

    def start(self, gradients: Gradients) -> None:
        positions = self._positions
        assert gradients.fitted is not None, "`exact` always drops negative hessians."
        positions.pairs, positions.fitted = (
            gradients.pairs[gradients.planes[0]],
            gradients.fitted[0],
        )
        positions.board = self._team.board_for(self._n_tasks)
        self._search.search.runs.scales = gradients.scales
        plant_root(positions)

    def read_histograms(self, slots: Longs) -> Longs:
        positions, nodes = self._positions, self.batch.nodes
        out = np.empty((len(slots), 1, self._binned.cuts.slot_offsets[-1] + 1, 2), np.int64)
        for histogram, slot in zip(out[:, 0], slots.tolist(), strict=True):
            rows = np.flatnonzero(positions.places == slot - self.batch.first)
            pairs = (positions.pairs[rows] * nodes.scales[0, 0]).astype(np.int64)
            histogram[:-1], histogram[-1] = self._indicators[rows].T @ pairs, nodes.sums[slot, 0]
        return out

    def add_leaves(self, grown: GrownTrees, margin: Floats) -> None:
        margin[:, grown.outputs[0]] += grown.values[:, 0].take(self._positions.leaf_ids(grown))

    def positions(self, grown: GrownTrees, tree: int) -> Ints:
        return self._positions.leaf_ids(grown)

    packed_positions = positions

    @cached_property
    def _indicators(self) -> Any:
        """(rows, slots), a sparse matrix with a 1 for each cell's bin."""
        from scipy.sparse import csr_array

        bins, offsets = self._binned.pages[0].load(), self._binned.cuts.slot_offsets
        if isinstance(bins, DenseBins):
            slots = (bins.by_row + offsets[:-1]).ravel()
            row_ptr = np.arange(0, len(slots) + 1, len(offsets) - 1)
        else:
            slots, row_ptr = bins.slots.astype(np.int64), bins.row_ptr
        ones = np.ones(len(slots), np.int8)
        return csr_array((ones, slots, row_ptr), (self._binned.n_rows, offsets[-1]))
