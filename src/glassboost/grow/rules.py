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
    "min_data_in_leaf",  # These two come only from `LibraryRules`.
    "skipped",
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
    MIN_ROWS,
    SKIPPED,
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


@inline
def bounded_score(weight: np.float32, grad: float, hess: float, rules: Rules) -> float:
    """The same term under monotone constraints, as in XGBoost 3.4, at any weight."""
    wide = np.float64(weight)
    pull = 2 * (grad * wide + rules.reg_alpha * abs(wide))
    return -(pull + (hess + rules.reg_lambda) * (wide * wide))


@inline
def ordered_weights(
    sides: tuple[float, float, float, float], limits: Limits, rules: Rules
) -> tuple[np.float32, np.float32]:
    """One output's weights in the children of a vector node, given their gradients and hessians.

    Refusing a split for one output that runs against `limits.direction` would stop the others
    too. So both children get that output's best common weight instead.
    """
    left = bounded_weight(sides[0], sides[1], limits, rules)
    right = bounded_weight(sides[2], sides[3], limits, rules)
    # Both children pay the penalties, which is the same as one with half of their sums.
    grad, hess = (sides[0] + sides[2]) / 2, (sides[1] + sides[3]) / 2
    common = np.float32(free_weight(grad, hess, 0.0, rules))
    common = min(max(common, min(left, right)), max(left, right))
    is_ordered = (right - left) * limits.direction >= 0
    return left if is_ordered else common, right if is_ordered else common
