"""One step of coordinate descent: sum over a column, move its weight, and correct the gradients.

Each term is rounded to a whole number of some unit, so the sums have no order. The right unit
depends on the largest term, which is known only after the pass. So a step guesses the unit, and
sums again in the few cases where the guess was too fine or too coarse.
"""

from typing import Any, NamedTuple

import numpy as np

from glassboost.foundation.arrays import Doubles, Floats, Ints, Longs, Records
from glassboost.foundation.intrinsics import bits_of_double, double_of_bits, signed, unsigned
from glassboost.foundation.kernel import inline, kernel, subroutine
from glassboost.foundation.team import task_range, team_kernel
from glassboost.grow.linear.columns import Columns

# XGBoost leaves a weight alone if its column's hessian sum is below this.
LEAST_HESSIAN = float(np.float32(1e-5))
# The bits that the largest term of a sum must keep.
_FEWEST_BITS = 30
# Gradients may grow by this power of two within a round before a guess is too fine.
_ROOM = 2
# A tile's gradients are corrected and summed while they are in the first-level cache.
_TILE_ROWS = 1024
_MAGNITUDE = 2**63 - 1
_NOT_FINITE = 1025

# Where one output's sweep stands. An exponent e stands for terms below 2^e.
CURSOR = np.dtype(
    [
        ("place", "i8"),  # In `Sweep.order`.
        ("moved", "i8"),  # The column whose `step` the gradients do not show yet.
        ("step", "f8"),
        ("grad_exponent", "i8"),
        ("hess_exponent", "i8"),
        ("is_guessed", "i8"),  # Whether those two have been set for the column at `place`.
        ("row_grad_exponent", "i8"),  # Of the rows' own gradients, as the bias's step found it.
        ("row_hess_exponent", "i8"),
        ("has_overflowed", "i8"),
        ("padding", "i8", (7,)),  # Keeps two threads from writing to one line of the cache.
    ]
)


class Sweep(NamedTuple):
    """Steps for each output, on the columns in its row of `order` (outputs, steps).

    grad, hess : (outputs, rows). Steps correct `grad`.
    weights : (outputs, features + 1), changed in place
    changes, hess_sums : out, like `weights`: each column's latest change before `eta`, and its sum
    rates : eta, and the L1 and L2 penalties
    bits : how many bits a term may take, so that the sum of all rows fits an int64
    """

    order: Ints
    cursors: Records
    grad: Floats
    hess: Floats
    weights: Floats
    changes: Floats
    hess_sums: Floats
    rates: Doubles
    bits: int


@team_kernel
def sweep_alone(output: int, _seat: int, columns: Columns, sweep: Sweep) -> None:
    """Take all steps of one output, on one thread that has all rows."""
    while sweep.cursors[output].place < sweep.order.shape[1]:
        _guess_exponents(columns, sweep, output)
        _take_step(sweep, output, _tally(columns, sweep, output, 0, sweep.grad.shape[1]))


@team_kernel
def tally_rows(task: int, _seat: int, columns: Columns, sweep: Sweep, out: Longs) -> None:
    """out : (tasks, outputs, 4), what a share of the rows adds to each output's next step"""
    start, stop = task_range(task, len(out), sweep.grad.shape[1])
    for output in range(len(sweep.cursors)):
        if sweep.cursors[output].place < sweep.order.shape[1]:
            tally = _tally(columns, sweep, output, start, stop)
            for i in range(4):
                out[task, output, i] = tally[i]


@kernel
def take_steps(columns: Columns, sweep: Sweep, tallies: Longs) -> int:
    """Act on the tallies of all shares, if there are any. Count the outputs with steps left."""
    n_unfinished = 0
    for output in range(len(sweep.cursors)):
        if len(tallies) and sweep.cursors[output].place < sweep.order.shape[1]:
            grad = hess = top_grad = top_hess = 0
            for share in tallies[:, output]:
                grad, hess = _wrapping_sum(grad, share[0]), _wrapping_sum(hess, share[1])
                top_grad, top_hess = max(top_grad, share[2]), max(top_hess, share[3])
            _take_step(sweep, output, (grad, hess, top_grad, top_hess))
        if sweep.cursors[output].place < sweep.order.shape[1]:
            _guess_exponents(columns, sweep, output)
            n_unfinished += 1
    return n_unfinished


@inline
def _guess_exponents(columns: Columns, sweep: Sweep, output: int) -> None:
    cursor = sweep.cursors[output]
    if not cursor.is_guessed:
        largest = np.float64(columns.largest[sweep.order[output, cursor.place]])
        exponent = _exponent(bits_of_double(largest)) if largest else 0
        cursor.grad_exponent = cursor.row_grad_exponent + exponent + _ROOM
        cursor.hess_exponent = cursor.row_hess_exponent + 2 * exponent
        cursor.is_guessed = 1


