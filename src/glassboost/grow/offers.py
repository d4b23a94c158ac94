"""How workers that have searched different features agree on each node's best splits.

An *offer* is one candidate as a row of words: its SPLIT, its LEFT and MISSING sums, and a bit for
each category code that goes right. For each node a worker offers the split that `choose_splits`
would take among its features. If refusals are explained, it adds those that the `Shortlist` could
list. Merging keeps as many as one worker offers, so a message does not grow with the cluster.
"""

import numpy as np

from glassboost.data.blocks import concatenated_ranges
from glassboost.foundation.arrays import Longs, Records
from glassboost.foundation.collective import Collective, require_sound
from glassboost.grow.batch import Batch
from glassboost.grow.nodes import SPLIT, Candidates
from glassboost.grow.rules import CONSTRAINT, MAX_DEPTH, MIN_CHILD_WEIGHT, NO_CANDIDATE
from glassboost.grow.shortlist import N_BEST_CANDIDATES

_SPLIT_WORDS = SPLIT.itemsize // 8
_NO_SPLIT = np.zeros(1, SPLIT)
_NO_SPLIT[0] = (-1, 0, 0, False, NO_CANDIDATE)
# By verdict, its rank in `choose_splits`.
_RANKS = np.arange(256)
_RANKS[CONSTRAINT] = MIN_CHILD_WEIGHT


