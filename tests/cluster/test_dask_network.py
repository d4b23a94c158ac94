"""Workers encrypt as their cluster does, and listen on the ports that they are given."""

import logging
import socket
from contextlib import contextmanager

import dask
import numpy as np
import pytest
from distributed import Client, Scheduler, Security, SpecCluster, Worker
from distributed.comm import inproc

import glassboost as gb
from glassboost.dask import Config
from tests.cluster.capture import Tap, free_ports
from tests.cluster.cases import (
    assert_same_model,
    case,
    frame,
    in_process,
    on_cluster,
    secret_case,
    workers_of,
)
from tests.cluster.certificates import certificate_files
from tests.cluster.conftest import ROWS_STAY_PUT
from tests.cluster.test_command import command
from tests.cluster.test_dask_faults import assert_nothing_is_left

LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@contextmanager
def cluster_of(security, scheduler, *workers):
    """Yield a client of workers that are threads. All take their own options."""
    shared = LOCAL | {"dashboard": False, "security": security}
    specs = {
        index: {"cls": Worker, "options": shared | {"nthreads": 1} | options}
        for index, options in enumerate(workers)
    }
    scheduler = {"cls": Scheduler, "options": shared | scheduler}
    with (
        dask.config.set(ROWS_STAY_PUT),
        SpecCluster(specs, scheduler, security=security, silence_logs=logging.CRITICAL) as cluster,
        Client(cluster) as client,
    ):
        client.wait_for_workers(len(workers))
        yield client


def captured(client, mode, **config):
    """Train through a tap, and return it with the texts that would give the data away."""
    params, rows, texts = secret_case(mode)
    dtrain = on_cluster(client, rows, workers_of(client, 2), data_split_mode=mode)
    with Tap() as tap:
        config = Config(worker_port=tap.worker_port, **config)
        booster = gb.dask.train(client, params, dtrain, 2, coll_cfg=config)["booster"]
    assert_same_model(booster, gb.train(params, in_process(rows), 2))
    return tap, texts


@pytest.mark.parametrize("mode", [0, 1])
def test_a_tls_cluster_shows_nothing_unless_it_is_told_to(mode):
    with cluster_of(Security.temporary(), {"protocol": "tls"}, {}, {}) as client:
        tap, texts = captured(client, mode)
        assert tap.is_all_tls() and not any(map(tap.shows, texts))
        tap, texts = captured(client, mode, tls=False)
        assert all(map(tap.shows, texts))


@pytest.mark.parametrize("version", [1.2, 1.3])
def test_certificates_from_dasks_configuration_serve_even_once_they_are_gone(version, tmp_path):
    files = certificate_files(tmp_path)
    tls = {"ca-file": files["ca"], "max-version": version}
    tls |= {
        role: {"cert": files["cert"], "key": files["key"]}
        for role in ("scheduler", "worker", "client")
    }
    settings = {f"distributed.comm.tls.{name}": value for name, value in tls.items()}
    with dask.config.set(settings), cluster_of(Security(), {"protocol": "tls"}, {}, {}) as client:
        assert not client.security.require_encryption
        for path in tmp_path.glob("*.pem"):
            path.unlink()
        tap, texts = captured(client, 1)
    assert tap.is_all_tls() and not any(map(tap.shows, texts))


@pytest.mark.versions
def test_if_one_worker_encrypts_all_do():
    security = Security.temporary()
    security.require_encryption = False
    workers = {"protocol": "tls"}, {"protocol": "tcp"}
    with cluster_of(security, {"protocol": "tcp"}, *workers) as client:
        assert {address[:3] for address in workers_of(client)} == {"tcp", "tls"}
        assert captured(client, 1)[0].is_all_tls()


def test_workers_without_sockets_meet_on_the_loopback(monkeypatch):
    monkeypatch.setattr(inproc.global_manager, "_ip", "127.0.0.1")  # Else Dask looks for a route.
    options = {"protocol": "inproc", "host": None}
    with cluster_of(None, options, options, options) as client:
        assert all(address.startswith("inproc:") for address in workers_of(client))
        tap, texts = captured(client, 1)
    assert all(map(tap.shows, texts))


def test_the_command_reads_text_on_workers_that_have_a_contact_address(tmp_path):
    X, y = frame()
    rows = X.assign(y=y, town=np.where(y > 0, "east", "west"))[["a", "town", "y"]]
    rows.to_parquet(tmp_path / "whole.parquet")
    (tmp_path / "parts").mkdir()
    for index in range(3):
        rows[len(y) * index // 3 : len(y) * (index + 1) // 3].to_parquet(
            tmp_path / "parts" / f"part.{index}.parquet"
        )
    workers = [
        {"port": each, "contact_address": f"tcp://localhost:{each}"} for each in free_ports(2)
    ]
    shared = ["--label", "y", "--rounds", 2]
    with cluster_of(None, {}, *workers) as client:
        remote = ["--scheduler", client.scheduler.address]
        there = command(tmp_path, "train", "parts", "--out", "many", *shared, *remote)
    assert there.returncode == 0, there.stderr
    command(tmp_path, "train", "whole.parquet", "--out", "one", *shared)
    assert (tmp_path / "many/model.json").read_text() == (tmp_path / "one/model.json").read_text()


def test_a_plain_cluster_talks_in_plain_text_or_not_at_all(client):
    tap, texts = captured(client, 1)
    assert all(map(tap.shows, texts))
    with pytest.raises(gb.GlassboostError, match=r"Worker tcp://.* has no certificate"):
        captured(client, 1, tls=True)
    assert_nothing_is_left(client)


def test_a_range_of_ports_serves_the_workers_of_one_host_again_and_again(client):
    def train(ports):
        return gb.dask.train(client, params, dtrain, 2, coll_cfg=Config(worker_port=ports))

    params, rows = case("sampling")
    dtrain, ports = on_cluster(client, rows, workers_of(client, 3)), free_ports(3)
    for _ in range(2):
        assert_same_model(train(ports)["booster"], gb.train(params, in_process(rows), 2))
    with socket.create_server(("127.0.0.1", ports[0])):
        with pytest.raises(
            gb.GlassboostError, match=r"Worker tcp://.*No port is free.*wider range"
        ):
            train(ports)
        assert_nothing_is_left(client)
    train(ports)
