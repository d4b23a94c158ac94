"""A copy of a matrix's bins in memory, in which only the cells that change bins are written."""

from dataclasses import replace

import numpy as np

from glassboost.data.binned import Bins, DenseBins, SparseBins
from glassboost.data.blocks import Block, SparseBlock
from glassboost.data.by_column import ColumnOrder
from glassboost.data.tree_cuts.strips import ROW_BITS, TASK_ENTRIES, Strip
from glassboost.foundation.arrays import Array, Longs
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import inline
from glassboost.foundation.team import Team, task_range, team_kernel

_TILE_ROWS = 256


class DenseRebinner:
    def __init__(self, bins: DenseBins, n_threads: int) -> None:
        self._bins = DenseBins(bins.by_row.copy(), bins.by_column.copy())
        self._team, self._starts = Team(n_threads), np.empty((0, 0), np.int64)

    def rebin(self, strip: Strip, starts: Longs) -> Bins:
        """`strip` must be the same in each call. The result of the last call is overwritten."""
        team, by_row, by_column = self._team, self._bins.by_row, self._bins.by_column
        n_tasks = team.n_tasks(len(strip.entries), 4 * TASK_ENTRIES)
        places = strip.entries, strip.columns * len(by_row)
        _write_codes(team, n_tasks, n_tasks, *places, self._starts, starts, by_column.reshape(-1))
        _copy_columns(team, n_tasks, n_tasks, strip.columns, by_column, by_row)
        self._starts = starts
        return self._bins


class SparseRebinner:
    def __init__(self, bins: SparseBins, block: Block, slot_offsets: Longs, n_threads: int) -> None:
        assert isinstance(block, SparseBlock)
        self._bins = replace(bins, column_bins=bins.column_bins.copy())
        self._order, self._slot_offsets = ColumnOrder(block, n_threads), slot_offsets
        self._team, self._starts = Team(n_threads), np.empty((0, 0), np.int64)
        self._places: Array | None = None

    def rebin(self, strip: Strip, starts: Longs) -> Bins:
        """Do what `DenseRebinner.rebin` does."""
        if self._places is None:
            self._places = self._places_in_columns(strip)
        team, bins = self._team, self._bins
        n_tasks = team.n_tasks(len(strip.entries), 4 * TASK_ENTRIES)
        places = self._places, bins.column_ptr[strip.columns]
        _write_codes(team, n_tasks, n_tasks, *places, self._starts, starts, bins.column_bins)
        self._starts = starts
        return replace(bins, slots=self._order.by_row(bins.column_bins, self._slot_offsets))

    def _places_in_columns(self, strip: Strip) -> Array:
        """Return the place of each of the strip's entries among its column's cells."""
        bins, places = self._bins, np.empty(len(strip.entries), np.uint32)
        place_of_row = np.empty(len(bins.row_ptr), np.uint32)
        for index, column in enumerate(strip.columns.tolist()):
            rows = bins.column_rows[bins.column_ptr[column] : bins.column_ptr[column + 1]]
            own = slice(strip.offsets[index], strip.offsets[index + 1])
            place_of_row[rows] = np.arange(len(rows))
            places[own] = place_of_row[strip.entries[own] & ROW_BITS]
        return places


@inline
def _fill(places: Array, start: int, stop: int, code: int, out: Array) -> None:
    for entry in range(start, stop):
        out[places[unsigned(entry)] & ROW_BITS] = code


@team_kernel
def _write_codes(
    task: int,
    _seat: int,
    n_tasks: int,
    places: Array,
    bases: Longs,
    before: Longs,
    starts: Longs,
    out: Array,
) -> None:
    """An entry's code lies at its column's base plus the low 32 bits of its place.

    before : the `starts` that `out` holds, or empty if they are not known
    """
    first, last = task_range(task, n_tasks, len(starts))
    for column in range(first, last):
        codes = out[bases[column] :]
        for code in range(starts.shape[1] - 1):
            start, stop = starts[column, code], starts[column, code + 1]
            if len(before):
                _fill(places, start, min(stop, before[column, code]), code, codes)
                start = max(start, before[column, code + 1])
            _fill(places, start, stop, code, codes)


@team_kernel
def _copy_columns(
    task: int, _seat: int, n_tasks: int, columns: Longs, by_column: Array, out_by_row: Array
) -> None:
    start, stop = task_range(task, n_tasks, len(out_by_row))
    for first in range(start, stop, _TILE_ROWS):
        tile = out_by_row[first : min(first + _TILE_ROWS, stop)]
        for column in columns:
            codes = by_column[unsigned(column), first:]
            for row in range(len(tile)):
                tile[row, unsigned(column)] = codes[row]
