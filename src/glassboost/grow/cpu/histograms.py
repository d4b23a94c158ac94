"""Histograms: most of a round's time is spent in `_add_dense_rows`.

A batch's rows are laid end to end and cut into one *part* for each thread. A part that starts
inside a node sums into a spare buffer, which is added afterwards. Wide data is cut by feature
instead, so that the slots which a thread writes to stay in its cache.
"""

import math
from functools import partial

import numpy as np

from glassboost.arrays import Array, Doubles, Floats, Longs, Record, Records
from glassboost.data.binned import BinnedMatrix, Bins, DenseBins
from glassboost.grow.backend import Gradients
from glassboost.grow.buffers import buffers_within_budget
from glassboost.grow.cpu.rows import FITTED, RowSets
from glassboost.runtime.intrinsics import add_pair, prefetch, unsigned
from glassboost.runtime.kernel import inline, kernel
from glassboost.runtime.threads import run_tasks

# One buffer is given the rows `start:stop` of a tree, after being cleared if `clear` is set.
PIECE = np.dtype([(name, "i8") for name in ("buffer", "tree", "start", "stop", "clear")])

# 16 bytes each: a block of features fills at most a quarter of a megabyte.
_BLOCK_SLOTS = 16_500
# Below this many cell updates, waking a thread costs more than it saves.
_MIN_TASK_CELLS = 100_000
# Far enough for a row to arrive from memory, near enough for it to stay in the cache.
_ROWS_AHEAD = 16


