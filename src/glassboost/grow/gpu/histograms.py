"""Histograms on the device. They come to the host only for an observer or an allreduce."""

import math
from typing import NamedTuple

import numpy as np

from glassboost.foundation.arrays import Longs, Records
from glassboost.grow.gpu.device import Buffer, Device
from glassboost.grow.gpu.pages import Pages
from glassboost.grow.gpu.rows import FITTED, RowSets, deal_out
from glassboost.grow.gpu.source import TILE, Action, tiles_in

# More groups balance better, but each one clears and flushes its local memory.
_GROUPS_A_CORE = 16


class Source(NamedTuple):
    """`Gradients`, all on the device."""

    pairs: Buffer
    planes: Buffer
    scales: Buffer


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
        edges = feature_blocks(slot_offsets, device.local_slots)
        self._block_edges = device.hold(edges)
        self._n_blocks = len(edges) - 1 if pages.is_dense else 1

    def build(self, nodes: Records, edges: Longs, row_sets: RowSets, source: Source) -> None:
        """edges : (nodes, pages, 2, 2), the nodes' part of `RowSets.edges`"""
        self._reserve(nodes["buffer"])
        self._update(Action.CLEAR, self.buffers, nodes["buffer"], self.buffers, nodes["buffer"])
        pages, (_, n_outputs, n_slots, _) = self._pages, self.buffers.shape
        groups_a_tile = n_outputs * self._n_blocks
        for page, (start, stop) in enumerate(pages.bounds):
            fitted = edges[:, page, FITTED, None]
            work = int((fitted[..., 1] - fitted[..., 0]).sum()) * groups_a_tile
            tile_rows = TILE * (
                1 + work // (TILE * _GROUPS_A_CORE * self._device.description.n_cores)
            )
            n_tiles, spans = deal_out(fitted, nodes["tree"], nodes["buffer"], tile_rows)
            common = (
                n_tiles * groups_a_tile, spans, len(spans), tile_rows, row_sets.rows,
                source.pairs, source.pairs.shape[1], start, source.planes, source.scales,
                self.buffers, n_outputs, n_slots,
            )  # fmt: skip
            if pages.is_dense:
                codes = pages.array(page, "by_row")
                blocks = (pages.slot_offsets, self._block_edges, self._n_blocks)
                self._device.launch("sum_dense", *common, codes, codes.dtype.itemsize, *blocks)
            else:
                row_ptr, slots = pages.array(page, "row_ptr"), pages.array(page, "slots")
                row_cells = 1 + len(slots) // (stop - start)
                self._device.launch("sum_sparse", *common, row_ptr, slots, row_cells)

    def subtract(self, buffers: Longs, taken: Longs) -> None:
        self._update(Action.SUBTRACT, self.buffers, buffers, self.buffers, taken)

    def read(self, buffers: Longs) -> Longs:
        copies = self._device.empty((len(buffers), *self.buffers.shape[1:]), np.int64)
        self._update(Action.COPY, copies, np.arange(len(buffers)), self.buffers, buffers)
        return np.asarray(copies)

    def read_totals(self, buffers: Longs) -> Longs:
        _, n_outputs, n_slots, _ = self.buffers.shape
        totals = self._device.empty((len(buffers), n_outputs, 2), np.int64)
        slots = (buffers[:, None] * n_outputs + np.arange(1, n_outputs + 1)).ravel() * n_slots - 1
        self._update(Action.COPY, totals, np.arange(len(slots)), self.buffers, slots, length=2)
        return np.asarray(totals)

    def write(self, buffers: Longs, histograms: Longs) -> None:
        self._reserve(buffers)
        copies = self._device.hold(histograms)
        self._update(Action.COPY, self.buffers, buffers, copies, np.arange(len(buffers)))

    def _reserve(self, buffers: Longs) -> None:
        count, old = int(buffers.max(initial=-1)) + 1, self.buffers
        if count > len(old):
            # A half, a quarter, ... of the most, so that each step at least doubles.
            size = self._most_buffers >> ((self._most_buffers // count).bit_length() - 1)
            grown, kept = self._device.empty((size, *old.shape[1:]), np.int64), np.arange(len(old))
            self._update(Action.COPY, grown, kept, old, kept)
            self.buffers = grown

    def _update(
        self,
        action: Action,
        targets: Buffer,
        into: Longs,
        sources: Buffer,
        taken: Longs,
        length: int = 0,
    ) -> None:
        """`into` and `taken` count runs of `length` cells, which by default are histograms."""
        length, jobs = length or math.prod(self.buffers.shape[1:]), np.stack([into, taken], axis=1)
        n_groups = len(jobs) * tiles_in(length)
        self._device.launch("update_histograms", n_groups, targets, sources, jobs, length, action)


def feature_blocks(slot_offsets: Longs, room: int) -> Longs:
    """Cut the features into runs of at most `room` slots. A wider feature is a run of its own."""
    edges = [0]
    while edges[-1] < len(slot_offsets) - 1:
        last = np.searchsorted(slot_offsets, slot_offsets[edges[-1]] + room, "right") - 1
        edges.append(max(int(last), edges[-1] + 1))
    return np.array(edges, np.int64)
