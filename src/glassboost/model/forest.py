"""A model's trees in a few flat arrays, laid out so that a step down a tree needs no branch.

A node's children lie side by side, and the one that takes missing values comes first. So a row
moves to `first_child + (value * sign >= bound)`, a test that NaN fails:

    missing goes left     sign +1, bound = threshold                 children: left, right
    missing goes right    sign -1, bound = just above -threshold     children: right, left
    leaf                  bound = NaN, first_child = itself          a row stays where it is

A categorical node also has bound NaN. Its set has one bit for each code, which is 1 if the code
goes to the second child, and then one more for all other values.
"""

import threading
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from glassboost.data.blocks import Block, SparseBlock
from glassboost.foundation.arrays import Array, Bools, Floats, Ints, Longs, Records
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.intrinsics import bits_of_float, float_of_bits
from glassboost.foundation.kernel import inline, kernel
from glassboost.model.ensemble import Model
from glassboost.model.tree import Tree

NODE = np.dtype([("column", "u4"), ("first_child", "u4"), ("sign", "f4"), ("bound", "f4")], True)
CODE_SET = np.dtype([("first_byte", "u4"), ("n_codes", "u4")], align=True)
TREE = np.dtype(
    [
        ("root", "u4"),
        ("n_nodes", "u4"),
        ("depth", "i4"),
        ("output", "i4"),
        ("width", "i4"),
        ("has_categories", "i4"),
        ("first_value", "i8"),
    ],
    align=True,
)

# What the kernels return in place of a count.
_STRAY, _CYCLE = -1, -2
_FAULTS = {
    _STRAY: "A tree names a node, feature or output that the model lacks.",
    _CYCLE: "A tree has a cycle.",
}


class FlatForest(NamedTuple):
    """All but `trees`, `bits` and `values` are indexed by a node's place in the forest.

    The arrays have spare room at their ends, for more trees. What a tree has filled never changes.

    values : each tree's (nodes, width) leaf values, with dart's weight applied
    ids : the node's id in its own tree
    """

    trees: Records
    nodes: Records
    code_sets: Records
    bits: Array
    values: Floats
    ids: Ints
    cover: Floats

    def with_room(self, n_trees: int, n_nodes: int, n_bytes: int, n_values: int) -> "FlatForest":
        lengths = (n_trees, n_nodes, n_nodes, n_bytes, n_values, n_nodes, n_nodes)
        return FlatForest(*map(_at_least, self, lengths))


def _at_least(array: Array, length: int) -> Array:
    if length <= len(array):
        return array
    longer = np.zeros(max(length, 2 * len(array)), array.dtype)
    longer[: len(array)] = array
    return longer


