"""The steps of the grow loop on a worker that has only some of the rows.

Each worker sums its own rows for all features, and *owns* a share of the features. A batch of nodes
takes two exchanges. In the first, the occupied bins go to their features' owners, which add them
up and search them. In the second, the owners' best splits are merged (`offers.py`).

Outside its share a worker's histograms are zeros, in which no search finds a split. So any back end
takes part as it is.
"""

import numpy as np

from glassboost.data.cuts import Cuts
from glassboost.foundation.arrays import Longs
from glassboost.foundation.collective import Collective, require_sound
from glassboost.foundation.packed_sums import gather_shares, sum_shares
from glassboost.grow.backend import BinnedBackend
from glassboost.grow.cpu.backend import CpuBackend
from glassboost.grow.offers import Offers

# The child with fewer rows should be summed, but counting them takes an exchange of its own. With
# fewer cells than this on a worker, it costs less to sum the wrong child now and then.
_CELLS_WORTH_COUNTING = 2**23


def feature_shares(cuts: Cuts, n_workers: int) -> list[int]:
    """Return (workers + 1,): the edges of runs of features that have about equally many bins."""
    offsets = cuts.slot_offsets
    middles = (offsets[:-1] + offsets[1:]) * n_workers
    return middles.searchsorted(2 * offsets[-1] * np.arange(n_workers + 1)).tolist()


class RowSplit:
    """Has the three steps of a `BinnedBackend`, and does them for the rows of all workers."""

    def __init__(self, backend: BinnedBackend, collective: Collective) -> None:
        self._backend, self._batch, self._collective = backend, backend.batch, collective
        cuts = self._batch.nodes.cuts
        edges = feature_shares(cuts, collective.size)
        self._share = range(edges[collective.rank], edges[collective.rank + 1])
        self._slot_edges: list[int] = cuts.slot_offsets[edges].tolist()
        self._offers = Offers(self._batch, self._share, collective)
        # This worker's rows in each new node, while the table holds other counts.
        self._own_counts = np.empty(0, np.int64)

    def partition(self) -> None:
        """All workers must then agree on which child of each pair is the smaller."""
        self._backend.partition()
        batch, nodes = self._batch, self._batch.nodes
        children = nodes.table[batch.first : nodes.size]
        self._own_counts = children["n_rows"].copy()
        if batch.stop == batch.first:  # All are at `max_depth`, so only an observer needs counts.
            if children["depth"][0] < batch.explained_depth:
                self._note_counts(self._collective.allreduce(self._own_counts))
        elif self._has_many_rows():
            self._note_counts(self._collective.allreduce(self._own_counts))
        else:  # Estimate them from the hessians. The true counts come with the histograms.
            hess = np.abs(nodes.sums[batch.first : nodes.size, 0, 1].reshape(-1, 2) + 0.5)
            shares = hess / hess.sum(axis=1, keepdims=True)
            children["n_rows"] = nodes.table["n_rows"][children["parent"]] * shares.ravel()

    def build_histograms(self) -> None:
        batch, nodes = self._batch, self._batch.nodes
        if batch.first == 0:
            self._own_counts = nodes.table["n_rows"][: nodes.size].copy()
        self._backend.build_histograms()
        histograms = self._backend.read_summed()
        if len(batch.drawn) and not (batch.explains or batch.keeps_histograms):
            self._clear_undrawn(histograms)
        pairs, totals = histograms.reshape(-1, *histograms.shape[2:]), histograms[:, :, -1]
        common = np.append(totals, self._own_counts)
        sum_shares(pairs, self._slot_edges, self._collective, common)
        if batch.keeps_histograms:  # An observer on any worker may read them whole.
            gather_shares(pairs, self._slot_edges, self._collective)
        totals[:] = common[: totals.size].reshape(totals.shape)
        self._note_counts(common[totals.size :])
        if batch.first == 0:
            nodes.sums[: len(totals)] = totals
        self._backend.write_summed(pairs.reshape(histograms.shape))

    def evaluate(self) -> None:
        batch = self._batch
        if isinstance(self._backend, CpuBackend):
            everything = range(batch.nodes.cuts.n_features)
            self._backend.search_only(everything if batch.keeps_histograms else self._share)
        self._backend.evaluate()
        if not batch.keeps_histograms:
            batch.candidates = self._offers.best_of_all(batch.candidates)

    def _has_many_rows(self) -> bool:
        nodes = self._batch.nodes
        n_rows = int(nodes.table["n_rows"][: nodes.n_trees].sum()) // self._collective.size
        return n_rows * nodes.cuts.n_features * nodes.sums.shape[1] >= _CELLS_WORTH_COUNTING

    def _note_counts(self, counts: Longs) -> None:
        require_sound(counts.min() >= 0)
        nodes = self._batch.nodes
        nodes.table["n_rows"][self._batch.first : nodes.size] = counts

    def _clear_undrawn(self, histograms: Longs) -> None:
        """No node searches a feature that its tree did not draw, so it need not be sent."""
        batch, nodes = self._batch, self._batch.nodes
        drawn = batch.drawn[nodes.table["tree"][batch.summed[: batch.n_summed]]]
        is_kept = drawn.repeat(np.diff(nodes.cuts.slot_offsets), axis=1)
        np.copyto(histograms[:, :, :-1], 0, where=~is_kept[:, None, :, None])
