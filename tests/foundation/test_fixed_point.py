import math

import numpy as np
import pytest

from glassboost.foundation.fixed_point import exact_sum, scale_for
from tests.workers import on_workers


def wide_values():
    rng = np.random.default_rng(0)
    return rng.standard_normal(5000) * 10.0 ** rng.integers(-6, 6, 5000)


def test_sum_is_close_to_the_correctly_rounded_one():
    values = wide_values()
    # Each of the n terms loses less than one unit of the scale.
    bound = len(values) / scale_for(np.abs(values).max(), len(values))
    assert abs(exact_sum(values) - math.fsum(values)) <= bound


def test_sum_does_not_depend_on_order_or_workers():
    values = wide_values()
    shards = np.split(np.random.default_rng(1).permutation(values), [0, 17])
    assert on_workers(3, lambda c: exact_sum(shards[c.rank], c)) == [exact_sum(values)] * 3


@pytest.mark.parametrize("n_terms", [1, 2, 1023, 1024, 10**9])
@pytest.mark.parametrize("largest", [1e-45, 0.25, 1.0, 3e38])
def test_scale_uses_the_int64_range_without_passing_it(largest, n_terms):
    assert 2**60 <= largest * scale_for(largest, n_terms) * n_terms < 2**62


@pytest.mark.parametrize("odd", [[np.inf], [-np.inf], [np.nan], [np.inf, -np.inf]])
def test_non_finite_terms_act_as_in_a_float_sum(odd):
    np.testing.assert_equal(exact_sum(np.array([1.0, *odd])), sum(odd))
