import numpy as np
import pytest
from numpy.testing import assert_array_equal

from glassboost.foundation.sorting import sort_keys


@pytest.mark.parametrize("shape", [(0,), (7,), (5000,), (3, 2500), (0, 2500)])
@pytest.mark.parametrize(
    ("dtype", "n_bits"), [("u4", 32), ("u4", 3), ("u8", 64), ("u8", 33), ("u8", 44)]
)
def test_keys_are_sorted_as_numpy_sorts_them(shape, dtype, n_bits):
    keys = np.random.default_rng(0).integers(0, 2**n_bits, shape, dtype)
    expected = np.sort(keys)
    sort_keys(keys, high_bit=n_bits)
    assert_array_equal(keys, expected)


@pytest.mark.parametrize("low_bit", [13, 32])
def test_low_bits_that_ascend_need_no_pass(low_bit):
    rng = np.random.default_rng(0)
    repeated = rng.choice(rng.integers(0, 2**64, 300, "u8"), 5000)
    keys = repeated >> np.uint64(low_bit) << np.uint64(low_bit) | np.arange(5000, dtype="u8")
    expected = np.sort(keys)
    sort_keys(keys, low_bit)
    assert_array_equal(keys, expected)
