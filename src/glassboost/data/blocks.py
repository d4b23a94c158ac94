"""Feature values in canonical form: float32, finite, with no -0.0, and categories as codes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from glassboost.foundation.arrays import Array, Floats, Ints, Longs, on_host
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.threads import run_row_blocks

# NumPy passes over this many cells at a time, so that temporaries stay in the cache.
CHUNK_CELLS = 2**17


@dataclass(frozen=True, eq=False)
class DenseBlock:
    """Consecutive rows. `values` is C-contiguous (rows, columns), with NaN for missing."""

    values: Floats

    @property
    def cells(self) -> Any:
        """`values` where they are, which may be in a CuPy array (`adapters/cupy.py`)."""
        return self.values

    @property
    def n_rows(self) -> int:
        return int(self.cells.shape[0])

    @property
    def n_columns(self) -> int:
        return int(self.cells.shape[1])

    @property
    def n_bytes(self) -> int:
        return int(self.cells.nbytes)

    def count_present(self, n_threads: int = 1) -> Longs:
        """Return the number of values in each column."""
        return self.n_rows - self._count(np.nan, n_threads)

    def count_zeros(self, n_threads: int = 1) -> Longs:
        return self._count(0, n_threads)

    def _count(self, value: float, n_threads: int) -> Longs:
        """Return the number of cells in each column that hold `value`, which may be NaN."""
        step = rows_in_chunk(self.n_columns)

        def count_rows(start: int, stop: int) -> Longs:
            counts = np.zeros(self.n_columns, np.int64)
            for first in range(start, stop, step):
                chunk = self.values[first : min(first + step, stop)]
                found = chunk == value if value == value else np.isnan(chunk)
                if found.any():
                    counts += np.einsum("ij->j", found.view(np.uint8), dtype=np.int32)
            return counts

        return np.sum(run_row_blocks(count_rows, self.n_rows, n_threads, 8 * step), axis=0)

    def take_rows(self, rows: Array) -> "DenseBlock":
        return DenseBlock(self.values[rows])

    def row_range(self, start: int, stop: int) -> "DenseBlock":
        return DenseBlock(self.values[start:stop])

    def column_range(self, start: int, stop: int) -> "DenseBlock":
        return DenseBlock(self.values[:, start:stop].copy())

    def take_columns(self, columns: Longs) -> "DenseBlock":
        return DenseBlock(self.values.take(columns, axis=1))

    def to_sparse_with_gaps(self) -> "SparseBlock":
        gaps = np.argwhere(np.isnan(self.values)).astype(np.int32, order="C")
        return replace(self.to_sparse(), gaps=gaps)

    def to_sparse(self) -> "SparseBlock":
        present = ~np.isnan(self.values)
        indices = np.nonzero(present)[1].astype(np.int32)
        indptr = offsets_of(present.sum(axis=1))
        return SparseBlock(indptr, indices, self.values[present], self.n_columns)


@dataclass(frozen=True, eq=False)
class SparseBlock:
    """Consecutive rows as CSR. A row's `indices` ascend strictly, and only absence is missing.

    gaps : (gaps, 2), in order, the row and column of each absent cell that was given as NaN or as
        the marker. These stay missing where a model takes the other absent cells for zeros
    """

    indptr: Longs
    indices: Ints
    values: Floats
    n_columns: int
    gaps: Ints = field(default_factory=lambda: np.empty((0, 2), np.int32))

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A matrix that release 0.1 pickled has no `gaps`.
        vars(self).update({"gaps": np.empty((0, 2), np.int32)} | state)

    @property
    def n_rows(self) -> int:
        return len(self.indptr) - 1

    @property
    def n_bytes(self) -> int:
        return self.indptr.nbytes + self.indices.nbytes + self.values.nbytes

    def count_present(self, n_threads: int = 1) -> Longs:
        """Return the number of values in each column."""
        n_threads = min(n_threads, len(self.values) // max(CHUNK_CELLS, 4 * self.n_columns))
        return np.sum(run_row_blocks(self.count_rows, self.n_rows, n_threads, 1), axis=0)

    def count_zeros(self, n_threads: int = 1) -> Longs:
        """Return the number of stored zeros in each column."""
        return np.bincount(self.indices[self.values == 0], minlength=self.n_columns)

    def count_rows(self, start: int, stop: int) -> Longs:
        """Return the number of values that these rows have in each column."""
        counts = np.zeros(self.n_columns, np.int64)
        indices = self.indices[self.indptr[start] : self.indptr[stop]]
        step = max(CHUNK_CELLS, self.n_columns)  # `bincount` makes a wider copy of its input.
        for first in range(0, len(indices), step):
            counts += np.bincount(indices[first : first + step], minlength=self.n_columns)
        return counts

    def row_of(self, entry: int) -> int:
        return int(np.searchsorted(self.indptr, entry, "right")) - 1

    def entry_rows(self) -> Longs:
        return np.repeat(np.arange(self.n_rows), np.diff(self.indptr))

    def absent_values(self, columns: Array) -> Floats:
        """Return what an absent entry stands for in each of these columns."""
        return np.full(len(columns), np.nan, np.float32)

    def take_rows(self, rows: Array) -> "SparseBlock":
        lengths = np.diff(self.indptr)[rows]
        entries = concatenated_ranges(self.indptr[rows], lengths)
        starts, stops = np.searchsorted(self.gaps[:, 0], [rows, rows + 1])
        gaps = self.gaps[concatenated_ranges(starts, stops - starts)]
        gaps[:, 0] = np.repeat(np.arange(len(rows)), stops - starts)
        return self._with(offsets_of(lengths), entries, gaps)

    def row_range(self, start: int, stop: int) -> "SparseBlock":
        indptr = self.indptr[start : stop + 1]
        first, last = np.searchsorted(self.gaps[:, 0], [start, stop])
        gaps = self.gaps[first:last] - np.array([start, 0], np.int32)
        return self._with(indptr - indptr[0], slice(indptr[0], indptr[-1]), gaps)

    def column_range(self, start: int, stop: int) -> "SparseBlock":
        kept = self.take_entries((self.indices >= start) & (self.indices < stop))
        gaps = self.gaps[(self.gaps[:, 1] >= start) & (self.gaps[:, 1] < stop)]
        gaps[:, 1] -= start
        indices = kept.indices - np.int32(start)
        return SparseBlock(kept.indptr, indices, kept.values, stop - start, gaps)

    def take_columns(self, columns: Longs) -> "SparseBlock":
        """No column may be taken twice."""
        renumbered = np.full(self.n_columns, -1, np.int32)
        renumbered[columns] = np.arange(len(columns))
        kept = self.take_entries(renumbered[self.indices] >= 0)
        indices = renumbered[kept.indices]
        order = np.lexsort((indices, kept.entry_rows()))
        gaps = np.column_stack([self.gaps[:, 0], renumbered[self.gaps[:, 1]]])
        gaps = np.unique(gaps[gaps[:, 1] >= 0], axis=0)
        return SparseBlock(kept.indptr, indices[order], kept.values[order], len(columns), gaps)

    def take_entries(self, keep: Array) -> "SparseBlock":
        return self._with(offsets_of(keep)[self.indptr], keep, self.gaps)

    def without_nan(self) -> "SparseBlock":
        """Turn the entries that hold NaN into gaps."""
        is_nan = np.isnan(self.values)
        if not is_nan.any():
            return self
        rows = np.searchsorted(self.indptr, np.flatnonzero(is_nan), "right") - 1
        gaps = np.column_stack([rows.astype(np.int32), self.indices[is_nan]])
        if len(self.gaps):
            gaps = np.unique(np.concatenate([self.gaps, gaps]), axis=0)
        return replace(self.take_entries(~is_nan), gaps=gaps)

    def _with(self, indptr: Longs, entries: Array | slice, gaps: Ints) -> "SparseBlock":
        indices, values = self.indices[entries], self.values[entries]
        return replace(self, indptr=indptr, indices=indices, values=values, gaps=gaps)

    def to_sparse_with_gaps(self) -> "SparseBlock":
        return self

    def to_sparse(self) -> "SparseBlock":
        return self

    def to_scipy(self) -> Any:
        """Return a copy as a SciPy CSR array."""
        from scipy.sparse import csr_array

        shape = (self.n_rows, self.n_columns)
        return csr_array((self.values, self.indices, self.indptr), shape=shape, copy=True)


Block = DenseBlock | SparseBlock


def concatenate(blocks: Sequence[Block]) -> Block:
    """Stack one or more blocks of equal width. The result is sparse if any of them is."""
    if len(blocks) == 1:
        return blocks[0]
    if all(isinstance(block, DenseBlock) for block in blocks):
        return DenseBlock(np.concatenate([block.values for block in blocks]))
    parts = [block.to_sparse_with_gaps() for block in blocks]
    starts = offsets_of(np.array([part.n_rows for part in parts]))
    gaps = [p.gaps + np.array([at, 0], np.int32) for p, at in zip(parts, starts, strict=False)]
    return SparseBlock(
        offsets_of(np.concatenate([np.diff(part.indptr) for part in parts])),
        np.concatenate([part.indices for part in parts]),
        np.concatenate([part.values for part in parts]),
        parts[0].n_columns,
        np.concatenate(gaps),
    )


def row_numbers(rindex: Any, n_rows: int) -> Longs:
    """Check what a user gave `slice`."""
    rows = np.asarray(on_host(rindex))
    if rows.dtype == bool and rows.shape == (n_rows,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise GlassboostError("slice takes a list of row numbers, or one bool a row.")
    if len(outside := rows[(rows < 0) | (rows >= n_rows)]):
        raise GlassboostError(f"There is no row {outside[0]}: the matrix has {n_rows} rows.")
    return rows.astype(np.int64)


def rows_in_chunk(n_columns: int) -> int:
    return max(1, CHUNK_CELLS // max(1, n_columns))


def offsets_of(lengths: Array) -> Longs:
    """Return where runs of these lengths start, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def concatenated_ranges(starts: Array, lengths: Array) -> Longs:
    """Return `start, start + 1, ...` for each start and length, end to end."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
