"""Exact sums and extremes over all rows: the recorder's only work for each row and round."""

import numpy as np

from glassboost.data.fingerprint import rank_of, wrapping_allreduce
from glassboost.foundation.arrays import Array, Doubles, Floats, Hashes, Ints, Longs
from glassboost.foundation.collective import Collective
from glassboost.foundation.intrinsics import (
    bits_of_double,
    bits_of_float,
    copy_every_other,
    prefetch,
    signed,
    unsigned,
)
from glassboost.foundation.kernel import inline, kernel
from glassboost.foundation.packed_records import PackedPositions
from glassboost.foundation.team import Team, task_range, team_kernel

# What is tallied of a quantity: sums, then the ranks of its extremes.
DIGEST, TOTAL, TOTAL_ABS, N_NEGATIVE, N_NON_FINITE, LOW, HIGH = range(7)

_MIN_TASK_CELLS = 25_000
_ROWS_PER_TILE = 512
# Threads write this far apart. Within a page, a CPU's prefetcher would take the other's lines.
_PAGE_BYTES = 4096
# Adding this to a double below 2^51 leaves the nearest integer in the low bits of the sum.
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))


class Tallier:
    """Makes the passes over all rows. A row's *tag*, 32 bits of its key, identifies it.

    sample : the rows whose values `tally` also copies
    """

    def __init__(self, row_keys: Hashes, sample: Longs, team: Team, collective: Collective) -> None:
        self._tags = (row_keys >> np.uint64(32)).astype(np.uint32)
        self._sample, self._team, self._collective = sample, team, collective
        self._tiles = np.empty((team.size, _ROWS_PER_TILE + _PAGE_BYTES // 4), np.float32)

    def tally(self, values: Floats, scales: Doubles, sampled: Floats) -> Longs:
        """Return the tallies (parts, quantities, 7) of all workers.

        values : (rows, outputs, quantities), in any layout
        scales : (quantities,), what the values are multiplied by before they are added
        sampled : out, (quantities, cells or more), the outputs of one sampled row after another
        """
        flat = values.ravel("K")
        if flat.base is None:  # It had to be copied.
            flat = (values := np.ascontiguousarray(values)).ravel()
        n_outputs, n_tasks = values.shape[1], self._team.n_tasks(values.size, _MIN_TASK_CELLS, 4)
        parts = np.empty((n_tasks, len(scales), HIGH + 1), np.int64)
        _tally(
            self._team, n_tasks, flat, values.strides, n_outputs, self._tags, self._sample, scales,
            self._tiles, parts, sampled,
        )  # fmt: skip
        if self._collective.size > 1:
            parts = np.concatenate(self._collective.allgather(parts))
            own = sampled[:, : len(self._sample) * n_outputs].T.copy()
            cells = np.concatenate(self._collective.allgather(own))
            sampled[:, : len(cells)] = cells.T
        return parts

    def tags_of(self, chosen: Array) -> tuple[int, int]:
        """Return the count of the rows where bool `chosen` (rows,) is true, and their tags' sum."""
        sums = np.empty(2, np.uint64)
        _add_chosen_tags(np.ascontiguousarray(chosen, bool), self._tags, sums)
        count, total = wrapping_allreduce(sums, self._collective).tolist()
        return count, total

    def tags_by_node(self, position: Ints | PackedPositions, n_nodes: int) -> Hashes:
        """Return (nodes,): the sum of the tags of the rows that end in each node."""
        if isinstance(position, PackedPositions):
            return wrapping_allreduce(position.leaf_sums(self._tags), self._collective)
        position = np.ascontiguousarray(position, np.int32)
        n_tasks = self._team.n_tasks(len(position), _MIN_TASK_CELLS, 2)
        parts = np.zeros((n_tasks, n_nodes + _PAGE_BYTES // 8), np.uint64)
        _add_tags(self._team, n_tasks, position, self._tags, parts)
        return wrapping_allreduce(np.add.reduce(parts[:, :n_nodes]), self._collective)


@inline
def _consecutive(values: Floats, step: int, tile: Floats) -> None:
    """Fill `tile` with every `step`th value."""
    n_copied = (len(tile) - 1) & ~7 if step == 2 else 0  # The last may have no value behind it.
    for i in range(0, n_copied, 8):
        copy_every_other(values, 2 * i, tile, i)
    at = unsigned(n_copied * step)  # Given `i * step`, the compiler would use slow gathers.
    for place in range(unsigned(n_copied), unsigned(len(tile))):
        tile[place] = values[at]
        at += unsigned(step)


@inline
def _tally_tile(values: Floats, tags: Array, salt: np.uint32, scale: float, out: Longs) -> None:
    # A loop's widest type sets how many values go in a vector, so the narrow work stands apart.
    n_negative = n_non_finite = np.int32(0)
    low, high = np.int32(out[LOW]), np.int32(out[HIGH])
    for i in range(len(tags)):
        n_negative = np.int32(n_negative + (values[i] < 0))
        n_non_finite = np.int32(n_non_finite + (not abs(values[i]) < np.float32(np.inf)))
        low, high = min(low, rank_of(values[i])), max(high, rank_of(values[i]))
    digest = unsigned(0)
    total = total_abs = unsigned(-len(tags)) * unsigned(_ROUNDER_BITS)
    for i in range(len(tags)):
        bits, tag = bits_of_float(values[i]), np.uint32(tags[i] + salt)
        # One 32 x 32 bit product, as in the NH hash: every CPU has it for vectors.
        other = np.uint32(np.uint32(bits ^ tag) * np.uint32(0x9E3779B1))
        digest += unsigned(np.uint32(bits + tag)) * unsigned(other)
        scaled = np.float64(values[i]) * scale
        total += unsigned(bits_of_double(scaled + _ROUNDER))
        total_abs += unsigned(bits_of_double(abs(scaled) + _ROUNDER))
    sums = digest, total, total_abs, unsigned(n_negative), unsigned(n_non_finite)
    for place in range(LOW):
        out[place] = signed(unsigned(out[place]) + sums[place])
    out[LOW], out[HIGH] = low, high


@team_kernel
def _tally(
    task: int,
    seat: int,
    flat: Floats,
    strides: tuple[int, int, int],
    n_outputs: int,
    tags: Array,
    sample: Longs,
    scales: Doubles,
    tiles: Floats,
    out: Longs,
    sampled: Floats,
) -> None:
    """strides : how many bytes apart a row's, an output's and a quantity's values lie in `flat`
    tiles : scratch, so that the main loops read consecutive values
    """
    row_step, output_step, quantity_step = strides[0] // 4, strides[1] // 4, strides[2] // 4
    for quantity in range(len(scales)):
        for place in range(LOW):
            out[task, quantity, place] = 0
        out[task, quantity, LOW], out[task, quantity, HIGH] = 2**31 - 1, -(2**31)

    first, last = task_range(task, len(out), len(tags))
    for start in range(first, last, _ROWS_PER_TILE):
        tile_tags = tags[start : min(start + _ROWS_PER_TILE, last)]
        for output in range(n_outputs):
            salt = np.uint32(output * 0x85EBCA6B)
            for quantity in range(len(scales)):
                values = flat[start * row_step + output * output_step + quantity * quantity_step :]
                for row in range(2 * _ROWS_PER_TILE, 3 * _ROWS_PER_TILE, 8):  # The tile after next.
                    prefetch(values, row * row_step)
                    prefetch(tile_tags, row)
                if row_step != 1:
                    _consecutive(values, row_step, tiles[seat, : len(tile_tags)])
                    values = tiles[seat]
                _tally_tile(values, tile_tags, salt, scales[quantity], out[task, quantity])

    first, last = task_range(task, len(out), len(sample))
    for quantity in range(len(scales)):
        for output in range(n_outputs):
            offset, cells = output * output_step + quantity * quantity_step, sampled[quantity]
            for i in range(first, last):
                value = flat[unsigned(sample[unsigned(i)] * row_step + offset)]
                cells[unsigned(i * n_outputs + output)] = value


@kernel
def _add_chosen_tags(chosen: Array, tags: Array, out: Hashes) -> None:
    count = total = unsigned(0)
    for row in range(len(tags)):
        count += unsigned(chosen[row])
        total += unsigned(tags[row] * np.uint32(chosen[row]))
    out[0], out[1] = count, total


@team_kernel
def _add_tags(task: int, _seat: int, position: Ints, tags: Array, out: Hashes) -> None:
    first, last = task_range(task, len(out), len(tags))
    sums = out[task]
    for row in range(unsigned(first), unsigned(last)):
        node = unsigned(position[row])
        if node < unsigned(len(sums)):
            sums[node] += unsigned(tags[row])
