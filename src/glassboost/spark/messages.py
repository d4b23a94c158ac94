"""How rank 0's messages for traces, logs and checkpoints reach the client.

They travel on a link, as the run goes, if rank 0 can reach the client at the driver's address. A
client of Spark Connect is often elsewhere. Then rank 0 keeps them, and they return with its result.
"""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import numpy as np
from pyspark.sql import SparkSession

from glassboost.cluster.links import Link, LinkError
from glassboost.cluster.network import Address, Network
from glassboost.cluster.peers import Server, connect
from glassboost.cluster.relays import Relays
from glassboost.foundation.errors import GlassboostError
from glassboost.spark.sessions import is_connect, setting

_CLIENT = "the driver"
_TAG = 1
_RECEIPT = np.zeros(1, np.uint8)
# After a failure, rank 0 may still be sending the end of its trace.
_SECONDS_FOR_LAST_MESSAGES = 3.0


class Outbox:
    """Rank 0's side. `kept` holds the messages that had no link to travel on."""

    def __init__(self) -> None:
        self.kept: list[bytes] = []
        self._link: Link | None = None
        self._lock = threading.Lock()  # A trace is posted from a thread of its own.

    def connect(self, address: Address, network: Network) -> None:
        with suppress(LinkError):
            self._link = connect(address, _CLIENT, network, rank=0)

    def post(self, message: bytes) -> None:
        """Wait for the receipt, so that a callback that fails on the client stops the job now."""
        with self._lock:
            if self._link is None:
                self.kept.append(message)
            else:
                self._link.send(_TAG, np.frombuffer(message, np.uint8))
                self._link.receive(_TAG)

    def close(self) -> None:
        if self._link:
            self._link.close()


@contextmanager
def inbox(
    relays: Relays, session: SparkSession, network: Network, n_workers: int
) -> Iterator[Address | None]:
    """Yield the address at which a thread takes rank 0's messages, if this process can listen."""
    server = _server(session, network, n_workers) if relays else None
    if server is None:
        yield None
        return
    links: list[Link] = []
    failures: list[BaseException] = []

    def serve() -> None:
        with suppress(LinkError), closing(server.accept([0], _CLIENT)[0]) as link:
            links.append(link)
            while True:
                message = link.receive(_TAG).tobytes()
                try:
                    relays.deliver(message)
                except BaseException as error:
                    return failures.append(error)
                link.send(_TAG, _RECEIPT)

    thread = threading.Thread(target=serve, name="glassboost-mail", daemon=True)
    thread.start()
    try:
        yield server.address
    finally:
        server.close()
        thread.join(_SECONDS_FOR_LAST_MESSAGES)
        for link in links:
            link.close()
        thread.join()
        if failures:  # It is the cause of whatever the workers report.
            raise failures[0] from failures[0].__cause__


def _server(session: SparkSession, network: Network, n_workers: int) -> Server | None:
    host = setting(session, "spark.driver.host")
    if not host:
        return None
    host = host.strip("[]")
    bound = None if is_connect(session) else setting(session, "spark.driver.bindAddress")
    # Workers on this host take the user's ports from the front, and must find enough.
    spare = network.ports[n_workers:][::-1] if isinstance(network.ports, tuple) else None
    # No real timeout: the job may wait long for its slots, and a round may be slow.
    own = replace(network, host=(bound or host).strip("[]"), contact_host=host, timeout=1e8)
    try:
        return Server(replace(own, ports=spare or 0))
    except GlassboostError:  # Most often, the driver's address is not one of this machine.
        return None
