"""The kernels of LambdaMART (Burges, 2010): a logistic loss on pairs of rows within a query.

A query is copied to scratch arrays by rank, from its highest margin down. The pairs of its top rows
are listed in batches, and computed a vector at a time. They are added one by one, in a fixed order.
"""

from typing import Any, NamedTuple

import numpy as np

from glassboost.foundation.arrays import Doubles, Floats, Longs
from glassboost.foundation.hashing import combine, to_uniform
from glassboost.foundation.intrinsics import bits_of_float, signed, unsigned
from glassboost.foundation.kernel import inline, subroutine
from glassboost.foundation.portable_math import LN2, scalar_log, scalar_sigmoid32, scalar_softplus
from glassboost.foundation.team import task_range, team_kernel
from glassboost.objectives.position_bias import Biases, debias

# What a pair is worth: 1, or the change in NDCG or in average precision if its rows swap.
PAIRWISE, NDCG, AVERAGE_PRECISION = range(3)
# Loops over pairs run on to a multiple of this, since a scalar remainder would cost more.
LANES = 8
# A batch takes the pairs of one upper row after another, until it has this many.
_BATCH = 1024
_SPARE = _BATCH + LANES

_ONE = unsigned(1)


class Rules(NamedTuple):
    measure: int
    sampled: bool  # Draw `n_pairs` partners a row, or else pair the top `n_pairs` with all below.
    n_pairs: int
    key: np.uint64  # Of this round's draws.
    scale_by_gap: bool
    normalize: bool
    weight_factor: np.float32  # Applied after a query's own weight.


class Ranking(NamedTuple):
    """What does not change from round to round."""

    start: Longs  # (queries + 1,)
    weight: Floats  # (queries,)
    inverse_ideal: Doubles  # (queries,), one over the ideal discounted gain
    discount: Doubles  # (largest size + LANES,), by rank
    label: Floats  # (rows,)
    gain: Doubles  # (rows,), for NDCG
    ideal_order: Longs  # (rows,), each query's rows by descending label, for sampled pairs


class _Query(NamedTuple):
    """One query's scratch arrays by rank, which are _SPARE longer than it."""

    margin: Floats
    label: Floats
    grad: Floats  # The results.
    hess: Floats
    pair_lead: Floats  # These four are a batch of pairs. See `_list_pairs`.
    pair_grad: Floats
    pair_hess: Floats
    pair_worth: Doubles
    loss: Doubles
    gain: Doubles  # For NDCG.
    hits: Doubles  # For average precision: the running sum of label,
    precision: Doubles  # and of label / (rank + 1).


def scratch_for(n_rows: int, n_tasks: int) -> tuple[Floats, Doubles, Longs]:
    """Return room for each task's `_Query`, and for each row's rank."""
    length = n_rows + n_tasks * _SPARE
    return np.empty((7, length), np.float32), np.empty((5, length)), np.empty(n_rows, np.int64)


@inline
def _query_at(single: Floats, double: Doubles, at: int) -> _Query:
    return _Query(
        single[0, at:], single[1, at:], single[2, at:], single[3, at:], single[4, at:],
        single[5, at:], single[6, at:], double[0, at:], double[1, at:], double[2, at:],
        double[3, at:], double[4, at:],
    )  # fmt: skip