@inline
def _take_step(sweep: Sweep, output: int, tally: tuple[int, int, int, int]) -> None:
    """Move the weight and go on to the next column, or else ask for sums in better units."""
    cursor, (grad, hess, top_grad, top_hess) = sweep.cursors[output], tally
    cursor.step = 0
    if max(_exponent(top_grad), _exponent(top_hess)) == _NOT_FINITE:
        cursor.has_overflowed, cursor.place = 1, sweep.order.shape[1]
        return
    grad_exponent = _fitting_exponent(cursor.grad_exponent, top_grad, sweep.bits)
    hess_exponent = _fitting_exponent(cursor.hess_exponent, top_hess, sweep.bits)
    if grad_exponent != cursor.grad_exponent or hess_exponent != cursor.hess_exponent:
        cursor.grad_exponent, cursor.hess_exponent = grad_exponent, hess_exponent
        return
    column, weights = sweep.order[output, cursor.place], sweep.weights[output]
    grad_sum = grad * _power_of_two(grad_exponent - sweep.bits)
    hess_sum = hess * _power_of_two(hess_exponent - sweep.bits)
    if column == len(weights) - 1:
        change = -grad_sum / hess_sum if hess_sum > 0 else 0.0
        cursor.row_grad_exponent = _exponent(top_grad) if top_grad else 0
        cursor.row_hess_exponent = _exponent(top_hess) if top_hess else 0
    else:
        change = _penalised_change(grad_sum, hess_sum, np.float64(weights[column]), sweep.rates)
    step = np.float32(sweep.rates[0] * change)
    weights[column] += step
    sweep.changes[output, column], sweep.hess_sums[output, column] = change, hess_sum
    cursor.moved, cursor.step = column, step
    cursor.place, cursor.is_guessed = cursor.place + 1, 0


@inline
def _penalised_change(grad: float, hess: float, weight: float, rates: Doubles) -> float:
    """Return the elastic net's Newton step. It takes a weight to 0 but never across."""
    if hess < LEAST_HESSIAN:
        return 0.0
    l1, l2 = rates[1], rates[2]
    grad, hess = grad + l2 * weight, hess + l2
    if weight - grad / hess >= 0:
        return max(-(grad + l1) / hess, -weight)
    return min(-(grad - l1) / hess, -weight)


@subroutine
def _tally(columns: Columns, sweep: Sweep, output: int, start: int, stop: int) -> Any:
    """On these rows, apply the latest step to the gradients, and sum over the next column.

    Return the two sums in their units, and the bits of the largest term of each.
    """
    cursor, grad, hess = sweep.cursors[output], sweep.grad[output], sweep.hess[output]
    column, moved, step = sweep.order[output, cursor.place], cursor.moved, np.float32(cursor.step)
    # Adding such a number leaves a term's nearest count of units in the low bits of the result.
    rounders = (
        1.5 * _power_of_two(cursor.grad_exponent - sweep.bits + 52),
        1.5 * _power_of_two(cursor.hess_exponent - sweep.bits + 52),
    )
    tally, values, rows = (0, 0, 0, 0), columns.values, columns.rows
    if len(rows):
        if step:
            first, last = _entries(columns, moved, start, stop, len(grad))
            for entry in range(unsigned(first), unsigned(last)):
                grad[rows[entry]] += hess[rows[entry]] * values[entry] * step
        first, last = _entries(columns, column, start, stop, len(grad))
        for entry in range(unsigned(first), unsigned(last)):
            tally = _with_row(tally, grad[rows[entry]], hess[rows[entry]], values[entry], rounders)
        return tally
    earlier, own = values[columns.starts[moved] :], values[columns.starts[column] :]
    for first in range(start, stop, _TILE_ROWS):
        last = min(first + _TILE_ROWS, stop)
        if step:
            for row in range(unsigned(first), unsigned(last)):
                grad[row] += hess[row] * earlier[row] * step
        for row in range(unsigned(first), unsigned(last)):
            tally = _with_row(tally, grad[row], hess[row], own[row], rounders)
    return tally


@inline
def _with_row(tally: Any, grad: Any, hess: Any, value: Any, rounders: Any) -> Any:
    wide = np.float64(value)
    grad_term, hess_term = np.float64(grad) * wide, np.float64(hess) * wide * wide
    return (
        _wrapping_sum(tally[0], _in_units(grad_term, rounders[0])),
        _wrapping_sum(tally[1], _in_units(hess_term, rounders[1])),
        max(tally[2], bits_of_double(grad_term) & _MAGNITUDE),
        max(tally[3], bits_of_double(hess_term) & _MAGNITUDE),
    )


@inline
def _entries(columns: Columns, column: int, start: int, stop: int, n_rows: int) -> tuple[int, int]:
    """Return where a sparse column has the rows from `start` to `stop`."""
    first, last = columns.starts[column], columns.starts[column + 1]
    if stop - start == n_rows:
        return first, last
    return _first_from(columns, first, last, start), _first_from(columns, first, last, stop)


@inline
def _first_from(columns: Columns, low: int, high: int, row: int) -> int:
    while low < high:
        middle = (low + high) // 2
        if columns.rows[middle] < row:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def _fitting_exponent(guess: int, largest_bits: int, bits: int) -> int:
    exponent = _exponent(largest_bits)
    is_fine = largest_bits == 0 or guess - max(bits - _FEWEST_BITS, 0) <= exponent <= guess
    return guess if is_fine else exponent


@inline
def _in_units(term: float, rounder: float) -> Any:
    return unsigned(bits_of_double(term + rounder)) - unsigned(bits_of_double(rounder))


@inline
def _wrapping_sum(a: Any, b: Any) -> Any:
    """Sums in too fine a unit overflow, and are then discarded."""
    return signed(unsigned(a) + unsigned(b))


@inline
def _exponent(magnitude_bits: int) -> int:
    return (magnitude_bits >> 52) - 1022


@inline
def _power_of_two(exponent: int) -> float:
    return double_of_bits((exponent + 1023) << 52)
