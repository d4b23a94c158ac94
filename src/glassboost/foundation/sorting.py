"""A radix sort, for long runs of integer keys.

NumPy's own is about as fast with AVX2, but with AVX-512 on Zen 4 it is 5 times slower.
"""

import numpy as np

from glassboost.foundation.arrays import Array, Longs
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import inline, kernel

_DIGIT_BITS = 11
# Below this length, the counters cost more than the keys.
_SHORTEST = 2_000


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
