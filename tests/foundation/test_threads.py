import threading

import pytest

from glassboost.foundation.threads import run_row_blocks, run_tasks


def test_results_keep_their_order_and_calls_may_nest():
    def row(i):
        return run_tasks(lambda j: (i, j), 5, 3)

    assert run_tasks(row, 7, 4) == [[(i, j) for j in range(5)] for i in range(7)]


def test_tasks_really_run_at_once():
    barrier = threading.Barrier(3, timeout=30)
    assert sorted(run_tasks(lambda _: barrier.wait(), 3, 3)) == [0, 1, 2]


def test_an_error_reaches_the_caller_and_the_pool_goes_on():
    with pytest.raises(ZeroDivisionError):
        run_tasks(lambda i: 1 / (i - 3), 8, 2)
    assert run_tasks(str, 3, 2) == ["0", "1", "2"]


@pytest.mark.parametrize("n_rows", [0, 1, 10, 101])
def test_row_blocks_cover_each_row_once(n_rows):
    blocks = run_row_blocks(range, n_rows, 7, min_rows=3)
    assert [row for block in blocks for row in block] == list(range(n_rows))
