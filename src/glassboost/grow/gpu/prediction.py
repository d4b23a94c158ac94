"""Prediction on the device."""

from collections.abc import Iterator
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from glassboost.data.blocks import Block, SparseBlock
from glassboost.foundation.arrays import Floats, Ints
from glassboost.grow.gpu.device import Buffer, Device
from glassboost.grow.gpu.source import THREADS
from glassboost.model.ensemble import Model
from glassboost.model.forest import forest_for

# More rows than fill this are sent over in parts, and not kept.
PART_BYTES = 2**28


class Walker:
    """Keeps a block on the device while both live, as an evaluation set comes back each round."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._blocks: WeakKeyDictionary[Block, list[Buffer | None]] = WeakKeyDictionary()

    def add_margin(self, model: Model, block: Block, margin: Floats, trees: range) -> None:
        for rows, part in _parts(block, margin.shape[1]):
            held = self._device.hold(margin[rows])
            self._walk(model, part, trees, held, None)
            margin[rows] = held

    def leaf_indices(self, model: Model, block: Block, trees: range) -> Ints:
        leaves = np.empty((block.n_rows, len(trees)), np.int32)
        for rows, part in _parts(block, len(trees)):
            held = self._device.empty((part.n_rows, len(trees)), np.int32)
            self._walk(model, part, trees, None, held)
            leaves[rows] = held
        return leaves

    def _walk(
        self, model: Model, block: Block, trees: range, margin: Buffer | None, leaves: Buffer | None
    ) -> None:
        forest = forest_for(model, block, trees)
        if not trees:
            return
        flat, columns = forest.flat, forest.columns
        absent = block.absent_values(columns) if isinstance(block, SparseBlock) else None
        headers = flat.trees[trees.start : trees.stop]
        first, last = headers[0], headers[-1]
        nodes = slice(first["root"], last["root"] + last["n_nodes"])
        values = slice(first["first_value"], last["first_value"] + last["n_nodes"] * last["width"])
        self._device.launch(
            "walk_trees", -(-block.n_rows // THREADS), *self._cells(block),
            block.n_rows, block.n_columns, columns, absent, headers, len(headers),
            flat.nodes[nodes], flat.code_sets[nodes], flat.bits, flat.values[values],
            flat.ids[nodes], margin, model.n_outputs, leaves,
        )  # fmt: skip

    def _cells(self, block: Block) -> list[Buffer | None]:
        if (cells := self._blocks.get(block)) is None:
            hold = self._device.hold
            cells = [hold(np.asarray(block.values, np.float32)), None, None]
            if isinstance(block, SparseBlock):
                indptr, indices = np.asarray(block.indptr, "i8"), np.asarray(block.indices, "i4")
                cells[1:] = hold(indptr), hold(indices)
            self._blocks[block] = cells
        return cells


_walkers: WeakValueDictionary[Device, Walker] = WeakValueDictionary()


def walker_on(device: Device) -> Walker:
    """Boosters share one, so that any number of them keep one copy of a matrix."""
    return _walkers.setdefault(device, Walker(device))


def _parts(block: Block, result_width: int) -> Iterator[tuple[slice, Block]]:
    """Yield runs of rows, each as a slice and as a block."""
    n_bytes = block.n_bytes + 4 * block.n_rows * result_width
    count = min(max(1, -(-n_bytes // PART_BYTES)), max(1, block.n_rows))
    for index in range(count):
        start, stop = block.n_rows * index // count, block.n_rows * (index + 1) // count
        yield slice(start, stop), block if count == 1 else block.row_range(start, stop)
