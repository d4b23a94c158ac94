"""The socket collective, with a thread for each rank."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest

from glassboost import GlassboostError
from glassboost.cluster.links import LinkError
from glassboost.cluster.network import Network
from glassboost.cluster.peers import connect
from glassboost.cluster.tree import TreeCollective


def on_ranks(size, job, before=lambda addresses: None, timeout=60):
    """Return each rank's future of `job(collective)`."""
    network = Network(timeout=timeout)
    members = [TreeCollective(network) for _ in range(size)]
    addresses = [member.address for member in members]
    before(addresses)

    def run(rank):
        with closing(members[rank]) as member:
            member.join(rank, addresses)
            return job(member)

    with ThreadPoolExecutor(size) as pool:
        return [pool.submit(run, rank) for rank in range(size)]


@pytest.mark.parametrize("size", [1, 2, 3, 6, 11])
@pytest.mark.parametrize("reduction", ["sum", "max", "min"])
def test_allreduce_equals_numpy_and_leaves_its_input_alone(size, reduction):
    arrays = np.random.default_rng(0).integers(-(2**55), 2**55, (size, 50_000, 2))
    given = arrays.copy()
    for future in on_ranks(size, lambda peers: peers.allreduce(given[peers.rank].T, reduction)):
        np.testing.assert_array_equal(future.result().T, getattr(np, reduction)(arrays, axis=0))
    np.testing.assert_array_equal(given, arrays)


@pytest.mark.parametrize("size", [1, 2, 6])
@pytest.mark.parametrize("dtype", ["?", "f4", [("a", "u1"), ("b", "f8", 2)]])
@pytest.mark.parametrize("width", [0, 3])
def test_allgather_gives_each_ranks_rows(size, dtype, width):
    parts = [np.arange(rank % 3 * width).reshape(rank % 3, width) + rank for rank in range(size)]
    parts = [part.astype(dtype) for part in parts]
    for future in on_ranks(size, lambda peers: peers.allgather(parts[peers.rank])):
        for got, expected in zip(future.result(), parts, strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)


def test_what_a_rank_sends_does_not_grow_with_the_cluster():
    def traffic(peers):
        peers.allreduce(np.ones(1000, np.int64))
        return peers.traffic()

    most = [max(future.result() for future in on_ranks(size, traffic)) for size in (7, 31)]
    assert most == [(3 * (8000 + 12), 3)] * 2


def test_strangers_neither_join_nor_stall_a_job():
    refusals = []

    def with_another_key(address):
        with pytest.raises(LinkError) as refusal:
            connect(address, "worker 0", Network(), 1)
        refusals.append(refusal)

    with ExitStack() as held:

        def call_first(addresses):
            for words in [b"", b"GET /", b"\xff" * 500, *[b""] * 100]:
                held.enter_context(socket.create_connection(addresses[0])).sendall(words)
            socket.create_connection(addresses[0]).close()
            thread = threading.Thread(target=with_another_key, args=[addresses[0]])
            thread.start()
            held.callback(thread.join)

        futures = on_ranks(3, lambda peers: peers.allreduce(np.array([peers.rank])), call_first)
    assert [future.result().tolist() for future in futures] == [[3]] * 3
    assert len(refusals) == 1


def test_nothing_listens_once_all_have_joined():
    def knock(peers):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(peers.address)
        return peers.allreduce(np.array([1]))[0]

    assert [future.result() for future in on_ranks(2, knock)] == [2, 2]


def test_one_rank_that_leaves_ends_all_others():
    futures = on_ranks(7, lambda peers: peers.rank == 5 or peers.allreduce(np.ones(3, int)))
    assert [isinstance(future.exception(), LinkError) for future in futures].count(True) == 6


def test_a_silent_rank_times_out():
    given_up = threading.Event()

    def job(peers):
        try:
            return given_up.wait() if peers.rank else peers.allreduce(np.ones(1, int))
        finally:
            given_up.set()

    with pytest.raises(LinkError, match="worker 1 was silent for 2 seconds"):
        on_ranks(2, job, timeout=2)[0].result()


def test_ranks_that_disagree_on_an_exchange_fail():
    futures = on_ranks(2, lambda peers: peers.allreduce(np.ones(2, ["i8", "f8"][peers.rank])))
    with pytest.raises(GlassboostError, match="out of step"):
        futures[0].result()


def test_python_objects_are_never_sent():
    with pytest.raises(TypeError):
        on_ranks(1, lambda peers: peers.allgather(np.array([print])))[0].result()
