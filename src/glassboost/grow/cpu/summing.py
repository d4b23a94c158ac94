"""The loops that add rows to histograms, where most of a round's time goes.

A task works through a run of `PIECE`s. `rows` and `pairs` are every tree's, and `buffers` is
int64 (buffers, outputs, slots + 1, 2), whose last slot gets the sum over all rows.
"""

from typing import Any

import numpy as np

from glassboost.foundation.arrays import Array, Doubles, Floats, Longs, Records
from glassboost.foundation.intrinsics import (
    add_pair,
    fixed_pair,
    prefetch,
    read_pair,
    signed,
    unsigned,
)
from glassboost.foundation.kernel import inline
from glassboost.foundation.team import team_kernel

# One buffer is given the rows `start:stop` of a tree, after being cleared if `clear` is set.
# Pieces take their `turn` in ascending order.
PIECE = np.dtype([(name, "i8") for name in ("buffer", "tree", "start", "stop", "clear", "turn")])

# Far enough for a row to arrive from memory, near enough for it to stay in the cache.
_ROWS_AHEAD = 16
# Going by column pays for a piece that is long, and holds every few rows of its shard.
_FEWEST_BY_COLUMN, _WIDEST_SPREAD = 256, 5

Scales = tuple[float, float]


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
def _add_by_row(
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


@inline
def _add_tile(columns: tuple[Any, ...], rows: Array, tile: Longs, out: Longs) -> None:
    for i in range(len(rows)):
        row, pair = rows[i], read_pair(tile, i)
        for codes, start in columns:
            add_pair(out, start, codes[row], pair)


@inline
def _add_by_column(
    codes: Array, starts: Longs, rows: Array, pairs: Floats, scales: Scales, tile: Longs, out: Longs
) -> None:
    """Do what `_add_by_row` does, four features at a time, whose slots fit the nearest cache.

    codes : (features, rows)
    """
    for first in range(0, len(rows), len(tile)):
        some = rows[first : first + len(tile)]
        for i in range(len(some)):
            tile[i, 0], tile[i, 1] = fixed_pair(pairs, some[i], scales)
        for j in range(0, len(starts) - 3, 4):
            four = (
                (codes[j], starts[j]),
                (codes[j + 1], starts[j + 1]),
                (codes[j + 2], starts[j + 2]),
                (codes[j + 3], starts[j + 3]),
            )
            _add_tile(four, some, tile, out)
        for j in range(len(starts) & ~3, len(starts)):
            _add_tile(((codes[j], starts[j]),), some, tile, out)


@inline
def _lie_close(rows: Array) -> bool:
    return len(rows) >= _FEWEST_BY_COLUMN and rows[-1] - rows[0] < _WIDEST_SPREAD * len(rows)


@team_kernel
def sum_dense(
    task: int,
    seat: int,
    by_row: Array,
    by_column: Array,
    tiles: Longs,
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
    """A task is one block of features of one part. Without room in `tiles`, all goes by row."""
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
            starts, source = offsets[first:last], (members, plane, scale)
            if tiles.size and _lie_close(members):
                _add_by_column(by_column[first:last], starts, *source, tiles[seat], out)
            else:
                _add_by_row(by_row[0, first:], by_row.shape[1], starts, *source, out)
            if is_last and first == 0:  # Every row is in one slot of feature 0.
                grad = hess = 0
                for slot in range(offsets[1]):
                    grad, hess = grad + out[slot, 0], hess + out[slot, 1]
                out[-1, 0], out[-1, 1] = grad, hess


@team_kernel
def sum_sparse(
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
