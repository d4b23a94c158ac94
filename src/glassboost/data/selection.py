"""Exact cuts of rows that are never in one place: radix selection on the keys' bits.

A bucket is the keys of a column that share their leading bits. Each pass over the data divides
some buckets by a few more bits and weighs the parts. Weights are integers, so pages and workers
simply add theirs.

Which buckets need dividing? Apply the rule for cuts to the buckets as if each were one value.
A true cut is either at a rank, whose bucket the rule visits, or follows the cut before it, and so
moves on by at most the one bucket that the rule moves on by. The picked buckets therefore hold
every true cut, and there are at most `max_bin` of them a column.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from glassboost.arrays import Floats, Ints, Longs
from glassboost.collective import Collective
from glassboost.data import quantiles
from glassboost.data.blocks import Block, DenseBlock
from glassboost.data.quantiles import NO_KEY, Keys, Landmarks, SortedColumns, key_of
from glassboost.runtime.intrinsics import unsigned
from glassboost.runtime.kernel import inline, kernel
from glassboost.runtime.threads import run_tasks

WeightedBlocks = Callable[[], Iterable[tuple[Block, Longs]]]

# The counters of one pass: enough for 32 columns of 256 bins to need three passes.
COUNTER_BUDGET = 2**21 + 2**14
# Beyond the budget, a bucket still gets this many bits a pass. Memory then follows the bins.
_FEWEST_BITS = 3
_TILE_ROWS = 2048


class _Buckets(NamedTuple):
    """Column j has the buckets `offsets[j]:offsets[j + 1]`.

    lowest : each bucket's smallest possible key
    below : the weight of its column that lies below it
    """

    offsets: Longs
    lowest: Keys
    below: Longs


def select_landmarks(
    blocks: WeightedBlocks,
    n_columns: int,
    max_bin: int,
    n_threads: int,
    collective: Collective,
    ascending: Keys | None = None,
) -> Landmarks:
    """ascending : (columns, rows), if given the sorted keys of `blocks`, which have no weights"""
    n_cells = np.array([sum(block.values.size for block, _ in blocks())], np.int64)
    if collective.allreduce(n_cells)[0] <= max(COUNTER_BUDGET, n_columns << _FEWEST_BITS):
        return quantiles.landmarks_of(_gather(blocks, n_columns, collective), max_bin)

    buckets = _Buckets(
        np.arange(n_columns + 1), np.zeros(n_columns, np.uint32), np.zeros(n_columns, np.int64)
    )
    crowded, totals, shift = np.zeros(n_columns, bool), None, 32
    while True:
        affordable = (COUNTER_BUDGET // max(1, len(buckets.lowest))).bit_length() - 1
        n_bits = min(shift, max(_FEWEST_BITS, affordable))
        shift -= n_bits
        counts = np.zeros((len(buckets.lowest), 1 << n_bits), np.int64)
        if ascending is not None:
            _count_sorted(ascending, buckets, shift, counts, n_threads)
        else:
            for block, weight in blocks():
                _count_block(block, weight, buckets, shift, counts, n_threads)
        counts = collective.allreduce(counts)
        totals = counts.sum(axis=1) if totals is None else totals
        parts, weights = _occupied_parts(buckets, counts, shift, totals)
        if shift == 0:
            return quantiles.landmarks_of(parts, max_bin, crowded)
        _, places = quantiles.pick(parts, max_bin, crowded)
        places = np.union1d(places, parts.stops[parts.stops > parts.starts] - 1)  # The maxima.
        offsets = np.searchsorted(places, np.append(parts.starts, len(parts.keys)))
        buckets = _Buckets(offsets, parts.keys[places], parts.cumulative[places] - weights[places])


def _gather(blocks: WeightedBlocks, n_columns: int, collective: Collective) -> SortedColumns:
    """Bring together values that take no more room than their counters would."""
    nothing = np.empty(0, np.int64)
    local = [(nothing, nothing), *(quantiles.entries_of(*weighted) for weighted in blocks())]
    entries, weight = (
        np.concatenate(collective.allgather(np.concatenate(parts)))
        for parts in zip(*local, strict=True)
    )
    return quantiles.sort_entries(entries, weight, n_columns)


def _occupied_parts(
    buckets: _Buckets, counts: Longs, shift: int, totals: Longs
) -> tuple[SortedColumns, Longs]:
    """Return the parts that have weight, as if each were one value, and their weights."""
    bucket, digit = np.nonzero(counts)
    keys = buckets.lowest[bucket] | (digit << shift).astype(np.uint32)
    cumulative = np.cumsum(counts, axis=1)[bucket, digit] + buckets.below[bucket]
    bounds = np.searchsorted(bucket, buckets.offsets)
    return SortedColumns(bounds[:-1], bounds[1:], keys, cumulative, totals), counts[bucket, digit]


def _count_sorted(
    ascending: Keys, buckets: _Buckets, shift: int, counts: Longs, n_threads: int
) -> None:
    """Look up the parts' edges, which are far fewer than the keys."""
    steps = np.arange(counts.shape[1] + 1) << shift

    def count_column(column: int) -> None:
        own = slice(*buckets.offsets[column : column + 2])
        edges = np.minimum(buckets.lowest[own, None] + steps, NO_KEY).astype(np.uint32)
        counts[own] = np.diff(ascending[column].searchsorted(edges))

    run_tasks(count_column, len(ascending), n_threads)


