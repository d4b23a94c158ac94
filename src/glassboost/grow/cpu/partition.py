"""Moves the rows of a batch's parents to their children."""

import numpy as np

from glassboost.foundation.arrays import Array, Longs
from glassboost.foundation.compiler.levels import host_level
from glassboost.foundation.intrinsics import deal_sixteen, signed, unsigned
from glassboost.foundation.kernel import inline
from glassboost.foundation.structs import Hook, Struct, array, call, step
from glassboost.foundation.team import count_tasks, share_out
from glassboost.grow.cpu.pages import Dense, Sparse
from glassboost.grow.cpu.rows import START, STOP, RowSets, count_fitted
from glassboost.grow.nodes import write_routes

_MIN_TASK_ROWS = 8_192


class Partition(Struct):
    """A task is one shard of one chunk of the parents.

    split_rows : the page's step, such as `split_dense`
    chunk_starts : (chunks + 1,), in `batch.parents`
    routes, spare : each seat's scratch
    """

    row_sets: RowSets
    has_avx512: bool
    n_chunks: int
    task: Hook
    split_rows: Hook
    chunk_starts: Longs = array(np.int64)
    routes: Array = array(np.uint8, 2)
    spare: Array = array(np.uint32, 3)

    def __init__(self, row_sets: RowSets) -> None:
        batch, shards, n_seats = row_sets.batch, row_sets.shards, row_sets.n_threads
        longest = int((shards[:, STOP] - shards[:, START]).max(initial=0))
        most_bins = int(np.diff(batch.nodes.cuts.offsets).max())
        super().__init__(
            row_sets=row_sets,
            has_avx512=host_level() == "x86-64-v4",
            chunk_starts=np.empty(len(batch.parents) + 1, np.int64),
            routes=np.empty((n_seats, most_bins + 128), np.uint8),
            spare=np.empty((n_seats, 2, longest + 64), np.uint32),
        )
        self.task = _partition_task.on(self)


@step
def partition_page(partition: Partition) -> int:
    """The last page also notes the children's counts of fitted rows."""
    row_sets, batch = partition.row_sets, partition.row_sets.batch
    table, n_shards, total = batch.nodes.table, row_sets.last_shard - row_sets.first_shard, 0
    for index in range(batch.n_parents):
        total += table[batch.parents[index]].n_rows
    n_tasks = count_tasks(row_sets.n_threads, total, _MIN_TASK_ROWS, 4)
    share, done, n_chunks = total // -(-n_tasks // max(n_shards, 1)) + 1, 0, 0
    for index in range(batch.n_parents):
        if done >= n_chunks * share:
            partition.chunk_starts[n_chunks] = index
            n_chunks += 1
        done += table[batch.parents[index]].n_rows
    partition.chunk_starts[n_chunks], partition.n_chunks = batch.n_parents, n_chunks
    share_out(row_sets.board, partition.task, n_shards * n_chunks)
    if row_sets.last_shard == len(row_sets.shards):
        for slot in range(batch.first, batch.nodes.size):
            table[slot].n_rows = count_fitted(row_sets, slot, 0, row_sets.last_shard)
    return 0


@step
def _partition_task(partition: Partition, task: int, seat: int) -> int:
    row_sets, batch = partition.row_sets, partition.row_sets.batch
    shard, chunk = divmod(task, partition.n_chunks)
    spans = row_sets.spans[row_sets.first_shard + shard]
    for index in range(partition.chunk_starts[chunk], partition.chunk_starts[chunk + 1]):
        slot = batch.parents[index]
        node, feature = batch.nodes.table[slot], batch.nodes.splits[slot].feature
        write_routes(batch.nodes, slot, partition.routes[seat])
        for lane in range(2):
            start = middle = spans[slot, lane, START]
            stop = spans[slot, lane, STOP]
            if start < stop:
                middle += call(
                    partition.split_rows, partition, seat, node.tree, feature, start, stop
                )
            spans[node.left, lane, START], spans[node.left, lane, STOP] = start, middle
            spans[node.left + 1, lane, START], spans[node.left + 1, lane, STOP] = middle, stop
    return 0


@inline
def split_by_codes(
    partition: Partition, seat: int, codes: Array, first: int, goes_left: Array, rows: Array
) -> int:
    """Put the rows that go left first, with no branch. `codes` starts at row `first`."""
    spare, n_left, n_dealt = partition.spare[seat, 0], 0, (len(rows) & -16) * partition.has_avx512
    for start in range(0, n_dealt, 16):
        mask = 0
        for i in range(16):
            row = rows[unsigned(start + 15 - i)]
            mask = 2 * mask + goes_left[codes[unsigned(row) - unsigned(first)]]
        n_left += deal_sixteen(rows, start, rows, n_left, spare, start - n_left, mask)
    for i in range(n_dealt, len(rows)):
        row = rows[unsigned(i)]
        rows[unsigned(n_left)] = spare[unsigned(i - n_left)] = row
        n_left += goes_left[codes[unsigned(row) - unsigned(first)]]
    right = rows[n_left:]
    for i in range(len(right)):
        right[i] = spare[i]
    return n_left


@step
def split_dense(
    page: Dense, partition: Partition, seat: int, tree: int, feature: int, start: int, stop: int
) -> int:
    """Reorder a tree's rows `start:stop` by the seat's routes. Return how many go left."""
    rows, routes = partition.row_sets.rows[tree, start:stop], partition.routes[seat]
    return split_by_codes(partition, seat, page.by_column[feature], 0, routes, rows)


@inline
def _first_from(ascending: Array, low: int, high: int, value: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        is_below = ascending[unsigned(middle)] < value
        low, high = (middle + 1, high) if is_below else (low, middle)
    return low


@inline
def _spread_column(
    cell_rows: Array, cell_bins: Array, missing: int, members: Array, codes: Array
) -> None:
    """Write each member's code to `codes[row - members[0]]`, by the cheaper of two ways."""
    first = signed(members[0])
    low = _first_from(cell_rows, 0, len(cell_rows), first)
    high = _first_from(cell_rows, low, len(cell_rows), signed(members[-1]) + 1)
    if high - low < 32 * len(members):
        for row in members:
            codes[unsigned(row - first)] = missing
        for cell in range(low, high):
            codes[unsigned(cell_rows[unsigned(cell)] - first)] = cell_bins[unsigned(cell)]
    else:
        for row in members:
            low = _first_from(cell_rows, low, high, signed(row))
            is_present = low < high and cell_rows[low] == row
            codes[unsigned(row - first)] = cell_bins[low] if is_present else missing


@step
def split_sparse(
    page: Sparse, partition: Partition, seat: int, tree: int, feature: int, start: int, stop: int
) -> int:
    rows, codes = partition.row_sets.rows[tree, start:stop], partition.spare[seat, 1]
    low, high = page.column_ptr[feature], page.column_ptr[feature + 1]
    offsets = partition.row_sets.batch.nodes.bin_offsets
    missing = offsets[feature + 1] - offsets[feature]
    _spread_column(page.column_rows[low:high], page.column_bins[low:high], missing, rows, codes)
    return split_by_codes(partition, seat, codes, rows[0], partition.routes[seat], rows)
