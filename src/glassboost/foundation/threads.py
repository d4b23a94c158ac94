"""The thread pool that runs kernels side by side.

Numba's own schedulers either abort when two Python threads use them or die after `fork`, and
they fix the thread count at start. Here the caller works too, and waits only for tasks that a
helper has already begun, so calls may nest and may come from many threads.
"""

import itertools
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np

from glassboost.foundation.cpus import default_threads, usable_cpus

Result = TypeVar("Result")


def thread_count(nthread: int | None) -> int:
    """Read XGBoost's `nthread`, where None, 0 and negative numbers mean the default."""
    if nthread is None or nthread <= 0:
        return default_threads()
    # Each thread has scratch arrays, so a stray large number would exhaust the memory.
    return nthread if nthread <= 64 else min(nthread, max(usable_cpus(), 64))


def run_tasks(task: Callable[[int], Result], n_tasks: int, n_threads: int) -> list[Result]:
    """Return `[task(0), task(1), ...]`, computed on up to `n_threads` threads."""
    n_helpers = min(n_threads, n_tasks) - 1
    if n_helpers <= 0:
        return [task(index) for index in range(n_tasks)]
    job = _Job(task, n_tasks)
    pool.offer(job, n_helpers)
    job.work()
    return job.wait()


def run_row_blocks(
    task: Callable[[int, int], Result], n_rows: int, n_threads: int, min_rows: int = 20_000
) -> list[Result]:
    """Run `task(start, stop)` on one block of rows a thread, in blocks of `min_rows` or more."""
    n_blocks = max(1, min(n_threads, n_rows // min_rows))
    return run_tasks(
        lambda i: task(n_rows * i // n_blocks, n_rows * (i + 1) // n_blocks), n_blocks, n_blocks
    )


class _Job:
    def __init__(self, task: Callable[[int], Any], n_tasks: int) -> None:
        self._task = task
        self._results: list[Any] = [None] * n_tasks
        self._error: BaseException | None = None
        self._begun = itertools.count()
        self._ended = itertools.count(1)
        self._running = threading.Lock()
        self._running.acquire()

    def work(self) -> None:
        while (index := next(self._begun)) < len(self._results):
            try:
                if self._error is None:
                    self._results[index] = self._task(index)
            except BaseException as error:
                self._error = self._error or error
            if next(self._ended) == len(self._results):
                self._running.release()

    def wait(self) -> list[Any]:
        self._running.acquire()
        if self._error is not None:
            raise self._error
        return self._results


class _Pool:
    def __init__(self) -> None:
        # Counts the jobs offered, for threads that wait in a kernel and cannot see the queue.
        self.calls = np.zeros(1, np.int64)
        self.reset()

    def reset(self) -> None:
        self._work: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._size = 0

    def offer(self, job: _Job, n_helpers: int) -> None:
        for _ in range(n_helpers):
            self.lend(job.work, n_helpers)
        self.calls[0] += 1

    def lend(self, work: Callable[[], None], least_size: int) -> None:
        while self._size < least_size:
            try:
                threading.Thread(target=self._serve, name="glassboost", daemon=True).start()
            except RuntimeError:  # From Python 3.12 on, no thread starts while the process exits.
                return
            self._size += 1
        self._work.put(work)

    def _serve(self) -> None:
        while True:
            self._work.get()()


pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.reset)  # Threads do not survive a fork.
