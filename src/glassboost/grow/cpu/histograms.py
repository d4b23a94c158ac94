"""Flat histograms, which rows are added to, and how the work on large nodes is shared out.

A flat histogram is all zeros at rest: the search clears what it reads. A small node needs none of
its own, as the thread that searches it sums it first. The rows of the large nodes are laid end to
end and cut into a few *parts* for each thread. A part that starts inside a node sums into a spare
histogram, which is added afterwards. Wide data is also cut into blocks of features, so that the
slots which a thread writes to stay in its cache.

A thread takes all its nodes through a shard before it moves on. Siblings and cousins share cache
lines and pages of the rows, which a node at a time would fetch from memory once for each.
"""

import math

import numpy as np

from glassboost.data.binned import BinnedMatrix, DenseBins
from glassboost.foundation.arrays import Longs, Records
from glassboost.foundation.kernel import inline
from glassboost.foundation.pairs import plus, read_pair, write_pair, zero_pair
from glassboost.foundation.structs import Hook, Struct, array, call, step
from glassboost.foundation.team import count_tasks, share_out, task_range
from glassboost.grow.cpu.rows import FITTED, START, STOP, RowSets, count_fitted

# 16 bytes each: a block of features fills at most a quarter of a megabyte.
BLOCK_SLOTS = 16_500
# Below this many cell updates, a task's data takes longer to reach another core than to add.
_MIN_TASK_CELLS = 30_000
# More would even out the threads better, but each part may need a spare histogram.
_PARTS_A_THREAD = 4
# More slots than this overflow the nearest cache, unless they are filled a few columns at a time.
_NEAR_SLOTS, _TILE_ROWS = 2048, 4096
# Coming back to a node fetches its histogram again. A visit sums this many times `node_rows`.
_VISIT_COSTS = 8
_LEAST_LARGE_ROWS = 4096

# The fitted rows of the node in `slot` that lie at `start:stop` in its tree's array go to `flat`.
# A visit takes `stride` shards.
_SEGMENT = np.dtype([(name, "i8") for name in ("slot", "flat", "start", "stop", "stride")])


