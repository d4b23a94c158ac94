"""LightGBM's random numbers, which come from one linear congruential generator of 32 bits."""

import math
from functools import cache

import numpy as np

from glassboost.foundation.arrays import Array, Bools
from glassboost.foundation.kernel import kernel

_MULTIPLIER, _INCREMENT, _MASK = 214_013, 2_531_011, 2**32 - 1
# A uniform number is a whole number below this, divided by it.
N_LEVELS = 2**15
_SEEDS = ("data_random_seed", "bagging_seed", "drop_seed", "feature_fraction_seed")


@cache
def jumps(count: int) -> tuple[Array, Array]:
    """Return (a, c), so that a state x becomes `a[i] * x + c[i]` in i + 1 steps."""
    powers = np.cumprod(np.full(count, _MULTIPLIER, np.uint32), dtype=np.uint32)
    sums = np.cumsum(np.append(np.uint32(1), powers[:-1]), dtype=np.uint32)
    return powers, sums * np.uint32(_INCREMENT)


class Generator:
    def __init__(self, seed: int) -> None:
        self._state = seed & _MASK

    def level(self) -> int:
        self._state = (_MULTIPLIER * self._state + _INCREMENT) & _MASK
        return (self._state >> 16) % N_LEVELS

    def sample(self, size: int, count: int) -> Bools:
        """Return a mask (size,) of `count` places."""
        chosen = np.full(size, count >= size)
        if count < size:
            visits_all = count > 1 and count > size / math.log2(count)
            self._state = _choose(self._state, count, visits_all, chosen)
        return chosen


@kernel
def _choose(state: int, count: int, visits_all: bool, chosen: Bools) -> int:
    """Return the next state."""
    size = len(chosen)
    for place in range(0 if visits_all else size - count, size):
        state = (_MULTIPLIER * state + _INCREMENT) & _MASK
        if visits_all:
            chosen[place] = (state >> 16) % N_LEVELS * (size - place) < count * N_LEVELS
            count -= chosen[place]
        else:  # Floyd's method.
            drawn = (state & (_MASK >> 1)) % (place + 1)
            chosen[place if chosen[drawn] else drawn] = True
    return state


def seeds_from(seed: int) -> dict[str, int]:
    """Return the seeds that `seed` stands for."""
    generator = Generator(seed)
    return {name: generator.level() % (N_LEVELS - 1) for name in _SEEDS}
