"""Exact weighted quantile cuts: the same for any layout, row order, page, thread or worker."""

from collections.abc import Callable, Iterable, Iterator
from numbers import Integral

import numpy as np

from glassboost.data import quantiles
from glassboost.data.binned import Binner
from glassboost.data.blocks import Block, DenseBlock, SparseBlock, offsets_of
from glassboost.data.by_column import TASK_ENTRIES, ColumnOrder, even_runs, transpose_keys
from glassboost.data.categories import count_codes
from glassboost.data.column_sorting import sort_columns, sort_dense_columns
from glassboost.data.cuts import Cuts
from glassboost.data.limits import MAX_BINS, check_limit
from glassboost.data.meta import Meta
from glassboost.data.quantiles import NO_KEY, UNWEIGHTED, BinStarts, Keys, SortedColumns
from glassboost.data.schema import Schema
from glassboost.data.selection import select_bin_starts
from glassboost.foundation.arrays import Bools, Floats, Longs
from glassboost.foundation.collective import ALONE, Collective
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.fixed_point import to_fixed
from glassboost.foundation.sorting import sort_keys
from glassboost.foundation.threads import run_row_blocks, run_tasks

DEFAULT_MAX_BIN = 256

# XGBoost's gap between a column's extremes and its outer cuts.
_PAD = float(np.float32(1e-5))
_LARGEST = float(np.finfo(np.float32).max)
# A large table is sorted in strips of columns. The keys of half of them take the memory that the
# bins will take later. Sorting with weights takes five times as much.
_STRIP_CELLS = 2**20
_MOST_STRIPS = 2
_MOST_WEIGHTED_STRIPS = 8


def cuts_of(
    blocks: Block | Callable[[], Iterable[Block]],
    schema: Schema,
    meta: Meta,
    max_bin: int = DEFAULT_MAX_BIN,
    n_threads: int = 1,
    collective: Collective = ALONE,
    binner: Binner | None = None,
) -> Cuts:
    """Find the cuts of all workers' rows. `blocks` is one block, or starts a pass over many.

    binner : sorts the columns, if a single worker has them in one dense block
    """
    max_bin = checked_max_bin(max_bin)
    check_same_columns(schema, collective)
    read = blocks if callable(blocks) else lambda: [blocks]
    code_counts = global_code_counts(read, schema, collective, n_threads)
    weight = _fixed_weights(meta, collective)

    def weighted_blocks() -> Iterator[tuple[Block, Longs]]:
        start = 0
        for block in read():
            yield block, weight[start : start + block.n_rows]
            start += block.n_rows

    if callable(blocks) or collective.size > 1:
        ascending = None
        if isinstance(blocks, DenseBlock) and not len(weight):
            ascending = _sorted_keys(blocks.values, n_threads)
        found = select_bin_starts(
            weighted_blocks, schema.n_columns, max_bin, n_threads, collective, ascending
        )
    elif isinstance(blocks, SparseBlock):
        found = _sparse_bin_starts(blocks, weight, max_bin, n_threads)
    else:
        numeric = np.flatnonzero(~schema.is_categorical)
        if binner and blocks.n_rows and len(numeric):
            parts = binner.bin_starts(blocks, numeric, weight, max_bin)
        else:
            parts = _dense_bin_starts(blocks.values, numeric, weight, max_bin, n_threads)
        found = _among_all(_joined(parts), numeric, schema.n_columns)
    return cuts_at(found, schema.is_categorical).with_code_counts(code_counts)


def checked_max_bin(max_bin: object) -> int:
    if not isinstance(max_bin, Integral) or not 2 <= int(max_bin) <= MAX_BINS:
        raise GlassboostError(f"max_bin must be an integer from 2 to {MAX_BINS:,}, not {max_bin}.")
    return int(max_bin)


def check_same_columns(schema: Schema, collective: Collective) -> None:
    shape = np.array([[schema.n_columns, schema.is_categorical.sum()]], np.int64)
    shapes = np.concatenate(collective.allgather(shape))
    if (shapes != shape).any():
        raise GlassboostError(
            f"All workers need the same columns, but they have {shapes[:, 0].tolist()}, "
            f"of which {shapes[:, 1].tolist()} are categorical."
        )


def global_code_counts(
    read: Callable[[], Iterable[Block]], schema: Schema, collective: Collective, n_threads: int = 1
) -> Longs:
    counts, start = np.zeros(schema.n_columns, np.int64), 0
    if not schema.is_categorical.any():
        return counts
    for block in read():
        counts = np.maximum(counts, count_codes(block, schema, start, n_threads))
        start += block.n_rows
    return collective.allreduce(counts, "max")


def cuts_at(bin_starts: BinStarts, is_categorical: Bools) -> Cuts:
    """Convert the bins' lower edges to upper cuts, and add XGBoost's outer cuts."""
    occupied = bin_starts.counts > 0
    offsets = offsets_of(np.maximum(bin_starts.counts, 1))
    check_limit(int(offsets[-1]) + len(occupied), MAX_BINS, "bins in all")
    starts = np.zeros(offsets[-1], np.float32)
    starts[np.repeat(occupied, np.diff(offsets))] = quantiles.values_of(bin_starts.keys)

    low = starts[offsets[:-1]].astype(np.float64)
    floors = np.where(occupied, np.maximum(low - np.abs(low) - _PAD, -_LARGEST), _PAD)
    high = np.where(occupied, quantiles.values_of(bin_starts.largest), _PAD).astype(np.float64)
    # Only the largest float32 itself has no finite value above it.
    ceilings = np.where(high < _LARGEST, np.minimum(high + (np.abs(high) + _PAD), _LARGEST), np.inf)
    values = np.roll(starts, -1)
    values[offsets[1:] - 1] = ceilings
    return Cuts(offsets, values, floors.astype(np.float32), is_categorical)


