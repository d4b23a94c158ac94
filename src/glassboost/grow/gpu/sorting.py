"""Sorting on the device."""

import numpy as np

from glassboost.grow.gpu.device import Device
from glassboost.grow.gpu.source import DIGITS, tiles_in


class Sorter:
    """Sorts each row of `keys` in place, and keeps equal keys in order. It allocates only once.

    keys : uint32 (segments, length), for the caller to fill
    order : the same shape, or None. After `sort`, the place in its row that each key came from.
    """

    def __init__(self, device: Device, n_segments: int, length: int, with_order: bool) -> None:
        shape, self._device = (n_segments, length), device
        self.keys = device.empty(shape, np.uint32)
        self.order = device.empty(shape, np.uint32) if with_order else None
        self._spare_keys = device.empty(shape, np.uint32)
        self._spare_order = device.empty(shape, np.uint32) if with_order else None
        self._counts = device.empty((n_segments, DIGITS, tiles_in(length)), np.int64)
        self._totals = device.empty((n_segments, DIGITS), np.int64)

    def sort(self) -> None:
        (n_segments, length), launch = self.keys.shape, self._device.launch
        counts, totals, n_tiles = self._counts, self._totals, tiles_in(length)
        source, target = (self.keys, self.order), (self._spare_keys, self._spare_order)
        for shift in range(0, 32, 4):  # An even number of passes ends where it began.
            keys, order = source
            launch("count_digits", n_segments * n_tiles, keys, length, shift, counts)
            launch("scan_rows", totals.size, counts, n_tiles, totals)
            launch(
                "move_by_digit", n_segments * n_tiles, keys, order if shift else None, length,
                shift, counts, totals, *target,
            )  # fmt: skip
            source, target = target, source
