"""Turns a sorted column into a run for each evaluated node.

A run is like those of `hist` (`grow/cpu/runs.py`), with a cell for each of the node's distinct
values. It lists their keys in place of bin numbers. One pass over the column prepares all nodes:

    many distinct values    *deal* the entries to their nodes, where they stay in order
    few                     *tally* them in a table of values by nodes
"""

import numpy as np

from glassboost.data.blocks import offsets_of
from glassboost.data.quantiles import NO_KEY
from glassboost.foundation.arrays import Array, Hashes, Longs
from glassboost.foundation.intrinsics import prefetch, signed, unsigned
from glassboost.foundation.kernel import inline
from glassboost.foundation.pairs import fixed_pair, minus, plus, read_pair, write_pair, zero_pair
from glassboost.foundation.structs import Struct, array, step
from glassboost.grow.cpu.runs import SMALLER, Runs, line_start
from glassboost.grow.exact.positions import N_IDLE_PLACES, Positions
from glassboost.grow.exact.sorted_columns import ENTRIES_AHEAD, SortedEntries, key_in, row_in

# A table of tallies pays if each of its cells stands for this many entries, and it stays in cache.
_ENTRIES_A_CELL, _MOST_CELLS = 4, 2**15


class ColumnRuns(Struct):
    """The arrays from `dealt` on have a row for each seat.

    node_starts : (evaluated nodes + 1,), where each one's entries go in `dealt`
    ends : where they end
    tallied_keys, tallied_sums, tallied_rows : by value, and twice by value and place
    """

    positions: Positions
    columns: SortedEntries
    runs: Runs
    node_starts: Longs = array(np.int64)
    dealt: Hashes = array(np.uint64, 2)
    ends: Longs = array(np.int64, 2)
    tallied_keys: Array = array(np.uint32, 2)
    tallied_sums: Longs = array(np.int64, 3, (2,))
    tallied_rows: Array = array(np.uint32, 2)

    def __init__(self, positions: Positions, columns: SortedEntries, n_seats: int) -> None:
        most_nodes = len(positions.batch.summed)
        runs = Runs(positions.batch, offsets_of(columns.n_keys + 2), n_seats)
        runs.allocate(0)
        super().__init__(
            positions=positions,
            columns=columns,
            runs=runs,
            node_starts=np.empty(most_nodes + 1, np.int64),
            dealt=np.empty((n_seats, len(positions.slots) + ENTRIES_AHEAD), np.uint64),
            ends=np.empty((n_seats, most_nodes + 2 * N_IDLE_PLACES), np.int64),
            tallied_keys=np.empty((n_seats, _MOST_CELLS), np.uint32),
            tallied_sums=np.empty((n_seats, _MOST_CELLS, 2), np.int64),
            tallied_rows=np.empty((n_seats, _MOST_CELLS), np.uint32),
        )


@step
def plan_dealing(maker: ColumnRuns) -> int:
    """Give each evaluated node room for an entry of each of its rows."""
    batch, starts = maker.positions.batch, maker.node_starts
    starts[0] = 0
    for place in range(batch.stop - batch.first):
        starts[place + 1] = starts[place] + batch.nodes.table[batch.first + place].n_rows
    return 0


@inline
def _n_places(maker: ColumnRuns) -> int:
    return maker.positions.batch.stop - maker.positions.batch.first + N_IDLE_PLACES


@inline
def _has_every_row(maker: ColumnRuns) -> bool:
    """Whether the one evaluated node does. Then the column lists its entries as it is."""
    return maker.positions.batch.first == 0 and maker.node_starts[1] == len(maker.positions.slots)


