"""A node's histogram as *runs*, whose cost follows the node's rows and not the bins.

A feature's run lists the bins that the node occupies, each with the sums up to and including it.
A header cell comes first, with the count of bins and sums of zero:

    flat histogram     bin   0     1     2     3     4
                       sum   0     5     0     2     0
    run                bins  2  |  1     3
                       sums  0  |  5     7

A child occupies no bin that its parent does not. So one pass over the parent's run reads and clears
the smaller child's flat histogram, subtracts it, and writes the runs of both children.
"""

import numpy as np

from glassboost.foundation.arrays import Array, Doubles, Floats, Longs
from glassboost.foundation.intrinsics import prefetch, unsigned
from glassboost.foundation.kernel import inline
from glassboost.foundation.pairs import differ, minus, plus, read_pair, write_pair, zero_pair
from glassboost.foundation.structs import Struct, array, step
from glassboost.grow.batch import Batch
from glassboost.grow.cpu.gains import PADDING

# Each seat has four lines of scratch cells: the runs of two nodes that need not be kept, and the
# candidates of two scans.
SMALLER, LARGER, FIRST_SCAN, SECOND_SCAN = range(4)


class Runs(Struct):
    """A buffer has a cell for each slot, and a feature's run starts at the feature's first slot.

    bins : (cells,)
    sums : (outputs, cells, 2)
    line_cells : the length of a line of scratch cells
    scales : (trees, outputs, 2), as the search is to see the sums
    scores, bounds : each seat's scratch for vector trees
    """

    batch: Batch
    buffer_cells: int
    line_cells: int
    slot_offsets: Longs = array(np.int64)
    bins: Array = array(np.uint32)
    sums: Longs = array(np.int64, 3, (2,))
    scales: Doubles = array(np.float64, 3, (2,))
    scores: Doubles = array(np.float64, 3)
    bounds: Floats = array(np.float32, 3, (2,))

    def __init__(self, batch: Batch, slot_offsets: Longs, n_seats: int) -> None:
        # An odd number of cache lines, so that buffers do not compete for the same cache sets.
        buffer_cells = (int(slot_offsets[-1]) + 15) // 16 * 16 | 16
        line_cells = 2 * int(np.diff(slot_offsets).max()) + 4 * PADDING
        super().__init__(
            batch=batch,
            buffer_cells=buffer_cells,
            line_cells=line_cells,
            slot_offsets=slot_offsets,
            scores=np.empty((n_seats, 3, line_cells), np.float64),
            bounds=np.empty((n_seats, batch.nodes.sums.shape[1], 2), np.float32),
        )

    def allocate(self, n_buffers: int) -> None:
        n_cells = 4 * len(self.scores) * self.line_cells + n_buffers * self.buffer_cells + PADDING
        self.bins = np.empty(n_cells, np.uint32)
        self.sums = np.empty((self.batch.nodes.sums.shape[1], n_cells, 2), np.int64)


@inline
def line_start(runs: Runs, seat: int, line: int) -> int:
    return (4 * seat + line) * runs.line_cells


@inline
def buffer_start(runs: Runs, slot: int) -> int:
    n_lines = 4 * len(runs.scores)
    return n_lines * runs.line_cells + runs.batch.nodes.table[slot].buffer * runs.buffer_cells


@inline
def gather_run(
    flat: Longs, n_bins: int, keeps_empty: bool, bins: Array, sums: Longs, run: int
) -> None:
    """Move one output of a feature's flat histogram to the run that starts at `run`."""
    at, running = run + 1, zero_pair()
    write_pair(sums, run, running)
    for i in range(n_bins):
        more = read_pair(flat, i)
        write_pair(flat, i, zero_pair())
        running = plus(running, more)
        bins[unsigned(at)] = i
        write_pair(sums, at, running)
        at += differ(more, zero_pair()) | keeps_empty
    bins[unsigned(run)] = at - run - 1


@inline
def divide_run(
    flat: Longs,
    keeps_empty: bool,
    bins: Array,
    sums: Longs,
    parent: int,
    smaller: int,
    larger: int,
    ahead: int,
) -> None:
    """Write one output of both children's runs. That of `larger` may replace the parent's.

    ahead : how far on the next feature's runs lie. Runs are too short for the CPU to fetch ahead.
    """
    small_at, large_at, small, large = smaller + 1, larger + 1, zero_pair(), zero_pair()
    write_pair(sums, smaller, small)
    for i in range(0, bins[parent], 16):
        prefetch(bins, parent + ahead + i)
    write_pair(sums, larger, large)
    for cell in range(parent + 1, parent + 1 + bins[unsigned(parent)]):
        code = bins[unsigned(cell)]
        prefetch(sums, 2 * (cell + ahead))
        prefetch(sums, 2 * (small_at + ahead))
        more = read_pair(flat, code)
        write_pair(flat, code, zero_pair())
        small = plus(small, more)
        before, large = large, minus(read_pair(sums, cell), small)
        bins[unsigned(small_at)] = bins[unsigned(large_at)] = code
        write_pair(sums, small_at, small)
        write_pair(sums, large_at, large)
        small_at += differ(more, zero_pair()) | keeps_empty
        large_at += differ(before, large) | keeps_empty
    bins[unsigned(smaller)], bins[unsigned(larger)] = small_at - smaller - 1, large_at - larger - 1


@step
def drop_empty_bins(runs: Runs, run: int) -> int:
    """Shorten a vector tree's run, whose outputs must all list the same bins."""
    at = run + 1
    for cell in range(run + 1, run + 1 + runs.bins[run]):
        is_occupied = 0
        for output in range(len(runs.sums)):
            sums = runs.sums[output]
            is_occupied |= differ(read_pair(sums, cell), read_pair(sums, at - 1))
            write_pair(sums, at, read_pair(sums, cell))
        runs.bins[at] = runs.bins[cell]
        at += is_occupied
    runs.bins[run] = at - run - 1
    return 0


class Reading(Struct):
    """out : (nodes, outputs, slots + 1, 2), all zeros"""

    runs: Runs
    slots: Longs = array(np.int64)
    out: Longs = array(np.int64, 4)


@step
def flatten_runs(reading: Reading) -> int:
    """Write the nodes' histograms in the flat layout."""
    runs, offsets = reading.runs, reading.runs.slot_offsets
    for index in range(len(reading.slots)):
        slot = reading.slots[index]
        for output in range(len(runs.sums)):
            out, sums = reading.out[index, output], runs.sums[output]
            for feature in range(len(offsets) - 1):
                run = buffer_start(runs, slot) + offsets[feature]
                for cell in range(run + 1, run + 1 + runs.bins[run]):
                    own = minus(read_pair(sums, cell), read_pair(sums, cell - 1))
                    write_pair(out, offsets[feature] + runs.bins[cell], own)
            write_pair(out, len(out) - 1, read_pair(runs.batch.nodes.sums[slot], output))
    return 0
