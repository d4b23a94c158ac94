"""Real Spark for tests, on 127.0.0.1: a JVM, its sessions, and a client of Spark Connect."""

import os
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyspark
import pytest
from pyspark import SparkContext
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from tests.cluster.capture import free_ports
from tests.datasets import require

IS_SPARK_3 = pyspark.__version__.startswith("3.")
HAS_CONNECT = not IS_SPARK_3 and find_spec("grpc_status") is not None
EITHER = pytest.mark.parametrize("spark", ["classic", "connect"], indirect=True)
_QUICK_START = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


@contextmanager
def jvm(folder, prelude):
    """Yield a function that starts a session. The first one starts the JVM, which all share.

    prelude : code for the process from which Spark forks its Python workers
    """

    @contextmanager
    def start(master, settings):
        common = {
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.python.daemon.module": "our_daemon",
            "spark.sql.shuffle.partitions": "2",
            "spark.sql.warehouse.dir": str(folder / "warehouse"),
            "spark.driver.extraJavaOptions": _QUICK_START,
            "spark.executor.extraJavaOptions": _QUICK_START,
        }
        with SparkSession.Builder().master(master).config(map=common | settings).getOrCreate() as s:
            s.sparkContext.setLogLevel("OFF")
            yield s

    # A local cluster writes into Spark's home, which must not be the installed package.
    for name in ("bin", "jars", "python"):
        (folder / name).symlink_to(Path(pyspark.__file__).parent / name)
    daemon = f"{prelude}\nfrom pyspark import daemon, worker\ndaemon.manager()"
    (folder / "our_daemon.py").write_text(daemon)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        patch.setenv("SPARK_HOME", str(folder))
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setattr(sys, "path", sys.path.copy())
        try:
            yield start
        finally:
            if gateway := SparkContext._gateway:
                SparkContext._gateway = SparkContext._jvm = None
                gateway.shutdown()
                gateway.proc.stdin.close()
                gateway.proc.wait()


def connect_server():
    """Return the settings with which a classic session also serves Spark Connect."""
    if not HAS_CONNECT:
        return {}
    return {
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(free_ports(1)[0]),
    }


@contextmanager
def connect_client(classic):
    """Connect to the server that runs as a plugin of `classic`."""
    if IS_SPARK_3:
        pytest.skip("Spark Connect needs Spark 4")
    require(HAS_CONNECT, "needs pyspark[connect]")
    port = classic.conf.get("spark.connect.grpc.binding.port")
    with without_jvm():
        session = SparkSession.Builder().remote(f"sc://127.0.0.1:{port}").getOrCreate()
    yield session
    with without_jvm():
        session.stop()


@contextmanager
def without_jvm():
    """Make this process a plain client of Spark Connect, in which any use of the JVM fails."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")
        for name in ("_active_spark_context", "_gateway", "_jvm"):
            patch.setattr(SparkContext, name, None)
        for name in ("_instantiatedSession", "_activeSession"):
            patch.setattr(SparkSession, name, None)
        yield


def spark_frame(spark, **columns):
    table = pa.table({name: list(v) if np.ndim(v) == 2 else v for name, v in columns.items()})
    if not IS_SPARK_3:
        return spark.createDataFrame(table)
    rows = [tuple(row.values()) for row in table.to_pylist()]
    return spark.createDataFrame(rows, from_arrow_schema(table.schema))


def values_of(scored, name):
    return np.array([np.array(row[0]) for row in scored.select(name).collect()])
