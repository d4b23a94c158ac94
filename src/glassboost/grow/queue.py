"""The order in which nodes are split, which is all that the growth policies differ in.

A queue *keeps* a split by giving its children their ids.
"""

import heapq
import sys
from collections import deque
from collections.abc import Callable
from typing import Protocol

import numpy as np

from glassboost.foundation.arrays import Array, Longs
from glassboost.foundation.params import Params
from glassboost.grow.nodes import Nodes
from glassboost.grow.rules import ADMITTED


class Queue(Protocol):
    def push(self, slots: Longs) -> None:
        """Offer evaluated nodes whose best split is admitted."""

    def pop(self, limit: int) -> Longs:
        """Return up to `limit` nodes to open next. None means that the trees are finished."""


def make_queue(nodes: Nodes, params: Params, look_ahead: bool) -> Queue:
    budget = _SplitBudget(nodes, params.max_leaves)
    if params.grow_policy == "lossguide":
        return _Lossguide(nodes, budget, look_ahead)
    return Depthwise(nodes, budget.spend_each)


class _SplitBudget:
    """Counts each tree's ids, and the splits that `max_leaves` still allows."""

    def __init__(self, nodes: Nodes, max_leaves: int) -> None:
        self.splits_left = [max_leaves - 1 if max_leaves else sys.maxsize] * nodes.n_trees
        self._next_id = [1] * nodes.n_trees

    def spend(self, tree: int) -> int:
        """Return the left child's id for one more split, or -1 if the tree is full."""
        if not self.splits_left[tree]:
            return -1
        self.splits_left[tree] -= 1
        self._next_id[tree] += 2
        return self._next_id[tree] - 2

    def spend_each(self, nodes: Nodes, slots: Longs) -> Array:
        return np.array([self.spend(tree) for tree in nodes.table["tree"][slots].tolist()])


class Depthwise:
    """First in, first out. `left_ids` numbers the left children; -1 keeps a node a leaf."""

    def __init__(self, nodes: Nodes, left_ids: Callable[[Nodes, Longs], Array]) -> None:
        self._nodes, self._left_ids = nodes, left_ids
        self._waiting: deque[Longs] = deque()

    def push(self, slots: Longs) -> None:
        left_ids = self._left_ids(self._nodes, slots)
        self._nodes.table["left_id"][slots] = left_ids
        kept = slots[left_ids >= 0]
        if len(kept):
            self._waiting.append(kept)

    def pop(self, limit: int) -> Longs:
        if not self._waiting:
            return np.empty(0, np.int64)
        slots = self._waiting.popleft()
        if len(slots) > limit:
            self._waiting.appendleft(slots[limit:])
        return slots[:limit]


class _Lossguide:
    """The greatest gain first, and the lower id on a tie.

    One node at a time would cost a round of Python and thread hand-offs for each. So, looking
    ahead, nodes that are likely to get their turn are opened early and kept when it comes. Those
    that never get it stay leaves, so the tree is the same.
    """

    # The share of the remaining splits to open early. More wastes work; less makes more batches.
    _SHARE_AHEAD = 0.3

    def __init__(self, nodes: Nodes, budget: _SplitBudget, look_ahead: bool) -> None:
        self._nodes, self._budget, self._look_ahead = nodes, budget, look_ahead
        self._heaps: list[list[tuple[float, int, int]]] = [[] for _ in nodes.roots]
        self._gains: dict[int, float] = {}
        # Kept splits whose children are not on the heap yet.
        self._last_kept: dict[int, int] = {}

    def push(self, slots: Longs) -> None:
        gains = self._nodes.splits["gain"][slots]
        self._gains.update(zip(slots.tolist(), gains.tolist(), strict=True))
        for root in slots[slots < self._nodes.n_trees].tolist():
            self._heaps[root].append((-self._gains[root], 0, root))

    def pop(self, limit: int) -> Longs:
        due = {tree: self._advance(tree) for tree in range(self._nodes.n_trees)}
        self._last_kept = {tree: slot for tree, slot in due.items() if slot >= 0}
        batch = list(self._last_kept.values())
        if self._look_ahead:
            for tree in self._last_kept:
                batch += self._likely_next(tree)
        return np.array(batch[:limit], np.int64)

    def _advance(self, tree: int) -> int:
        """Keep splits in turn, up to one that is not open yet. Return its slot, or -1."""
        lefts, left_ids = self._nodes.table["left"], self._nodes.table["left_id"]
        heap, slot = self._heaps[tree], self._last_kept.get(tree, -1)
        while True:
            for side in range(2 if slot >= 0 else 0):
                child = int(lefts[slot]) + side
                if child in self._gains:
                    heapq.heappush(heap, (-self._gains[child], int(left_ids[slot]) + side, child))
            if not heap or not self._budget.splits_left[tree]:
                return -1
            slot = heapq.heappop(heap)[2]
            left_ids[slot] = self._budget.spend(tree)
            if lefts[slot] < 0:
                return slot

    def _likely_next(self, tree: int) -> list[int]:
        table, splits = self._nodes.table[: self._nodes.size], self._nodes.splits
        admitted = splits["verdict"][: len(table)] == ADMITTED
        waiting = np.flatnonzero(admitted & (table["tree"] == tree) & (table["left_id"] < 0))
        count = min(int(self._budget.splits_left[tree] * self._SHARE_AHEAD), len(waiting))
        best = waiting[np.argsort(-splits["gain"][waiting], kind="stable")[:count]]
        return best[table["left"][best] < 0].tolist()
