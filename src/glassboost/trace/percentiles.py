"""A few percentiles of many values, without sorting them. Only kernels can call this.

The values are dealt into buckets, from low to high, and only the buckets that hold a percentile
are searched. They are handled as *ranks*: int32 in the order of the floats.
"""

import numpy as np

from glassboost.data.fingerprint import rank_of
from glassboost.foundation.arrays import Floats, Ints
from glassboost.foundation.intrinsics import bits_of_float, float_of_bits, unsigned
from glassboost.foundation.kernel import inline, subroutine
from glassboost.foundation.record_types import PERCENTS

_N_BUCKETS = 512
# Buckets widen with the magnitude, as gradients crowd near 0. Below this share of the largest
# magnitude they are about equally wide.
_LINEAR_SHARE = np.float32(2**-10)
_NAN_RANK = np.int32(0x7FC00000)


def percentile_scratch(n_searches: int, n_values: int) -> Ints:
    """Return a row of scratch for each of some searches that run at the same time."""
    return np.empty((n_searches, 3, max(n_values, _N_BUCKETS)), np.int32)


@inline
def float_of_rank(rank: int) -> np.float32:
    return float_of_bits(np.uint32(rank ^ ((rank >> 31) & 0x7FFFFFFF)))


@subroutine
def find_percentiles(
    values: Floats, low: np.float32, high: np.float32, scratch: Ints, out: Floats
) -> None:
    """Write the lower value at each of PERCENTS. NaN of either sign is the highest of all.

    low, high : bounds of the values, of which one is not finite if any value is not
    """
    buckets, dealt, ends = scratch[0], scratch[1], scratch[2]
    _choose_buckets(values, low, high, buckets)
    for bucket in range(_N_BUCKETS):
        ends[bucket] = 0
    for i in range(len(values)):
        ends[unsigned(buckets[i])] += 1
    n_before = 0
    for bucket in range(_N_BUCKETS):
        ends[bucket], n_before = n_before, n_before + ends[bucket]
    for i in range(len(values)):
        place = ends[unsigned(buckets[i])]
        ends[unsigned(buckets[i])] = place + 1
        dealt[unsigned(place)] = rank_of(values[i]) if values[i] == values[i] else _NAN_RANK

    bucket, start = 0, 0
    for i in range(len(PERCENTS)):
        place = (len(values) - 1) * PERCENTS[i] // 100
        while ends[bucket] <= place:
            bucket, start = bucket + 1, ends[bucket]
        out[i] = float_of_rank(_select(dealt[start : ends[bucket]], place - start))


@inline
def _choose_buckets(values: Floats, low: np.float32, high: np.float32, out: Ints) -> None:
    """If a value is not finite, all go to the first bucket."""
    floor = max(abs(low), abs(high)) * _LINEAR_SHARE
    first, last = _logarithmic(low, floor), _logarithmic(high, floor)
    shift, mask = 0, np.int32(_N_BUCKETS - 1 if np.isfinite(low) and np.isfinite(high) else 0)
    while np.uint32(last - first) >> shift >= _N_BUCKETS:
        shift += 1
    for i in range(len(values)):
        out[i] = (np.uint32(_logarithmic(values[i], floor) - first) >> shift) & mask


@inline
def _logarithmic(value: np.float32, floor: np.float32) -> np.int32:
    """An integer that never falls as `value` rises: a float's bits are nearly its logarithm."""
    distance = np.int32(bits_of_float(abs(value) + floor) - bits_of_float(floor))
    return np.int32(-distance) if value < 0 else distance


@inline
def _select(ranks: Ints, place: int) -> int:
    """Return what would be at `place` if `ranks` were sorted, by halving the range of ranks."""
    low = high = ranks[0]
    for i in range(len(ranks)):
        low, high = min(low, ranks[i]), max(high, ranks[i])
    while low < high:
        middle = np.int32((np.int64(low) + high) >> 1)
        count, below, above = np.int32(0), low, high
        for i in range(len(ranks)):
            is_below = ranks[i] <= middle
            count = np.int32(count + is_below)
            below = max(below, ranks[i] if is_below else low)
            above = min(above, high if is_below else ranks[i])
        low, high = (low, below) if count > place else (above, high)
    return int(low)
