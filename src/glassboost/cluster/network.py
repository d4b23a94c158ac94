"""How the connections of one job are made: its key, its encryption, and where members listen."""

import errno
import operator
import os
import secrets
import socket
import ssl
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from glassboost.foundation.errors import GlassboostError

Address = tuple[str, int]
# One port, several, "first:last", or a function that each worker calls to get one of those.
WorkerPort = int | str | Iterable[int] | Callable[[], Any] | None

DEFAULT_TIMEOUT = 1800.0
# Set on a worker, by whoever knows which ports lead to it.
PORT_VARIABLE = "GLASSBOOST_WORKER_PORT"


class Tls(NamedTuple):
    """Both contexts present a certificate, and demand one of the other side."""

    server: ssl.SSLContext
    client: ssl.SSLContext


@dataclass(frozen=True)
class Network:
    """The client makes one for each job. Each member adds its own `host`, and `tls`.

    key : what a connection must prove that it has
    timeout : how many seconds to wait for a peer that is alive but silent
    ports : those to listen on. None is those of `PORT_VARIABLE`, or else any free one.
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
        if self.ports is None:
            ports = listed_ports(os.environ.get(PORT_VARIABLE) or None, PORT_VARIABLE)
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        for port in ports or [0]:
            address = (self.host, port)
            try:
                return socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
            except OSError as error:
                if error.errno != errno.EADDRINUSE or not ports:
                    raise GlassboostError(f"Cannot listen on {spelled(address)}: {error}") from None
        raise GlassboostError(
            f"No port is free on {self.host}: tried {_spelled_ports(ports)}. Each worker on a host "
            "needs its own while a job starts, so give a wider range in "
            f"`Config(worker_port=...)` or {PORT_VARIABLE}."
        )


def listed_ports(ports: Any, source: str = "`worker_port`") -> tuple[int, ...]:
    """Return the ports that a `worker_port` names. None and 0 name none, which means any."""
    with suppress(TypeError, ValueError):
        given = ports
        if isinstance(ports, str):  # Dask's way or Docker's. Both include the last.
            first, colon, last = ports.replace("-", ":").partition(":")
            given = range(int(first), int(last) + 1) if colon else int(first)
        if not isinstance(given, Iterable):
            if given in (None, 0):
                return ()
            given = [given]
        if listed := tuple(map(_checked_port, given)):
            return listed
    raise GlassboostError(
        f"{source} must be a port from 1 to 65535, or several, such as '9000:9009', not {ports!r}."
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
