"""Columns that are sorted once, so that new weights need only one pass to give new cuts."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from glassboost.data import quantiles
from glassboost.data.blocks import Block, DenseBlock, concatenated_ranges, offsets_of
from glassboost.data.by_column import ColumnOrder, transpose_keys
from glassboost.data.heavy_values import RUN, write_start_ranks
from glassboost.data.quantiles import NO_KEY, Keys
from glassboost.foundation.arrays import Array, Floats, Hashes, Longs, Records
from glassboost.foundation.collective import Collective, all_to_all, require_sound
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.intrinsics import prefetch, unsigned
from glassboost.foundation.kernel import inline
from glassboost.foundation.sorting import sort_keys
from glassboost.foundation.team import Team, task_range, team_kernel
from glassboost.foundation.threads import run_row_blocks

ROW_BITS = np.uint64(0xFFFFFFFF)
TASK_ENTRIES = 4_000
_KEY_SHIFT = np.uint64(32)
_ENTRIES_AHEAD = 32
_ENTRIES_A_THREAD = 50_000


@dataclass(frozen=True, eq=False)
class Strip:
    """Some columns' present cells. Column `columns[j]` owns `entries[offsets[j]:offsets[j + 1]]`.

    entries : key * 2^32 + row
    """

    columns: Longs
    offsets: Longs
    entries: Hashes

    def part(self, span: slice) -> "Strip":
        """Return a copy of some consecutive columns."""
        offsets = self.offsets[span.start : span.stop + 1]
        entries = self.entries[offsets[0] : offsets[-1]].copy()
        return Strip(self.columns[span].copy(), offsets - offsets[0], entries)


def unsorted_strips(
    blocks: Iterable[Block], columns: Longs, first_row: int, n_threads: int
) -> Iterator[Strip]:
    """Yield each block's cells of the ascending `columns`, by row within each column."""
    for block in blocks:
        counts, entries = _entries_of_block(block, columns, first_row, n_threads)
        yield Strip(columns, offsets_of(counts), entries)
        first_row += block.n_rows


def joined(parts: list[Strip]) -> Strip:
    """Join the rows of strips that have the same columns."""
    if len(parts) == 1:
        return parts[0]
    offsets = np.sum([part.offsets for part in parts], axis=0)
    entries, cursors = np.empty(offsets[-1], np.uint64), offsets[:-1].copy()
    for part in parts:
        counts = np.diff(part.offsets)
        entries[concatenated_ranges(cursors, counts)] = part.entries
        cursors += counts
    return Strip(parts[0].columns, offsets, entries)


def sent_to_owners(own: list[Strip], n_rows: int, peers: Collective) -> Strip | None:
    """Send `own[rank]` to each rank that has one. Return this one's, with all workers' rows."""
    if peers.size == 1:
        return own[0]
    parts = [np.concatenate([strip.offsets, strip.entries.view(np.int64)]) for strip in own]
    parts += [np.empty(0, np.int64)] * (peers.size - len(own))
    received = all_to_all("strips", parts, peers)
    if peers.rank >= len(own):
        return None
    return joined([_read_strip(words, own[peers.rank].columns, n_rows) for words in received])


def _read_strip(words: Longs, columns: Longs, n_rows: int) -> Strip:
    offsets, entries = words[: len(columns) + 1], words[len(columns) + 1 :].view(np.uint64)
    require_sound(len(offsets) > len(columns) and offsets[0] == 0 and offsets[-1] == len(entries))
    require_sound((offsets[:-1] <= offsets[1:]).all() and ((entries & ROW_BITS) < n_rows).all())
    return Strip(columns, offsets, entries)


def sort_in_place(strip: Strip, n_threads: int) -> Strip:
    def sort(first: int, stop: int) -> None:
        for start, end in pairwise(strip.offsets[first : stop + 1].tolist()):
            sort_keys(strip.entries[start:end], low_bit=32)

    n_helpful = 1 + len(strip.entries) // _ENTRIES_A_THREAD
    run_row_blocks(sort, len(strip.columns), min(n_threads, n_helpful), 1)
    return strip


def _entries_of_block(
    block: Block, columns: Longs, first_row: int, n_threads: int
) -> tuple[Longs, Hashes]:
    if isinstance(block, DenseBlock):
        keys = np.empty((len(columns), block.n_rows), np.uint32)
        transpose_keys(block.values, columns, keys, n_threads)
        rows = np.arange(block.n_rows, dtype=np.uint32)
        entries, is_present = _packed(keys, rows, first_row), keys != NO_KEY
        if is_present.all():
            return np.full(len(columns), block.n_rows), entries.reshape(-1)
        return is_present.sum(axis=1), entries[is_present]
    is_wanted = np.zeros(block.n_columns, bool)
    is_wanted[columns] = True
    block = block.take_entries(is_wanted[block.indices])
    order, rows = ColumnOrder(block, n_threads), np.empty(len(block.values), np.uint32)
    keys = quantiles.keys_of(order.values(rows))
    return np.diff(order.column_ptr)[columns], _packed(keys, rows, first_row)


def _packed(keys: Keys, rows: Array, first_row: int) -> Hashes:
    entries = keys.astype(np.uint64)
    entries <<= _KEY_SHIFT
    entries |= rows + np.uint32(first_row)
    return entries


