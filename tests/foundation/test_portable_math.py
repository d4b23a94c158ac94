import mpmath
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from glassboost.foundation import portable_math as pm

rng = np.random.default_rng(0)
NEAR_ZERO = rng.standard_normal(300) * 10.0 ** rng.uniform(-18, -1, 300)


@pytest.mark.parametrize(
    ("ours", "truth", "values", "ulps"),
    [
        (pm.exp, mpmath.exp, np.r_[rng.uniform(-745, 709.7, 900), NEAR_ZERO], 1),
        (pm.log, mpmath.log, np.r_[10 ** rng.uniform(-323, 308, 500), 1 + NEAR_ZERO], 1),
        (pm.log, mpmath.log, rng.uniform(0.5, 2, 900), 1),
        (pm.log1p, mpmath.log1p, np.r_[rng.uniform(-1, 9, 500), NEAR_ZERO], 2),
        (pm.erfc, mpmath.erfc, np.r_[rng.uniform(-6, 27, 500), NEAR_ZERO], 8),
        (pm.lgamma, mpmath.loggamma, 10 ** rng.uniform(1, 30, 300), 4),
    ],
)
def test_float64_results_are_within_a_few_last_places(ours, truth, values, ulps):
    with mpmath.workdps(40):
        exact = [truth(value) for value in values.tolist()]
        errors = [
            abs(result - true) / np.spacing(abs(float(true)))
            for result, true in zip(ours(values).tolist(), exact, strict=True)
        ]
    assert max(errors) <= ulps


def test_lgamma_is_accurate_around_its_zeros():
    values = np.r_[1, 2, rng.uniform(0.01, 10, 300)]
    exact = [float(mpmath.loggamma(value)) for value in values]

    assert np.abs(pm.lgamma(values) - exact).max() < 1e-14


def test_float32_exp_is_almost_always_correctly_rounded():
    values = rng.uniform(-104, 88.7, 200_000).astype(np.float32)
    exact = np.exp(values.astype(np.float64)).astype(np.float32)

    steps = np.abs(pm.exp(values).view(np.int32) - exact.view(np.int32))

    assert steps.max() <= 1
    assert steps.mean() < 1e-4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("ours", "theirs", "values"),
    [
        (pm.exp, np.exp, [0, np.inf, -np.inf, np.nan, 800, -800, 1e30, -1e30]),
        (pm.log, np.log, [1, 0, -0.0, -1, np.inf, -np.inf, np.nan]),
        (pm.log1p, np.log1p, [0, -1, -2, np.inf, np.nan]),
        (pm.erfc, lambda x: 1 - np.sign(x), [np.inf, -np.inf, np.nan, 40, -40]),
    ],
)
def test_edge_values_are_those_of_ieee_754(ours, theirs, values, dtype):
    values = np.array(values, dtype)
    with np.errstate(all="ignore"):
        expected = theirs(values)

    assert_array_equal(ours(values), expected, strict=True)


def test_any_shape_and_layout_is_kept():
    table = np.asfortranarray(rng.random((5, 3)))
    table.flags.writeable = False

    assert_array_equal(pm.exp(table), [[pm.exp(cell) for cell in row] for row in table])
