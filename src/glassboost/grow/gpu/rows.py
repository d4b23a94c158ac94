"""Which rows are in which node. The rows are listed on the device, and the host knows where.

Within each page, a node owns two spans of the list: the rows that its tree is fitted on, and those
that only ride along. The list has two halves, and a node's children lie in the other one.
"""

from typing import Any

import numpy as np

from glassboost.foundation.arrays import Array, Bools, Floats, Ints, Longs
from glassboost.grow.backend import Held
from glassboost.grow.gpu.device import Device
from glassboost.grow.gpu.pages import Pages
from glassboost.grow.gpu.source import TILE
from glassboost.grow.nodes import Nodes, extended

FITTED, RIDING = 0, 1


def deal_out(
    edges: Longs, trees: Array, subjects: Array, tile_rows: int = TILE
) -> tuple[int, Longs]:
    """Return the count of tiles and the kernels' `Span`s, given `edges` (nodes, spans, 2)."""
    spans = np.empty((*edges.shape[:2], 5), np.int64)
    spans[:, :, 1:3], spans[:, :, 3], spans[:, :, 4] = edges, trees[:, None], subjects[:, None]
    spans = spans.reshape(-1, 5)
    n_tiles = (spans[:, 2] - spans[:, 1] + tile_rows - 1) // tile_rows
    spans[:, 0] = n_tiles.cumsum() - n_tiles
    return int(n_tiles.sum()), spans


class RowSets:
    """rows : uint32 (2, trees, rows), numbered within their page
    edges : (slots, pages, 2, 2), the start and stop of the FITTED and the RIDING rows
    """

    def __init__(self, device: Device, pages: Pages, n_rows: int) -> None:
        self._device, self._pages, self._n_rows = device, pages, n_rows
        self.rows = device.empty((2, 0, n_rows), np.uint32)
        self.edges = np.zeros((0, len(pages.bounds), 2, 2), np.int64)
        self._lefts = np.empty(0, np.int64)

    def reserve(self, n_slots: int) -> None:
        self.edges = extended(self.edges, n_slots)
        self._lefts = np.append(self._lefts, np.full(n_slots - len(self._lefts), -1))

    def reset(self, n_trees: int, fitted: Held | None) -> Longs:
        if self.rows.shape[1] < n_trees:
            self.rows = self._device.empty((2, n_trees, self._n_rows), np.uint32)
        self._lefts[:] = -1
        roots = np.arange(n_trees)
        for page, bounds in enumerate(self._pages.bounds):
            edges = roots[:, None, None] * self._n_rows + np.array(bounds)
            parts = self._split("fill_roots", edges, roots, fitted, self._n_rows, bounds[0])
            self.edges[roots, page] = parts[:, :, 0]
        return self._count_fitted(roots)

    def partition(self, nodes: Nodes, batch: Longs, goes_left: Bools) -> Longs:
        self._lefts[batch] = lefts = nodes.table["left"][batch]
        children, trees, pages = lefts[:, None] + (0, 1), nodes.table["tree"][batch], self._pages
        hold = self._device.hold
        splits = (hold(nodes.splits["feature"][batch]), hold(goes_left), goes_left.shape[1])
        for page, (start, stop) in enumerate(pages.bounds):
            bins: tuple[Any, ...]
            if pages.is_dense:
                codes = pages.array(page, "by_column")
                kernel, bins = "partition_dense", (codes, codes.dtype.itemsize, stop - start)
            else:
                cells = (pages.array(page, "row_ptr"), pages.array(page, "slots"))
                kernel, bins = "partition_sparse", (*cells, pages.slot_offsets)
            parts = self._split(kernel, self.edges[batch, page], trees, *splits, *bins)
            self.edges[children, page] = parts
        return self._count_fitted(children)

    def add_leaves(
        self, trees: Longs, leaves: Longs, values: Floats, outputs: Longs, margin: Held
    ) -> None:
        rest = (self._device.hold(values), values.shape[1], outputs, margin, margin.shape[1])
        # Floats are added in the order of the trees, so those of one output take turns.
        turns = (np.arange(len(outputs)) - np.searchsorted(outputs, outputs))[trees]
        for turn in range(turns.max() + 1):
            self._visit("add_leaves", trees, leaves, np.flatnonzero(turns == turn), *rest)

    def positions(self, tree: int, leaves: Longs, ids: Ints) -> Ints:
        positions = self._device.empty((self._n_rows,), np.int32)
        trees = np.full(len(leaves), tree)
        self._visit("mark_leaves", trees, leaves, np.arange(len(leaves)), ids, positions)
        return np.asarray(positions)

    def _split(self, kernel: str, edges: Longs, trees: Longs, *arguments: Any) -> Longs:
        """Part the spans (nodes, spans, 2). Return their left and right parts, as a second axis."""
        n_tiles, spans = deal_out(edges, trees, np.arange(len(edges)))
        claimed, half = self._device.hold(np.zeros_like(edges)), self.rows.size // 2
        self._device.launch(
            kernel, n_tiles, spans, len(spans), self.rows, half, claimed, *arguments
        )
        moved = edges + np.where(edges[:, :, :1] < half, half, -half)
        parts = np.stack([moved, moved], axis=1)
        parts[:, 0, :, 1] = parts[:, 1, :, 0] = moved[:, :, 0] + np.asarray(claimed)[:, :, 0]
        return parts

    def _visit(
        self, kernel: str, trees: Longs, leaves: Longs, places: Longs, *arguments: Any
    ) -> None:
        """Run a kernel over the rows of `leaves[places]`."""
        slots = leaves[places]
        # A queue may have opened a leaf and not kept its split. Its rows are then further down.
        while (is_open := self._lefts[slots] >= 0).any():
            lefts = self._lefts[slots[is_open]]
            slots = np.concatenate([slots[~is_open], lefts, lefts + 1])
            places = np.concatenate([places[~is_open], places[is_open], places[is_open]])
        for page, (start, _) in enumerate(self._pages.bounds):
            n_tiles, spans = deal_out(self.edges[slots, page], trees[places], places)
            self._device.launch(kernel, n_tiles, spans, len(spans), self.rows, start, *arguments)

    def _count_fitted(self, slots: Longs) -> Longs:
        edges = self.edges[slots, :, FITTED]
        return (edges[..., 1] - edges[..., 0]).sum(axis=-1)
