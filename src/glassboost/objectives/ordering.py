"""Stable orders by way of plain integer sorts, which NumPy does many times faster than argsort."""

import numpy as np

from glassboost.foundation.arrays import Array, Floats, Longs


def sortable(values: Floats) -> Array:
    """Return uint32 keys in the order of float32 `values`. The two zeros get one key."""
    bits = (values + np.float32(0)).view(np.int32)
    return (bits ^ ((bits >> 31) | np.int32(-(2**31)))).view(np.uint32)


def from_sortable(keys: Array) -> Floats:
    """Undo `sortable`."""
    bits = keys.view(np.int32)
    return (bits ^ (~(bits >> 31) | np.int32(-(2**31)))).view(np.float32)


def pack(major: Array, minor: Array) -> Array:
    """Join two keys below 2^32 into one uint64 that sorts by `major`, then by `minor`."""
    packed = major.astype(np.uint64)
    packed <<= np.uint64(32)
    packed |= minor.astype(np.uint32, copy=False)
    return packed


def stable_order(keys: Array, group: Array | None = None) -> Longs:
    """Return the rows by ascending `group`, then key, then row. Both are below 2^32."""
    packed = pack(keys, np.arange(len(keys), dtype=np.uint32))
    packed.sort()
    packed &= np.uint64(2**32 - 1)
    order = packed.view(np.int64)
    return order if group is None else order[stable_order(group[order])]


def descending_order(values: Floats, group: Array | None = None) -> Longs:
    """Return the rows of each group from the highest value down. Ties keep their row order."""
    return stable_order(~sortable(values), group)
