"""Exact weighted quantile cuts: the same for any layout, row order, page, thread or worker."""

from collections.abc import Callable, Iterable, Iterator
from numbers import Integral

import numpy as np

from glassboost.data import quantiles
from glassboost.data.blocks import Block, DenseBlock, SparseBlock, offsets_of
from glassboost.data.categories import count_codes
from glassboost.data.cuts import Cuts
from glassboost.data.limits import MAX_BINS, check_limit
from glassboost.data.meta import Meta
from glassboost.data.quantiles import NO_KEY, UNWEIGHTED, BinStarts, Keys, SortedColumns, key_of
from glassboost.data.schema import Schema
from glassboost.data.selection import select_bin_starts
from glassboost.foundation.arrays import Bools, Floats, Longs
from glassboost.foundation.collective import ALONE, Collective
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.fixed_point import to_fixed
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import kernel
from glassboost.foundation.sorting import sort_keys
from glassboost.foundation.threads import run_tasks

DEFAULT_MAX_BIN = 256

# XGBoost's gap between a column's extremes and its outer cuts.
_PAD = float(np.float32(1e-5))
_LARGEST = float(np.finfo(np.float32).max)
# A thread sorts a strip of columns at a time. Each strip is a pass over the rows, so narrow
# strips cost time, and wide ones memory.
_STRIP_CELLS = 2**19
_MOST_STRIPS = 8
_TILE_ROWS = 128


def cuts_of(
    blocks: Block | Callable[[], Iterable[Block]],
    schema: Schema,
    meta: Meta,
    max_bin: int = DEFAULT_MAX_BIN,
    n_threads: int = 1,
    collective: Collective = ALONE,
) -> Cuts:
    """Find the cuts of all workers' rows. `blocks` is one block, or starts a pass over many."""
    max_bin = checked_max_bin(max_bin)
    check_same_columns(schema, collective)
    read = blocks if callable(blocks) else lambda: [blocks]
    code_counts = global_code_counts(read, schema, collective)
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
        columns = quantiles.sort_entries(*quantiles.entries_of(blocks, weight), schema.n_columns)
        found = quantiles.bin_starts_of(columns, max_bin)
    else:
        found = _dense_bin_starts(blocks.values, weight, max_bin, n_threads)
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
    read: Callable[[], Iterable[Block]], schema: Schema, collective: Collective
) -> Longs:
    counts, start = np.zeros(schema.n_columns, np.int64), 0
    if not schema.is_categorical.any():
        return counts
    for block in read():
        counts = np.maximum(counts, count_codes(block, schema, start))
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
    extremes = np.array([weight.max(initial=0), -weight.min(initial=np.inf)], np.float64)
    largest, negated_smallest = collective.allreduce(extremes, "max")
    if largest == -negated_smallest > 0:
        return UNWEIGHTED
    # A weight too small for the scale still counts as present.
    return np.maximum(to_fixed(weight, collective)[0], weight > 0)


def _dense_bin_starts(values: Floats, weight: Longs, max_bin: int, n_threads: int) -> BinStarts:
    n_rows, n_columns = values.shape
    n_strips = max(1, min(values.size // _STRIP_CELLS, max(_MOST_STRIPS, 2 * n_threads)))
    if len(weight):  # Sorting with weights takes five times the memory.
        n_strips *= 4
    n_strips = max(1, min(n_strips, n_columns))

    def of_strip(strip: int) -> BinStarts:
        first, stop = n_columns * strip // n_strips, n_columns * (strip + 1) // n_strips
        keys = np.empty((stop - first, n_rows), np.uint32)
        _transpose_keys(values, first, keys)
        return quantiles.bin_starts_of(_sort_strip(keys, weight), max_bin)

    strips = run_tasks(of_strip, n_strips, n_threads if values.size > _STRIP_CELLS else 1)
    return BinStarts(*map(np.concatenate, zip(*strips, strict=True)))


def _sorted_keys(values: Floats, n_threads: int) -> Keys:
    """Return (columns, rows). One sort costs less than one of selection's passes over values."""
    keys = np.empty(values.shape[::-1], np.uint32)

    def sort_strip(strip: int) -> None:
        first, stop = len(keys) * strip // n_threads, len(keys) * (strip + 1) // n_threads
        _transpose_keys(values, first, keys[first:stop])
        sort_keys(keys[first:stop])

    run_tasks(sort_strip, n_threads, n_threads)
    return keys


def _sort_strip(keys: Keys, weight: Longs) -> SortedColumns:
    """keys : (columns, rows), overwritten"""
    n_columns, n_rows = keys.shape
    cumulative = UNWEIGHTED
    if len(weight):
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
    else:
        sort_keys(keys)
    starts = np.arange(n_columns) * n_rows
    totals = np.array([row.searchsorted(np.uint32(NO_KEY)) for row in keys], np.int64)
    stops = starts + totals
    if len(cumulative):
        totals = np.where(totals > 0, cumulative[stops - 1], 0)
    return SortedColumns(starts, stops, keys.reshape(-1), cumulative, totals)


@kernel
def _transpose_keys(values: Floats, first_column: int, out: Keys) -> None:
    """out : (columns, rows), the keys of the columns from `first_column` on"""
    n_rows = len(values)
    for start in range(0, n_rows, _TILE_ROWS):
        stop = start + _TILE_ROWS if start + _TILE_ROWS < n_rows else n_rows
        for column in range(len(out)):
            for row in range(start, stop):
                value = values[unsigned(row), unsigned(first_column + column)]
                out[unsigned(column), unsigned(row)] = key_of(value)
