"""Sorting and selection of integer keys: a radix sort for long runs, and helpers for kernels.

NumPy's own sort is about as fast with AVX2, but with AVX-512 on Zen 4 it is 5 times slower.
"""

import numpy as np

from glassboost.foundation.arrays import Array, Longs
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import inline, kernel, subroutine

_MOST_DIGIT_BITS = 12
N_COUNTERS = 1 << _MOST_DIGIT_BITS
# Below these lengths, NumPy's sort is faster on any CPU, and so is an insertion sort in a kernel.
SHORTEST = 2_000
_SHORTEST_IN_KERNEL = 32
# Up to here, comparing all keys with all is faster than a sort whose branches cannot be predicted.
_LONGEST_BY_COUNTING = 192


def sort_keys(keys: Array, low_bit: int = 0, high_bit: int | None = None) -> None:
    """Sort the last axis of a contiguous array of unsigned integers, in place.

    The bits below `low_bit` must ascend already, and those from `high_bit` on must be 0.
    """
    if keys.shape[-1] < SHORTEST:
        keys.sort()
        return
    rows, counters = keys.reshape(-1, keys.shape[-1]), np.empty(N_COUNTERS, np.int64)
    spare = np.empty(keys.shape[-1], keys.dtype)
    _sort_rows(rows, low_bit, high_bit or 8 * keys.itemsize, spare, counters)


@inline
def _sort_by_digit(keys: Array, shift: int, counters: Longs, out: Array) -> None:
    mask = unsigned(len(counters) - 1)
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


@inline
def _insertion_sort(keys: Array) -> None:
    for i in range(1, len(keys)):
        key, place = keys[i], i
        while place and keys[place - 1] > key:
            keys[place] = keys[place - 1]
            place -= 1
        keys[place] = key


@subroutine
def sort_run(keys: Array, low_bit: int, high_bit: int, spare: Array, counters: Longs) -> None:
    """Sort `keys` in a kernel.

    Keys that are equal from `low_bit` on must be in order already, and all must be equal from
    `high_bit` on. `spare` is at least as long as `keys`, and there are `N_COUNTERS`.
    """
    if len(keys) < _SHORTEST_IN_KERNEL:
        _insertion_sort(keys)
        return
    most_bits = _MOST_DIGIT_BITS
    while 1 << most_bits > len(keys):  # Or the counters would cost more than the keys.
        most_bits -= 1
    source, target, is_in_spare = keys, spare[: len(keys)], False
    while low_bit < high_bit:
        n_passes = (high_bit - low_bit + most_bits - 1) // most_bits
        n_bits = (high_bit - low_bit) // n_passes
        _sort_by_digit(source, low_bit, counters[: 1 << n_bits], target)
        source, target, is_in_spare, low_bit = target, source, not is_in_spare, low_bit + n_bits
    for i in range(len(keys) if is_in_spare else 0):
        target[i] = source[i]


@kernel
def _sort_rows(rows: Array, low_bit: int, high_bit: int, spare: Array, counters: Longs) -> None:
    for row in range(len(rows)):
        sort_run(rows[row], low_bit, high_bit, spare, counters)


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
