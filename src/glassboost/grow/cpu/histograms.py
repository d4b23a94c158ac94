"""Histograms: most of a round's time is spent in `_add_dense_rows`.

A batch's rows are laid end to end and cut into a few *parts* for each thread. A part that starts
inside a node sums into a spare buffer, which is added afterwards. Wide data is cut by feature
instead, so that the slots which a thread writes to stay in its cache.

A thread takes all its nodes through a shard before it moves on. Siblings and cousins share cache
lines and pages of the rows, which a node at a time would fetch from memory once for each.
"""

import math
from typing import Any

import numpy as np

from glassboost.arrays import Array, Doubles, Floats, Longs, Record, Records
from glassboost.data.binned import BinnedMatrix, DenseBins
from glassboost.grow.backend import Gradients
from glassboost.grow.buffers import buffers_within_budget
from glassboost.grow.cpu.rows import FITTED, RowSets
from glassboost.runtime.intrinsics import add_pair, fixed_pair, prefetch, signed, unsigned
from glassboost.runtime.kernel import inline, kernel
from glassboost.runtime.team import Team, task_range, team_kernel

# One buffer is given the rows `start:stop` of a tree, after being cleared if `clear` is set.
# Pieces take their `turn` in ascending order.
PIECE = np.dtype([(name, "i8") for name in ("buffer", "tree", "start", "stop", "clear", "turn")])

# 16 bytes each: a block of features fills at most a quarter of a megabyte.
_BLOCK_SLOTS = 16_500
# Below this many cell updates, a task's data takes longer to reach another core than to add.
_MIN_TASK_CELLS = 30_000
# More would even out the threads better, but each part may need a spare buffer.
_PARTS_A_THREAD = 2
# Far enough for a row to arrive from memory, near enough for it to stay in the cache.
_ROWS_AHEAD = 16
# Coming back to a node fetches its buffer again. A visit sums this many times `node_rows`, or more.
_VISIT_COSTS = 8


Scales = tuple[float, float]


