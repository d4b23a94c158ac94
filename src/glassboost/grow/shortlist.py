"""What the driver notes of each node for observers: its best few candidates, and its draw."""

import zlib

import numpy as np

from glassboost.foundation.arrays import Array, Longs, Records
from glassboost.foundation.kernel import inline
from glassboost.foundation.structs import Struct, array, call, step
from glassboost.grow.choice import Choice
from glassboost.grow.nodes import LEFT, SPLIT, extended
from glassboost.grow.rules import COLUMN_SAMPLE

N_BEST_CANDIDATES = 3
_ALL_BITS = 0xFFFFFFFF
# What each byte does to the register of CRC-32, which zlib shows inverted.
_CRC_STEPS = np.array([zlib.crc32(bytes([i]), _ALL_BITS) ^ _ALL_BITS for i in range(256)])


class Shortlist(Struct):
    """The arrays are by slot, and hold something only for a node that was evaluated.

    ranks, notes_draws : which of the two are wanted
    splits : (slots, places), the node's own split and then the others by gain. An unfilled place
        has feature -1.
    left_sums : (slots, places, outputs, 2)
    code_starts : (slots, places), in `Nodes.codes`
    undrawn : (slots, 2), how many features column sampling left out, and the CRC-32 of them
    """

    choice: Choice
    ranks: bool
    notes_draws: bool
    splits: Records = array(SPLIT, 2)
    left_sums: Longs = array(np.int64, 4)
    code_starts: Longs = array(np.int64, 2)
    undrawn: Longs = array(np.int64, 2)

    def __init__(self, choice: Choice) -> None:
        shape = (0, N_BEST_CANDIDATES)
        super().__init__(
            choice=choice,
            splits=np.empty(shape, SPLIT),
            left_sums=np.empty((*shape, *choice.batch.nodes.sums.shape[1:]), np.int64),
            code_starts=np.empty(shape, np.int64),
            undrawn=np.empty((0, 2), np.int64),
        )

    def reserve(self, n_slots: int) -> None:
        for name in ("splits", "left_sums", "code_starts", "undrawn"):
            setattr(self, name, extended(getattr(self, name), n_slots))


@inline
def _list_best(shortlist: Shortlist, slot: int, index: int) -> None:
    nodes, candidates = shortlist.choice.batch.nodes, shortlist.choice.batch.candidates
    splits, listed, own = (
        candidates.splits[index],
        shortlist.splits[slot],
        nodes.splits[slot].feature,
    )
    for place in range(N_BEST_CANDIDATES):
        best, best_gain = -1, -np.inf
        for feature in range(len(splits)):
            gain = np.inf if feature == own else splits[feature].gain
            is_free = splits[feature].feature >= 0
            for earlier in range(place):
                is_free &= listed[earlier].feature != feature
            if is_free and gain > best_gain:
                best, best_gain = feature, gain
        if best < 0:
            return
        listed[place] = splits[best]
        left, kept = candidates.sums[index, best, LEFT], shortlist.left_sums[slot, place]
        for output in range(len(left)):
            kept[output, 0], kept[output, 1] = left[output, 0], left[output, 1]
        if nodes.is_categorical[best]:
            shortlist.code_starts[slot, place] = call(shortlist.choice.keep_codes, index, best)


@inline
def _note_undrawn(vetoes: Array, out: Longs) -> None:
    count, register = 0, _ALL_BITS
    for feature in range(len(vetoes)):
        if vetoes[feature] == COLUMN_SAMPLE:
            count += 1
            for shift in range(0, 32, 8):  # As a little-endian int32.
                register = _CRC_STEPS[(register ^ (feature >> shift)) & 0xFF] ^ (register >> 8)
    out[0], out[1] = count, register ^ _ALL_BITS


@step
def note_batch(shortlist: Shortlist) -> int:
    batch = shortlist.choice.batch
    for slot in range(batch.first, batch.nodes.size):
        shortlist.undrawn[slot, 0] = shortlist.undrawn[slot, 1] = 0
        for place in range(N_BEST_CANDIDATES):
            shortlist.splits[slot, place].feature = -1
        if slot < batch.stop and shortlist.ranks:
            _list_best(shortlist, slot, slot - batch.first)
        if slot < batch.stop and shortlist.notes_draws:
            _note_undrawn(batch.vetoes[slot - batch.first], shortlist.undrawn[slot])
    return 0
