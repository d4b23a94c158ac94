"""The search for each evaluated node's best split, column by column."""

import numpy as np

from glassboost.data.blocks import offsets_of
from glassboost.data.cuts import NO_LIMIT
from glassboost.data.quantiles import value_of
from glassboost.foundation.arrays import Array, Bools, Longs
from glassboost.foundation.intrinsics import bits_of_float, signed
from glassboost.foundation.kernel import inline
from glassboost.foundation.pairs import read_pair, write_pair
from glassboost.foundation.params import Params
from glassboost.foundation.structs import Hook, Struct, array, call, step
from glassboost.foundation.team import Team, share_out
from glassboost.grow.cpu.evaluation import clear_candidates, is_searched
from glassboost.grow.cpu.gains import place_of
from glassboost.grow.cpu.runs import FIRST_SCAN, SECOND_SCAN, SMALLER, line_start
from glassboost.grow.cpu.search import Search, is_promising, keep_best, list_missing_left
from glassboost.grow.exact.runs import ColumnRuns, prepare_column, write_run
from glassboost.grow.nodes import LEFT, MISSING

# Costs, in entries.
_FEATURE_COST, _MIN_TASK_COST = 30, 2_000
# XGBoost's threshold between missing and present values lies this far, and as far again as the
# outermost value's size, beyond that value.
_GAP = np.float32(1e-6)


class ExactSearch(Struct):
    """A task is one group of features, for all evaluated nodes.

    tries_right, tries_left : (features,), the sides that missing values may take
    """

    maker: ColumnRuns
    search: Search
    tries_right: Bools = array(bool)
    tries_left: Bools = array(bool)
    group_starts: Longs = array(np.int64)
    task: Hook
    prepare_column: Hook
    write_run: Hook
    search_run: Hook

    def __init__(self, maker: ColumnRuns, team: Team) -> None:
        columns, cuts = maker.columns, maker.positions.batch.nodes.cuts
        costs = offsets_of(columns.stops - columns.starts[:-1] + _FEATURE_COST)
        n_groups = team.n_tasks(int(costs[-1]), _MIN_TASK_COST, 3)
        shares = costs[-1] * np.arange(n_groups + 1) // n_groups
        super().__init__(
            maker=maker,
            search=Search(maker.runs, cuts, 0, team.size),
            group_starts=np.unique(costs.searchsorted(shares)),
            prepare_column=prepare_column.on(maker),
            write_run=write_run.on(maker),
        )
        self.task, self.search_run = _search_group.on(self), _search_run.on(self)

    def configure(self, params: Params) -> None:
        """As in XGBoost, a column that lacks no value, or has only one, sends missing ones left."""
        self.search.configure(params)
        columns, n_rows = self.maker.columns, len(self.maker.positions.slots)
        direction = params.default_direction
        density = 1 - (n_rows - columns.n_present).astype(np.float32) / np.float32(n_rows)
        is_learned = (density < np.float32(params.opt_dense_col)) & ~columns.is_constant
        self.tries_right = (is_learned & (direction == "learn")) | (direction == "right")
        self.tries_left = np.full(len(density), direction != "right")


@step
def search_batch(exact: ExactSearch) -> int:
    n_groups, batch = len(exact.group_starts) - 1, exact.search.runs.batch
    exact.search.candidates.n_columns = len(exact.tries_left) if batch.explains else n_groups
    share_out(exact.maker.positions.board, exact.task, n_groups)
    return 0


@step
def _search_group(exact: ExactSearch, group: int, seat: int) -> int:
    batch = exact.search.runs.batch
    first, last = exact.group_starts[group], exact.group_starts[group + 1]
    first_column, last_column = (first, last) if batch.explains else (group, group + 1)
    for place in range(batch.stop - batch.first):
        clear_candidates(exact.search, place, first_column, last_column)
    for feature in range(first, last):
        column, is_prepared = feature if batch.explains else group, False
        for slot in range(batch.first, batch.stop):
            if is_searched(batch, slot, feature):
                if not is_prepared:
                    call(exact.prepare_column, seat, feature)
                    is_prepared = True
                if call(exact.write_run, seat, slot - batch.first, feature):
                    call(exact.search_run, seat, slot, feature, column)
    return 0


@inline
def _threshold(keys: Array, n_left: int) -> np.float32:
    """Return the threshold that sends the first `n_left` of a node's distinct values left."""
    if 0 < n_left < len(keys):
        below, above = value_of(keys[n_left - 1]), value_of(keys[n_left])
        middle = np.float32((np.float64(below) + np.float64(above)) / 2)
        return middle if middle > below else above
    outermost = value_of(keys[max(n_left - 1, 0)])
    gap = abs(outermost) + _GAP
    return min(outermost + gap, NO_LIMIT) if n_left else max(outermost - gap, -NO_LIMIT)


@step
def _search_run(exact: ExactSearch, seat: int, slot: int, feature: int, column: int) -> int:
    """Do what `search_feature` does."""
    search, runs = exact.search, exact.search.runs
    run, missing_left = line_start(runs, seat, SMALLER), line_start(runs, seat, SECOND_SCAN)
    no_line, count = line_start(runs, seat, FIRST_SCAN), signed(runs.bins[run])
    index = slot - runs.batch.first
    split = search.candidates.splits[index, column]
    if not is_promising(search, slot, run, split):
        return 0
    runs.bins[no_line] = runs.bins[missing_left] = 0
    if exact.tries_left[feature]:
        total = runs.batch.nodes.sums[slot]
        list_missing_left(runs, total, run, missing_left, not exact.tries_right[feature])
    missing_right = run if exact.tries_right[feature] else no_line
    line, rank = keep_best(search, seat, slot, feature, run, missing_right, missing_left, column)
    if line < 0:
        return 0
    keys, split.default_left = runs.bins[run + 1 : run + 1 + count], line == missing_left
    n_left = count - 1 - place_of(rank) if split.default_left else place_of(rank) + 1
    if n_left == count and value_of(keys[count - 1]) == NO_LIMIT:
        # No threshold lies above that value, so the two sides change places.
        sums, n_left, split.default_left = search.candidates.sums[index, column], 0, True
        write_pair(sums[LEFT], 0, read_pair(sums[MISSING], 0))
    split.bin = np.int32(bits_of_float(_threshold(keys, n_left)))
    return 0