class Histograms:
    """`buffers` is int64 (buffers and spares, outputs, slots + 1, 2)."""

    def __init__(self, binned: BinnedMatrix, n_outputs: int, n_threads: int) -> None:
        self._slot_offsets, self._n_threads = binned.cuts.slot_offsets, n_threads
        shape = (n_outputs, int(self._slot_offsets[-1]) + 1, 2)
        self.n_buffers = buffers_within_budget(8 * math.prod(shape))
        self._max_parts = min(n_threads, 1 + self.n_buffers // 2)
        self.buffers = np.empty((self.n_buffers + self._max_parts - 1, *shape), np.int64)

        n_features = binned.cuts.n_features
        n_blocks, self._row_cells = math.ceil(shape[1] / _BLOCK_SLOTS), n_features
        if binned.pages and not isinstance(bins := binned.pages[0].load(), DenseBins):
            n_blocks, self._row_cells = 1, 1 + len(bins.slots) // (len(bins.row_ptr) - 1)
        n_blocks = min(n_blocks, math.ceil(n_features / 16))
        self._block_edges = [n_features * i // n_blocks for i in range(n_blocks + 1)]
        # What clearing a buffer costs, in rows.
        self._node_rows = 1 + shape[1] // (2 * self._row_cells)

    def build(self, table: Records, batch: Longs, row_sets: RowSets, gradients: Gradients) -> None:
        nodes = table[batch]
        if not row_sets.rows.shape[1]:
            self.buffers[nodes["buffer"]] = 0
        n_blocks = len(self._block_edges) - 1
        rows = int(nodes["n_rows"].sum()) + self._node_rows * len(batch)
        cells = rows * self._row_cells * self.buffers.shape[1]
        n_threads = max(1, min(self._n_threads, cells // _MIN_TASK_CELLS))
        n_parts = min(math.ceil(n_threads / n_blocks), self._max_parts)
        for page, shards in row_sets.pages():
            pieces = np.empty(len(batch) * (len(shards) + 1) + n_parts, PIECE)
            part_starts, spills = np.empty(n_parts + 1, np.int64), np.empty(n_parts, np.int64)
            spans = row_sets.spans[batch, shards.start : shards.stop, FITTED].copy()
            _plan(
                nodes, spans, page.start == 0, self._node_rows, self.n_buffers,
                pieces, part_starts, spills,
            )  # fmt: skip
            source = (
                row_sets.rows,
                gradients.pairs,
                page.start,
                gradients.planes,
                gradients.scales,
            )
            task = partial(self._sum_part, page.load(), source, pieces, part_starts)
            run_tasks(task, n_parts * n_blocks, n_threads)
            for part in np.flatnonzero(spills >= 0):
                self.buffers[spills[part]] += self.buffers[self.n_buffers + part - 1]

    def subtract(self, buffers: Longs, taken: Longs) -> None:
        flat = self.buffers.reshape(len(self.buffers), -1)
        width = flat.shape[1]
        n_tasks = max(1, min(self._n_threads, len(buffers) * width // (4 * _MIN_TASK_CELLS)))
        run_tasks(
            lambda i: _subtract(
                flat, buffers, taken, width * i // n_tasks, width * (i + 1) // n_tasks
            ),
            n_tasks,
            n_tasks,
        )

    def _sum_part(
        self,
        bins: Bins,
        source: tuple[Array, Floats, int, Longs, Doubles],
        pieces: Records,
        starts: Longs,
        task: int,
    ) -> None:
        part, block = divmod(task, len(self._block_edges) - 1)
        own = pieces[starts[part] : starts[part + 1]]
        if isinstance(bins, DenseBins):
            first, last = self._block_edges[block : block + 2]
            _sum_dense(bins.by_row, self._slot_offsets, first, last, own, *source, self.buffers)
        else:
            _sum_sparse(bins.row_ptr, bins.slots, own, *source, self.buffers)


@inline
def _note(piece: Record, buffer: int, tree: int, start: int, stop: int, clear: bool) -> None:
    piece.buffer, piece.tree, piece.start, piece.stop, piece.clear = (
        buffer,
        tree,
        start,
        stop,
        clear,
    )


@kernel
def _plan(
    nodes: Records,
    spans: Longs,
    clear: bool,
    node_rows: int,
    first_spare: int,
    pieces: Records,
    part_starts: Longs,
    spills: Longs,
) -> None:
    """Cut the `spans` (nodes, shards, 2) into parts of equal cost.

    part_starts : out, where each part starts in `pieces`
    spills : out, the buffer that each part's spare is to be added to, or -1
    """
    total = node_rows * len(nodes)
    for i in range(len(nodes)):
        for shard in range(spans.shape[1]):
            total += spans[i, shard, 1] - spans[i, shard, 0]
    n_parts = len(spills)
    share = total // n_parts + 1
    part = count = done = part_starts[0] = 0
    for other in range(n_parts):
        spills[other] = -1
    for i in range(len(nodes)):
        buffer, tree = nodes[i].buffer, nodes[i].tree
        if done >= (part + 1) * share:
            part += 1
            part_starts[part] = count
        _note(pieces[count], buffer, tree, 0, 0, clear)
        count, done = count + 1, done + node_rows
        for shard in range(spans.shape[1]):
            start, stop = spans[i, shard, 0], spans[i, shard, 1]
            while start < stop:
                room, is_new = (part + 1) * share - done, False
                if room <= 0 and stop - start > node_rows:  # Worth a spare buffer.
                    part += 1
                    part_starts[part], spills[part] = count, nodes[i].buffer
                    buffer, room, is_new = first_spare + part - 1, room + share, True
                end = min(stop, start + room) if room > 0 else stop
                _note(pieces[count], buffer, tree, start, end, is_new)
                count, done, start = count + 1, done + end - start, end
    for later in range(part + 1, n_parts + 1):
        part_starts[later] = count


@inline
def _clear(slots: Longs) -> None:
    for slot in range(len(slots)):
        slots[slot, 0] = slots[slot, 1] = 0


@inline
def _fixed_pair(pairs: Floats, row: int, scales: tuple[float, float]) -> tuple[np.int64, np.int64]:
    """Converting here, not in a pass of its own, also halves what is read for each row."""
    return np.int64(pairs[row, 0] * scales[0]), np.int64(pairs[row, 1] * scales[1])


@inline
def _add_dense_rows(
    codes: Array,
    offsets: Longs,
    first: int,
    last: int,
    rows: Array,
    pairs: Floats,
    scales: tuple[float, float],
    out: Longs,
) -> None:
    """Add the pair of each of `rows` to its slot of the features `first:last`."""
    width, starts = codes.shape[1], offsets[first:last]
    for i in range(len(rows)):
        ahead = np.int64(rows[unsigned(min(i + _ROWS_AHEAD, len(rows) - 1))])
        prefetch(codes, ahead * width + first)
        prefetch(codes, ahead * width + last - 1)
        prefetch(pairs, ahead * 2)
        row = rows[i]
        grad, hess = _fixed_pair(pairs, row, scales)
        at = unsigned(0)
        for _ in range(len(starts) >> 2):
            for _ in range(4):
                add_pair(out, 2 * (starts[at] + codes[row, unsigned(first) + at]), grad, hess)
                at += unsigned(1)
        for _ in range(len(starts) & 3):
            add_pair(out, 2 * (starts[at] + codes[row, unsigned(first) + at]), grad, hess)
            at += unsigned(1)


@kernel
def _sum_dense(
    codes: Array,
    offsets: Longs,
    first: int,
    last: int,
    pieces: Records,
    rows: Array,
    pairs: Floats,
    first_row: int,
    planes: Longs,
    scales: Doubles,
    buffers: Longs,
) -> None:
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
            _add_dense_rows(codes, offsets, first, last, members, plane, scale, out)
            if is_last and first == 0:  # Every row is in one slot of feature 0.
                grad = hess = 0
                for slot in range(offsets[1]):
                    grad, hess = grad + out[slot, 0], hess + out[slot, 1]
                out[-1, 0], out[-1, 1] = grad, hess


@kernel
def _sum_sparse(
    row_ptr: Longs,
    slots: Array,
    pieces: Records,
    rows: Array,
    pairs: Floats,
    first_row: int,
    planes: Longs,
    scales: Doubles,
    buffers: Longs,
) -> None:
    for piece in pieces:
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
                grad, hess = _fixed_pair(plane, row, scale)
                add_pair(out, 2 * (len(out) - 1), grad, hess)
                for cell in range(row_ptr[row], row_ptr[unsigned(row) + unsigned(1)]):
                    add_pair(out, 2 * np.int64(slots[unsigned(cell)]), grad, hess)


@kernel
def _subtract(flat: Longs, buffers: Longs, taken: Longs, start: int, stop: int) -> None:
    for i in range(len(buffers)):
        whole, part = flat[buffers[i], start:stop], flat[taken[i], start:stop]
        for cell in range(len(whole)):
            whole[cell] -= part[cell]