class Offers:
    """share : the features that this worker searches"""

    def __init__(self, batch: Batch, share: range, collective: Collective) -> None:
        self._batch, self._share, self._collective = batch, share, collective
        cuts, self._n_outputs = batch.nodes.cuts, batch.nodes.sums.shape[1]
        self._n_bins = np.diff(cuts.offsets)
        self._most_codes = int((self._n_bins * cuts.is_categorical).max())
        self._sums = slice(_SPLIT_WORDS, _SPLIT_WORDS + 4 * self._n_outputs)
        self._codes = slice(self._sums.stop, self._sums.stop + -(-self._most_codes // 64))
        self._no_offsets = np.zeros(cuts.n_features + 1, np.int64)

    def best_of_all(self, own: Candidates) -> Candidates:
        """Return candidates that give the choice and the shortlist of a search of all features."""
        return self._as_candidates(self._collective.allmerge(self._offers_of(own), _merge))

    def _offers_of(self, own: Candidates) -> Longs:
        """Return (nodes, places, words)."""
        batch = self._batch
        columns = self._share if batch.explains else range(own.n_columns)
        splits = own.splits[: batch.stop - batch.first, columns.start : columns.stop]
        n_places = 1 + N_BEST_CANDIDATES * batch.explains
        offers = np.zeros((len(splits), n_places, self._codes.stop), np.int64)
        offers[:, :, :_SPLIT_WORDS] = _NO_SPLIT.view(np.int64)
        if not columns:
            return offers
        chosen = _best(splits)[:, None]
        if batch.explains:
            chosen = np.hstack([chosen, _greatest_gains(splits)])
        nodes, places = np.nonzero(splits["feature"][np.arange(len(splits))[:, None], chosen] >= 0)
        found = nodes, columns.start + chosen[nodes, places]
        _splits_of(offers)[nodes, places] = own.splits[found]
        offers[nodes, places, self._sums] = own.sums[found].reshape(len(nodes), 4 * self._n_outputs)
        if self._most_codes:
            offers[nodes, places, self._codes] = self._code_bits(own, nodes, own.splits[found])
        return offers

    def _code_bits(self, own: Candidates, nodes: Longs, splits: Records) -> Longs:
        counts = splits["bin"] * self._batch.nodes.is_categorical[splits["feature"]]
        places = concatenated_ranges(own.order_offsets[splits["feature"]], counts.astype(np.int64))
        goes_right = np.zeros((len(nodes), 64 * (self._codes.stop - self._codes.start)), bool)
        offer = np.arange(len(nodes)).repeat(counts)
        goes_right[offer, own.orders[nodes[offer], places]] = True
        return np.packbits(goes_right, axis=1).view(np.int64)

    def _as_candidates(self, offers: Longs) -> Candidates:
        batch, n_nodes = self._batch, len(offers)
        nodes, places = np.nonzero(_splits_of(offers)["feature"] >= 0)
        offers = offers[nodes, places]
        splits = _splits_of(offers)
        features, bins = splits["feature"], splits["bin"]
        require_sound(((features < len(self._n_bins)) & (splits["verdict"] < MAX_DEPTH)).all())
        most_bins = self._n_bins[features] + batch.nodes.is_categorical[features]
        require_sound(((bins >= -1) & (bins < most_bins)).all())
        if batch.explains:
            joined, columns = Candidates.empty(n_nodes, batch.nodes.cuts, self._n_outputs), features
        else:
            joined, columns = self._one_column(n_nodes), np.zeros_like(features)
        joined.splits.view(np.int64).reshape(-1, _SPLIT_WORDS)[:] = _NO_SPLIT.view(np.int64)
        joined.splits[nodes, columns] = splits
        joined.sums[nodes, columns] = offers[:, self._sums].reshape(-1, 2, self._n_outputs, 2)
        if self._most_codes:
            is_listed = batch.nodes.is_categorical[features]
            self._list_codes(joined, nodes[is_listed], offers[is_listed])
        return joined

    def _one_column(self, n_nodes: int) -> Candidates:
        return Candidates(
            n_columns=1,
            splits=np.empty((n_nodes, 1), SPLIT),
            sums=np.empty((n_nodes, 1, 2, self._n_outputs, 2), np.int64),
            orders=np.empty((n_nodes, self._most_codes), np.int32),
            order_offsets=self._no_offsets,
        )

    def _list_codes(self, joined: Candidates, nodes: Longs, offers: Longs) -> None:
        features, splits = _splits_of(offers)["feature"], _splits_of(offers)
        offer, codes = np.nonzero(np.unpackbits(offers[:, self._codes].view(np.uint8), axis=1))
        counts = np.bincount(offer, minlength=len(offers))
        require_sound((counts == splits["bin"]).all())
        require_sound((codes < self._n_bins[features[offer]]).all())
        # Two offers of one feature must be the same, or their codes would be mixed.
        places = concatenated_ranges(joined.order_offsets[features], counts)
        joined.orders[nodes[offer], places] = codes
        require_sound((joined.orders[nodes[offer], places] == codes).all())


def _splits_of(offers: Longs) -> Records:
    return offers[..., :_SPLIT_WORDS].view(SPLIT)[..., 0]


def _best(splits: Records) -> Longs:
    """Return the column that `choose_splits` would take in each row."""
    ranks = _RANKS[splits["verdict"]]
    is_nearest = ranks == ranks.min(axis=1, keepdims=True)
    return np.where(is_nearest, splits["gain"], -np.inf).argmax(axis=1)


def _greatest_gains(splits: Records) -> Longs:
    """Return a few columns of each row, by falling gain. The first wins a tie."""
    losses = np.where(splits["feature"] >= 0, -splits["gain"], np.inf)
    return losses.argsort(axis=1, kind="stable")[:, :N_BEST_CANDIDATES]


def _merge(parts: list[Longs]) -> Longs:
    """The parts come in the order of their features, so the lower feature still wins a tie."""
    nodes = np.arange(len(parts[0]))[:, None]
    winners = np.concatenate([part[:, :1] for part in parts], axis=1)
    merged = winners[nodes, _best(_splits_of(winners))[:, None]]
    if parts[0].shape[1] == 1:
        return merged
    others = np.concatenate([part[:, 1:] for part in parts], axis=1)
    return np.concatenate([merged, others[nodes, _greatest_gains(_splits_of(others))]], axis=1)
