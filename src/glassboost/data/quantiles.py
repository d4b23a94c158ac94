"""The rule that picks a column's cuts from its sorted values.

A column with at most `max_bin` distinct values keeps them all. Otherwise bin i starts at the
value at a given rank, or at the next distinct value if that one already starts a bin. The rank is
i * W / max_bin, for the total weight W, unless the column has heavy values (`heavy_values.py`).

Values are handled as keys: unsigned integers in the order of the floats. A column is called
*crowded* if it has more than `max_bin` distinct values.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from glassboost.data.blocks import Block, offsets_of
from glassboost.data.heavy_values import start_ranks
from glassboost.foundation.arrays import Array, Bools, Floats, Longs
from glassboost.foundation.intrinsics import bits_of_float, float_of_bits
from glassboost.foundation.kernel import inline, kernel, subroutine
from glassboost.foundation.sorting import sort_keys

Keys = NDArray[np.uint32]

# Stands for a missing value or a row of no weight, and sorts last.
NO_KEY = 0xFFFFFFFF
# Stands for the weights, or their running sums, when all rows weigh the same.
UNWEIGHTED: Longs = np.empty(0, np.int64)


class SortedColumns(NamedTuple):
    """Column j has the ascending `keys[starts[j]:stops[j]]`, and `totals[j]` of weight.

    cumulative : for each key, its column's weight up to and including it; or UNWEIGHTED
    weights : each key's own weight, where keys are distinct and some between them are left out
    """

    starts: Longs
    stops: Longs
    keys: Keys
    cumulative: Longs
    totals: Longs
    weights: Longs = UNWEIGHTED


class Ranks(NamedTuple):
    """Where the bins start in the columns that have heavy values.

    rows : (columns,), each column's row of `table`, or -1 for evenly spaced ranks
    table : (such columns, max_bin)
    """

    rows: Longs
    table: Longs

    @classmethod
    def even(cls, n_columns: int) -> "Ranks":
        return cls(np.full(n_columns, -1, np.int64), np.empty((0, 0), np.int64))


class HeavyValues(NamedTuple):
    """Column j has the heavy values `offsets[j]:offsets[j + 1]`, in ascending order.

    places, below, weights : each one's place in `keys`, the weight below it, and its own
    """

    offsets: Longs
    places: Longs
    below: Longs
    weights: Longs

    def ranks(self, totals: Longs, max_bin: int) -> Ranks:
        ranks, n_heavy = Ranks.even(len(totals)), np.diff(self.offsets)
        if not len(columns := np.flatnonzero(n_heavy)):
            return ranks
        ranks.rows[columns] = np.arange(len(columns))
        table = start_ranks(n_heavy[columns], self.below, self.weights, totals[columns], max_bin)
        return Ranks(ranks.rows, table)


class BinStarts(NamedTuple):
    """For each column: how many bins it has, the key at which each starts, and its largest key."""

    counts: Longs
    keys: Keys
    largest: Keys


@inline
def key_of(value: np.float32) -> np.int64:
    bits = np.int64(bits_of_float(value))
    key = bits ^ (((0 - (bits >> 31)) & 0x7FFFFFFF) | 0x80000000)
    return key if value == value else np.int64(NO_KEY)


@inline
def value_of(key: np.uint32) -> np.float32:
    """Undo `key_of`. `NO_KEY` gives NaN."""
    return float_of_bits(np.uint32(key ^ (np.uint32(np.int32(~key) >> 31) | np.uint32(0x80000000))))


def keys_of(values: Floats) -> Keys:
    bits = values.view(np.uint32)
    return bits ^ ((values.view(np.int32) >> 31).view(np.uint32) | np.uint32(0x80000000))


def values_of(keys: Keys) -> Floats:
    return np.where(keys >> 31, keys ^ np.uint32(0x80000000), ~keys).view(np.float32)


def entries_of(block: Block, weight: Longs) -> tuple[Array, Longs]:
    """Return column * 2^32 + key for each present cell that has weight, and those weights."""
    sparse = block.to_sparse()
    entries = (sparse.indices.astype(np.int64) << 32) | keys_of(sparse.values)
    if len(weight) == 0:
        return entries, UNWEIGHTED
    weight = np.repeat(weight, np.diff(sparse.indptr))
    return entries[weight > 0], weight[weight > 0]


def sort_entries(entries: Array, weight: Longs, n_columns: int) -> SortedColumns:
    """Sort the result of `entries_of`, which may be overwritten: all columns at once."""
    if len(weight):
        order = np.argsort(entries)
        entries, weight = entries[order], weight[order]
    else:
        sort_keys(entries.view(np.uint64), high_bit=32 + n_columns.bit_length())
    bounds = np.searchsorted(entries, np.arange(n_columns + 1, dtype=np.int64) << 32)
    cumulative, totals = UNWEIGHTED, np.diff(bounds)
    if len(weight):
        running = offsets_of(weight)  # This may wrap around, but its differences are exact.
        cumulative = running[1:] - np.repeat(running[bounds[:-1]], totals)
        totals = np.diff(running[bounds])
    return SortedColumns(bounds[:-1], bounds[1:], entries.astype(np.uint32), cumulative, totals)


def find_crowded(columns: SortedColumns, max_bin: int) -> Bools:
    """Return (columns,): whether each has more than `max_bin` distinct values."""
    crowded = np.empty(len(columns.starts), bool)
    _find_crowded(columns, max_bin, crowded)
    return crowded


def find_heavy(columns: SortedColumns, max_bin: int, crowded: Bools) -> HeavyValues:
    """Only a crowded column has heavy values, and fewer than `max_bin` of them."""
    offsets = np.zeros(len(crowded) + 1, np.int64)
    found = np.empty((3, np.count_nonzero(crowded) * max_bin), np.int64)
    _find_heavy(columns, max_bin, crowded, offsets, found)
    return HeavyValues(offsets, *found[:, : offsets[-1]])


def pick(columns: SortedColumns, max_bin: int, crowded: Bools, ranks: Ranks) -> tuple[Longs, Longs]:
    """Return each column's number of bins, and the place in `keys` where each bin starts."""
    counts = np.empty(len(crowded), np.int64)
    places = np.empty(np.minimum(columns.stops - columns.starts, max_bin).sum(), np.int64)
    n_places = _pick(columns, max_bin, crowded, ranks, counts, places)
    return counts, places[:n_places]


