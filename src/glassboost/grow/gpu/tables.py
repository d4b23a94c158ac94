"""The arrays through which the host and a device tell each other about nodes.

A node's *place* is its row in these arrays. `kernels/tables.cl` has the same records.
"""

from typing import Any, NamedTuple

import numpy as np

from glassboost.data.blocks import offsets_of
from glassboost.data.cuts import Cuts
from glassboost.foundation.arrays import Array, Floats, Ints, Longs, Records
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import inline
from glassboost.foundation.structs import Struct, array, step
from glassboost.grow.backend import Gradients
from glassboost.grow.batch import Batch
from glassboost.grow.gpu.bundle import Bundle
from glassboost.grow.gpu.device import Buffer, Device
from glassboost.grow.gpu.source import CATEGORICAL
from glassboost.grow.nodes import SPLIT, Nodes, extended

NODE = np.dtype(
    [("buffer", "i4"), ("tree", "i4"), ("inherits", "i4"), ("lower", "f4"), ("upper", "f4")]
)
ROUTE = np.dtype([("feature", "i4"), ("last_left", "i4"), ("missing_left", "i4"), ("left", "i4")])
_RULES = np.dtype("f8,f8,f8,f8,f8,f8,i8,i8,i8")


class Level(NamedTuple):
    """The nodes that one launch works on: `size` places from `first` on.

    parent_runs, first_parent : the table that has their parents' runs, and where those start
    """

    first: int
    size: int
    explains: bool
    parent_runs: str = "parent_runs"
    first_parent: int = 0


class Layout(NamedTuple):
    """What the tables' shapes depend on, besides the data.

    n_places, n_runs : the nodes that can be evaluated, and those that can be given rows
    """

    n_places: int
    n_runs: int
    n_trees: int
    has_vetoes: bool
    is_monotone: bool


class Slots(Struct):
    """What the host keeps for each slot of `Nodes`.

    places : where the device's results for the node are
    runs : (slots, pages, 2), the start and stop of its rows in the row list
    """

    places: Longs = array(np.int64)
    runs: Longs = array(np.int64, 3, (2,))

    def __init__(self, n_pages: int) -> None:
        super().__init__(places=np.empty(0, np.int64), runs=np.empty((0, n_pages, 2), np.int64))

    def reserve(self, n_slots: int) -> None:
        self.update(places=extended(self.places, n_slots), runs=extended(self.runs, n_slots))


def category_counts(cuts: Cuts) -> Longs:
    return np.diff(cuts.offsets) * cuts.is_categorical


def route_words(cuts: Cuts) -> int:
    """Return how many words hold a bit for each code of any categorical feature, and missing."""
    most = int(category_counts(cuts).max())
    return most and most // 32 + 1


class Tables(Struct):
    """The host's side of a `Bundle`. `on_device` has the other, with None for an empty array.

    routes, route_bits, parent_runs : by parent, for one level
    runs : (places, pages, 2), the only table that both sides write
    totals, best_splits, best_sums, best_orders : each node's sums, and its best candidate
    splits, sums, orders : each feature's candidate, as in `Candidates`
    """

    batch: Batch
    slots: Slots
    routes: Records = array(ROUTE)
    route_bits: Array = array(np.uint32, 2)
    parent_runs: Longs = array(np.int64, 3, (2,))
    nodes: Records = array(NODE)
    bounds: Floats = array(np.float32, 3, (2,))
    vetoes: Array = array(np.uint8, 2)
    runs: Longs = array(np.int64, 3, (2,))
    totals: Longs = array(np.int64, 3, (2,))
    best_splits: Records = array(SPLIT)
    best_sums: Longs = array(np.int64, 4, (2,))
    best_orders: Ints = array(np.int32, 2)
    splits: Records = array(SPLIT, 2)
    sums: Longs = array(np.int64, 5, (2,))
    orders: Ints = array(np.int32, 2)

    def __init__(self, device: Device, batch: Batch, slots: Slots, layout: Layout) -> None:
        cuts, n_outputs, n_pages = batch.nodes.cuts, batch.nodes.sums.shape[1], slots.runs.shape[1]
        n_places, n_parents, n_trees = layout.n_places, layout.n_places // 2, layout.n_trees
        n_features, n_codes = cuts.n_features, category_counts(cuts)
        self._bundle = bundle = Bundle(
            device,
            routes=((n_parents,), ROUTE),
            route_bits=((n_parents, route_words(cuts)), np.uint32),
            parent_runs=((n_parents, n_pages, 2), np.int64),
            rules=((1,), _RULES),
            planes=((n_trees,), np.int64),
            scales=((n_trees, n_outputs, 2), np.float64),
            search_scales=((n_trees, n_outputs, 2), np.float64),
            factors=((n_trees, n_outputs), np.float64),
            monotone=((n_features * layout.is_monotone,), np.int64),
            nodes=((n_places,), NODE),
            bounds=((n_places * batch.nodes.bounds_vectors, n_outputs, 2), np.float32),
            vetoes=((n_places * layout.has_vetoes, n_features), np.uint8),
            runs=((layout.n_runs, n_pages, 2), np.int64),
            totals=((n_places, n_outputs, 2), np.int64),
            best_splits=((n_places,), SPLIT),
            best_sums=((n_places, 2, n_outputs, 2), np.int64),
            best_orders=((n_places, int(n_codes.max())), np.int32),
            splits=((n_places, n_features), SPLIT),
            sums=((n_places, n_features, 2, n_outputs, 2), np.int64),
            orders=((n_places, int(offsets_of(n_codes)[-1])), np.int32),
        )
        shared = {name: each for name, each in bundle.host.items() if name in self.fields}
        super().__init__(batch=batch, slots=slots, **shared)
        self.layout = layout
        self.on_device: dict[str, Buffer | None] = {
            name: buffer if buffer.size else None for name, buffer in bundle.on_device.items()
        }
        self.spans = device.empty((n_places, 4), np.int64)

    def describe(self, gradients: Gradients) -> None:
        """Write what all nodes of a group of trees share."""
        host, nodes = self._bundle.host, self.batch.nodes
        host["rules"][0], host["planes"][:] = nodes.rules, gradients.planes
        host["scales"][:], host["search_scales"][:] = gradients.scales, gradients.search_scales
        if self.layout.is_monotone:
            host["monotone"][:] = nodes.monotone
            host["factors"][:] = (gradients.scales / gradients.search_scales)[:, :, 0]

    def send(self, with_parents: bool) -> None:
        self._bundle.send("routes" if with_parents else "rules", "runs")

    def fetch(self, last: str) -> None:
        self._bundle.fetch("runs", last)


