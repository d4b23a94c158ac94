"""The nodes of the trees that grow side by side, as arrays.

A node's *slot* is its place in these arrays. Its *id* is its number in the finished tree. The two
differ because trees share the arrays, and because a queue may open nodes that it never keeps.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from glassboost.data.cuts import Cuts
from glassboost.foundation.arrays import Array, Bools, Doubles, Floats, Ints, Longs, Records
from glassboost.foundation.hashing import combine
from glassboost.foundation.kernel import inline, kernel
from glassboost.grow.rules import (
    CONSTRAINT,
    MAX_DEPTH,
    MIN_CHILD_WEIGHT,
    NO_CANDIDATE,
    UNBOUNDED,
    Limits,
    Rules,
    bounded_weight,
    free_weight,
)

NODE = np.dtype(
    [
        ("tree", "i8"),
        ("depth", "i8"),
        ("parent", "i8"),  # A slot, or -1.
        ("left", "i8"),  # The left child's slot, or -1. The right child follows it.
        ("left_id", "i8"),  # The left child's id once the split is kept, or -1.
        ("buffer", "i8"),  # Where the back end holds the node's histogram, or -1.
        ("n_rows", "i8"),
        ("path", "u8"),  # A hash of the turns from the root: known before the id is.
        ("lower", "f4"),  # The interval that monotone constraints leave for the weight.
        ("upper", "f4"),
    ]
)
SPLIT = np.dtype(
    [
        ("feature", "i4"),
        # Numeric: the last bin that goes left, or -1. Categorical: how many codes go right.
        ("bin", "i4"),
        ("gain", "f4"),
        ("default_left", "?"),
        ("verdict", "u1"),
    ],
    align=True,
)
# The two sums that come with a split.
LEFT, MISSING = 0, 1


@dataclass(frozen=True, eq=False)
class Candidates:
    """The best split of each feature, for a batch of nodes.

    splits : SPLIT (nodes, features)
    sums : (nodes, features, 2, outputs, 2), the LEFT and MISSING sums
    orders : (nodes, categorical bins), each feature's codes with those that go right first
    order_offsets : (features,), where a categorical feature starts in `orders`

    If nothing is to be explained, the axis of features may hold only each node's best.
    """

    splits: Records
    sums: Longs
    orders: Ints
    order_offsets: Longs

    def column(self, feature: Any) -> Any:
        """Return where a feature, or each of an array of them, is on the axis of features."""
        return feature * (self.splits.shape[1] > 1)

    def right_codes(self, index: int, feature: int) -> Ints:
        start, count = self.order_offsets[feature], self.splits["bin"][index, self.column(feature)]
        return np.sort(self.orders[index, start : start + count])


class Nodes:
    """Slots 0 to `n_trees - 1` are the roots.

    scales : (trees, outputs, 2), what gradients and hessians were multiplied by
    sums : (slots, outputs, 2), fixed point
    splits, split_sums : each node's best split, kept or refused
    is_open_ended : whether a split of missing from present values puts no limit on the latter
    """

    def __init__(self, scales: Doubles, cuts: Cuts, is_open_ended: bool = True) -> None:
        self.scales, self.cuts, self.is_open_ended = scales, cuts, is_open_ended
        self.n_trees, n_outputs, _ = scales.shape
        self.size = self.n_trees
        capacity = 128 * self.n_trees
        self.table = np.zeros(capacity, NODE)
        self.sums = np.zeros((capacity, n_outputs, 2), np.int64)
        self.splits = np.zeros(capacity, SPLIT)
        self.split_sums = np.zeros((capacity, 2, n_outputs, 2), np.int64)
        # The codes that categorical splits send right: `bin` of them, from a node's start on.
        self._codes, self._n_codes = np.empty(0, np.int32), 0
        self._code_starts = np.zeros(capacity, np.int64)
        self.roots = np.arange(self.n_trees)
        self.table[: self.size] = (0, 0, -1, -1, -1, -1, 0, 0, -UNBOUNDED, UNBOUNDED)
        self.table["tree"][: self.size] = self.roots

    def choose(self, batch: Longs, candidates: Candidates) -> None:
        """Note each node's best candidate or, if none is admitted, the one that came nearest."""
        _choose(batch, candidates.splits, candidates.sums, self.splits, self.split_sums)
        if candidates.orders.size:
            self._reserve_codes(candidates.orders.size)
            self._n_codes = _keep_codes(
                batch, self.splits, self.cuts.is_categorical, candidates.orders,
                candidates.order_offsets, self._codes, self._n_codes, self._code_starts,
            )  # fmt: skip

    def thresholds_of(self, splits: Records) -> Floats:
        """Return the value below which a row goes left; 0 where the split is not numeric."""
        cuts, features = self.cuts, splits["feature"]
        by_slot = cuts.open_thresholds if self.is_open_ended else cuts.thresholds
        is_numeric = (features >= 0) & ~cuts.is_categorical[features]
        slots = np.where(is_numeric, cuts.slot_offsets[features] + splits["bin"] + 1, 0)
        return np.where(is_numeric, by_slot[slots], 0)

    def right_codes(self, slot: int) -> Ints:
        start = self._code_starts[slot]
        return np.sort(self._codes[start : start + self.splits["bin"][slot]])

    def set_right_codes(self, slot: int, codes: Ints) -> None:
        self._reserve_codes(len(codes))
        start, self._n_codes = self._n_codes, self._n_codes + len(codes)
        self._codes[start : self._n_codes] = codes
        self._code_starts[slot], self.splits["bin"][slot] = start, len(codes)

    def open(self, batch: Longs, rules: Rules, monotone: Longs) -> Longs:
        """Give each node two children by its best split. Return their slots, shape (nodes, 2)."""
        first, self.size = self.size, self.size + 2 * len(batch)
        if self.size > len(self.table):
            self.table, self.sums, self.splits, self.split_sums, self._code_starts = (
                extended(array, 2 * self.size)
                for array in (
                    self.table,
                    self.sums,
                    self.splits,
                    self.split_sums,
                    self._code_starts,
                )
            )
        arrays = (self.table, self.sums, self.splits, self.split_sums, self.scales)
        _open(batch, first, *arrays, rules, monotone)
        return np.arange(first, self.size).reshape(-1, 2)

    def routes(self, batch: Longs) -> Bools:
        """Return (nodes, codes): whether a row goes left, given its code in the split's feature."""
        features, offsets = self.splits["feature"][batch], self.cuts.offsets
        goes_left = np.empty(
            (len(batch), (offsets[1:][features] - offsets[features]).max() + 1), bool
        )
        _route(
            batch, self.splits, offsets, self.cuts.is_categorical, self._codes, self._code_starts,
            goes_left,
        )  # fmt: skip
        return goes_left

    def ids(self, slots: Longs) -> Longs:
        """Return each node's id, or -1 where its parent's split is not kept."""
        parents = self.table["parent"][slots]
        left_ids = self.table["left_id"][parents]
        ids = np.where(left_ids < 0, -1, left_ids + slots - self.table["left"][parents])
        return np.where(parents < 0, 0, ids)

    def weights(self, slots: Longs, rules: Rules) -> Doubles:
        """Return (nodes, outputs): the Newton steps, before `eta`."""
        weights = np.empty((len(slots), self.sums.shape[1]))
        _weigh(slots, self.table, self.sums, self.scales, rules, weights)
        return weights

    def _reserve_codes(self, count: int) -> None:
        if self._n_codes + count > len(self._codes):
            self._codes = extended(self._codes[: self._n_codes], 2 * (self._n_codes + count))


