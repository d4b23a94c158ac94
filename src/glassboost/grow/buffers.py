"""Which node's histogram lies in which of the back end's buffers."""

import numpy as np

from glassboost.foundation.arrays import Longs
from glassboost.grow.nodes import Nodes

# For all histograms that are held at once. Beyond it, some are dropped and summed again.
HISTOGRAM_BUDGET_BYTES = 512 * 2**20
# One parent whose histogram was dropped needs two.
MIN_BUFFERS = 2
# More would only be address space: few levels have this many nodes.
MAX_BUFFERS = 4096


def buffers_within_budget(histogram_bytes: int) -> int:
    return min(max(HISTOGRAM_BUDGET_BYTES // histogram_bytes, MIN_BUFFERS), MAX_BUFFERS)


class Buffers:
    """Hands out the buffer that was freed last, which is the likeliest to be in the cache."""

    def __init__(self, nodes: Nodes, n_buffers: int) -> None:
        self._nodes = nodes
        self._n_buffers = n_buffers
        self._n_touched = 0
        self._freed: list[int] = []

    def assign(self, slots: Longs, keep: Longs) -> None:
        """Give each of `slots` a buffer, if need be that of the newest node outside `keep`."""
        short = len(slots) - len(self._freed)
        fresh = min(max(short, 0), self._n_buffers - self._n_touched)
        self._freed[:0] = range(self._n_touched, self._n_touched + fresh)
        self._n_touched += fresh
        if short > fresh:
            holders = np.flatnonzero(self._nodes.table["buffer"][: self._nodes.size] >= 0)
            self.release(np.setdiff1d(holders, keep)[fresh - short :])
        first = len(self._freed) - len(slots)
        self._nodes.table["buffer"][slots] = self._freed[first:]
        del self._freed[first:]

    def hand_down(self, parents: Longs, heirs: Longs) -> None:
        buffers = self._nodes.table["buffer"]
        buffers[heirs] = buffers[parents]
        buffers[parents] = -1

    def release(self, slots: Longs) -> None:
        buffers = self._nodes.table["buffer"]
        self._freed += [buffer for buffer in buffers[slots].tolist() if buffer >= 0]
        buffers[slots] = -1
