"""Each row's leaf in each tree, from which a margin is summed again when tree weights change.

Subtracting a tree's old part would round differently from a prediction, and the error would depend
on where a run was resumed. So the sum starts over, with a look-up in place of each walk.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from glassboost.foundation.arrays import Array, Floats, Ints, Longs
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.team import Team, task_range, team_kernel
from glassboost.model.tree import Tree

MAX_BYTES = 2**29
_TREES_A_CHUNK = 512
_TILE_ROWS = 4096
_LOOK_UPS_WORTH_A_THREAD = 50_000


class _Chunk:
    """Consecutive trees whose node ids fit one type. The last tree ends at `starts[n_trees]`."""

    def __init__(self, n_rows: int, dtype: DTypeLike, room: int) -> None:
        self.leaves = np.empty((room, n_rows), dtype)
        self.starts, self.outputs = np.zeros(room + 1, np.int64), np.zeros(room, np.int64)
        self.values, self.n_trees = np.empty(0, np.float32), 0

    def append(self, tree: Tree, output: int, leaves: Ints) -> None:
        at = self.n_trees
        self.leaves[at], self.outputs[at] = leaves, output
        self.values = np.concatenate([self.values, tree.value[:, 0]])
        self.starts[at + 1], self.n_trees = len(self.values), at + 1


class LeafCache:
    """Holds a model's first `n_trees` trees: as many as fit in `MAX_BYTES`."""

    def __init__(self, n_rows: int) -> None:
        self.n_trees, self.is_full = 0, False
        self._n_rows, self._free_bytes = n_rows, MAX_BYTES
        self._chunks: list[_Chunk] = []

    def extend(self, trees: Sequence[Tree], outputs: Sequence[int], leaves: Ints) -> None:
        """Add the next trees, given their `leaves` (rows, trees)."""
        for index, (tree, output) in enumerate(zip(trees, outputs, strict=True)):
            if (chunk := self._chunk_for(tree)) is None:
                self.is_full = True
                return
            chunk.append(tree, output, leaves[:, index])
            self.n_trees += 1

    def add_to(self, margin: Floats, weights: Floats, n_threads: int) -> None:
        """Add the leaves times their trees' `weights` to `margin` (rows, outputs), in order."""
        team, first, by_output = Team(n_threads), 0, np.ascontiguousarray(margin.T)
        for chunk in self._chunks:
            own, first = weights[first : first + chunk.n_trees], first + chunk.n_trees
            values = chunk.values * own.repeat(np.diff(chunk.starts[: len(own) + 1]))
            trees = np.flatnonzero(own)
            trees = trees[np.argsort(chunk.outputs[trees], kind="stable")]
            n_tasks = team.n_tasks(self._n_rows * len(trees), _LOOK_UPS_WORTH_A_THREAD, 1)
            arrays = chunk.leaves, values, chunk.starts, chunk.outputs
            _add_leaves(team, n_tasks, n_tasks, trees, *arrays, by_output)
        if margin.shape[1] > 1:
            margin[:] = by_output.T

    def _chunk_for(self, tree: Tree) -> _Chunk | None:
        if tree.n_nodes > 2**16 or tree.n_outputs > 1:
            return None
        dtype = np.dtype(np.uint8 if tree.n_nodes <= 2**8 else np.uint16)
        if self._chunks:
            last = self._chunks[-1]
            if last.n_trees < len(last.leaves) and dtype.itemsize <= last.leaves.itemsize:
                return last
        bytes_a_tree = max(self._n_rows, 1) * dtype.itemsize
        # A chunk is left when a tree outgrows its type, so none may take much of the room.
        room = min(_TREES_A_CHUNK, max(MAX_BYTES // 8 // bytes_a_tree, 1))
        if room * bytes_a_tree > self._free_bytes:
            return None
        self._free_bytes -= room * bytes_a_tree
        self._chunks.append(_Chunk(self._n_rows, dtype, room))
        return self._chunks[-1]


@team_kernel
def _add_leaves(
    task: int,
    _seat: int,
    n_tasks: int,
    trees: Longs,
    leaves: Array,
    values: Floats,
    starts: Longs,
    outputs: Longs,
    margin: Floats,
) -> None:
    """`trees` are sorted by output, and `margin` is (outputs, rows)."""
    start, stop = task_range(task, n_tasks, margin.shape[1])
    for first in range(start, stop, _TILE_ROWS):
        rows, at = range(unsigned(first), unsigned(min(first + _TILE_ROWS, stop))), 0
        while at < len(trees):
            out = margin[outputs[trees[at]]]
            a, of_a = leaves[trees[at]], values[starts[trees[at]] :]
            if at + 4 <= len(trees) and outputs[trees[at + 3]] == outputs[trees[at]]:
                # Four trees share one load and one store of the margin.
                b, of_b = leaves[trees[at + 1]], values[starts[trees[at + 1]] :]
                c, of_c = leaves[trees[at + 2]], values[starts[trees[at + 2]] :]
                d, of_d = leaves[trees[at + 3]], values[starts[trees[at + 3]] :]
                for row in rows:
                    out[row] = out[row] + of_a[a[row]] + of_b[b[row]] + of_c[c[row]] + of_d[d[row]]
                at += 4
            else:
                for row in rows:
                    out[row] += of_a[a[row]]
                at += 1
