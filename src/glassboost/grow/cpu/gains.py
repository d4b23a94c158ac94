"""The best of a line of candidate splits, in loops that vectorise.

A candidate's gain and its place in the line make one integer *rank*, because a compiler may
vectorise the maximum of integers but not, without `fastmath`, that of floats.

All functions take
    left : (outputs, cells, 2), the sums on each candidate's left side, from `start` on. Up to 7
        cells beyond the line are read and ignored, so that no loop has an odd end.
    total, scales : (outputs, 2), the node's sums and their scales
and return the highest rank, or NO_RANK if every candidate is refused.
"""

import numpy as np

from glassboost.foundation.arrays import Doubles, Floats, Longs
from glassboost.foundation.intrinsics import bits_of_float, float_of_bits, signed, unsigned
from glassboost.foundation.kernel import inline
from glassboost.grow.rules import (
    Limits,
    Rules,
    bounded_score,
    bounded_weight,
    ordered_weights,
    output_score,
    plain_score,
    score_at,
)

NO_RANK = -(2**63)
PADDING = 8
_LAST_PLACE = 2**31 - 1
# Float32 makes a sum of scores wrong by less than this share, unless its terms are near underflow.
_ROUNDING, _LEAST_NORMAL = 1e-6, 1e-12


@inline
def _flip(bits: np.int32) -> np.int32:
    """Make a float's bits sort as the float does, or undo that."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@inline
def rank_of(gain: np.float32, place: int, is_allowed: bool | np.bool_) -> int:
    """The greater gain wins, and then the earlier place."""
    rank = (signed(_flip(np.int32(bits_of_float(gain)))) << 32) | (_LAST_PLACE - place)
    return rank if is_allowed & (abs(gain) < np.float32(np.inf)) else NO_RANK


@inline
def gain_of(rank: int) -> np.float32:
    return float_of_bits(np.uint32(_flip(np.int32(rank >> 32))))


@inline
def place_of(rank: int) -> int:
    return _LAST_PLACE - (rank & _LAST_PLACE)


@inline
def _padded(count: int) -> int:
    return (count + PADDING - 1) & -PADDING


@inline
def _sides(
    line: Longs, i: int, total: tuple[int, int], units: tuple[float, float]
) -> tuple[float, float, float, float, bool]:
    """Return the left and right gradient and hessian sums, and whether both sides hold anything."""
    left_grad, left_hess = line[unsigned(i), 0], line[unsigned(i), 1]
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
def best_plain(
    left: Longs, start: int, count: int, total: Longs, scales: Doubles, limits: Limits, rules: Rules
) -> int:
    sums, units = (total[0, 0], total[0, 1]), (1 / scales[0, 0], 1 / scales[0, 1])
    before = plain_score(sums[0] * units[0], sums[1] * units[1], rules)
    line, best = left[0, start:], NO_RANK
    for i in range(_padded(count)):
        left_grad, left_hess, right_grad, right_hess, parts_rows = _sides(line, i, sums, units)
        after = plain_score(left_grad, left_hess, rules)
        after += plain_score(right_grad, right_hess, rules)
        is_heavy = (left_hess >= limits.min_hess) & (right_hess >= limits.min_hess)
        best = max(best, rank_of(after - before, i, parts_rows & is_heavy & (i < count)))
    return best


@inline
def may_beat(
    run: Longs, count: int, total: Longs, scales: Doubles, rules: Rules, gain: np.float32
) -> bool:
    """Return False only if `best_plain` would find no greater gain in either scan of a run.

    Without the divisions and limits, this takes a third of the time, and most features fail it.
    `reg_alpha` only lowers a score.

    run : (cells, 2), from the header on
    """
    grad, hess, grad_scale, hess_scale = total[0, 0], total[0, 1], scales[0, 0], scales[0, 1]
    goal = np.float64(gain) + plain_score(grad / grad_scale, hess / hess_scale, rules)
    if goal < _LEAST_NORMAL or rules.min_child_weight + rules.reg_lambda < _LEAST_NORMAL:
        return True
    goal *= (1 - _ROUNDING) * grad_scale * grad_scale / hess_scale
    penalty, found = rules.reg_lambda * hess_scale, False
    missing_grad, missing_hess = grad - run[count, 0], hess - run[count, 1]
    for scan in range(2 if missing_grad | missing_hess else 1):
        line, extra_grad, extra_hess = run[1 - scan :], scan * missing_grad, scan * missing_hess
        for i in range(_padded(count)):
            left_grad, left_hess = line[i, 0] + extra_grad, line[i, 1] + extra_hess
            left, right = np.float64(left_grad), np.float64(grad - left_grad)
            left_curve, right_curve = left_hess + penalty, (hess - left_hess) + penalty
            scores = left * left * right_curve + right * right * left_curve
            found |= (scores >= goal * left_curve * right_curve) & (i < count)
    return found


@inline
def best_clipped(
    left: Longs, start: int, count: int, total: Longs, scales: Doubles, limits: Limits, rules: Rules
) -> int:
    """For `max_delta_step` and monotone constraints."""
    sums, units = (total[0, 0], total[0, 1]), (1 / scales[0, 0], 1 / scales[0, 1])
    grad, hess = sums[0] * units[0], sums[1] * units[1]
    before = score_at(bounded_weight(grad, hess, limits, rules), grad, hess, rules)
    line, best = left[0, start:], NO_RANK
    for i in range(_padded(count)):
        left_grad, left_hess, right_grad, right_hess, parts_rows = _sides(line, i, sums, units)
        left_weight = bounded_weight(left_grad, left_hess, limits, rules)
        right_weight = bounded_weight(right_grad, right_hess, limits, rules)
        after = score_at(left_weight, left_grad, left_hess, rules)
        after += score_at(right_weight, right_grad, right_hess, rules)
        is_monotone = (right_weight - left_weight) * np.float32(limits.direction) >= 0
        is_heavy = (left_hess >= limits.min_hess) & (right_hess >= limits.min_hess)
        best = max(
            best, rank_of(after - before, i, parts_rows & is_heavy & is_monotone & (i < count))
        )
    return best


@inline
def best_vector(
    left: Longs,
    start: int,
    count: int,
    total: Longs,
    scales: Doubles,
    limits: Limits,
    rules: Rules,
    scores: Doubles,
) -> int:
    """Here `min_child_weight` refuses nothing: it only zeroes the weight of a light output.

    scores : scratch, (3, padded count)
    """
    before, best = 0.0, NO_RANK
    left_scores, right_scores, n_parting = scores[0], scores[1], scores[2]
    for i in range(_padded(count)):
        left_scores[i] = right_scores[i] = n_parting[i] = 0
    for output in range(len(total)):
        sums, line = (total[output, 0], total[output, 1]), left[output, start:]
        units = (1 / scales[output, 0], 1 / scales[output, 1])
        before += output_score(sums[0] * units[0], sums[1] * units[1], limits.min_hess, rules)
        for i in range(_padded(count)):
            left_grad, left_hess, right_grad, right_hess, parts_rows = _sides(line, i, sums, units)
            left_scores[i] += output_score(left_grad, left_hess, limits.min_hess, rules)
            right_scores[i] += output_score(right_grad, right_hess, limits.min_hess, rules)
            n_parting[i] += parts_rows
    for i in range(count):
        gain = np.float32(left_scores[i] + right_scores[i] - before)
        best = max(best, rank_of(gain, i, n_parting[i] > 0))
    return best


@inline
def best_bounded_vector(
    left: Longs,
    start: int,
    count: int,
    total: Longs,
    scales: Doubles,
    limits: Limits,
    rules: Rules,
    scores: Doubles,
    bounds: Floats,
) -> int:
    """`best_vector` under monotone constraints.

    bounds : (outputs, 2), which take the place of `limits.lower` and `limits.upper`
    """
    before, best, after, n_parting = 0.0, NO_RANK, scores[0], scores[1]
    for i in range(_padded(count)):
        after[i] = n_parting[i] = 0
    for output in range(len(total)):
        sums, line = (total[output, 0], total[output, 1]), left[output, start:]
        units = (1 / scales[output, 0], 1 / scales[output, 1])
        own = Limits(limits.min_hess, bounds[output, 0], bounds[output, 1], limits.direction)
        grad, hess = sums[0] * units[0], sums[1] * units[1]
        before += bounded_score(bounded_weight(grad, hess, own, rules), grad, hess, rules)
        for i in range(_padded(count)):
            left_grad, left_hess, right_grad, right_hess, parts_rows = _sides(line, i, sums, units)
            weights = ordered_weights((left_grad, left_hess, right_grad, right_hess), own, rules)
            left_score = bounded_score(weights[0], left_grad, left_hess, rules)
            after[i] += left_score + bounded_score(weights[1], right_grad, right_hess, rules)
            n_parting[i] += parts_rows
    for i in range(count):
        best = max(best, rank_of(np.float32(after[i] - before), i, n_parting[i] > 0))
    return best
