"""Which rows are in which node.

The rows are cut into *shards*, which threads partition without ever meeting. Each tree has one
array of row numbers. Within each shard, a node owns two *spans* of it: the rows that the tree is
fitted on, and those that only ride along to get their leaf's value. A split reorders each span
in place and stably, so row numbers ascend and memory is read in one direction:

    shard 0                 shard 1
    [ 0  1  2  3  4  5 ]    [ 6  7  8  9 ]      the root
    [ 1  2  5][0  3  4 ]    [ 8][6  7  9 ]      its left and right children
"""

import math

import numpy as np

from glassboost.data.binned import BinnedMatrix
from glassboost.foundation.arrays import Array, Bools, Floats, Hashes, Ints, Longs
from glassboost.foundation.intrinsics import prefetch, signed, unsigned
from glassboost.foundation.kernel import inline
from glassboost.foundation.structs import Hook, Struct, array, step
from glassboost.foundation.team import Team, share_out
from glassboost.grow.batch import Batch
from glassboost.grow.grown_trees import GrownTrees

FITTED, RIDING = 0, 1
START, STOP, PAGE_START = range(3)
# What `visit_leaves` does.
ADD, MARK, SUM = range(3)
# A shard's margins and often-used columns stay in the cache while all its nodes are visited.
_MAX_SHARD_ROWS = 65_536
_ROWS_AHEAD = unsigned(256)
_MIN_SHARD_ROWS = 8_192


