"""How cells read in every analysis."""

import numpy as np

from glassboost.data.cuts import NO_LIMIT


def exact(value: float) -> str:
    """Write a float32 with the fewest digits that tell it from its neighbours."""
    return "missing" if value != value else str(np.float32(value)).removesuffix(".0")


def threshold_test(threshold: float, left: bool, is_rank: bool = False) -> str:
    """Return what holds on one side of a numeric split, such as "< 41.5" or "is missing".

    is_rank : the threshold is the number of a cut, as in a private trace
    """
    if parts_missing(threshold):
        return "is not missing" if left == (threshold > 0) else "is missing"
    return f"{'<' if left else '>='} {'cut ' if is_rank else ''}{exact(threshold)}"


def parts_missing(threshold: float | None) -> bool:
    """Whether a split sends all present values one way, and missing values the other."""
    return threshold is not None and bool(abs(threshold) >= NO_LIMIT)
