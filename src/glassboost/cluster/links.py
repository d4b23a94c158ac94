"""TCP connections among the members of one job. They carry raw bytes, and nothing is unpickled."""

import hmac
import secrets
import selectors
import socket
import struct
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from glassboost.foundation.arrays import Array
from glassboost.foundation.errors import GlassboostError

Address = tuple[str, int]

# A frame's tag and its length in bytes.
_HEADER = struct.Struct("<IQ")
# A rank, and the proof that its sender has the job's key.
_GREETING = struct.Struct("<I32s")
# A host that vanishes sends no reset. These probes notice it within 20 seconds.
_KEEPALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 5}
# Up to here, a copy that joins header and payload costs less than a second packet.
_SMALL_BYTES = 1 << 14
_MOST_UNPROVEN = 64
_POLL_SECONDS = 0.1


class LinkError(Exception):
    """Another member has gone or is silent. That is usually the echo of a fault elsewhere."""


def new_key() -> bytes:
    return secrets.token_bytes(32)


class Link:
    """Frames to and from one `peer`. No wait lasts longer than `timeout` seconds."""

    def __init__(self, connection: socket.socket, peer: str, timeout: float) -> None:
        self._socket, self._peer, self._timeout = connection, peer, timeout
        self.n_bytes_sent = self.n_frames_sent = 0
        connection.settimeout(timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEPALIVE.items():
            if hasattr(socket, option):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)

    @classmethod
    def to(cls, address: Address, peer: str, key: bytes, rank: int, timeout: float) -> "Link":
        """Enter the `Door` at `address`. Each side proves to the other that it has `key`."""
        try:
            link = cls(socket.create_connection(address, min(timeout, 20)), peer, timeout)
        except OSError as error:
            raise LinkError(f"Cannot reach {peer} at {address[0]}:{address[1]}: {error}") from None
        try:
            with link._explaining():
                link._socket.sendall(_greeting(key, b"join", rank))
            welcome = link._read(_GREETING.size).tobytes()
            if not hmac.compare_digest(welcome, _greeting(key, b"welcome", rank)):
                raise LinkError(f"What listens at {address[0]}:{address[1]} is not {peer}.")
        except BaseException:
            link.close()
            raise
        return link

    def send(self, tag: int, payload: Array) -> None:
        """payload : uint8 (bytes,)"""
        header = _HEADER.pack(tag, len(payload))
        with self._explaining():
            if len(payload) <= _SMALL_BYTES:
                self._socket.sendall(header + payload.tobytes())
            else:
                self._socket.sendall(header)
                self._socket.sendall(payload.data)
        self.n_bytes_sent += len(header) + len(payload)
        self.n_frames_sent += 1

    def receive(self, tag: int) -> Array:
        """Return the next frame's payload, which must have been sent with this `tag`."""
        sent_tag, n_bytes = _HEADER.unpack(self._read(_HEADER.size).data)
        if sent_tag != tag:
            raise GlassboostError(
                f"The workers are out of step: {self._peer} is at another exchange. Callbacks "
                "must decide alike on every worker, and all need the same glassboost version."
            )
        return self._read(n_bytes)

    def close(self) -> None:
        """End the link. Another thread that waits on it wakes with a `LinkError`."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _read(self, n_bytes: int) -> Array:
        payload = np.empty(n_bytes, np.uint8)
        rest = payload.data
        with self._explaining():
            while rest:
                if not (count := self._socket.recv_into(rest)):
                    raise ConnectionError("it closed the connection")
                rest = rest[count:]
        return payload

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if isinstance(error, TimeoutError) and error.errno is None:
                raise LinkError(
                    f"Timed out: {self._peer} was silent for {self._timeout:g} seconds."
                ) from None
            raise LinkError(f"Lost {self._peer}: {error.strerror or error}.") from None


class Door:
    """Listens on a free port of `host`, for those who have the job's `key`."""

    def __init__(self, host: str, key: bytes) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, 0), family=family, backlog=socket.SOMAXCONN)
        self._listener.setblocking(False)
        self._key, self._is_closed = key, False
        self.address: Address = (host, self._listener.getsockname()[1])

    def admit(self, ranks: Collection[int], timeout: float) -> dict[int, Link]:
        """Wait for each of `ranks`, and close. No read blocks, so a stranger delays nobody."""
        links: dict[int, Link] = {}
        heard: dict[socket.socket, bytes] = {}
        deadline = time.monotonic() + timeout
        try:
            while awaited := sorted(set(ranks) - links.keys()):
                if self._is_closed:
                    raise LinkError("The job was stopped.")
                if time.monotonic() > deadline:
                    raise LinkError(f"Timed out: worker {awaited[0]} took {timeout:g} s to join.")
                for connection in self._ready(heard):
                    rank = self._listen_to(connection, heard, set(awaited) - links.keys())
                    if rank is not None:
                        links[rank] = Link(connection, f"worker {rank}", timeout)
                while len(heard) > _MOST_UNPROVEN:
                    del heard[oldest := next(iter(heard))]
                    oldest.close()
        except BaseException:
            for link in links.values():
                link.close()
            raise
        finally:
            for stranger in heard:
                stranger.close()
            self.close()
        return links

    def close(self) -> None:
        self._is_closed = True
        self._listener.close()

    def _ready(self, heard: dict[socket.socket, bytes]) -> list[socket.socket]:
        """Take in one new caller, if any, and return those who have something to say."""
        with suppress(OSError, ValueError), selectors.DefaultSelector() as selector:
            for connection in (self._listener, *heard):
                selector.register(connection, selectors.EVENT_READ)
            ready = {key.fileobj for key, _ in selector.select(_POLL_SECONDS)}
            if self._listener in ready:
                caller, _ = self._listener.accept()
                caller.setblocking(False)
                heard[caller] = b""
            return [connection for connection in heard if connection in ready]
        return []  # A caller hung up at once, or another thread has closed the door.

    def _listen_to(
        self, connection: socket.socket, heard: dict[socket.socket, bytes], awaited: set[int]
    ) -> int | None:
        """Return the caller's rank once it is proven. A caller who fails is hung up on."""
        with suppress(OSError):
            more = connection.recv(_GREETING.size - len(heard[connection]))
            greeting = heard[connection] = heard[connection] + more
            if more and len(greeting) < _GREETING.size:
                return None
            for rank in awaited:
                if hmac.compare_digest(greeting, _greeting(self._key, b"join", rank)):
                    connection.sendall(_greeting(self._key, b"welcome", rank))
                    del heard[connection]
                    return rank
        del heard[connection]
        connection.close()
        return None


def _greeting(key: bytes, word: bytes, rank: int) -> bytes:
    return _GREETING.pack(rank, hmac.digest(key, word + str(rank).encode(), "sha256"))