class RowSets(Struct):
    """board, n_threads : the team's
    shards : (shards, 3), the START and STOP of each one's rows, and its PAGE_START
    first_shard, last_shard : the range of those in the page that is being read
    rows : (trees, rows), numbered within their page
    spans : (shards, slots, 2, 2), the start and stop of the FITTED and the RIDING rows
    pairs, planes, fitted : see `Gradients`. If all rows are fitted, `fitted` has no columns.
    can_cancel : whether the pairs of some rows could add up to (0, 0), as if there were none
    root_sums : (shards, trees, outputs, 3), each shard's two sums and its `can_cancel`
    """

    batch: Batch
    board: Longs = array(np.int64)
    n_threads: int
    first_shard: int
    last_shard: int
    can_cancel: bool
    shards: Longs = array(np.int64, 2, (3,))
    rows: Array = array(np.uint32, 2)
    spans: Longs = array(np.int64, 4, (2, 2))
    pairs: Floats = array(np.float32, 3, (2,))
    planes: Longs = array(np.int64)
    fitted: Bools = array(bool, 2)
    root_sums: Longs = array(np.int64, 4)
    plant_shard: Hook

    def __init__(self, batch: Batch, binned: BinnedMatrix, team: Team) -> None:
        super().__init__()
        self.page_shards: list[range] = []
        shards: list[tuple[int, int, int]] = []
        for page in binned.pages:
            n_rows = page.stop - page.start
            n_tasks = team.n_tasks(n_rows, _MIN_SHARD_ROWS, 1)
            count = n_tasks * math.ceil(n_rows / (n_tasks * _MAX_SHARD_ROWS))
            edges = [page.start + n_rows * i // count for i in range(count + 1)]
            self.page_shards.append(range(len(shards), len(shards) + count))
            shards += [(edges[i], edges[i + 1], page.start) for i in range(count)]
        self.update(
            batch=batch,
            n_threads=team.size,
            shards=np.array(shards, np.int64).reshape(-1, 3),
            rows=np.empty((0, binned.n_rows), np.uint32),
            spans=np.empty((len(shards), 0, 2, 2), np.int64),
        )
        self.plant_shard = _plant_shard.on(self)

    def reserve(self, n_slots: int) -> None:
        spans = np.empty((len(self.shards), n_slots, 2, 2), np.int64)
        spans[:, : self.spans.shape[1]] = self.spans
        self.spans = spans

    def reserve_trees(self, n_trees: int) -> None:
        self.rows = np.empty((n_trees, self.rows.shape[1]), np.uint32)
        n_outputs = self.batch.nodes.sums.shape[1]
        self.root_sums = np.empty((len(self.shards), n_trees, n_outputs, 3), np.int64)

    def members(self, slot: int, tree: int) -> Array:
        """Return a node's rows, fitted or riding."""
        spans = self.spans[:, slot].reshape(-1, 2).tolist()
        return np.concatenate([self.rows[tree, start:stop] for start, stop in spans])


@inline
def count_fitted(row_sets: RowSets, slot: int, first_shard: int, last_shard: int) -> int:
    count, spans = 0, row_sets.spans
    for shard in range(first_shard, last_shard):
        count += spans[shard, slot, FITTED, STOP] - spans[shard, slot, FITTED, START]
    return count


@inline
def _list_rows(fitted: Bools, first: int, out: Array) -> int:
    """Number `out` from `first`, the `fitted` rows before the others. Return how many they are."""
    if not len(fitted):
        for i in range(len(out)):
            out[i] = first + i
        return len(out)
    n_fitted = 0
    for i in range(len(fitted)):
        n_fitted += fitted[i]
    seen = 0
    for i in range(len(fitted)):
        riding_place = n_fitted + i - seen
        out[unsigned(riding_place + fitted[i] * (seen - riding_place))] = first + i
        seen += fitted[i]
    return n_fitted


@inline
def _sum_root(pairs: Floats, fitted: Bools, scales: Array, out: Longs) -> None:
    grad_scale, hess_scale = scales[0], scales[1]
    grad_sum = hess_sum = can_cancel = 0
    for i in range(len(pairs)):
        mask = -signed(fitted[i]) if len(fitted) else -1
        grad = signed(pairs[i, 0] * grad_scale) & mask
        hess = signed(pairs[i, 1] * hess_scale) & mask
        grad_sum, hess_sum = grad_sum + grad, hess_sum + hess
        can_cancel |= hess < (grad != 0)  # The hessian is negative, or 0 beside a gradient.
    out[0], out[1], out[2] = grad_sum, hess_sum, can_cancel


@step
def _plant_shard(row_sets: RowSets, shard: int, _seat: int) -> int:
    nodes, bounds = row_sets.batch.nodes, row_sets.shards[shard]
    start, stop = bounds[START], bounds[STOP]
    for tree in range(nodes.n_trees):
        fitted, spans = row_sets.fitted[tree, start:stop], row_sets.spans[shard, tree]
        n_fitted = _list_rows(fitted, start - bounds[PAGE_START], row_sets.rows[tree, start:stop])
        spans[FITTED, START], spans[FITTED, STOP] = start, start + n_fitted
        spans[RIDING, START], spans[RIDING, STOP] = start + n_fitted, stop
        for output in range(nodes.sums.shape[1]):
            pairs = row_sets.pairs[row_sets.planes[tree] + output, start:stop]
            out = row_sets.root_sums[shard, tree, output]
            _sum_root(pairs, fitted, nodes.scales[tree, output], out)
    return 0


@step
def plant_roots(row_sets: RowSets) -> int:
    """Put every row in each root, and note the roots' counts and sums."""
    nodes, n_shards = row_sets.batch.nodes, len(row_sets.shards)
    share_out(row_sets.board, row_sets.plant_shard, n_shards)
    row_sets.can_cancel = False
    for tree in range(nodes.n_trees):
        nodes.table[tree].n_rows = count_fitted(row_sets, tree, 0, n_shards)
        for output in range(nodes.sums.shape[1]):
            grad = hess = 0
            for shard in range(n_shards):
                found = row_sets.root_sums[shard, tree, output]
                grad, hess = grad + found[0], hess + found[1]
                row_sets.can_cancel |= found[2] != 0
            nodes.sums[tree, output, 0], nodes.sums[tree, output, 1] = grad, hess
    return 0


class Leaves(Struct):
    """Takes what is in the leaves to their rows.

    margin : (rows, outputs)
    positions : (rows,), for the leaves of `tree`
    terms, sums : (rows,) and (shards, nodes), what is added up for those leaves, and its sums
    """

    row_sets: RowSets
    grown: GrownTrees
    tree: int
    margin: Floats = array(np.float32, 2)
    positions: Ints = array(np.int32)
    terms: Array = array(np.uint32)
    sums: Hashes = array(np.uint64, 2)
    add_shard: Hook
    mark_shard: Hook
    sum_shard: Hook

    def __init__(self, row_sets: RowSets) -> None:
        super().__init__(row_sets=row_sets, sums=np.empty((0, 0), np.uint64))
        self.add_shard = add_shard.on(self)

    def sums_of(self, grown: GrownTrees, tree: int, terms: Array) -> Hashes:
        """Return (nodes,): the sum of uint32 `terms` (rows,) in each leaf of a tree."""
        start, stop = grown.tree_starts[tree : tree + 2].tolist()
        if self.sums.shape[1] < stop - start:
            self.sums = np.empty((len(self.row_sets.shards), 2 * (stop - start)), np.uint64)
            self.sum_shard = _sum_shard.on(self)
        self.grown, self.tree, self.terms = grown, tree, terms
        visit_leaves(self, SUM)
        return np.add.reduce(self.sums[:, : stop - start])


@step
def add_shard(leaves: Leaves, shard: int, _seat: int) -> int:
    row_sets, grown = leaves.row_sets, leaves.grown
    margin = leaves.margin[row_sets.shards[shard, PAGE_START] :]
    for place in range(grown.size):
        slot = grown.node_slots[place]
        node, spans = grown.nodes.table[slot], row_sets.spans[shard, slot]
        for column in range(grown.node_values.shape[1] if node.left_id < 0 else 0):
            value = grown.node_values[place, column]
            output, rows = unsigned(grown.outputs[node.tree] + column), row_sets.rows[node.tree]
            for lane in range(2):
                for i in range(unsigned(spans[lane, START]), unsigned(spans[lane, STOP])):
                    margin[rows[i], output] += value
    return 0


@step
def mark_shard(leaves: Leaves, shard: int, _seat: int) -> int:
    row_sets, grown, bounds = leaves.row_sets, leaves.grown, leaves.row_sets.shards[shard]
    positions, rows = leaves.positions[bounds[PAGE_START] :], row_sets.rows[leaves.tree]
    for row in range(bounds[START], bounds[STOP], 16):  # In order, memory is much faster.
        prefetch(leaves.positions, row)
    first = grown.tree_starts[leaves.tree]
    for node_id in range(grown.tree_starts[leaves.tree + 1] - first):
        slot = grown.node_slots[first + node_id]
        spans = row_sets.spans[shard, slot]
        for lane in range(2 if grown.nodes.table[slot].left_id < 0 else 0):
            for i in range(unsigned(spans[lane, START]), unsigned(spans[lane, STOP])):
                positions[rows[i]] = node_id
    return 0


@step
def _sum_shard(leaves: Leaves, shard: int, _seat: int) -> int:
    row_sets, grown, bounds = leaves.row_sets, leaves.grown, leaves.row_sets.shards[shard]
    terms, rows = leaves.terms[bounds[PAGE_START] :], row_sets.rows[leaves.tree]
    for row in range(bounds[START], bounds[STOP], 16):
        prefetch(leaves.terms, row)
    first = grown.tree_starts[leaves.tree]
    for node_id in range(grown.tree_starts[leaves.tree + 1] - first):
        slot, total = grown.node_slots[first + node_id], unsigned(0)
        spans = row_sets.spans[shard, slot]
        for lane in range(2 if grown.nodes.table[slot].left_id < 0 else 0):
            for i in range(unsigned(spans[lane, START]), unsigned(spans[lane, STOP])):
                prefetch(rows, i + _ROWS_AHEAD)  # It also keeps slow gathers out of the loop.
                total += terms[rows[i]]
        leaves.sums[shard, node_id] = total
    return 0


@step
def visit_leaves(leaves: Leaves, job: int) -> int:
    task = (leaves.add_shard, leaves.mark_shard, leaves.sum_shard)[job]
    share_out(leaves.row_sets.board, task, len(leaves.row_sets.shards))
    return 0
