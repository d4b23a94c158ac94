"""Turns values into bin numbers: the count of cuts at or below a value, capped at the last bin."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from glassboost.arrays import Array, Bools, Floats, Ints, Longs
from glassboost.data.binned import BinnedMatrix, Bins, DenseBins, Page, SparseBins
from glassboost.data.blocks import Block, DenseBlock, SparseBlock, offsets_of, rows_in_chunk
from glassboost.data.cuts import Cuts
from glassboost.errors import GlassboostError
from glassboost.runtime.intrinsics import unsigned
from glassboost.runtime.kernel import inline, kernel
from glassboost.runtime.threads import run_row_blocks

_TILE_ROWS = 128


def in_memory(bins: Bins) -> Callable[[], Bins]:
    return lambda: bins


def bin_blocks(
    blocks: Iterable[Block],
    cuts: Cuts,
    has_missing: Bools,
    n_threads: int = 1,
    keep: Callable[[Bins], Callable[[], Bins]] = in_memory,
) -> BinnedMatrix:
    """Make a page of each block. `keep` stores a page's bins, and returns what loads them.

    has_missing : (columns,), over all blocks. Only such a column needs room for the missing code.
    """
    n_bins = np.diff(cuts.offsets)
    code_type = np.min_scalar_type((n_bins[: len(has_missing)] - 1 + has_missing).max(initial=0))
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
    run_row_blocks(
        lambda start, stop: _bin_rows(block.values, start, stop, offsets, edges, by_row, by_column),
        block.n_rows,
        n_threads,
        rows_in_chunk(block.n_columns),
    )
    return DenseBins(by_row, by_column)


def _sparse_bins(block: SparseBlock, offsets: Longs, edges: Floats, n_threads: int) -> SparseBins:
    slots, column_rows, column_bins = (np.empty(len(block.values), np.uint32) for _ in range(3))

    def find_slots(start: int, stop: int) -> None:
        span = slice(start, stop)
        _find_slots(block.indices[span], block.values[span], offsets, edges, slots[span])

    run_row_blocks(find_slots, len(slots), n_threads)
    column_ptr = offsets_of(block.count_present())
    cursors = column_ptr[:-1].copy()
    _sort_by_column(block.indptr, block.indices, slots, offsets, cursors, column_rows, column_bins)
    return SparseBins(block.indptr, slots, column_ptr, column_rows, column_bins)


@inline
def _advance(edges: Floats, at: int, half: int, value: np.float32) -> int:
    """Take one step of a binary search, with no branch to mispredict."""
    return at + half * (edges[unsigned(at + half - 1)] <= value)


@inline
def _store(
    value: np.float32,
    code: int,
    n_bins: int,
    row: int,
    column: int,
    by_row: Array,
    by_column: Array,
) -> None:
    code = code if value == value else n_bins
    by_row[unsigned(row), unsigned(column)] = code
    by_column[unsigned(column), unsigned(row)] = code


@kernel
def _bin_rows(
    values: Floats,
    start: int,
    stop: int,
    offsets: Longs,
    edges: Floats,
    by_row: Array,
    by_column: Array,
) -> None:
    for tile in range(start, stop, _TILE_ROWS):
        last = (tile + _TILE_ROWS if tile + _TILE_ROWS < stop else stop) - 1
        for column in range(values.shape[1]):
            first = offsets[column]
            n_bins = offsets[column + 1] - first
            # Four searches at once hide each other's latency. The last row fills up a short four.
            for row0 in range(tile, last + 1, 4):
                row1 = row0 + (row0 < last)
                row2 = row1 + (row1 < last)
                row3 = row2 + (row2 < last)
                x0, x1 = values[unsigned(row0), column], values[unsigned(row1), column]
                x2, x3 = values[unsigned(row2), column], values[unsigned(row3), column]
                at0 = at1 = at2 = at3 = first
                n_left = n_bins
                while n_left > 1:
                    half = n_left >> 1
                    at0, at1 = _advance(edges, at0, half, x0), _advance(edges, at1, half, x1)
                    at2, at3 = _advance(edges, at2, half, x2), _advance(edges, at3, half, x3)
                    n_left -= half
                _store(x0, at0 - first, n_bins, row0, column, by_row, by_column)
                _store(x1, at1 - first, n_bins, row1, column, by_row, by_column)
                _store(x2, at2 - first, n_bins, row2, column, by_row, by_column)
                _store(x3, at3 - first, n_bins, row3, column, by_row, by_column)


@kernel
def _find_slots(indices: Ints, values: Floats, offsets: Longs, edges: Floats, out: Array) -> None:
    for entry in range(len(values)):
        column = indices[entry]
        at = offsets[column]
        n_left = offsets[column + 1] - at
        while n_left > 1:
            half = n_left >> 1
            at = _advance(edges, at, half, values[entry])
            n_left -= half
        out[entry] = at + column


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
