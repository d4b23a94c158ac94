"""C++'s `mt19937` generator, with the distributions and the shuffle of GNU's standard library."""

import numpy as np

from glassboost.foundation.arrays import Doubles, Longs
from glassboost.foundation.kernel import inline, kernel, subroutine

# A state is the 624 words, then the place of the next one, then how many have been taken.
_N_WORDS, _SHIFT = 624, 397
_PLACE, _COUNT = _N_WORDS, _N_WORDS + 1
_MAX_WORD = 2**32 - 1


class Twister:
    def __init__(self, seed: int) -> None:
        self.state = np.empty(_COUNT + 1, np.int64)
        _seed(self.state, seed % 2**32)

    @property
    def n_taken(self) -> int:
        return int(self.state[_COUNT])

    def copy(self) -> "Twister":
        twister = object.__new__(Twister)
        twister.state = self.state.copy()
        return twister

    def word(self) -> int:
        return _take(self.state, 1)

    def skip(self, n_words: int) -> None:
        _take(self.state, n_words)

    def uniform(self, count: int) -> Doubles:
        """Return doubles in [0, 1). Each takes two words."""
        out = np.empty(count)
        _fill_uniform(self.state, out)
        return out


@subroutine
def reseed(state: Longs, seed: int) -> None:
    word = seed
    for i in range(_N_WORDS):
        state[i] = word
        word = (1812433253 * (word ^ (word >> 30)) + i + 1) & _MAX_WORD
    state[_PLACE] = state[_COUNT] = 0


@inline
def next_word(state: Longs) -> int:
    """Twist one word at a time, as many generators here give only a few."""
    at = state[_PLACE]
    after = at + 1 if at + 1 < _N_WORDS else 0
    far = at + _SHIFT if at + _SHIFT < _N_WORDS else at + _SHIFT - _N_WORDS
    mixed = (state[at] & 0x80000000) | (state[after] & 0x7FFFFFFF)
    word = state[far] ^ (mixed >> 1) ^ (-(mixed & 1) & 0x9908B0DF)
    state[at], state[_PLACE] = word, after
    state[_COUNT] += 1
    word ^= word >> 11
    word ^= (word << 7) & 0x9D2C5680
    word ^= (word << 15) & 0xEFC60000
    return word ^ (word >> 18)


@subroutine
def _below(state: Longs, limit: int, divides: bool) -> int:
    """Return an integer in [0, limit). GCC before 11 divides a word; later ones scale it."""
    step = _MAX_WORD // limit
    while True:
        word = next_word(state)
        if divides:
            if word < step * limit:
                return word // step
        elif (word * limit) & _MAX_WORD >= (2**32 - limit) % limit:
            return ((word * limit) >> 32) & _MAX_WORD


@subroutine
def shuffle(state: Longs, items: Longs, divides: bool) -> None:
    """One word gives two swaps, unless there are too many items for that."""
    at, count = 1, len(items)
    while at < count:
        if count > 65535 or (count - at) % 2:
            first = _below(state, at + 1, divides)
        else:
            both = _below(state, (at + 1) * (at + 2), divides)
            items[at], items[both // (at + 2)] = items[both // (at + 2)], items[at]
            first = both % (at + 2)
            at += 1
        items[at], items[first] = items[first], items[at]
        at += 1


@kernel
def _seed(state: Longs, seed: int) -> None:
    reseed(state, seed)


@kernel
def _take(state: Longs, count: int) -> int:
    word = 0
    for _ in range(count):
        word = next_word(state)
    return word


@kernel
def _fill_uniform(state: Longs, out: Doubles) -> None:
    for i in range(len(out)):
        low = next_word(state)
        out[i] = (low + next_word(state) * 2.0**32) * 2.0**-64
