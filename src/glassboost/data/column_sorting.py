"""Sorts the keys of unweighted columns, as far as their cuts need.

The bins of a column without heavy values start at evenly spaced ranks. To find the keys there, its
range is divided into equal cells, and only the cells that hold such a rank are sorted. These
`max_bin` keys and the largest one then stand for the column, as the rule gives them the same cuts.
"""

from typing import NamedTuple

import numpy as np

from glassboost.data.quantiles import NO_KEY, UNWEIGHTED, Keys, SortedColumns, value_of
from glassboost.foundation.arrays import Array, Longs
from glassboost.foundation.intrinsics import bits_of_float, unsigned
from glassboost.foundation.kernel import inline, kernel
from glassboost.foundation.sorting import N_COUNTERS, SHORTEST, sort_run

_MOST_CELLS = 2**16
_KEYS_A_CELL = 4
# In a shorter column, chance alone fills some cell beyond a bin's share.
_FEWEST_KEYS_A_BIN = 32


class _Scratch(NamedTuple):
    """places : where the key at each rank lies among the gathered ones, once they are sorted"""

    spare: Keys
    counters: Longs
    cells: Array
    places: Array


def sort_dense_columns(keys: Keys, max_bin: int) -> SortedColumns:
    """keys : (columns, rows), overwritten"""
    offsets = np.arange(len(keys) + 1) * keys.shape[1]
    if keys.shape[1] >= SHORTEST:
        return sort_columns(keys.reshape(-1), offsets, max_bin)
    keys.sort()  # As fast, and a first model on a small table need not wait for the kernel.
    counts = (keys != NO_KEY).sum(axis=1)
    return SortedColumns(offsets[:-1], offsets[:-1] + counts, keys.reshape(-1), UNWEIGHTED, counts)


def sort_columns(keys: Keys, offsets: Longs, max_bin: int) -> SortedColumns:
    """Column j is `keys[offsets[j]:offsets[j + 1]]`, which is overwritten."""
    longest = int((offsets[1:] - offsets[:-1]).max(initial=0))
    cells, places = np.empty((2, min(longest // _KEYS_A_CELL, _MOST_CELLS) + 1), np.uint32)
    scratch = _Scratch(np.empty(longest, np.uint32), np.empty(N_COUNTERS, np.int64), cells, places)
    counts = np.empty(len(offsets) - 1, np.int64)
    _sort_columns(keys, offsets, max_bin, scratch, counts)
    return SortedColumns(offsets[:-1], offsets[:-1] + counts, keys, UNWEIGHTED, counts)


@inline
def _gather_cells_at_ranks(
    keys: Keys,
    n_present: int,
    lowest: np.uint32,
    highest: np.int64,
    max_bin: int,
    scratch: _Scratch,
) -> int:
    """Return the number of keys in `scratch.spare`, or 0 if some value may be heavy."""
    out, _, cells, places = scratch
    n_cells, share = min(n_present // _KEYS_A_CELL, _MOST_CELLS), n_present // max_bin
    origin = np.float64(value_of(lowest))
    scale = (n_cells - 1) / (value_of(np.uint32(highest)) - origin)
    cell_of = out  # Until the gathered keys overwrite it.
    for i in range(len(keys)):
        place = (value_of(keys[i]) - origin) * scale
        cell_of[i] = np.int32(place if place < n_cells else n_cells)  # `NO_KEY` has the last.
    for cell in range(n_cells + 1):
        cells[cell] = 0
    for i in range(len(keys)):
        cells[cell_of[i]] = n_keys = cells[cell_of[i]] + 1
        if n_keys > share and cell_of[i] < n_cells:
            return 0
    n_ranks, rank, below, n_wanted = 0, 0, 0, 0
    for cell in range(n_cells):
        count, cells[cell] = cells[cell], 0
        if rank < below + count:  # No cell holds two ranks.
            places[n_ranks], cells[cell] = n_wanted + rank - below, 1
            n_ranks, n_wanted = n_ranks + 1, n_wanted + count
            rank = n_ranks * n_present // max_bin
        below += count
    cells[n_cells], n_gathered = 0, 0
    for i in range(len(keys)):
        is_wanted, out[unsigned(n_gathered)] = cells[cell_of[i]], keys[i]
        n_gathered += is_wanted
    return n_gathered


@kernel
def _sort_columns(
    all_keys: Keys,
    offsets: Longs,
    max_bin: int,
    scratch: _Scratch,
    out_counts: Longs,
) -> None:
    spare, counters, _, places = scratch
    for column in range(len(out_counts)):
        keys = all_keys[offsets[column] : offsets[column + 1]]
        # `NO_KEY` plus one is 0, which keeps it out of the maximum.
        lowest, above, used_bits, n_present = np.uint32(NO_KEY), np.uint32(0), np.uint32(0), 0
        for i in range(len(keys)):
            key, is_present = keys[i], keys[i] != NO_KEY
            lowest, above = min(lowest, key), max(above, np.uint32(key + 1))
            used_bits = np.uint32(
                used_bits | (bits_of_float(value_of(key)) if is_present else np.uint32(0))
            )
            n_present += is_present
        highest, n_gathered = np.int64(above) - 1, 0
        if n_present >= _FEWEST_KEYS_A_BIN * max_bin and lowest < highest:
            n_gathered = _gather_cells_at_ranks(keys, n_present, lowest, highest, max_bin, scratch)
        # Whole numbers leave their low bits unused, and a narrow range shares its high bits.
        differing = lowest ^ (highest if n_present == len(keys) else NO_KEY)
        low_bit, high_bit = 0, 32
        while low_bit < 23 and not (used_bits >> low_bit) & 1:
            low_bit += 1
        while high_bit > 0 and not differing >> (high_bit - 1):
            high_bit -= 1
        if n_gathered:
            sort_run(spare[:n_gathered], low_bit, high_bit, keys, counters)
            for i in range(max_bin):
                keys[i] = spare[places[i]]
            keys[max_bin], n_present = highest, max_bin + 1
        else:
            sort_run(keys, low_bit, high_bit, spare, counters)
        out_counts[column] = n_present
