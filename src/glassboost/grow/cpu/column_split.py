"""The `Backend` of a worker that has every row but only some of the columns.

To the grow loop it has them all, so sampling and constraints need know nothing of it. Histograms
stay where they are built. Workers exchange their best splits, and one bit for each row's side.
"""

import numpy as np

from glassboost.data.binned import ColumnShare, DenseBins
from glassboost.data.blocks import offsets_of
from glassboost.foundation.arrays import Array, Bools, Longs
from glassboost.grow.backend import Gradients
from glassboost.grow.cpu.backend import CpuBackend
from glassboost.grow.nodes import SPLIT, Candidates, Nodes
from glassboost.grow.rules import ADMITTED, NO_CANDIDATE, Rules


class ColumnSplitBackend(CpuBackend):
    def __init__(self, share: ColumnShare, n_tree_outputs: int, n_threads: int) -> None:
        super().__init__(share.own, n_tree_outputs, n_threads)
        self._share, self._peers = share, share.peers
        self._columns = slice(share.first_column, share.first_column + share.own.cuts.n_features)
        self._order_offsets = offsets_of(np.diff(share.cuts.offsets) * share.cuts.is_categorical)
        # All must form the same batches.
        self.n_buffers = int(self._peers.allreduce(np.array([self.n_buffers]), "min")[0])

    def start(self, gradients: Gradients) -> Longs:
        self._n_trees = len(gradients.planes)
        return super().start(gradients)

    def partition(self, nodes: Nodes, batch: Longs, goes_left: Bools) -> Longs:
        n_rows = self._share.n_rows
        went_left = np.zeros((self._n_trees, n_rows), bool)
        features = nodes.splits["feature"][batch] - self._columns.start
        for index in np.flatnonzero((features >= 0) & (features < self._share.own.cuts.n_features)):
            tree = nodes.table["tree"][batch[index]]
            rows = self._row_sets.members(batch[index], tree)
            went_left[tree, rows] = goes_left[index][self._codes(features[index], rows)]
        # Only the owner of a split's feature sets its rows' bits, so their sum is their union.
        bits = self._peers.allreduce(np.packbits(went_left, axis=1))
        return self._row_sets.partition_by(nodes, batch, np.unpackbits(bits, axis=1, count=n_rows))

    def read_histograms(self, buffers: Longs) -> Longs:
        own = super().read_histograms(buffers)
        others = self._peers.allgather(np.moveaxis(own[:, :, :-1], 2, 0))
        return np.concatenate([np.moveaxis(np.concatenate(others), 0, 2), own[:, :, -1:]], axis=2)

    def evaluate(
        self,
        nodes: Nodes,
        batch: Longs,
        rules: Rules,
        monotone: Longs,
        vetoes: Array | None,
        explain: bool,
    ) -> Candidates:
        vetoes = None if vetoes is None else vetoes[:, self._columns].copy()
        own = super().evaluate(nodes, batch, rules, monotone[self._columns], vetoes, explain)
        if explain:  # Someone looks at the splits that lost.
            indices, features = np.indices(own.splits.shape).reshape(2, -1)
        else:
            gains = np.where(own.splits["verdict"] == ADMITTED, own.splits["gain"], -np.inf)
            indices, features = np.arange(len(batch)), gains.argmax(axis=1)
        sums_shape = own.sums.shape[2:]
        offer = np.zeros(
            len(indices), [("place", "i8", 2), ("split", SPLIT), ("sums", "i8", sums_shape)]
        )
        offer["place"] = np.column_stack([indices, features + self._columns.start])
        offer["split"], offer["sums"] = own.splits[indices, features], own.sums[indices, features]
        offer["split"]["feature"][offer["split"]["feature"] >= 0] += self._columns.start
        offers = np.concatenate(self._peers.allgather(offer))

        splits = np.zeros((len(batch), self._share.cuts.n_features), SPLIT)
        splits["feature"], splits["verdict"] = -1, NO_CANDIDATE
        sums, places = np.zeros((*splits.shape, *sums_shape), np.int64), tuple(offers["place"].T)
        splits[places], sums[places] = offers["split"], offers["sums"]
        orders = own.orders
        if self._order_offsets[-1]:
            orders = np.concatenate(self._peers.allgather(own.orders.T)).T.copy()
        return Candidates(splits, sums, orders, self._order_offsets)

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
