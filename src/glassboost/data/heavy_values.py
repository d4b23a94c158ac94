"""How a column's bins are shared out when some of its values are heavy.

A value is heavy if it outweighs a bin's fair share. It is set aside with one bin, and the share is
taken again over the weight and the bins that remain, until no value outweighs it. The other values
lie in runs between the heavy ones, and the runs share the remaining bins by weight:

    weight   1 1 1 1  50  1 1 1 1 1 1 1 1  20  1 1 1 1
    6 bins  |-------|----|-------|-------|----|-------|
"""

import numpy as np

from glassboost.data.blocks import offsets_of
from glassboost.foundation.arrays import Longs, Records
from glassboost.foundation.kernel import inline, kernel, subroutine

# `need` and `run` make a heap of the runs. The other fields belong to the run of that number.
RUN = np.dtype([("need", "f8"), ("run", "i8"), ("weight", "i8"), ("n_bins", "i8")])


def start_ranks(n_heavy: Longs, below: Longs, weights: Longs, totals: Longs, max_bin: int) -> Longs:
    """Return (columns, max_bin): the rank at which each bin starts.

    n_heavy, totals : (columns,), the number of heavy values, and all weight
    below, weights : by column and then by value, the weight below each heavy value, and its own
    """
    ranks = np.empty((len(totals), max_bin), np.int64)
    _start_ranks(offsets_of(n_heavy), below, weights, totals, np.empty(max_bin, RUN), ranks)
    return ranks


@kernel
def _start_ranks(
    offsets: Longs, below: Longs, weights: Longs, totals: Longs, runs: Records, out: Longs
) -> None:
    for column in range(len(totals)):
        start, stop = offsets[column], offsets[column + 1]
        write_start_ranks(below[start:stop], weights[start:stop], totals[column], runs, out[column])


@subroutine
def write_start_ranks(below: Longs, weights: Longs, total: int, runs: Records, out: Longs) -> None:
    """Do what `start_ranks` does, for one column. `runs` is scratch, as long as `out`."""
    n_heavy, start = len(below), 0
    for run in range(n_heavy):
        runs[run].weight, start = below[run] - start, below[run] + weights[run]
    runs[n_heavy].weight = total - start
    if n_heavy:
        _share_out(runs[: n_heavy + 1], len(out) - n_heavy)
    else:
        runs[0].n_bins = len(out)
    at = start = 0
    for run in range(n_heavy + 1):
        n_bins = runs[run].n_bins
        # In two parts, as the product with a run's weight could overflow.
        share, rest = divmod(runs[run].weight, max(n_bins, 1))
        for step in range(n_bins):
            out[at + step] = start + step * share + step * rest // n_bins
        at += n_bins
        if run < n_heavy:
            out[at], at, start = below[run], at + 1, below[run] + weights[run]


@inline
def _share_out(runs: Records, n_bins: int) -> None:
    """Set each run's number of bins. Each bin in turn goes to the run whose bins are heaviest.

    A run with no bin joins a heavy value's. To prevent that, the heaviest runs get a first bin
    however light they are, but only out of half of the bins, so no bin holds over two shares.
    """
    total = n_given = 0
    for run in range(len(runs)):
        runs[run].n_bins, total = 0, total + runs[run].weight
    for turn in range(2):
        for run in range(len(runs)):
            runs[run].run, runs[run].need = run, _need(runs, run, total, n_bins)
        for place in range(len(runs) // 2, -1, -1):
            _sift_down(runs, place)
        while n_given < (n_bins if turn else n_bins // 2) and runs[0].need > 0:
            run, n_given = runs[0].run, n_given + 1
            runs[run].n_bins += 1
            runs[0].need = _need(runs, run, total, n_bins) if turn else 0.0
            _sift_down(runs, 0)


@inline
def _need(runs: Records, run: int, total: int, n_bins: int) -> float:
    """Return the weight of a run's bins, or 0 if it has its share of all `n_bins`, rounded up."""
    weight, n_held = float(runs[run].weight), runs[run].n_bins
    return weight / max(n_held, 0.5) if n_held < weight / total * n_bins else 0.0


@subroutine
def _sift_down(heap: Records, place: int) -> None:
    """The greatest need comes first, and of equal ones that of the first run."""
    need, run = heap[place].need, heap[place].run
    while 2 * place + 1 < len(heap):
        child = 2 * place + 1
        left, right = heap[child], heap[min(child + 1, len(heap) - 1)]
        child += (right.need > left.need) | ((right.need == left.need) & (right.run < left.run))
        if heap[child].need < need or (heap[child].need == need and heap[child].run > run):
            break
        heap[place].need, heap[place].run, place = heap[child].need, heap[child].run, child
    heap[place].need, heap[place].run = need, run
