"""The kernel of LambdaMART (Burges, 2010): a logistic loss on pairs of rows within a query."""

from typing import Any, NamedTuple

import numpy as np

from glassboost.foundation.arrays import Doubles, Floats, Longs
from glassboost.foundation.hashing import combine, to_uniform
from glassboost.foundation.intrinsics import bits_of_float
from glassboost.foundation.kernel import inline, kernel, subroutine
from glassboost.foundation.portable_math import LN2, scalar_log, scalar_sigmoid32, scalar_softplus

# What a pair is worth: 1, or the change in NDCG or in average precision if its rows swap.
PAIRWISE, NDCG, AVERAGE_PRECISION = range(3)


class Rules(NamedTuple):
    measure: int
    sampled: bool  # Draw `n_pairs` partners a row, or else pair the top `n_pairs` with all below.
    n_pairs: int
    key: np.uint64  # Of this round's draws.
    scale_by_gap: bool
    normalize: bool
    wants_loss: bool  # In place of the gradient.


class Ranked(NamedTuple):
    """Arrays (rows,) by place, where each query is sorted by descending margin."""

    margin: Floats
    label: Floats
    gain: Doubles  # For NDCG.
    by_label: Longs  # The places of each query by descending label, for sampled pairs.
    hits: Doubles  # Scratch for average precision: the running sum of label,
    precision: Doubles  # and of label / (rank + 1).
    grad: Floats  # The results, which start at zero.
    hess: Floats
    loss: Doubles


@kernel
def add_pairs(
    ranked: Ranked, start: Longs, inverse_ideal: Doubles, discount: Doubles, rules: Rules
) -> None:
    """Add up the unweighted pairs of the queries that `start` (queries + 1,) marks out.

    inverse_ideal : (queries,), one over the ideal discounted gain
    discount : (largest size,), by rank
    """
    for query in range(len(start) - 1):
        first, stop = start[query], start[query + 1]
        if rules.measure == AVERAGE_PRECISION:
            _count_hits(ranked, first, stop)
        pull = _add_query(ranked, first, stop, inverse_ideal[query], discount, rules)
        if rules.normalize and pull > 0:
            shrink = 1 / rules.n_pairs if rules.sampled else scalar_log(1 + pull) / LN2 / pull
            for place in range(first, stop):
                ranked.grad[place] *= np.float32(shrink)
                ranked.hess[place] *= np.float32(shrink)


@inline
def _count_hits(ranked: Ranked, first: int, stop: int) -> None:
    hits = precision = 0.0
    for place in range(first, stop):
        hits += ranked.label[place]
        precision += ranked.label[place] / (place - first + 1.0)
        ranked.hits[place], ranked.precision[place] = hits, precision


@inline
def _add_query(
    ranked: Ranked, first: int, stop: int, inverse_ideal: float, discount: Doubles, rules: Rules
) -> float:
    """Return the sum of the pairs' absolute gradients."""
    pull = 0.0
    if not rules.sampled:
        for upper in range(first, min(stop, first + rules.n_pairs)):
            for lower in range(upper + 1, stop):
                if ranked.label[upper] != ranked.label[lower]:
                    pull += _add_pair(
                        ranked, upper, lower, first, stop, inverse_ideal, discount, rules
                    )
        return pull

    # Draws are keyed by what the query holds and not by where it lies, so queries may be reordered.
    label, by_label, key = ranked.label, ranked.by_label, rules.key
    for i in range(first, stop):
        key = combine(key, bits_of_float(label[by_label[i]]))
    level_start = level_stop = first  # The run of `by_label` that shares the label of row `i`.
    for i in range(first, stop):
        if i == level_stop:
            level_start, level_stop = i, i + 1
            while level_stop < stop and label[by_label[level_stop]] == label[by_label[i]]:
                level_stop += 1
        n_others = (stop - first) - (level_stop - level_start)
        for draw in range(rules.n_pairs if n_others else 0):
            uniform = to_uniform(combine(combine(key, i - first), draw))
            j = first + int(uniform * n_others)
            j += level_stop - level_start if j >= level_start else 0
            upper, lower = min(by_label[i], by_label[j]), max(by_label[i], by_label[j])
            pull += _add_pair(ranked, upper, lower, first, stop, inverse_ideal, discount, rules)
    return pull


@inline
def _add_pair(
    ranked: Ranked,
    upper: int,
    lower: int,
    first: int,
    stop: int,
    inverse_ideal: float,
    discount: Doubles,
    rules: Rules,
) -> Any:
    """Add the pair of places `upper` < `lower`, whose labels differ. Return its pull."""
    worth = 1.0
    if rules.measure == NDCG:
        drop = discount[upper - first] - discount[lower - first]
        worth = abs((ranked.gain[upper] - ranked.gain[lower]) * drop) * inverse_ideal
    elif rules.measure == AVERAGE_PRECISION:
        at_upper = (ranked.hits[upper] + 1 - ranked.label[upper]) / (upper - first + 1)
        at_lower = ranked.hits[lower] / (lower - first + 1)
        between = ranked.precision[lower - 1] - ranked.precision[upper]
        worth = abs(at_upper - at_lower + between) / ranked.hits[stop - 1]

    in_order = ranked.label[upper] > ranked.label[lower]
    better, worse = (upper, lower) if in_order else (lower, upper)
    lead = ranked.margin[better] - ranked.margin[worse]
    if rules.wants_loss:
        half = _half_pair_loss(np.float64(lead)) * worth
        ranked.loss[better] += half
        ranked.loss[worse] += half
        return 0.0

    if rules.scale_by_gap and ranked.margin[first] != ranked.margin[stop - 1]:
        worth /= np.float64(abs(lead)) + 0.01
    p = np.float64(scalar_sigmoid32(lead))
    grad = np.float32((1 - p) * worth)
    hess = np.float32(max(p * (1 - p), 1e-16) * worth * 2)
    ranked.grad[better] -= grad
    ranked.grad[worse] += grad
    ranked.hess[better] += hess
    ranked.hess[worse] += hess
    return 2 * np.float64(grad)


@subroutine
def _half_pair_loss(lead: Any) -> Any:
    return 0.5 * scalar_softplus(-lead)
