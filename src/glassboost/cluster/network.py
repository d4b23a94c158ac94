"""How the connections of one job are made: its key, its encryption, and where members listen."""

import errno
import operator
import secrets
import socket
import ssl
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from glassboost.foundation.errors import GlassboostError

Address = tuple[str, int]
# One port, several, "first:last", or a function that each worker calls to get one of those.
WorkerPort = int | str | Iterable[int] | Callable[[], Any] | None

DEFAULT_TIMEOUT = 1800.0


class Tls(NamedTuple):
    """Both contexts present a certificate, and demand one of the other side."""

    server: ssl.SSLContext
    client: ssl.SSLContext


@dataclass(frozen=True)
class Network:
    """The client makes one for each job. Each member adds its own `host`, and `tls`.

    key : what a connection must prove that it has
    timeout : how many seconds to wait for a peer that is alive but silent
    ports : those to listen on. None is any free one.
    host : the address to listen on
    contact_host : the address at which the others reach this member, if it is not `host`
    tls : None for plain text. Contexts do not pickle, so they are made where they are used.
    """

    key: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)
    timeout: float = DEFAULT_TIMEOUT
    ports: WorkerPort = None
    host: str = "127.0.0.1"
    contact_host: str | None = None
    tls: Tls | None = None

    def listen(self) -> socket.socket:
        """Listen on the first of `ports` that is free. One that a job has just left is free."""
        ports = listed_ports(self.ports() if callable(self.ports) else self.ports)
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        for port in ports or [0]:
            address = (self.host, port)
            try:
                return socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
            except OSError as error:
                if error.errno != errno.EADDRINUSE or not ports:
                    raise GlassboostError(f"Cannot listen on {spelled(address)}: {error}") from None
        raise GlassboostError(
            f"No port of `worker_port` is free on {self.host}: tried {_spelled_ports(ports)}. Each "
            "worker on a host needs its own while a job starts, so give a wider range, such as "
            f"Config(worker_port=range({ports[0]}, {min(ports[0] + len(ports) + 16, 65536)}))."
        )


def listed_ports(ports: Any) -> tuple[int, ...]:
    """Return the ports that a `worker_port` names. None and 0 name none, which means any."""
    try:
        if isinstance(ports, str):  # As in `dask worker --worker-port`, the last is included.
            first, colon, last = ports.partition(":")
            ports = range(int(first), int(last) + 1) if colon else int(first)
        if not isinstance(ports, Iterable) and ports in (None, 0):
            return ()
        given = ports if isinstance(ports, Iterable) else [ports]
        if listed := tuple(map(_checked_port, given)):
            return listed
    except (TypeError, ValueError):
        pass
    raise GlassboostError(
        "`worker_port` must be a port from 1 to 65535, a range or list of them, 'first:last', or a "
        f"function that returns one of those, not {ports!r}."
    )


def spelled(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _checked_port(port: Any) -> int:
    if isinstance(port, bool) or not 0 < operator.index(port) < 65536:
        raise ValueError(port)
    return operator.index(port)


def _spelled_ports(ports: Sequence[int]) -> str:
    if len(ports) > 2 and list(ports) == list(range(ports[0], ports[-1] + 1)):
        return f"{ports[0]} to {ports[-1]}"
    return ", ".join(map(str, ports))
