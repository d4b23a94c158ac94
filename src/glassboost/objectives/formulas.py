"""Decorators that turn a formula for one row into a vectorised loop on the team's threads.

A formula is compiled as an `@inline` helper is. Numba widens a float32 to float64 when it meets a
Python number, so a float32 formula takes its numbers from here or wraps them in `np.float32`.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from glassboost.foundation.arrays import Doubles, Floats
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import inline
from glassboost.foundation.team import Team, task_range, team_kernel

Formula = Callable[..., Any]
# Takes a `Team`, and then the arrays and constants of the loop that it was made from.
Loop = Callable[..., None]

ZERO, ONE, TWO, THREE = np.arange(4, dtype=np.float32)

# A task of fewer cells is over before another thread has taken it.
CELLS_A_TASK = 8192

# What a kernel gets for unweighted rows, in place of an array of ones to read.
NO_WEIGHT = np.empty(0, np.float32)


def kernel_weight(weight: Floats | None) -> Floats:
    return NO_WEIGHT if weight is None else weight


@inline
def weight_at(weight: Floats, row: int) -> Any:
    # LLVM lifts this test out of the loop, and vectorises both sides.
    return weight[row] if len(weight) else ONE


def pair_formula(formula: Formula) -> Loop:
    """`formula(margin, label, weight, constant) -> (gradient, hessian)`, all float32."""
    return _with_formula(_write_pairs, formula)


def loss_formula(formula: Formula) -> Loop:
    """`formula(margin, label, constant) -> unweighted loss`, all float64."""
    return _with_formula(_write_losses, formula)


def metric_formula(formula: Formula) -> Loop:
    """`formula(prediction, label, constant) -> unweighted term`, from float32 values."""
    return _with_formula(_write_terms, formula)


def link_formula(formula: Formula) -> Loop:
    """`formula(margin) -> prediction`, both float32."""
    return _with_formula(_write_predictions, formula)


_formula: Any = None  # Each formula has a copy of its loop, which sees its own.


def _with_formula(loop: Loop, formula: Formula) -> Loop:
    task = FunctionType(loop.__code__, globals() | {"_formula": inline(formula)})
    task.__name__ = task.__qualname__ = formula.__qualname__
    run_tasks = team_kernel(task)

    def run(team: Team, cells: Floats, *others: Any) -> None:
        n_tasks = team.n_tasks(len(cells), CELLS_A_TASK, 2)
        run_tasks(team, n_tasks, n_tasks, cells, *others)

    return run


def _write_pairs(
    task: int,
    _seat: int,
    n_tasks: int,
    margin: Floats,
    label: Floats,
    weight: Floats,
    constant: float,
    out: Floats,
) -> None:
    """`out` is flat, with each row's gradient and hessian side by side."""
    start, stop = task_range(task, n_tasks, len(margin))
    for row in range(unsigned(start), unsigned(stop)):
        grad, hess = _formula(margin[row], label[row], weight_at(weight, row), np.float32(constant))
        out[row + row], out[row + row + unsigned(1)] = grad, hess


def _write_losses(
    task: int,
    _seat: int,
    n_tasks: int,
    margin: Floats,
    label: Floats,
    weight: Floats,
    constant: float,
    out: Doubles,
) -> None:
    start, stop = task_range(task, n_tasks, len(margin))
    wide_constant = np.float64(np.float32(constant))
    for row in range(unsigned(start), unsigned(stop)):
        loss = _formula(np.float64(margin[row]), np.float64(label[row]), wide_constant)
        out[row] = loss * weight_at(weight, row)


def _write_terms(
    task: int,
    _seat: int,
    n_tasks: int,
    prediction: Floats,
    label: Floats,
    weight: Floats,
    constant: float,
    by_cell: Floats,
    out: Doubles,
) -> None:
    """All arrays are flat. Unless `by_cell` is empty, it multiplies each cell's `constant`."""
    start, stop = task_range(task, n_tasks, len(prediction))
    for cell in range(unsigned(start), unsigned(stop)):
        own_constant = np.float32(constant) * weight_at(by_cell, cell)
        term = _formula(prediction[cell], label[cell], own_constant)
        out[cell] = weighted_term(term, weight_at(weight, cell))


@inline
def weighted_term(term: Any, weight: Any) -> Any:
    """A row of weight 0 counts for nothing, even where its term is infinite."""
    return np.float64(term) * weight if weight != 0 else 0.0


def _write_predictions(task: int, _seat: int, n_tasks: int, margin: Floats, out: Floats) -> None:
    start, stop = task_range(task, n_tasks, len(margin))
    for cell in range(unsigned(start), unsigned(stop)):
        out[cell] = _formula(margin[cell])
