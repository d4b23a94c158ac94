"""Sends every training row down finished trees, by its bins."""

import numpy as np

from glassboost.foundation.arrays import Array, Floats, Ints, Records
from glassboost.foundation.structs import Struct, array, step
from glassboost.grow.backend import Held
from glassboost.grow.gpu.bundle import Bundle
from glassboost.grow.gpu.device import Buffer, Device
from glassboost.grow.gpu.pages import Pages
from glassboost.grow.gpu.source import THREADS, WALKS
from glassboost.grow.gpu.tables import ROUTE, route_words, write_route
from glassboost.grow.grown_trees import GrownTrees


class _Finished(Struct):
    """The kept nodes, in the order of `GrownTrees`. `trees` has each one's root and output."""

    trees: Ints = array(np.int32, 2, (2,))
    routes: Records = array(ROUTE)
    route_bits: Array = array(np.uint32, 2)
    values: Floats = array(np.float32, 2)


class Leaves:
    def __init__(self, device: Device, pages: Pages, n_rows: int) -> None:
        self._device, self._pages, self._n_rows = device, pages, n_rows
        self._finished = _Finished(
            values=np.empty((0, 0), np.float32), trees=np.empty((0, 2), "i4")
        )
        self._marks: Buffer | None = None
        self.n_expected = 0  # The most nodes that a group can have, if that is known.

    def add(self, grown: GrownTrees, margin: Held) -> None:
        self._send(grown)
        on, width = self._bundle.on_device, grown.values.shape[1]
        trees = (on["trees"], grown.nodes.n_trees, on["values"], width)
        self._walk("add_leaves", *trees, margin, margin.shape[1])

    def positions(self, grown: GrownTrees) -> Ints:
        """Return (trees, rows)."""
        self._send(grown)
        n_trees = grown.nodes.n_trees
        if self._marks is None or len(self._marks) < n_trees:
            self._marks = self._device.empty((n_trees, self._n_rows), np.int32)
        for tree in range(n_trees):
            self._walk("mark_leaves", grown.tree_starts[tree], self._marks, tree * self._n_rows)
        positions = np.empty((n_trees, self._n_rows), np.int32)
        self._device.fetch(self._marks, positions)
        return positions

    def _send(self, grown: GrownTrees) -> None:
        finished, values, n_trees = self._finished, grown.values, grown.nodes.n_trees
        n_nodes, width = finished.values.shape
        if n_nodes < grown.size or width != values.shape[1] or len(finished.trees) < n_trees:
            n_nodes = max(self.n_expected, len(grown.nodes.table))
            self._bundle = Bundle(
                self._device,
                trees=((len(grown.tree_starts), 2), np.int32),
                routes=((n_nodes,), ROUTE),
                route_bits=((n_nodes, route_words(grown.nodes.cuts)), np.uint32),
                values=((n_nodes, values.shape[1]), np.float32),
            )
            finished.update(**self._bundle.host)
        _write_trees(finished, grown.address)
        finished.values[: grown.size] = values
        self._bundle.send()

    def _walk(self, kernel: str, *arguments: object) -> None:
        on = self._bundle.on_device
        for page, (start, stop) in enumerate(self._pages.bounds):
            self._device.launch(
                kernel, -(-(stop - start) // (WALKS * THREADS)), on["routes"], on["route_bits"],
                on["route_bits"].shape[1], *self._pages.by_column(page), start, *arguments,
            )  # fmt: skip


@step
def _write_trees(finished: _Finished, grown: GrownTrees) -> int:
    nodes = grown.nodes
    for tree in range(nodes.n_trees):
        root = grown.tree_starts[tree]
        finished.trees[tree, 0] = root
        finished.trees[tree, 1] = grown.outputs[tree] if tree < len(grown.outputs) else 0
        for at in range(root, grown.tree_starts[tree + 1]):
            slot, route = grown.node_slots[at], finished.routes[at]
            route.feature, route.left = -1, root + nodes.table[slot].left_id
            if nodes.table[slot].left_id >= 0:
                write_route(nodes, slot, route, finished.route_bits[at])
    return 0
