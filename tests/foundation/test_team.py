import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from glassboost.foundation import team as teams
from glassboost.foundation.intrinsics import atomic_add, atomic_read
from glassboost.foundation.team import Team, task_range, team_kernel
from glassboost.foundation.threads import run_tasks


@pytest.fixture(autouse=True)
def eight_cpus(monkeypatch):
    """So that teams have their full size on any machine."""
    monkeypatch.setattr(teams, "usable_cpus", lambda: 8)
    monkeypatch.setattr(teams, "_own", threading.local())


@team_kernel
def add_to_cells(task, seat, n_tasks, amount, cells, seated):
    """`seated` counts the tasks in each seat now, and the times that one found it taken."""
    atomic_add(seated[1], seat, atomic_add(seated[0], seat, 1))
    start, stop = task_range(task, n_tasks, len(cells))
    for i in range(start, stop):
        cells[i] += amount
    atomic_add(seated[0], seat, -1)


@team_kernel
def wait_for_all(task, seat, n_tasks, arrived, seats):
    atomic_add(arrived, 0, 1)
    for _ in range(10**11):
        if atomic_read(arrived, 0) == n_tasks:
            seats[task] = seat
            return


def add_many_times(size):
    team, cells, seated = Team(size), np.zeros(5000, np.int64), np.zeros((2, size), np.int64)
    for amount in range(1, 2001):
        n_tasks = 1 + amount % 23
        add_to_cells(team, n_tasks, n_tasks, amount, cells, seated)
        assert cells[0] == cells[-1] == amount * (amount + 1) // 2
    assert_array_equal(cells, 2000 * 2001 // 2)
    assert not seated.any()


@pytest.mark.parametrize("size", [1, 2, 7])
def test_each_task_has_run_once_on_return_and_no_two_shared_a_seat(size):
    add_many_times(size)


def test_teams_of_several_callers_keep_apart():
    with ThreadPoolExecutor(3) as callers:
        list(callers.map(add_many_times, [2, 3, 3]))


def test_tasks_really_run_at_once_also_after_the_helpers_were_called_away():
    wait_for_all(Team(1), 1, 1, np.zeros(1, np.int64), np.full(1, -1))  # None waits out a compile.
    for _ in range(3):
        seats = np.full(3, -1)
        time.sleep(0.2)  # Helpers who are about to leave would not be sent for.
        wait_for_all(Team(3), 3, 3, np.zeros(1, np.int64), seats)
        assert sorted(seats) == [0, 1, 2]
        assert run_tasks(str, 3, 3) == ["0", "1", "2"]


def test_an_idle_team_soon_uses_no_cpu():
    add_many_times(3)
    board, deadline = Team(3).board_for(0), time.monotonic() + 60
    while board[-2:].any() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not board[-2:].any()


def test_no_more_helpers_wait_than_there_are_cpus(monkeypatch):
    seats = []
    monkeypatch.setattr(teams.pool, "lend", lambda work, seat: seats.append(seat))
    add_many_times(50)  # The caller does it all, as no helper comes.
    assert seats == list(range(1, 8))
