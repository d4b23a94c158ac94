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
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from glassboost.data.blocks import Block, SparseBlock
from glassboost.foundation.arrays import Array, Bools, Floats, Ints, Longs, Records
from glassboost.foundation.errors import GlassboostError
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


class FlatForest(NamedTuple):
    """All but `trees`, `bits` and `values` are indexed by a node's place in the forest.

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
        self._stores = [_Store(kind) for kind in kinds]
        self._stores[3].append(np.zeros(1, np.uint8))  # The empty set of numeric nodes and leaves.
        self.flat = FlatForest(*(store.filled for store in self._stores))
        self._lock = threading.Lock()

    def agrees_with(self, model: Model, tree_range: range) -> bool:
        held = slice(tree_range.start, min(tree_range.stop, len(self.sources)))
        return (
            (self.n_columns, self.n_outputs) == (model.schema.n_columns, model.n_outputs)
            and self.sources[held] == model.trees[held]
            and self.outputs[held] == model.tree_outputs[held]
        )

    def catch_up(self, model: Model, n_trees: int) -> None:
        with self._lock:
            new = slice(len(self.sources), n_trees)
            trees, outputs = model.trees[new], model.tree_outputs[new]
            if not trees:
                return
            part = _flatten(trees, outputs, self.flat, self.n_columns, self.n_outputs)
            if len(self.slots):
                self._number_columns(part.nodes)
            for store, array in zip(self._stores, part, strict=True):
                store.append(array)
            self.flat = FlatForest(*(store.filled for store in self._stores))
            self.outputs += outputs
            self.sources += trees  # Last, since other threads take it to mean that all is ready.

    def _number_columns(self, nodes: Records) -> None:
        columns = np.unique(nodes["column"])
        new = columns[self.slots[columns] == 0]
        self.slots[new] = len(self.columns) + np.arange(len(new))
        self.columns = np.concatenate([self.columns, new])
        nodes["column"] = self.slots[nodes["column"]]


_FORESTS: tuple["WeakKeyDictionary[Model, Forest]", ...] = WeakKeyDictionary(), WeakKeyDictionary()


def forest_for(model: Model, block: Block, tree_range: range) -> Forest:
    """Return the model's cached forest, having checked that a kernel can run `block` through it."""
    if tree_range.step != 1 or not 0 <= tree_range.start <= tree_range.stop <= len(model.trees):
        raise GlassboostError(f"{tree_range} is not a run of the {len(model.trees)} trees.")
    sparse = isinstance(block, SparseBlock)
    n_columns = model.schema.n_columns
    if block.n_columns < n_columns and not sparse:
        raise GlassboostError(
            f"The model expects {n_columns} features, but the data has {block.n_columns}."
        )
    forest = _FORESTS[sparse].get(model)
    if forest is None or not forest.agrees_with(model, tree_range):
        forest = _FORESTS[sparse][model] = Forest(model, sparse)
    if len(forest.sources) < tree_range.stop:
        forest.catch_up(model, tree_range.stop)
    return forest


class _Store:
    """An append-only array. Views that it has returned never change."""

    def __init__(self, dtype: Any) -> None:
        self._room = self.filled = np.empty(0, dtype)

    def append(self, items: Array) -> None:
        start, stop = len(self.filled), len(self.filled) + len(items)
        if stop > len(self._room):
            self._room = np.empty(max(stop, 2 * start), self._room.dtype)
            self._room[:start] = self.filled
        self._room[start:stop] = items
        self.filled = self._room[:stop]


