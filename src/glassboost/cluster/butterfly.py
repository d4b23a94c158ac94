"""The `Collective` of a cluster, in which all workers do equal parts of every exchange.

The workers are divided into at most 8 groups, each of those again, and so on down to single
workers. At each level a worker has a partner in each of the other groups:

    level 0    [0 1 2] [3 4 5] [6 7 8]     4's partners are 1 and 7
    level 1            [3] [4] [5]         and then 3 and 5

To scatter, a worker goes down the levels, and hands each partner all that it holds for the
partner's group. To merge or gather, it goes up, and gets from each partner the result of that
group. Each level is one hop: there is one for up to 8 workers, two for 64 and three for 512.
"""

import functools
import zlib
from collections.abc import Callable, Sequence
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from glassboost.cluster.network import Address, Network
from glassboost.cluster.peers import Peers
from glassboost.foundation.arrays import Array, Longs
from glassboost.foundation.collective import Add, Merge, Reduction, Take, require_sound

# More groups would save hops, but each costs a message.
MOST_GROUPS = 8
# A larger array is reduced in shares, which takes twice the hops and far fewer bytes.
_SMALL_BYTES = 2**14
_COMBINE: dict[str, np.ufunc] = {"sum": np.add, "max": np.maximum, "min": np.minimum}


class Level(NamedTuple):
    """One level, as one worker sees it.

    partners : its partner in each other group, with that group
    clients : the workers whose partner it is. They are its partners if the groups are equal.
    """

    own_group: range
    partners: dict[int, range]
    clients: list[int]


def levels_of(rank: int, size: int) -> list[Level]:
    levels, own = [], range(size)
    while len(own) > 1:
        groups = _divided(own)
        own = next(group for group in groups if rank in group)
        place, others = rank - own.start, [group for group in groups if group != own]
        partners = {group[place % len(group)]: group for group in others}
        clients = [client for group in others for client in group[place :: len(own)]]
        levels.append(Level(own, partners, clients))
    return levels


def _divided(workers: range) -> list[range]:
    """Take the fewest levels, and then the fewest groups."""
    n_levels = next(n for n in count(1) if MOST_GROUPS**n >= len(workers))
    n_groups = next(n for n in count(2) if n**n_levels >= len(workers))
    edges = [len(workers) * index // n_groups for index in range(n_groups + 1)]
    return [workers[start:stop] for start, stop in pairwise(edges)]


class Butterfly:
    """One worker's place in a job. Share its `address`, call `join`, and finally `close`.

    n_hops : how often it has waited for its partners
    """

    rank = 0
    size = 1

    def __init__(self, network: Network) -> None:
        self._peers = Peers(network)
        self.address = self._peers.address
        self._levels: list[Level] = []
        self.n_hops = 0

    def join(self, rank: int, addresses: Sequence[Address]) -> None:
        self.rank, self.size = rank, len(addresses)
        self._levels = levels_of(rank, self.size)
        linked = {other for level in self._levels for other in (*level.partners, *level.clients)}
        self._peers.join(rank, addresses, linked)

    def close(self) -> None:
        """Leave the job, from any thread. The partners fail at their next exchange."""
        self._peers.close()

    def traffic(self) -> tuple[int, int]:
        """Return the bytes and the messages that this worker has sent."""
        return self._peers.traffic()

    def allreduce(self, array: Array, reduction: Reduction = "sum") -> Array:
        combine, subject = _COMBINE[reduction], f"{reduction}{array.dtype.str}{array.shape}"
        if array.nbytes <= _SMALL_BYTES or self.size <= 2:
            return self._merge(subject, array, functools.partial(functools.reduce, combine))
        cells = array.flatten()
        edges = [len(cells) * rank // self.size for rank in range(self.size + 1)]

        def share(ranks: range) -> Array:
            return cells[edges[ranks.start] : edges[ranks.stop]]

        def add(ranks: range, message: Array) -> None:
            own = share(ranks)
            combine(own, _like(own, message), out=own)

        self._scatter(subject, share, add)
        own = share(range(self.rank, self.rank + 1))
        return self._gather(subject, own)[1].reshape(array.shape)

    def allgather(self, array: Array) -> list[Array]:
        lengths, rows = self._gather("gather", array)
        return np.split(rows, np.cumsum(lengths)[:-1])

    def allmerge(self, array: Array, merge: Merge) -> Array:
        return self._merge(f"merge{array.dtype.str}{array.shape}", array, merge)

    def reduce_scatter(self, subject: str, take: Take, add: Add) -> None:
        def add_words(ranks: range, message: Array) -> None:
            require_sound(len(message) % 8 == 0)
            add(ranks, message.view(np.int64))

        self._scatter(f"scatter{subject}", take, add_words)

    def _scatter(
        self, subject: str, take: Callable[[range], Array], add: Callable[[range, Array], None]
    ) -> None:
        for level in self._levels:
            outgoing = {rank: _bytes_of(take(group)) for rank, group in level.partners.items()}
            for message in self._exchange(subject, outgoing, level.clients).values():
                add(level.own_group, message)

    def _merge(self, subject: str, array: Array, merge: Merge) -> Array:
        for level in reversed(self._levels):
            parts = self._of_groups(subject, level, _bytes_of(array))
            array = np.asarray(merge([_like(array, message) for _, message in parts]))
        return array

    def _gather(self, subject: str, array: Array) -> tuple[Longs, Array]:
        """Return each worker's count of rows, and all rows. A message is the same for a group."""
        subject += f"{array.dtype.str}{array.shape[1:]}"
        row_bytes = array.itemsize * int(np.prod(array.shape[1:]))
        message = np.concatenate([_bytes_of(np.array([len(array)], np.int64)), _bytes_of(array)])
        for level in reversed(self._levels):
            heads, bodies = [], []
            for group, part in self._of_groups(subject, level, message):
                heads.append(part[: 8 * len(group)])
                bodies.append(part[8 * len(group) :])
                require_sound(len(heads[-1]) == 8 * len(group))
                counts = heads[-1].view(np.int64).tolist()
                require_sound(min(counts) >= 0 and sum(counts) * row_bytes == len(bodies[-1]))
            message = np.concatenate(heads + bodies)
        lengths = message[: 8 * self.size].view(np.int64)
        shape = (int(lengths.sum()), *array.shape[1:])
        return lengths, np.ndarray(shape, array.dtype, message[8 * self.size :].data)

    def _of_groups(self, subject: str, level: Level, own: Array) -> list[tuple[range, Array]]:
        """Return each group of a level with its message, in the order of their ranks."""
        outgoing = dict.fromkeys(level.clients, own)
        received = self._exchange(subject, outgoing, list(level.partners))
        parts = [(level.partners[rank], message) for rank, message in received.items()]
        return sorted([*parts, (level.own_group, own)], key=lambda part: part[0].start)

    def _exchange(
        self, subject: str, outgoing: dict[int, Array], incoming: list[int]
    ) -> dict[int, Array]:
        """Workers with different subjects fail, and do not mix up data."""
        self.n_hops += 1
        return self._peers.exchange(zlib.crc32(subject.encode()), outgoing, incoming)


def _bytes_of(array: Array) -> Array:
    if array.dtype.hasobject:
        raise TypeError("Python objects cannot be sent to other workers.")
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _like(array: Array, message: Array) -> Array:
    require_sound(len(message) == array.nbytes)
    return message.view(array.dtype).reshape(array.shape)
