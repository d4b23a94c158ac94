"""The device's radix sort is NumPy's stable sort."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from glassboost.grow.gpu.discovery import open_device
from glassboost.grow.gpu.sorting import Sorter
from glassboost.grow.gpu.source import THREADS, TILE


# With more tiles than threads, each thread scans several counts.
@pytest.mark.parametrize("shape", [(1, 1), (40, 9), (3, TILE), (5, 9001), (1, THREADS * TILE + 7)])
@pytest.mark.parametrize("with_order", [False, True])
def test_each_row_is_sorted_stably(gpu, shape, with_order):
    device, rng = open_device(gpu), np.random.default_rng(0)
    keys = rng.integers(0, 2**32, shape, np.uint32)
    is_tied = rng.random(shape) < 0.5
    keys[is_tied] = rng.choice([0, 17, 2**31, 2**32 - 1], is_tied.sum())
    sorter = Sorter(device, *shape, with_order)
    device.send(sorter.keys, keys)

    sorter.sort()

    assert_array_equal(sorter.keys, np.sort(keys))
    if with_order:
        assert_array_equal(sorter.order, np.argsort(keys, kind="stable"))
