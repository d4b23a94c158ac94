"""Which rows are in which node.

The rows are cut into *shards*, which threads partition without ever meeting. Each tree has one
array of row numbers. Within each shard, a node owns two *spans* of it: the rows that the tree is
fitted on, and those that only ride along to get their leaf's value. A split reorders each span
in place and stably, so row numbers ascend and memory is read in one direction:

    shard 0                 shard 1
    [ 0  1  2  3  4  5 ]    [ 6  7  8  9 ]      the root
    [ 1  2  5][0  3  4 ]    [ 8][6  7  9 ]      its left and right children
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from glassboost.data.binned import BinnedMatrix, Bins, DenseBins, Page
from glassboost.foundation.arrays import Array, Bools, Floats, Ints, Longs, Records
from glassboost.foundation.intrinsics import prefetch, signed, unsigned
from glassboost.foundation.kernel import inline
from glassboost.foundation.team import Team, task_range, team_kernel
from glassboost.grow.nodes import Nodes, extended

FITTED, RIDING = 0, 1
_MIN_TASK_ROWS = 8_192
# A shard's margins and often-used columns stay in the cache while all its nodes are visited.
_MAX_SHARD_ROWS = 65_536
_MIN_SHARD_ROWS = 8_192


class RowSets:
    """rows : uint32 (trees, rows), numbered within their page
    spans : (slots, shards, 2, 2), the start and stop of the FITTED and the RIDING rows
    """

    def __init__(self, binned: BinnedMatrix, team: Team) -> None:
        self._binned, self._team = binned, team
        self._page_shards: list[range] = []
        shards: list[tuple[int, int, int]] = []
        for page in binned.pages:
            n_rows = page.stop - page.start
            n_tasks = team.n_tasks(n_rows, _MIN_SHARD_ROWS, 1)
            count = n_tasks * math.ceil(n_rows / (n_tasks * _MAX_SHARD_ROWS))
            edges = [page.start + n_rows * i // count for i in range(count + 1)]
            self._page_shards.append(range(len(shards), len(shards) + count))
            shards += [(edges[i], edges[i + 1], page.start) for i in range(count)]
        self._shards = np.array(shards, np.int64).reshape(-1, 3)
        self.rows = np.empty((0, binned.n_rows), np.uint32)
        self.spans = np.zeros((0, len(shards), 2, 2), np.int64)
        longest = int((self._shards[:, 1] - self._shards[:, 0]).max(initial=0))
        self._spare = np.empty((team.size, 2, longest + 1), np.uint32)

    def pages(self) -> Iterator[tuple[Page, range]]:
        return zip(self._binned.pages, self._page_shards, strict=True)

    def reset(self, n_trees: int, fitted: Bools | None) -> Longs:
        if len(self.rows) < n_trees:
            self.rows = np.empty((n_trees, self._binned.n_rows), np.uint32)
        self._reserve(n_trees)
        masks = np.empty((n_trees, 0), bool) if fitted is None else fitted
        self._over_shards(_fill_roots, masks, self.rows)
        return self._count_fitted(0, n_trees)

    def members(self, slot: int, tree: int) -> Array:
        """Return a node's rows, fitted or riding."""
        spans = self.spans[slot].reshape(-1, 2).tolist()
        return np.concatenate([self.rows[tree, start:stop] for start, stop in spans])

    def partition(self, nodes: Nodes, batch: Longs, goes_left: Bools) -> Longs:
        features = nodes.splits["feature"][batch]
        return self._partition(nodes, batch, features, goes_left, lambda page: page.load())

    def partition_by(self, nodes: Nodes, batch: Longs, went_left: Array) -> Longs:
        """Follow decisions, uint8 (trees, rows) of one page, as if each tree's were a feature."""
        bins, routes = DenseBins(went_left.T, went_left), np.tile([False, True], (len(batch), 1))
        trees = nodes.table["tree"][batch].astype(np.int32)
        return self._partition(nodes, batch, trees, routes, lambda _: bins)

    def _partition(
        self,
        nodes: Nodes,
        batch: Longs,
        features: Array,
        goes_left: Bools,
        load: Callable[[Page], Bins],
    ) -> Longs:
        self._reserve(nodes.size)
        n_tasks = self._team.n_tasks(int(nodes.table["n_rows"][batch].sum()), _MIN_TASK_ROWS)
        jobs = (nodes.table, batch, features, goes_left.view(np.uint8))
        for page, shards in self.pages():
            n_chunks = min(math.ceil(n_tasks / len(shards)), len(batch))
            team = (self._team, len(shards) * n_chunks)
            work = (shards.start, n_chunks, *jobs, self.rows, self.spans, self._spare)
            if isinstance(bins := load(page), DenseBins):
                _partition_dense(*team, bins.by_column, *work)
            else:
                cells, offsets = (bins.column_rows, bins.column_bins), self._binned.cuts.offsets
                _partition_sparse(*team, bins.column_ptr, cells, offsets, *work)
        return self._count_fitted(nodes.size - 2 * len(batch), nodes.size).reshape(-1, 2)

    def add_leaves(
        self, table: Records, leaves: Longs, values: Floats, outputs: Longs, margin: Floats
    ) -> None:
        trees = table["tree"][leaves]
        self._over_shards(_add_leaves, self.rows, leaves, trees, values, outputs, margin)

    def positions(self, tree: int, leaves: Longs, ids: Ints) -> Ints:
        positions = np.empty(self._binned.n_rows, np.int32)
        self._over_shards(_mark_leaves, self.rows[tree], leaves, ids, positions)
        return positions

    def _over_shards(self, job: Callable[..., None], *arguments: Array) -> None:
        job(self._team, len(self._shards), self._shards, self.spans, *arguments)

    def _reserve(self, n_slots: int) -> None:
        if len(self.spans) < n_slots:
            self.spans = extended(self.spans, 2 * n_slots)

    def _count_fitted(self, first_slot: int, last_slot: int) -> Longs:
        spans = self.spans[first_slot:last_slot, :, FITTED]
        return (spans[:, :, 1] - spans[:, :, 0]).sum(axis=1)