class Histograms:
    """`buffers` is int64 (buffers and spares, outputs, slots + 1, 2)."""

    def __init__(self, binned: BinnedMatrix, n_outputs: int, team: Team) -> None:
        self._slot_offsets, self._team = binned.cuts.slot_offsets, team
        shape = (n_outputs, int(self._slot_offsets[-1]) + 1, 2)
        self.n_buffers = buffers_within_budget(8 * math.prod(shape))
        self._max_parts = min(team.size * _PARTS_A_THREAD, 1 + self.n_buffers // 2)
        self.buffers = np.empty((self.n_buffers + self._max_parts - 1, *shape), np.int64)
        self._flat = self.buffers.reshape(len(self.buffers), -1)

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
                layout = (bins.by_row, self._slot_offsets, self._block_edges)
                _sum_dense(self._team, n_parts * n_blocks, *layout, *work)
            else:
                _sum_sparse(self._team, n_parts, bins.row_ptr, bins.slots, *work)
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


@inline
def _clear(slots: Longs) -> None:
    for slot in range(len(slots)):
        slots[slot, 0] = slots[slot, 1] = 0


@inline
def _fetch_row(
    rows: Array, i: Any, codes: Array, width: Any, n_read: int, pairs: Floats, scales: Scales
) -> tuple[Any, Any]:
    """Return where `rows[i]` starts in `codes`, and its pair. Send for those of a later row."""
    ahead = signed(rows[min(i + unsigned(_ROWS_AHEAD), unsigned(len(rows) - 1))])
    prefetch(codes, ahead * signed(width))
    prefetch(codes, ahead * signed(width) + n_read - 1)
    prefetch(pairs, ahead * 2)
    # Converting here, not in a pass of its own, halves what is read for each row.
    return rows[i] * width, fixed_pair(pairs, rows[i], scales)


@inline
def _add_fetched(fetched: tuple[Any, ...], codes: Array, starts: Longs, out: Longs) -> None:
    for feature in range(unsigned(len(starts))):
        start = starts[feature]
        for row_start, pair in fetched:
            add_pair(out, start, codes[row_start + feature], pair)


@inline
def _add_dense_rows(
    codes: Array, width: int, starts: Longs, rows: Array, pairs: Floats, scales: Scales, out: Longs
) -> None:
    """Add the pair of each of `rows` to its slot of each feature. Two rows share each step.

    codes : the first row's, from the first feature on. The next row's lie `width` further.
    starts : each feature's first slot
    """
    source = (codes, unsigned(width), len(starts), pairs, scales)
    for half in range(len(rows) >> 1):
        one = _fetch_row(rows, unsigned(2 * half), *source)
        other = _fetch_row(rows, unsigned(2 * half + 1), *source)
        _add_fetched((one, other), codes, starts, out)
    if len(rows) & 1:
        _add_fetched((_fetch_row(rows, unsigned(len(rows) - 1), *source),), codes, starts, out)


@team_kernel
def _sum_dense(
    task: int,
    _seat: int,
    codes: Array,
    offsets: Longs,
    block_edges: Longs,
    all_pieces: Records,
    part_starts: Longs,
    rows: Array,
    pairs: Floats,
    first_row: int,
    planes: Longs,
    scales: Doubles,
    buffers: Longs,
) -> None:
    part, block = divmod(task, len(block_edges) - 1)
    first, last = block_edges[block], block_edges[block + 1]
    pieces = all_pieces[part_starts[part] : part_starts[part + 1]]
    for index in range(len(pieces)):
        piece = pieces[index]
        tree, members = piece.tree, rows[piece.tree, piece.start : piece.stop]
        is_last = index + 1 == len(pieces) or pieces[index + 1].buffer != piece.buffer
        for output in range(buffers.shape[1]):
            out = buffers[piece.buffer, output]
            if piece.clear:
                _clear(out[offsets[first] : offsets[last]])
            plane = pairs[planes[tree] + output, first_row:]
            scale = (scales[tree, output, 0], scales[tree, output, 1])
            _add_dense_rows(
                codes[0, first:], codes.shape[1], offsets[first:last], members, plane, scale, out
            )
            if is_last and first == 0:  # Every row is in one slot of feature 0.
                grad = hess = 0
                for slot in range(offsets[1]):
                    grad, hess = grad + out[slot, 0], hess + out[slot, 1]
                out[-1, 0], out[-1, 1] = grad, hess


@team_kernel
def _sum_sparse(
    part: int,
    _seat: int,
    row_ptr: Longs,
    slots: Array,
    pieces: Records,
    part_starts: Longs,
    rows: Array,
    pairs: Floats,
    first_row: int,
    planes: Longs,
    scales: Doubles,
    buffers: Longs,
) -> None:
    for piece in pieces[part_starts[part] : part_starts[part + 1]]:
        tree, members = piece.tree, rows[piece.tree, piece.start : piece.stop]
        for output in range(buffers.shape[1]):
            out = buffers[piece.buffer, output]
            if piece.clear:
                _clear(out)
            plane = pairs[planes[tree] + output, first_row:]
            scale = (scales[tree, output, 0], scales[tree, output, 1])
            for i in range(len(members)):
                ahead = members[unsigned(min(i + _ROWS_AHEAD // 2, len(members) - 1))]
                prefetch(slots, row_ptr[ahead])
                prefetch(slots, row_ptr[ahead] + 16)
                prefetch(plane, np.int64(ahead) * 2)
                row = members[i]
                pair = fixed_pair(plane, row, scale)
                add_pair(out, 0, len(out) - 1, pair)
                for cell in range(row_ptr[row], row_ptr[unsigned(row) + unsigned(1)]):
                    add_pair(out, 0, slots[unsigned(cell)], pair)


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
