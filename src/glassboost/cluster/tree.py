"""The `Collective` of a cluster: workers in a binary tree.

   0           Sums flow up to rank 0, and the total is broadcast back down. A worker has at
 1   2         most three neighbours, so what it sends for an allreduce does not grow with
3 4 5 6        the cluster.
"""

import zlib
from collections.abc import Sequence

import numpy as np

from glassboost.cluster.network import Address, Network
from glassboost.cluster.peers import Peers
from glassboost.foundation.arrays import Array
from glassboost.foundation.collective import Reduction

_COMBINE: dict[str, np.ufunc] = {"sum": np.add, "max": np.maximum, "min": np.minimum}


class TreeCollective:
    """One worker's place in a job. Share its `address`, call `join`, and finally `close`."""

    rank = 0
    size = 1

    def __init__(self, network: Network) -> None:
        self._peers = Peers(network)
        self.address = self._peers.address
        self._parents: list[int] = []
        self._children: list[int] = []

    def join(self, rank: int, addresses: Sequence[Address]) -> None:
        self.rank, self.size = rank, len(addresses)
        self._parents = [(rank - 1) // 2] if rank else []
        self._children = list(range(2 * rank + 1, min(2 * rank + 3, self.size)))
        self._peers.join(rank, addresses, self._parents + self._children)

    def close(self) -> None:
        """Leave the job, from any thread. The neighbours fail at their next exchange."""
        self._peers.close()

    def traffic(self) -> tuple[int, int]:
        """Return the bytes and the messages that this worker has sent."""
        return self._peers.traffic()

    def allreduce(self, array: Array, reduction: Reduction = "sum") -> Array:
        tag = self._tag(reduction, array.dtype, array.shape)
        total = array
        for received in self._peers.exchange(tag, {}, self._children).values():
            part = received.view(array.dtype).reshape(array.shape)
            total = _COMBINE[reduction](part, total, out=part)
        self._peers.exchange(tag, dict.fromkeys(self._parents, _bytes_of(total)), [])
        return self._broadcast(tag, _bytes_of(total)).view(array.dtype).reshape(array.shape)

    def allgather(self, array: Array) -> list[Array]:
        tag = self._tag("gather", array.dtype, array.shape[1:])
        lengths, parts = np.zeros(self.size, np.int64), [_bytes_of(array[:0])] * self.size
        lengths[self.rank], parts[self.rank] = len(array), _bytes_of(array)
        row_bytes = array.itemsize * int(np.prod(array.shape[1:]))

        def unpack(message: Array) -> tuple[Array, list[Array]]:
            counts = message[: lengths.nbytes].view(np.int64)
            return counts, np.split(message[lengths.nbytes :], np.cumsum(counts)[:-1] * row_bytes)

        for received in self._peers.exchange(tag, {}, self._children).values():
            counts, theirs = unpack(received)
            lengths += counts
            parts = [max(pair, key=len) for pair in zip(parts, theirs, strict=True)]
        message = np.concatenate([_bytes_of(lengths), *parts])
        self._peers.exchange(tag, dict.fromkeys(self._parents, message), [])
        return [
            np.frombuffer(part.data, array.dtype).reshape(count, *array.shape[1:])
            for count, part in zip(*unpack(self._broadcast(tag, message)), strict=True)
        ]

    def _broadcast(self, tag: int, payload: Array) -> Array:
        """Return rank 0's payload."""
        if self._parents:
            [payload] = self._peers.exchange(tag, {}, self._parents).values()
        self._peers.exchange(tag, dict.fromkeys(self._children, payload), [])
        return payload

    def _tag(self, operation: str, dtype: np.dtype, shape: tuple[int, ...]) -> int:
        """Identify an operation, so that workers in different ones fail and do not mix up data."""
        return zlib.crc32(f"{operation}{dtype.str}{shape}".encode())


def _bytes_of(array: Array) -> Array:
    if array.dtype.hasobject:
        raise TypeError("Python objects cannot be sent to other workers.")
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
