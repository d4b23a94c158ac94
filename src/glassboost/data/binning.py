"""Turns values into bin numbers: the count of cuts at or below a value, capped at the last bin."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from glassboost.data.binned import BinnedMatrix, Binner, Bins, DenseBins, Page, SparseBins
from glassboost.data.blocks import Block, DenseBlock, SparseBlock, rows_in_chunk
from glassboost.data.by_column import ColumnOrder, even_runs, load_ahead
from glassboost.data.cuts import Cuts
from glassboost.foundation.arrays import Array, Bools, Floats, Longs
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import inline, kernel, subroutine
from glassboost.foundation.threads import run_row_blocks, run_tasks

_TILE_ROWS = 256
_CELLS_A_BIN = 4
_LARGEST = float(np.finfo(np.float32).max)


class _Grid(NamedTuple):
    """Divides the range of each feature's cuts into equal cells, so that a search starts close by.

    offsets, edges : as `Cuts.offsets`, and the value at which each bin ends
    scales : (features,), cells for each unit of value, counted from the feature's first edge
    first_bins : for each cell, the first of the `widths[feature]` bins that its values can lie in
    """

    offsets: Longs
    edges: Floats
    scales: Floats
    first_bins: Array
    widths: Longs


def _grid_of(cuts: Cuts, n_threads: int) -> _Grid:
    edges = cuts.edges
    scales, widths = np.empty(cuts.n_features, np.float32), np.empty(cuts.n_features, np.int64)
    first_bins = np.empty(_CELLS_A_BIN * len(edges), np.uint32)
    grid, runs = (
        _Grid(cuts.offsets, edges, scales, first_bins, widths),
        even_runs(cuts.offsets, n_threads),
    )
    run_tasks(lambda run: _fill_grid(grid, runs[run], runs[run + 1]), len(runs) - 1, n_threads)
    return grid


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
    code_type, grid = code_type_for(cuts, has_missing), _grid_of(cuts, n_threads)
    pages, start = [], 0
    for block in blocks:
        _check_width(block, cuts)
        if block.n_rows == 0:
            continue
        if isinstance(block, DenseBlock):
            load = keep(_dense_bins(block, grid, code_type, n_threads))
        else:
            load = keep(_sparse_bins(block, grid, cuts.slot_offsets, n_threads))
        pages.append(Page(start, start + block.n_rows, load))
        start += block.n_rows
    return BinnedMatrix(cuts, pages)


def bin_on_device(block: DenseBlock, cuts: Cuts, n_threads: int, binner: Binner) -> BinnedMatrix:
    """The host bins the block again if it ever needs to, so it never depends on the device."""
    _check_width(block, cuts)

    @cache
    def load() -> Bins:
        code_type = code_type_for(cuts, block.count_present(n_threads) < block.n_rows)
        return _dense_bins(block, _grid_of(cuts, n_threads), code_type, n_threads)

    held = binner.by_column(block, cuts)
    return BinnedMatrix(cuts, [Page(0, block.n_rows, load, held)])


def _check_width(block: Block, cuts: Cuts) -> None:
    if block.n_columns != cuts.n_features:
        raise GlassboostError(
            f"The cuts are for {cuts.n_features} columns, but the data has {block.n_columns}."
        )


def _dense_bins(
    block: DenseBlock, grid: _Grid, code_type: np.dtype[Any], n_threads: int
) -> DenseBins:
    by_row = np.empty(block.values.shape, code_type)
    by_column = np.empty(block.values.shape[::-1], code_type)

    def bin_rows(start: int, stop: int) -> None:
        tile = (np.empty(_TILE_ROWS, np.float32), np.empty(_TILE_ROWS, np.uint32))
        _bin_rows(block.values, start, stop, grid, *tile, by_row, by_column)

    run_row_blocks(bin_rows, block.n_rows, n_threads, rows_in_chunk(block.n_columns))
    return DenseBins(by_row, by_column)


def _sparse_bins(
    block: SparseBlock, grid: _Grid, slot_offsets: Longs, n_threads: int
) -> SparseBins:
    order, column_rows = ColumnOrder(block, n_threads), np.empty(len(block.values), np.uint32)
    values, runs = order.values(column_rows), even_runs(order.column_ptr, 4 * n_threads)
    column_bins = values.view(np.uint32)  # Each bin takes the place of its value.

    def bin_columns(run: int) -> None:
        tile = np.empty(_TILE_ROWS, np.float32)
        _bin_columns(values, order.column_ptr, runs[run], runs[run + 1], grid, tile, column_bins)

    run_tasks(bin_columns, len(runs) - 1, n_threads)
    slots = order.by_row(column_bins, slot_offsets)
    return SparseBins(block.indptr, slots, order.column_ptr, column_rows, column_bins)


@inline
def _cell_of(value: np.float32, origin: np.float32, scale: np.float32, n_bins: int) -> np.int32:
    """Cells ascend with the values, however the arithmetic rounds or overflows. NaN has cell 0."""
    place, last = (value - origin) * scale, np.float32(min(_CELLS_A_BIN * n_bins, 2**24) - 1)
    place = place if place > 0 else np.float32(0)
    return np.int32(place if place < last else last)


@kernel
def _fill_grid(grid: _Grid, first_column: int, stop_column: int) -> None:
    for column in range(first_column, stop_column):
        start, n_bins = grid.offsets[column], grid.offsets[column + 1] - grid.offsets[column]
        edges = grid.edges[start : start + n_bins - 1]  # The last bin has no end.
        first_bins = grid.first_bins[_CELLS_A_BIN * start : _CELLS_A_BIN * (start + n_bins)]
        span = np.float64(edges[n_bins - 2]) - np.float64(edges[0]) if n_bins > 2 else 1.0
        scale = grid.scales[column] = np.float32(min((len(first_bins) - 1) / span, _LARGEST))
        for cell in range(len(first_bins)):
            first_bins[cell] = 0
        width = 1
        for i in range(len(edges)):
            own_cell = _cell_of(edges[i], edges[0], scale, n_bins)
            first_bins[own_cell] += 1
            width = max(width, first_bins[own_cell] + 1)
        n_below = 0
        for cell in range(len(first_bins)):
            first_bins[cell], n_below = min(n_below, n_bins - width), n_below + first_bins[cell]
        grid.widths[column] = width


@subroutine
def _find_bins(values: Floats, grid: _Grid, column: int, out: Array) -> None:
    """All binary searches advance together, a step at a time.

    One search alone is a chain of comparisons, which the compiler turns into branches that are
    mispredicted half the time.
    """
    start, n_bins = grid.offsets[column], grid.offsets[column + 1] - grid.offsets[column]
    origin, scale, n_left = grid.edges[start], grid.scales[column], grid.widths[column]
    first_bins = grid.first_bins[_CELLS_A_BIN * start :]
    for i in range(len(values)):
        out[i] = _cell_of(values[i], origin, scale, n_bins)
    for i in range(len(values)):
        out[i] = first_bins[out[i]]
    while n_left > 1:
        half = n_left >> 1
        probes = grid.edges[start + half - 1 :]
        for i in range(len(values)):
            out[i] += half * (probes[out[i]] <= values[i])
        n_left -= half


@kernel
def _bin_rows(
    values: Floats,
    start: int,
    stop: int,
    grid: _Grid,
    tile: Floats,
    codes: Array,
    by_row: Array,
    by_column: Array,
) -> None:
    for first_row in range(start, stop, len(tile)):
        n_rows = min(len(tile), stop - first_row)
        rows, out_rows = values[first_row:], by_row[first_row:]
        for column in range(values.shape[1]):
            load_ahead(rows, 0, n_rows, column)
            for i in range(n_rows):
                tile[i] = rows[i, unsigned(column)]
            _find_bins(tile[:n_rows], grid, column, codes)
            n_bins = np.uint32(grid.offsets[column + 1] - grid.offsets[column])
            out_column = by_column[column, first_row:]
            for i in range(n_rows):
                out_column[i] = codes[i] if tile[i] == tile[i] else n_bins
            for i in range(n_rows):
                out_rows[i, unsigned(column)] = out_column[i]


@kernel
def _bin_columns(
    values: Floats,
    column_ptr: Longs,
    first_column: int,
    stop_column: int,
    grid: _Grid,
    tile: Floats,
    out: Array,
) -> None:
    """`out` may lie where `values` does."""
    for column in range(first_column, stop_column):
        for start in range(column_ptr[column], column_ptr[column + 1], len(tile)):
            n_entries = min(len(tile), column_ptr[column + 1] - start)
            for i in range(n_entries):
                tile[i] = values[unsigned(start + i)]
            _find_bins(tile[:n_entries], grid, column, out[start:])
