"""Each column's values in ascending order, with their rows. They are sorted once for a training."""

import numpy as np

from glassboost.data.blocks import Block, DenseBlock
from glassboost.data.by_column import ColumnOrder
from glassboost.data.quantiles import NO_KEY, key_of
from glassboost.foundation.arrays import Array, Floats, Hashes, Longs
from glassboost.foundation.intrinsics import signed, unsigned
from glassboost.foundation.kernel import inline
from glassboost.foundation.sorting import N_COUNTERS, sort_run
from glassboost.foundation.structs import Hook, Struct, array, step
from glassboost.foundation.team import Team, share_out

# How far ahead the search fetches a row's pair. It reads that many entries beyond the last.
ENTRIES_AHEAD = 24
# Leaving out a value with a smaller share of the rows would cost more than it saves.
_LEAST_SHARE = 0.125
_BY_FEATURE = ("stops", "omitted", "n_present", "n_keys")


class SortedEntries(Struct):
    """Column j is `entries[starts[j]:stops[j]]`. An entry is a value's key, above its row.

    A column leaves out the rows of one key, whose sums follow by subtraction: that of a very
    frequent value, as in an indicator column, or else `NO_KEY`, which stands for missing.

    omitted : (features,), that key
    is_constant : (features,), whether all present values are equal
    n_present, n_keys : (features,), the count of values, and that of the distinct keys listed
    """

    entries: Hashes = array(np.uint64)
    starts: Longs = array(np.int64)
    stops: Longs = array(np.int64)
    omitted: Longs = array(np.int64)
    n_present: Longs = array(np.int64)
    n_keys: Longs = array(np.int64)
    is_constant: Array = array(bool)

    def __init__(self, block: Block, team: Team) -> None:
        n_columns, sorting = block.n_columns, _Sorting()
        if isinstance(block, DenseBlock):
            sorting.values, starts = (
                block.values.reshape(-1),
                np.arange(n_columns + 1) * block.n_rows,
            )
        else:
            order, rows = ColumnOrder(block, team.size), np.empty(len(block.values), np.uint32)
            sorting.update(values=order.values(rows), rows=rows)
            starts = order.column_ptr
        super().__init__(
            entries=np.empty(starts[-1] + ENTRIES_AHEAD, np.uint64),
            starts=starts,
            is_constant=np.empty(n_columns, bool),
            **{name: np.empty(n_columns, np.int64) for name in _BY_FEATURE},
        )
        sorting.update(
            columns=self,
            board=team.board_for(n_columns),
            spare=np.empty((team.size, np.diff(starts).max()), np.uint64),
            counters=np.empty((team.size, N_COUNTERS), np.int64),
            task=_sort_column.on(sorting),
        )
        _sort_columns(sorting)


@inline
def key_in(entry: np.uint64) -> int:
    return signed(entry >> unsigned(32))


@inline
def row_in(entry: np.uint64) -> np.uint32:
    return np.uint32(entry)


class _Sorting(Struct):
    """values, rows : a sparse block's, by column. A dense one has only values, by row."""

    columns: SortedEntries
    board: Longs = array(np.int64)
    values: Floats = array(np.float32)
    rows: Array = array(np.uint32)
    spare: Hashes = array(np.uint64, 2)
    counters: Longs = array(np.int64, 2)
    task: Hook


@inline
def _span_to_omit(entries: Hashes, n_present: int) -> tuple[int, int]:
    """Return where a dense column has its most frequent value, or else its missing ones."""
    best_start, best_stop, start = n_present, len(entries), 0
    for stop in range(1, n_present + 1):
        if stop == n_present or key_in(entries[stop]) != key_in(entries[start]):
            if stop - start > max(best_stop - best_start, _LEAST_SHARE * len(entries)):
                best_start, best_stop = start, stop
            start = stop
    return best_start, best_stop


@step
def _sort_column(sorting: _Sorting, column: int, seat: int) -> int:
    columns, is_sparse, n_present = sorting.columns, len(sorting.rows) > 0, 0
    first, n_columns = columns.starts[column], len(columns.stops)
    entries = columns.entries[first : columns.starts[column + 1]]
    for i in range(len(entries)):
        key = key_of(sorting.values[first + i if is_sparse else i * n_columns + column])
        row = np.int64(sorting.rows[first + i]) if is_sparse else i
        entries[i] = (unsigned(key) << unsigned(32)) | unsigned(row)
        n_present += key != NO_KEY
    sort_run(entries, 32, 64, sorting.spare[seat], sorting.counters[seat])
    columns.n_present[column] = n_present
    columns.is_constant[column] = n_present > 0 and key_in(entries[0] ^ entries[n_present - 1]) == 0

    start, stop = (n_present, n_present) if is_sparse else _span_to_omit(entries, n_present)
    columns.omitted[column] = key_in(entries[start]) if start < n_present else NO_KEY
    for i in range(stop, len(entries)):
        entries[start + i - stop] = entries[i]
    n_listed = len(entries) - (stop - start)
    n_keys = min(n_listed, 1)
    for i in range(1, n_listed):
        n_keys += key_in(entries[i] ^ entries[i - 1]) != 0
    columns.stops[column], columns.n_keys[column] = first + n_listed, n_keys
    return 0


@step
def _sort_columns(sorting: _Sorting) -> int:
    share_out(sorting.board, sorting.task, len(sorting.columns.stops))
    return 0
