"""The grow loop, in compiled code. It can stop after any step, and go on from there.

A back end in memory gives it compiled steps, and a whole group of trees then grows in one call.
Without them it returns to Python for each step: for a GPU, a page from disk or an allreduce.
"""

from typing import Any

import numpy as np

from glassboost.foundation.arrays import Record
from glassboost.foundation.hashing import combine
from glassboost.foundation.kernel import inline
from glassboost.foundation.structs import Hook, Struct, call, step
from glassboost.grow.batch import Batch
from glassboost.grow.buffers import Buffers, assign_to_summed, release
from glassboost.grow.nodes import LEFT, Nodes
from glassboost.grow.rules import (
    ADMITTED,
    MAX_DEPTH,
    UNBOUNDED,
    Limits,
    bounded_weight,
    ordered_weights,
)

# The stages of a batch. Once Python has done the one that `advance` returned, it asks for the next.
PLANT, MAKE_ROOM, PARTITION, SUM, SEARCH, INSPECT, QUEUE, FINISHED = range(8)


class Driver(Struct):
    """partition, sum_rows, search : the back end's steps, or None to leave them to Python
    veto, force, note : optional steps, which limit a node's features, replace its split by a
        model's, and keep facts for observers
    next_parents : the queue's step. It is given the evaluated nodes, and fills `batch.parents`.
    codes_a_node : the most category codes that are kept for one node
    """

    batch: Batch
    buffers: Buffers
    codes_a_node: int
    partition: Hook
    sum_rows: Hook
    search: Hook
    veto: Hook
    choose: Hook
    force: Hook
    note: Hook
    next_parents: Hook
    finish: Hook


@inline
def _ran(work: Hook) -> bool:
    """Run a step if it is compiled."""
    if work.function:
        call(work)
    return work.function != 0


@inline
def _clear_split(nodes: Nodes, slot: int) -> None:
    """The verdict stands until the node is evaluated, which only the depth limit prevents."""
    split = nodes.splits[slot]
    split.feature, split.bin, split.gain = -1, 0, 0
    split.default_left, split.verdict = False, MAX_DEPTH
    for output in range(nodes.sums.shape[1]):
        for part in range(2):
            nodes.split_sums[slot, part, output, 0] = nodes.split_sums[slot, part, output, 1] = 0


@inline
def _plant(driver: Driver) -> None:
    batch, nodes = driver.batch, driver.batch.nodes
    for tree in range(nodes.n_trees):
        root = nodes.table[tree]
        root.tree, root.depth, root.path = tree, 0, 0
        root.parent = root.left = root.left_id = root.buffer = -1
        root.lower, root.upper = -UNBOUNDED, UNBOUNDED
        for output in range(nodes.bounds.shape[1] * nodes.bounds_vectors):
            nodes.bounds[tree, output, 0], nodes.bounds[tree, output, 1] = -UNBOUNDED, UNBOUNDED
        _clear_split(nodes, tree)
        batch.summed[tree], batch.siblings[tree] = tree, -1
    batch.first = batch.n_parents = nodes.n_codes = 0
    batch.stop = batch.n_summed = nodes.size = nodes.n_trees
    driver.buffers.n_touched = driver.buffers.n_freed = 0


@inline
def _is_last_split(batch: Batch, node: Record) -> bool:
    return node.depth + 1 == batch.max_depth


@inline
def _weight(nodes: Nodes, slot: int, limits: Limits) -> Any:
    sums, scales = nodes.sums[slot, 0], nodes.scales[nodes.table[slot].tree, 0]
    return bounded_weight(sums[0] / scales[0], sums[1] / scales[1], limits, nodes.rules)


@inline
def _bound_outputs(nodes: Nodes, slot: int, left: int, direction: int) -> None:
    """Do for each output of a vector node's children what `_open` does for a scalar's."""
    bounds, sums, scales = nodes.bounds, nodes.sums, nodes.scales[nodes.table[slot].tree]
    for output in range(bounds.shape[1]):
        lower, upper = bounds[slot, output, 0], bounds[slot, output, 1]
        for child in range(left, left + 2):
            bounds[child, output, 0], bounds[child, output, 1] = lower, upper
        if direction:
            sides = (
                sums[left, output, 0] / scales[output, 0],
                sums[left, output, 1] / scales[output, 1],
                sums[left + 1, output, 0] / scales[output, 0],
                sums[left + 1, output, 1] / scales[output, 1],
            )
            limits = Limits(nodes.rules.min_child_weight, lower, upper, direction)
            weights = ordered_weights(sides, limits, nodes.rules)
            middle = (weights[0] + weights[1]) / np.float32(2)
            bounds[left + (direction < 0), output, 1] = middle
            bounds[left + (direction > 0), output, 0] = middle