@inline
def _list_rows(fitted: Bools, first: int, out: Array) -> int:
    """Number `out` from `first`, the `fitted` rows before the others. Return how many they are."""
    if not len(fitted):
        for i in range(len(out)):
            out[i] = first + i
        return len(out)
    n_fitted = 0
    for i in range(len(fitted)):
        n_fitted += fitted[i]
    seen = 0
    for i in range(len(fitted)):
        riding_place = n_fitted + i - seen
        out[unsigned(riding_place + fitted[i] * (seen - riding_place))] = first + i
        seen += fitted[i]
    return n_fitted


@team_kernel
def _fill_roots(
    shard: int, _seat: int, shards: Longs, spans: Longs, fitted: Bools, rows: Array
) -> None:
    """`fitted` is (trees, rows), or (trees, 0) when all rows are."""
    start, stop, page_start = shards[shard, 0], shards[shard, 1], shards[shard, 2]
    for tree in range(len(fitted)):
        middle = start + _list_rows(
            fitted[tree, start:stop], start - page_start, rows[tree, start:stop]
        )
        spans[tree, shard, FITTED, 0], spans[tree, shard, FITTED, 1] = start, middle
        spans[tree, shard, RIDING, 0], spans[tree, shard, RIDING, 1] = middle, stop


@inline
def _split_rows(codes: Array, first: int, goes_left: Array, rows: Array, spare: Array) -> int:
    """Put the rows that go left first, with no branch. `codes` starts at row `first`."""
    n_left = n_right = unsigned(0)
    for i in range(len(rows)):
        row = rows[i]
        is_left = unsigned(goes_left[codes[unsigned(row) - unsigned(first)]])
        rows[n_left] = spare[n_right] = row
        n_left += is_left
        n_right += unsigned(1) - is_left
    right = rows[n_left:]
    for i in range(len(right)):
        right[i] = spare[i]
    return len(rows) - len(right)


@inline
def _hand_down(spans: Longs, left: int, shard: int, lane: int, edges: tuple[int, ...]) -> None:
    spans[left, shard, lane, 0], spans[left, shard, lane, 1] = edges[0], edges[1]
    spans[left + 1, shard, lane, 0], spans[left + 1, shard, lane, 1] = edges[1], edges[2]


@inline
def _share(task: int, first_shard: int, n_chunks: int, n_nodes: int) -> tuple[int, int, int]:
    """A task is one shard of a run of the batch's nodes. Return the shard and the run's ends."""
    shard, chunk = divmod(task, n_chunks)
    first, last = task_range(chunk, n_chunks, n_nodes)
    return first_shard + shard, first, last


