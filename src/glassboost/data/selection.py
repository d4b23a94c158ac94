"""Exact cuts of rows that are spread over pages or workers: radix selection on the keys' bits.

A bucket is the keys of a column that share their leading bits. Each pass over the data divides
some buckets by a few more bits and weighs the parts. Weights are integers, so pages and workers
simply add theirs.

Which buckets need dividing? Apply the rule for cuts to the buckets as if each were one value.
A true cut is either at a rank, whose bucket the rule visits, or follows the cut before it, and so
moves on by at most the one bucket that the rule moves on by. The picked buckets therefore hold
every true cut, and there are at most `max_bin` of them a column.

Heavy values are found in the same passes. Joining values into buckets can only lower the fair
share, so each heavy value lies in a heavy bucket, and there are fewer than `max_bin` of those. The
ranks of a column with heavy values are known only at the end, so it is searched a second time.

Each worker owns a share of the columns. It gets all workers' weights for those, applies the rule,
and tells the others which buckets to divide next.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from glassboost.data import quantiles
from glassboost.data.blocks import Block, DenseBlock, offsets_of
from glassboost.data.quantiles import NO_KEY, BinStarts, Keys, Ranks, SortedColumns, key_of
from glassboost.foundation.arrays import Bools, Floats, Ints, Longs
from glassboost.foundation.collective import Collective, all_to_all, require_sound
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import inline, kernel
from glassboost.foundation.packed_sums import allgather_packed, sum_shares
from glassboost.foundation.threads import run_tasks

WeightedBlocks = Callable[[], Iterable[tuple[Block, Longs]]]

# The counters of one pass: enough for 32 columns of 256 bins to need three passes.
COUNTER_BUDGET = 2**21 + 2**14
# Beyond the budget, a bucket still gets this many bits a pass. Memory then follows the bins.
_FEWEST_BITS = 3
_TILE_ROWS = 2048


class _Buckets(NamedTuple):
    """Column j has the buckets `offsets[j]:offsets[j + 1]`.

    lowest : each bucket's smallest possible key
    """

    offsets: Longs
    lowest: Keys


# Divides buckets whose keys differ in some low bits. Returns (buckets, parts), the parts' weights.
_Weigh = Callable[[_Buckets, int], Longs]


def select_bin_starts(
    blocks: WeightedBlocks,
    n_columns: int,
    max_bin: int,
    n_threads: int,
    collective: Collective,
    ascending: Keys | None = None,
) -> BinStarts:
    """ascending : (columns, rows), if given the sorted keys of `blocks`, which have no weights"""
    edges = n_columns * np.arange(collective.size + 1) // collective.size

    def weigh(own: _Buckets, n_low_bits: int) -> Longs:
        buckets = _buckets_of_all(own, n_columns, collective)
        affordable = (COUNTER_BUDGET // max(1, len(buckets.lowest))).bit_length() - 1
        n_bits = min(n_low_bits, max(_FEWEST_BITS, affordable))
        counts, shift = np.zeros((len(buckets.lowest), 1 << n_bits), np.int64), n_low_bits - n_bits
        if ascending is not None:
            _count_sorted(ascending, buckets, shift, counts, n_threads)
        else:
            for block, weight in blocks():
                _count_block(block, weight, buckets, shift, counts, n_threads)
        starts = buckets.offsets[edges]
        sum_shares(counts.reshape(1, -1, 2), (starts << (n_bits - 1)).tolist(), collective)
        return counts[starts[collective.rank] : starts[collective.rank + 1]]

    n_cells = np.array([sum(block.values.size for block, _ in blocks())], np.int64)
    if collective.allreduce(n_cells)[0] <= max(COUNTER_BUDGET, n_columns << _FEWEST_BITS):
        own = quantiles.bin_starts_of(_gather(blocks, edges, collective), max_bin)
    else:
        own = _select(weigh, int(np.diff(edges)[collective.rank]), max_bin, collective)
    found = BinStarts(*(np.concatenate(collective.allgather(part)) for part in own))
    require_sound(len(found.counts) == len(found.largest) == n_columns)
    require_sound(found.counts.min(initial=0) >= 0 and found.counts.sum() == len(found.keys))
    return found


def _buckets_of_all(own: _Buckets, n_columns: int, collective: Collective) -> _Buckets:
    """A column's keys are sent as differences, which need fewer bits."""
    counts = allgather_packed(np.diff(own.offsets), collective)
    steps = own.lowest.astype(np.int64)
    steps[1:] -= own.lowest[:-1]
    firsts = own.offsets[:-1][np.diff(own.offsets) > 0]
    steps[firsts] = own.lowest[firsts]
    steps = allgather_packed(steps, collective)
    require_sound(len(counts) == n_columns and ((counts >= 0) & (counts <= len(steps))).all())
    require_sound(counts.sum() == len(steps))
    offsets, running = offsets_of(counts), offsets_of(steps)
    return _Buckets(offsets, (running[1:] - running[offsets[:-1]].repeat(counts)).astype(np.uint32))