class Forest:
    """A model's cached `FlatForest`, extended as trees are added.

    For sparse rows, the columns in use are numbered 1, 2, ...

    slots : (model columns + 1,), each column's number, or 0 for a column that no split tests
    columns : the column that has each number. Another thread may add numbers beyond these
    """

    def __init__(self, model: Model, sparse: bool) -> None:
        self.sources: list[Tree] = []
        self.outputs: list[int] = []
        self.n_columns = model.schema.n_columns
        self.n_outputs = model.n_outputs
        self.slots = np.zeros(self.n_columns + 1 if sparse else 0, np.int32)
        self.columns = np.array([self.n_columns], np.int64)
        kinds = (TREE, NODE, CODE_SET, np.uint8, np.float32, np.int32, np.float32)
        self.flat = FlatForest(*(np.zeros(1, kind) for kind in kinds))
        # The nodes, bytes and values in use. Byte 0 is the empty set of numeric nodes and leaves.
        self._used = 0, 1, 0
        self._lock = threading.Lock()

    @property
    def has_categories(self) -> bool:
        return self._used[1] > 1

    def agrees_with(self, model: Model, tree_range: range) -> bool:
        held = slice(tree_range.start, min(tree_range.stop, len(self.sources)))
        return (
            (self.n_columns, self.n_outputs) == (model.schema.n_columns, model.n_outputs)
            and self.sources[held] == model.trees[held]
            and self.outputs[held] == model.tree_outputs[held]
        )

    def catch_up(self, model: Model, n_trees: int) -> None:
        with self._lock:
            first, used = len(self.sources), self._used
            trees, outputs = model.trees[first:n_trees], model.tree_outputs[first:n_trees]
            for index, (tree, output) in enumerate(zip(trees, outputs, strict=True), first):
                used = self._add(tree, output, index, *used)
            if len(self.slots):
                self._number_columns(self.flat.nodes["column"][self._used[0] : used[0]])
            self._used = used
            self.outputs += outputs
            self.sources += trees  # Last, since other threads take it to mean that all is ready.

    def _add(
        self, tree: Tree, output: int, index: int, root: int, first_byte: int, first_value: int
    ) -> tuple[int, int, int]:
        """Lay out a tree after the nodes, bytes and values in use, and return their new counts."""
        flat, value, as_array = self.flat, tree.weighted_value, np.ascontiguousarray
        n_nodes, n_values, width = root + len(tree.left), first_value + value.size, value.shape[1]
        if index >= len(flat.trees) or n_nodes > len(flat.nodes) or n_values > len(flat.values):
            flat = self.flat = flat.with_room(index + 1, n_nodes, 0, n_values)
        if not 0 <= output <= self.n_outputs - width:
            raise GlassboostError(_FAULTS[_STRAY])
        n_reached = _lay_out(
            as_array(tree.left, np.int32), as_array(tree.right, np.int32),
            as_array(tree.feature, np.int32), as_array(tree.threshold, np.float32),
            as_array(tree.default_left, np.bool_), as_array(value, np.float32),
            as_array(tree.cover, np.float32), self.n_columns, int(output), index, root, first_value,
            flat,
        )  # fmt: skip
        if n_reached < 0:
            raise GlassboostError(_FAULTS[n_reached])
        n_bytes = self._add_sets(tree, index, first_byte) if tree.categories else first_byte
        return root + n_reached, n_bytes, first_value + n_reached * width

    def _add_sets(self, tree: Tree, index: int, first_byte: int) -> int:
        sets = list(tree.categories.values())
        heads = np.array([*tree.categories, *map(len, sets)], np.int64)
        given = heads, np.concatenate(sets, dtype=np.int32), np.empty(len(tree.left), np.int64)
        while (n_bytes := _write_sets(*given, index, first_byte, self.flat)) > len(self.flat.bits):
            self.flat = self.flat.with_room(0, 0, n_bytes, 0)
        if n_bytes < 0:
            raise GlassboostError(_FAULTS[n_bytes])
        return n_bytes

    def _number_columns(self, tested: Array) -> None:
        """Replace the columns that new nodes test with their numbers."""
        if len(new := tested[self.slots[tested] == 0]):
            new = np.unique(new)
            self.slots[new] = len(self.columns) + np.arange(len(new))
            self.columns = np.concatenate([self.columns, new])
        tested[:] = self.slots[tested]


_FORESTS: tuple["WeakKeyDictionary[Model, Forest]", ...] = WeakKeyDictionary(), WeakKeyDictionary()


def forest_for(model: Model, block: Block, tree_range: range, renumbers: bool = True) -> Forest:
    """Return the model's cached forest, having checked that a kernel can run `block` through it.

    renumbers : if not, sparse rows too get the forest whose nodes name the columns themselves
    """
    if tree_range.step != 1 or not 0 <= tree_range.start <= tree_range.stop <= len(model.trees):
        raise GlassboostError(f"{tree_range} is not a run of the {len(model.trees)} trees.")
    sparse = isinstance(block, SparseBlock)
    n_columns = model.schema.n_columns
    if block.n_columns < n_columns and not sparse:
        raise GlassboostError(
            f"The model expects {n_columns} features, but the data has {block.n_columns}."
        )
    sparse = sparse and renumbers
    forest = _FORESTS[sparse].get(model)
    if forest is None or not forest.agrees_with(model, tree_range):
        forest = _FORESTS[sparse][model] = Forest(model, sparse)
    if len(forest.sources) < tree_range.stop:
        forest.catch_up(model, tree_range.stop)
    return forest