def _count_block(
    block: Block, weight: Longs, buckets: _Buckets, shift: int, counts: Longs, n_threads: int
) -> None:
    n_tasks = max(1, min(n_threads, block.n_columns))

    def count_columns(task: int) -> None:  # Tasks own whole columns, so they share no counter.
        first, stop = block.n_columns * task // n_tasks, block.n_columns * (task + 1) // n_tasks
        rest = (weight, first, stop, buckets.offsets, buckets.lowest, shift, counts)
        if isinstance(block, DenseBlock):
            _count_dense(block.values, *rest)
        else:
            _count_sparse(block.indptr, block.indices, block.values, *rest)

    run_tasks(count_columns, n_tasks, n_threads)


@inline
def _count(
    key: np.int64, weight: int, first: int, stop: int, lowest: Keys, shift: int, counts: Longs
) -> None:
    bucket, n_left = np.int64(first), stop - first
    while n_left > 1:
        half = n_left >> 1
        bucket += half & ((np.int64(lowest[unsigned(bucket + half)]) - key - 1) >> 63)
        n_left -= half
    if n_left == 1 and key != NO_KEY:
        digit = unsigned((key - np.int64(lowest[unsigned(bucket)])) >> shift)
        if digit < unsigned(counts.shape[1]):
            counts[unsigned(bucket), digit] += weight


@kernel
def _count_dense(
    values: Floats,
    weight: Longs,
    first_column: int,
    stop_column: int,
    offsets: Longs,
    lowest: Keys,
    shift: int,
    counts: Longs,
) -> None:
    n_rows = len(values)
    for start in range(0, n_rows, _TILE_ROWS):
        stop_row = start + _TILE_ROWS if start + _TILE_ROWS < n_rows else n_rows
        for column in range(first_column, stop_column):
            first, stop = offsets[column], offsets[column + 1]
            for row in range(start, stop_row):
                key = key_of(values[unsigned(row), unsigned(column)])
                _count(key, weight[row] if len(weight) else 1, first, stop, lowest, shift, counts)


@kernel
def _count_sparse(
    indptr: Longs,
    indices: Ints,
    values: Floats,
    weight: Longs,
    first_column: int,
    stop_column: int,
    offsets: Longs,
    lowest: Keys,
    shift: int,
    counts: Longs,
) -> None:
    for row in range(len(indptr) - 1):
        row_weight = weight[row] if len(weight) else 1
        for entry in range(indptr[row], indptr[row + 1]):
            column = indices[entry]
            if first_column <= column < stop_column:
                first, stop = offsets[column], offsets[column + 1]
                _count(key_of(values[entry]), row_weight, first, stop, lowest, shift, counts)
