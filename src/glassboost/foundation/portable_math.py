"""Elementary functions that give the same bits on every CPU.

The C library and NumPy choose their code by CPU, and the last bit changes with it. These use only
float64 arithmetic and bit operations, which IEEE 754 fixes. They have no loop that depends on the
data and no table, so LLVM vectorises them. The `scalar_` forms are for kernels, the rest take
arrays: float32 in gives float32 out, rounded once; anything else gives float64.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glassboost.foundation.arrays import Array, Doubles, Floats
from glassboost.foundation.intrinsics import bits_of_double, double_of_bits
from glassboost.foundation.kernel import inline, kernel

LN2 = 0.6931471805599453
HALF_LOG_TWO_PI = 0.9189385332046728

# ln 2 in two parts. The first has 32 bits, so its product with an exponent is exact.
_LN2_HIGH = 0.6931471803691238
_LN2_LOW = 1.9082149292705877e-10
# Adding this rounds a float64 to an integer, and leaves that integer in the low bits.
_ROUNDER = 1.5 * 2**52
_BITS_OF_ROOT_HALF = 0x3FE6A09E667F3BCD

# Polynomials, highest power first. Taylor series of (e^r - 1 - r) / r^2, for |r| <= ln(2) / 2:
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(13, 1, -1))
_SHORT_EXP_SERIES = _EXP_SERIES[4:]
# of (2 atanh(s) - 2s) / s^3, in s^2, for |s| < 0.172:
_LOG_SERIES = tuple(2 / n for n in range(21, 1, -2))
# Stirling's, of x (ln gamma(x) - (x - 1/2) ln x + x - ln(2 pi) / 2), in 1 / x^2:
_STIRLING_SERIES = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
# A Chebyshev fit of (1 + 2x) exp(x^2) erfc(x), in (x - 4) / (x + 4), for 0 <= x <= 28:
_ERFC_FIT = (
    -1.8206098680308682e-09, -1.3670989863347383e-08, -7.71541861441783e-09,
    1.1534943745754157e-07, 6.270727157198311e-08, -8.351619688696847e-07,
    3.0135049944875397e-07, 5.7178872846321855e-06, -1.1224789135154701e-05,
    -2.4403169244974074e-05, 0.000150622243948303, -0.00019925550755614952,
    -0.00075777334141333, 0.005031969755895426, -0.016197734059115006,
    0.03716751556249286, -0.06633036581152939, 0.09373283499679412,
    -0.10103906603635213, 0.06809705425473732, 0.01537965210262074,
    -0.1396211168405629, 1.2329951186255526,
)  # fmt: skip


@inline
def _polynomial(x: Any, coefficients: Any) -> Any:
    # Horner's rule on odd and even powers apart, so two chains run at once. The count is even.
    square, odd, even = x * x, coefficients[0], coefficients[1]
    for i in range(2, len(coefficients), 2):
        odd = odd * square + coefficients[i]
        even = even * square + coefficients[i + 1]
    return odd * x + even


@inline
def _clip(x: Any, limit: float) -> Any:
    # Comparisons keep NaN, and become single instructions.
    x = limit if x > limit else x
    return -limit if x < -limit else x


@inline
def _power_of_two(rounded: Any) -> Any:
    """Return 2^k, given `k + _ROUNDER`."""
    return double_of_bits((bits_of_double(rounded) + 1023) << 52)


@inline
def scalar_exp(x: Any) -> Any:
    """Return e^x of a float64, within one unit in the last place."""
    x = _clip(x, 750.0)
    k = (x * (1 / LN2) + _ROUNDER) - _ROUNDER
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    mantissa = 1.0 + (r + r * r * _polynomial(r, _EXP_SERIES))
    # 2^k itself may overflow or be subnormal, so it is applied in halves.
    half = k * 0.5 + _ROUNDER
    return mantissa * _power_of_two(half) * _power_of_two(k - (half - _ROUNDER) + _ROUNDER)


@inline
def scalar_exp32(x: Any) -> Any:
    """Return e^x of a float32. The value that is rounded to float32 is good to 1e-11."""
    wide = _clip(np.float64(x), 110.0)
    rounded = wide * (1 / LN2) + _ROUNDER
    r = wide - (rounded - _ROUNDER) * LN2
    mantissa = (1.0 + r) + r * r * _polynomial(r, _SHORT_EXP_SERIES)
    return np.float32(mantissa * _power_of_two(rounded))


@inline
def scalar_sigmoid32(x: Any) -> Any:
    """Return 1 / (1 + e^-x) in XGBoost's float32 steps, which stop short of overflow."""
    one, limit = np.float32(1), np.float32(88.7)
    return one / (scalar_exp32(limit if -x > limit else -x) + one)


