"""The trees of a model file, validated so that no kernel reads outside their arrays.

All trees are checked at once, with their nodes laid end to end.
"""

from itertools import pairwise

import numpy as np

from glassboost.data.blocks import concatenated_ranges, offsets_of
from glassboost.foundation.arrays import Array, Bools, Floats, Ints, Longs
from glassboost.foundation.errors import GlassboostError
from glassboost.model.fields import TableFields
from glassboost.model.table import Lists
from glassboost.model.tree import Tree

MAX_INDEX = 2**31 - 1
_N_CODES = 2**24  # The whole numbers that float32 tells apart.
_MAX_CATEGORY_BITS = 2**32  # Prediction keeps a bit for each code up to a split's largest.


def read_trees(
    tables: list[TableFields], n_columns: int, n_outputs: int, weights: Floats
) -> list[Tree]:
    """Return the trees in the order of the file, which `weights` are in too."""
    trees: list[Tree] = []
    n_bits = 0
    for nodes in [nodes for table in tables for nodes in _runs_of_one_width(table, n_outputs)]:
        trees += _read_run(nodes, n_columns, weights[len(trees) : len(trees) + len(nodes.fields)])
        n_bits += nodes.n_category_bits
    if n_bits > _MAX_CATEGORY_BITS:
        raise GlassboostError(f"{tables[0].path} has too many splits on very large category codes")
    return trees


class _Nodes:
    """The nodes of consecutive trees. Tree i has those from `offsets[i]` on.

    width : the number of values in a leaf
    base_width : that of a node's base weights, which is less after a reduced gradient
    """

    def __init__(self, fields: TableFields, width: int) -> None:
        self.fields, self.width, self.n_category_bits = fields, width, 0
        self.counts = np.array(fields.counts("num_nodes", MAX_INDEX, within="tree_param"))
        if not self.counts.all():
            sizes = fields.row(int(self.counts.argmin())).child("tree_param")
            raise sizes.error("num_nodes", "is 0, but a tree has a root")
        self.offsets, self.base_width = offsets_of(self.counts), width

    def integers(self, key: str) -> Longs:
        return self.fields.integers(key, self.counts).values

    def floats(self, key: str, width: int = 1, required: bool = True) -> Floats:
        if required or key in self.fields:
            return self.fields.floats(key, self.counts * width).values
        return np.zeros(self.offsets[-1], np.float32)

    def spread(self, by_tree: Array) -> Array:
        """Give each node its tree's value."""
        return np.repeat(by_tree, self.counts)

    def refuse_any(self, key: str, faulty: Bools, fault: str) -> None:
        """`fault` may name the tree's `{n_nodes}`."""
        if faulty.any():
            tree = int(self.offsets.searchsorted(place := faulty.argmax(), "right")) - 1
            node, fault = place - self.offsets[tree], fault.format(n_nodes=self.counts[tree])
            raise self.fields.row(tree).error(key, f"is wrong: node {node} {fault}")


