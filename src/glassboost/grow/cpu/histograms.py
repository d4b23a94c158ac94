"""Histograms, and how the work on them is shared out.

A batch's rows are laid end to end and cut into a few *parts* for each thread. A part that starts
inside a node sums into a spare buffer, which is added afterwards. Wide data is cut by feature
instead, so that the slots which a thread writes to stay in its cache.

A thread takes all its nodes through a shard before it moves on. Siblings and cousins share cache
lines and pages of the rows, which a node at a time would fetch from memory once for each.
"""

import math

import numpy as np

from glassboost.data.binned import BinnedMatrix, DenseBins
from glassboost.foundation.arrays import Longs, Record, Records
from glassboost.foundation.kernel import inline, kernel
from glassboost.foundation.team import Team, task_range, team_kernel
from glassboost.grow.backend import Gradients
from glassboost.grow.buffers import buffers_within_budget
from glassboost.grow.cpu.rows import FITTED, RowSets
from glassboost.grow.cpu.summing import PIECE, sum_dense, sum_sparse

# 16 bytes each: a block of features fills at most a quarter of a megabyte.
_BLOCK_SLOTS = 16_500
# Below this many cell updates, a task's data takes longer to reach another core than to add.
_MIN_TASK_CELLS = 30_000
# More would even out the threads better, but each part may need a spare buffer.
_PARTS_A_THREAD = 4
# More slots than this overflow the nearest cache, unless they are filled a few columns at a time.
_NEAR_SLOTS, _TILE_ROWS = 2048, 4096
# Coming back to a node fetches its buffer again. A visit sums this many times `node_rows`, or more.
_VISIT_COSTS = 8