def extended(array: Array, length: int) -> Array:
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


@inline
def _rank(verdict: int) -> int:
    """Order verdicts by how near they come to a split. The two limits on a child are equals."""
    return MIN_CHILD_WEIGHT if verdict == CONSTRAINT else verdict


@kernel
def _choose(
    batch: Longs, candidates: Records, candidate_sums: Longs, splits: Records, split_sums: Longs
) -> None:
    for index in range(len(batch)):
        best, best_rank, best_gain = -1, NO_CANDIDATE, np.float32(np.inf)
        for feature in range(candidates.shape[1]):
            rank, gain = _rank(candidates[index, feature].verdict), candidates[index, feature].gain
            # Strictly greater, so that the lowest feature wins a tie.
            if rank < best_rank or (rank == best_rank and gain > best_gain):
                best, best_rank, best_gain = feature, rank, gain
        slot = batch[index]
        if best < 0:
            splits[slot].feature, splits[slot].verdict = -1, NO_CANDIDATE
            continue
        splits[slot] = candidates[index, best]
        for output in range(split_sums.shape[2]):
            for part in range(2):
                split_sums[slot, part, output, 0] = candidate_sums[index, best, part, output, 0]
                split_sums[slot, part, output, 1] = candidate_sums[index, best, part, output, 1]