def bin_starts_of(columns: SortedColumns, max_bin: int) -> BinStarts:
    """Apply the rule to columns of which no key is left out."""
    crowded = find_crowded(columns, max_bin)
    ranks = find_heavy(columns, max_bin, crowded).ranks(columns.totals, max_bin)
    return bin_starts_at(columns, *pick(columns, max_bin, crowded, ranks))


def bin_starts_at(columns: SortedColumns, counts: Longs, places: Longs) -> BinStarts:
    largest = np.zeros(len(counts), np.uint32)
    largest[counts > 0] = columns.keys[columns.stops[counts > 0] - 1]
    return BinStarts(counts, columns.keys[places], largest)


@subroutine
def _first_above(ascending: Array, low: int, high: int, bound: int | np.int64) -> int:
    while low < high:
        middle = (low + high) >> 1
        if ascending[middle] > bound:
            high = middle
        else:
            low = middle + 1
    return low


@inline
def _next_distinct(columns: SortedColumns, column: int, at: int) -> int:
    keys, stop = columns.keys, columns.stops[column]
    if at + 1 == stop or keys[at + 1] != keys[at]:
        return at + 1
    return _first_above(keys, at, stop, keys[at])


@inline
def _place_of_rank(columns: SortedColumns, column: int, at: int, rank: int) -> int:
    """Return the place of the key that holds `rank`, but none before `at`."""
    if len(columns.cumulative):
        return _first_above(columns.cumulative, at, columns.stops[column], rank)
    return max(at, columns.starts[column] + rank)


@inline
def _weight_through(columns: SortedColumns, column: int, at: int) -> int:
    return columns.cumulative[at] if len(columns.cumulative) else at + 1 - columns.starts[column]


@inline
def _weight_below(columns: SortedColumns, column: int, at: int) -> int:
    if len(columns.weights):
        return columns.cumulative[at] - columns.weights[at]
    return _weight_through(columns, column, at - 1) if at > columns.starts[column] else 0


@kernel
def _find_crowded(columns: SortedColumns, max_bin: int, out: Bools) -> None:
    for column in range(len(out)):
        at, n_distinct = columns.starts[column], 0
        while at < columns.stops[column] and n_distinct <= max_bin:
            at, n_distinct = _next_distinct(columns, column, at), n_distinct + 1
        out[column] = n_distinct > max_bin


@inline
def _list_heavier(columns: SortedColumns, column: int, share: int, out: Longs) -> int:
    """Write the place, the weight below and the weight of each value that outweighs `share`.

    No such value fits between two probes that are a share apart. Return their count.
    """
    at, stop, count = columns.starts[column], columns.stops[column], 0
    while at < stop:
        probe = _place_of_rank(columns, column, at, _weight_below(columns, column, at) + share)
        if probe >= stop:
            break
        first = _first_above(columns.keys, at, probe, np.int64(columns.keys[probe]) - 1)
        at = _next_distinct(columns, column, probe)
        below = _weight_below(columns, column, first)
        weight = _weight_through(columns, column, at - 1) - below
        if weight > share:
            out[0, count], out[1, count], out[2, count] = first, below, weight
            count += 1
    return count


@kernel
def _find_heavy(
    columns: SortedColumns, max_bin: int, crowded: Bools, offsets: Longs, found: Longs
) -> None:
    for column in range(len(crowded)):
        own, n_heavy, n_before = found[:, offsets[column] :], 0, -1
        while crowded[column] and n_heavy > n_before:
            remaining = columns.totals[column]
            for i in range(n_heavy):
                remaining -= own[2, i]
            share = remaining // (max_bin - n_heavy)
            n_before, n_heavy = n_heavy, _list_heavier(columns, column, share, own)
        offsets[column + 1] = offsets[column] + n_heavy


@kernel
def _pick(
    columns: SortedColumns, max_bin: int, crowded: Bools, ranks: Ranks, counts: Longs, places: Longs
) -> int:
    n_places = 0
    for column in range(len(counts)):
        # An even rank is taken in two parts, as the product with the total could overflow.
        share, rest = columns.totals[column] // max_bin, columns.totals[column] % max_bin
        at, row, n_bins = columns.starts[column], ranks.rows[column], 0
        while at < columns.stops[column] and n_bins < max_bin:
            places[n_places + n_bins] = at
            at, n_bins = _next_distinct(columns, column, at), n_bins + 1
            if crowded[column] and n_bins < max_bin:
                even_rank = n_bins * share + n_bins * rest // max_bin
                rank = even_rank if row < 0 else ranks.table[row, n_bins]
                at = _place_of_rank(columns, column, at, rank)
        counts[column] = n_bins
        n_places += n_bins
    return n_places
