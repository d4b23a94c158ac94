"""Fixed-point sums as workers send them: only the cells that are not zero, in the bits they need.

A cell is a pair of integers, such as a bin's gradient and hessian. A row of cells is cut into
blocks of 64, and each block is written to a stream of bits:

    1 bit              whether any cell is occupied. If none is, that is all.
    64 bits            which cells are
    2 x (6 + 7) bits   for each half of the pairs: how many low bits are 0 in all of them, and
                       how many bits they have above those
    ...                those bits of each occupied cell
"""

import numpy as np

from glassboost.foundation.arrays import Longs
from glassboost.foundation.collective import Collective, require_sound
from glassboost.foundation.intrinsics import signed, unsigned
from glassboost.foundation.kernel import inline, kernel

_BLOCK_CELLS = 64
_SHIFT_BITS, _WIDTH_BITS = 6, 7
_FORMAT_BITS = _SHIFT_BITS + _WIDTH_BITS
# The stream is read and written two words at a time, so it ends with one that is not used.
_SPARE_WORDS = 2
_NO_SUMS: Longs = np.empty(0, np.int64)


def take_packed(pairs: Longs, start: int, stop: int) -> Longs:
    """Pack the cells `start:stop` of each row of `pairs`, (rows, cells, 2), and set them to 0."""
    n_blocks = -(-(stop - start) // _BLOCK_CELLS)
    words = np.empty(2 * len(pairs) * (stop - start + n_blocks) + _SPARE_WORDS, np.int64)
    return words[: _take(pairs, start, stop, words)]


def add_packed(words: Longs, pairs: Longs, start: int, stop: int) -> None:
    """Add what `take_packed` took from the same cells on another worker."""
    require_sound(len(words) >= _SPARE_WORDS and _add(words, pairs, start, stop) == len(words))


def sum_shares(
    pairs: Longs, edges: list[int], collective: Collective, common: Longs = _NO_SUMS
) -> None:
    """Add up all workers' `pairs` in place, so that each has the totals of its share, and zeros.

    pairs : (rows, cells, 2)
    edges : (workers + 1,), rank r's share of each row is the cells `edges[r]:edges[r + 1]`
    common : a few more sums, of which every worker gets the totals
    """

    def take(ranks: range) -> Longs:
        return np.concatenate([common, take_packed(pairs, edges[ranks.start], edges[ranks.stop])])

    def add(ranks: range, message: Longs) -> None:
        add_packed(message[len(common) :], pairs, edges[ranks.start], edges[ranks.stop])
        common[:] += message[: len(common)]

    collective.reduce_scatter(f"sums{pairs.shape}{len(common)}", take, add)


def gather_shares(pairs: Longs, edges: list[int], collective: Collective) -> None:
    """After `sum_shares`, give every worker all the totals."""
    own = take_packed(pairs, edges[collective.rank], edges[collective.rank + 1])
    for rank, words in enumerate(collective.allgather(own)):
        add_packed(words, pairs, edges[rank], edges[rank + 1])


def allgather_packed(values: Longs, collective: Collective) -> Longs:
    """Return the `values` of all workers, end to end."""
    if collective.size == 1:
        return values
    pairs = np.append(values, np.zeros(len(values) % 2, np.int64)).reshape(1, -1, 2)
    own, parts = np.append(len(values), take_packed(pairs, 0, pairs.shape[1])), []
    for message in collective.allgather(own):
        # Even a block of zeros takes a bit.
        require_sound(len(message) > 0 and 0 <= message[0] <= 2 * _BLOCK_CELLS * 64 * len(message))
        pairs = np.zeros((1, (message[0] + 1) // 2, 2), np.int64)
        add_packed(message[1:], pairs, 0, pairs.shape[1])
        parts.append(pairs.reshape(-1)[: message[0]])
    return np.concatenate(parts)


@inline
def _put(words: Longs, at: int, bits: int) -> None:
    """Write from bit `at` on. Nothing has been written there yet."""
    word, used = unsigned(at >> 6), at & 63
    words[word] |= bits << used
    words[word + unsigned(1)] = signed((unsigned(bits) >> 1) >> (63 - used))


@inline
def _get(words: Longs, at: int) -> int:
    """Return the 64 bits from bit `at` on."""
    word, used = unsigned(at >> 6), at & 63
    low = signed(unsigned(words[word]) >> used)
    return low | ((words[word + unsigned(1)] << 1) << (63 - used))


@inline
def _low_bits(count: int) -> int:
    return -1 if count >= 64 else (1 << count) - 1


@inline
def _bit_length(bits: int) -> int:
    length = 0
    for step in (32, 16, 8, 4, 2, 1):
        length += step * (signed(unsigned(bits) >> (length + step)) != 0)
    return length + (bits != 0)


@inline
def _format_of(block: Longs, half: int) -> tuple[int, int]:
    """Return the shift and the width at which one half of every pair fits, with its sign."""
    bits = magnitudes = 0
    for cell in range(len(block)):
        value = block[cell, half]
        bits, magnitudes = bits | value, magnitudes | (value ^ (value >> 63))
    if not bits:
        return 0, 0
    shift = _bit_length(bits & -bits) - 1
    return shift, _bit_length(magnitudes >> shift) + 1


@inline
def _take_block(block: Longs, words: Longs, at: int) -> int:
    """Write a block's formats and cells, clear them, and return where that ends."""
    first_shift, first_width = _format_of(block, 0)
    second_shift, second_width = _format_of(block, 1)
    _put(words, at, first_shift | (first_width << _SHIFT_BITS))
    _put(words, at + _FORMAT_BITS, second_shift | (second_width << _SHIFT_BITS))
    at += 2 * _FORMAT_BITS
    first_mask, second_mask = _low_bits(first_width), _low_bits(second_width)
    for cell in range(len(block)):
        first, second = block[cell, 0], block[cell, 1]
        if first | second:
            _put(words, at, (first >> first_shift) & first_mask)
            _put(words, at + first_width, (second >> second_shift) & second_mask)
            at += first_width + second_width
            block[cell, 0] = block[cell, 1] = 0
    return at


@kernel
def _take(pairs: Longs, start: int, stop: int, words: Longs) -> int:
    """Return the count of words."""
    at = words[0] = 0
    for row in range(len(pairs)):
        for first in range(start, stop, _BLOCK_CELLS):
            block, occupied = pairs[row, first : min(first + _BLOCK_CELLS, stop)], 0
            for cell in range(len(block)):
                occupied |= signed((block[cell, 0] | block[cell, 1]) != 0) << cell
            _put(words, at, signed(occupied != 0))
            at += 1
            if occupied:
                _put(words, at, occupied)
                at = _take_block(block, words, at + _BLOCK_CELLS)
    _put(words, at, 0)
    return (at >> 6) + _SPARE_WORDS


@inline
def _value_of(bits: int, shift: int, width: int) -> int:
    unused = (64 - width) & 63
    return ((bits << unused) >> unused) << shift if width else 0


@inline
def _add_block(block: Longs, words: Longs, at: int, end: int) -> int:
    """Read all that follows a block's first bit. Return where it ends: `end`, if malformed."""
    if at + _BLOCK_CELLS + 2 * _FORMAT_BITS >= end:
        return end
    occupied, formats = _get(words, at), _get(words, at + _BLOCK_CELLS)
    first_shift, first_width = formats & 63, (formats >> _SHIFT_BITS) & 127
    formats >>= _FORMAT_BITS
    second_shift, second_width = formats & 63, (formats >> _SHIFT_BITS) & 127
    at += _BLOCK_CELLS + 2 * _FORMAT_BITS
    if max(first_width, second_width) > 64 or occupied & ~_low_bits(len(block)):
        return end
    for cell in range(len(block)):
        if (occupied >> cell) & 1:
            if at + first_width + second_width >= end:
                return end
            block[cell, 0] += _value_of(_get(words, at), first_shift, first_width)
            block[cell, 1] += _value_of(_get(words, at + first_width), second_shift, second_width)
            at += first_width + second_width
    return at


@kernel
def _add(words: Longs, pairs: Longs, start: int, stop: int) -> int:
    """Return the count of words that the stream should have. None beyond `words` is read."""
    at, end = 0, 64 * (len(words) - 1)
    for row in range(len(pairs)):
        for first in range(start, stop, _BLOCK_CELLS):
            if at >= end:
                return -1
            if _get(words, at) & 1:
                block = pairs[row, first : min(first + _BLOCK_CELLS, stop)]
                at = _add_block(block, words, at + 1, end)
            else:
                at += 1
    return (at >> 6) + _SPARE_WORDS
