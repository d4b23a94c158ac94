"""A collective of threads, to show that a result does not depend on how rows are shared out."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np


class ThreadWorker:
    def __init__(self, rank, board, barrier):
        self.rank, self.size = rank, len(board)
        self._board, self._barrier = board, barrier

    def allgather(self, array):
        self._board[self.rank] = np.array(array)
        self._barrier.wait()
        gathered = [part.copy() for part in self._board]
        self._barrier.wait()
        return gathered

    def allreduce(self, array, reduction="sum"):
        return getattr(np, reduction)(self.allgather(array), axis=0).astype(array.dtype)

    def allmerge(self, array, merge):
        return merge(self.allgather(array))

    def reduce_scatter(self, subject, take, add):
        others = [rank for rank in range(self.size) if rank != self.rank]
        self._board[self.rank] = {rank: np.array(take(range(rank, rank + 1))) for rank in others}
        self._barrier.wait()
        messages = [self._board[rank][self.rank] for rank in others]
        self._barrier.wait()
        for message in messages:
            add(range(self.rank, self.rank + 1), message)


def on_workers(n_workers, job):
    """Return `job(collective)` of each rank."""
    board, barrier = [None] * n_workers, threading.Barrier(n_workers, timeout=120)

    def run(rank):
        try:
            return job(ThreadWorker(rank, board, barrier))
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(n_workers) as pool:
        futures = [pool.submit(run, rank) for rank in range(n_workers)]
    causes = [f for f in futures if not isinstance(f.exception(), threading.BrokenBarrierError)]
    return [future.result() for future in causes or futures]