class _Scratch(NamedTuple):
    """Each has a row for each seat of the team.

    running, firsts : by distinct value, the weight below it, and the place of its first entry
    by_bin : (seats, 3, max_bin), the weight below each heavy value, its own, and the bins' ranks
    """

    running: Longs
    firsts: Array
    by_bin: Longs
    runs: Records


class StripCutter:
    """Applies the rule of `quantiles.py` to sorted strips, and keeps the scratch for that.

    load_strips : each returns a strip, which may be on disk
    longest : the most entries that a column has
    """

    def __init__(
        self, load_strips: list[Callable[[], Strip]], longest: int, max_bin: int, n_threads: int
    ) -> None:
        self._load_strips, self._max_bin, self._team = load_strips, max_bin, Team(n_threads)
        self._scratch = _Scratch(
            np.empty((n_threads, longest + 2), np.int64),
            np.empty((n_threads, longest + 1), np.uint32),
            np.empty((n_threads, 3, max_bin), np.int64),
            np.empty((n_threads, max_bin), RUN),
        )

    def cut(self, weights: Longs) -> Iterable[tuple[Strip, Longs, Floats]]:
        """Yield each strip with its `starts` and its columns' inner cuts.

        starts : (columns, max_bin + 1), the entry at which each bin starts, and the last ends
        """
        team = self._team
        for load in self._load_strips:
            strip = load()
            starts = np.empty((len(strip.columns), self._max_bin + 1), np.int64)
            keys = np.empty((len(starts), self._max_bin - 1), np.uint32)
            n_tasks = min(team.n_tasks(len(strip.entries), TASK_ENTRIES), len(starts))
            arrays = strip.offsets, strip.entries, weights, self._scratch, starts, keys
            _cut_columns(team, n_tasks, n_tasks, *arrays)
            if starts[:, 0].min() < 0:
                raise GlassboostError(
                    "A column has fewer values with weight than its cuts have bins. The weights "
                    "have changed since the cuts were taken, so start a new training."
                )
            yield strip, starts, quantiles.values_of(keys)


@inline
def _weigh_values(entries: Hashes, weights: Longs, running: Longs, firsts: Array) -> int:
    """Return the number of distinct values that have weight. There is no branch to mispredict."""
    n_values = total = below = running[0] = first = 0
    last = len(entries) - 1
    for i in range(len(entries)):
        prefetch(weights, entries[unsigned(min(i + _ENTRIES_AHEAD, last))] & ROW_BITS)
        entry, following = entries[i], entries[unsigned(min(i + 1, last))]
        total += weights[entry & ROW_BITS]
        is_end = ((entry ^ following) > ROW_BITS) | (i == last)
        running[unsigned(n_values + 1)], firsts[unsigned(n_values)] = total, first
        n_values += is_end & (total > below)
        below, first = (total, i + 1) if is_end else (below, first)
    return n_values


@inline
def _list_heavy(running: Longs, below: Longs, weights: Longs) -> int:
    """Write the weight below each heavy value, and its own. Return their number."""
    max_bin, total, ends = len(below), running[-1], running[1:]
    n_heavy, n_before, heavy_weight, share = 0, -1, 0, 0
    while n_heavy > n_before:
        share = (total - heavy_weight) // (max_bin - n_heavy)
        n_before, n_heavy, heavy_weight = n_heavy, 0, 0
        for value in range(len(ends)):
            weight = ends[value] - running[value]
            n_heavy += weight > share
            heavy_weight += weight if weight > share else 0
    at = 0
    for value in range(len(ends) if n_heavy else 0):
        weight = ends[value] - running[value]
        below[unsigned(at)], weights[unsigned(at)] = running[value], weight
        at += weight > share
    return n_heavy


@team_kernel
def _cut_columns(
    task: int,
    seat: int,
    n_tasks: int,
    offsets: Longs,
    entries: Hashes,
    weights: Longs,
    scratch: _Scratch,
    out_starts: Longs,
    out_keys: Keys,
) -> None:
    """A column with fewer than `max_bin` distinct values with weight gets a start of -1."""
    running, firsts, by_bin = scratch.running[seat], scratch.firsts[seat], scratch.by_bin[seat]
    below, own, ranks, max_bin = by_bin[0], by_bin[1], by_bin[2], by_bin.shape[1]
    first, stop = task_range(task, n_tasks, len(out_starts))
    for column in range(first, stop):
        start, end = offsets[column], offsets[column + 1]
        n_values = _weigh_values(entries[start:end], weights, running, firsts)
        if n_values < max_bin:
            out_starts[column, 0] = -1
            continue
        n_heavy = _list_heavy(running[: n_values + 1], below, own)
        total = running[n_values]
        write_start_ranks(below[:n_heavy], own[:n_heavy], total, scratch.runs[seat], ranks)
        out_starts[column, 0], out_starts[column, max_bin], value = start, end, 0
        for code in range(1, max_bin):
            value, rank, latest = value + 1, ranks[code], n_values - max_bin + code
            while value < latest and running[unsigned(value + 1)] <= rank:
                value += 1
            out_starts[column, code] = place = start + firsts[unsigned(value)]
            out_keys[column, code - 1] = entries[unsigned(place)] >> _KEY_SHIFT