@kernel
def _lay_out(
    left: Ints,
    right: Ints,
    feature: Ints,
    threshold: Floats,
    default_left: Bools,
    value: Floats,
    cover: Floats,
    n_columns: int,
    output: int,
    index: int,
    root: int,
    first_value: int,
    flat: FlatForest,
) -> int:
    """Write a tree's reachable nodes from place `root` on, level by level. Return their count."""
    n_nodes, width, ids = len(left), value.shape[1], flat.ids
    shortest = min(len(right), len(feature), len(threshold), len(default_left), len(value))
    if not 0 < n_nodes <= min(shortest, len(cover)):
        return _STRAY
    for node in range(n_nodes):
        has_children = 0 <= right[node] < n_nodes and left[node] < n_nodes
        if left[node] >= 0 and not (has_children and 0 <= feature[node] < n_columns):
            return _STRAY
    ids[root], place, end, level_end, depth = 0, root, root + 1, root + 1, 0
    while place < end:
        if place == level_end:
            level_end, depth = end, depth + 1
        node, out, code_set = ids[place], flat.nodes[place], flat.code_sets[place]
        out.column, out.first_child, out.bound = 0, place, np.nan
        out.sign = 1 if default_left[node] else -1
        code_set.first_byte, code_set.n_codes, flat.cover[place] = 0, 0, cover[node]
        for offset in range(width):
            flat.values[first_value + (place - root) * width + offset] = value[node, offset]
        if left[node] >= 0:
            if end + 2 > root + n_nodes:
                return _CYCLE
            out.column, out.first_child = feature[node], end
            out.bound = threshold[node] if default_left[node] else _just_above(-threshold[node])
            ids[end] = left[node] if default_left[node] else right[node]
            ids[end + 1] = right[node] if default_left[node] else left[node]
            end += 2
        place += 1
    tree = flat.trees[index]
    tree.root, tree.n_nodes, tree.depth, tree.output = root, end - root, depth, output
    tree.width, tree.has_categories, tree.first_value = width, 0, first_value
    return end - root


@inline
def _just_above(value: Any) -> Any:
    """`np.nextafter(value, inf)` of a float32."""
    bits = bits_of_float(value + np.float32(0))  # The two zeros have one successor.
    above = float_of_bits(np.uint32(bits - 1 if value < 0 else bits + 1))
    return above if value < np.inf else value


@kernel
def _write_sets(
    heads: Longs, codes: Ints, places: Longs, index: int, first_byte: int, flat: FlatForest
) -> int:
    """Give a tree's categorical nodes those of their sets that fit. Return the bytes needed.

    heads : the id of each set's node, and then each set's length
    codes : the sets, end to end
    places : scratch (the tree's nodes,)
    """
    tree, n_sets, first_code = flat.trees[index], len(heads) // 2, 0
    tree.has_categories = 1
    for node in range(len(places)):
        places[node] = -1
    for place in range(tree.root, tree.root + tree.n_nodes):
        if flat.nodes[place].first_child != place:
            places[flat.ids[place]] = place
    for at in range(n_sets):
        members, lowest, highest = codes[first_code : first_code + heads[n_sets + at]], 0, 0
        first_code += len(members)
        for code in members:
            lowest, highest = min(lowest, code), max(highest, code)
        if lowest < 0 or not 0 <= heads[at] < len(places):
            return _STRAY
        place, end = places[heads[at]], first_byte + (highest + 1) // 8 + 1
        if place >= 0 and end <= len(flat.bits):
            node, code_set = flat.nodes[place], flat.code_sets[place]
            node.bound, code_set.first_byte, code_set.n_codes = np.nan, first_byte, highest + 1
            for byte in range(first_byte, end):
                flat.bits[byte] = 0
            for code in members:
                flat.bits[first_byte + (code >> 3)] |= 1 << (code & 7)
            for byte in range(first_byte, end if node.sign < 0 else first_byte):
                flat.bits[byte] ^= 255
        first_byte = end
    return first_byte
