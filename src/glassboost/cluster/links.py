"""Connections among the members of one job. They carry raw bytes, and nothing is unpickled.

No socket blocks. Whatever is done on one is a generator, which yields when it has to wait, and
one thread runs many of them side by side. So two peers can send each other large messages at once,
and TLS is never used by two threads.
"""

import selectors
import socket
import ssl
import struct
import threading
import time
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing, suppress
from typing import Any, TypeVar

import numpy as np

from glassboost.foundation.arrays import Array
from glassboost.foundation.errors import GlassboostError

T = TypeVar("T")
# Yields the event that it waits for: `selectors.EVENT_READ` or `selectors.EVENT_WRITE`.
Steps = Generator[int, None, T]

# How soon a thread that waits sees that another has closed its link, at the latest.
POLL_SECONDS = 0.1

# A frame's tag and its length in bytes.
_HEADER = struct.Struct("<IQ")
# A host that vanishes sends no reset. These probes notice it within 20 seconds.
_KEEPALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 5}
# Up to here, a copy that joins header and payload costs less than a second packet.
_SMALL_BYTES = 1 << 14
# Unlike epoll, poll costs no system calls to set up, and lets another thread close a socket.
Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class LinkError(Exception):
    """A peer disconnected or timed out. The real cause is usually an error on another worker."""


class Link:
    """Frames to and from one `peer`, who may be silent for `timeout` seconds.

    One thread uses a link, and any thread may close it.
    """

    def __init__(self, connection: socket.socket, peer: str, timeout: float) -> None:
        self._socket, self.peer, self.timeout = connection, peer, timeout
        self.descriptor = connection.fileno()
        self.n_bytes_sent = self.n_frames_sent = 0
        self.is_closed = False
        # Held for each call on the socket, so that `close` cannot free it in the middle of one.
        self._lock = threading.Lock()
        connection.setblocking(False)
        with suppress(OSError):  # Some systems refuse options once the peer has left.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in _KEEPALIVE.items():
                if hasattr(socket, option):
                    connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)

    def send(self, tag: int, payload: Array) -> None:
        """payload : uint8 (bytes,), contiguous"""
        exchange(tag, {self: payload}, [])

    def receive(self, tag: int) -> Array:
        """Return the next frame's payload, which must have been sent with this `tag`."""
        return exchange(tag, {}, [self])[self]

    def close(self) -> None:
        """End the link. Another thread that waits on it wakes with a `LinkError`."""
        with self._lock:
            self.is_closed = True
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            self._socket.close()

    def encrypting(self, context: ssl.SSLContext, called_host: str | None) -> Steps[None]:
        """Start TLS. The side that was called, and so has no `called_host`, is its server."""

        def wrap() -> None:
            self._socket = context.wrap_socket(
                self._socket,
                server_side=called_host is None,
                server_hostname=called_host if context.check_hostname else None,
                do_handshake_on_connect=False,
            )

        yield from self._retrying(selectors.EVENT_READ, wrap)
        assert isinstance(self._socket, ssl.SSLSocket)
        yield from self._retrying(selectors.EVENT_READ, self._socket.do_handshake)

    def writing(self, data: bytes | memoryview) -> Steps[None]:
        rest = memoryview(data)
        while rest:
            count = yield from self._retrying(selectors.EVENT_WRITE, self._socket.send, rest)
            rest = rest[count:]

    def reading(self, n_bytes: int) -> Steps[Array]:
        data = np.empty(n_bytes, np.uint8)
        rest = data.data
        while rest:
            count = yield from self._retrying(selectors.EVENT_READ, self._socket.recv_into, rest)
            if not count:
                raise LinkError(f"Lost {self.peer}: it closed the connection.")
            rest = rest[count:]
        return data

    def sending(self, tag: int, payload: Array) -> Steps[None]:
        header = _HEADER.pack(tag, len(payload))
        if len(payload) <= _SMALL_BYTES:
            yield from self.writing(header + payload.tobytes())
        else:
            yield from self.writing(header)
            yield from self.writing(payload.data)
        self.n_bytes_sent += len(header) + len(payload)
        self.n_frames_sent += 1

    def receiving(self, tag: int) -> Steps[Array]:
        sent_tag, n_bytes = _HEADER.unpack((yield from self.reading(_HEADER.size)).data)
        if sent_tag != tag:
            raise GlassboostError(
                f"The workers are out of step: {self.peer} sent an unexpected message. Check "
                "that callbacks make the same decisions on every worker, and that all workers "
                "have the same glassboost version."
            )
        return (yield from self.reading(n_bytes))

    def _retrying(self, event: int, call: Callable[..., T], *arguments: Any) -> Steps[T]:
        """Repeat a call on the socket until it does not have to wait. TLS names its own event."""
        while True:
            try:
                with self._lock:
                    if self.is_closed:
                        raise LinkError("The job was stopped.")
                    return call(*arguments)
            except BlockingIOError:
                awaited = event
            except ssl.SSLWantReadError:
                awaited = selectors.EVENT_READ
            except ssl.SSLWantWriteError:
                awaited = selectors.EVENT_WRITE
            except OSError as error:
                raise LinkError(f"Lost {self.peer}: {error.strerror or error}.") from error
            yield awaited