def _runs_of_one_width(fields: TableFields, n_outputs: int) -> list[_Nodes]:
    widths = fields.counts("size_leaf_vector", n_outputs, default=1, within="tree_param")
    widths = [width or 1 for width in widths]
    if len(set(widths)) > 1:
        runs = fields.split_by(widths)
        return [nodes for run in runs for nodes in _runs_of_one_width(run, n_outputs)]
    if widths[0] not in (1, n_outputs):
        fault = f"is {widths[0]}, but the model has {n_outputs} outputs"
        raise fields.row(0).child("tree_param").error("size_leaf_vector", fault)
    nodes = _Nodes(fields, widths[0])
    if nodes.width > 1 and "leaf_weights" in fields:
        # A length that fits no width is refused when the weights are read.
        lengths = fields.floats("base_weights").lengths
        base_widths = np.clip(lengths // nodes.counts, 1, nodes.width)
        base_widths = np.where(lengths % nodes.counts, nodes.width, base_widths).tolist()
        if len(set(base_widths)) > 1:
            runs = fields.split_by(base_widths)
            return [nodes for run in runs for nodes in _runs_of_one_width(run, n_outputs)]
        nodes.base_width = base_widths[0]
    return [nodes]


def _read_run(nodes: _Nodes, n_columns: int, weights: Floats) -> list[Tree]:
    left, right = nodes.integers("left_children"), nodes.integers("right_children")
    if "parents" in nodes.fields:
        nodes.integers("parents")
    if nodes.width == 1:
        nodes.refuse_any("right_children", (left == -1) & (right != -1), "has only one child")
    reachable = _reachable(nodes, left, right)
    is_split, is_leaf = reachable & (left != -1), reachable & (left == -1)

    feature = nodes.integers("split_indices")
    stray = is_split & ((feature < 0) | (feature >= n_columns))
    nodes.refuse_any("split_indices", stray, f"is out of range for {n_columns} features")
    conditions = nodes.floats("split_conditions")
    categories, categorical = _categories(nodes, is_split)
    is_numeric = is_split.copy()
    is_numeric[categorical] = False
    nodes.refuse_any("split_conditions", is_numeric & np.isnan(conditions), "has no threshold")

    base_weight = nodes.floats("base_weights", nodes.base_width, required=nodes.width > 1)
    base_weight = base_weight.reshape(-1, nodes.base_width)
    value = _leaf_values(nodes, is_leaf, right, conditions, base_weight, weights)
    by_node = {  # In the order of the fields of `Tree`.
        "left": np.where(is_split, left, -1).astype(np.int32),
        "right": np.where(is_split, right, -1).astype(np.int32),
        "feature": (feature * is_split).astype(np.int32),
        "threshold": np.where(is_numeric, conditions, np.float32(0)),
        "default_left": is_split & (nodes.integers("default_left") != 0),
        "gain": nodes.floats("loss_changes", required=False),
        "value": value,
        "base_weight": base_weight,
        "cover": nodes.floats("sum_hessian", required=False),
    }
    spans = [slice(*span) for span in pairwise(nodes.offsets.tolist())]
    arrays = [[array[span] for span in spans] for array in by_node.values()]
    pruned: list[tuple[int, ...]] = [()] * len(spans)
    for tree in np.flatnonzero(np.logical_or.reduceat(~reachable, nodes.offsets[:-1])).tolist():
        pruned[tree] = tuple(np.flatnonzero(~reachable[spans[tree]]).tolist())
    return list(map(Tree, *arrays, categories, weights.tolist(), pruned))


def _reachable(nodes: _Nodes, left: Longs, right: Longs) -> Bools:
    """Check that the links form trees, and mark the nodes of those that start at a node 0."""
    is_split, sizes, roots = left != -1, nodes.spread(nodes.counts), nodes.offsets[:-1]
    for key, child in (("left_children", left), ("right_children", right)):
        stray = is_split & ((child < 0) | (child >= sizes))
        nodes.refuse_any(key, stray, "has a child out of range for {n_nodes} nodes")
    splits, own_root = np.flatnonzero(is_split), nodes.spread(roots)
    left, right = left + own_root, right + own_root
    lefts, rights = left[splits], right[splits]
    n_parents = np.bincount(np.concatenate([roots, lefts, rights]), minlength=len(left))
    nodes.refuse_any("left_children", n_parents > 1, "is reached twice, or lies on a cycle")
    if n_parents.all() and (np.minimum(lefts, rights) > splits).all():
        return np.ones(len(left), bool)  # Ids rise along every link, so all paths lead from 0.
    children = dict(zip(splits.tolist(), np.column_stack([lefts, rights]).tolist(), strict=True))

    def below(tops: Longs) -> Bools:
        found = tops.tolist()
        for node in found:
            found += children.get(node, ())
        return np.bincount(np.array(found, np.int64), minlength=len(left)) > 0

    reachable, pruned = below(roots), below(np.flatnonzero(n_parents == 0))
    nodes.refuse_any("left_children", ~reachable & ~pruned, "lies on or under a cycle")
    return reachable


def _leaf_values(
    nodes: _Nodes,
    is_leaf: Bools,
    right: Longs,
    conditions: Floats,
    base_weight: Floats,
    weights: Floats,
) -> Floats:
    if nodes.width == 1:
        key, stored = "split_conditions", conditions[:, None]
    elif "leaf_weights" not in nodes.fields:
        key, stored = "base_weights", base_weight
    else:
        key, stored = "leaf_weights", _leaf_weights(nodes, is_leaf, right)
    value = np.where(is_leaf[:, None], stored, np.float32(0))
    with np.errstate(over="ignore", invalid="ignore"):
        finite = np.isfinite(value * nodes.spread(weights)[:, None])
    nodes.refuse_any(key, ~finite.all(axis=1), "is a leaf whose value is not finite")
    return value


def _leaf_weights(nodes: _Nodes, is_leaf: Bools, right: Longs) -> Floats:
    """A leaf's right child is its row of the tree's `leaf_weights`."""
    stored, width = nodes.fields.floats("leaf_weights"), nodes.width
    if len(uneven := np.flatnonzero(stored.lengths % width)):
        fault = f"has {stored.lengths[uneven[0]]} entries, which is not a multiple of {width}"
        raise nodes.fields.row(uneven[0]).error("leaf_weights", fault)
    stray = is_leaf & ((right < 0) | (right >= nodes.spread(stored.lengths // width)))
    nodes.refuse_any("right_children", stray, "names a row out of range for leaf_weights")
    rows = np.where(is_leaf, right + nodes.spread(stored.offsets[:-1] // width), 0)
    return stored.values.reshape(-1, width)[rows]


def _categories(nodes: _Nodes, is_split: Bools) -> tuple[list[dict[int, Ints]], Longs]:
    """Return each tree's sets of codes by node, and the places of those nodes."""
    fields = nodes.fields
    listed = fields.integers("categories_nodes", optional=True)
    is_flagged = nodes.integers("split_type") != 0 if "split_type" in fields else is_split & False
    by_tree: list[dict[int, Ints]] = [{} for _ in range(len(fields))]
    if not len(listed.values) and not (is_flagged & is_split).any():
        return by_tree, listed.values
    tree_of = np.repeat(np.arange(len(fields)), listed.lengths)
    stray = (listed.values < 0) | (listed.values >= nodes.counts[tree_of])
    places = np.where(stray, 0, listed.values) + nodes.offsets[tree_of]
    differs = np.bincount(places, minlength=len(is_split)) != is_flagged
    differs &= is_split | nodes.spread(listed.lengths > 0)
    differs[places[stray]] = True
    fault = "must list the nodes whose split_type is 1"
    _refuse_entries(fields, "categories_nodes", Lists(differs, nodes.offsets), fault)

    used = is_split[places]
    sets = _code_sets(fields, listed, tree_of, used)
    nodes.n_category_bits = int(sets.values[sets.offsets[1:] - 1].sum(dtype=np.int64))
    owners = zip(tree_of[used].tolist(), listed.values[used].tolist(), sets.split(), strict=True)
    for tree, node, codes in owners:
        by_tree[tree][node] = codes
    return by_tree, places[used]


def _code_sets(fields: TableFields, listed: Lists, tree_of: Longs, used: Bools) -> Lists:
    """Return the ascending, distinct codes of each `used` one of the `listed` nodes."""
    codes = fields.integers("categories")
    stray = Lists((codes.values < 0) | (codes.values >= _N_CODES), codes.offsets)
    fault = f"has a code out of range: codes are below {_N_CODES}"
    _refuse_entries(fields, "categories", stray, fault)
    starts = fields.integers("categories_segments", listed.lengths).values
    sizes = fields.integers("categories_sizes", listed.lengths).values
    n_codes = codes.lengths[tree_of]
    fits = (starts >= 0) & (sizes > 0) & (sizes <= n_codes - starts)
    fits &= np.bincount(tree_of, sizes)[tree_of] <= n_codes
    fault = "gives a set that is empty or out of range"
    _refuse_entries(fields, "categories_sizes", Lists(~fits, listed.offsets), fault)

    starts, sizes = (starts + codes.offsets[tree_of])[used], sizes[used]
    bases = np.arange(len(sizes) + 1) * _N_CODES
    keys = np.repeat(bases[:-1], sizes) + codes.values[concatenated_ranges(starts, sizes)]
    offsets = offsets_of(sizes)
    if (keys[1:] <= keys[:-1]).any():
        keys = np.unique(keys)
        offsets = keys.searchsorted(bases)
    return Lists((keys & (_N_CODES - 1)).astype(np.int32), offsets)


def _refuse_entries(fields: TableFields, key: str, faulty: Lists, fault: str) -> None:
    if faulty.values.any():
        tree = int(faulty.offsets.searchsorted(faulty.values.argmax(), "right")) - 1
        raise fields.row(tree).error(key, fault)
