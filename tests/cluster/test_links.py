"""Connections among a job's members, in plain text and under TLS, with a thread for each rank."""

import pickle
import socket
import ssl
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import xgboost.collective

from glassboost import GlassboostError
from glassboost.cluster.certificate import JobCertificate
from glassboost.cluster.job import Config, config_of
from glassboost.cluster.links import LinkError
from glassboost.cluster.network import Network
from glassboost.cluster.peers import Peers, Server, UnreachableError, connect
from tests.cluster.capture import Tap, free_ports

SECRET = b"salary of row 17"


@pytest.fixture(params=["plain", "tls"])
def network(request):
    return Network(timeout=60, tls=new_tls() if request.param == "tls" else None)


def new_tls():
    return pickle.loads(pickle.dumps(JobCertificate.new())).contexts()


def on_ranks(network, size, job, before=lambda members: None):
    """Return each rank's future of `job(peers, rank, the other ranks)`."""
    members = [Peers(network) for _ in range(size)]
    before(members)

    def run(rank):
        with closing(members[rank]) as member:
            member.join(rank, [each.address for each in members])
            return job(member, rank, [other for other in range(size) if other != rank])

    with ThreadPoolExecutor(size) as pool:
        return [pool.submit(run, rank) for rank in range(size)]


def tell_secret(peers, rank, others):
    told = peers.exchange(1, dict.fromkeys(others, np.frombuffer(SECRET, np.uint8)), others)
    return [payload.tobytes() for payload in told.values()]


def assert_all_were_told(futures):
    assert [future.result() for future in futures] == [[SECRET] * (len(futures) - 1)] * len(futures)


def client_hello(context):
    sent = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent).do_handshake()
    return sent.read()


def test_all_send_to_all_at_once_whatever_the_size(network):
    # The last is more than the buffers of both ends hold, so sending first would deadlock.
    sizes = [0, 1, 16_372, 16_384, 16_385, 100_000, 20_000_000]
    noise = np.random.default_rng(0).integers(0, 256, max(sizes) + 9, np.uint8)

    def job(peers, rank, others):
        for tag, size in enumerate(sizes):
            outgoing = {other: noise[3 * rank + other :][:size] for other in others}
            received = peers.exchange(tag, outgoing, others)
            for other in others:
                assert np.array_equal(received[other], noise[3 * other + rank :][:size])
        return peers.traffic()

    expected = 2 * (sum(sizes) + 12 * len(sizes)), 2 * len(sizes)
    assert [future.result() for future in on_ranks(network, 3, job)] == [expected] * 3


def test_a_capture_shows_the_text_only_without_tls(network):
    with Tap() as tap:
        assert_all_were_told(on_ranks(replace(network, ports=tap.worker_port), 3, tell_secret))
    assert (tap.shows(SECRET), tap.is_all_tls()) == (not network.tls, bool(network.tls))
    assert not tap.shows(network.key)


def test_clients_that_stall_at_any_step_delay_nobody(network):
    hello = client_hello(new_tls().client)
    stalls = [b"GET /", b"\xff" * 500, hello[:3], hello[:-1], hello, *[b""] * 200]
    with ExitStack() as held:

        def call_first(members):
            for words in stalls:
                held.enter_context(socket.create_connection(members[0].address)).sendall(words)
            socket.create_connection(members[0].address).close()

        assert_all_were_told(on_ranks(network, 3, tell_secret, call_first))


def test_a_caller_needs_the_key_the_certificate_and_the_right_server():
    network = Network(timeout=60, tls=new_tls())
    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous.check_hostname, anonymous.verify_mode = False, ssl.CERT_NONE
    with ThreadPoolExecutor(1) as pool, closing(Server(network)) as server:
        accepted = pool.submit(server.accept, [1], "worker 0")
        for changes, name, rank, cause in [
            ({"key": Network().key}, "worker 0", 1, "closed"),
            ({"tls": None}, "worker 0", 1, "Cannot reach"),
            ({"tls": new_tls()}, "worker 0", 1, "TLS failed.*certificate verify failed"),
            ({"tls": network.tls._replace(client=anonymous)}, "worker 0", 1, "(?i)certificate"),
            ({}, "worker 2", 1, "closed"),
            ({}, "worker 0", 3, "closed"),
        ]:
            with pytest.raises(UnreachableError, match=cause):
                connect(server.address, name, replace(network, **changes), rank)
        with closing(connect(server.address, "worker 0", network, 1)) as link:
            link.send(7, np.frombuffer(SECRET, np.uint8))
            with closing(accepted.result()[1]) as other_end:
                assert other_end.receive(7).tobytes() == SECRET


def test_a_caller_with_tls_never_goes_on_in_plain_text():
    network = Network(timeout=60)
    with ThreadPoolExecutor(1) as pool, closing(Server(network)) as server:
        accepted = pool.submit(server.accept, [1], "worker 0")
        with pytest.raises(UnreachableError):
            connect(server.address, "worker 0", replace(network, tls=new_tls()), 1)
    assert "stopped" in str(accepted.exception())