def _fixed_weights(meta: Meta, collective: Collective) -> Longs:
    weight = meta.row_weight()
    if weight is None:
        weight = np.broadcast_to(np.float32(1), meta.n_rows)
    sample = weight[:1] if meta.weight is None else weight
    extremes = np.array([sample.max(initial=0), -sample.min(initial=np.inf)], np.float64)
    largest, negated_smallest = collective.allreduce(extremes, "max")
    if largest == -negated_smallest > 0:
        return UNWEIGHTED
    # A weight too small for the scale still counts as present.
    return np.maximum(to_fixed(weight, collective)[0], weight > 0)


def _sparse_bin_starts(
    block: SparseBlock, weight: Longs, max_bin: int, n_threads: int
) -> BinStarts:
    order = ColumnOrder(block, n_threads)
    rows = np.empty(len(block.values) if len(weight) else 0, np.uint32)
    values, runs = order.values(rows), even_runs(order.column_ptr, 8 * n_threads)

    def of_run(run: int) -> BinStarts:
        offsets = order.column_ptr[runs[run] : runs[run + 1] + 1]
        own, n_columns = slice(offsets[0], offsets[-1]), len(offsets) - 1
        keys = quantiles.keys_of(values[own])
        if len(weight):
            entries = np.repeat(np.arange(n_columns) << 32, np.diff(offsets)) | keys
            has_weight = (weights := weight[rows[own]]) > 0
            columns = quantiles.sort_entries(entries[has_weight], weights[has_weight], n_columns)
        else:
            columns = sort_columns(keys, offsets - offsets[0], max_bin)
        return quantiles.bin_starts_of(columns, max_bin)

    return _joined(run_tasks(of_run, len(runs) - 1, n_threads))


def _dense_bin_starts(
    values: Floats, columns: Longs, weight: Longs, max_bin: int, n_threads: int
) -> list[BinStarts]:
    most_strips = _MOST_WEIGHTED_STRIPS if len(weight) else _MOST_STRIPS
    width = max(1, -(-values.shape[1] // most_strips), _STRIP_CELLS // max(1, len(values)))
    room, parts = np.empty((min(width, len(columns)), len(values)), np.uint32), []
    for first in range(0, max(1, len(columns)), width):
        strip = columns[first : first + width]
        transpose_keys(values, strip, room[: len(strip)], n_threads)
        parts += _bin_starts_of_strip(room[: len(strip)], weight, max_bin, n_threads)
    return parts


def _among_all(found: BinStarts, columns: Longs, n_columns: int) -> BinStarts:
    """`found` is about `columns`. The others get no bin."""
    counts, largest = np.zeros(n_columns, np.int64), np.zeros(n_columns, np.uint32)
    counts[columns], largest[columns] = found.counts, found.largest
    return BinStarts(counts, found.keys, largest)


def _bin_starts_of_strip(
    keys: Keys, weight: Longs, max_bin: int, n_threads: int
) -> list[BinStarts]:
    """keys : (columns, rows), overwritten"""
    n_columns = len(keys)
    n_tasks = 1 if n_threads == 1 and not len(weight) else 4 * n_threads
    n_tasks = max(1, min(n_tasks, n_columns, keys.size // (2 * TASK_ENTRIES)))

    def of_columns(task: int) -> BinStarts:
        own = keys[n_columns * task // n_tasks : n_columns * (task + 1) // n_tasks]
        columns = (
            _sort_with_weights(own, weight) if len(weight) else sort_dense_columns(own, max_bin)
        )
        return quantiles.bin_starts_of(columns, max_bin)

    return run_tasks(of_columns, n_tasks, n_threads)


def _joined(parts: list[BinStarts]) -> BinStarts:
    return BinStarts(*map(np.concatenate, zip(*parts, strict=True)))


def _sorted_keys(values: Floats, n_threads: int) -> Keys:
    """Return (columns, rows). One sort costs less than one of selection's passes over values."""
    keys = np.empty(values.shape[::-1], np.uint32)
    transpose_keys(values, np.arange(len(keys)), keys, n_threads)
    run_row_blocks(lambda first, stop: sort_keys(keys[first:stop]), len(keys), n_threads, 1)
    return keys


def _sort_with_weights(keys: Keys, weight: Longs) -> SortedColumns:
    """keys : (columns, rows), overwritten"""
    n_columns, n_rows = keys.shape
    keys[:, weight == 0] = NO_KEY
    # Sorting keys that carry their rows is several times as fast as an argsort.
    packed = keys.astype(np.uint64)
    packed <<= np.uint64(32)
    packed |= np.arange(n_rows, dtype=np.uint64)
    sort_keys(packed, low_bit=32)
    np.right_shift(packed, np.uint64(32), out=keys, casting="unsafe")
    packed &= np.uint64(0xFFFFFFFF)
    cumulative = weight[packed.view(np.int64)]
    cumulative = np.cumsum(cumulative, axis=1, out=cumulative).reshape(-1)
    starts = np.arange(n_columns) * n_rows
    counts = np.array([row.searchsorted(np.uint32(NO_KEY)) for row in keys], np.int64)
    totals = np.where(counts > 0, cumulative[starts + counts - 1], 0)
    return SortedColumns(starts, starts + counts, keys.reshape(-1), cumulative, totals)
