"""The `Backend` of a worker that has every row but only some of the columns.

To the grow loop it has them all, so sampling and constraints need know nothing of it. Histograms
stay where they are built. Workers exchange their best splits, and one bit for each row's side.
"""

import numpy as np

from glassboost.data.binned import BinnedMatrix, ColumnShare, DenseBins
from glassboost.foundation.arrays import Array, Longs
from glassboost.foundation.params import Params
from glassboost.foundation.structs import Struct, array, step
from glassboost.grow.batch import Batch
from glassboost.grow.buffers import buffers_within_budget
from glassboost.grow.cpu.backend import CpuBackend
from glassboost.grow.cpu.partition import Partition, partition_page, split_by_codes
from glassboost.grow.nodes import SPLIT, Candidates
from glassboost.grow.rules import NO_CANDIDATE


class _Decisions(Struct):
    """went_left : (trees, rows), 1 or 0
    routes : (2,), 0 and 1
    """

    went_left: Array = array(np.uint8, 2)
    routes: Array = array(np.uint8)


@step
def _split_as_decided(
    decisions: _Decisions,
    partition: Partition,
    seat: int,
    tree: int,
    _feature: int,
    start: int,
    stop: int,
) -> int:
    rows = partition.row_sets.rows[tree, start:stop]
    return split_by_codes(partition, seat, decisions.went_left[tree], 0, decisions.routes, rows)


class ColumnSplitBackend(CpuBackend):
    def __init__(self, share: ColumnShare, n_tree_outputs: int, n_threads: int) -> None:
        self._share, self._peers = share, share.peers
        # All must form the same batches.
        n_buffers = np.array([buffers_within_budget(share.own.cuts, n_tree_outputs)])
        batch = Batch(share.cuts, n_tree_outputs, int(self._peers.allreduce(n_buffers, "min")[0]))
        super().__init__(share.own, n_tree_outputs, n_threads, batch, share.first_column)

    def configure(self, params: Params, is_alone: bool) -> None:
        super().configure(params, is_alone=False)

    def rebin(self, binned: BinnedMatrix) -> None:
        assert isinstance(binned, ColumnShare)
        self._share = binned
        super().rebin(binned.own)

    def partition(self) -> None:
        nodes, parents, n_rows = self.batch.nodes, self.batch.partitioned, self._share.n_rows
        went_left, goes_left = np.zeros((nodes.n_trees, n_rows), bool), nodes.routes(parents)
        features = nodes.splits["feature"][parents] - self._share.first_column
        for index in np.flatnonzero((features >= 0) & (features < self._share.own.cuts.n_features)):
            tree = nodes.table["tree"][parents[index]]
            rows = self._row_sets.members(parents[index], tree)
            went_left[tree, rows] = goes_left[index][self._codes(features[index], rows)]
        # Only the owner of a split's feature sets its rows' bits, so their sum is their union.
        bits = self._peers.allreduce(np.packbits(went_left, axis=1))
        decisions = _Decisions(
            went_left=np.unpackbits(bits, axis=1, count=n_rows), routes=np.arange(2, dtype=np.uint8)
        )
        for _ in self._pages():
            self._partition.split_rows = _split_as_decided.on(decisions)
            partition_page(self._partition)

    def read_histograms(self, slots: Longs) -> Longs:
        own = super().read_histograms(slots)
        others = self._peers.allgather(np.moveaxis(own[:, :, :-1], 2, 0))
        return np.concatenate([np.moveaxis(np.concatenate(others), 0, 2), own[:, :, -1:]], axis=2)

    def evaluate(self) -> None:
        super().evaluate()
        batch, own = self.batch, self._search.candidates
        n_nodes = batch.stop - batch.first
        splits = own.splits[:n_nodes, : own.n_columns]
        if batch.explains:  # Someone looks at the splits that lost.
            indices, columns = np.indices(splits.shape).reshape(2, -1)
            features = columns + self._share.first_column
        else:  # Any of this worker's features puts its best split in the right order.
            indices, columns = np.arange(n_nodes), splits["gain"].argmax(axis=1)
            features = np.full(n_nodes, self._share.first_column)
        kind = [("place", "i8", 2), ("split", SPLIT), ("sums", "i8", own.sums.shape[2:])]
        offer = np.zeros(len(indices), kind)
        offer["place"] = np.column_stack([indices, features])
        offer["split"], offer["sums"] = splits[indices, columns], own.sums[indices, columns]
        offers = np.concatenate(self._peers.allgather(offer))

        joined = batch.candidates = Candidates.empty(n_nodes, self._share.cuts, own.sums.shape[3])
        joined.splits[:], places = (-1, 0, 0, False, NO_CANDIDATE), tuple(offers["place"].T)
        joined.splits[places], joined.sums[places] = offers["split"], offers["sums"]
        if joined.orders.size:
            joined.orders[:] = np.concatenate(self._peers.allgather(own.orders[:n_nodes].T)).T

    def _codes(self, feature: int, rows: Array) -> Array:
        """Return the bins of `rows` in one of this worker's own columns."""
        own = self._share.own
        bins = own.pages[0].load()
        if isinstance(bins, DenseBins):
            return bins.by_column[feature][rows]
        entries = slice(*bins.column_ptr[feature : feature + 2])
        codes = np.full(own.n_rows, own.cuts.offsets[feature + 1] - own.cuts.offsets[feature])
        codes[bins.column_rows[entries]] = bins.column_bins[entries]
        return codes[rows]
