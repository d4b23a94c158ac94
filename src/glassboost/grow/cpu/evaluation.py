"""Takes a batch's nodes from their rows or flat histograms to their candidate splits.

A *job* is one summed node, with its sibling. A task is one group of features of one chunk of the
jobs. It sums the small nodes, divides the parents' runs and searches them, all while they are in
its core's cache. A thread tends to get the same group at each level, and so its own runs.
"""

import numpy as np

from glassboost.data.blocks import offsets_of
from glassboost.foundation.arrays import Longs
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import inline
from glassboost.foundation.structs import Hook, Struct, array, call, step
from glassboost.foundation.team import count_tasks, share_out
from glassboost.grow.batch import Batch
from glassboost.grow.cpu.histograms import BLOCK_SLOTS, Histograms, add_node, is_summed
from glassboost.grow.cpu.runs import (
    LARGER,
    SMALLER,
    buffer_start,
    divide_run,
    drop_empty_bins,
    gather_run,
    line_start,
)
from glassboost.grow.cpu.search import Search
from glassboost.grow.rules import COLUMN_SAMPLE, NO_CANDIDATE

# Costs, in updates of a histogram: a numeric bin of a run, a categorical one, and a feature.
_BIN_COST, _CODE_COST, _FEATURE_COST = 5, 25, 100
_MIN_TASK_COST = 6_000
_MOST_BLOCKS = 64


class Evaluation(Struct):
    """keeps_empty : whether runs must list every bin, whatever this worker's own rows are like
    n_fixed_groups : if not 0, `group_starts` is given, and is not planned for each batch
    costs : (features + 1,), what it costs to search the features before each, if all bins are used
    group_starts, chunk_starts : in the features, and in `batch.summed`
    """

    histograms: Histograms
    search: Search
    keeps_empty: bool
    n_fixed_groups: int
    n_chunks: int
    task: Hook
    search_feature: Hook
    drop_empty_bins: Hook
    costs: Longs = array(np.int64)
    group_starts: Longs = array(np.int64)
    chunk_starts: Longs = array(np.int64)

    def __init__(self, histograms: Histograms, search: Search) -> None:
        n_bins = np.diff(histograms.slot_offsets) - 1
        bin_costs = np.where(search.is_categorical, _CODE_COST, _BIN_COST)
        super().__init__(
            histograms=histograms,
            search=search,
            costs=offsets_of(n_bins * bin_costs + _FEATURE_COST),
            group_starts=np.empty(len(n_bins) + 1, np.int64),
            chunk_starts=np.empty(len(histograms.flat_of) + 1, np.int64),
        )
        self.task = _evaluate_task.on(self)
        if search.runs.batch.nodes.sums.shape[1] > 1:
            self.drop_empty_bins = drop_empty_bins.on(search.runs)

    def fix_groups(self, starts: Longs) -> None:
        self.n_fixed_groups, self.group_starts[: len(starts)] = len(starts) - 1, starts


@inline
def _job_costs(evaluation: Evaluation, job: int) -> tuple[int, int]:
    """Return the rows that a job sums, and what its search costs."""
    histograms, batch = evaluation.histograms, evaluation.search.runs.batch
    node, costs = batch.nodes.table[batch.summed[job]], evaluation.costs
    n_rows = batch.nodes.table[node.parent].n_rows if node.parent >= 0 else node.n_rows
    most = n_rows * histograms.row_cells * _BIN_COST + len(costs) * _FEATURE_COST
    return node.n_rows if histograms.flat_of[job] < 0 else 0, min(costs[len(costs) - 1], most)


@inline
def _plan_groups(evaluation: Evaluation, n_groups: int, n_rows: int, search_cost: int) -> None:
    """Cut the features into groups of equal cost."""
    costs, starts, n_features = evaluation.costs, evaluation.group_starts, len(evaluation.costs) - 1
    factor = search_cost / costs[n_features]
    starts[0], starts[n_groups] = 0, n_features
    for group in range(1, n_groups):
        goal = (search_cost + n_rows * n_features) * group / n_groups
        low, high = starts[group - 1] + 1, n_features - (n_groups - group)
        while low < high:  # The first feature whose middle lies beyond the goal.
            middle = (low + high) >> 1
            cost = factor * (costs[middle] + costs[middle + 1]) / 2 + n_rows * (middle + 0.5)
            low, high = (middle + 1, high) if cost < goal else (low, middle)
        starts[group] = low