class Histograms(Struct):
    """flats : (seats + nodes + spares, outputs, slots + 1, 2)
    flat_of : for each of `batch.summed`, its place in `flats`, or -1 if it is small
    large_rows : a node with at least this many rows is large
    skips_undrawn : whether the features that a tree did not draw are left out
    add_rows : the step in `summing.py` for the page that is being read
    row_cells : the updates that a row takes
    node_rows : what going through a histogram costs, in rows
    spills : (parts, 2), a node's histogram and the spare that is to be added to it
    tiles : each seat's scratch for converted pairs
    listed : (seats, 2, room), the columns to be summed, and the address of each one's first slot
    """

    row_sets: RowSets
    large_rows: int
    skips_undrawn: bool
    row_cells: int
    node_rows: int
    n_blocks: int
    n_spills: int
    n_strips: int
    add_rows: Hook
    sum_part: Hook
    merge_strip: Hook
    slot_offsets: Longs = array(np.int64)
    flats: Longs = array(np.int64, 4, (2,))
    flat_of: Longs = array(np.int64)
    segments: Records = array(_SEGMENT)
    part_starts: Longs = array(np.int64)
    spills: Longs = array(np.int64, 2)
    tiles: Longs = array(np.int64, 3, (2,))
    listed: Longs = array(np.int64, 3)

    def __init__(self, row_sets: RowSets, binned: BinnedMatrix) -> None:
        batch, n_seats, n_features = row_sets.batch, row_sets.n_threads, binned.cuts.n_features
        n_slots = int(binned.cuts.slot_offsets[-1]) + 1
        most_parts = min(n_seats * _PARTS_A_THREAD, 1 + batch.n_buffers // 2)
        bins = binned.pages[0].load() if binned.pages else None
        is_dense = bins is None or isinstance(bins, DenseBins)
        n_blocks, row_cells = math.ceil(min(n_slots / BLOCK_SLOTS, n_features / 16)), n_features
        if bins is not None and not isinstance(bins, DenseBins):
            n_blocks, row_cells = 1, 1 + len(bins.slots) // (len(bins.row_ptr) - 1)
        # From disk, reading both layouts would cost more than it saves.
        by_column = is_dense and n_slots > _NEAR_SLOTS and len(binned.pages) == 1
        super().__init__(
            row_sets=row_sets,
            row_cells=row_cells,
            node_rows=1 + n_slots // (2 * row_cells),
            n_blocks=n_blocks,
            slot_offsets=binned.cuts.slot_offsets,
            flat_of=np.empty(len(batch.summed), np.int64),
            segments=np.empty(len(batch.summed) + most_parts, _SEGMENT),
            part_starts=np.empty(most_parts + 1, np.int64),
            spills=np.empty((most_parts, 2), np.int64),
            tiles=np.empty((n_seats, _TILE_ROWS * by_column, 2), np.int64),
            listed=np.empty((n_seats, 2, n_features * is_dense + 16), np.int64),
        )
        self.is_dense = is_dense
        self.sum_part, self.merge_strip = _sum_part.on(self), _merge_strip.on(self)

    def configure(self, is_stepwise: bool, has_blocks: bool) -> None:
        """The search sums a few features at a time, which sparse rows allow only in blocks."""
        if is_stepwise or not (self.is_dense or has_blocks):
            self.large_rows = 0
        else:
            self.large_rows = (
                2**62 if has_blocks else _LEAST_LARGE_ROWS + int(self.slot_offsets[-1])
            )

    def allocate(self, n_nodes: int, n_trees: int) -> None:
        """Make room for a batch that sums `n_nodes`."""
        row_sets = self.row_sets
        if self.large_rows:
            n_nodes = min(n_nodes, n_trees * row_sets.rows.shape[1] // self.large_rows)
        n_flats = row_sets.n_threads + n_nodes + len(self.spills) * (n_nodes > 0)
        n_outputs = row_sets.batch.nodes.sums.shape[1]
        self.flats = np.zeros((n_flats, n_outputs, self.slot_offsets[-1] + 1, 2), np.int64)


@inline
def is_summed(histograms: Histograms, tree: int, feature: int) -> bool:
    return not histograms.skips_undrawn or histograms.row_sets.batch.drawn[tree, feature]


@inline
def add_node(
    histograms: Histograms, seat: int, slot: int, flat: int, first: int, last: int
) -> None:
    """Add all of a node's rows to one histogram, for the features `first:last`."""
    row_sets = histograms.row_sets
    tree = row_sets.batch.nodes.table[slot].tree
    for shard in range(row_sets.first_shard, row_sets.last_shard):
        span = row_sets.spans[shard, slot, FITTED]
        if span[START] < span[STOP]:
            call(
                histograms.add_rows,
                histograms,
                seat,
                flat,
                tree,
                span[START],
                span[STOP],
                first,
                last,
            )


@inline
def _choose_large(histograms: Histograms) -> int:
    """Give the large nodes their histograms. Return what they cost in this page, in rows."""
    row_sets, batch = histograms.row_sets, histograms.row_sets.batch
    flat, cost = row_sets.n_threads, 0
    for job in range(batch.n_summed):
        slot, histograms.flat_of[job] = batch.summed[job], -1
        if batch.nodes.table[slot].n_rows >= histograms.large_rows:
            histograms.flat_of[job], flat = flat, flat + 1
            cost += count_fitted(row_sets, slot, row_sets.first_shard, row_sets.last_shard)
    return cost


@inline
def _plan_parts(histograms: Histograms, share: int) -> int:
    """Cut the large nodes into parts of about `share` rows, and return the count of parts."""
    row_sets, batch = histograms.row_sets, histograms.row_sets.batch
    first_shard, last_shard = row_sets.first_shard, row_sets.last_shard
    spare = row_sets.n_threads
    for job in range(batch.n_summed):
        spare += histograms.flat_of[job] >= 0
    part = count = done = histograms.part_starts[0] = histograms.n_spills = 0
    for job in range(batch.n_summed):
        slot, flat = batch.summed[job], histograms.flat_of[job]
        n_rows = count_fitted(row_sets, slot, first_shard, last_shard) if flat >= 0 else 0
        if not n_rows:
            continue
        if done >= (part + 1) * share:
            part += 1
            histograms.part_starts[part] = count
        segment = histograms.segments[count]
        segment.slot, segment.flat, segment.start = slot, flat, 0
        segment.stop = row_sets.rows.shape[1]
        segment.stride = (
            1 + _VISIT_COSTS * histograms.node_rows * (last_shard - first_shard) // n_rows
        )
        count, node_end = count + 1, done + n_rows
        for shard in range(first_shard, last_shard):
            span = row_sets.spans[shard, slot, FITTED]
            done += span[STOP] - span[START]
            # What is left of the node must be worth a spare histogram.
            while (part + 1) * share < min(done, node_end - 2 * histograms.node_rows):
                part += 1
                histograms.part_starts[part] = count
                histograms.segments[count] = histograms.segments[count - 1]
                segment = histograms.segments[count]
                segment.start = max(span[STOP] - (done - part * share), span[START])
                histograms.segments[count - 1].stop, segment.flat = segment.start, spare
                histograms.spills[histograms.n_spills, 0] = flat
                histograms.spills[histograms.n_spills, 1] = spare
                histograms.n_spills += 1
                count, spare = count + 1, spare + 1
    histograms.part_starts[part + 1] = count
    return part + 1


@step
def sum_page(histograms: Histograms) -> int:
    """Add the page's rows to the histograms of the batch's large nodes."""
    row_sets, n_rows = histograms.row_sets, _choose_large(histograms)
    if not n_rows:
        return 0
    n_outputs, n_slots = histograms.flats.shape[1], histograms.flats.shape[2]
    cells = n_rows * histograms.row_cells * n_outputs
    n_tasks = count_tasks(row_sets.n_threads, cells, _MIN_TASK_CELLS, _PARTS_A_THREAD)
    # A part should cost several times what its spare histogram does.
    n_tasks = min(
        n_tasks, row_sets.n_threads * (1 + n_rows // (32 * histograms.node_rows * n_tasks))
    )
    n_parts = min(-(-n_tasks // histograms.n_blocks), len(histograms.spills))
    n_parts = _plan_parts(histograms, n_rows // n_parts + 1)
    share_out(row_sets.board, histograms.sum_part, n_parts * histograms.n_blocks)
    if histograms.n_spills:
        cells = histograms.n_spills * n_outputs * n_slots
        histograms.n_strips = count_tasks(row_sets.n_threads, cells, _MIN_TASK_CELLS // 4, 1)
        share_out(row_sets.board, histograms.merge_strip, histograms.n_strips)
    return 0


@step
def _sum_part(histograms: Histograms, task: int, seat: int) -> int:
    row_sets, table = histograms.row_sets, histograms.row_sets.batch.nodes.table
    part, block = divmod(task, histograms.n_blocks)
    first, last = task_range(block, histograms.n_blocks, len(histograms.slot_offsets) - 1)
    for turn in range(row_sets.first_shard, row_sets.last_shard):
        for index in range(histograms.part_starts[part], histograms.part_starts[part + 1]):
            segment = histograms.segments[index]
            if (turn - row_sets.first_shard) % segment.stride:
                continue
            for shard in range(turn, min(turn + segment.stride, row_sets.last_shard)):
                span, tree = row_sets.spans[shard, segment.slot, FITTED], table[segment.slot].tree
                start, stop = max(span[START], segment.start), min(span[STOP], segment.stop)
                if start < stop:
                    call(
                        histograms.add_rows,
                        histograms,
                        seat,
                        segment.flat,
                        tree,
                        start,
                        stop,
                        first,
                        last,
                    )
    return 0


@step
def _merge_strip(histograms: Histograms, strip: int, _seat: int) -> int:
    """Move the spare histograms' sums to their nodes' own, in one strip of slots."""
    flats = histograms.flats
    start, stop = task_range(strip, histograms.n_strips, flats.shape[2])
    for index in range(histograms.n_spills):
        for output in range(flats.shape[1]):
            whole = flats[histograms.spills[index, 0], output, start:stop]
            spare = flats[histograms.spills[index, 1], output, start:stop]
            for slot in range(len(whole)):
                write_pair(whole, slot, plus(read_pair(whole, slot), read_pair(spare, slot)))
                write_pair(spare, slot, zero_pair())
    return 0
