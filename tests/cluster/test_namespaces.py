"""Workers that share no loopback: each lives in a network namespace of this test's making."""

import ctypes
import os
import secrets
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from distributed import Client, Security

import glassboost as gb
from glassboost.dask import Config
from tests.cluster.capture import Forwarder
from tests.cluster.cases import (
    assert_same_model,
    case,
    in_process,
    on_cluster,
    secret_case,
    workers_of,
)
from tests.cluster.certificates import certificate_files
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
def held():
    with ExitStack() as stack:
        yield stack


def new_namespace(held):
    name = f"glassboost-{secrets.token_hex(4)}"
    try:
        ip("netns", "add", name)
    except (OSError, subprocess.CalledProcessError) as error:
        require(False, f"needs Linux, iproute2 and root to make a network namespace: {error}")
    held.callback(ip, "netns", "delete", name)
    ip("-n", name, "link", "set", "lo", "up")
    return name


def wire(device, names, hosts):
    ip(
        "-n",
        names[0],
        "link",
        "add",
        device,
        "type",
        "veth",
        "peer",
        "name",
        device,
        "netns",
        names[1],
    )
    for name, host in zip(names, hosts, strict=True):
        ip("-n", name, "address", "add", f"{host}/30", "dev", device)
        ip("-n", name, "link", "set", device, "up")


def python_in(name, *arguments):
    return ["ip", "netns", "exec", name, sys.executable, *arguments]


def start_dask(held, name, folder, *arguments, **environment):
    command = python_in(name, "-m", "dask", *arguments, "--no-dashboard")
    if arguments[0] == "worker":
        command += ["--nthreads", "1", "--no-nanny", "--local-directory", str(folder)]
    process = held.enter_context(
        subprocess.Popen(command, cwd=folder, env=os.environ | environment)
    )
    held.callback(process.kill)


def run_inside(name, function):
    """Call `function` on a thread in this namespace. Threads that it starts are there too."""

    def run():
        with Path("/run/netns", name).open() as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
        return function()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


def test_training_assumes_no_loopback(held, tmp_path):
    names = [new_namespace(held) for _ in HOSTS]
    wire("wire", names, HOSTS)
    start_dask(held, names[0], tmp_path, "scheduler", "--host", HOSTS[0], "--port", "8786")
    for name, host in zip(names, HOSTS, strict=True):
        start_dask(held, name, tmp_path, "worker", SCHEDULER, "--host", host)
    client = python_in(names[1], "-c", CLIENT, str(tmp_path / "run"))
    subprocess.run(client, cwd=ROOT, check=True, timeout=400)

    params, rows = case("sampling")
    assert gb.open_trace(tmp_path / "run").manifest["n_workers"] == 2
    booster = gb.Booster(model_file=tmp_path / "run" / "model.json")
    assert_same_model(booster, gb.train(params, in_process(rows), 3))


def test_containers_of_a_tls_cluster_train_through_their_published_ports(held, tmp_path):
    """A host and two containers, which reach each other only through ports that it forwards."""
    host, public, files = new_namespace(held), HOSTS[0], certificate_files(tmp_path)
    ip("-n", host, "address", "add", public, "dev", "lo")
    tls = ("--tls-ca-file", files["ca"], "--tls-cert", files["cert"], "--tls-key", files["key"])
    scheduler = f"tls://{public}:8786"
    stay_put = {
        "DASK_DISTRIBUTED__SCHEDULER__WORK_STEALING": "False",
        "DASK_DISTRIBUTED__SCHEDULER__ACTIVE_MEMORY_MANAGER__START": "False",
    }
    start_dask(held, host, tmp_path, "scheduler", "--host", scheduler, *tls, **stay_put)
    privates = ["198.51.100.2", "198.51.100.6"]
    # One listens on all of its addresses, and the other on one.
    for index, (gateway, listening) in enumerate(
        [("198.51.100.1", "0.0.0.0"), ("198.51.100.5", privates[1])]
    ):
        container = new_namespace(held)
        wire(f"wire{index}", [host, container], [gateway, privates[index]])
        ip("-n", container, "route", "add", "default", "via", gateway)
        addresses = (
            "--listen-address",
            f"tls://{listening}:8000",
            "--contact-address",
            f"tls://{public}:{8001 + index}",
        )
        port = {"GLASSBOOST_WORKER_PORT": str(9001 + index)}
        start_dask(held, container, tmp_path, "worker", scheduler, *addresses, *tls, **port)

    def on_the_host():
        security = Security(
            tls_ca_file=files["ca"], tls_client_cert=files["cert"], tls_client_key=files["key"]
        )
        with ExitStack() as published:
            for index, private in enumerate(privates):
                published.enter_context(Forwarder((public, 8001 + index), (private, 8000)))
            with Client(scheduler, security=security, timeout=120, set_as_default=False) as client:
                client.wait_for_workers(2, timeout=120)
                check_published_ports(client, public, privates, tmp_path)

    run_inside(host, on_the_host)


def check_published_ports(client, public, privates, folder):
    def train(*callbacks, **config):
        options = {"callbacks": callbacks, "coll_cfg": Config(**config)}
        return gb.dask.train(client, params, dtrain, 2, **options)["booster"]

    params, rows, texts = secret_case(mode=1)
    dtrain = on_cluster(client, rows, workers_of(client), data_split_mode=1)
    expected = gb.train(params, in_process(rows), 2)
    with pytest.raises(gb.GlassboostError, match=f"reach worker 0 at {public}:9001.*docker run -p"):
        train()
    with pytest.raises(
        gb.GlassboostError, match=f"0 and 1 both give {public}:9000.*different port"
    ):
        train(worker_port=9000)
    # Worker 0's port leads to worker 1, where nothing listens on it.
    with (
        Forwarder((public, 9001), (privates[1], 9001)),
        pytest.raises(gb.GlassboostError, match=r"reach worker 0.*closed.*same number inside"),
    ):
        train()

    # Only the higher rank calls, so one port carries everything.
    with Forwarder((public, 9001), (privates[0], 9001)) as port:
        assert_same_model(train(gb.Recorder(folder / "run")), expected)
        assert port.is_all_tls() and not any(map(port.shows, texts))
        assert gb.open_trace(folder / "run").complete
        assert_same_model(train(tls=False), expected)
        assert all(map(port.shows, texts))