def test_no_usable_private_key_is_written_or_shown(monkeypatch, tmp_path):
    written, write = [], Path.write_bytes
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(
        Path, "write_bytes", lambda *given: written.append(given[1]) or write(*given)
    )
    certificate = JobCertificate.new()
    certificate.contexts()
    [content] = written
    assert b"BEGIN ENCRYPTED PRIVATE KEY" in content and b"BEGIN PRIVATE KEY" not in content
    assert certificate.password not in content + repr(certificate).encode()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("step", ["accept", "introduce", "receive", "send"])
def test_closing_from_another_thread_wakes_a_waiter(network, step):
    members = [Peers(network), Peers(network)]
    addresses = [member.address for member in members]
    waiter = members[step == "introduce"]
    with ThreadPoolExecutor(1) as pool, closing(members[0]), closing(members[1]):
        waiting = pool.submit(waiter.join, members.index(waiter), addresses)
        if step in ("receive", "send"):
            members[1].join(1, addresses)
            waiting.result()
            work = ({}, [1]) if step == "receive" else ({1: np.zeros(10**8, np.uint8)}, [])
            waiting = pool.submit(waiter.exchange, 1, *work)
        with pytest.raises(TimeoutError):
            waiting.result(0.05)
        waiter.close()
        with pytest.raises(LinkError, match="The job was stopped"):
            waiting.result(30)


def test_a_timeout_names_only_the_silent(network):
    given_up = threading.Event()

    def job(peers, rank, others):
        if rank == 1:
            peers.exchange(1, {0: np.zeros(1, np.uint8)}, [])
        if rank:
            return given_up.wait()
        for link in peers._links.values():  # Only now, as joining may be slow on a busy machine.
            link.timeout = 0.5
        try:
            peers.exchange(1, {}, [1])
            return peers.exchange(1, {1: np.zeros(1, np.uint8)}, [2, 3])
        finally:
            given_up.set()

    with pytest.raises(LinkError, match=r"out: worker 2 and worker 3 were silent for 0\.5 seconds"):
        on_ranks(network, 4, job)[0].result()


def test_nothing_listens_once_all_have_joined(network):
    def knock(peers, rank, others):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(peers.address)
        return tell_secret(peers, rank, others)

    assert_all_were_told(on_ranks(network, 2, knock))


def test_a_range_serves_one_job_after_another_and_says_when_it_is_used_up(network):
    network = replace(network, ports=free_ports(3))

    def use_it_up(members):
        assert [member.address[1] for member in members] == network.ports
        with pytest.raises(GlassboostError, match=f"No port.*{network.ports[2]}.*wider range"):
            Peers(network)

    for _ in range(3):
        assert_all_were_told(on_ranks(network, 3, tell_secret, use_it_up))


def test_a_member_listens_on_one_host_and_gives_out_another():
    with closing(Peers(Network(contact_host="worker.example"))) as member:
        assert member.address[0] == "worker.example"
        socket.create_connection(("127.0.0.1", member.address[1])).close()


def test_a_worker_takes_its_ports_from_its_environment_unless_the_job_names_some(monkeypatch):
    ours, jobs = free_ports(2)
    monkeypatch.setenv("GLASSBOOST_WORKER_PORT", f"{ours}:{ours}")
    for network, port in [(Network(), ours), (Network(ports=jobs), jobs)]:
        with closing(Peers(network)) as member:
            assert member.address[1] == port
    monkeypatch.setenv("GLASSBOOST_WORKER_PORT", "http")
    with pytest.raises(GlassboostError, match=r"GLASSBOOST_WORKER_PORT must be.*'http'"):
        Peers(Network())


@pytest.mark.parametrize(
    ("given", "ports"),
    [
        *[(none, None) for none in (None, 0)],
        *[(one, (9000,)) for one in (9000, np.int32(9000), "9000", [9000])],
        *[(all_, (9000, 9001, 9002)) for all_ in (range(9000, 9003), "9000:9002", "9000-9002")],
    ],
)
def test_ports_are_given_in_any_usual_way(given, ports):
    assert config_of(Config(worker_port=given)).new_network().ports == ports


@pytest.mark.parametrize("ports", [-1, 65536, 90.5, True, "", "a:b", "9:8", [], [0], range(10**12)])
def test_what_is_no_port_is_refused(ports):
    with pytest.raises(GlassboostError, match="`worker_port` must be a port from 1 to 65535"):
        config_of(Config(worker_port=ports))


def test_xgboosts_config_is_read():
    assert config_of(xgboost.collective.Config(retry=2, timeout=5)) == Config(timeout=5)
    with pytest.raises(GlassboostError, match="no tracker"):
        config_of(xgboost.collective.Config(tracker_port=9000))
    [port] = free_ports(1)
    newer = SimpleNamespace(**vars(xgboost.collective.Config()) | {"worker_port": lambda: port})
    with closing(Peers(config_of(newer).new_network())) as member:
        assert member.address[1] == port
