"""A block's values column by column, rearranged on all threads."""

import numpy as np

from glassboost.data.blocks import SparseBlock, offsets_of, rows_in_chunk
from glassboost.data.quantiles import Keys, key_of
from glassboost.foundation.arrays import Array, Floats, Ints, Longs
from glassboost.foundation.intrinsics import prefetch, unsigned
from glassboost.foundation.kernel import inline, kernel
from glassboost.foundation.threads import run_row_blocks, run_tasks

# Fewer entries than this do not pay for waking another thread.
TASK_ENTRIES = 2**16
_TILE_ROWS = 128
_LINE_CELLS = 16  # Of four bytes, in a line of the cache.


def transpose_keys(values: Floats, columns: Longs, out: Keys, n_threads: int) -> None:
    """out : (len(columns), rows), the keys of these columns"""

    def transpose(start: int, stop: int) -> None:
        _transpose_keys(values, start, stop, columns, out)

    run_row_blocks(transpose, len(values), n_threads, rows_in_chunk(len(columns)))


def even_runs(offsets: Longs, n_runs: int) -> list[int]:
    """Divide the items that start at `offsets` into at most `n_runs` runs of about one size."""
    n_runs = max(1, min(n_runs, int(offsets[-1]) // TASK_ENTRIES))
    inner = offsets.searchsorted(np.arange(1, n_runs) * offsets[-1] // n_runs).tolist()
    return [0, *sorted(set(inner) - {0, len(offsets) - 1}), len(offsets) - 1]


class ColumnOrder:
    """Moves a sparse block's entries between its own order and that of CSC.

    Each thread takes a run of rows, and has its own places in every column.

    column_ptr : (columns + 1,), where each column starts
    """

    def __init__(self, block: SparseBlock, n_threads: int) -> None:
        self._block = block
        # A run has a counter for each column, and all of these stay smaller than the entries.
        n_runs = min(n_threads, len(block.values) // (4 * block.n_columns + 1))
        self._rows = rows = even_runs(block.indptr, n_runs)
        self._n_runs = n_runs = len(rows) - 1
        counts = run_tasks(lambda run: block.count_rows(*rows[run : run + 2]), n_runs, n_runs)
        ends = np.cumsum(counts, axis=0)
        self.column_ptr = offsets_of(ends[-1])
        self._starts = ends - counts + self.column_ptr[:-1]

    def values(self, out_rows: Array) -> Floats:
        """Return the values by column. `out_rows`, unless empty, gets their ascending rows."""
        block, out = self._block, np.empty_like(self._block.values)

        def scatter(run: int) -> None:
            (start, stop), cursors = self._rows[run : run + 2], self._starts[run].copy()
            _scatter(block.indptr, block.indices, block.values, start, stop, cursors, out, out_rows)

        run_tasks(scatter, self._n_runs, self._n_runs)
        return out

    def by_row(self, numbers: Array, addends: Longs) -> Array:
        """Return `numbers`, each plus its column's addend, in the order of the block's entries."""
        block, out = self._block, np.empty_like(numbers)

        def gather(run: int) -> None:
            span = slice(*block.indptr[self._rows[run : run + 2]])
            _gather(block.indices[span], numbers, addends, self._starts[run].copy(), out[span])

        run_tasks(gather, self._n_runs, self._n_runs)
        return out


@inline
def load_ahead(values: Floats, start: int, stop: int, column: int) -> None:
    """Call this for each column in turn of a tile of rows. The CPU cannot foresee such a walk."""
    for row in range(start + column % _LINE_CELLS, stop, _LINE_CELLS):
        prefetch(values, row * values.shape[1] + column + 2 * _LINE_CELLS)


@kernel
def _transpose_keys(values: Floats, start: int, stop: int, columns: Longs, out: Keys) -> None:
    for first in range(start, stop, _TILE_ROWS):
        last = first + _TILE_ROWS if first + _TILE_ROWS < stop else stop
        for place in range(len(columns)):
            column = unsigned(columns[place])
            load_ahead(values, first, last, columns[place])
            for row in range(first, last):
                out[unsigned(place), unsigned(row)] = key_of(values[unsigned(row), column])


@kernel
def _scatter(
    indptr: Longs,
    indices: Ints,
    values: Floats,
    start: int,
    stop: int,
    cursors: Longs,
    out_values: Floats,
    out_rows: Array,
) -> None:
    for row in range(start, stop):
        for entry in range(indptr[row], indptr[row + 1]):
            column = unsigned(indices[unsigned(entry)])
            place = cursors[column]
            out_values[unsigned(place)], cursors[column] = values[unsigned(entry)], place + 1
            prefetch(out_values, place + _LINE_CELLS)
            if len(out_rows):
                prefetch(out_rows, place + _LINE_CELLS)
                out_rows[unsigned(place)] = row


@kernel
def _gather(indices: Ints, numbers: Array, addends: Longs, cursors: Longs, out: Array) -> None:
    for entry in range(len(indices)):
        column = unsigned(indices[entry])
        place = cursors[column]
        prefetch(numbers, place + _LINE_CELLS)
        out[entry], cursors[column] = numbers[unsigned(place)] + addends[column], place + 1
