"""Exact sums and extremes over all rows: the recorder's only work for each row and round."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from glassboost.data.fingerprint import floats_of_ranks, rank_of, wrapping_allreduce
from glassboost.events import read_only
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
from glassboost.foundation.kernel import inline
from glassboost.foundation.team import Team, task_range, team_kernel

_MIN_TASK_CELLS = 25_000
_ROWS_PER_TILE = 128
# Threads write this far apart. Within a page, a CPU's prefetcher would take the other's lines.
_PAGE_BYTES = 4096
_NOTHING_TALLIED = np.array([0, 0, 0, 0, 2**31 - 1, -(2**31)])
# Adding this to a double below 2^51 leaves the nearest integer in the low bits of the sum.
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))


def tally(
    values: Floats, tags: Array, scales: list[float], team: Team, collective: Collective
) -> tuple[list[Any], list[Any]]:
    """Return each quantity's four sums (see `_tally_tile`), and its lowest and highest value.

    values : (rows, outputs, quantities), in any layout
    """
    if any(stride < 0 or stride % 4 for stride in values.strides):
        values = values.copy()
    steps = tuple(stride // 4 for stride in values.strides)
    span = sum((n - 1) * step for n, step in zip(values.shape, steps, strict=True)) + 1
    flat = as_strided(values, (span if values.size else 0,), (4,), writeable=False)

    n_tasks = team.n_tasks(values.size, _MIN_TASK_CELLS, 4)
    parts = np.full((n_tasks, len(scales), 6), _NOTHING_TALLIED)
    tiles = np.empty((team.size, _ROWS_PER_TILE + _PAGE_BYTES // 4), np.float32)
    _tally(team, n_tasks, flat, steps, values.shape[1], tags, np.array(scales), tiles, parts)
    sums = collective.allreduce(parts[:, :, :4].sum(axis=0))
    extremes = collective.allreduce((parts[:, :, 4:] * (-1, 1)).max(axis=0), "max")
    return sums.tolist(), floats_of_ranks((extremes * (-1, 1)).astype(np.int32)).tolist()


def tags_by_node(
    position: Ints, n_nodes: int, tags: Array, team: Team, collective: Collective
) -> Hashes:
    """Return (nodes,): the sum of the tags of the rows that end in each node."""
    position = read_only(np.ascontiguousarray(position, np.int32))
    n_tasks = team.n_tasks(len(position), _MIN_TASK_CELLS, 2)
    parts = np.zeros((n_tasks, n_nodes + _PAGE_BYTES // 8), np.uint64)
    _add_tags(team, n_tasks, position, tags, parts)
    return wrapping_allreduce(parts[:, :n_nodes].sum(axis=0), collective)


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
    """Add to digest, sum, sum of magnitudes, count of negatives, lowest rank and highest rank."""
    # A loop's widest type sets how many values go in a vector, so the narrow work stands apart.
    n_negative, low, high = np.int32(0), np.int32(out[4]), np.int32(out[5])
    for i in range(len(tags)):
        n_negative = np.int32(n_negative + (values[i] < 0))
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
    for place, amount in enumerate((digest, total, total_abs, unsigned(n_negative))):
        out[place] = signed(unsigned(out[place]) + amount)
    out[4], out[5] = low, high


@team_kernel
def _tally(
    task: int,
    seat: int,
    flat: Floats,
    steps: tuple[int, int, int],
    n_outputs: int,
    tags: Array,
    scales: Doubles,
    tiles: Floats,
    out: Longs,
) -> None:
    """steps : how far apart a row's, an output's and a quantity's values lie in `flat`
    tiles : scratch, so that the main loops read consecutive values
    out : (tasks, quantities, 6)
    """
    first, last = task_range(task, len(out), len(tags))
    for start in range(first, last, _ROWS_PER_TILE):
        tile_tags = tags[start : min(start + _ROWS_PER_TILE, last)]
        for output in range(n_outputs):
            salt = np.uint32(output * 0x85EBCA6B)
            for quantity in range(len(scales)):
                values = flat[start * steps[0] + output * steps[1] + quantity * steps[2] :]
                for row in range(2 * _ROWS_PER_TILE, 3 * _ROWS_PER_TILE, 8):  # The tile after next.
                    prefetch(values, row * steps[0])
                    prefetch(tile_tags, row)
                if steps[0] != 1:
                    _consecutive(values, steps[0], tiles[seat, : len(tile_tags)])
                    values = tiles[seat]
                _tally_tile(values, tile_tags, salt, scales[quantity], out[task, quantity])


@team_kernel
def _add_tags(task: int, _seat: int, position: Ints, tags: Array, out: Hashes) -> None:
    first, last = task_range(task, len(out), len(tags))
    sums = out[task]
    for row in range(unsigned(first), unsigned(last)):
        node = unsigned(position[row])
        if node < unsigned(len(sums)):
            sums[node] += unsigned(tags[row])
