"""Threads that share a kernel's tasks with no Python in between.

Handing a task to the pool takes the GIL and two wake-ups, about 100 microseconds, and a tree has
hundreds of steps that last hardly longer. So while a tree grows, some of the pool's threads wait
in machine code and watch a *board*. The caller posts there the address of a function and of its
arguments, and all take tasks until none is left. The caller waits only for tasks that were taken,
so a helper that is late or busy costs time and nothing else.
"""

import functools
import os
import sys
import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

import numpy as np
from numba import types

from glassboost.foundation.arrays import Longs
from glassboost.foundation.intrinsics import (
    atomic_add,
    atomic_read,
    atomic_write,
    call_task,
    task_addresses,
)
from glassboost.foundation.kernel import cached_kernel, inline, kernel, subroutine
from glassboost.foundation.structs import Hook, call
from glassboost.foundation.threads import pool, usable_cpus

# The board's cells. From _SEATS on, each says whether a helper has that seat. The caller's is 0.
_FUNCTION, _ARGUMENTS, _UNTAKEN, _FIRST, _LAST, _UNFINISHED, _SEATS = range(7)
# A few milliseconds: longer than the Python between two steps of a tree.
_IDLE_TURNS = 1_000
# Giving way takes most of a microsecond, which is a large part of a small tree's step.
_LOOKS_A_TURN = 5_000
_NO_BOARD = np.zeros(_SEATS, np.int64)

# Waiting this way costs nothing when other threads need the CPU.
_give_way = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)

# A board serves one caller, whose teams share it so that they share its helpers.
_own = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: vars(_own).clear())


class Team:
    """Up to `size` threads, the caller included, and no more than there are CPUs."""

    def __init__(self, size: int) -> None:
        self.size = size

    def n_tasks(self, cost: int, least: int, per_thread: int = 8) -> int:
        """Cut work into tasks of `least` cost or more. Several a thread even out their speeds."""
        return max(1, min(cost // least, self.size * per_thread if self.size > 1 else 1))

    def board_for(self, n_tasks: int) -> Longs:
        """Return the calling thread's board, after sending for the helpers that it lacks."""
        if getattr(_own, "size", None) != self.size:
            pool.calls[0] += 1  # Frees those who watch the old board.
            # More would only take CPUs from those who have tasks.
            board = np.zeros(_SEATS + min(self.size, usable_cpus()), np.int64)
            if len(board) > _SEATS + 1:
                # Were a helper to load this, a `fork` could catch it with the compiler's lock.
                _serve(board, 1, pool.calls, -1)
            _own.board, _own.size = board, self.size
        board = _own.board
        for seat in range(1, min(n_tasks, len(board) - _SEATS)):
            if not board[_SEATS + seat]:
                board[_SEATS + seat] = 1
                pool.lend(functools.partial(_serve, board, seat, pool.calls, pool.calls[0]), seat)
        return board


def team_kernel(task: Callable[..., None]) -> Callable[..., None]:
    """Turn `task(index, seat, *arguments)` into `run(team, n_tasks, *arguments)`.

    `task` is compiled as a kernel is. Tasks that run at the same time have different seats, below
    the team's size, by which they find scratch arrays of their own.
    """
    names = globals() | {"_addresses": task_addresses(subroutine(task))}
    launch = cached_kernel(FunctionType(_launch.__code__, names), cast(FunctionType, task))

    @functools.wraps(task)
    def run(team: Team, n_tasks: int, *arguments: Any) -> None:
        launch(_NO_BOARD if n_tasks == 1 else team.board_for(n_tasks), n_tasks, *arguments)

    return run


@inline
def count_tasks(n_threads: int, cost: int, least: int, per_thread: int) -> int:
    """Do what `Team.n_tasks` does."""
    return max(1, min(cost // least, n_threads * per_thread if n_threads > 1 else 1))


@inline
def task_range(task: int, n_tasks: int, length: int) -> tuple[int, int]:
    """Return the start and stop of one task's share of `length` things."""
    return length * task // n_tasks, length * (task + 1) // n_tasks


_addresses: Any = None  # Each team kernel has a copy of `_launch`, which sees its own.


def _launch(board: Longs, n_tasks: int, *arguments: Any) -> None:
    function, packed = _addresses(arguments)
    if n_tasks == 1:  # A helper that took it would only make the caller wait.
        call_task(function, packed, 0, 0)
    else:
        _post(board, function, packed, n_tasks)


@inline
def share_out(board: Longs, task: Hook, n_tasks: int) -> None:
    """From compiled code, run the step `task(struct, index, seat)` for each index."""
    if n_tasks == 1:
        call(task, 0, 0)
    else:
        _post(board, task.function, task.target, n_tasks)


@inline
def _post(board: Longs, function: int, arguments: int, n_tasks: int) -> None:
    board[_FUNCTION], board[_ARGUMENTS] = function, arguments
    board[_FIRST], board[_LAST], board[_UNFINISHED] = 0, n_tasks - 1, n_tasks
    atomic_write(board, _UNTAKEN, n_tasks)
    while _take_task(board, 0):
        pass
    unfinished = atomic_read(board, _UNFINISHED)
    while unfinished:
        _wait(board, unfinished)
        unfinished = atomic_read(board, _UNFINISHED)


@inline
def _wait(board: Longs, unfinished: int) -> None:
    """Watch the board for some microseconds, and give way if it has not changed."""
    for _ in range(_LOOKS_A_TURN):
        if atomic_read(board, _UNTAKEN) > 0 or atomic_read(board, _UNFINISHED) != unfinished:
            return
    _give_way()


@inline
def _take_task(board: Longs, seat: int) -> bool:
    if atomic_read(board, _UNTAKEN) <= 0 or atomic_add(board, _UNTAKEN, -1) <= 0:
        return False
    # From opposite ends, so that a thread tends to meet the rows that its cache holds.
    index = atomic_add(board, _LAST, -1) if seat & 1 else atomic_add(board, _FIRST, 1)
    call_task(board[_FUNCTION], board[_ARGUMENTS], index, seat)
    atomic_add(board, _UNFINISHED, -1)
    return True


@kernel
def _serve(board: Longs, seat: int, calls: Longs, calls_before: int) -> None:
    """Take tasks until they stop coming, or the pool is called to other work."""
    idle_turns = 0
    while idle_turns < _IDLE_TURNS and atomic_read(calls, 0) == calls_before:
        if _take_task(board, seat):
            idle_turns = 0
        else:
            unfinished = atomic_read(board, _UNFINISHED)
            idle_turns += not unfinished  # More will follow a long task.
            _wait(board, unfinished)
    atomic_write(board, _SEATS + seat, 0)