@inline
def scalar_log(x: Any) -> Any:
    """Return ln x of a float64, within one unit in the last place."""
    subnormal = x < 2.2250738585072014e-308
    bits = bits_of_double(x * (2.0**54 if subnormal else 1.0))
    # x = 2^k (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    exponent = (bits - _BITS_OF_ROOT_HALF) >> 52
    f = double_of_bits(bits - (exponent << 52)) - 1.0
    k = np.float64(np.int32(exponent)) - (54.0 if subnormal else 0.0)
    s = f / (2.0 + f)
    tail = s * s * _polynomial(s * s, _LOG_SERIES)
    half_square = 0.5 * f * f
    result = k * _LN2_HIGH + (f - (half_square - (s * (half_square + tail) + k * _LN2_LOW)))
    result = result if x < np.inf else x
    result = -np.inf if x == 0.0 else result
    return np.nan if x < 0.0 else result


@inline
def scalar_log32(x: Any) -> Any:
    """Return ln x of a float32, rounded once."""
    return np.float32(scalar_log(np.float64(x)))


@inline
def scalar_log1p(x: Any) -> Any:
    """Return ln(1 + x) as a float64, accurate for small x too."""
    rounded = 1.0 + np.float64(x)
    lost = (np.float64(x) - (rounded - 1.0)) / rounded
    return scalar_log(rounded) + (lost if abs(lost) < np.inf else 0.0)


@inline
def scalar_softplus(x: Any) -> Any:
    """Return ln(1 + e^x) of a float64, without overflow or cancellation."""
    small = scalar_exp(-abs(x))
    # ln(1 + u) = 2 atanh(u / (2 + u)). Taking out a factor of 2 keeps the series short.
    halved = small > 0.41421356
    s = (small - (1.0 if halved else 0.0)) / (small + (3.0 if halved else 2.0))
    log1p = s * (2.0 + s * s * _polynomial(s * s, _LOG_SERIES)) + (LN2 if halved else 0.0)
    return log1p + (x if x > 0.0 else 0.0)


@kernel
def _exp_each(values: Doubles, out: Doubles) -> None:
    for i in range(len(values)):
        out[i] = scalar_exp(values[i])


@kernel
def _exp32_each(values: Floats, out: Floats) -> None:
    for i in range(len(values)):
        out[i] = scalar_exp32(values[i])


@kernel
def _log_each(values: Doubles, out: Doubles) -> None:
    for i in range(len(values)):
        out[i] = scalar_log(values[i])


@kernel
def _log1p_each(values: Doubles, out: Doubles) -> None:
    for i in range(len(values)):
        out[i] = scalar_log1p(values[i])


def _apply(each: Callable[[Any, Any], None], values: ArrayLike, dtype: type) -> Array:
    source: Array = np.asarray(values, dtype, order="C")
    out = np.empty_like(source)
    each(source.reshape(-1), out.reshape(-1))
    return out


def _is_single(values: ArrayLike) -> bool:
    return bool(np.asarray(values).dtype == np.float32)


def _round_like(result: Array, values: ArrayLike) -> Array:
    return result.astype(np.float32) if _is_single(values) else result


def exp(values: ArrayLike) -> Array:
    if _is_single(values):
        return _apply(_exp32_each, values, np.float32)
    return _apply(_exp_each, values, np.float64)


def log(values: ArrayLike) -> Array:
    return _round_like(_apply(_log_each, values, np.float64), values)


def log1p(values: ArrayLike) -> Array:
    """Return ln(1 + x), accurate for small x too."""
    return _round_like(_apply(_log1p_each, values, np.float64), values)


def erfc(values: ArrayLike) -> Array:
    """Return 1 - erf(x), accurate far into the tail."""
    x = np.minimum(np.abs(np.asarray(values, np.float64)), 28.0)
    # The square of a float32 is exact in float64, so the exponent loses nothing to rounding.
    head = x.astype(np.float32).astype(np.float64)
    gaussian = exp(-head * head) * exp((head - x) * (head + x))
    tail = np.polyval(_ERFC_FIT, (x - 4) / (x + 4)) / (1 + 2 * x) * gaussian
    return _round_like(np.where(np.asarray(values) < 0, 2 - tail, tail), values)


def lgamma(values: ArrayLike) -> Array:
    """Return ln gamma(x) for x > 0, to 1e-14 or to a few units in the last place."""
    x = np.asarray(values, np.float64)
    product = np.ones_like(x)
    for _ in range(10):  # gamma(x) = gamma(x + 1) / x, until Stirling's series is accurate.
        product, x = product * np.where(x < 10, x, 1), np.where(x < 10, x + 1, x)
    correction = np.polyval(_STIRLING_SERIES, 1 / x / x) / x
    result = (x - 0.5) * log(x) - x + HALF_LOG_TWO_PI + correction - log(product)
    return _round_like(result, values)
