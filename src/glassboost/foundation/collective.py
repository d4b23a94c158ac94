"""Communication between workers. Training in one process is the case of a single worker."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, Protocol

import numpy as np

from glassboost.foundation.arrays import Array, Longs
from glassboost.foundation.errors import GlassboostError

Reduction = Literal["sum", "max", "min"]
Merge = Callable[[list[Array]], Array]
Take = Callable[[range], Longs]
Add = Callable[[range, Longs], None]


class Collective(Protocol):
    """Every worker makes the same calls in the same order, and each gets the same answer."""

    rank: int
    size: int

    def allreduce(self, array: Array, reduction: Reduction = "sum") -> Array:
        """Combine equally shaped arrays, cell by cell. Sum only integers, for exact results."""

    def allgather(self, array: Array) -> list[Array]:
        """Return each worker's array, by rank. The first dimensions may differ."""

    def allmerge(self, array: Array, merge: Merge) -> Array:
        """Combine equally shaped arrays with an associative function.

        merge : is given the results of consecutive ranks, in order, and returns one of that shape
        """

    def reduce_scatter(self, subject: str, take: Take, add: Add) -> None:
        """Bring what every worker holds for a rank to that rank. It may be added up on the way.

        subject : names the exchange, so that workers in different ones fail
        take : returns all that this worker holds for some other ranks. It is asked once for each.
        add : is given what another worker took for some ranks, among which is this worker's
        """


class SingleWorker:
    rank = 0
    size = 1

    def allreduce(self, array: Array, reduction: Reduction = "sum") -> Array:
        return array

    def allgather(self, array: Array) -> list[Array]:
        return [array]

    def allmerge(self, array: Array, merge: Merge) -> Array:
        return array

    def reduce_scatter(self, subject: str, take: Take, add: Add) -> None:
        pass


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


def all_to_all(subject: str, parts: list[Longs], collective: Collective) -> list[Longs]:
    """Send `parts[rank]` to each rank. Return the parts for this one, in no particular order."""
    held = [[part] for part in parts]

    def take(ranks: range) -> Longs:
        taken = [(rank, part) for rank in ranks for part in held[rank]]
        held[ranks.start : ranks.stop] = [[] for _ in ranks]
        index = [len(taken), *(number for rank, part in taken for number in (rank, len(part)))]
        return np.concatenate([index, *(part for _, part in taken)], dtype=np.int64)

    def add(ranks: range, message: Longs) -> None:
        require_sound(len(message) > 0 and 0 <= 2 * int(message[0]) < len(message))
        start = 1 + 2 * int(message[0])
        for rank, length in message[1:start].reshape(-1, 2).tolist():
            require_sound(rank in ranks and 0 <= length <= len(message) - start)
            part = message[start : start + length]
            # A view would keep the other ranks' parts in memory.
            held[rank].append(part.copy() if len(ranks) > 1 else part)
            start += length

    collective.reduce_scatter(subject, take, add)
    return held[collective.rank]


def require_sound(is_sound: bool | np.bool_) -> None:
    """Refuse a message from another worker, before a kernel indexes by it."""
    if not is_sound:
        raise GlassboostError(
            "Another worker sent a malformed message. Check that all workers have the same "
            "glassboost version."
        )
