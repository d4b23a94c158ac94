"""Communication between workers. Training in one process is the case of a single worker."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, Protocol

import numpy as np

from glassboost.foundation.arrays import Array

Reduction = Literal["sum", "max", "min"]


class Collective(Protocol):
    """Every worker makes the same calls in the same order, and each gets the same answer."""

    rank: int
    size: int

    def allreduce(self, array: Array, reduction: Reduction = "sum") -> Array:
        """Combine equally shaped arrays, cell by cell. Sum only integers, for exact results."""

    def allgather(self, array: Array) -> list[Array]:
        """Return each worker's array, by rank. The first dimensions may differ."""


class SingleWorker:
    rank = 0
    size = 1

    def allreduce(self, array: Array, reduction: Reduction = "sum") -> Array:
        return array

    def allgather(self, array: Array) -> list[Array]:
        return [array]


ALONE: Collective = SingleWorker()
_joined: ContextVar[Collective] = ContextVar("collective", default=ALONE)


@contextmanager
def as_member_of(collective: Collective) -> Iterator[None]:
    """Let a user's objectives, metrics and callbacks in this thread ask which worker runs them."""
    token = _joined.set(collective)
    try:
        yield
    finally:
        _joined.reset(token)


def joined() -> Collective:
    """Return the job that this thread works in, or `ALONE`."""
    return _joined.get()


def allgather_bytes(content: bytes, collective: Collective) -> list[bytes]:
    return [part.tobytes() for part in collective.allgather(np.frombuffer(content, np.uint8))]