@inline
def write_route(nodes: Nodes, slot: int, route: Any, bits: Any) -> None:
    split = nodes.splits[slot]
    n_bins = nodes.bin_offsets[split.feature + 1] - nodes.bin_offsets[split.feature]
    route.feature, route.last_left = split.feature, split.bin
    route.missing_left = n_bins if split.default_left else -1
    if nodes.is_categorical[split.feature]:
        route.last_left = CATEGORICAL
        for word in range(len(bits)):
            bits[word] = 0
        for i in range(split.bin + (not split.default_left)):
            code = nodes.codes[nodes.code_starts[slot] + i] if i < split.bin else n_bins
            bits[unsigned(code >> 5)] |= 1 << (code & 31)


@step
def write_parents(tables: Tables) -> int:
    """Describe the batch's parents. Its nodes take the first places, in order."""
    batch, nodes, slots = tables.batch, tables.batch.nodes, tables.slots
    for slot in range(batch.first, nodes.size):
        slots.places[slot] = slot - batch.first
    for index in range(len(tables.routes)):
        tables.routes[index].feature = -1
    for index in range(batch.n_parents):
        parent = nodes.table[batch.first + 2 * index].parent
        write_route(nodes, parent, tables.routes[index], tables.route_bits[index])
        for page in range(slots.runs.shape[1]):
            for end in range(2):
                tables.parent_runs[index, page, end] = slots.runs[parent, page, end]
    return 0


@step
def write_nodes(tables: Tables) -> int:
    """Describe the nodes that the batch evaluates."""
    batch, nodes = tables.batch, tables.batch.nodes
    for place in range(len(tables.nodes)):
        tables.nodes[place].buffer = -1
        tables.nodes[place].tree = tables.nodes[place].inherits = 0
    for place in range(batch.stop - batch.first):
        node, own = nodes.table[batch.first + place], tables.nodes[place]
        own.buffer, own.tree, own.lower, own.upper = node.buffer, node.tree, node.lower, node.upper
        for output in range(nodes.bounds.shape[1] * nodes.bounds_vectors):
            for end in range(2):
                tables.bounds[place, output, end] = nodes.bounds[batch.first + place, output, end]
        for feature in range(batch.vetoes.shape[1] if len(tables.vetoes) else 0):
            tables.vetoes[place, feature] = batch.vetoes[place, feature]
    for job in range(batch.n_summed):
        if batch.siblings[job] >= 0:
            tables.nodes[batch.siblings[job] - batch.first].inherits = 1
    return 0


@inline
def note_rows(tables: Tables, slot: int) -> None:
    """Take a node's runs, and so its count of rows, from what the device has sent."""
    runs, own, count = tables.runs[tables.slots.places[slot]], tables.slots.runs[slot], 0
    for page in range(len(runs)):
        own[page, 0], own[page, 1] = runs[page, 0], runs[page, 1]
        count += runs[page, 1] - runs[page, 0]
    tables.batch.nodes.table[slot].n_rows = count


@step
def take_rows(tables: Tables, first: int, stop: int) -> int:
    for slot in range(first, stop):
        note_rows(tables, slot)
    return 0


@inline
def _copy_sums(source: Any, target: Any) -> None:
    for output in range(len(source)):
        target[output, 0], target[output, 1] = source[output, 0], source[output, 1]


@step
def take_candidates(tables: Tables) -> int:
    """Fill `batch.candidates`, and the roots' sums, from what the device has sent."""
    batch, nodes, out = tables.batch, tables.batch.nodes, tables.batch.candidates
    out.n_columns = tables.splits.shape[1] if batch.explains else 1
    for index in range(batch.stop - batch.first):
        place = tables.slots.places[batch.first + index]
        if batch.first == 0:
            _copy_sums(tables.totals[place], nodes.sums[index])
        for column in range(out.n_columns):
            split = tables.splits[place, column] if batch.explains else tables.best_splits[place]
            sums = tables.sums[place, column] if batch.explains else tables.best_sums[place]
            out.splits[index, column] = split
            for part in range(2):
                _copy_sums(sums[part], out.sums[index, column, part])
            if split.feature >= 0 and nodes.is_categorical[split.feature]:
                start = out.order_offsets[split.feature]
                order = (
                    tables.orders[place, start:] if batch.explains else tables.best_orders[place]
                )
                for i in range(split.bin):
                    out.orders[index, start + i] = order[i]
    return 0