@team_kernel
def _partition_dense(
    task: int,
    seat: int,
    by_column: Array,
    first_shard: int,
    n_chunks: int,
    table: Records,
    batch: Longs,
    features: Ints,
    goes_left: Array,
    rows: Array,
    spans: Longs,
    spare: Array,
) -> None:
    shard, first, last = _share(task, first_shard, n_chunks, len(batch))
    for i in range(first, last):
        node, codes = table[batch[i]], by_column[features[i]]
        for lane in range(2):
            start, stop = spans[batch[i], shard, lane, 0], spans[batch[i], shard, lane, 1]
            members = rows[node.tree, start:stop]
            n_left = _split_rows(codes, 0, goes_left[i], members, spare[seat, 0])
            _hand_down(spans, node.left, shard, lane, (start, start + n_left, stop))


@inline
def _first_from(ascending: Array, low: int, high: int, value: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        is_below = ascending[unsigned(middle)] < value
        low, high = (middle + 1, high) if is_below else (low, middle)
    return low


@inline
def _spread_column(
    cell_rows: Array, cell_bins: Array, missing: int, members: Array, codes: Array
) -> None:
    """Write each member's code to `codes[row - members[0]]`, by the cheaper of two ways."""
    first = signed(members[0])
    low = _first_from(cell_rows, 0, len(cell_rows), first)
    high = _first_from(cell_rows, low, len(cell_rows), signed(members[-1]) + 1)
    if high - low < 32 * len(members):
        for row in members:
            codes[unsigned(row - first)] = missing
        for cell in range(low, high):
            codes[unsigned(cell_rows[unsigned(cell)] - first)] = cell_bins[unsigned(cell)]
    else:
        for row in members:
            low = _first_from(cell_rows, low, high, signed(row))
            is_present = low < high and cell_rows[low] == row
            codes[unsigned(row - first)] = cell_bins[low] if is_present else missing


@team_kernel
def _partition_sparse(
    task: int,
    seat: int,
    column_ptr: Longs,
    cells: tuple[Array, Array],
    bin_offsets: Longs,
    first_shard: int,
    n_chunks: int,
    table: Records,
    batch: Longs,
    features: Ints,
    goes_left: Array,
    rows: Array,
    spans: Longs,
    spare: Array,
) -> None:
    shard, first, last = _share(task, first_shard, n_chunks, len(batch))
    for i in range(first, last):
        node, feature, codes = table[batch[i]], features[i], spare[seat, 1]
        low, high = column_ptr[feature], column_ptr[feature + 1]
        missing = bin_offsets[feature + 1] - bin_offsets[feature]
        for lane in range(2):
            start, stop = spans[batch[i], shard, lane, 0], spans[batch[i], shard, lane, 1]
            members, n_left = rows[node.tree, start:stop], 0
            if len(members):
                _spread_column(cells[0][low:high], cells[1][low:high], missing, members, codes)
                n_left = _split_rows(codes, members[0], goes_left[i], members, spare[seat, 0])
            _hand_down(spans, node.left, shard, lane, (start, start + n_left, stop))


@team_kernel
def _add_leaves(
    shard: int,
    _seat: int,
    shards: Longs,
    spans: Longs,
    rows: Array,
    leaves: Longs,
    trees: Longs,
    values: Floats,
    outputs: Longs,
    margin: Floats,
) -> None:
    page_margin = margin[shards[shard, 2] :]
    for i in range(len(leaves)):
        for span in spans[leaves[i], shard]:
            for column in range(values.shape[1]):
                value, output = values[i, column], unsigned(outputs[trees[i]] + column)
                for row in rows[trees[i], span[0] : span[1]]:
                    page_margin[row, output] += value


@team_kernel
def _mark_leaves(
    shard: int,
    _seat: int,
    shards: Longs,
    spans: Longs,
    rows: Array,
    leaves: Longs,
    ids: Ints,
    out: Ints,
) -> None:
    page_out = out[shards[shard, 2] :]
    for row in range(shards[shard, 0], shards[shard, 1], 16):  # In order, memory is much faster.
        prefetch(out, row)
    for i in range(len(leaves)):
        for span in spans[leaves[i], shard]:
            for row in rows[span[0] : span[1]]:
                page_out[row] = ids[i]
