import logging

import dask
import pytest
from distributed import Client, LocalCluster

# Else an idle worker steals the tasks that wrap a slow worker's partitions, and with them the
# rows. The memory manager moves rows too: of a partition and its copy, it may keep the copy.
ROWS_STAY_PUT = {
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
}


@pytest.fixture(scope="session")
def client():
    """Four worker processes. A test chooses among them by where it puts its rows."""
    options = {"dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with dask.config.set(ROWS_STAY_PUT):
        cluster = LocalCluster(
            n_workers=4,
            threads_per_worker=1,
            host="127.0.0.1",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
            **options,
        )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client
