"""Communication between workers. Training in one process is the case of a single worker."""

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


def allgather_bytes(content: bytes, collective: Collective) -> list[bytes]:
    return [part.tobytes() for part in collective.allgather(np.frombuffer(content, np.uint8))]
