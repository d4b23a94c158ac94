"""Histograms on the device. They come to the host only for an observer or an allreduce."""

import numpy as np

from glassboost.foundation.arrays import Longs
from glassboost.grow.gpu.device import Buffer, Device, Launcher
from glassboost.grow.gpu.pages import Pages
from glassboost.grow.gpu.source import LEAST_SUMMED, NARROW_CODES, tiles_in
from glassboost.grow.gpu.tables import Level, Tables

# More groups balance better, but each one clears and flushes its local memory.
_GROUPS_A_CORE = 6


class Histograms:
    """`buffers` is int64 (buffers, outputs, slots + 1, 2).

    A card's memory is taken when it is asked for, not when it is touched. So `buffers` starts
    empty, and grows towards `shape` as the trees need it.
    """

    def __init__(
        self, device: Device, pages: Pages, slot_offsets: Longs, shape: tuple[int, ...]
    ) -> None:
        self._device, self._pages = device, pages
        self._most_buffers, self.buffers = shape[0], device.empty((0, *shape[1:]), np.int64)
        self._length, self._n_features = shape[1] * shape[2], len(slot_offsets) - 1
        if pages.is_dense:
            is_narrow = (np.diff(slot_offsets) <= NARROW_CODES) & (pages.code_width <= 2)
            block = device.local_sizes.block
            self._narrow = device.hold(np.unique(np.flatnonzero(is_narrow) // block) * block)
            self._wide = device.hold(wide_blocks(slot_offsets, is_narrow, device.local_sizes.slots))

    def reserve(self, count: int) -> None:
        if count > len(old := self.buffers):
            size = min(max(count, 2 * len(old)), self._most_buffers)
            self.buffers = self._device.empty((size, *old.shape[1:]), np.int64)
            self._copy(self.buffers, np.arange(len(old)), old, np.arange(len(old)))

    def build(
        self,
        launcher: Launcher,
        tables: Tables,
        level: Level,
        rows: Buffer,
        pairs: Buffer,
        may_trade: bool,
    ) -> None:
        """may_trade : see `do_trade` in `kernels/histograms.cl`"""
        on, pages, (_, n_outputs, n_slots, _) = tables.on_device, self._pages, self.buffers.shape
        nodes, n_groups = (on["nodes"], level.first), level.size * tiles_in(self._length)
        launcher.launch("clear_summed", n_groups, *nodes, self.buffers, self._length)
        n_blocks = max(len(self._narrow), len(self._wide)) if pages.is_dense else 1
        n_wanted = _GROUPS_A_CORE * self._device.description.n_cores // (n_outputs * n_blocks)
        for page, (start, stop) in enumerate(pages.bounds):
            # Each summed node adds a tile that is not whole.
            n_whole = max(n_wanted - level.size // 2, n_wanted // 2, 1)
            n_whole = min(n_whole, -(-tables.layout.n_trees * (stop - start) // LEAST_SUMMED))
            launcher.launch(
                "plan_sums", 1, *self._nodes(tables, level, may_trade), page, tables.spans,
                level.size, n_whole,
            )  # fmt: skip
            source = (
                *nodes, tables.spans, level.size, rows, pairs, pairs.shape[1], start,
                on["planes"], on["scales"], self.buffers, n_outputs, n_slots,
            )  # fmt: skip
            self._sum_page(launcher, page, (n_whole + level.size) * n_outputs, source)

    def subtract(self, launcher: Launcher, tables: Tables, level: Level, may_trade: bool) -> None:
        nodes, length = self._nodes(tables, level, may_trade), self._length
        n_groups = level.size // 2 * tiles_in(length)
        launcher.launch("subtract", n_groups, *nodes, self.buffers, length)

    def read(self, buffers: Longs) -> Longs:
        copies = self._device.empty((len(buffers), *self.buffers.shape[1:]), np.int64)
        self._copy(copies, np.arange(len(buffers)), self.buffers, buffers)
        return np.asarray(copies)

    def write(self, buffers: Longs, histograms: Longs) -> None:
        self._copy(self.buffers, buffers, self._device.hold(histograms), np.arange(len(buffers)))

    def _nodes(self, tables: Tables, level: Level, may_trade: bool) -> tuple[object, ...]:
        on = tables.on_device
        return on["nodes"], on["runs"], level.first, len(self._pages.bounds), may_trade

    def _sum_page(
        self, launcher: Launcher, page: int, n_tasks: int, source: tuple[object, ...]
    ) -> None:
        pages = self._pages
        if not pages.is_dense:
            row_ptr, slots = pages.sparse(page)
            row_cells = 1 + len(slots) // (len(row_ptr) - 1)
            launcher.launch("sum_sparse", n_tasks, *source, row_ptr, slots, row_cells)
            return
        by_row, narrow, wide = pages.by_row(page), self._narrow, self._wide
        source = (*source, by_row, pages.code_width, by_row.shape[1], pages.slot_offsets)
        launcher.launch(
            "sum_narrow", n_tasks * len(narrow), *source, self._n_features, narrow, len(narrow)
        )
        launcher.launch("sum_wide", n_tasks * len(wide), *source, wide, len(wide), not len(narrow))

    def _copy(self, targets: Buffer, into: Longs, sources: Buffer, taken: Longs) -> None:
        jobs, n_groups = np.stack([into, taken], axis=1), len(into) * tiles_in(self._length)
        self._device.launch("copy_histograms", n_groups, targets, sources, jobs, self._length)


def wide_blocks(slot_offsets: Longs, is_narrow: Longs, room: int) -> Longs:
    """Return (blocks, 2): the first and the count of neighbouring features that are not narrow.

    A block has at most `room` slots, or else a single feature.
    """
    blocks: list[list[int]] = []
    for feature in np.flatnonzero(~is_narrow).tolist():
        first, count = blocks[-1] if blocks else (0, -1)
        if first + count == feature and slot_offsets[feature + 1] - slot_offsets[first] <= room:
            blocks[-1][1] += 1
        else:
            blocks.append([feature, 1])
    return np.array(blocks, np.int64).reshape(-1, 2)
