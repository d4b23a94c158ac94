"""Prediction on the device."""

import threading
from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from glassboost.data.blocks import Block, SparseBlock
from glassboost.data.scoring import ZeroFilledBlock
from glassboost.foundation.arrays import Array, Floats, Ints
from glassboost.grow.buffers import HISTOGRAM_BUDGET_BYTES
from glassboost.grow.gpu.bundle import Bundle
from glassboost.grow.gpu.device import Buffer, Device
from glassboost.grow.gpu.source import STAGED_COLUMNS, THREADS
from glassboost.model.ensemble import Model
from glassboost.model.forest import FlatForest, Forest, forest_for

# Cells and results cross in parts of about this size. A block of one part is always kept.
PART_BYTES = 2**28
# A larger evaluation set keeps the parts that fit in this share of the memory that is free beside
# the histograms and the search, which may yet grow.
KEPT_SHARE = 0.6


class _Part(NamedTuple):
    """Some of a block's rows on the device, with the kernel that walks them and its arguments."""

    rows: range
    kernel: str
    cells: tuple[Any, ...]


class Walker:
    """Keeps a block on the device while both live, as an evaluation set comes back each round.

    It also keeps the trees that each model last added to a margin, while the model lives.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._kept: WeakKeyDictionary[Block, list[_Part]] = WeakKeyDictionary()
        self._trees: WeakKeyDictionary[Forest, _HeldTrees] = WeakKeyDictionary()

    def add_to_held(
        self, model: Model, block: Block, margin: Buffer, trees: range, first_row: int
    ) -> None:
        """Add to the block's rows of a margin that stays on the device."""
        forest = forest_for(model, block, trees, renumbers=False)
        held = self._trees_of(forest)
        for part in self._parts(block, comes_back=True) if trees else ():
            results = margin, None, model.n_outputs, first_row + part.rows.start
            held.walk(forest, trees, part, part.rows, results)

    def add_margin(self, model: Model, block: Block, margin: Floats, trees: range) -> None:
        forest = forest_for(model, block, trees, renumbers=False)
        held = self._trees_of(forest)
        for part, rows in self._runs(block, model.n_outputs) if trees else ():
            own = margin[rows.start : rows.stop]
            result = self._device.hold(own)
            held.walk(forest, trees, part, rows, (result, None, model.n_outputs, 0))
            self._device.fetch(result, own)

    def leaf_indices(self, model: Model, block: Block, trees: range) -> Ints:
        forest = forest_for(model, block, trees, renumbers=False)
        held = _HeldTrees(self._device, with_ids=True)
        leaves = np.empty((block.n_rows, len(trees)), np.int32)
        for part, rows in self._runs(block, len(trees)) if trees else ():
            result = self._device.empty((len(rows), len(trees)), np.int32)
            held.walk(forest, trees, part, rows, (None, result, 0, 0))
            self._device.fetch(result, leaves[rows.start : rows.stop])
        return leaves

    def _trees_of(self, forest: Forest) -> "_HeldTrees":
        return self._trees.setdefault(forest, _HeldTrees(self._device, with_ids=False))

    def _runs(self, block: Block, result_width: int) -> Iterator[tuple[_Part, range]]:
        for part in self._parts(block, comes_back=False):
            for rows in _divide(part.rows, 4 * len(part.rows) * result_width):
                yield part, rows

    def _parts(self, block: Block, comes_back: bool) -> Iterator[_Part]:
        if block not in self._kept and (comes_back or block.n_bytes <= PART_BYTES):
            self._kept[block] = self._parts_that_fit(block)
        kept = self._kept.get(block, [])
        yield from kept
        for rows in _divide(range(block.n_rows), block.n_bytes):
            if not kept or rows.start >= kept[-1].rows.stop:
                yield self._send(block, rows)

    def _parts_that_fit(self, block: Block) -> list[_Part]:
        parts = _divide(range(block.n_rows), block.n_bytes)
        if len(parts) > 1:
            room = KEPT_SHARE * (self._device.free_bytes() - 1.5 * HISTOGRAM_BUDGET_BYTES)
            sizes = np.cumsum([_rows_of(block, rows).n_bytes for rows in parts])
            parts = parts[: np.searchsorted(sizes, room, "right")]
        return [self._send(block, rows) for rows in parts]

    def _send(self, block: Block, rows: range) -> _Part:
        hold, part = self._device.hold, _rows_of(block, rows)
        values = part.values if isinstance(part, SparseBlock) else part.cells
        cells = hold(values.astype(np.float32, copy=False)), part.n_columns
        if isinstance(part, SparseBlock):
            edges = part.zero_edges if isinstance(part, ZeroFilledBlock) else ()
            entries = hold(np.asarray(part.indptr, "i8")), hold(np.asarray(part.indices, "i4"))
            zeros = hold(np.array(edges, np.uint32)) if edges else None
            return _Part(rows, "walk_trees", (*cells, *entries, zeros, len(edges)))
        if part.n_columns <= STAGED_COLUMNS:
            return _Part(rows, "walk_trees_staged", cells)
        return _Part(rows, "walk_trees", (*cells, None, None, None, 0))


