"""Sparse rows regrouped by blocks of features, so that the search can sum a block in its cache.

With many columns, a flat histogram is megabytes of which a node touches little, and fetching it
from memory costs more than all the sums.
"""

import numpy as np

from glassboost.data.binned import BinnedMatrix, Bins, SparseBins
from glassboost.foundation.arrays import Array, Longs
from glassboost.foundation.intrinsics import prefetch, signed, unsigned
from glassboost.foundation.pairs import add_pair, fixed_pair, or_zero, pair_address
from glassboost.foundation.structs import Struct, array, step
from glassboost.grow.cpu.histograms import Histograms
from glassboost.grow.cpu.pages import Sparse, as_struct
from glassboost.grow.cpu.summing import page_gradients

_BLOCK_SLOTS = 100_000
# With more entries than this a slot, fetching the histogram is a small part of the work.
_MOST_ENTRIES_A_SLOT = 32
# Entries are added this many at a time, as a loop of two or three turns cannot be predicted.
_AT_ONCE = 4
_ROWS_AHEAD = 8


class SparseBlocks(Struct):
    """feature_starts, slot_starts : (blocks + 1,)
    row_ptr : (blocks, rows + 1), in `slots`
    """

    page: Sparse
    feature_starts: Longs = array(np.int64)
    slot_starts: Longs = array(np.int64)
    row_ptr: Array = array(np.uint32, 2)
    slots: Array = array(np.uint32)


def sparse_blocks(binned: BinnedMatrix, n_threads: int) -> SparseBlocks | None:
    """Return the blocks, if the matrix is sparse, in memory and of a shape that gains by them."""
    bins = binned.pages[0].load() if len(binned.pages) == 1 else None
    if not isinstance(bins, SparseBins):
        return None
    offsets, n_entries = binned.cuts.slot_offsets, len(bins.slots)
    # Each block costs a visit to each row.
    n_blocks = min(int(offsets[-1]) // _BLOCK_SLOTS, n_entries // (_AT_ONCE * binned.n_rows))
    if n_blocks < 2 or n_entries > min(_MOST_ENTRIES_A_SLOT * offsets[-1], 2**31):
        return None
    n_blocks = -(-n_blocks // n_threads) * n_threads
    costs = bins.column_ptr + 8 * offsets
    starts = np.unique(costs.searchsorted(costs[-1] * np.arange(n_blocks + 1) // n_blocks))
    blocks = SparseBlocks(
        feature_starts=starts,
        slot_starts=offsets[starts],
        row_ptr=np.empty((len(starts) - 1, binned.n_rows + 1), np.uint32),
        slots=np.zeros(n_entries + _AT_ONCE, np.uint32),
    )
    blocks.row_ptr[:, 0] = bins.column_ptr[starts[:-1]]
    fill_blocks(blocks, bins)
    return blocks


def fill_blocks(blocks: SparseBlocks, bins: Bins) -> None:
    """`bins` must have the cells that the blocks were made for."""
    blocks.update(page=as_struct(bins))
    _regroup(blocks)


@step
def _regroup(blocks: SparseBlocks) -> int:
    page, row_ptr = blocks.page, blocks.row_ptr
    for row in range(row_ptr.shape[1] - 1):
        entry, stop = page.row_ptr[row], page.row_ptr[row + 1]
        for block in range(len(row_ptr)):
            at = signed(row_ptr[block, row])
            while entry < stop and page.slots[unsigned(entry)] < blocks.slot_starts[block + 1]:
                blocks.slots[unsigned(at)] = page.slots[unsigned(entry)]
                at, entry = at + 1, entry + 1
            row_ptr[block, row + 1] = at
    return 0


@step
def add_block(
    blocks: SparseBlocks,
    histograms: Histograms,
    _seat: int,
    flat: int,
    tree: int,
    start: int,
    stop: int,
    first: int,
    _last: int,
) -> int:
    """Do what `summing.add_dense` does, for the block that starts at the feature `first`."""
    block = 0
    while blocks.feature_starts[block] < first:
        block += 1
    rows, row_ptr, slots = (
        histograms.row_sets.rows[tree, start:stop],
        blocks.row_ptr[block],
        blocks.slots,
    )
    for output in range(histograms.flats.shape[1]):
        pairs, scales = page_gradients(histograms, tree, output)
        target = pair_address(histograms.flats[flat, output], 0)
        for i in range(len(rows)):
            prefetch(row_ptr, rows[unsigned(min(i + 2 * _ROWS_AHEAD, len(rows) - 1))])
            prefetch(slots, row_ptr[rows[unsigned(min(i + _ROWS_AHEAD, len(rows) - 1))]])
            row, pair = unsigned(rows[i]), fixed_pair(pairs, rows[i], scales)
            entry, end = signed(row_ptr[row]), signed(row_ptr[row + unsigned(1)])
            while entry < end:
                for extra in range(_AT_ONCE):  # The next rows' slots get zeros.
                    own = or_zero(pair, entry + extra < end)
                    add_pair(target, slots[unsigned(entry + extra)], own)
                entry += _AT_ONCE
    return 0