class Histograms:
    """`buffers` is int64 (buffers and spares, outputs, slots + 1, 2)."""

    def __init__(self, binned: BinnedMatrix, n_outputs: int, team: Team) -> None:
        self._slot_offsets, self._team = binned.cuts.slot_offsets, team
        shape = (n_outputs, int(self._slot_offsets[-1]) + 1, 2)
        self.n_buffers = buffers_within_budget(8 * math.prod(shape))
        self._max_parts = min(team.size * _PARTS_A_THREAD, 1 + self.n_buffers // 2)
        self.buffers = np.empty((self.n_buffers + self._max_parts - 1, *shape), np.int64)
        self._flat = self.buffers.reshape(len(self.buffers), -1)

        # From disk, reading both layouts would cost more than it saves.
        by_column = shape[1] > _NEAR_SLOTS and len(binned.pages) == 1
        self._tiles = np.empty((team.size, _TILE_ROWS * by_column, 2), np.int64)

        n_features = binned.cuts.n_features
        n_blocks, self._row_cells = math.ceil(shape[1] / _BLOCK_SLOTS), n_features
        if binned.pages and not isinstance(bins := binned.pages[0].load(), DenseBins):
            n_blocks, self._row_cells = 1, 1 + len(bins.slots) // (len(bins.row_ptr) - 1)
        n_blocks = min(n_blocks, math.ceil(n_features / 16))
        self._block_edges = n_features * np.arange(n_blocks + 1) // n_blocks
        # What clearing a buffer costs, in rows.
        self._node_rows = 1 + shape[1] // (2 * self._row_cells)

    def build(self, table: Records, batch: Longs, row_sets: RowSets, gradients: Gradients) -> None:
        if not row_sets.rows.shape[1]:
            self.buffers[table["buffer"][batch]] = 0
        n_blocks = len(self._block_edges) - 1
        rows = int(table["n_rows"][batch].sum()) + self._node_rows * len(batch)
        least_rows = max(_MIN_TASK_CELLS // (self._row_cells * self.buffers.shape[1]), 1)
        n_tasks = self._team.n_tasks(rows, least_rows, _PARTS_A_THREAD)
        n_parts = min(math.ceil(n_tasks / n_blocks), self._max_parts)
        for page, shards in row_sets.pages():
            pieces = np.empty(len(batch) * (len(shards) + 1) + n_parts, PIECE)
            part_starts, spills = np.empty(n_parts + 1, np.int64), np.empty((2, n_parts), np.int64)
            n_spills = _plan(
                table, batch, row_sets.spans, shards.start, shards.stop, self._node_rows,
                self.n_buffers, pieces, part_starts, spills,
            )  # fmt: skip
            if len(shards) > 1:
                pieces = pieces.take(pieces["turn"][: part_starts[-1]].argsort(kind="stable"))
            work = (
                pieces, part_starts, row_sets.rows, gradients.pairs, page.start, gradients.planes,
                gradients.scales, self.buffers,
            )  # fmt: skip
            if isinstance(bins := page.load(), DenseBins):
                layout = (
                    bins.by_row,
                    bins.by_column,
                    self._tiles,
                    self._slot_offsets,
                    self._block_edges,
                )
                sum_dense(self._team, n_parts * n_blocks, *layout, *work)
            else:
                sum_sparse(self._team, n_parts, bins.row_ptr, bins.slots, *work)
            if n_spills:
                self._combine(spills[0, :n_spills], spills[1, :n_spills], 1)

    def subtract(self, buffers: Longs, taken: Longs) -> None:
        self._combine(buffers, taken, -1)

    def _combine(self, buffers: Longs, others: Longs, sign: int) -> None:
        n_tasks = self._team.n_tasks(len(buffers) * self._flat.shape[1], _MIN_TASK_CELLS, 2)
        _combine(self._team, n_tasks, n_tasks, self._flat, buffers, others, sign)


@inline
def _note(
    piece: Record, buffer: int, tree: int, start: int, stop: int, clear: bool, turn: int
) -> None:
    piece.buffer, piece.tree, piece.start, piece.stop = buffer, tree, start, stop
    piece.clear, piece.turn = clear, turn


@kernel
def _plan(
    table: Records,
    batch: Longs,
    spans: Longs,
    first_shard: int,
    last_shard: int,
    node_rows: int,
    first_spare: int,
    pieces: Records,
    part_starts: Longs,
    spills: Longs,
) -> int:
    """Cut the batch's rows in one page's shards into parts of equal cost. Count the spills.

    part_starts : out, where each part starts in `pieces`
    spills : out, (2, parts): buffers, and the spares that are to be added to them
    """
    total = node_rows * len(batch)
    for slot in batch:
        for shard in range(first_shard, last_shard):
            total += spans[slot, shard, FITTED, 1] - spans[slot, shard, FITTED, 0]
    share = total // (len(part_starts) - 1) + 1
    part = count = done = n_spills = part_starts[0] = 0
    for slot in batch:
        buffer, tree = table[slot].buffer, table[slot].tree
        if done >= (part + 1) * share:
            part += 1
            part_starts[part] = count
        _note(pieces[count], buffer, tree, 0, 0, first_shard == 0, part * last_shard)
        count, done = count + 1, done + node_rows
        visit, done_before_visit = 0, done
        for shard in range(first_shard, last_shard):
            start, stop = spans[slot, shard, FITTED, 0], spans[slot, shard, FITTED, 1]
            if done - done_before_visit >= _VISIT_COSTS * node_rows:
                visit, done_before_visit = shard, done
            while start < stop:
                room, is_new = (part + 1) * share - done, False
                if room <= 0 and stop - start > 4 * node_rows:  # Worth a spare buffer.
                    part += 1
                    buffer, room, is_new = first_spare + n_spills, room + share, True
                    part_starts[part] = count
                    spills[0, n_spills], spills[1, n_spills] = table[slot].buffer, buffer
                    n_spills += 1
                end = min(stop, start + room) if room > 0 else stop
                _note(pieces[count], buffer, tree, start, end, is_new, part * last_shard + visit)
                count, done, start = count + 1, done + end - start, end
    for later in range(part + 1, len(part_starts)):
        part_starts[later] = count
    return n_spills


@team_kernel
def _combine(
    task: int, _seat: int, n_tasks: int, flat: Longs, buffers: Longs, others: Longs, sign: int
) -> None:
    """Add `sign` times each of `others` to its counterpart in `buffers`, in one strip of cells."""
    start, stop = task_range(task, n_tasks, flat.shape[1])
    flip = sign >> 1  # Few CPUs multiply vectors of int64.
    for i in range(len(buffers)):
        whole, part = flat[buffers[i], start:stop], flat[others[i], start:stop]
        for cell in range(len(whole)):
            whole[cell] += (part[cell] ^ flip) - flip
