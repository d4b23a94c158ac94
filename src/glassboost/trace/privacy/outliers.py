"""Recognise the totals that a few extreme rows dominate. Such a total gives their values away."""

import math
from collections.abc import Mapping
from typing import Any

from glassboost.trace.privacy import FEWEST_ROWS


def is_dominated(column: Mapping[str, Any], n_rows: int) -> bool:
    """Whether a few rows hold most of the variance of a column with this META_PROFILE."""
    std, median = column["std"], column["p50"]
    if not std > 0:
        return False
    farthest, tails, quartiles = (
        max(column[high] - median, median - column[low])
        for low, high in (("min", "max"), ("p1", "p99"), ("p25", "p75"))
    )
    if not math.isfinite(farthest):  # Censored times, or a private trace of version 1.
        return bool(std > 2 * quartiles)
    share = (farthest / std) ** 2 / n_rows
    if quartiles > 0:
        is_concentrated = std > 3 * quartiles
    else:  # Most rows are equal, so estimate how many others there are.
        shift = column["mean"] - median
        is_concentrated = n_rows * shift**2 < FEWEST_ROWS * (std**2 + shift**2)
    # In a small set, a few rows reach the 99th percentile too.
    stands_out = farthest > 10 * tails or (n_rows < 100 * FEWEST_ROWS and is_concentrated)
    return bool(share >= 0.5 or (share >= 1 / FEWEST_ROWS and stands_out))


def dominates_relative_errors(label: Mapping[str, Any], n_rows: int) -> bool:
    """Whether a label may be so near 0 that its row holds most of a sum of error / label."""
    nearest = max(label["min"], -label["max"])
    return not nearest * n_rows > abs(label["p50"])


def rows_to_hide(largest: float, usual: float) -> float:
    """Return how many terms of a `usual` size hide the `largest` in their sum's noise.

    Above `FEWEST_ROWS` it is a power of ten, so that it says little about `largest` itself.
    """
    if not (0 < usual * math.sqrt(FEWEST_ROWS) < largest < math.inf):
        return FEWEST_ROWS
    return 10.0 ** min(math.ceil(2 * math.log10(largest / usual)), 18)
