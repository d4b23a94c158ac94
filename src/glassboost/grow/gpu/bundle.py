"""Small arrays that cross between the host and a device together, in one copy."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from glassboost.foundation.arrays import Array
from glassboost.grow.gpu.device import Buffer, Device

Field = tuple[Sequence[int], DTypeLike]


class Bundle:
    """Each field has a shape and a type, an array in `host`, and its twin in `on_device`.

    The host's arrays start as zeros, and the device's are not set.
    """

    def __init__(self, device: Device, **fields: Field) -> None:
        self._device, self._ranges, end = device, {}, 0
        for name, (shape, dtype) in fields.items():
            start = end + -end % device.alignment
            end = start + max(1, math.prod(shape) * np.dtype(dtype).itemsize)
            self._ranges[name] = (start, end)
        self._bytes, self._whole = np.zeros(end, np.uint8), device.empty((end,), np.uint8)
        self._ranges[""] = (0, end)
        self.host: dict[str, Array] = {}
        self.on_device: dict[str, Buffer] = {}
        for name, (shape, dtype) in fields.items():
            start, stop = self._ranges[name]
            self.host[name] = array = np.ndarray(shape, dtype, self._bytes, start)
            memory = device.part_of(self._whole.memory, start, stop)
            self.on_device[name] = Buffer(device, memory, array.shape, array.dtype)

    def send(self, first: str = "", last: str = "") -> None:
        """Copy the fields from `first` to `last`, or all of them, to the device."""
        start, stop = self._ranges[first][0], self._ranges[last][1]
        self._device.send(self._whole, self._bytes[start:stop], start)

    def fetch(self, first: str = "", last: str = "") -> None:
        """Wait for the kernels, and copy the fields from `first` to `last` to the host."""
        start, stop = self._ranges[first][0], self._ranges[last][1]
        self._device.fetch(self._whole, self._bytes[start:stop], start)
