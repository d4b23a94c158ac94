"""Turns values into bin numbers: the count of cuts at or below a value, capped at the last bin."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from glassboost.data.binned import BinnedMatrix, Bins, DenseBins, Page, SparseBins
from glassboost.data.blocks import Block, DenseBlock, SparseBlock, offsets_of, rows_in_chunk
from glassboost.data.cuts import Cuts
from glassboost.foundation.arrays import Array, Bools, Floats, Ints, Longs
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import kernel
from glassboost.foundation.threads import run_row_blocks

_TILE_ROWS = 256


def in_memory(bins: Bins) -> Callable[[], Bins]:
    return lambda: bins


def code_type_for(cuts: Cuts, has_missing: Bools) -> np.dtype[Any]:
    """Only a column with missing values needs room for the missing code."""
    n_codes = np.diff(cuts.offsets)[: len(has_missing)] + has_missing
    return np.min_scalar_type((n_codes - 1).max(initial=0))


def bin_blocks(
    blocks: Iterable[Block],
    cuts: Cuts,
    has_missing: Bools,
    n_threads: int = 1,
    keep: Callable[[Bins], Callable[[], Bins]] = in_memory,
) -> BinnedMatrix:
    """Make a page of each block. `keep` stores a page's bins, and returns what loads them.

    has_missing : (columns,), over all blocks
    """
    n_bins = np.diff(cuts.offsets)
    code_type = code_type_for(cuts, has_missing)
    # Code c lies in bin c, which for the search is the bin that ends at c + 1.
    edges = cuts.values + np.repeat(cuts.is_categorical, n_bins)
    pages, start = [], 0
    for block in blocks:
        if block.n_columns != cuts.n_features:
            raise GlassboostError(
                f"The cuts are for {cuts.n_features} columns, but the data has {block.n_columns}."
            )
        if block.n_rows == 0:
            continue
        if isinstance(block, DenseBlock):
            load = keep(_dense_bins(block, cuts.offsets, edges, code_type, n_threads))
        else:
            load = keep(_sparse_bins(block, cuts.offsets, edges, n_threads))
        pages.append(Page(start, start + block.n_rows, load))
        start += block.n_rows
    return BinnedMatrix(cuts, pages)


def _dense_bins(
    block: DenseBlock, offsets: Longs, edges: Floats, code_type: np.dtype[Any], n_threads: int
) -> DenseBins:
    by_row = np.empty(block.values.shape, code_type)
    by_column = np.empty(block.values.shape[::-1], code_type)

    def bin_rows(start: int, stop: int) -> None:
        tile = (np.empty(_TILE_ROWS, np.float32), np.empty(_TILE_ROWS, np.uint32))
        _bin_rows(block.values, start, stop, offsets, edges, *tile, by_row, by_column)

    run_row_blocks(bin_rows, block.n_rows, n_threads, rows_in_chunk(block.n_columns))
    return DenseBins(by_row, by_column)


def _sparse_bins(block: SparseBlock, offsets: Longs, edges: Floats, n_threads: int) -> SparseBins:
    slots, column_rows, column_bins = (np.empty(len(block.values), np.uint32) for _ in range(3))

    def find_slots(start: int, stop: int) -> None:
        span, n_left = slice(start, stop), np.empty(_TILE_ROWS, np.int64)
        _find_slots(block.indices[span], block.values[span], offsets, edges, n_left, slots[span])

    run_row_blocks(find_slots, len(slots), n_threads)
    column_ptr = offsets_of(block.count_present())
    cursors = column_ptr[:-1].copy()
    _sort_by_column(block.indptr, block.indices, slots, offsets, cursors, column_rows, column_bins)
    return SparseBins(block.indptr, slots, column_ptr, column_rows, column_bins)


@kernel
def _bin_rows(
    values: Floats,
    start: int,
    stop: int,
    offsets: Longs,
    edges: Floats,
    tile: Floats,
    codes: Array,
    by_row: Array,
    by_column: Array,
) -> None:
    """A tile's binary searches advance together, a step at a time.

    One search alone is a chain of comparisons, which the compiler turns into branches that are
    mispredicted half the time.
    """
    for first_row in range(start, stop, len(tile)):
        n_rows = min(len(tile), stop - first_row)
        rows, out_rows = values[first_row:], by_row[first_row:]
        for column in range(values.shape[1]):
            n_left = n_bins = offsets[column + 1] - offsets[column]
            for i in range(n_rows):
                tile[i], codes[i] = rows[i, column], 0
            while n_left > 1:
                half = n_left >> 1
                probes = edges[offsets[column] + half - 1 :]
                for i in range(n_rows):
                    codes[i] += half * (probes[codes[i]] <= tile[i])
                n_left -= half
            out_column = by_column[column, first_row:]
            for i in range(n_rows):
                out_column[i] = codes[i] if tile[i] == tile[i] else n_bins
            for i in range(n_rows):
                out_rows[i, column] = out_column[i]


@kernel
def _find_slots(
    indices: Ints, values: Floats, offsets: Longs, edges: Floats, n_left: Longs, out: Array
) -> None:
    """As in `_bin_rows`, but each search has a length of its own, in `n_left`."""
    for start in range(0, len(values), len(n_left)):
        tile, columns, at = values[start : start + len(n_left)], indices[start:], out[start:]
        longest = 0
        for i in range(len(tile)):
            at[i], n_left[i] = offsets[columns[i]], offsets[columns[i] + 1] - offsets[columns[i]]
            longest = max(longest, n_left[i])
        while longest > 1:
            for i in range(len(tile)):
                half = n_left[i] >> 1
                at[i] += half * (edges[unsigned(at[i] + half - (half > 0))] <= tile[i])
                n_left[i] -= half
            longest -= longest >> 1
        for i in range(len(tile)):
            at[i] += columns[i]


@kernel
def _sort_by_column(
    indptr: Longs,
    indices: Ints,
    slots: Array,
    offsets: Longs,
    cursors: Longs,
    out_rows: Array,
    out_bins: Array,
) -> None:
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            column = indices[entry]
            out_rows[cursors[column]] = row
            out_bins[cursors[column]] = slots[entry] - offsets[column] - column
            cursors[column] += 1
