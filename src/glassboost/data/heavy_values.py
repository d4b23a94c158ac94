"""How a column's bins are shared out when some of its values are heavy.

A value is heavy if it outweighs a bin's fair share. It is set aside with one bin, and the share is
taken again over the weight and the bins that remain, until no value outweighs it. The other values
lie in runs between the heavy ones, and the runs share the remaining bins by weight:

    weight   1 1 1 1  50  1 1 1 1 1 1 1 1  20  1 1 1 1
    6 bins  |-------|----|-------|-------|----|-------|
"""

import numpy as np

from glassboost.data.blocks import concatenated_ranges, offsets_of
from glassboost.foundation.arrays import Doubles, Longs


def start_ranks(n_heavy: Longs, below: Longs, weights: Longs, totals: Longs, max_bin: int) -> Longs:
    """Return (columns, max_bin): the rank at which each bin starts.

    n_heavy, totals : (columns,), the number of heavy values, and all weight
    below, weights : by column and then by value, the weight below each heavy value, and its own
    """
    ends = np.cumsum(n_heavy)
    run_starts = np.insert(below + weights, ends - n_heavy, 0)
    run_weights = np.insert(below, ends, totals) - run_starts
    n_bins = _share_out(run_weights, n_heavy + 1, max_bin - n_heavy)
    run, step = _places_in_runs(n_bins)
    # In two parts, as the product with a run's weight could overflow.
    share, rest = np.divmod(run_weights[run], n_bins[run])
    ranks, is_heavy = (
        np.empty((len(totals), max_bin), np.int64),
        np.arange(max_bin) < n_heavy[:, None],
    )
    ranks[is_heavy] = below
    ranks[~is_heavy] = run_starts[run] + step * share + step * rest // n_bins[run]
    return np.sort(ranks, kind="stable")


def _share_out(run_weights: Longs, n_runs: Longs, n_bins: Longs) -> Longs:
    """Return each run's number of bins. Each bin in turn goes to the run whose bins are heaviest.

    A run with no bin joins a heavy value's. To prevent that, the heaviest runs get a first bin
    however light they are, but only out of half of the bins, so no bin holds over two shares.

    n_runs, n_bins : (columns,)
    """
    column = np.repeat(np.arange(len(n_runs)), n_runs)
    totals = np.add.reduceat(run_weights, offsets_of(n_runs)[:-1])
    enough = np.ceil(run_weights / totals[column] * n_bins[column]).astype(np.int64)
    run, n_held = _places_in_runs(enough)
    need = run_weights[run] / np.maximum(n_held, 0.5)
    first_bins = np.flatnonzero(n_held == 0)
    need[first_bins[_neediest(need[first_bins], column[run[first_bins]], n_bins // 2)]] = np.inf
    return np.bincount(run[_neediest(need, column[run], n_bins)], minlength=len(run_weights))


def _neediest(need: Doubles, column: Longs, counts: Longs) -> Longs:
    """Return the places of each column's `counts` largest needs. Of equal ones, the first win."""
    _, place_in_column = _places_in_runs(np.bincount(column))
    return np.lexsort((-need, column))[place_in_column < counts[column]]


def _places_in_runs(counts: Longs) -> tuple[Longs, Longs]:
    """Return the run of each of `counts.sum()` bins, and its number within that run."""
    runs = np.repeat(np.arange(len(counts)), counts)
    return runs, concatenated_ranges(np.zeros_like(counts), counts)