class _HeldTrees:
    """One run of a forest's trees on the device. The next run takes its place, in one copy."""

    def __init__(self, device: Device, with_ids: bool) -> None:
        self._device, self._with_ids = device, with_ids
        self._bundle: Bundle | None = None
        self._trees, self._first_byte = range(0), 0
        self._lock = threading.Lock()  # Threads may predict with different runs.

    def walk(
        self, forest: Forest, trees: range, part: _Part, rows: range, results: tuple[Any, ...]
    ) -> None:
        """rows : some of the part's. `results` are the kernel's RESULTS."""
        with self._lock:
            if self._bundle is None or trees != self._trees:
                self._trees = range(0)  # Until the copy has succeeded.
                arrays, self._first_byte = _arrays_of(forest.flat, trees, self._with_ids)
                self._bundle, self._trees = self._sent(arrays), trees
            self._device.launch(
                part.kernel, -(-len(rows) // THREADS), *self._bundle.on_device.values(), len(trees),
                self._first_byte, *results, rows.start - part.rows.start, len(rows), *part.cells,
            )  # fmt: skip

    def _sent(self, arrays: dict[str, Array]) -> Bundle:
        bundle = self._bundle
        if bundle is None or not all(
            len(array) <= len(bundle.host[name]) <= 4 * _room_for(array)
            for name, array in arrays.items()
        ):
            fields = {name: ((_room_for(array),), array.dtype) for name, array in arrays.items()}
            bundle = Bundle(self._device, **fields)
        for name, array in arrays.items():
            bundle.host[name][: len(array)] = array
        bundle.send()
        return bundle


_walkers: WeakValueDictionary[Device, Walker] = WeakValueDictionary()


def walker_on(device: Device) -> Walker:
    """Boosters share one, so that any number of them keep one copy of a matrix."""
    return _walkers.setdefault(device, Walker(device))


def _arrays_of(flat: FlatForest, trees: range, with_ids: bool) -> tuple[dict[str, Array], int]:
    """Return the arrays of the kernels' TREES, and the forest's byte at which their bits start."""
    headers = flat.trees[trees.start : trees.stop]
    first, last = headers[0], headers[-1]
    nodes = slice(first["root"], last["root"] + last["n_nodes"])
    values = slice(first["first_value"], last["first_value"] + last["n_nodes"] * last["width"])
    code_sets = flat.code_sets[nodes]
    first_byte = stop_byte = 0
    if len(used := code_sets[code_sets["n_codes"] > 0]):
        first_byte = int(used["first_byte"].min())
        stop_byte = int((used["first_byte"] + used["n_codes"] // 8).max()) + 1
    arrays = {
        "trees": headers,
        "nodes": flat.nodes[nodes],
        "code_sets": code_sets,
        "bits": flat.bits[first_byte:stop_byte],
        "outcomes": flat.ids[nodes] if with_ids else flat.values[values],
    }
    return arrays, first_byte


def _room_for(array: Array) -> int:
    """Leave room for larger trees in later rounds, but little beside a whole model."""
    return len(array) + min(3 * len(array), 2**15) + 4096 // array.itemsize


def _divide(rows: range, n_bytes: int) -> list[range]:
    count = min(max(1, -(-n_bytes // PART_BYTES)), len(rows))
    return [rows[len(rows) * i // count : len(rows) * (i + 1) // count] for i in range(count)]


def _rows_of(block: Block, rows: range) -> Block:
    return block if len(rows) == block.n_rows else block.row_range(rows.start, rows.stop)
