"""Sums that have no order.

Each term is scaled by a power of two and cut to an integer. The scale comes from the count and
the largest magnitude of all terms on all workers, so no partial sum can pass 2^62. Where a few
terms dominate, that would leave the others few bits, and it comes from the sum of magnitudes.
"""

import math

import numpy as np

from glassboost.foundation.arrays import Array, Doubles, Longs
from glassboost.foundation.collective import ALONE, Collective
from glassboost.foundation.intrinsics import bits_of_double, double_of_bits
from glassboost.foundation.kernel import kernel

# A scale is coarse if it leaves a typical term fewer bits than this.
FEWEST_BITS = 12


def scale_for(largest: Array | float, n_terms: int) -> Doubles:
    """Return the power of two at which `n_terms` of magnitude `largest` sum to less than 2^62."""
    _, exponent = np.frexp(np.asarray(largest, np.float64))
    return np.ldexp(1.0, np.minimum(62 - int(n_terms).bit_length() - exponent, 1000))


def is_coarse(scale: Array | float, n_nonzero: Array, exponent_sum: Array) -> Array:
    """Judge by the terms that are not 0: their count, and the sum of their `frexp` exponents."""
    return exponent_sum < (FEWEST_BITS + 1 - np.frexp(scale)[1]) * n_nonzero


def finest_scale(values: Array, scale: float, collective: Collective = ALONE) -> float:
    """Raise a scale from `scale_for` as far as the sum of the magnitudes allows."""
    # Each term is rounded up, so this bounds the sum. As an integer, it has no order.
    own_bound = scaled_sum(np.abs(values, dtype=np.float64).ravel(), scale) + values.size
    bound = int(collective.allreduce(np.array([own_bound]))[0])
    return math.ldexp(scale, max(0, 62 - bound.bit_length()))


def to_fixed(values: Array, collective: Collective = ALONE) -> tuple[Longs, float]:
    """Return finite `values` as integers that may all be added up, and the scale that was used."""
    terms = np.asarray(values, np.float64).ravel()
    scale = _plain_scale(*_extent(terms, collective))
    tally = np.array([np.count_nonzero(values), np.frexp(values)[1].sum(dtype=np.int64)])
    if is_coarse(scale, *collective.allreduce(tally)):
        scale = finest_scale(values, scale, collective)
    return (terms * scale).astype(np.int64).reshape(values.shape), scale


def exact_sum(values: Array, collective: Collective = ALONE) -> float:
    """Add all cells of `values` on all workers. Any order or sharding gives the same bits."""
    terms = np.asarray(values, np.float64).ravel()
    largest, n_terms = _extent(terms, collective)
    if not math.isfinite(largest):
        seen = [np.isnan(terms).any(), np.isposinf(terms).any(), np.isneginf(terms).any()]
        seen_anywhere = collective.allreduce(np.array(seen, np.int64)) > 0
        return sum(np.array([np.nan, np.inf, -np.inf])[seen_anywhere].tolist())
    scale = _plain_scale(largest, n_terms)
    total = scaled_sum(terms, scale)
    if collective.size > 1:
        total = collective.allreduce(np.array([total]))[0]
    return int(total) / scale


def _plain_scale(largest: float, n_terms: int) -> float:
    """`scale_for`, for one Python number."""
    return math.ldexp(1.0, min(62 - n_terms.bit_length() - math.frexp(largest)[1], 1000))


def _extent(terms: Doubles, collective: Collective) -> tuple[float, int]:
    """Return the largest magnitude on any worker, with NaN as infinity, and the count of terms."""
    largest, n_terms = _largest_magnitude(terms), len(terms)
    if collective.size > 1:
        n_terms = int(collective.allreduce(np.array([n_terms]))[0])
        largest = float(collective.allreduce(np.array([largest]), "max")[0])
    return largest, n_terms


@kernel
def _largest_magnitude(terms: Doubles) -> float:
    # As integers, magnitudes keep their order, NaN lies above all, and the loop vectorises.
    largest = 0
    for i in range(len(terms)):
        largest = max(largest, bits_of_double(terms[i]) & (2**63 - 1))
    return double_of_bits(min(largest, bits_of_double(np.inf)))


@kernel
def scaled_sum(terms: Doubles, scale: float) -> np.int64:
    total = np.int64(0)
    for i in range(len(terms)):
        total += np.int64(terms[i] * scale)
    return total
