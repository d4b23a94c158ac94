"""Where a job listens on a Dask worker, and with which certificates: as that worker does."""

from dataclasses import replace
from typing import Any

from distributed import Client
from distributed.comm import get_address_host, parse_address

from glassboost.cluster.network import Network, Tls
from glassboost.foundation.errors import GlassboostError

_ENCRYPTED_SCHEMES = ("tls", "wss")


def needs_tls(client: Client, workers: list[str], chosen: bool | None) -> bool:
    """Decide for all workers together: if one encrypts, none may talk in plain text."""
    if chosen is not None:
        return chosen
    return any(client.run(_encrypts, workers=workers).values())


def network_on(worker: Any, network: Network, is_encrypted: bool) -> Network:
    """On a worker: add its addresses and its certificates to the job's `network`."""
    if is_encrypted:
        network = replace(network, tls=_contexts(worker))
    if worker.address.startswith("inproc:"):
        return replace(network, host="127.0.0.1")
    contact_host = get_address_host(worker.address)
    if worker.address == worker.listener.contact_address:
        # Dask found this address on the host, so there is no need to listen on all that it has.
        return replace(network, host=contact_host)
    return replace(network, host=get_address_host(worker.listen_address), contact_host=contact_host)


def _encrypts(dask_worker: Any) -> bool:
    addresses = [dask_worker.address, dask_worker.listen_address]
    # Without certificates of its own, a worker may still reach a scheduler behind an HTTPS proxy.
    if dask_worker.connection_args["ssl_context"]:
        addresses.append(dask_worker.scheduler.address)
    return bool(dask_worker.security.require_encryption) or any(
        parse_address(address)[0] in _ENCRYPTED_SCHEMES for address in addresses
    )


def _contexts(worker: Any) -> Tls:
    """Return the contexts that the worker uses itself.

    New ones would need files that may be gone by now, and Dask would write a key that it holds in
    memory to the disk. Only a worker that listens without TLS has no context to listen with.
    """
    if not (client := worker.connection_args["ssl_context"]):
        raise GlassboostError(
            "This job's workers must encrypt, but this one has no certificate. Start it with "
            "--tls-ca-file, --tls-cert and --tls-key, or give the cluster a `security`. To train "
            "in plain text, pass `coll_cfg=Config(tls=False)`."
        )
    server = getattr(worker.listener, "server_args", {}).get("ssl_options")
    return Tls(server or worker.security.get_listen_args("worker")["ssl_context"], client)
