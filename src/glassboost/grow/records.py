"""The tree builder's fixed-point state, put into the records that listeners read."""

from typing import Any

import numpy as np

from glassboost.data.schema import Schema
from glassboost.events import CANDIDATE, RANKED_CANDIDATE, node_dtype
from glassboost.foundation.arrays import Doubles, Ints, Longs, Record, Records
from glassboost.foundation.intrinsics import bits_of_float, float_of_bits
from glassboost.foundation.kernel import inline, subroutine
from glassboost.foundation.packed_records import PackedRecords, packed_dtype
from glassboost.foundation.params import Params
from glassboost.foundation.structs import Struct, array, step
from glassboost.grow import rules
from glassboost.grow.grown_trees import GrownTrees
from glassboost.grow.nodes import LEFT, MISSING, id_of, threshold_of
from glassboost.grow.shortlist import N_BEST_CANDIDATES, Shortlist

_NODE = packed_dtype(node_dtype(2))
_CANDIDATE = packed_dtype(RANKED_CANDIDATE)
# A node's fields that have a value for each output.
_GRAD, _HESS, _MISSING_GRAD, _MISSING_HESS, _WEIGHT, _LEAF_VALUE = _VECTORS = range(6)
_NO_VECTORS = np.empty((0, 0, 0))


class RecordPacker(Struct):
    """Packs the records of the trees that are growing or have just grown.

    The arrays are scratch, of which each result takes a copy.

    n_codes : how many of `codes` have been written
    n_waiting : how many of a tree's leaves `max_leaves` stopped
    """

    grown: GrownTrees
    shortlist: Shortlist
    n_codes: int
    n_waiting: int
    nodes: Records = array(_NODE)
    vectors: Doubles = array(np.float64, 3)
    candidates: Records = array(_CANDIDATE)
    codes: Ints = array(np.int32)

    def __init__(self, grown: GrownTrees, shortlist: Shortlist, schema: Schema) -> None:
        super().__init__(grown=grown, shortlist=shortlist)
        self._category_names, self._n_outputs = schema.categories, grown.nodes.sums.shape[1]
        self._allocate(0, 0)

    def tree(self, tree: int, params: Params) -> PackedRecords:
        """Return the record of each node of a finished tree, by id."""
        self._reserve(self.grown.size, self.grown.nodes.n_codes)
        count = _pack_tree(self, tree)
        if self.n_waiting:
            _rank_waiting(self.nodes[:count], params)
        dtype = node_dtype(self._n_outputs)
        return self._packed(dtype, self.nodes[:count], self.vectors[:count].copy())

    def best_candidates(self, tree: int) -> PackedRecords:
        """Return the shortlist of each node of a finished tree."""
        self._reserve(self.grown.size, self.grown.nodes.n_codes)
        return self._packed(RANKED_CANDIDATE, self.candidates[: _pack_shortlist(self, tree)])

    def split_candidates(self, index: int) -> PackedRecords:
        """Return the best split of each feature, for a node of the batch that was evaluated."""
        found = self.shortlist.choice.batch.candidates
        self._reserve(found.n_columns, found.orders.shape[1])
        numbers = self.candidates[: _pack_features(self, index)]
        numbers["feature"] = np.arange(len(numbers))
        codes = self.codes[: self.n_codes]
        codes[:] = codes[np.lexsort((codes, numbers["feature"].repeat(numbers["categories"])))]
        return self._packed(CANDIDATE, numbers)

    def _packed(
        self, dtype: np.dtype[Any], numbers: Records, vectors: Doubles = _NO_VECTORS
    ) -> PackedRecords:
        codes = self.codes[: self.n_codes].copy()
        numbers = np.frombuffer(numbers.tobytes(), numbers.dtype)  # `copy` goes field by field.
        return PackedRecords(dtype, numbers, vectors, codes, rules.VERDICTS, self._category_names)

    def _reserve(self, n_nodes: int, n_codes: int) -> None:
        if n_nodes > len(self.nodes) or n_codes > len(self.codes):
            self._allocate(max(2 * n_nodes, len(self.nodes)), max(2 * n_codes, len(self.codes)))

    def _allocate(self, n_nodes: int, n_codes: int) -> None:
        self.nodes = np.empty(n_nodes, _NODE)
        self.vectors = np.empty((n_nodes, len(_VECTORS), self._n_outputs))
        self.candidates = np.empty(n_nodes * N_BEST_CANDIDATES, _CANDIDATE)
        self.codes = np.empty(n_codes, np.int32)


def _rank_waiting(nodes: Records, params: Params) -> None:
    """Each leaf that `max_leaves` stopped needs one more leaf than the one before it in line."""
    waiting = np.flatnonzero(nodes["stop_reason"] == rules.MAX_LEAVES)
    if params.grow_policy == "lossguide":
        waiting = waiting[np.argsort(-nodes["gain"][waiting], kind="stable")]
    nodes["admitted_at"][waiting] = params.max_leaves + 1 + np.arange(len(waiting))


