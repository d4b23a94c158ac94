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
# The shared cluster is idle for most of a run. Watching itself would cost it a quarter of a core.
RESTING = {
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.tick.cycle": "10s",
    "distributed.admin.tick.interval": "2s",
    "distributed.worker.memory.monitor-interval": "10s",
    "distributed.worker.profile.enabled": False,
}


@pytest.fixture(scope="session")
def client():
    """Four worker processes. A test chooses among them by where it puts its rows."""
    options = {"dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with dask.config.set(ROWS_STAY_PUT | RESTING):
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


@pytest.fixture
def spark(request, classic):
    """The test file's `classic` session or, with `sparks.EITHER`, also its `remote` one."""
    from tests.cluster.sparks import without_jvm  # The other tests run without PySpark.

    if getattr(request, "param", "classic") == "classic":
        yield classic
    else:
        session = request.getfixturevalue("remote")
        with without_jvm():
            yield session
