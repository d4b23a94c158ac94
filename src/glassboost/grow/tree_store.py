"""Makes a model's trees of grown nodes. Many trees share each array, which saves allocations."""

import numpy as np

from glassboost.foundation.arrays import Bools, Floats, Ints, Longs
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.kernel import inline
from glassboost.foundation.structs import Struct, array, step
from glassboost.grow.grown_trees import GrownTrees
from glassboost.grow.nodes import threshold_of
from glassboost.model.tree import Tree

_LEAST_ROOM = 4096
_FULL, _NOT_FINITE = -1, -2
LEAF_OVERFLOW = (
    "A new leaf's value is too large for float32. The margins have exploded: "
    "lower `eta`, set `max_delta_step`, or rescale the labels and weights."
)


class TreeStore(Struct):
    """The arrays from `left` to `cover` are those of `Tree`. They are filled up to `n_nodes`.

    stops : (trees, 2), where each tree of the group ends in those arrays and in `listed`
    listed : (categorical splits, 3), a node's id, and the start and stop of its `codes`
    """

    grown: GrownTrees
    n_nodes: int
    n_codes: int
    left: Ints = array(np.int32)
    right: Ints = array(np.int32)
    feature: Ints = array(np.int32)
    threshold: Floats = array(np.float32)
    default_left: Bools = array(bool)
    gain: Floats = array(np.float32)
    value: Floats = array(np.float32, 2)
    base_weight: Floats = array(np.float32, 2)
    cover: Floats = array(np.float32)
    codes: Ints = array(np.int32)
    stops: Longs = array(np.int64, 2)
    listed: Longs = array(np.int64, 2)

    def __init__(self, grown: GrownTrees) -> None:
        super().__init__(grown=grown, stops=np.empty((len(grown.tree_starts), 2), np.int64))

    def trees(self, n_trees: int) -> list[Tree]:
        """Return the group's trees."""
        while (start := _store(self)) < 0:
            if start == _NOT_FINITE:  # No model file could hold it.
                raise GlassboostError(LEAF_OVERFLOW)
            self._start_new_arrays()
        trees, first_listed, codes = [], 0, self.codes
        for stop, stop_listed in self.stops[:n_trees].tolist():
            categories = {}
            if stop_listed > first_listed:
                for node, first, last in self.listed[first_listed:stop_listed].tolist():
                    categories[node] = codes[first:last]
            own = slice(start, stop)
            tree = Tree(
                self.left[own], self.right[own], self.feature[own], self.threshold[own],
                self.default_left[own], self.gain[own], self.value[own], self.base_weight[own],
                self.cover[own], categories,
            )  # fmt: skip
            trees.append(tree)
            start, first_listed = stop, stop_listed
        return trees

    def _start_new_arrays(self) -> None:
        nodes = self.grown.nodes
        room = max(_LEAST_ROOM, 16 * self.grown.size)
        self.left, self.right, self.feature = np.empty((3, room), np.int32)
        self.threshold, self.gain, self.cover = np.empty((3, room), np.float32)
        self.value, self.base_weight = np.empty((2, room, nodes.sums.shape[1]), np.float32)
        self.default_left, self.listed = np.empty(room, bool), np.empty((room, 3), np.int64)
        self.codes = np.empty(max(4 * _LEAST_ROOM, 16 * nodes.n_codes), np.int32)
        self.n_nodes = self.n_codes = 0


@inline
def _store_values(store: TreeStore, place: int, at: int) -> bool:
    """Return whether the values are finite."""
    grown, nodes = store.grown, store.grown.nodes
    slot, n_outputs, cover, is_finite = grown.node_slots[place], nodes.sums.shape[1], 0.0, True
    node = nodes.table[slot]
    # XGBoost's `base_weights` hold `eta` at a leaf, unless that is a scalar tree's root, or
    # the method is `exact`.
    holds_eta = node.left_id < 0 and (node.parent >= 0 or n_outputs > 1) and not nodes.is_exact
    for output in range(n_outputs):
        weight = grown.node_weights[place, output]
        store.base_weight[at, output] = weight * np.float32(grown.eta) if holds_eta else weight
        store.value[at, output] = grown.node_values[place, output] if node.left_id < 0 else 0
        is_finite &= abs(store.value[at, output]) < np.inf
        cover += nodes.sums[slot, output, 1] / nodes.scales[node.tree, output, 1]
    store.cover[at] = cover
    return is_finite


@step
def _store(store: TreeStore) -> int:
    """Append the group's nodes, and return where they start."""
    grown, nodes, start, n_listed = store.grown, store.grown.nodes, store.n_nodes, 0
    if start + grown.size > len(store.left) or store.n_codes + nodes.n_codes > len(store.codes):
        return _FULL
    for place in range(grown.size):
        slot, at = grown.node_slots[place], start + place
        node, split = nodes.table[slot], nodes.splits[slot]
        if not _store_values(store, place, at):
            return _NOT_FINITE
        is_split = node.left_id >= 0
        store.left[at], store.right[at] = node.left_id, node.left_id + is_split
        store.feature[at] = split.feature if is_split else 0
        store.default_left[at] = is_split and split.default_left
        store.gain[at], store.threshold[at] = split.gain if is_split else 0, 0
        if is_split and nodes.is_categorical[split.feature]:
            listed = store.listed[n_listed]
            listed[0] = place - grown.tree_starts[node.tree]
            listed[1], listed[2] = store.n_codes, store.n_codes + split.bin
            for i in range(split.bin):
                store.codes[store.n_codes + i] = nodes.codes[nodes.code_starts[slot] + i]
            store.n_codes, n_listed = listed[2], n_listed + 1
        elif is_split:
            store.threshold[at] = threshold_of(nodes, split)
        store.stops[node.tree, 0], store.stops[node.tree, 1] = at + 1, n_listed
    store.n_nodes = start + grown.size
    return start
