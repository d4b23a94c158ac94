"""How the members of a job connect: TLS if the job has it, then a proof of the job's key."""

import hmac
import selectors
import socket
import ssl
import struct
import threading
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing, suppress

from glassboost.cluster.links import (
    Link,
    LinkError,
    Selector,
    Steps,
    complete,
    exchange,
    ready_links,
    watch,
)
from glassboost.cluster.network import PORT_VARIABLE, Address, Network, spelled
from glassboost.foundation.arrays import Array
from glassboost.foundation.errors import GlassboostError

# The handshake: the caller's rank, and an HMAC that proves that the sender has the job's key.
_HANDSHAKE = struct.Struct("<I32s")
# How many connections may be in their handshake, besides those that are awaited.
_MAX_STRANGERS = 128
# A firewall that drops packets sends no refusal.
_CONNECT_SECONDS = 16.0


class UnreachableError(LinkError):
    """A connection could not be made, or what answered is not the peer."""


class Peers:
    """One worker's links to the others. Share its `address`, call `join`, and finally `close`."""

    def __init__(self, network: Network) -> None:
        self._network, self._server = network, Server(network)
        self.address = self._server.address
        self._links: dict[int, Link] = {}
        self._is_closed = False

    def join(
        self, rank: int, addresses: Sequence[Address], neighbours: Iterable[int] | None = None
    ) -> None:
        """Link to each of `neighbours`, who must name this `rank` too. By default they are all."""
        _refuse_shared_address(addresses)
        others = sorted(set(range(len(addresses)) if neighbours is None else neighbours))
        for other in (other for other in others if other < rank):
            link = _dial(addresses[other], f"worker {other}", self._network)
            self._keep({other: link})
            _introduce(link, addresses[other], self._network, rank)
        callers = [other for other in others if other > rank]
        self._keep(self._server.accept(callers, f"worker {rank}"))

    def exchange(
        self, tag: int, outgoing: Mapping[int, Array], incoming: Iterable[int]
    ) -> dict[int, Array]:
        """Send each rank of `outgoing` its payload, and receive one from each rank of `incoming`.

        All travel at once, whatever their sizes. A payload is uint8 (bytes,), and contiguous.
        """
        if self._is_closed:
            raise LinkError("The job was stopped.")
        senders = {rank: self._links[rank] for rank in incoming}
        payloads = {self._links[rank]: payload for rank, payload in outgoing.items()}
        received = exchange(tag, payloads, senders.values())
        return {rank: received[link] for rank, link in senders.items()}

    def traffic(self) -> tuple[int, int]:
        """Return the bytes and the messages that this worker has sent."""
        links = self._links.values()
        return sum(link.n_bytes_sent for link in links), sum(link.n_frames_sent for link in links)

    def close(self) -> None:
        """Leave the job, from any thread. The others fail at their next exchange with this one."""
        self._is_closed = True
        self._server.close()
        for link in self._links.values():
            link.close()

    def _keep(self, links: dict[int, Link]) -> None:
        self._links = self._links | links  # A new dict, as `close` may be reading the old one.
        if self._is_closed:
            self.close()
            raise LinkError("The job was stopped.")


def connect(address: Address, peer: str, network: Network, rank: int) -> Link:
    """Connect to the `Server` at `address`, which accepts under the name `peer`."""
    link = _dial(address, peer, network)
    _introduce(link, address, network, rank)
    return link


class Server:
    """Listens where `network` says, and accepts only callers that belong to its job."""

    def __init__(self, network: Network) -> None:
        self._network, self._listener = network, network.listen()
        self._listener.setblocking(False)
        self._descriptor, self._is_closed = self._listener.fileno(), False
        self._lock = threading.Lock()
        port = self._listener.getsockname()[1]
        self.address: Address = (network.contact_host or network.host, port)

    def accept(self, ranks: Collection[int], name: str) -> dict[int, Link]:
        """Accept each of `ranks`, then close. Nothing blocks, so a bad client delays no other.

        name : what the callers take this server for. One that wants another is refused.
        """
        timeout = self._network.timeout
        deadline = time.monotonic() + timeout
        with closing(self), closing(_Handshakes(self._network, name, ranks)) as handshakes:
            handshakes.selector.register(self._descriptor, selectors.EVENT_READ)
            while awaited := sorted(handshakes.awaited):
                if self._is_closed:
                    raise LinkError("The job was stopped.")
                if time.monotonic() > deadline:
                    raise LinkError(f"Timed out: worker {awaited[0]} took {timeout:g} s to join.")
                ready = ready_links(handshakes.selector)
                for link in filter(None, ready):
                    handshakes.advance(link)
                if None in ready:
                    with suppress(OSError), self._lock:  # The caller may have left already.
                        handshakes.begin(self._listener.accept()[0])
        return handshakes.joined

    def close(self) -> None:
        """Stop listening, from any thread. The port is free at once."""
        with self._lock:
            self._is_closed = True
            with suppress(OSError):  # Else it listens for as long as another thread polls it.
                self._listener.shutdown(socket.SHUT_RDWR)
            self._listener.close()


