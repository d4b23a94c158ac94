"""The rule that picks a column's cuts from its sorted values.

A column with at most `max_bin` distinct values keeps them all. Otherwise bin i starts at the
value at rank i * W / max_bin, for the total weight W, or at the next distinct value if that one
already starts a bin.

Values are handled as keys: unsigned integers in the order of the floats.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from glassboost.arrays import Array, Bools, Floats, Longs
from glassboost.data.blocks import Block, offsets_of
from glassboost.runtime.intrinsics import bits_of_float
from glassboost.runtime.kernel import inline, kernel, subroutine
from glassboost.runtime.sorting import sort_keys

Keys = NDArray[np.uint32]

# Stands for a missing value or a row of no weight, and sorts last.
NO_KEY = 0xFFFFFFFF
# Stands for the weights, or their running sums, when all rows weigh the same.
UNWEIGHTED: Longs = np.empty(0, np.int64)


class SortedColumns(NamedTuple):
    """Column j has the ascending `keys[starts[j]:stops[j]]`, and `totals[j]` of weight.

    cumulative : for each key, the weight up to and with it in its column; or UNWEIGHTED
    """

    starts: Longs
    stops: Longs
    keys: Keys
    cumulative: Longs
    totals: Longs


class Landmarks(NamedTuple):
    """For each column: how many bins it has, the key at which each starts, and its largest key."""

    counts: Longs
    keys: Keys
    largest: Keys


@inline
def key_of(value: np.float32) -> np.int64:
    bits = np.int64(bits_of_float(value))
    key = bits ^ (((0 - (bits >> 31)) & 0x7FFFFFFF) | 0x80000000)
    return key if value == value else np.int64(NO_KEY)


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


def pick(columns: SortedColumns, max_bin: int, crowded: Bools) -> tuple[Longs, Longs]:
    """Return each column's number of bins, and the place in `keys` where each bin starts.

    crowded : (columns,), in and out: known to have more than `max_bin` distinct values
    """
    counts = np.empty(len(crowded), np.int64)
    places = np.empty(np.minimum(columns.stops - columns.starts, max_bin).sum(), np.int64)
    n_places = _pick(*columns, max_bin, crowded, counts, places)
    return counts, places[:n_places]


def landmarks_of(columns: SortedColumns, max_bin: int, crowded: Bools | None = None) -> Landmarks:
    if crowded is None:
        crowded = np.zeros(len(columns.starts), bool)
    counts, places = pick(columns, max_bin, crowded)
    largest = np.zeros(len(counts), np.uint32)
    largest[counts > 0] = columns.keys[columns.stops[counts > 0] - 1]
    return Landmarks(counts, columns.keys[places], largest)


@subroutine
def _first_above(ascending: Array, low: int, high: int, bound: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        if ascending[middle] > bound:
            high = middle
        else:
            low = middle + 1
    return low


@kernel
def _pick(
    starts: Longs,
    stops: Longs,
    keys: Keys,
    cumulative: Longs,
    totals: Longs,
    max_bin: int,
    crowded: Bools,
    counts: Longs,
    places: Longs,
) -> int:
    n_places = 0
    for column in range(len(starts)):
        start, stop = starts[column], stops[column]
        at, n_distinct = start, 0
        while at < stop and n_distinct <= max_bin:
            at, n_distinct = _first_above(keys, at, stop, keys[at]), n_distinct + 1
        if n_distinct > max_bin:
            crowded[column] = True

        # The rank is taken in two parts, as the product with the total could overflow.
        share, rest = totals[column] // max_bin, totals[column] % max_bin
        at, n_bins = start, 0
        while at < stop and n_bins < max_bin:
            places[n_places + n_bins] = at
            at, n_bins = _first_above(keys, at, stop, keys[at]), n_bins + 1
            if crowded[column]:
                rank = n_bins * share + n_bins * rest // max_bin
                if len(cumulative):
                    at = _first_above(cumulative, at, stop, rank)
                elif start + rank > at:
                    at = start + rank
        counts[column] = n_bins
        n_places += n_bins
    return n_places
