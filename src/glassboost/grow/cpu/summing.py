"""The loops that add rows to flat histograms, where most of a round's time goes.

`add_dense` and `add_sparse` add the rows at `start:stop` of a tree's array to `flats[flat]`, for
the features `first:last`.
"""

from typing import Any

import numpy as np

from glassboost.foundation.arrays import Array, Floats, Longs
from glassboost.foundation.intrinsics import prefetch, signed, unsigned
from glassboost.foundation.kernel import inline
from glassboost.foundation.pairs import add_pair, fixed_pair, pair_address, read_pair, write_pair
from glassboost.foundation.structs import Hook, Struct, call, step
from glassboost.grow.cpu.histograms import Histograms, is_summed
from glassboost.grow.cpu.pages import Dense, Sparse
from glassboost.grow.cpu.rows import PAGE_START

# Far enough for a row to arrive from memory, near enough for it to stay in the cache.
_ROWS_AHEAD = 16
# Going by column pays for rows that are many, and are every few rows of their shard.
_FEWEST_BY_COLUMN, _WIDEST_SPREAD = 256, 5

Scales = tuple[float, float]


class DenseSteps(Struct):
    """add_listed : on the page that is being read
    add_joint : the step of `joint_codes.py`, if any. It pays from `joint_rows` on.
    """

    add_listed: Hook
    add_joint: Hook
    joint_rows: int


@inline
def page_gradients(histograms: Histograms, tree: int, output: int) -> tuple[Floats, Scales]:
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
    codes: Array, listed: Longs, count: int, rows: Array, pairs: Floats, scales: Scales
) -> None:
    """Add the pair of each of `rows` to its slot of each column. Four rows share each step.

    codes : (rows, columns)
    """
    columns, targets = listed[0], listed[1]
    source = (codes, (columns[0], columns[count - 1]), pairs, scales)
    for quarter in range(len(rows) >> 2):
        i = unsigned(4 * quarter)
        a, a_pair = _fetch_row(rows, i, *source)
        b, b_pair = _fetch_row(rows, i + unsigned(1), *source)
        c, c_pair = _fetch_row(rows, i + unsigned(2), *source)
        d, d_pair = _fetch_row(rows, i + unsigned(3), *source)
        for j in range(count):
            column, target = unsigned(columns[j]), targets[j]
            a_code, b_code, c_code, d_code = a[column], b[column], c[column], d[column]
            add_pair(target, a_code, a_pair)
            add_pair(target, b_code, b_pair)
            add_pair(target, c_code, c_pair)
            add_pair(target, d_code, d_pair)
    for i in range(unsigned(len(rows) & ~3), unsigned(len(rows))):
        row, pair = rows[i], fixed_pair(pairs, rows[i], scales)
        for j in range(count):
            add_pair(targets[j], codes[row, unsigned(columns[j])], pair)


@inline
def _add_by_column(
    codes: Array, listed: Longs, count: int, rows: Array, pairs: Floats, scales: Scales, tile: Longs
) -> None:
    """Do what `_add_by_row` does, four columns at a time, whose slots fit the nearest cache.

    codes : (columns, rows)
    """
    columns, targets = listed[0], listed[1]
    for first in range(0, len(rows), len(tile)):
        some = rows[first : first + len(tile)]
        for i in range(len(some)):
            write_pair(tile, i, fixed_pair(pairs, some[i], scales))
        for j in range(0, count - 3, 4):
            a, b = codes[columns[j]], codes[columns[j + 1]]
            c, d = codes[columns[j + 2]], codes[columns[j + 3]]
            to_a, to_b, to_c, to_d = targets[j], targets[j + 1], targets[j + 2], targets[j + 3]
            for i in range(len(some)):
                row, pair = some[i], read_pair(tile, i)
                a_code, b_code, c_code, d_code = a[row], b[row], c[row], d[row]
                add_pair(to_a, a_code, pair)
                add_pair(to_b, b_code, pair)
                add_pair(to_c, c_code, pair)
                add_pair(to_d, d_code, pair)
        for j in range(count & ~3, count):
            a, to_a = codes[columns[j]], targets[j]
            for i in range(len(some)):
                add_pair(to_a, a[some[i]], read_pair(tile, i))


@inline
def _lie_close(rows: Array) -> bool:
    return len(rows) >= _FEWEST_BY_COLUMN and rows[-1] - rows[0] < _WIDEST_SPREAD * len(rows)


@step
def add_listed(
    page: Dense,
    histograms: Histograms,
    seat: int,
    count: int,
    tree: int,
    output: int,
    start: int,
    stop: int,
) -> int:
    """Add rows for the first `count` columns of the seat's list. Without tiles, all goes by row."""
    rows, listed = histograms.row_sets.rows[tree, start:stop], histograms.listed[seat]
    (pairs, scales), tile = page_gradients(histograms, tree, output), histograms.tiles[seat]
    if len(tile) and _lie_close(rows):
        _add_by_column(page.by_column, listed, count, rows, pairs, scales, tile)
    else:
        _add_by_row(page.by_row, listed, count, rows, pairs, scales)
    return 0


@step
def add_dense(
    dense: DenseSteps,
    histograms: Histograms,
    seat: int,
    flat: int,
    tree: int,
    start: int,
    stop: int,
    first: int,
    last: int,
) -> int:
    offsets, listed = histograms.slot_offsets, histograms.listed[seat]
    is_whole = last - first == len(offsets) - 1
    if dense.add_joint.function and is_whole and stop - start >= dense.joint_rows:
        return call(dense.add_joint, histograms, seat, flat, tree, start, stop)
    for output in range(histograms.flats.shape[1]):
        out, count = histograms.flats[flat, output], 0
        for feature in range(first, last):
            listed[0, count], listed[1, count] = feature, pair_address(out, offsets[feature])
            count += is_summed(histograms, tree, feature)
        if count:
            call(dense.add_listed, histograms, seat, count, tree, output, start, stop)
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
        (pairs, scales), out = (
            page_gradients(histograms, tree, output),
            histograms.flats[flat, output],
        )
        target = pair_address(out, 0)
        for i in range(len(rows)):
            ahead = rows[unsigned(min(i + _ROWS_AHEAD // 2, len(rows) - 1))]
            prefetch(slots, row_ptr[ahead])
            prefetch(slots, row_ptr[ahead] + 16)
            prefetch(pairs, np.int64(ahead) * 2)
            row = rows[i]
            pair = fixed_pair(pairs, row, scales)
            add_pair(target, len(out) - 1, pair)
            for cell in range(row_ptr[row], row_ptr[unsigned(row) + unsigned(1)]):
                add_pair(target, slots[unsigned(cell)], pair)
    return 0
