"""Whole trees on the device, with no word from the host between their levels.

The device opens every admitted split down to `max_depth`. Its places form a heap: the roots start
at the count of trees, and the children of place p are at 2p and 2p + 1. So each level has a fixed
size, and the same launches serve every round.

The host's driver then grows the trees as ever, but its steps only look the results up. It keeps the
splits that its queue allows, and so any growth policy can be served.
"""

import numpy as np

from glassboost.foundation.arrays import Hashes
from glassboost.foundation.hashing import combine
from glassboost.foundation.structs import BoundStep, Struct, array, step
from glassboost.grow.batch import Batch
from glassboost.grow.columns import Columns, draw_for_level, veto_undrawn
from glassboost.grow.gpu.device import Device, Launcher
from glassboost.grow.gpu.search import Search
from glassboost.grow.gpu.tables import Layout, Level, Tables, note_rows, take_candidates
from glassboost.grow.rules import UNBOUNDED

# With a limit on leaves, most of a far larger tree would be grown in vain.
_MOST_LEAVES_FOR_ONE_KEPT = 16


def layout_for(batch: Batch, n_trees: int, max_leaves: int) -> Layout | None:
    """Return the tables that whole trees need, or None if they should grow batch by batch."""
    n_leaves = 2 ** min(batch.max_depth, 32)
    if not batch.max_depth or n_trees * n_leaves // 2 > batch.n_buffers:
        return None
    if max_leaves and n_leaves > _MOST_LEAVES_FOR_ONE_KEPT * max_leaves:
        return None
    has_vetoes, is_monotone = len(batch.vetoes) > 0, batch.nodes.rules.is_monotone
    return Layout(n_trees * n_leaves, 2 * n_trees * n_leaves, n_trees, has_vetoes, is_monotone)


class Lookahead(Struct):
    """paths : (places,), as in `Nodes`"""

    tables: Tables
    columns: Columns
    n_trees: int
    paths: Hashes = array(np.uint64)

    def __init__(self, device: Device, tables: Tables, search: Search, columns: Columns) -> None:
        n_trees, paths = tables.layout.n_trees, np.zeros(tables.layout.n_places, np.uint64)
        super().__init__(tables=tables, columns=columns, n_trees=n_trees, paths=paths)
        self._search = search
        self._groups = (device.hold(columns.group_starts), device.hold(columns.group_features))
        self.steps: tuple[BoundStep, ...] = (
            _look_up_children.on(tables),
            _sum_nothing.on(tables),
            take_candidates.on(tables),
        )
        roots = tables.nodes[n_trees : 2 * n_trees]
        roots["buffer"] = roots["tree"] = np.arange(n_trees)
        roots["lower"], roots["upper"] = -UNBOUNDED, UNBOUNDED
        tables.bounds[:] = -UNBOUNDED, UNBOUNDED

    def draw_columns(self) -> None:
        if len(self.tables.vetoes):
            _veto_undrawn(self)

    def levels(self) -> list[Level]:
        """Return those that are evaluated, and then that of the leaves at `max_depth`."""
        batch, sizes = self.tables.batch, self.n_trees << np.arange(self.tables.batch.max_depth + 1)
        return [
            Level(size, size, depth < batch.explained_depth, "runs", size // 2)
            for depth, size in enumerate(sizes.tolist())
        ]

    def open_parents(self, launcher: Launcher, level: Level) -> None:
        """Write the routes of the level above this one, and this level's nodes."""
        on, search, tables = self.tables.on_device, self._search, self.tables
        is_evaluated = level.first < len(tables.nodes)
        launcher.launch(
            "open_parents", level.size // 2, on["nodes"], level.first_parent, is_evaluated,
            tables.batch.nodes.is_open_ended, on["rules"], on["scales"], on["monotone"],
            on["bounds"], *search.offsets, tables.totals.shape[1], on["totals"], on["best_splits"],
            on["best_sums"], on["best_orders"], tables.best_orders.shape[1], on["routes"],
            on["route_bits"], tables.route_bits.shape[1],
        )  # fmt: skip
        if is_evaluated and (n_groups := len(self.columns.group_starts) - 1):
            launcher.launch(
                "constrain_features", level.size, on["best_splits"], level.first, self.n_trees,
                on["vetoes"], tables.vetoes.shape[1], *self._groups, n_groups,
            )  # fmt: skip


@step
def _veto_undrawn(lookahead: Lookahead) -> int:
    """A node's draw depends on its path alone, so it is known before the node is."""
    columns, paths, vetoes = lookahead.columns, lookahead.paths, lookahead.tables.vetoes
    for depth in range(columns.batch.max_depth):
        for tree in range(lookahead.n_trees):
            draw_for_level(columns, tree, depth)
            first = (lookahead.n_trees + tree) << depth
            for place in range(first, first + (1 << depth)):
                if depth:
                    paths[place] = combine(paths[place >> 1], place & 1)
                veto_undrawn(columns, columns.of_level, tree, paths[place], vetoes[place])
    return 0


@step
def _look_up_children(tables: Tables) -> int:
    batch, table, places = tables.batch, tables.batch.nodes.table, tables.slots.places
    for slot in range(batch.first, batch.nodes.size):
        parent = table[slot].parent
        places[slot] = 2 * places[parent] + slot - table[parent].left
        note_rows(tables, slot)
    return 0


@step
def _sum_nothing(tables: Tables) -> int:
    return 0
