"""The nodes of the trees that grow side by side, as arrays.

A node's *slot* is its place in these arrays. Its *id* is its number in the finished tree. The two
differ because trees share the arrays, and because a queue may open nodes that it never keeps.
"""

from typing import Any

import numpy as np

from glassboost.data.blocks import offsets_of
from glassboost.data.cuts import Cuts
from glassboost.foundation.arrays import Array, Bools, Doubles, Floats, Ints, Longs, Record, Records
from glassboost.foundation.intrinsics import float_of_bits, unsigned
from glassboost.foundation.kernel import inline
from glassboost.foundation.structs import Struct, array, step
from glassboost.grow.rules import Rules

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
        # With `exact`, which has no bins: the bits of the threshold.
        ("bin", "i4"),
        ("gain", "f4"),
        ("default_left", "?"),
        ("verdict", "u1"),
    ],
    align=True,
)
# The two sums that come with a split.
LEFT, MISSING = 0, 1


class Candidates(Struct):
    """The best splits of a batch of nodes, in `n_columns` columns.

    If refusals are explained, a column is a feature. Otherwise it is the best admitted split of
    some consecutive features, and the columns are in the order of their features.

    sums : (nodes, columns, 2, outputs, 2), the LEFT and MISSING sums
    orders : (nodes, categorical bins), where a feature's codes that go right come first
    order_offsets : (features,), where a categorical feature starts in `orders`
    """

    n_columns: int
    splits: Records = array(SPLIT, 2)
    sums: Longs = array(np.int64, 5, (2,))
    orders: Ints = array(np.int32, 2)
    order_offsets: Longs = array(np.int64)

    @classmethod
    def empty(cls, n_nodes: int, cuts: Cuts, n_outputs: int) -> "Candidates":
        shape = (n_nodes, cuts.n_features)
        order_offsets = offsets_of(np.diff(cuts.offsets) * cuts.is_categorical)
        return cls(
            n_columns=cuts.n_features,
            splits=np.empty(shape, SPLIT),
            sums=np.empty((*shape, 2, n_outputs, 2), np.int64),
            orders=np.empty((n_nodes, order_offsets[-1]), np.int32),
            order_offsets=order_offsets,
        )


