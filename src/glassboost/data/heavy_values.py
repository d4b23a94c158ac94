"""How a column's bins are shared out when some of its values are heavy.

A value is heavy if it outweighs a bin's fair share. It is set aside with one bin, and the share is
taken again over the weight and the bins that remain, until no value outweighs it. The other values
lie in runs between the heavy ones, and the runs share the remaining bins by weight:

    weight   1 1 1 1  50  1 1 1 1 1 1 1 1  20  1 1 1 1
    6 bins  |-------|----|-------|-------|----|-------|
"""

import numpy as np

from glassboost.data.blocks import concatenated_ranges
from glassboost.foundation.arrays import Longs


def start_ranks(below: Longs, weights: Longs, total: int, max_bin: int) -> Longs:
    """Return the rank at which each of a column's `max_bin` bins starts.

    below, weights : for each heavy value in ascending order, the weight below it, and its own
    """
    run_starts = np.append(0, below + weights)
    run_weights = np.append(below, total) - run_starts
    n_bins = _share_out(run_weights, max_bin - len(below))
    run, step = _places_in_runs(n_bins)
    # In two parts, as the product with a run's weight could overflow.
    share, rest = np.divmod(run_weights[run], n_bins[run])
    return np.sort(np.append(below, run_starts[run] + step * share + step * rest // n_bins[run]))


def _share_out(run_weights: Longs, n_bins: int) -> Longs:
    """Return each run's number of bins. Each bin in turn goes to the run whose bins are heaviest.

    A run with no bin joins a heavy value's. To prevent that, the heaviest runs get a first bin
    however light they are, but only out of half of the bins, so no bin holds over two shares.
    """
    enough = np.ceil(run_weights / run_weights.sum() * n_bins).astype(np.int64)
    run, n_held = _places_in_runs(enough)
    need = run_weights[run] / np.maximum(n_held, 0.5)
    first_bins = np.flatnonzero(n_held == 0)
    need[first_bins[np.argsort(-need[first_bins], kind="stable")[: n_bins // 2]]] = np.inf
    return np.bincount(run[np.argsort(-need, kind="stable")[:n_bins]], minlength=len(run_weights))


def _places_in_runs(counts: Longs) -> tuple[Longs, Longs]:
    """Return the run of each of `counts.sum()` bins, and its number within that run."""
    runs = np.repeat(np.arange(len(counts)), counts)
    return runs, concatenated_ranges(np.zeros_like(counts), counts)