def _flatten(
    trees: Sequence[Tree], outputs: Sequence[int], before: FlatForest, n_columns: int, width: int
) -> FlatForest:
    """Lay out `trees`, all at once, to follow those in `before`."""

    def joined(name: str) -> Array:
        return np.concatenate([getattr(tree, name) for tree in trees])

    sizes = np.array([tree.n_nodes for tree in trees])
    starts = np.cumsum(sizes) - sizes
    owner = np.repeat(np.arange(len(trees)), sizes)
    left, right, feature = joined("left"), joined("right"), joined("feature")
    is_split, missing_left = left >= 0, joined("default_left").astype(bool)
    widths = np.array([tree.n_outputs for tree in trees])
    stray = (np.maximum(left, right) >= sizes[owner]) | (right < 0)
    stray |= (feature < 0) | (feature >= n_columns)
    if (stray & is_split).any() or min(outputs) < 0 or (widths + outputs).max() > width:
        raise GlassboostError("A tree names a node, feature or output that the model lacks.")

    children = np.where(missing_left, [left, right], [right, left]).T + starts[owner, None]
    order, depths = _breadth_first(starts, children, is_split, owner)
    place = np.zeros(len(left), np.int64)
    place[order] = len(before.nodes) + np.arange(len(order))
    threshold = joined("threshold").astype(np.float32)
    with np.errstate(over="ignore", under="ignore"):
        bound = np.where(missing_left, threshold, np.nextafter(-threshold, np.float32(np.inf)))
    code_sets, bits = _code_sets(trees, starts, missing_left, len(before.bits))

    nodes = np.empty(len(left), NODE)
    nodes["column"] = np.where(is_split, feature, 0)
    nodes["first_child"] = place[np.where(is_split, children[:, 0], np.arange(len(left)))]
    nodes["sign"] = np.where(missing_left, 1, -1)
    nodes["bound"] = np.where(is_split & (code_sets["n_codes"] == 0), bound, np.nan)

    ids = (order - starts[owner[order]]).astype(np.int32)
    roots = place[starts] - len(before.nodes)
    runs = zip(trees, roots.tolist(), [*roots[1:].tolist(), len(ids)], strict=True)
    values = [tree.weighted_value[ids[start:stop]].ravel() for tree, start, stop in runs]
    headers = np.empty(len(trees), TREE)
    headers["root"], headers["depth"] = place[starts], depths
    headers["n_nodes"] = np.diff(roots, append=len(ids))
    headers["output"], headers["width"] = outputs, widths
    headers["first_value"] = np.cumsum([len(before.values), *map(len, values[:-1])])
    headers["has_categories"] = [bool(tree.categories) for tree in trees]
    cover = joined("cover")[order]
    return FlatForest(
        headers, nodes[order], code_sets[order], bits, np.concatenate(values), ids, cover
    )


def _breadth_first(
    roots: Longs, children: Longs, is_split: Bools, owner: Longs
) -> tuple[Longs, Longs]:
    """Return the reachable nodes, by tree and then by level, and each tree's depth."""
    levels, depths, n_reached = [roots], np.zeros(len(roots), np.int64), len(roots)
    while len(splits := levels[-1][is_split[levels[-1]]]):
        depths[owner[splits]] = len(levels)
        levels.append(children[splits].ravel())
        n_reached += 2 * len(splits)
        if n_reached > len(owner):
            raise GlassboostError("A tree has a cycle.")
    order = np.concatenate(levels)
    return order[np.argsort(owner[order], kind="stable")], depths


def _code_sets(
    trees: Sequence[Tree], starts: Longs, missing_left: Bools, first_byte: int
) -> tuple[Records, Array]:
    code_sets = np.zeros(len(missing_left), CODE_SET)
    sets = [codes for tree in trees for codes in tree.categories.values()]
    if not sets:
        return code_sets, np.empty(0, np.uint8)
    nodes = [s + node for s, tree in zip(starts, trees, strict=True) for node in tree.categories]
    n_codes = np.array([codes.max(initial=0) + 1 for codes in sets], np.int64)
    n_bytes = n_codes // 8 + 1
    offsets = np.cumsum(n_bytes) - n_bytes
    members = np.concatenate(sets) + np.repeat(8 * offsets, [len(codes) for codes in sets])
    bits = np.zeros(n_bytes.sum(), np.uint8)
    np.bitwise_or.at(bits, members >> 3, (1 << (members & 7)).astype(np.uint8))
    bits ^= np.repeat(np.where(missing_left[nodes], 0, 255).astype(np.uint8), n_bytes)
    code_sets["first_byte"][nodes], code_sets["n_codes"][nodes] = first_byte + offsets, n_codes
    return code_sets, bits
