"""Sums that have no order.

Each term is scaled by a power of two and cut to an integer. The scale comes from the count and
the largest magnitude of all terms on all workers, so no partial sum can pass 2^62. Where a few
terms dominate, that would leave the others few bits, and it comes from the sum of magnitudes.
"""

import math

import numpy as np

from glassboost.foundation.arrays import Array, Doubles, Longs
from glassboost.foundation.collective import ALONE, Collective
from glassboost.foundation.kernel import kernel

# A scale is coarse if it leaves a typical term fewer bits than this.
_FEWEST_BITS = 12


def scale_for(largest: Array | float, n_terms: int) -> Doubles:
    """Return the power of two at which `n_terms` of magnitude `largest` sum to less than 2^62."""
    _, exponent = np.frexp(np.asarray(largest, np.float64))
    return np.ldexp(1.0, np.minimum(62 - int(n_terms).bit_length() - exponent, 1000))


def is_coarse(scale: Array | float, n_nonzero: Array, exponent_sum: Array) -> Array:
    """Judge by the terms that are not 0: their count, and the sum of their `frexp` exponents."""
    return exponent_sum < (_FEWEST_BITS + 1 - np.frexp(scale)[1]) * n_nonzero


def finest_scale(values: Array, scale: float, collective: Collective = ALONE) -> float:
    """Raise a scale from `scale_for` as far as the sum of the magnitudes allows."""
    # Each term is rounded up, so this bounds the sum. As an integer, it has no order.
    own_bound = scaled_sum(np.abs(values, dtype=np.float64).ravel(), scale) + values.size
    bound = int(collective.allreduce(np.array([own_bound]))[0])
    return math.ldexp(scale, max(0, 62 - bound.bit_length()))


def to_fixed(values: Array, collective: Collective = ALONE) -> tuple[Longs, float]:
    """Return finite `values` as integers that may all be added up, and the scale that was used."""
    scale = float(scale_for(*_extent(values, collective)))
    tally = np.array([np.count_nonzero(values), np.frexp(values)[1].sum(dtype=np.int64)])
    if is_coarse(scale, *collective.allreduce(tally)):
        scale = finest_scale(values, scale, collective)
    return (values.astype(np.float64) * scale).astype(np.int64), scale


def exact_sum(values: Array, collective: Collective = ALONE) -> float:
    """Add all cells of `values` on all workers. Any order or sharding gives the same bits."""
    terms = np.require(values, np.float64, ["C", "W"]).ravel()
    largest, n_terms = _extent(terms, collective)
    if not math.isfinite(largest):
        seen = [np.isnan(terms).any(), np.isposinf(terms).any(), np.isneginf(terms).any()]
        seen_anywhere = collective.allreduce(np.array(seen, np.int64)) > 0
        return sum(np.array([np.nan, np.inf, -np.inf])[seen_anywhere].tolist())
    scale = float(scale_for(largest, n_terms))
    return int(collective.allreduce(np.array([scaled_sum(terms, scale)]))[0]) / scale


def _extent(values: Array, collective: Collective) -> tuple[float, int]:
    largest = np.array([np.maximum(values.max(initial=0), -values.min(initial=0))], np.float64)
    largest[np.isnan(largest)] = np.inf
    n_terms = collective.allreduce(np.array([values.size]))
    return float(collective.allreduce(largest, "max")[0]), int(n_terms[0])


@kernel
def scaled_sum(terms: Doubles, scale: float) -> np.int64:
    total = np.int64(0)
    for i in range(len(terms)):
        total += np.int64(terms[i] * scale)
    return total
