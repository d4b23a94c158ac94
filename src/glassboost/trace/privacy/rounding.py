"""Rounding, so that the difference of two sums does not reveal one row's contribution."""

from typing import Any

import numpy as np

from glassboost.foundation.arrays import Doubles


def step_above(size: Any) -> Doubles:
    """Return the next of 1, 2, 5, 10, 20 and so on, times any power of ten. 0 stays 0."""
    with np.errstate(all="ignore"):
        size = np.abs(np.asarray(size, np.float64))
        decade = 10.0 ** np.floor(np.log10(size))
        factor = np.select([size < 2 * decade, size < 5 * decade], [2, 5], 10)
        return np.where(size == 0, 0, factor * decade)


def to_step(values: Any, step: Any) -> Doubles:
    """Round to multiples of `step`. An unknown step withholds the value, and 0 leaves it."""
    with np.errstate(all="ignore"):
        values = np.asarray(values, np.float64)
        rounded = to_digits(np.round(values / step) * step, 12) + 0.0
        return np.where((step == 0) | np.isinf(values), values, rounded)


def to_digits(values: Any, digits: int) -> Doubles:
    with np.errstate(all="ignore"):
        values = np.asarray(values, np.float64)
        places = digits - 1 - np.floor(np.log10(np.abs(values)))
        # Powers of ten are exact from 1 up, so the result prints with few digits.
        up, down = 10.0 ** np.maximum(places, 0), 10.0 ** np.maximum(-places, 0)
        rounded = np.round(values * up / down) * down / up
        return np.where(np.isfinite(rounded), rounded, values)


def mean_step(row_size: Any, n_rows: Any) -> Doubles:
    """Return a rounding step for a mean: more than four rows of `row_size` would add to it."""
    return step_above(4 * np.asarray(row_size, np.float64) / np.maximum(n_rows, 1))


def rough_mean(values: Any, n_rows: Any) -> Doubles:
    """Round a mean of terms that are about as large as it is."""
    return to_digits(to_step(values, mean_step(values, n_rows)), 5)


def to_ratio(values: Doubles, unit: Doubles) -> Doubles:
    """Round to `unit` times a power of the square root of 2, with the same sign."""
    with np.errstate(all="ignore"):
        power = np.round(2 * np.log2(np.abs(values) / unit)) / 2
        return np.where(values == 0, 0, np.sign(values) * unit * 2**power)
