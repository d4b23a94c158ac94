"""Stable orders by way of plain integer sorts, which are many times faster than argsort."""

from typing import Any

import numpy as np

from glassboost.foundation.arrays import Array, Floats, Longs
from glassboost.foundation.intrinsics import bits_of_float, signed, unsigned
from glassboost.foundation.kernel import inline, subroutine

# Up to this many rows, it is quickest to compare every key with all others, a vector at a time.
_MOST_TO_COMPARE = 128
_KEYS_A_STEP = 64
# Above this many rows, a radix sort's fewer passes repay the counters of its wider digits.
_MOST_FOR_BYTES = 4096
_WIDE_DIGIT_BITS = 11
N_COUNTERS = 1 << _WIDE_DIGIT_BITS


def sortable(values: Floats) -> Array:
    """Return uint32 keys in the order of float32 `values`. The two zeros get one key."""
    bits = (values + np.float32(0)).view(np.int32)
    return (bits ^ ((bits >> 31) | np.int32(-(2**31)))).view(np.uint32)


def stable_order(keys: Array) -> Longs:
    """Return the rows by ascending uint32 key, then row."""
    packed = keys.astype(np.uint64) << np.uint64(32) | np.arange(len(keys), dtype=np.uint32)
    packed.sort()
    packed &= np.uint64(2**32 - 1)
    return packed.view(np.int64)


@subroutine
def sort_descending(
    values: Floats, first: int, order: Longs, spare: Longs, counters: Array
) -> None:
    """Fill `order` with the rows from `first` on, from the highest value down. Ties keep order.

    spare : as long as `order`
    counters : uint32 (N_COUNTERS,)
    """
    if len(order) <= _MOST_TO_COMPARE:
        _sort_by_comparing(values, first, order, counters)
        return
    bits = 8 if len(order) <= _MOST_FOR_BYTES else _WIDE_DIGIT_BITS
    source, target = (order, spare) if bits == 8 else (spare, order)  # It ends in `order`.
    for i in range(unsigned(len(order))):
        row = unsigned(first) + i
        source[i] = unsigned(_descending_key(values[row])) << unsigned(32) | row
    for shift in range(32, 64, bits):
        _sort_by_digit(source, len(order), unsigned(shift), counters[: 1 << bits], target)
        source, target = target, source
    for i in range(unsigned(len(order))):
        order[i] &= 2**32 - 1


@inline
def _descending_key(value: Any) -> Any:
    """`~sortable(value)`"""
    bits = bits_of_float(value + np.float32(0))
    return np.uint32(bits if bits >> 31 else bits ^ 0x7FFFFFFF)


@inline
def _sort_by_comparing(values: Floats, first: int, order: Longs, counters: Array) -> None:
    keys, n_tied = counters, counters[_MOST_TO_COMPARE:]
    rows, padded = range(unsigned(len(order))), -(-len(order) // _KEYS_A_STEP) * _KEYS_A_STEP
    for i in range(unsigned(padded)):
        keys[i], n_tied[i] = 2**32 - 1, 0
    for i in rows:
        keys[i] = _descending_key(values[unsigned(first) + i])
    for i in rows:
        n_before = np.uint32(0)
        for other in range(unsigned(padded)):
            n_before = np.uint32(n_before + np.uint32(keys[other] < keys[i]))
        order[n_before + n_tied[n_before]] = first + signed(i)
        n_tied[n_before] += 1


@inline
def _sort_by_digit(keys: Longs, n_keys: int, shift: Any, counters: Array, out: Longs) -> None:
    mask, total = unsigned(len(counters) - 1), np.uint32(0)
    for digit in range(unsigned(len(counters))):
        counters[digit] = 0
    for i in range(unsigned(n_keys)):
        counters[unsigned(keys[i]) >> shift & mask] += 1
    for digit in range(unsigned(len(counters))):
        counters[digit], total = total, np.uint32(total + counters[digit])
    for i in range(unsigned(n_keys)):
        key = keys[i]
        digit = unsigned(key) >> shift & mask
        place = counters[digit]
        out[place], counters[digit] = key, place + 1
