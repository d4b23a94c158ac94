"""A node's weight and score, and the reasons for which a split is refused.

The precision of each operation is XGBoost 3.2's. Gains are compared as float32, so another
rounding would break ties another way and grow other trees.
"""

from typing import NamedTuple

import numpy as np

from glassboost.foundation.kernel import inline
from glassboost.foundation.params import Params

# A split must gain more than this, whatever `gamma` is, unless the labels are small.
MIN_GAIN = np.float32(1e-6)
UNBOUNDED = np.finfo(np.float32).max

VERDICTS = (
    "",
    "gamma",
    "min_child_weight",
    "constraint",
    "no_gain",
    "no_candidate",
    "column_sample",
    "max_depth",
    "max_leaves",
    "unknown",  # A forced leaf, where these rules would have split.
)
(
    ADMITTED,
    GAMMA,
    MIN_CHILD_WEIGHT,
    CONSTRAINT,
    NO_GAIN,
    NO_CANDIDATE,
    COLUMN_SAMPLE,
    MAX_DEPTH,
    MAX_LEAVES,
    UNKNOWN,
) = range(len(VERDICTS))


class Rules(NamedTuple):
    """The parameters that kernels need. Real ones are rounded to float32 first, as in XGBoost."""

    reg_lambda: float
    reg_alpha: float
    max_delta_step: float
    min_child_weight: float
    gamma: float
    min_gain: float
    max_cat_to_onehot: int
    max_cat_threshold: int
    is_monotone: bool

    @classmethod
    def of(cls, params: Params, min_gain: float = float(MIN_GAIN)) -> "Rules":
        return cls(
            float(np.float32(params.reg_lambda)),
            float(np.float32(params.reg_alpha)),
            float(np.float32(params.max_delta_step)),
            float(np.float32(params.min_child_weight)),
            float(np.float32(params.gamma)),
            min_gain,
            int(params.max_cat_to_onehot),
            int(params.max_cat_threshold),
            bool(params.monotone_constraints),
        )


class Limits(NamedTuple):
    """What one search holds a candidate to. An explanation repeats the search with one lifted."""

    min_hess: float
    lower: np.float32
    upper: np.float32
    direction: int


@inline
def shrunk(grad: float, rules: Rules) -> float:
    """Move `grad` towards zero by `reg_alpha`."""
    return max(grad - rules.reg_alpha, 0.0) + min(grad + rules.reg_alpha, 0.0)


@inline
def free_weight(grad: float, hess: float, min_hess: float, rules: Rules) -> float:
    """The Newton step, before rounding and monotone bounds."""
    weight = -shrunk(grad, rules) / (hess + rules.reg_lambda)
    largest = rules.max_delta_step if rules.max_delta_step > 0 else np.inf
    weight = min(max(weight, -largest), largest)
    return weight if (hess >= min_hess) & (hess > 0) else 0.0


@inline
def bounded_weight(grad: float, hess: float, limits: Limits, rules: Rules) -> np.float32:
    weight = np.float32(free_weight(grad, hess, limits.min_hess, rules))
    return min(max(weight, limits.lower), limits.upper)


@inline
def plain_score(grad: float, hess: float, rules: Rules) -> np.float32:
    """Twice the fall in loss when the weight is free."""
    pull = shrunk(grad, rules)
    score = np.float32(pull * pull) / np.float32(hess + rules.reg_lambda)
    return score if hess > 0 else np.float32(0)


@inline
def score_at(weight: np.float32, grad: float, hess: float, rules: Rules) -> np.float32:
    """Twice the fall in loss at a weight that may have been clipped."""
    curvature = np.float32(hess) + np.float32(rules.reg_lambda)
    score = -(np.float32(2) * np.float32(grad) * weight + curvature * (weight * weight))
    return score if hess > 0 else np.float32(0)


@inline
def output_score(grad: float, hess: float, min_hess: float, rules: Rules) -> float:
    """One output's term in the score of a vector leaf."""
    return -np.float64(np.float32(free_weight(grad, hess, min_hess, rules))) * shrunk(grad, rules)