def exchange(
    tag: int, outgoing: Mapping[Link, Array], incoming: Iterable[Link]
) -> dict[Link, Array]:
    """Send each of `outgoing` its payload and receive one from each of `incoming`, all at once."""
    sending = [(link, link.sending(tag, payload)) for link, payload in outgoing.items()]
    receiving = {link: link.receiving(tag) for link in incoming}
    results = complete([*sending, *receiving.items()])
    return {link: results[steps] for link, steps in receiving.items()}


def complete(work: Iterable[tuple[Link, Steps[Any]]]) -> dict[Steps[Any], Any]:
    """Run all of `work` side by side, and return the result of each."""
    results: dict[Steps[Any], Any] = {}
    waiting: dict[Link, list[Steps[Any]]] = {}
    for link, steps in work:
        waiting.setdefault(link, []).append(steps)
    watched = dict.fromkeys(waiting, 0)
    with closing(Selector()) as selector:
        ready, last_heard = list(waiting), time.monotonic()
        while True:
            for link in ready:
                events = _advance(waiting[link], results)
                if events != watched[link]:
                    watch(selector, link, events)
                    watched[link] = events
                if not events:
                    del waiting[link]
            if not waiting:
                return results
            if ready:
                last_heard = time.monotonic()
            if not (ready := ready_links(selector)):
                _refuse_silence(list(waiting), time.monotonic() - last_heard)


def watch(selector: selectors.BaseSelector, link: Link, events: int) -> None:
    """Have `selector` wait for these `events` on `link`. With none, it forgets the link."""
    with suppress(KeyError):
        selector.unregister(link.descriptor)
    if events:
        selector.register(link.descriptor, events, link)


def ready_links(selector: selectors.BaseSelector) -> list[Any]:
    try:
        return [key.data for key, _ in selector.select(POLL_SECONDS)]
    except OSError:  # Where there is no poll: another thread has closed a socket.
        return []


def _advance(unfinished: list[Steps[Any]], results: dict[Steps[Any], Any]) -> int:
    """Run each of `unfinished` until it waits, or remove it. Return the events they wait for."""
    events = 0
    for steps in unfinished.copy():
        try:
            events |= next(steps)
        except StopIteration as end:
            results[steps] = end.value
            unfinished.remove(steps)
    return events


def _refuse_silence(links: list[Link], seconds: float) -> None:
    if any(link.is_closed for link in links):
        raise LinkError("The job was stopped.")
    if silent := [link for link in links if seconds > link.timeout]:
        names = " and ".join(link.peer for link in silent[:3])
        if len(silent) > 3:
            names += f" and {len(silent) - 3} more"
        verb = "was" if len(silent) == 1 else "were"
        raise LinkError(f"Timed out: {names} {verb} silent for {silent[0].timeout:g} seconds.")
