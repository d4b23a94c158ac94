"""Bounds on how large a statistic gets by chance. `risk` is the probability of exceeding one."""

import math
from statistics import NormalDist

import numpy as np

from glassboost.analysis.doctor import recorded
from glassboost.analysis.view import RunView
from glassboost.foundation.arrays import Array, Doubles

# A diagnosis makes about 100 tests, and should raise a false alarm in under 1% of runs.
RISK = 1e-4
# The z-score that is exceeded with a probability of about RISK.
DEVIATIONS = 4.0


def chi_square_bound(freedom: Array, risk: float) -> Doubles:
    """Return the upper quantile of a chi-square variable, by the Wilson-Hilferty approximation."""
    variance = 2 / (9 * np.maximum(freedom, 1))
    return freedom * (1 - variance - NormalDist().inv_cdf(risk) * np.sqrt(variance)) ** 3


def chance_gains(run: RunView, n_nodes: int, risk: float) -> Doubles:
    """Return (features,): the gain that no split of `n_nodes` nodes exceeds on pure noise.

    The dispersion is the mean gain of one split on pure noise. A gain divided by it is chi-square
    with one degree of freedom, or at most k - 1 for a feature of k categories. A Bonferroni
    correction allows for testing many thresholds, features and nodes.
    """
    n_bins = np.maximum(recorded.profile(run)["n_occupied_bins"], 1)
    each_feature = risk / n_nodes / len(n_bins)
    # Neighbouring thresholds give nearly the same split, so at most 32 count as separate tests.
    numeric = 2 * np.log(np.minimum(n_bins, 32) / each_feature)
    categorical = chi_square_bound(np.maximum(n_bins - 1, 1), each_feature)
    return np.where(run.schema.is_categorical, categorical, numeric) * recorded.dispersion(run)


def rate_deviations(hits_a: float, n_a: float, hits_b: float, n_b: float) -> float:
    """Return by how many standard errors the first rate exceeds the second."""
    if not (n_a and n_b):
        return 0.0
    pooled = (hits_a + hits_b) / (n_a + n_b)
    variance = pooled * (1 - pooled) * (1 / n_a + 1 / n_b)
    return (hits_a / n_a - hits_b / n_b) / math.sqrt(variance) if variance > 0 else 0.0
