"""Which node's histogram lies in which of the back end's buffers."""

import numpy as np

from glassboost.data.cuts import Cuts
from glassboost.foundation.arrays import Longs, Record
from glassboost.foundation.kernel import inline
from glassboost.foundation.structs import Struct, array
from glassboost.grow.batch import Batch

# For all histograms that are held at once. Beyond it, some are dropped and summed again.
HISTOGRAM_BUDGET_BYTES = 512 * 2**20
# One parent whose histogram was dropped needs two.
MIN_BUFFERS = 2
# More would only be address space: few levels have this many nodes.
MAX_BUFFERS = 4096
# On the CPU: two sums, a bin number, and a share of the flat histograms that rows are added to.
_BYTES_A_SLOT = 24


def buffers_within_budget(cuts: Cuts, n_outputs: int) -> int:
    """The count is the same on every device, so that unlike workers make the same batches."""
    size = _BYTES_A_SLOT * n_outputs * (int(cuts.slot_offsets[-1]) + 1)
    return min(max(HISTOGRAM_BUDGET_BYTES // size, MIN_BUFFERS), MAX_BUFFERS)


class Buffers(Struct):
    """Hands out the buffer that was freed last, which is the likeliest to be in the cache."""

    n_touched: int
    n_freed: int
    freed: Longs = array(np.int64)


@inline
def release(buffers: Buffers, node: Record) -> None:
    if node.buffer >= 0:
        buffers.freed[buffers.n_freed] = node.buffer
        buffers.n_freed += 1
        node.buffer = -1


@inline
def assign_to_summed(buffers: Buffers, batch: Batch) -> None:
    """If too few are free, the newest nodes before this batch lose theirs."""
    table, holder = batch.nodes.table, batch.first
    for job in range(batch.n_summed):
        while not buffers.n_freed and buffers.n_touched == len(buffers.freed):
            holder -= 1
            release(buffers, table[holder])
        if buffers.n_freed:
            buffers.n_freed -= 1
            table[batch.summed[job]].buffer = buffers.freed[buffers.n_freed]
        else:
            table[batch.summed[job]].buffer = buffers.n_touched
            buffers.n_touched += 1
