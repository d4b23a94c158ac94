"""The operations of the socket collective, against NumPy."""

import threading

import numpy as np
import pytest

from benchmarks.traffic import on_ranks
from glassboost import GlassboostError
from glassboost.cluster.butterfly import levels_of
from glassboost.cluster.links import LinkError
from glassboost.foundation.collective import all_to_all


@pytest.mark.parametrize("size", [1, 2, 3, 6, 11])
@pytest.mark.parametrize("reduction", ["sum", "max", "min"])
@pytest.mark.parametrize("length", [3, 50_001])
def test_allreduce_equals_numpy_and_leaves_its_input_alone(size, reduction, length):
    arrays = np.random.default_rng(0).integers(-(2**55), 2**55, (size, length, 2))
    given = arrays.copy()
    for future in on_ranks(size, lambda peers: peers.allreduce(given[peers.rank].T, reduction)):
        np.testing.assert_array_equal(future.result().T, getattr(np, reduction)(arrays, axis=0))
    np.testing.assert_array_equal(given, arrays)


@pytest.mark.parametrize("size", [1, 2, 11])
@pytest.mark.parametrize("dtype", ["?", "f4", [("a", "u1"), ("b", "f8", 2)]])
@pytest.mark.parametrize("width", [0, 3])
def test_allgather_gives_each_ranks_rows(size, dtype, width):
    parts = [np.arange(rank % 3 * width).reshape(rank % 3, width) + rank for rank in range(size)]
    parts = [part.astype(dtype) for part in parts]
    for future in on_ranks(size, lambda peers: peers.allgather(parts[peers.rank])):
        for got, expected in zip(future.result(), parts, strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("size", [1, 5, 11, 19])
def test_allmerge_takes_each_rank_once_and_in_order(size):
    def append_digits(parts):
        number = length = 0
        for digits, count in parts:
            number, length = number * 3**count + digits, length + count
        return np.array([number, length])

    def job(peers):
        return peers.allmerge(np.array([peers.rank % 3, 1]), append_digits).tolist()

    expected = int("".join(str(rank % 3) for rank in range(size)), 3)
    assert [future.result() for future in on_ranks(size, job)] == [[expected, size]] * size


@pytest.mark.parametrize("size", [1, 2, 7, 13])
def test_all_to_all_delivers_each_part_once(size):
    def part(source, target):
        return [100 * source + target] * ((source + target) % 3)

    def job(peers):
        parts = [np.array(part(peers.rank, target), np.int64) for target in range(size)]
        return sorted(each.tolist() for each in all_to_all("test", parts, peers))

    for rank, future in enumerate(on_ranks(size, job)):
        assert future.result() == sorted(part(source, rank) for source in range(size))


@pytest.mark.parametrize("size", [*range(2, 20), 63, 64, 65, 100, 257, 512, 513])
def test_levels_are_few_and_every_partner_expects_its_client(size):
    levels = [levels_of(rank, size) for rank in range(size)]
    assert max(map(len, levels)) == next(n for n in range(1, 9) if 8**n >= size)
    for rank, own in enumerate(levels):
        assert own[-1].own_group == range(rank, rank + 1)
        for depth, level in enumerate(own):
            assert len(level.partners) <= 7
            assert len(level.clients) <= 2 * len(level.partners)
            assert all(rank in levels[other][depth].clients for other in level.partners)
            assert all(rank in levels[other][depth].partners for other in level.clients)


@pytest.mark.parametrize("size", [4, 16])
def test_a_rank_sends_a_large_array_less_than_twice_however_large_the_cluster(size):
    def traffic(peers):
        peers.allreduce(np.ones(100_000, np.int64))
        return peers.traffic()[0]

    assert max(future.result() for future in on_ranks(size, traffic)) < 2 * 800_000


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


@pytest.mark.parametrize("words", [[], [-1], [2, 0, 0], [1, 1, 0], [1, 0, 2, 7], [1, 0, -1]])
def test_a_malformed_index_of_parts_is_refused(words):
    def job(peers):
        if peers.rank:
            return peers.reduce_scatter("test", lambda _: np.array(words, np.int64), lambda *_: 0)
        return all_to_all("test", [np.zeros(1, np.int64)] * 2, peers)

    with pytest.raises(GlassboostError, match="malformed"):
        on_ranks(2, job)[0].result()
