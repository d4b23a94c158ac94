"""Two workers that share no loopback: each lives in a network namespace of this test's making."""

import secrets
import subprocess
import sys
from contextlib import ExitStack

import pytest

import glassboost as gb
from tests.cluster.cases import assert_same_model, case, in_process
from tests.datasets import ROOT, require

# A range that is reserved for documentation. It exists only on the link between the namespaces.
HOSTS = ("192.0.2.1", "192.0.2.2")
SCHEDULER = f"tcp://{HOSTS[0]}:8786"

CLIENT = f"""
import sys
from distributed import Client
import glassboost as gb
from tests.cluster.cases import case, on_cluster, workers_of

with Client({SCHEDULER!r}, timeout=120) as client:
    client.wait_for_workers(2, timeout=120)
    params, rows = case("sampling")
    dtrain = on_cluster(client, rows, workers_of(client))
    gb.dask.train(client, params, dtrain, 3, callbacks=[gb.Recorder(sys.argv[1])])
"""


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True)


@pytest.fixture
def namespaces():
    names = [f"glassboost-{secrets.token_hex(4)}" for _ in HOSTS]
    with ExitStack() as held:
        try:
            for name in names:
                ip("netns", "add", name)
                held.callback(ip, "netns", "delete", name)
        except (OSError, subprocess.CalledProcessError) as error:
            require(False, f"needs Linux, iproute2 and root to make a network namespace: {error}")
        peer = ("peer", "name", "wire", "netns", names[1])
        ip("-n", names[0], "link", "add", "wire", "type", "veth", *peer)
        for name, host in zip(names, HOSTS, strict=True):
            ip("-n", name, "address", "add", f"{host}/24", "dev", "wire")
            for device in ("wire", "lo"):
                ip("-n", name, "link", "set", device, "up")
        yield names


def test_training_assumes_no_loopback(namespaces, tmp_path):
    def python_in(index, *arguments):
        return ["ip", "netns", "exec", namespaces[index], sys.executable, *arguments]

    def serve(index, *arguments):
        options = ("--host", HOSTS[index], "--no-dashboard")
        command = python_in(index, "-m", "dask", *arguments, *options)
        process = held.enter_context(subprocess.Popen(command, cwd=tmp_path))
        held.callback(process.kill)

    with ExitStack() as held:
        serve(0, "scheduler", "--port", "8786")
        for index in range(2):
            options = ("--nthreads", "1", "--no-nanny", "--local-directory", str(tmp_path))
            serve(index, "worker", SCHEDULER, *options)
        client = python_in(1, "-c", CLIENT, str(tmp_path / "run"))
        subprocess.run(client, cwd=ROOT, check=True, timeout=400)

    params, rows = case("sampling")
    assert gb.open_trace(tmp_path / "run").manifest["n_workers"] == 2
    booster = gb.Booster(model_file=tmp_path / "run" / "model.json")
    assert_same_model(booster, gb.train(params, in_process(rows), 3))