@team_kernel
def write_pairs(
    task: int,
    _seat: int,
    n_tasks: int,
    ranking: Ranking,
    rules: Rules,
    margin: Floats,
    order: Longs,
    scratch: tuple[Floats, Doubles, Longs],
    biases: Biases,
    out: Floats,
) -> None:
    """Write each row's weighted gradient and hessian to `out` (rows, 2).

    order : (rows,), each query's rows by descending `margin` (rows,)
    """
    first, stop = task_range(task, n_tasks, len(ranking.weight))
    query = _query_at(scratch[0], scratch[1], ranking.start[first] + task * _SPARE)
    for index in range(first, stop):
        rows = order[ranking.start[index] : ranking.start[index + 1]]
        if not len(rows):
            continue
        _arrange(query, rows, margin, ranking, rules.measure)
        scales = rules.scale_by_gap and query.margin[0] != query.margin[len(rows) - 1]
        if rules.sampled:
            pull = _add_sampled_pairs(
                query, rows, scratch[2], ranking, index, rules, biases, scales, False
            )
        else:
            pull = _add_top_pairs(query, rows, ranking, index, rules, biases, scales)
        shrink = np.float32(1)
        if rules.normalize and pull > 0:
            shrink = np.float32(
                1 / rules.n_pairs if rules.sampled else scalar_log(1 + pull) / LN2 / pull
            )
        for rank in range(unsigned(len(rows))):
            row, weight = unsigned(rows[rank]), ranking.weight[index]
            out[row, 0] = query.grad[rank] * shrink * weight * rules.weight_factor
            out[row, 1] = query.hess[rank] * shrink * weight * rules.weight_factor


@team_kernel
def write_losses(
    task: int,
    _seat: int,
    n_tasks: int,
    ranking: Ranking,
    rules: Rules,
    margin: Floats,
    order: Longs,
    scratch: tuple[Floats, Doubles, Longs],
    biases: Biases,
    out: Doubles,
) -> None:
    """Like `write_pairs`, for each row's weighted loss (rows,)."""
    first, stop = task_range(task, n_tasks, len(ranking.weight))
    query = _query_at(scratch[0], scratch[1], ranking.start[first] + task * _SPARE)
    for index in range(first, stop):
        rows = order[ranking.start[index] : ranking.start[index + 1]]
        _arrange(query, rows, margin, ranking, rules.measure)
        if rules.sampled:
            _add_sampled_pairs(query, rows, scratch[2], ranking, index, rules, biases, False, True)
        else:
            _add_top_losses(query, len(rows), ranking, index, rules)
        for rank in range(unsigned(len(rows))):
            out[rows[rank]] = query.loss[rank] * ranking.weight[index] * rules.weight_factor


@subroutine
def _arrange(query: _Query, rows: Longs, margin: Floats, ranking: Ranking, measure: int) -> None:
    hits = precision = 0.0
    for rank in range(unsigned(len(rows) + LANES if len(rows) else 0)):
        # The last row fills the spare lanes, as stale values there could be slow subnormals.
        row = unsigned(rows[min(rank, unsigned(len(rows) - 1))])
        query.margin[rank], query.label[rank] = margin[row], ranking.label[row]
        query.grad[rank] = query.hess[rank] = query.loss[rank] = 0
        if measure == NDCG:
            query.gain[rank] = ranking.gain[row]
        elif measure == AVERAGE_PRECISION:
            hits += ranking.label[row]
            precision += ranking.label[row] / (rank + 1.0)
            query.hits[rank], query.precision[rank] = hits, precision


@inline
def _weigh_pairs(
    query: _Query,
    size: int,
    upper: Any,
    lowers: Any,
    ranking: Ranking,
    index: int,
    measure: int,
    at: Any,
) -> None:
    """Write what rank `upper`'s pair with each rank in `lowers` is worth, to `at` + that rank."""
    if measure == NDCG:
        gain, discount = query.gain[upper], ranking.discount[upper]
        inverse_ideal = ranking.inverse_ideal[index]
        for lower in lowers:
            change = (gain - query.gain[lower]) * (discount - ranking.discount[lower])
            query.pair_worth[at + lower] = abs(change) * inverse_ideal
    elif measure == AVERAGE_PRECISION:
        at_upper = (query.hits[upper] + 1 - query.label[upper]) / (upper + 1.0)
        above, all_hits = query.precision[upper], query.hits[size - 1]
        for lower in lowers:
            at_lower = query.hits[lower] / (signed(lower) + 1.0)
            between = query.precision[lower - _ONE] - above
            query.pair_worth[at + lower] = abs(at_upper - at_lower + between) / all_hits
    else:
        for lower in lowers:
            query.pair_worth[at + lower] = 1.0


