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
# The handshake: a rank, and an HMAC that proves that the sender has the job's key.
_HANDSHAKE = struct.Struct("<I32s")
# A host that vanishes sends no reset. These probes notice it within 20 seconds.
_KEEPALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 5}
# Up to here, a copy that joins header and payload costs less than a second packet.
_SMALL_BYTES = 1 << 14
_MAX_PENDING = 64
_POLL_SECONDS = 0.1


class LinkError(Exception):
    """A peer disconnected or timed out. The real cause is usually an error on another worker."""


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
        """Connect to the `Server` at `address`. Each side proves to the other that it has `key`."""
        try:
            link = cls(socket.create_connection(address, min(timeout, 20)), peer, timeout)
        except OSError as error:
            raise LinkError(f"Cannot reach {peer} at {address[0]}:{address[1]}: {error}") from None
        try:
            with link._as_link_error():
                link._socket.sendall(_handshake(key, b"join", rank))
            welcome = link._read(_HANDSHAKE.size).tobytes()
            if not hmac.compare_digest(welcome, _handshake(key, b"welcome", rank)):
                raise LinkError(f"What listens at {address[0]}:{address[1]} is not {peer}.")
        except BaseException:
            link.close()
            raise
        return link

    def send(self, tag: int, payload: Array) -> None:
        """payload : uint8 (bytes,)"""
        header = _HEADER.pack(tag, len(payload))
        with self._as_link_error():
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
                f"The workers are out of step: {self._peer} sent an unexpected message. Check "
                "that callbacks make the same decisions on every worker, and that all workers "
                "have the same glassboost version."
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
        with self._as_link_error():
            while rest:
                if not (count := self._socket.recv_into(rest)):
                    raise ConnectionError("it closed the connection")
                rest = rest[count:]
        return payload

    @contextmanager
    def _as_link_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if isinstance(error, TimeoutError) and error.errno is None:
                raise LinkError(
                    f"Timed out: {self._peer} was silent for {self._timeout:g} seconds."
                ) from None
            raise LinkError(f"Lost {self._peer}: {error.strerror or error}.") from None


class Server:
    """Listens on a free port of `host`, and accepts only peers that have the job's `key`."""

    def __init__(self, host: str, key: bytes) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, 0), family=family, backlog=socket.SOMAXCONN)
        self._listener.setblocking(False)
        self._key, self._is_closed = key, False
        self.address: Address = (host, self._listener.getsockname()[1])

    def accept(self, ranks: Collection[int], timeout: float) -> dict[int, Link]:
        """Accept each of `ranks`, then close. No read blocks, so a bad client delays no other."""
        links: dict[int, Link] = {}
        pending: dict[socket.socket, bytes] = {}
        deadline = time.monotonic() + timeout
        try:
            while awaited := sorted(set(ranks) - links.keys()):
                if self._is_closed:
                    raise LinkError("The job was stopped.")
                if time.monotonic() > deadline:
                    raise LinkError(f"Timed out: worker {awaited[0]} took {timeout:g} s to join.")
                for connection in self._ready(pending):
                    rank = self._read_handshake(connection, pending, set(awaited) - links.keys())
                    if rank is not None:
                        links[rank] = Link(connection, f"worker {rank}", timeout)
                while len(pending) > _MAX_PENDING:
                    del pending[oldest := next(iter(pending))]
                    oldest.close()
        except BaseException:
            for link in links.values():
                link.close()
            raise
        finally:
            for connection in pending:
                connection.close()
            self.close()
        return links

    def close(self) -> None:
        self._is_closed = True
        self._listener.close()

    def _ready(self, pending: dict[socket.socket, bytes]) -> list[socket.socket]:
        """Accept one new connection, if there is one, and return those that have data to read."""
        with suppress(OSError, ValueError), selectors.DefaultSelector() as selector:
            for connection in (self._listener, *pending):
                selector.register(connection, selectors.EVENT_READ)
            ready = {key.fileobj for key, _ in selector.select(_POLL_SECONDS)}
            if self._listener in ready:
                client, _ = self._listener.accept()
                client.setblocking(False)
                pending[client] = b""
            return [connection for connection in pending if connection in ready]
        return []  # A client disconnected at once, or another thread closed the server.

    def _read_handshake(
        self, connection: socket.socket, pending: dict[socket.socket, bytes], awaited: set[int]
    ) -> int | None:
        """Read more of a handshake. Return the rank once it is valid, and disconnect if not."""
        with suppress(OSError):
            more = connection.recv(_HANDSHAKE.size - len(pending[connection]))
            handshake = pending[connection] = pending[connection] + more
            if more and len(handshake) < _HANDSHAKE.size:
                return None
            for rank in awaited:
                if hmac.compare_digest(handshake, _handshake(self._key, b"join", rank)):
                    connection.sendall(_handshake(self._key, b"welcome", rank))
                    del pending[connection]
                    return rank
        del pending[connection]
        connection.close()
        return None


def _handshake(key: bytes, word: bytes, rank: int) -> bytes:
    return _HANDSHAKE.pack(rank, hmac.digest(key, word + str(rank).encode(), "sha256"))
