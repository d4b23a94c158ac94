"""Exact cuts of sorted columns that are out of reach, as on a device, from a few look-ups.

A look-up gives the value at a rank, with its weight. The unseen values between two that were
looked up form a gap. Apply the rule for cuts as if each gap were one value. If it neither picks a
gap nor finds one heavy, it would have taken the same steps on the whole column. Otherwise those
gaps are divided by more look-ups. So the choice of ranks affects only how often that happens.
"""

from collections.abc import Callable

import numpy as np

from glassboost.data import quantiles
from glassboost.data.quantiles import BinStarts, SortedColumns
from glassboost.foundation.arrays import Bools, Longs

# From (2, n), columns and ranks, to (3, n): the key at each rank, and its column's weight below
# that key and up to and including it.
LookUp = Callable[[Longs], Longs]

_RANKS_A_GAP = 8


def probe_bin_starts(look_up: LookUp, totals: Longs, max_bin: int) -> BinStarts:
    """totals : (columns,), the weight of each"""
    columns = np.flatnonzero(totals)
    # These are enough for a column that has no heavy value.
    even = _spread(np.zeros_like(columns), totals[columns], max_bin)
    asked = _pairs(columns, np.column_stack([even, totals[columns] - 1]))
    seen = np.empty((4, 0), np.int64)
    while True:
        seen = np.hstack([seen, np.vstack([asked[0], look_up(asked)])])
        seen = seen[:, np.unique(seen[0] << 32 | seen[1], return_index=True)[1]]
        parts, is_gap = _with_gaps(seen, totals)
        crowded = quantiles.find_crowded(parts, max_bin)
        heavy = quantiles.find_heavy(parts, max_bin, crowded)
        ranks = heavy.ranks(totals, max_bin)
        counts, places = quantiles.pick(parts, max_bin, crowded, ranks)
        visited = np.concatenate([places, heavy.places])
        if not len(gaps := np.unique(visited[is_gap[visited]])):
            return quantiles.bin_starts_at(parts, counts, places)
        columns, below = parts.stops.searchsorted(gaps, "right"), parts.cumulative[gaps - 1]
        within = _pairs(columns, _spread(below, parts.cumulative[gaps] - below, _RANKS_A_GAP))
        uneven = np.unique(columns[ranks.rows[columns] >= 0])
        asked = np.hstack([within, _pairs(uneven, ranks.table[ranks.rows[uneven]])])


def _spread(starts: Longs, weights: Longs, count: int) -> Longs:
    """Return (ranges, count): evenly spaced ranks in each range, from its start on."""
    (share, rest), steps = np.divmod(weights[:, None], count), np.arange(count)
    return np.asarray(starts[:, None] + steps * share + steps * rest // count)


def _pairs(columns: Longs, ranks: Longs) -> Longs:
    return np.stack([np.repeat(columns, ranks.shape[1]), ranks.reshape(-1)])


def _with_gaps(seen: Longs, totals: Longs) -> tuple[SortedColumns, Bools]:
    """Return the values and gaps in order, and which are gaps.

    seen : (4, values), columns and look-ups. Each column's first and last value are among them.
    """
    columns, keys, below, through = seen
    follows_gap = (below > 0) & (below > np.roll(through, 1))
    own_places = np.arange(len(keys)) + np.cumsum(follows_gap)
    is_gap = np.ones(len(keys) + np.count_nonzero(follows_gap), bool)
    is_gap[own_places] = False
    columns, keys, cumulative = (
        np.repeat(each, 1 + follows_gap) for each in (columns, keys, through)
    )
    cumulative[is_gap] = below[follows_gap]
    bounds = columns.searchsorted(np.arange(len(totals) + 1))
    keys = (keys - is_gap).astype(np.uint32)
    return SortedColumns(bounds[:-1], bounds[1:], keys, cumulative, totals), is_gap
