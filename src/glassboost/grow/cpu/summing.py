"""The loops that add rows to flat histograms, where most of a round's time goes.

Each step adds the rows at `start:stop` of a tree's array to `flats[flat]`, for the features
`first:last`.
"""

from typing import Any

import numpy as np

from glassboost.foundation.arrays import Array, Floats, Longs
from glassboost.foundation.intrinsics import prefetch, signed, unsigned
from glassboost.foundation.kernel import inline
from glassboost.foundation.pairs import add_pair, fixed_pair, read_pair, write_pair
from glassboost.foundation.structs import step
from glassboost.grow.cpu.histograms import Histograms
from glassboost.grow.cpu.pages import Dense, Sparse
from glassboost.grow.cpu.rows import PAGE_START

# Far enough for a row to arrive from memory, near enough for it to stay in the cache.
_ROWS_AHEAD = 16
# Going by column pays for rows that are many, and are every few rows of their shard.
_FEWEST_BY_COLUMN, _WIDEST_SPREAD = 256, 5

Scales = tuple[float, float]


@inline
def _gradients(histograms: Histograms, tree: int, output: int) -> tuple[Floats, Scales]:
    """Return the pairs from the page's first row on, and their scales."""
    row_sets = histograms.row_sets
    first_row = row_sets.shards[row_sets.first_shard, PAGE_START]
    scales = row_sets.batch.nodes.scales[tree, output]
    return row_sets.pairs[row_sets.planes[tree] + output, first_row:], (scales[0], scales[1])


@inline
def _fetch_row(
    rows: Array, i: Any, codes: Array, reach: tuple[int, int], pairs: Floats, scales: Scales
) -> tuple[Any, Any]:
    """Return the codes and the pair of `rows[i]`. Send for a later row's, within `reach`."""
    ahead = signed(rows[min(i + unsigned(_ROWS_AHEAD), unsigned(len(rows) - 1))])
    prefetch(codes, ahead * codes.shape[1] + reach[0])
    prefetch(codes, ahead * codes.shape[1] + reach[1])
    prefetch(pairs, ahead * 2)
    # Converting here, not in a pass of its own, halves what is read for each row.
    return codes[rows[i]], fixed_pair(pairs, rows[i], scales)


@inline
def _add_by_row(
    codes: Array, listed: Longs, count: int, rows: Array, pairs: Floats, scales: Scales, out: Longs
) -> None:
    """Add the pair of each of `rows` to its slot of each feature. Two rows share each step.

    codes : (rows, features)
    listed : (2, room), `count` features and their first slots
    """
    features, starts = listed[0], listed[1]
    source = (codes, (features[0], features[count - 1]), pairs, scales)
    for half in range(len(rows) >> 1):
        one, one_pair = _fetch_row(rows, unsigned(2 * half), *source)
        other, other_pair = _fetch_row(rows, unsigned(2 * half + 1), *source)
        for j in range(count):
            feature, start = unsigned(features[j]), starts[j]
            add_pair(out, start, one[feature], one_pair)
            add_pair(out, start, other[feature], other_pair)
    if len(rows) & 1:
        row = rows[len(rows) - 1]
        for j in range(count):
            add_pair(out, starts[j], codes[row, features[j]], fixed_pair(pairs, row, scales))


@inline
def _add_tile(columns: tuple[Any, ...], rows: Array, tile: Longs, out: Longs) -> None:
    for i in range(len(rows)):
        row, pair = rows[i], read_pair(tile, i)
        for codes, start in columns:
            add_pair(out, start, codes[row], pair)


@inline
def _add_by_column(
    codes: Array,
    listed: Longs,
    count: int,
    rows: Array,
    pairs: Floats,
    scales: Scales,
    tile: Longs,
    out: Longs,
) -> None:
    """Do what `_add_by_row` does, four features at a time, whose slots fit the nearest cache.

    codes : (features, rows)
    """
    features, starts = listed[0], listed[1]
    for first in range(0, len(rows), len(tile)):
        some = rows[first : first + len(tile)]
        for i in range(len(some)):
            write_pair(tile, i, fixed_pair(pairs, some[i], scales))
        for j in range(0, count - 3, 4):
            four = (
                (codes[features[j]], starts[j]),
                (codes[features[j + 1]], starts[j + 1]),
                (codes[features[j + 2]], starts[j + 2]),
                (codes[features[j + 3]], starts[j + 3]),
            )
            _add_tile(four, some, tile, out)
        for j in range(count & ~3, count):
            _add_tile(((codes[features[j]], starts[j]),), some, tile, out)


@inline
def _lie_close(rows: Array) -> bool:
    return len(rows) >= _FEWEST_BY_COLUMN and rows[-1] - rows[0] < _WIDEST_SPREAD * len(rows)


@step
def add_dense(
    page: Dense,
    histograms: Histograms,
    seat: int,
    flat: int,
    tree: int,
    start: int,
    stop: int,
    first: int,
    last: int,
) -> int:
    """Without room in `tiles`, all goes by row."""
    rows, drawn = histograms.row_sets.rows[tree, start:stop], histograms.row_sets.batch.drawn
    listed, tile, count = histograms.listed[seat], histograms.tiles[seat], 0
    for feature in range(first, last):
        listed[0, count], listed[1, count] = feature, histograms.slot_offsets[feature]
        count += not histograms.skips_undrawn or drawn[tree, feature]
    for output in range(histograms.flats.shape[1] if count else 0):
        (pairs, scales), out = _gradients(histograms, tree, output), histograms.flats[flat, output]
        if len(tile) and _lie_close(rows):
            _add_by_column(page.by_column, listed, count, rows, pairs, scales, tile, out)
        else:
            _add_by_row(page.by_row, listed, count, rows, pairs, scales, out)
    return 0


@step
def add_sparse(
    page: Sparse,
    histograms: Histograms,
    _seat: int,
    flat: int,
    tree: int,
    start: int,
    stop: int,
    _first: int,
    _last: int,
) -> int:
    """This takes all features, and adds the rows' total to the last slot."""
    rows, row_ptr, slots = histograms.row_sets.rows[tree, start:stop], page.row_ptr, page.slots
    for output in range(histograms.flats.shape[1]):
        (pairs, scales), out = _gradients(histograms, tree, output), histograms.flats[flat, output]
        for i in range(len(rows)):
            ahead = rows[unsigned(min(i + _ROWS_AHEAD // 2, len(rows) - 1))]
            prefetch(slots, row_ptr[ahead])
            prefetch(slots, row_ptr[ahead] + 16)
            prefetch(pairs, np.int64(ahead) * 2)
            row = rows[i]
            pair = fixed_pair(pairs, row, scales)
            add_pair(out, 0, len(out) - 1, pair)
            for cell in range(row_ptr[row], row_ptr[unsigned(row) + unsigned(1)]):
                add_pair(out, 0, slots[unsigned(cell)], pair)
    return 0
