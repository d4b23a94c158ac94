"""The order in which nodes are split, which is all that the growth policies differ in.

A queue's step takes the batch's evaluated nodes, lists the next parents, and returns their count.
It *keeps* a split by giving the children their ids.
"""

import numpy as np

from glassboost.foundation.arrays import Longs
from glassboost.foundation.intrinsics import bits_of_float, signed, unsigned
from glassboost.foundation.kernel import inline
from glassboost.foundation.sorting import nth_largest
from glassboost.foundation.structs import Struct, array, step
from glassboost.grow.batch import Batch
from glassboost.grow.nodes import Nodes
from glassboost.grow.rules import ADMITTED

# The share of the remaining splits to open early. More wastes work; less makes more batches.
SHARE_AHEAD = 0.3
NO_LEAF_LIMIT = 2**31


class Queue(Struct):
    """is_forced : the ids are those of a finished model, and are already in place
    share_ahead : see `next_by_gain`
    n_splits : (trees,), how many each has kept
    cursor : for `next_by_depth`, the first slot that has not had its turn
    heaps, slots_by_id : (trees, slots), for `next_by_gain`, as are the arrays below them
    due : (trees,), the kept split whose children are not on the heap yet, or -1
    """

    batch: Batch
    max_leaves: int
    is_forced: bool
    share_ahead: float
    cursor: int
    n_splits: Longs = array(np.int64)
    heaps: Longs = array(np.int64, 2)
    slots_by_id: Longs = array(np.int64, 2)
    heap_sizes: Longs = array(np.int64)
    due: Longs = array(np.int64)
    keys: Longs = array(np.int64)

    def __init__(self, batch: Batch, most_trees: int) -> None:
        by_tree = {
            name: np.empty(most_trees, np.int64) for name in ("n_splits", "heap_sizes", "due")
        }
        heaps = np.empty((most_trees, 0), np.int64)
        super().__init__(batch=batch, heaps=heaps, slots_by_id=heaps, **by_tree)

    def reserve(self, n_slots: int) -> None:
        for name in ("heaps", "slots_by_id"):
            old, new = getattr(self, name), np.empty((len(self.due), n_slots), np.int64)
            new[:, : old.shape[1]] = old
            setattr(self, name, new)
        self.keys = np.empty(n_slots, np.int64)


@inline
def _splits_left(queue: Queue, tree: int) -> int:
    return queue.max_leaves - 1 - queue.n_splits[tree]


@inline
def _keep(queue: Queue, slot: int) -> None:
    node = queue.batch.nodes.table[slot]
    node.left_id = 2 * queue.n_splits[node.tree] + 1
    queue.n_splits[node.tree] += 1


@step
def next_by_depth(queue: Queue) -> int:
    """First in, first out, which is the order of the slots."""
    batch, nodes, count = queue.batch, queue.batch.nodes, 0
    for slot in range(batch.first, batch.stop):
        if slot < nodes.n_trees:
            queue.n_splits[slot] = queue.cursor = 0
        is_admitted = nodes.splits[slot].verdict == ADMITTED
        if is_admitted and not queue.is_forced and _splits_left(queue, nodes.table[slot].tree):
            _keep(queue, slot)
    while queue.cursor < nodes.size and count < len(batch.parents):
        batch.parents[count] = queue.cursor
        count += nodes.table[queue.cursor].left_id >= 0
        queue.cursor += 1
    return count


@inline
def _priority(nodes: Nodes, slot: int, number: int) -> int:
    """The greater gain first, and then the lower `number`. An admitted gain is positive."""
    return (signed(bits_of_float(nodes.splits[slot].gain)) << 32) - number


@inline
def _push(queue: Queue, tree: int, slot: int, node_id: int) -> None:
    if queue.batch.nodes.splits[slot].verdict != ADMITTED:
        return
    heap, at = queue.heaps[tree], queue.heap_sizes[tree]
    key = _priority(queue.batch.nodes, slot, node_id)
    while at and heap[unsigned((at - 1) >> 1)] < key:
        heap[at], at = heap[unsigned((at - 1) >> 1)], (at - 1) >> 1
    heap[at], queue.slots_by_id[tree, node_id] = key, slot
    queue.heap_sizes[tree] += 1


@inline
def _pop(queue: Queue, tree: int) -> int:
    queue.heap_sizes[tree] -= 1
    heap, size = queue.heaps[tree], queue.heap_sizes[tree]
    top, last, at = heap[0], heap[size], 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and heap[child + 1] > heap[child]
        if heap[child] < last:
            break
        heap[at], at = heap[child], child
    heap[at] = last
    return queue.slots_by_id[tree, -top & 0xFFFFFFFF]


@inline
def _keep_in_turn(queue: Queue, tree: int) -> int:
    """Keep splits, up to one that is not open yet. Return its slot, or -1."""
    table, slot = queue.batch.nodes.table, queue.due[tree]
    while True:
        for side in range(2 if slot >= 0 else 0):
            _push(queue, tree, table[slot].left + side, table[slot].left_id + side)
        if not queue.heap_sizes[tree] or not _splits_left(queue, tree):
            return -1
        slot = _pop(queue, tree)
        _keep(queue, slot)
        if table[slot].left < 0:
            return slot


@inline
def _is_waiting(nodes: Nodes, slot: int, tree: int) -> bool:
    node = nodes.table[slot]
    return node.tree == tree and node.left_id < 0 and nodes.splits[slot].verdict == ADMITTED


@inline
def _add_likely_next(queue: Queue, tree: int, count: int) -> int:
    """Add the best waiting nodes to the `count` parents, and return the new count."""
    batch, nodes, n_waiting = queue.batch, queue.batch.nodes, 0
    n_ahead = int(_splits_left(queue, tree) * queue.share_ahead)
    for slot in range(nodes.size if n_ahead else 0):
        queue.keys[n_waiting] = _priority(nodes, slot, slot)
        n_waiting += _is_waiting(nodes, slot, tree)
    if n_waiting:
        lowest = nth_largest(queue.keys[:n_waiting], min(n_ahead, n_waiting))
        for slot in range(nodes.size):
            is_new = _is_waiting(nodes, slot, tree) and nodes.table[slot].left < 0
            if is_new and count < len(batch.parents) and _priority(nodes, slot, slot) >= lowest:
                batch.parents[count] = slot
                count += 1
    return count


@step
def next_by_gain(queue: Queue) -> int:
    """The greatest gain first, and the lower id on a tie.

    One node at a time gives threads and workers too little to share. So nodes that are likely to
    get their turn are opened early, and kept when it comes. Those that never get it stay leaves,
    so the tree is the same.
    """
    batch, count = queue.batch, 0
    for tree in range(batch.nodes.n_trees):
        if batch.first == 0:
            queue.n_splits[tree], queue.heap_sizes[tree], queue.due[tree] = 0, 0, -1
            _push(queue, tree, tree, 0)
        queue.due[tree] = _keep_in_turn(queue, tree)
        if queue.due[tree] >= 0:
            batch.parents[count] = queue.due[tree]
            count += 1
    for tree in range(batch.nodes.n_trees):
        if queue.due[tree] >= 0:
            count = _add_likely_next(queue, tree, count)
    return count