@kernel
def _keep_codes(
    batch: Longs,
    splits: Records,
    is_categorical: Bools,
    orders: Ints,
    order_offsets: Longs,
    codes: Ints,
    n_codes: int,
    starts: Longs,
) -> int:
    for index in range(len(batch)):
        split = splits[batch[index]]
        if split.feature >= 0 and is_categorical[split.feature]:
            starts[batch[index]] = n_codes
            for i in range(split.bin):
                codes[n_codes + i] = orders[index, order_offsets[split.feature] + i]
            n_codes += split.bin
    return n_codes


@kernel
def _route(
    batch: Longs,
    splits: Records,
    offsets: Longs,
    is_categorical: Bools,
    codes: Ints,
    starts: Longs,
    goes_left: Bools,
) -> None:
    for index in range(len(batch)):
        split, routes = splits[batch[index]], goes_left[index]
        is_listed, last_left = is_categorical[split.feature], split.bin
        for code in range(len(routes)):
            routes[code] = is_listed | (code <= last_left)
        for i in range(split.bin if is_listed else 0):
            routes[codes[starts[batch[index]] + i]] = False
        routes[offsets[split.feature + 1] - offsets[split.feature]] = split.default_left


@inline
def _weight(sums: Longs, scales: Doubles, limits: Limits, rules: Rules) -> np.float32:
    return bounded_weight(sums[0, 0] / scales[0, 0], sums[0, 1] / scales[0, 1], limits, rules)


@kernel
def _open(
    batch: Longs,
    first: int,
    table: Records,
    sums: Longs,
    splits: Records,
    split_sums: Longs,
    scales: Doubles,
    rules: Rules,
    monotone: Longs,
) -> None:
    for index in range(len(batch)):
        slot, left = batch[index], first + 2 * index
        parent = table[slot]
        for side in range(2):
            table[left + side] = parent
            child = table[left + side]
            child.parent, child.depth = slot, parent.depth + 1
            child.left_id, child.buffer, child.path = -1, -1, combine(parent.path, side)
            # Until it is evaluated, which only the depth limit prevents.
            splits[left + side].feature, splits[left + side].verdict = -1, MAX_DEPTH
        parent.left = left
        for output in range(sums.shape[1]):
            for half in range(2):
                sums[left, output, half] = split_sums[slot, LEFT, output, half]
                sums[left + 1, output, half] = sums[slot, output, half] - sums[left, output, half]

        direction = monotone[splits[slot].feature]
        if direction:
            limits = Limits(rules.min_child_weight, parent.lower, parent.upper, direction)
            middle = (
                _weight(sums[left], scales[parent.tree], limits, rules)
                + _weight(sums[left + 1], scales[parent.tree], limits, rules)
            ) / np.float32(2)
            table[left + (direction < 0)].upper = middle
            table[left + (direction > 0)].lower = middle


@kernel
def _weigh(
    slots: Longs, table: Records, sums: Longs, scales: Doubles, rules: Rules, out: Doubles
) -> None:
    for index in range(len(slots)):
        slot = slots[index]
        node = table[slot]
        for output in range(sums.shape[1]):
            grad = sums[slot, output, 0] / scales[node.tree, output, 0]
            hess = sums[slot, output, 1] / scales[node.tree, output, 1]
            weight = free_weight(grad, hess, rules.min_child_weight, rules)
            out[index, output] = min(max(weight, node.lower), node.upper)
