"""The node records of a tree that was refreshed or pruned, rather than grown."""

from dataclasses import replace

import numpy as np

from glassboost.data.schema import Schema
from glassboost.events import node_dtype
from glassboost.foundation.arrays import Doubles, Ints, Longs
from glassboost.foundation.packed_records import PackedRecords, packed_dtype
from glassboost.grow.refresh import COUNT, HESS
from glassboost.grow.rules import ADMITTED, GAMMA, MAX_DEPTH, VERDICTS
from glassboost.model.pruning import top_down
from glassboost.model.tree import Tree

# A leaf that the updaters did not make has the stop reason "kept".
_WORDS, _KEPT = (*VERDICTS, "kept"), len(VERDICTS)
_NODE = packed_dtype(node_dtype(2))


def depths_of(tree: Tree) -> Ints:
    """Return each node's depth, and -1 for pruned nodes."""
    depths, parents = [-1] * tree.n_nodes, tree.parent.tolist()
    for node in top_down(tree).tolist():
        depths[node] = depths[parents[node]] + 1 if node else 0
    return np.array(depths, np.int32)


def with_other_defaults(tree: Tree) -> list[Tree]:
    """Return a tree for each depth of splits, in which missing values go the other way there.

    So a row ends in another leaf of that tree exactly if its value is missing at that depth.
    """
    depths = depths_of(tree)
    return [
        replace(tree, default_left=tree.default_left ^ (depths == depth))
        for depth in range(depths.max())
    ]


def node_records(
    before: Tree,
    tree: Tree,
    sums: Longs,
    missing: Longs,
    scales: Doubles,
    max_depth: int,
    schema: Schema,
) -> PackedRecords:
    """Return the records of `tree.compacted()`. A leaf that pruning made keeps its undone split.

    before : the tree with all of its splits, and their latest gains
    sums, missing : (nodes, 3), over all of a node's rows, and over those without its feature
    """
    ids, compact = tree.compact_order, tree.compacted()
    had_split, is_split, depths = before.left[ids] >= 0, compact.left >= 0, depths_of(compact)
    numbers = np.zeros(len(ids), _NODE)
    numbers["node"], numbers["parent"], numbers["depth"] = range(len(ids)), compact.parent, depths
    numbers["left"], numbers["right"] = compact.left, compact.right
    numbers["n_rows"] = sums[ids, COUNT]
    numbers["feature"] = np.where(had_split, before.feature[ids], -1)
    for name in ("threshold", "default_left", "gain"):
        numbers[name] = getattr(before, name)[ids] * had_split
    for name, children in (("left_hess", before.left), ("right_hess", before.right)):
        numbers[name] = np.where(had_split, sums[children[ids], HESS] / scales[HESS], 0)
    no_codes = np.empty(0, np.int32)
    sets = [before.categories.get(node, no_codes) for node in ids.tolist()]
    numbers["categories"] = [len(codes) for codes in sets]

    is_too_deep = (max_depth > 0) & (depths >= max_depth)
    cases = [is_split, ~had_split, is_too_deep]
    numbers["stop_reason"] = np.select(cases, [ADMITTED, _KEPT, MAX_DEPTH], GAMMA)
    largest_gamma = np.where(numbers["gain"] < 0, np.nan, numbers["gain"])
    numbers["admitted_at"] = np.select(cases, [0, 0, depths + 1], largest_gamma)
    pairs = (each[ids, :COUNT] / scales for each in (sums, missing))
    vectors = np.column_stack([*pairs, compact.base_weight, compact.value])[:, :, None]
    codes = np.concatenate(sets, dtype=np.int32)
    return PackedRecords(node_dtype(1), numbers, vectors, codes, _WORDS, schema.categories)
