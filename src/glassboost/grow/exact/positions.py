"""Which node each row is in."""

import numpy as np

from glassboost.data.blocks import Block, DenseBlock
from glassboost.foundation.arrays import Array, Bools, Floats, Ints, Longs
from glassboost.foundation.intrinsics import signed, unsigned
from glassboost.foundation.kernel import inline
from glassboost.foundation.structs import Hook, Struct, array, step
from glassboost.foundation.team import Team, share_out, task_range
from glassboost.grow.batch import Batch
from glassboost.grow.grown_trees import GrownTrees
from glassboost.grow.nodes import threshold_of

_MIN_TASK_ROWS = 4_096
# A task's tallies are this far from the next one's, so that they share no line of the cache.
_GAP = 16
# Rows that are not evaluated take turns among these, as counting in one cell makes the CPU wait.
N_IDLE_PLACES = 8

# How a slot's rows move. A node that is not being split sends them all to itself.
_ROUTE = np.dtype(
    [("feature", "i4"), ("threshold", "f4"), ("left", "i4"), ("right", "i2"), ("missing", "i2")]
)


class Positions(Struct):
    """One tree's rows.

    values, row_ptr, features : CSR. Dense values lie by row, and have neither of the others.
    pairs, fitted : (rows, 2) and (rows,), see `Gradients`
    slots : (rows,), each row's node
    places : (rows,), that node's place among the evaluated ones. A row that is in none of them, or
        that is not fitted, has one of the idle places after theirs.
    tallies : (tasks, cells), what each task has counted or summed
    routes : (slots,). `right` and `missing` are added to `left`.
    """

    batch: Batch
    board: Longs = array(np.int64)
    values: Floats = array(np.float32)
    row_ptr: Longs = array(np.int64)
    features: Ints = array(np.int32)
    pairs: Floats = array(np.float32, 2, (2,))
    fitted: Bools = array(bool)
    slots: Array = array(np.uint32)
    places: Array = array(np.uint16)
    tallies: Longs = array(np.int64, 2)
    routes: Array = array(_ROUTE)
    plant_rows: Hook
    move_rows: Hook

    def __init__(self, batch: Batch, block: Block, team: Team) -> None:
        n_tasks = team.n_tasks(block.n_rows, _MIN_TASK_ROWS, 2)
        super().__init__(
            batch=batch,
            values=block.values.reshape(-1),
            slots=np.empty(block.n_rows, np.uint32),
            places=np.empty(block.n_rows, np.uint16),
            tallies=np.empty((n_tasks, len(batch.summed) + _GAP), np.int64),
        )
        if not isinstance(block, DenseBlock):
            self.update(row_ptr=block.indptr, features=block.indices)
        self.plant_rows, self.move_rows = _plant_rows.on(self), _move_rows.on(self)

    def reserve(self, n_slots: int) -> None:
        self.routes = np.empty(n_slots, _ROUTE)

    def leaf_ids(self, grown: GrownTrees) -> Ints:
        """Return the id of each row's leaf. A pruned node's rows belong to a leaf above it."""
        table = grown.nodes.table[: grown.nodes.size]
        ids = np.full(len(table), -1, np.int32)
        ids[grown.slots] = np.arange(grown.size)
        while len(pruned := np.flatnonzero(ids < 0)):
            ids[pruned] = ids[table["parent"][pruned]]
        return ids.take(self.slots)


@step
def _plant_rows(positions: Positions, task: int, _seat: int) -> int:
    start, stop = task_range(task, len(positions.tallies), len(positions.slots))
    pairs, fitted = positions.pairs[start:stop], positions.fitted[start:stop]
    slots, places = positions.slots[start:stop], positions.places[start:stop]
    grad_scale, hess_scale = positions.batch.nodes.scales[0, 0]
    grad = hess = count = 0
    for i in range(len(slots)):
        slots[i], places[i] = 0, 0 if fitted[i] else 1 + i % N_IDLE_PLACES
        grad += signed(pairs[i, 0] * grad_scale) * fitted[i]
        hess += signed(pairs[i, 1] * hess_scale) * fitted[i]
        count += fitted[i]
    tally = positions.tallies[task]
    tally[0], tally[1], tally[2] = grad, hess, count
    return 0


@inline
def _total(positions: Positions, cell: int) -> int:
    total = 0
    for task in range(len(positions.tallies)):
        total += positions.tallies[task, cell]
    return total


@step
def plant_root(positions: Positions) -> int:
    """Put every row in the root, and note its count and sums."""
    share_out(positions.board, positions.plant_rows, len(positions.tallies))
    nodes = positions.batch.nodes
    nodes.sums[0, 0, 0], nodes.sums[0, 0, 1] = _total(positions, 0), _total(positions, 1)
    nodes.table[0].n_rows = _total(positions, 2)
    return 0


@inline
def _sparse_value(positions: Positions, row: int, feature: int) -> np.float32:
    low, stop = positions.row_ptr[row], positions.row_ptr[row + 1]
    length = stop - low
    while length > 1:  # A binary search with no branch to mispredict.
        half = length >> 1
        low += half * (positions.features[unsigned(low + half)] <= feature)
        length -= half
    is_present = low < stop and positions.features[unsigned(low)] == feature
    return positions.values[unsigned(low)] if is_present else np.float32(np.nan)


@step
def _move_rows(positions: Positions, task: int, _seat: int) -> int:
    batch, counts = positions.batch, positions.tallies[task]
    first, n_evaluated, n_new = (
        batch.first,
        batch.stop - batch.first,
        batch.nodes.size - batch.first,
    )
    n_features, is_sparse = len(batch.nodes.monotone), len(positions.row_ptr) > 0
    for place in range(n_new + N_IDLE_PLACES):
        counts[place] = 0
    start, stop = task_range(task, len(positions.tallies), len(positions.slots))
    for row in range(start, stop):
        route = positions.routes[positions.slots[unsigned(row)]]
        if is_sparse:
            value = _sparse_value(positions, row, route.feature) if route.right else np.float32(0)
        else:
            value = positions.values[unsigned(row * n_features + route.feature)]
        slot = route.left + route.right * (value >= route.threshold)
        slot += route.missing * np.isnan(value)
        place, turn = slot - first, row & (N_IDLE_PLACES - 1)
        is_counted = (place >= 0) & positions.fitted[unsigned(row)]
        counts[unsigned(place if is_counted else n_new + turn)] += 1
        positions.slots[unsigned(row)] = slot
        is_evaluated = is_counted & (place < n_evaluated)
        positions.places[unsigned(row)] = place if is_evaluated else n_evaluated + turn
    return 0


@step
def partition_rows(positions: Positions) -> int:
    """Move the parents' rows to their children, and note the counts of fitted rows."""
    batch, nodes = positions.batch, positions.batch.nodes
    for slot in range(batch.first):
        route, split, left = positions.routes[slot], nodes.splits[slot], nodes.table[slot].left
        is_parent = left >= batch.first
        route.feature, route.left = (np.int64(split.feature), left) if is_parent else (0, slot)
        route.threshold = threshold_of(nodes, split)
        route.right, route.missing = is_parent, is_parent and not split.default_left
    share_out(positions.board, positions.move_rows, len(positions.tallies))
    for slot in range(batch.first, nodes.size):
        nodes.table[slot].n_rows = _total(positions, slot - batch.first)
    return 0