def _select(weigh: _Weigh, n_columns: int, max_bin: int, collective: Collective) -> BinStarts:
    """Find the bins of this worker's `n_columns`."""
    even = Ranks.even(n_columns)
    values, crowded = _narrow_down(weigh, np.ones(n_columns, bool), max_bin, even)
    found = quantiles.bin_starts_at(values, *quantiles.pick(values, max_bin, crowded, even))
    ranks = quantiles.find_heavy(values, max_bin, crowded).ranks(values.totals, max_bin)
    has_heavy = ranks.rows >= 0
    if not collective.allreduce(np.array([has_heavy.sum()], np.int64))[0]:
        return found

    values, crowded = _narrow_down(weigh, has_heavy, max_bin, ranks)
    counts, places = quantiles.pick(values, max_bin, crowded, ranks)
    counts = np.where(has_heavy, counts, found.counts)
    keys, is_new = np.empty(counts.sum(), np.uint32), np.repeat(has_heavy, counts)
    keys[is_new] = values.keys[places]
    keys[~is_new] = found.keys[np.repeat(~has_heavy, found.counts)]
    return BinStarts(counts, keys, found.largest)


def _narrow_down(
    weigh: _Weigh, wanted: Bools, max_bin: int, ranks: Ranks
) -> tuple[SortedColumns, Bools]:
    """Return some values of the `wanted` columns, and which of those columns are crowded.

    The values include the cuts at `ranks`, the heavy values and the largest.
    """
    n_wanted = np.count_nonzero(wanted)
    buckets = _Buckets(offsets_of(wanted), np.zeros(n_wanted, np.uint32))
    below = np.zeros(n_wanted, np.int64)  # The weight of its column that lies below each bucket.
    crowded, totals, shift = np.zeros_like(wanted), np.zeros(len(wanted), np.int64), 32
    while True:
        counts = weigh(buckets, shift)
        if shift == 32:
            totals[wanted] = counts.sum(axis=1)
        shift -= counts.shape[1].bit_length() - 1
        parts = _occupied_parts(buckets, below, counts, shift, totals)
        crowded |= quantiles.find_crowded(parts, max_bin)
        if shift == 0:
            return parts, crowded
        _, cuts = quantiles.pick(parts, max_bin, crowded, ranks)
        heavy = quantiles.find_heavy(parts, max_bin, crowded).places
        largest = parts.stops[parts.stops > parts.starts] - 1
        places = np.unique(np.concatenate([cuts, heavy, largest]))
        offsets = np.searchsorted(places, np.append(parts.starts, len(parts.keys)))
        below = parts.cumulative[places] - parts.weights[places]
        buckets = _Buckets(offsets, parts.keys[places])


def _gather(blocks: WeightedBlocks, edges: Longs, collective: Collective) -> SortedColumns:
    """Send the values themselves to their owners, if they take no more memory than counters."""
    nothing = np.empty(0, np.int64)
    local = [(nothing, nothing), *(quantiles.entries_of(*weighted) for weighted in blocks())]
    entries, weight = (np.concatenate(parts) for parts in zip(*local, strict=True))
    if collective.size > 1:
        entries, weight = _sent_to_owners(entries, weight, edges, collective)
    return quantiles.sort_entries(entries, weight, int(np.diff(edges)[collective.rank]))


def _sent_to_owners(
    entries: Longs, weight: Longs, edges: Longs, collective: Collective
) -> tuple[Longs, Longs]:
    """Return all workers' entries of this one's columns, numbered from 0, and their weights."""
    is_weighted = collective.allreduce(np.array([len(weight)], np.int64))[0] > 0
    cells = np.column_stack([entries, weight]) if is_weighted else entries[:, None]
    owners = edges.searchsorted(entries >> 32, "right") - 1
    stops = np.bincount(owners, minlength=collective.size).cumsum()
    parts = np.split(cells[owners.argsort(kind="stable")], stops[:-1])
    words = np.concatenate(all_to_all("values", [part.ravel() for part in parts], collective))
    require_sound(len(words) % cells.shape[1] == 0)
    entries = words[:: cells.shape[1]] - (edges[collective.rank] << 32)
    weight = words[1::2] if is_weighted else quantiles.UNWEIGHTED
    require_sound((weight > 0).all())
    return entries, weight


def _occupied_parts(
    buckets: _Buckets, below: Longs, counts: Longs, shift: int, totals: Longs
) -> SortedColumns:
    """Return the parts that have weight, as if each were one value."""
    bucket, digit = np.nonzero(counts)
    require_sound((counts[bucket, digit] > 0).all())
    keys = buckets.lowest[bucket] | (digit << shift).astype(np.uint32)
    cumulative = np.cumsum(counts, axis=1)[bucket, digit] + below[bucket]
    bounds = np.searchsorted(bucket, buckets.offsets)
    return SortedColumns(bounds[:-1], bounds[1:], keys, cumulative, totals, counts[bucket, digit])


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
            if first == stop:
                continue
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
