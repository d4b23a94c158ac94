"""The gains of a line of candidate splits, in loops that vectorise.

Each gain is stored as an int32 *key* that sorts as the float does, because a compiler may
vectorise the maximum of integers but not, without `fastmath`, that of floats.

All functions take
    left : (outputs, 2, room), the sums on each candidate's left side
    total : (outputs, 2), the node's sums
    scales : (outputs, 2)
and fill `keys`, whose length is the number of candidates.
"""

import numpy as np

from glassboost.foundation.arrays import Doubles, Ints, Longs
from glassboost.foundation.intrinsics import bits_of_float, float_of_bits
from glassboost.foundation.kernel import inline
from glassboost.grow.rules import (
    Limits,
    Rules,
    bounded_weight,
    output_score,
    plain_score,
    score_at,
)

NO_KEY = np.int32(-(2**31))


@inline
def _flip(bits: np.int32) -> np.int32:
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@inline
def _key(gain: np.float32, is_allowed: bool | np.bool_) -> np.int32:
    is_finite = abs(gain) < np.float32(np.inf)
    return _flip(np.int32(bits_of_float(gain))) if is_allowed & is_finite else NO_KEY


@inline
def gain_of(key: np.int32) -> np.float32:
    return float_of_bits(np.uint32(_flip(key)))


@inline
def _sides(
    left: Longs, total: tuple[int, int], units: tuple[float, float], output: int, i: int
) -> tuple[float, float, float, float, bool]:
    """Return the left and right gradient and hessian sums, and whether both sides hold anything."""
    left_grad, left_hess = left[output, 0, i], left[output, 1, i]
    right_grad, right_hess = total[0] - left_grad, total[1] - left_hess
    parts_rows = ((left_grad | left_hess) != 0) & ((right_grad | right_hess) != 0)
    return (
        left_grad * units[0],
        left_hess * units[1],
        right_grad * units[0],
        right_hess * units[1],
        parts_rows,
    )


@inline
def plain_gains(
    left: Longs, total: Longs, scales: Doubles, limits: Limits, rules: Rules, keys: Ints
) -> None:
    sums, units = (total[0, 0], total[0, 1]), (1 / scales[0, 0], 1 / scales[0, 1])
    before = plain_score(sums[0] * units[0], sums[1] * units[1], rules)
    for i in range(len(keys)):
        left_grad, left_hess, right_grad, right_hess, parts_rows = _sides(left, sums, units, 0, i)
        after = plain_score(left_grad, left_hess, rules) + plain_score(
            right_grad, right_hess, rules
        )
        keys[i] = _key(after - before, parts_rows & (min(left_hess, right_hess) >= limits.min_hess))


@inline
def clipped_gains(
    left: Longs, total: Longs, scales: Doubles, limits: Limits, rules: Rules, keys: Ints
) -> None:
    """For `max_delta_step` and monotone constraints."""
    sums, units = (total[0, 0], total[0, 1]), (1 / scales[0, 0], 1 / scales[0, 1])
    grad, hess = sums[0] * units[0], sums[1] * units[1]
    before = score_at(bounded_weight(grad, hess, limits, rules), grad, hess, rules)
    for i in range(len(keys)):
        left_grad, left_hess, right_grad, right_hess, parts_rows = _sides(left, sums, units, 0, i)
        left_weight = bounded_weight(left_grad, left_hess, limits, rules)
        right_weight = bounded_weight(right_grad, right_hess, limits, rules)
        after = score_at(left_weight, left_grad, left_hess, rules)
        after += score_at(right_weight, right_grad, right_hess, rules)
        is_monotone = (right_weight - left_weight) * np.float32(limits.direction) >= 0
        is_heavy = min(left_hess, right_hess) >= limits.min_hess
        keys[i] = _key(after - before, parts_rows & is_heavy & is_monotone)


@inline
def vector_gains(
    left: Longs,
    total: Longs,
    scales: Doubles,
    limits: Limits,
    rules: Rules,
    keys: Ints,
    scores: Doubles,
) -> None:
    """Here `min_child_weight` refuses nothing: it only zeroes the weight of a light output."""
    before = 0.0
    for i in range(len(keys)):
        scores[0, i] = scores[1, i] = keys[i] = 0
    for output in range(len(total)):
        sums = (total[output, 0], total[output, 1])
        units = (1 / scales[output, 0], 1 / scales[output, 1])
        before += output_score(sums[0] * units[0], sums[1] * units[1], limits.min_hess, rules)
        for i in range(len(keys)):
            left_grad, left_hess, right_grad, right_hess, parts = _sides(
                left, sums, units, output, i
            )
            scores[0, i] += output_score(left_grad, left_hess, limits.min_hess, rules)
            scores[1, i] += output_score(right_grad, right_hess, limits.min_hess, rules)
            keys[i] |= parts
    for i in range(len(keys)):
        keys[i] = _key(np.float32(scores[0, i] + scores[1, i] - before), keys[i] != 0)


@inline
def candidate_gains(
    left: Longs,
    total: Longs,
    scales: Doubles,
    limits: Limits,
    rules: Rules,
    keys: Ints,
    scores: Doubles,
) -> None:
    """Use the formula that the tree and the rules call for. `scores` is scratch."""
    if len(total) > 1:
        vector_gains(left, total, scales, limits, rules, keys, scores)
    elif rules.is_monotone or rules.max_delta_step > 0:
        clipped_gains(left, total, scales, limits, rules, keys)
    else:
        plain_gains(left, total, scales, limits, rules, keys)