@inline
def _is_tallied(maker: ColumnRuns, feature: int) -> bool:
    n_entries = maker.columns.stops[feature] - maker.columns.starts[feature]
    most = min(n_entries // _ENTRIES_A_CELL, _MOST_CELLS)
    return maker.columns.n_keys[feature] * _n_places(maker) <= most and not _has_every_row(maker)


@inline
def _scales(maker: ColumnRuns) -> tuple[float, float]:
    scales = maker.positions.batch.nodes.scales[0, 0]
    return scales[0], scales[1]


@inline
def _deal(maker: ColumnRuns, seat: int, entries: Hashes) -> None:
    places, ends, dealt = maker.positions.places, maker.ends[seat], maker.dealt[seat]
    for place in range(_n_places(maker)):  # The idle places overwrite each other's entries.
        ends[place] = maker.node_starts[min(place, _n_places(maker) - N_IDLE_PLACES)]
    for entry in entries:
        place = places[row_in(entry)]
        end = ends[place]
        dealt[unsigned(end)], ends[place] = entry, end + 1


@inline
def _tally(maker: ColumnRuns, seat: int, entries: Hashes, n_keys: int) -> None:
    places, pairs, n_places = maker.positions.places, maker.positions.pairs, _n_places(maker)
    sums, counts, scales = maker.tallied_sums[seat], maker.tallied_rows[seat], _scales(maker)
    for cell in range(n_keys * n_places):
        sums[cell, 0] = sums[cell, 1] = counts[cell] = 0
    key, n_seen, first_cell = -1, 0, 0
    for entry in entries:
        if key_in(entry) != key:
            key, first_cell = key_in(entry), n_seen * n_places
            maker.tallied_keys[seat, n_seen], n_seen = key, n_seen + 1
        cell = first_cell + places[row_in(entry)]
        write_pair(
            sums, cell, plus(read_pair(sums, cell), fixed_pair(pairs, row_in(entry), scales))
        )
        counts[unsigned(cell)] += 1


@step
def prepare_column(maker: ColumnRuns, seat: int, feature: int) -> int:
    columns = maker.columns
    entries = columns.entries[columns.starts[feature] : columns.stops[feature]]
    if _is_tallied(maker, feature):
        _tally(maker, seat, entries, columns.n_keys[feature])
    elif not _has_every_row(maker):
        _deal(maker, seat, entries)
    return 0


@inline
def _run_of_entries(maker: ColumnRuns, entries: Hashes, run: int) -> int:
    """Return the run's last cell."""
    bins, sums, pairs = maker.runs.bins, maker.runs.sums[0], maker.positions.pairs
    last, running, previous, scales = run, zero_pair(), -1, _scales(maker)
    for i in range(len(entries)):
        entry = entries[unsigned(i)]
        prefetch(pairs, 2 * row_in(entries[unsigned(i + ENTRIES_AHEAD)]))
        running = plus(running, fixed_pair(pairs, row_in(entry), scales))
        last += key_in(entry) != previous
        bins[unsigned(last)] = previous = key_in(entry)
        write_pair(sums, last, running)
    return last


@inline
def _run_of_tallies(
    maker: ColumnRuns, seat: int, place: int, n_keys: int, run: int
) -> tuple[int, int]:
    """Return the run's last cell, and its count of rows."""
    last, running, n_rows = run, zero_pair(), 0
    for i in range(n_keys):
        cell = i * _n_places(maker) + place
        running = plus(running, read_pair(maker.tallied_sums[seat], cell))
        maker.runs.bins[unsigned(last + 1)] = maker.tallied_keys[seat, i]
        write_pair(maker.runs.sums[0], last + 1, running)
        last += maker.tallied_rows[seat, unsigned(cell)] > 0
        n_rows += signed(maker.tallied_rows[seat, unsigned(cell)])
    return last, n_rows


@inline
def _insert_omitted(runs: Runs, total: Longs, run: int, last: int, key: int) -> None:
    """Add a cell for `key` to a run that ends at `last`, with all that the node's sums lack."""
    bins, sums = runs.bins, runs.sums[0]
    rest, cell = minus(read_pair(total, 0), read_pair(sums, last)), last
    while cell > run and bins[unsigned(cell)] > key:
        bins[unsigned(cell + 1)] = bins[unsigned(cell)]
        write_pair(sums, cell + 1, plus(read_pair(sums, cell), rest))
        cell -= 1
    bins[cell + 1] = key
    write_pair(sums, cell + 1, plus(read_pair(sums, cell), rest))


@step
def write_run(maker: ColumnRuns, seat: int, place: int, feature: int) -> int:
    """Write the seat's run, from the column that it has prepared. Return its count of values."""
    runs, batch, columns = maker.runs, maker.positions.batch, maker.columns
    run, slot = line_start(runs, seat, SMALLER), batch.first + place
    write_pair(runs.sums[0], run, zero_pair())
    if _is_tallied(maker, feature):
        last, n_rows = _run_of_tallies(maker, seat, place, columns.n_keys[feature], run)
    else:
        if _has_every_row(maker):
            entries = columns.entries[columns.starts[feature] : columns.stops[feature]]
        else:
            entries = maker.dealt[seat, maker.node_starts[place] : maker.ends[seat, place]]
        last, n_rows = _run_of_entries(maker, entries, run), len(entries)
    if not n_rows:  # All of the node's rows have the omitted key, so there is nothing to split.
        return 0
    if columns.omitted[feature] != NO_KEY and n_rows < batch.nodes.table[slot].n_rows:
        _insert_omitted(runs, batch.nodes.sums[slot], run, last, columns.omitted[feature])
        last += 1
    runs.bins[run] = last - run - (runs.bins[last] == NO_KEY)
    return signed(runs.bins[run])
