"""Sorting and selection of integer keys: a radix sort for long runs, and helpers for kernels.

NumPy's own sort is about as fast with AVX2, but with AVX-512 on Zen 4 it is 5 times slower.
"""

import numpy as np

from glassboost.foundation.arrays import Array, Longs
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import inline, kernel, subroutine

_DIGIT_BITS = 11
# Below this length, the counters cost more than the keys.
_SHORTEST = 2_000
# Up to here, comparing all keys with all is faster than a sort whose branches cannot be predicted.
_LONGEST_BY_COUNTING = 192


def sort_keys(keys: Array, low_bit: int = 0, high_bit: int | None = None) -> None:
    """Sort the last axis of a contiguous array of unsigned integers, in place.

    The bits below `low_bit` must ascend already, and those from `high_bit` on must be 0.
    """
    if keys.shape[-1] < _SHORTEST:
        keys.sort()
        return
    rows, counters = keys.reshape(-1, keys.shape[-1]), np.empty(1 << _DIGIT_BITS, np.int64)
    spare = np.empty(keys.shape[-1], keys.dtype)
    _sort_rows(rows, low_bit, high_bit or 8 * keys.itemsize, spare, counters)


@inline
def _sort_by_digit(keys: Array, shift: int, counters: Longs, out: Array) -> None:
    mask = unsigned((1 << _DIGIT_BITS) - 1)
    for digit in range(len(counters)):
        counters[digit] = 0
    for i in range(len(keys)):
        counters[(unsigned(keys[i]) >> unsigned(shift)) & mask] += 1
    total = 0
    for digit in range(len(counters)):
        counters[digit], total = total, total + counters[digit]
    for i in range(len(keys)):
        key = keys[i]
        counter = (unsigned(key) >> unsigned(shift)) & mask
        place = counters[counter]
        out[unsigned(place)], counters[counter] = key, place + 1


@kernel
def _sort_rows(rows: Array, low_bit: int, high_bit: int, spare: Array, counters: Longs) -> None:
    for row in range(len(rows)):
        source, target, is_in_spare = rows[row], spare, False
        for shift in range(low_bit, high_bit, _DIGIT_BITS):
            _sort_by_digit(source, shift, counters, target)
            source, target, is_in_spare = target, source, not is_in_spare
        for i in range(len(spare) if is_in_spare else 0):
            target[i] = source[i]


@inline
def sort_distinct(keys: Longs, out: Longs) -> None:
    """Write `keys`, which all differ, to `out` in ascending order."""
    if len(keys) <= _LONGEST_BY_COUNTING:
        for i in range(len(keys)):
            n_below = unsigned(0)
            for j in range(len(keys)):
                n_below += unsigned(keys[j] < keys[i])
            out[n_below] = keys[i]
        return
    for i in range(len(keys)):
        out[i] = keys[i]
    gap = len(keys)
    while gap > 1:  # Shell's sort.
        gap = max(gap * 4 // 11, 1)
        for i in range(gap, len(keys)):
            key, at = out[i], i
            while at >= gap and out[unsigned(at - gap)] > key:
                out[unsigned(at)] = out[unsigned(at - gap)]
                at -= gap
            out[unsigned(at)] = key


@subroutine
def nth_largest(keys: Longs, n: int) -> int:
    """Return the `n`th largest key, counting from 1. This reorders `keys`."""
    low, high = 0, len(keys) - 1
    while low < high:
        pivot, i, j = keys[(low + high) >> 1], low, high
        while i <= j:
            while keys[i] > pivot:
                i += 1
            while keys[j] < pivot:
                j -= 1
            if i <= j:
                keys[i], keys[j] = keys[j], keys[i]
                i, j = i + 1, j - 1
        if j < n - 1:
            low = i
        if i > n - 1:
            high = j
    return keys[n - 1]
