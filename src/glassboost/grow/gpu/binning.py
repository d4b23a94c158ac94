"""Cuts and bins of a dense block, with the passes over its rows on the device."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from glassboost.data import quantiles
from glassboost.data.binning import code_type_for
from glassboost.data.blocks import DenseBlock
from glassboost.data.cuts import Cuts
from glassboost.data.probing import probe_bin_starts
from glassboost.data.quantiles import NO_KEY, UNWEIGHTED, BinStarts, SortedColumns
from glassboost.foundation.arrays import Longs
from glassboost.grow.gpu.device import Buffer, Device
from glassboost.grow.gpu.sorting import Sorter
from glassboost.grow.gpu.source import PATCH_COLUMNS, PATCH_ROWS, THREADS, tiles_in

# Of the free memory: the most that the keys take, and that the sort takes beside them.
MEMORY_SHARE = 0.25
# So many cells are sent at once, and so many are sorted at once. Either keeps a card busy.
SENT_CELLS, SORTED_CELLS = 2**24, 2**26
# Up to this length, copying a sorted column back costs less than looking values up in it.
COPIED_ROWS_A_BIN = 256
_SORT_BYTES, _WEIGHTED_SORT_BYTES = 8, 24
# The sort's counters take as much memory for a column as so many of its cells.
_COUNTER_CELLS = 32


class _Band(NamedTuple):
    """Neighbouring columns, from `first` on.

    keys : uint32 (columns, rows)
    n_present : (columns,), the rows that are not missing
    """

    first: int
    keys: Buffer
    n_present: Longs


class GpuBinner:
    """Serves one request for bins. A block that fits is sent once, for its cuts and its bins."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._room = int(device.free_bytes() * MEMORY_SHARE)
        self._kept: tuple[DenseBlock, _Band] | None = None
        self._n_present: dict[DenseBlock, Longs] = {}

    def bin_starts(
        self, block: DenseBlock, columns: Longs, weight: Longs, max_bin: int
    ) -> list[BinStarts]:
        held_weight = self._device.hold(weight) if len(weight) else None
        n_cells = self._room // (_WEIGHTED_SORT_BYTES if len(weight) else _SORT_BYTES)
        width, found = max(1, min(n_cells, SORTED_CELLS) // (block.n_rows + _COUNTER_CELLS)), []
        for band in self._bands(block):
            own = columns[(columns >= band.first) & (columns < band.first + len(band.keys))]
            for start in range(0, len(own), width):
                strip = own[start : start + width] - band.first
                found.append(_SortedStrip(band, strip, held_weight).bin_starts(max_bin))
        return found

    def by_column(self, block: DenseBlock, cuts: Cuts) -> Buffer | None:
        n_present = self._n_present.get(block)
        if n_present is None:
            n_present = np.concatenate([band.n_present for band in self._bands(block)])
        device, code_type = self._device, code_type_for(cuts, n_present < block.n_rows)
        if block.n_rows * block.n_columns * code_type.itemsize > 2 * self._room:
            return None  # Training needs two layouts. The back end says how much that takes.
        codes = device.empty((block.n_columns, block.n_rows), code_type)
        offsets, edges = device.hold(cuts.offsets), device.hold(quantiles.keys_of(cuts.edges))
        for first, keys, _ in self._bands(block):
            device.launch(
                "bin_keys", len(keys) * tiles_in(block.n_rows), keys, block.n_rows, first,
                offsets, edges, codes, code_type.itemsize,
            )  # fmt: skip
        return codes

    def _bands(self, block: DenseBlock) -> Iterator[_Band]:
        """Each band overwrites the one before it."""
        if self._kept and self._kept[0] is block:
            yield self._kept[1]
            return
        self._kept, counts = None, []
        width = max(1, min(self._room // (4 * block.n_rows), block.n_columns))
        room = self._device.empty((width, block.n_rows), np.uint32)
        for first in range(0, block.n_columns, width):
            shape = (min(width, block.n_columns - first), block.n_rows)
            band = self._send(block, first, Buffer(self._device, room.memory, shape, room.dtype))
            if width == block.n_columns:
                self._kept = block, band
            counts.append(band.n_present)
            yield band
        self._n_present[block] = np.concatenate(counts)

    def _send(self, block: DenseBlock, first: int, keys: Buffer) -> _Band:
        device, (width, n_rows) = self._device, keys.shape
        n_missing, step = device.hold(np.zeros(width, np.uint32)), max(1, SENT_CELLS // width)
        for start in range(0, n_rows, step):
            part = device.hold(block.cells[start : start + step, first : first + width])
            n_groups = -(-len(part) // PATCH_ROWS) * -(-width // PATCH_COLUMNS)
            device.launch(
                "keys_by_column", n_groups, part, len(part), width, start, keys, n_rows, n_missing
            )
        return _Band(first, keys, n_rows - np.asarray(n_missing, np.int64))


class _SortedStrip:
    """Some of a band's columns, each sorted."""

    def __init__(self, band: _Band, columns: Longs, weight: Buffer | None) -> None:
        device, n_rows = band.keys.device, band.keys.shape[1]
        sorter = Sorter(device, len(columns), n_rows, with_order=weight is not None)
        keys, n_tiles = sorter.keys, len(columns) * tiles_in(n_rows)
        device.launch("take_keys", n_tiles, band.keys, n_rows, columns, weight, keys)
        sorter.sort()
        self._keys, self._totals = keys, band.n_present[columns]
        self._cumulative: Buffer | None = None
        if weight is not None:
            self._cumulative = cumulative = device.empty(keys.shape, np.int64)
            sums, totals = device.empty((n_tiles,), np.int64), device.empty((len(keys),), np.int64)
            device.launch(
                "weigh_sorted_tiles", n_tiles, keys, sorter.order, n_rows, weight, cumulative, sums
            )
            device.launch("scan_rows", len(keys), sums, tiles_in(n_rows), totals)
            device.launch("add_earlier_tiles", n_tiles, cumulative, n_rows, sums)
            self._totals = np.asarray(totals)

    def bin_starts(self, max_bin: int) -> BinStarts:
        n_columns, n_rows = self._keys.shape
        if n_rows > COPIED_ROWS_A_BIN * max_bin:
            return probe_bin_starts(self._look_up, self._totals, max_bin)
        keys, starts = np.asarray(self._keys), np.arange(n_columns) * n_rows
        stops = starts + np.count_nonzero(keys != NO_KEY, axis=1)
        cumulative = UNWEIGHTED if self._cumulative is None else np.asarray(self._cumulative)
        columns = SortedColumns(starts, stops, keys.ravel(), cumulative.ravel(), self._totals)
        return quantiles.bin_starts_of(columns, max_bin)

    def _look_up(self, asked: Longs) -> Longs:
        device, n_asked = self._keys.device, asked.shape[1]
        found = device.empty((3, n_asked), np.int64)
        device.launch(
            "look_up_ranks", -(-n_asked // THREADS), self._keys, self._cumulative,
            self._keys.shape[1], asked, n_asked, found,
        )  # fmt: skip
        return np.asarray(found)