@step
def evaluate_batch(evaluation: Evaluation) -> int:
    row_sets, batch = evaluation.histograms.row_sets, evaluation.search.runs.batch
    n_features, n_threads, n_rows, search_cost = len(evaluation.costs) - 1, row_sets.n_threads, 0, 0
    most_rows, row_cells = 0, evaluation.histograms.row_cells
    for job in range(batch.n_summed):
        own_rows, own_cost = _job_costs(evaluation, job)
        n_rows, search_cost = n_rows + own_rows, search_cost + own_cost
        most_rows = max(most_rows, own_rows)
    total = n_rows * row_cells + search_cost
    n_tasks = count_tasks(n_threads, total * len(evaluation.search.runs.sums), _MIN_TASK_COST, 4)
    n_blocks = min(evaluation.histograms.flats.shape[2] // BLOCK_SLOTS + 1, _MOST_BLOCKS)
    # Each group reads every row. So where summing is most of the work, threads take whole nodes.
    takes_nodes = n_rows * row_cells > search_cost and 4 * n_threads * most_rows < 3 * n_rows
    n_groups = 1 if takes_nodes else min(n_tasks, n_threads)
    n_groups = min(-(-n_blocks // n_groups) * n_groups, n_features)
    if evaluation.n_fixed_groups:
        n_groups = evaluation.n_fixed_groups
    else:
        _plan_groups(evaluation, n_groups, n_rows, search_cost)

    share, done, n_chunks = total // -(-n_tasks // n_groups) + 1, 0, 0
    for job in range(batch.n_summed):
        if done >= n_chunks * share:
            evaluation.chunk_starts[n_chunks] = job
            n_chunks += 1
        own_rows, own_cost = _job_costs(evaluation, job)
        done += own_rows * row_cells + own_cost
    evaluation.chunk_starts[n_chunks], evaluation.n_chunks = batch.n_summed, n_chunks
    evaluation.search.candidates.n_columns = n_features if batch.explains else n_groups
    share_out(row_sets.board, evaluation.task, n_groups * n_chunks)
    return 0


@inline
def clear_candidates(search: Search, index: int, first: int, last: int) -> None:
    batch = search.runs.batch
    has_vetoes = batch.explains and len(batch.vetoes) > 0
    for column in range(first, last):
        split = search.candidates.splits[index, column]
        split.feature, split.bin, split.gain, split.default_left = -1, 0, 0, False
        is_out = has_vetoes and batch.vetoes[index, search.first_feature + column] == COLUMN_SAMPLE
        split.verdict = COLUMN_SAMPLE if is_out else NO_CANDIDATE


@inline
def is_searched(batch: Batch, slot: int, feature: int) -> bool:
    return batch.explains or not len(batch.vetoes) or not batch.vetoes[slot - batch.first, feature]


@inline
def _evaluate_job(
    evaluation: Evaluation, seat: int, job: int, flat: int, group: int, keeps_empty: bool
) -> None:
    histograms, runs = evaluation.histograms, evaluation.search.runs
    batch, offsets, bins = runs.batch, runs.slot_offsets, runs.bins
    slot, sibling, n_outputs = batch.summed[job], batch.siblings[job], len(runs.sums)
    node = batch.nodes.table[slot]
    is_kept = batch.keeps_histograms or node.depth + 1 != batch.max_depth
    own_start, parent_start = buffer_start(runs, slot), buffer_start(runs, max(sibling, 0))
    for feature in range(evaluation.group_starts[group], evaluation.group_starts[group + 1]):
        if not is_summed(histograms, node.tree, feature):
            continue
        first, n_bins = offsets[feature], offsets[feature + 1] - offsets[feature] - 1
        parent = parent_start + first
        smaller = own_start + first if is_kept else line_start(runs, seat, SMALLER)
        larger = parent if is_kept else line_start(runs, seat, LARGER)
        for output in range(n_outputs):
            own, sums = histograms.flats[flat, output, first:], runs.sums[output]
            if sibling < 0:
                gather_run(own, n_bins, keeps_empty or n_outputs > 1, bins, sums, smaller)
            else:
                divide_run(
                    own,
                    keeps_empty or n_outputs > 1,
                    bins,
                    sums,
                    parent,
                    smaller,
                    larger,
                    n_bins + 1,
                )
        column, number = (
            feature if batch.explains else group,
            evaluation.search.first_feature + feature,
        )
        for side in range(1 if sibling < 0 else 2):
            child, run = (sibling, larger) if side else (slot, smaller)
            if n_outputs > 1 and not keeps_empty:
                call(evaluation.drop_empty_bins, run)
            if bins[unsigned(run)] and is_searched(batch, child, number):
                call(evaluation.search_feature, seat, child, feature, run, column)


@step
def _evaluate_task(evaluation: Evaluation, task: int, seat: int) -> int:
    histograms, batch = evaluation.histograms, evaluation.search.runs.batch
    group, chunk = divmod(task, evaluation.n_chunks)
    first, last = evaluation.group_starts[group], evaluation.group_starts[group + 1]
    columns = (first, last) if batch.explains else (group, group + 1)
    # A bin that looks empty is dropped, so it must be empty in the children too.
    keeps_empty = evaluation.keeps_empty or histograms.row_sets.can_cancel
    for job in range(evaluation.chunk_starts[chunk], evaluation.chunk_starts[chunk + 1]):
        flat = histograms.flat_of[job]
        if flat < 0:
            flat = seat
            add_node(histograms, seat, batch.summed[job], flat, first, last)
        for slot in (batch.summed[job], batch.siblings[job]):
            if slot >= 0:
                clear_candidates(evaluation.search, slot - batch.first, *columns)
        _evaluate_job(evaluation, seat, job, flat, group, keeps_empty)
    return 0