class Nodes(Struct):
    """Slots 0 to `n_trees - 1` are the roots. The next group of trees overwrites the arrays.

    scales : (trees, outputs, 2), what gradients and hessians were multiplied by
    sums : (slots, outputs, 2), fixed point
    splits, split_sums : each node's best split, kept or refused
    codes : those that categorical splits send right: `bin` of them from a start on, ascending
    is_open_ended : whether a split of missing from present values puts no limit on the latter
    bounds : (slots, outputs, 2), a vector node's `lower` and `upper` for each output
    bounds_vectors : whether the trees have vector leaves and monotone constraints. Else `bounds`
        is not used.
    thresholds : by histogram slot, see `Cuts.thresholds`
    """

    size: int
    n_trees: int
    n_codes: int
    is_open_ended: bool
    is_exact: bool
    bounds_vectors: bool
    rules: Rules
    scales: Doubles = array(np.float64, 3, (2,))
    table: Records = array(NODE)
    sums: Longs = array(np.int64, 3, (2,))
    splits: Records = array(SPLIT)
    split_sums: Longs = array(np.int64, 4, (2,))
    codes: Ints = array(np.int32)
    code_starts: Longs = array(np.int64)
    bin_offsets: Longs = array(np.int64)
    is_categorical: Bools = array(bool)
    thresholds: Floats = array(np.float32)
    monotone: Longs = array(np.int64)
    bounds: Floats = array(np.float32, 3, (2,))

    def __init__(self, cuts: Cuts, n_outputs: int) -> None:
        super().__init__(
            table=np.empty(0, NODE),
            sums=np.empty((0, n_outputs, 2), np.int64),
            splits=np.empty(0, SPLIT),
            split_sums=np.empty((0, 2, n_outputs, 2), np.int64),
            codes=np.empty(0, np.int32),
            code_starts=np.empty(0, np.int64),
            bin_offsets=cuts.offsets,
            is_categorical=cuts.is_categorical,
            monotone=np.zeros(cuts.n_features, np.int64),
            bounds=np.empty((0, n_outputs, 2), np.float32),
        )
        self.cuts = cuts

    @property
    def roots(self) -> Longs:
        return np.arange(self.n_trees)

    def constrain(self, directions: tuple[int, ...]) -> None:
        """Set the monotone constraints of the first features."""
        self.monotone[:] = 0
        self.monotone[: len(directions)] = directions
        self.bounds_vectors = any(directions) and self.sums.shape[1] > 1

    def bounds_of(self, slots: Longs, output: int) -> tuple[Floats, Floats]:
        """Return the least and the greatest weight that one output of each node may have."""
        if self.bounds_vectors:
            return self.bounds[slots, output, 0], self.bounds[slots, output, 1]
        return self.table["lower"][slots], self.table["upper"][slots]

    def reserve(self, n_slots: int) -> None:
        for name in ("table", "sums", "splits", "split_sums", "code_starts", "bounds"):
            setattr(self, name, extended(getattr(self, name), n_slots))

    def reserve_codes(self, count: int) -> None:
        """Make room for `count` more."""
        if self.n_codes + count > len(self.codes):
            self.codes = extended(self.codes, 2 * (self.n_codes + count))

    def routes(self, slots: Longs) -> Bools:
        """Return (nodes, codes): whether a row goes left, given its code in the split's feature."""
        features, offsets = self.splits["feature"][slots], self.cuts.offsets
        n_codes = (offsets[1:][features] - offsets[features]).max() + 1
        goes_left = np.empty((len(slots), n_codes), bool)
        _route(_Routes(nodes=self, slots=slots, goes_left=goes_left))
        return goes_left

    def ids(self, slots: Longs) -> Longs:
        """Return each node's id, or -1 where its parent's split is not kept."""
        parents = self.table["parent"][slots]
        left_ids = self.table["left_id"][parents]
        ids = np.where(left_ids < 0, -1, left_ids + slots - self.table["left"][parents])
        return np.where(parents < 0, 0, ids)


def extended(array: Array, length: int) -> Array:
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


@inline
def id_of(nodes: Nodes, slot: int) -> int:
    """Do what `Nodes.ids` does."""
    if slot < nodes.n_trees:
        return 0
    parent = nodes.table[nodes.table[slot].parent]
    return parent.left_id + slot - parent.left if parent.left_id >= 0 else -1


@inline
def threshold_of(nodes: Nodes, split: Record) -> np.float32:
    """Return a numeric split's threshold."""
    if nodes.is_exact:
        return float_of_bits(np.uint32(split.bin))
    return nodes.thresholds[nodes.bin_offsets[split.feature] + split.feature + split.bin + 1]


@inline
def write_routes(nodes: Nodes, slot: int, goes_left: Any) -> None:
    """Say for each code of the split's feature, and then for missing, whether it goes left."""
    split = nodes.splits[slot]
    is_listed, last_left = nodes.is_categorical[split.feature], split.bin
    n_bins = nodes.bin_offsets[split.feature + 1] - nodes.bin_offsets[split.feature]
    for code in range(n_bins):
        goes_left[code] = is_listed | (code <= last_left)
    for i in range(split.bin if is_listed else 0):
        goes_left[unsigned(nodes.codes[nodes.code_starts[slot] + i])] = False
    goes_left[n_bins] = split.default_left


class _Routes(Struct):
    nodes: Nodes
    slots: Longs = array(np.int64)
    goes_left: Bools = array(bool, 2)


@step
def _route(routes: _Routes) -> int:
    for index in range(len(routes.slots)):
        write_routes(routes.nodes, routes.slots[index], routes.goes_left[index])
    return 0