class _Handshakes:
    """The connections that a `Server` has taken, until each has joined or is refused."""

    def __init__(self, network: Network, name: str, ranks: Collection[int]) -> None:
        self._network, self._name = network, name
        self.selector = Selector()
        self.awaited = set(ranks)
        self.joined: dict[int, Link] = {}
        self._pending: dict[Link, Steps[int]] = {}
        self._have_spoken: set[Link] = set()

    def begin(self, connection: socket.socket) -> None:
        if len(self._pending) >= _MAX_STRANGERS + len(self.awaited):
            # The oldest of the silent ones, or else the oldest.
            self._drop(min(self._pending, key=self._have_spoken.__contains__))
        link = Link(connection, "a caller", self._network.timeout)
        self._pending[link] = self._welcoming(link)
        watch(self.selector, link, selectors.EVENT_READ)

    def advance(self, link: Link) -> None:
        self._have_spoken.add(link)
        try:
            watch(self.selector, link, next(self._pending[link]))
        except LinkError:
            self._drop(link)
        except StopIteration as end:
            if (rank := end.value) not in self.awaited:
                return self._drop(link)
            self._forget(link)
            self.awaited.remove(rank)
            self.joined[rank], link.peer = link, f"worker {rank}"

    def close(self) -> None:
        """Close the strangers' connections, and if the job cannot start, all."""
        for link in [*self._pending, *(self.joined.values() if self.awaited else ())]:
            link.close()
        self.selector.close()

    def _welcoming(self, link: Link) -> Steps[int]:
        key, name = self._network.key, self._name
        if self._network.tls:
            yield from link.encrypting(self._network.tls.server, None)
        proof = (yield from link.reading(_HANDSHAKE.size)).tobytes()
        rank: int = _HANDSHAKE.unpack(proof)[0]
        if not hmac.compare_digest(proof, _proof(key, "join", rank, name)):
            raise LinkError("It does not have the key.")
        if rank not in self.awaited:
            raise LinkError("It is not awaited.")
        yield from link.writing(_proof(key, "welcome", rank, name))
        return rank

    def _drop(self, link: Link) -> None:
        self._forget(link)
        link.close()

    def _forget(self, link: Link) -> None:
        watch(self.selector, link, 0)
        del self._pending[link]
        self._have_spoken.discard(link)


def _dial(address: Address, peer: str, network: Network) -> Link:
    try:
        connection = socket.create_connection(address, min(network.timeout, _CONNECT_SECONDS))
    except OSError as error:
        raise _unreachable(address, peer, str(error.strerror or error)) from None
    return Link(connection, peer, network.timeout)


def _introduce(link: Link, address: Address, network: Network, rank: int) -> None:
    """Each side proves to the other that it has the job's key. If one cannot, close `link`."""

    def joining() -> Steps[None]:
        try:
            if network.tls:
                yield from link.encrypting(network.tls.client, address[0])
            yield from link.writing(_proof(network.key, "join", rank, link.peer))
            welcome = (yield from link.reading(_HANDSHAKE.size)).tobytes()
        except LinkError as error:
            if link.is_closed:
                raise
            cause = error.__cause__
            if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
                message = f"TLS failed with {link.peer} at {spelled(address)}: {cause}"
                raise UnreachableError(message) from None
            proofs = "key and certificate" if network.tls else "key"
            closed = f"the connection was closed before it accepted this job's {proofs}"
            raise _unreachable(address, link.peer, closed) from None
        if not hmac.compare_digest(welcome, _proof(network.key, "welcome", rank, link.peer)):
            raise _unreachable(address, link.peer, "something else listens there")

    try:
        complete([(link, joining())])
    except BaseException:
        link.close()
        raise


def _unreachable(address: Address, peer: str, cause: str) -> UnreachableError:
    message = f"Cannot reach {peer} at {spelled(address)}: {cause}."
    if peer.startswith("worker"):
        message += (
            " Behind a firewall, NAT or Docker, each worker needs a port that is open and has the "
            "same number inside and outside, as with `docker run -p 9000:9000`. Name it in "
            f"`coll_cfg=Config(worker_port=...)`, or in {PORT_VARIABLE} on the worker."
        )
    return UnreachableError(message)


def _refuse_shared_address(addresses: Sequence[Address]) -> None:
    """Containers on one host each find the same port free, but the host forwards it to only one."""
    ranks: dict[Address, int] = {}
    for rank, (host, port) in enumerate(addresses):
        if (first := ranks.setdefault((host, port), rank)) != rank:
            raise GlassboostError(
                f"Workers {first} and {rank} both give {spelled((host, port))} as their address, "
                "which can lead to only one of them. Publish a different port for each, and name "
                f"it in {PORT_VARIABLE} on that worker instead of in `worker_port`."
            )


def _proof(key: bytes, word: str, rank: int, server: str) -> bytes:
    return _HANDSHAKE.pack(rank, hmac.digest(key, f"{word} {rank} {server}".encode(), "sha256"))