@subroutine
def _pack_split(
    packer: RecordPacker, slot: int, split: Record, left: Longs, codes: Ints, out: Record
) -> float:
    """Write the fields that nodes and candidates share. Return the least hessian sum of a side.

    left : (outputs, 2), the sums of the left side
    codes : if the split is categorical, those that go right come first
    """
    nodes, feature = packer.grown.nodes, split.feature
    out.feature, out.gain, out.default_left = feature, split.gain, split.default_left
    out.threshold = out.left_hess = out.right_hess = out.categories = 0
    if feature < 0:
        return 0.0
    if nodes.is_categorical[feature]:
        for i in range(split.bin):
            packer.codes[packer.n_codes + i] = codes[i]
        out.categories = split.bin
        packer.n_codes += split.bin
    else:
        out.threshold = threshold_of(nodes, split)
    lightest = np.inf
    for output in range(len(left)):
        scale = nodes.scales[nodes.table[slot].tree, output, 1]
        left_hess = left[output, 1] / scale
        right_hess = (nodes.sums[slot, output, 1] - left[output, 1]) / scale
        out.left_hess += left_hess
        out.right_hess += right_hess
        lightest = min(lightest, left_hess, right_hess)
    return lightest


@inline
def _rounded_down(value: float) -> np.float32:
    """Parameters are rounded to float32, which must not lift one above what it is to admit."""
    rounded = np.float32(value)
    if rounded <= value:
        return rounded
    return float_of_bits(np.uint32(bits_of_float(rounded) + (-1 if value > 0 else 1)))


@inline
def _pack_vectors(grown: GrownTrees, at: int, is_leaf: bool, out: Doubles) -> None:
    nodes, slot = grown.nodes, grown.node_slots[at]
    missing = nodes.split_sums[slot, MISSING]
    for output in range(out.shape[1]):
        for half in range(2):
            scale = nodes.scales[nodes.table[slot].tree, output, half]
            out[_GRAD + half, output] = nodes.sums[slot, output, half] / scale
            out[_MISSING_GRAD + half, output] = missing[output, half] / scale
        out[_WEIGHT, output] = grown.node_weights[at, output]
        out[_LEAF_VALUE, output] = grown.node_values[at, output] if is_leaf else 0


@step
def _pack_tree(packer: RecordPacker, tree: int) -> int:
    grown, nodes, shortlist = packer.grown, packer.grown.nodes, packer.shortlist
    first, stop = grown.tree_starts[tree], grown.tree_starts[tree + 1]
    packer.n_codes = packer.n_waiting = 0
    for node_id in range(stop - first):
        slot, out = grown.node_slots[first + node_id], packer.nodes[node_id]
        node, split = nodes.table[slot], nodes.splits[slot]
        is_leaf = node.left_id < 0
        out.node, out.parent = node_id, id_of(nodes, node.parent) if node_id else -1
        out.left, out.right = node.left_id, -1 if is_leaf else node.left_id + 1
        out.depth, out.n_rows = node.depth, node.n_rows
        out.n_undrawn = shortlist.undrawn[slot, 0] if shortlist.notes_draws else 0
        out.undrawn_digest = shortlist.undrawn[slot, 1] if shortlist.notes_draws else 0
        _pack_vectors(grown, first + node_id, is_leaf, packer.vectors[node_id])
        left, codes = nodes.split_sums[slot, LEFT], nodes.codes[nodes.code_starts[slot] :]
        lightest = _pack_split(packer, slot, split, left, codes, out)

        out.stop_reason, out.admitted_at = split.verdict, 0
        if is_leaf and split.verdict == rules.ADMITTED:
            out.stop_reason = rules.MAX_LEAVES
        packer.n_waiting += out.stop_reason == rules.MAX_LEAVES
        if split.verdict == rules.GAMMA:
            out.admitted_at = split.gain
        elif split.verdict == rules.MIN_CHILD_WEIGHT:
            out.admitted_at = _rounded_down(lightest)
        elif split.verdict == rules.MAX_DEPTH:
            out.admitted_at = node.depth + 1
    return stop - first


@step
def _pack_shortlist(packer: RecordPacker, tree: int) -> int:
    grown, shortlist = packer.grown, packer.shortlist
    first, stop = grown.tree_starts[tree], grown.tree_starts[tree + 1]
    packer.n_codes = count = 0
    for node_id in range(stop - first):
        slot = grown.node_slots[first + node_id]
        for place in range(N_BEST_CANDIDATES):
            split = shortlist.splits[slot, place]
            if split.feature >= 0:
                out, codes = packer.candidates[count], grown.nodes.codes
                out.node, out.place, out.rejected_by = node_id, place, split.verdict
                left, start = shortlist.left_sums[slot, place], shortlist.code_starts[slot, place]
                _pack_split(packer, slot, split, left, codes[start:], out)
                count += 1
    return count


@step
def _pack_features(packer: RecordPacker, index: int) -> int:
    batch = packer.shortlist.choice.batch
    found, packer.n_codes = batch.candidates, 0
    for feature in range(found.n_columns):
        split, out = found.splits[index, feature], packer.candidates[feature]
        left, start = found.sums[index, feature, LEFT], found.order_offsets[feature]
        _pack_split(packer, batch.first + index, split, left, found.orders[index, start:], out)
        out.rejected_by = split.verdict
    return found.n_columns
