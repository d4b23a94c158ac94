"""Packed sums lose nothing, take little room, and are safe to read whatever they hold."""

from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from glassboost import GlassboostError
from glassboost.foundation.packed_sums import add_packed, allgather_packed, take_packed
from tests.workers import on_workers


def random_pairs(rng, density, shape=(3, 200)):
    """Every width and shift occurs, down to a lone sign bit."""
    pairs = rng.integers(-(2**63), 2**63, (*shape, 2))
    pairs = (pairs >> rng.integers(0, 64, 2)) << rng.integers(0, 64, 2) * (rng.random() < 0.5)
    return pairs * (rng.random((*shape, 1)) < density) * (rng.random(2) < 0.9)


@pytest.mark.parametrize("density", [0, 0.01, 0.5, 1])
def test_taking_and_adding_moves_a_range_of_cells(density):
    rng = np.random.default_rng(0)
    for _ in range(500):
        source, target = random_pairs(rng, density), random_pairs(rng, 1)
        start, stop = sorted(rng.integers(0, 201, 2).tolist())
        moved = np.zeros_like(source)
        moved[:, start:stop] = source[:, start:stop]
        left, total = source - moved, target + moved

        add_packed(take_packed(source, start, stop), target, start, stop)

        assert_array_equal(source, left)
        assert_array_equal(target, total)


def test_the_size_follows_the_occupied_cells_and_their_bits():
    pairs = np.zeros((1, 64_000, 2), np.int64)
    assert take_packed(pairs, 0, 64_000).nbytes < 150
    pairs[:, ::4] = np.random.default_rng(0).integers(-128, 128, (16_000, 2)) << 40
    assert take_packed(pairs, 0, 64_000).nbytes < 16_000 * 2 + 1000 * 12


def test_a_stream_of_another_length_is_refused():
    words = take_packed(np.arange(600).reshape(1, 300, 2), 0, 300)
    for other in [*(words[:length] for length in range(len(words))), np.append(words, 0)]:
        with pytest.raises(GlassboostError, match="malformed"):
            add_packed(other, np.zeros((1, 300, 2), np.int64), 0, 300)


def test_no_stream_writes_outside_its_cells():
    rng = np.random.default_rng(0)
    for _ in range(2000):
        words = take_packed(random_pairs(rng, 0.3), 50, 140)
        words[rng.integers(0, len(words), 2)] ^= rng.integers(-(2**63), 2**63, 2)
        target = np.zeros((3, 200, 2), np.int64)
        with suppress(GlassboostError):
            add_packed(words, target, 50, 140)
        assert not target[:, :50].any()
        assert not target[:, 140:].any()


def test_allgather_packed_joins_parts_of_any_length():
    parts = [np.arange(length) * -(3**length % 1000) for length in (5, 0, 1, 300)]
    for joined in on_workers(4, lambda peers: allgather_packed(parts[peers.rank], peers)):
        assert_array_equal(joined, np.concatenate(parts))
