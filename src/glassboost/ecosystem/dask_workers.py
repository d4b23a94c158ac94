"""Patch the workers of each Dask client, also those that were started separately or join later."""

from contextlib import suppress
from typing import Any

import dask
from distributed import Client, SchedulerPlugin, WorkerPlugin

from glassboost.ecosystem.patch import patch_xgboost
from glassboost.foundation.errors import GlassboostError

_PRELOAD, _ARGUMENTS = "distributed.client.preload", "distributed.client.preload-argv"


class _PatchWorker(WorkerPlugin):
    def setup(self, worker: Any) -> None:
        try:
            patch_xgboost()
        except GlassboostError:
            raise GlassboostError(
                f"The Dask worker {worker.address} has imported real XGBoost, so glassboost cannot "
                "stand in for it there. Restart the workers, for example with `client.restart()`."
            ) from None


class _PatchWhileConnected(SchedulerPlugin):
    """A cluster may outlive the client, and workers that join it then are left alone."""

    def __init__(self, name: str, client: str) -> None:
        self.name, self._client = name, client

    async def start(self, scheduler: Any) -> None:
        # It imports the modules of a graph's functions, but runs none, so real XGBoost does too.
        with suppress(GlassboostError):
            patch_xgboost()

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client:
            scheduler.worker_plugins.pop(self.name, None)
            scheduler.remove_plugin(self.name)


async def dask_setup(client: Client) -> None:
    """Dask calls this for each new client."""
    if client.id.startswith("Client-worker"):  # A task's own client. Its cluster is patched.
        return
    name = f"glassboost-patch-{client.id}"
    await client.register_plugin(_PatchWhileConnected(name, client.id), name)
    await client.register_plugin(_PatchWorker(), name)


def connect() -> None:
    preloads, arguments = dask.config.get(_PRELOAD), dask.config.get(_ARGUMENTS)
    preloads = [preloads] if isinstance(preloads, str) else list(preloads)
    if __name__ not in preloads:
        if arguments and not isinstance(arguments[0], str):  # One list for each preload.
            arguments = [*arguments, []]
        dask.config.set({_PRELOAD: [*preloads, __name__], _ARGUMENTS: arguments})
    running: list[Any] = [client for client in Client._instances if client.status == "running"]
    for client in running:
        if client.asynchronous:
            client.loop.add_callback(dask_setup, client)
        else:
            client.sync(dask_setup, client)