@inline
def _padded(start: Any, stop: int) -> Any:
    """Return the range from `start` to `stop`, and as much further as makes a multiple of LANES."""
    return range(start, start + (unsigned(stop + LANES - 1) - start & ~unsigned(LANES - 1)))


@subroutine
def _list_pairs(
    query: _Query, size: int, first: int, ranking: Ranking, index: int, rules: Rules
) -> tuple[int, int]:
    """List the pairs of each rank from `first` on with all ranks below, until the batch is full.

    A pair's lead is the margin of its better row, less that of the other. Its worth is negative if
    the better row is the lower one. Both are 0 if the labels are equal.

    Return the first rank that is left for another batch, and the number of pairs.
    """
    rank, n_pairs, zero = first, 0, np.float32(0)
    while rank < min(size, rules.n_pairs) and n_pairs < _BATCH:
        upper, at = unsigned(rank), unsigned(n_pairs - rank - 1)
        margin, label, lowers = query.margin[upper], query.label[upper], _padded(upper + _ONE, size)
        _weigh_pairs(query, size, upper, lowers, ranking, index, rules.measure, at)
        for lower in lowers:
            other, worth = query.margin[lower], query.pair_worth[at + lower]
            in_order, is_pair = label > query.label[lower], label != query.label[lower]
            lead = margin - other if in_order else other - margin
            query.pair_lead[at + lower] = lead if is_pair else zero
            query.pair_worth[at + lower] = (worth if in_order else -worth) if is_pair else 0.0
        rank, n_pairs = rank + 1, n_pairs + size - rank - 1
    return rank, n_pairs


@inline
def _scaled_by_gap(lead: Any, worth: Any, scales: bool) -> Any:
    return worth / (np.float64(abs(lead)) + 0.01 if scales else 1.0)


@inline
def _derivatives(lead: Any, worth: Any, scales: bool) -> Any:
    """Return a pair's gradient, which has the sign of `worth`, and its hessian."""
    worth = _scaled_by_gap(lead, worth, scales)
    p = np.float64(scalar_sigmoid32(lead))
    return np.float32((1 - p) * worth), np.float32(max(p * (1 - p), 1e-16) * abs(worth) * 2)


@inline
def _half_loss(lead: Any, worth: Any) -> Any:
    return 0.5 * scalar_softplus(-np.float64(lead)) * abs(worth)


@subroutine
def _debias_batch(
    query: _Query, rows: Longs, first: int, stop: int, first_row: int, biases: Biases, scales: bool
) -> None:
    """Divide the worth of the pairs that `_list_pairs` listed for the ranks `first:stop`."""
    pair = 0
    for upper in range(first, stop):
        for lower in range(upper + 1, len(rows)):
            lead, worth = query.pair_lead[pair], query.pair_worth[pair]
            if worth != 0:
                better, worse = (upper, lower) if worth > 0 else (lower, upper)
                scaled = _scaled_by_gap(lead, worth, scales)
                divisor = debias(biases, first_row, rows[better], rows[worse], lead, scaled)
                query.pair_worth[pair] = worth / divisor
            pair += 1