@inline
def _open(nodes: Nodes, slot: int) -> None:
    """Give a node two children by its best split."""
    table, sums, left = nodes.table, nodes.sums, nodes.size
    parent = table[slot]
    for side in range(2):
        table[left + side] = parent
        child = table[left + side]
        child.parent, child.depth = slot, parent.depth + 1
        child.left_id, child.buffer, child.path = -1, -1, combine(parent.path, side)
        _clear_split(nodes, left + side)
    parent.left, nodes.size = left, left + 2
    for output in range(sums.shape[1]):
        for half in range(2):
            sums[left, output, half] = nodes.split_sums[slot, LEFT, output, half]
            sums[left + 1, output, half] = sums[slot, output, half] - sums[left, output, half]

    direction = nodes.monotone[nodes.splits[slot].feature]
    if nodes.bounds_vectors:
        _bound_outputs(nodes, slot, left, direction)
    elif direction:
        limits = Limits(nodes.rules.min_child_weight, parent.lower, parent.upper, direction)
        middle = (_weight(nodes, left, limits) + _weight(nodes, left + 1, limits)) / np.float32(2)
        table[left + (direction < 0)].upper = middle
        table[left + (direction > 0)].lower = middle


@inline
def _open_parents(batch: Batch) -> None:
    """The children that will be evaluated get the first slots."""
    nodes = batch.nodes
    batch.first = nodes.size
    for turn in range(2):
        batch.stop = nodes.size
        for index in range(batch.n_parents):
            if _is_last_split(batch, nodes.table[batch.parents[index]]) == turn:
                _open(nodes, batch.parents[index])


@inline
def _pair_children(batch: Batch) -> None:
    """The smaller child is summed. Its sibling takes the parent's histogram, if that was kept."""
    table, count = batch.nodes.table, 0
    for left in range(batch.first, batch.stop, 2):
        parent = table[table[left].parent]
        right_is_smaller = table[left + 1].n_rows < table[left].n_rows
        smaller, larger = left + right_is_smaller, left + 1 - right_is_smaller
        batch.summed[count], batch.siblings[count] = smaller, larger if parent.buffer >= 0 else -1
        count += 1
        if parent.buffer < 0:
            batch.summed[count], batch.siblings[count] = larger, -1
            count += 1
        table[larger].buffer, parent.buffer = parent.buffer, -1
    batch.n_summed = count


@inline
def _prepare_search(driver: Driver) -> None:
    batch = driver.batch
    assign_to_summed(driver.buffers, batch)
    batch.explains = batch.nodes.table[batch.first].depth < batch.explained_depth
    _ran(driver.veto)


@inline
def _queue(driver: Driver) -> None:
    batch, nodes = driver.batch, driver.batch.nodes
    _ran(driver.note)
    for slot in range(batch.first, batch.stop):
        if nodes.splits[slot].verdict != ADMITTED or _is_last_split(batch, nodes.table[slot]):
            release(driver.buffers, nodes.table[slot])
    batch.n_parents = call(driver.next_parents)


@inline
def _lacks_room(driver: Driver) -> bool:
    batch, nodes = driver.batch, driver.batch.nodes
    n_new = 2 * batch.n_parents
    has_slots = nodes.size + n_new <= len(nodes.table)
    return not has_slots or nodes.n_codes + n_new * driver.codes_a_node > len(nodes.codes)


@step
def advance(driver: Driver, stage: int) -> int:
    """Grow the trees from `stage` on. Return the first stage that is left to Python."""
    batch = driver.batch
    if stage == PLANT:
        _plant(driver)
    while True:
        if MAKE_ROOM <= stage <= PARTITION:
            if _lacks_room(driver):
                return MAKE_ROOM
            _open_parents(batch)
            if not _ran(driver.partition):
                return PARTITION
        if MAKE_ROOM <= stage <= SUM:
            _pair_children(batch)
        if batch.n_summed:
            if stage <= SUM:
                _prepare_search(driver)
                if not _ran(driver.sum_rows):
                    return SUM
            if stage <= SEARCH and not _ran(driver.search):
                return SEARCH
            if stage <= INSPECT:
                call(driver.choose)
                _ran(driver.force)
                if batch.is_inspected:
                    return INSPECT
        _queue(driver)
        if not batch.n_parents:
            call(driver.finish)
            return FINISHED
        stage = MAKE_ROOM
