"""Each node's best few candidates. They are noted raw, and made records once the trees are done."""

import numpy as np

from glassboost.data.schema import Schema
from glassboost.events import RANKED_CANDIDATE
from glassboost.foundation.arrays import Ints, Longs, Records
from glassboost.foundation.kernel import kernel
from glassboost.grow.nodes import LEFT, Candidates, Nodes
from glassboost.grow.records import candidate_records

N_BEST_CANDIDATES = 3


class Shortlist:
    def __init__(self) -> None:
        self._batches: list[Longs] = []
        self._splits: list[Records] = []
        self._left_sums: list[Longs] = []
        self._right_codes: dict[tuple[int, int], Ints] = {}

    def note(self, nodes: Nodes, batch: Longs, candidates: Candidates) -> None:
        shape = (len(batch), N_BEST_CANDIDATES)
        splits = np.empty(shape, candidates.splits.dtype)
        left_sums = np.empty((*shape, *nodes.sums.shape[1:]), np.int64)
        _pick_best(batch, nodes.splits, candidates.splits, candidates.sums, splits, left_sums)
        self._batches.append(batch)
        self._splits.append(splits.view(f"V{splits.itemsize}"))  # Raw bytes join much faster.
        self._left_sums.append(left_sums)
        if candidates.orders.size:
            features = splits["feature"]
            for index, place in np.argwhere(nodes.cuts.is_categorical[features] & (features >= 0)):
                feature = features[index, place]
                self._right_codes[batch[index], feature] = candidates.right_codes(index, feature)

    def by_tree(self, nodes: Nodes, schema: Schema) -> list[Records]:
        """Return each tree's RANKED_CANDIDATE records, for the nodes that it kept."""
        slots = np.concatenate(self._batches)
        splits = np.concatenate(self._splits).view(nodes.splits.dtype)
        ids, trees = nodes.ids(slots), nodes.table["tree"][slots]
        order = np.lexsort((ids, trees))
        order = order[ids[order] >= 0]
        rows, places = np.nonzero(splits["feature"][order] >= 0)
        rows = order[rows]
        listed, left_sums = splits[rows, places], np.concatenate(self._left_sums)[rows, places]
        records = candidate_records(
            RANKED_CANDIDATE, nodes, slots[rows], listed, left_sums,
            lambda at: self._right_codes[slots[rows[at]], listed["feature"][at]], schema,
        )  # fmt: skip
        records["node"], records["place"] = ids[rows], places
        return np.split(records, np.searchsorted(trees[rows], nodes.roots[1:]))


@kernel
def _pick_best(
    batch: Longs, chosen: Records, candidates: Records, sums: Longs, out: Records, out_sums: Longs
) -> None:
    """List a node's own split first, then the others by gain. An unfilled place has feature -1."""
    for index in range(len(batch)):
        own = chosen[batch[index]].feature
        for place in range(out.shape[1]):
            best, best_gain = -1, -np.inf
            for feature in range(candidates.shape[1]):
                gain = np.inf if feature == own else candidates[index, feature].gain
                is_free = candidates[index, feature].feature >= 0
                for earlier in range(place):
                    is_free &= out[index, earlier].feature != feature
                if is_free and gain > best_gain:
                    best, best_gain = feature, gain
            out[index, place] = candidates[index, max(best, 0)]
            out[index, place].feature = best
            for output in range(out_sums.shape[2]):
                for half in range(2):
                    out_sums[index, place, output, half] = sums[
                        index, max(best, 0), LEFT, output, half
                    ]