@subroutine
def _add_top_pairs(
    query: _Query,
    rows: Longs,
    ranking: Ranking,
    index: int,
    rules: Rules,
    biases: Biases,
    scales: bool,
) -> float:
    """Return the sum of the pairs' absolute gradients."""
    size, first, pull = len(rows), 0, 0.0
    while first < min(size, rules.n_pairs):
        stop, n_pairs = _list_pairs(query, size, first, ranking, index, rules)
        if len(biases.costs):
            _debias_batch(query, rows, first, stop, ranking.start[index], biases, scales)
        for pair in range(unsigned(n_pairs)):
            lead, worth = query.pair_lead[pair], query.pair_worth[pair]
            query.pair_grad[pair], query.pair_hess[pair] = _derivatives(lead, worth, scales)
        pair = unsigned(0)
        for upper in range(unsigned(first), unsigned(stop)):
            upper_grad, upper_hess = query.grad[upper], query.hess[upper]
            for lower in range(upper + _ONE, unsigned(size)):
                grad, hess = query.pair_grad[pair], query.pair_hess[pair]
                upper_grad, upper_hess = upper_grad - grad, upper_hess + hess
                query.grad[lower] += grad
                query.hess[lower] += hess
                pull, pair = pull + np.float64(abs(grad)), pair + _ONE
            query.grad[upper], query.hess[upper] = upper_grad, upper_hess
        first = stop
    return 2 * pull


@subroutine
def _add_top_losses(query: _Query, size: int, ranking: Ranking, index: int, rules: Rules) -> None:
    first, halves = 0, query.pair_worth
    while first < min(size, rules.n_pairs):
        stop, n_pairs = _list_pairs(query, size, first, ranking, index, rules)
        for pair in range(unsigned(n_pairs)):
            halves[pair] = _half_loss(query.pair_lead[pair], halves[pair])
        pair = unsigned(0)
        for upper in range(unsigned(first), unsigned(stop)):
            upper_loss = query.loss[upper]
            for lower in range(upper + _ONE, unsigned(size)):
                query.loss[lower] += halves[pair]
                upper_loss, pair = upper_loss + halves[pair], pair + _ONE
            query.loss[upper] = upper_loss
        first = stop


@subroutine
def _add_sampled_pairs(
    query: _Query,
    rows: Longs,
    rank_of: Longs,
    ranking: Ranking,
    index: int,
    rules: Rules,
    biases: Biases,
    scales: bool,
    wants_loss: bool,
) -> float:
    """Pair each row with rows of other labels. Return the sum of the absolute gradients."""
    size, label, by_label = len(rows), ranking.label, ranking.ideal_order[ranking.start[index] :]
    # Draws are keyed by what the query holds and not by where it lies, so queries may be reordered.
    key, pull = rules.key, 0.0
    for i in range(size):
        key, rank_of[rows[i]] = combine(key, bits_of_float(label[by_label[i]])), i
    level_start = level_stop = 0  # The run of `by_label` that shares the label of row `i`.
    for i in range(size):
        if i == level_stop:
            level_start, level_stop = i, i + 1
            while level_stop < size and label[by_label[level_stop]] == label[by_label[i]]:
                level_stop += 1
        n_others = size - (level_stop - level_start)
        for draw in range(rules.n_pairs if n_others else 0):
            j = int(to_uniform(combine(combine(key, i), draw)) * n_others)
            j += level_stop - level_start if j >= level_start else 0
            one, other = unsigned(rank_of[by_label[i]]), unsigned(rank_of[by_label[j]])
            upper, lower = min(one, other), max(one, other)
            lowers = range(lower, lower + _ONE)
            _weigh_pairs(query, size, upper, lowers, ranking, index, rules.measure, unsigned(0))
            better, worse = (one, other) if i < j else (other, one)
            lead, worth = query.margin[better] - query.margin[worse], query.pair_worth[lower]
            if wants_loss:
                half = _half_loss(lead, worth)
                query.loss[better] += half
                query.loss[worse] += half
            else:
                if len(biases.costs):
                    scaled, first_row = _scaled_by_gap(lead, worth, scales), ranking.start[index]
                    worth /= debias(biases, first_row, rows[better], rows[worse], lead, scaled)
                grad, hess = _derivatives(lead, worth, scales)
                query.grad[better] -= grad
                query.grad[worse] += grad
                query.hess[better] += hess
                query.hess[worse] += hess
                pull += np.float64(grad)
    return 2 * pull
