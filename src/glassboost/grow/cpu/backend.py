"""The `Backend` that runs on a team of threads."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from glassboost.data.binned import BinnedMatrix
from glassboost.foundation.arrays import Floats, Ints, Longs
from glassboost.foundation.packed_records import PackedPositions
from glassboost.foundation.params import Params
from glassboost.foundation.structs import BoundStep
from glassboost.foundation.team import Team
from glassboost.grow.backend import Gradients
from glassboost.grow.batch import Batch
from glassboost.grow.buffers import buffers_within_budget
from glassboost.grow.cpu import library_search, rows
from glassboost.grow.cpu.evaluation import Evaluation, evaluate_batch
from glassboost.grow.cpu.forced_splits import ForcedSplits
from glassboost.grow.cpu.histograms import Histograms, sum_page
from glassboost.grow.cpu.joint_codes import use_joint_codes
from glassboost.grow.cpu.pages import as_struct
from glassboost.grow.cpu.partition import Partition, partition_page, split_dense, split_sparse
from glassboost.grow.cpu.rows import Leaves, RowSets
from glassboost.grow.cpu.runs import Reading, Runs, flatten_runs
from glassboost.grow.cpu.search import Search, search_feature
from glassboost.grow.cpu.sparse_blocks import add_block, fill_blocks, sparse_blocks
from glassboost.grow.cpu.summing import DenseSteps, add_dense, add_listed, add_sparse
from glassboost.grow.grown_trees import GrownTrees
from glassboost.grow.library_rules import LibraryRules
from glassboost.grow.nodes import Candidates

# A smaller table gives no step enough to share, so no helper is sent for.
_CELLS_A_THREAD = 4_000


class CpuBackend:
    """batch, first_feature : for a worker whose `binned` has only some of the features"""

    def __init__(
        self,
        binned: BinnedMatrix,
        n_tree_outputs: int,
        n_threads: int,
        batch: Batch | None = None,
        first_feature: int = 0,
    ) -> None:
        cuts, self._binned, self._team = binned.cuts, binned, Team(n_threads)
        self.batch = batch or Batch(
            cuts, n_tree_outputs, buffers_within_budget(cuts, n_tree_outputs)
        )
        self._row_sets = RowSets(self.batch, binned, self._team)
        self._partition = Partition(self._row_sets)
        self._histograms = Histograms(self._row_sets, binned)
        self._dense = DenseSteps()
        use_joint_codes(self._dense, self._histograms, binned)
        self.runs = Runs(self.batch, cuts.slot_offsets, n_threads)
        self._search = Search(self.runs, cuts, first_feature, n_threads)
        self._evaluation = Evaluation(self._histograms, self._search)
        self._leaves = Leaves(self._row_sets)
        self._n_helpful = 1 + binned.n_rows * self._histograms.row_cells // _CELLS_A_THREAD
        self._holds_sums, self._layout, self._room_for_trees = False, (-1, False), 0

    def configure(self, params: Params, is_alone: bool) -> Sequence[BoundStep] | None:
        is_stepwise = not is_alone or len(self._binned.pages) != 1
        self._search.configure(params)
        self._evaluation.search_feature = search_feature.on(self._search)
        if self._layout != (params.max_depth, is_stepwise):
            self._layout, self._room_for_trees = (params.max_depth, is_stepwise), 0
            self._blocks = None if is_stepwise else sparse_blocks(self._binned, self._team.size)
            self._histograms.configure(is_stepwise, has_blocks=self._blocks is not None)
        self._may_skip = (
            self._histograms.is_dense and not is_stepwise and params.colsample_bytree < 1
        )
        self._histograms.skips_undrawn = False
        if is_stepwise:
            return None
        self._open_only_page()
        if self._blocks:
            self._evaluation.fix_groups(self._blocks.feature_starts)
        return (
            partition_page.on(self._partition),
            sum_page.on(self._histograms),
            evaluate_batch.on(self._evaluation),
        )

    def search_by(
        self, rules: LibraryRules, forced: ForcedSplits, params: Params
    ) -> library_search.LibrarySearch:
        """Search by another library's rules, until the next `configure`."""
        search = library_search.LibrarySearch(
            rules, forced, self._row_sets, params.max_cat_to_onehot
        )
        if self._histograms.is_dense and len(self._binned.pages) == 1:
            search.count_rows_in(as_struct(self._binned.pages[0].load()))
        self._evaluation.search_feature = library_search.search_feature.on(search)
        return search

    def rebin(self, binned: BinnedMatrix) -> None:
        # Making the joint codes again for each tree would cost more than they save.
        before, self._binned, self._dense.add_joint = self._binned, binned, None
        is_stepwise = self._layout[1]
        if is_stepwise:
            return
        bins = binned.pages[0].load()
        if self._blocks:
            fill_blocks(self._blocks, bins)
        if bins is not before.pages[0].load():
            self._open_only_page()

    def reserve(self, n_slots: int) -> None:
        self._row_sets.reserve(n_slots)

    def start(self, gradients: Gradients) -> None:
        row_sets, batch = self._row_sets, self.batch
        # An error between two steps leaves sums behind.
        if len(gradients.planes) > self._room_for_trees or self._holds_sums:
            self._allocate(len(gradients.planes))
        if self._may_skip:
            self._histograms.skips_undrawn = not (batch.explained_depth or batch.keeps_histograms)
        row_sets.pairs, row_sets.planes = gradients.pairs, gradients.planes
        row_sets.fitted = self._all_fitted if gradients.fitted is None else gradients.fitted
        self.runs.scales = gradients.search_scales
        self._send_for_helpers()
        rows.plant_roots(row_sets)

    def partition(self) -> None:
        for _ in self._pages():
            partition_page(self._partition)

    def build_histograms(self) -> None:
        self._holds_sums = True
        for _ in self._pages():
            sum_page(self._histograms)

    def read_summed(self) -> Longs:
        flats, offsets = self._summed_flats(), self._histograms.slot_offsets
        if self._histograms.is_dense:  # Every row is in one slot of feature 0.
            flats[:, :, -1] = flats[:, :, : offsets[1]].sum(axis=2)
        return flats

    def write_summed(self, histograms: Longs) -> None:
        self._summed_flats()[:] = histograms
        # Nothing is known of the other workers' rows.
        self._evaluation.keeps_empty = True

    def search_only(self, features: range) -> None:
        """Leave the other features out from now on. Their sums must be zeros."""
        n_groups = max(1, min(self._team.size, len(features)))
        starts = features.start + len(features) * np.arange(n_groups + 1) // n_groups
        self._evaluation.fix_groups(starts)

    def evaluate(self) -> None:
        # The search neither reads nor clears the slots of missing values and of the total.
        self._summed_flats()[:, :, self._unsearched_slots] = 0
        self._send_for_helpers()
        self.batch.candidates = self._search.candidates  # Workers replace them by those of all.
        evaluate_batch(self._evaluation)
        self._holds_sums = False

    def read_histograms(self, slots: Longs) -> Longs:
        out = np.zeros((len(slots), *self._histograms.flats.shape[1:]), np.int64)
        flatten_runs(Reading(runs=self.runs, slots=slots, out=out))
        return out

    def add_leaves(self, grown: GrownTrees, margin: Floats) -> None:
        leaves = self._leaves
        leaves.grown, leaves.margin = grown, margin
        rows.visit_leaves(leaves, rows.ADD)

    def positions(self, grown: GrownTrees, tree: int) -> Ints:
        leaves, positions = self._leaves, np.empty(self._binned.n_rows, np.int32)
        leaves.grown, leaves.tree, leaves.positions = grown, tree, positions
        leaves.mark_shard = rows.mark_shard.on(leaves)
        rows.visit_leaves(leaves, rows.MARK)
        return positions

    def packed_positions(self, grown: GrownTrees, tree: int) -> PackedPositions:
        return PackedPositions(
            partial(self.positions, grown, tree), partial(self._leaves.sums_of, grown, tree)
        )

    def _allocate(self, n_trees: int) -> None:
        """Take only what trees of `max_depth` can use, as fresh memory is slow."""
        batch, depth = self.batch, min(self.batch.max_depth or 31, 31)
        n_nodes = min(batch.n_buffers, n_trees << (depth - 1))
        n_evaluated, n_outputs = min(n_nodes, len(batch.summed)), batch.nodes.sums.shape[1]
        self._row_sets.reserve_trees(n_trees)
        self.runs.allocate(n_nodes)
        self._histograms.allocate(n_evaluated, n_trees)
        candidates = Candidates.empty(n_evaluated, self._binned.cuts, n_outputs)
        batch.candidates = self._search.candidates = candidates
        self._all_fitted = np.empty((n_trees, 0), bool)
        self._holds_sums, self._room_for_trees = False, n_trees

    @cached_property
    def _unsearched_slots(self) -> Longs:
        return np.append(self._histograms.slot_offsets[1:] - 1, -1)

    def _summed_flats(self) -> Longs:
        """Between steps every node counts as large, so their histograms lie side by side."""
        return self._histograms.flats[self._team.size :][: self.batch.n_summed]

    def _send_for_helpers(self) -> None:
        self._row_sets.board = self._team.board_for(self._n_helpful)

    def _open_only_page(self) -> None:
        self._open_page(0)
        if self._blocks:
            self._histograms.add_rows = add_block.on(self._blocks)

    def _open_page(self, number: int) -> None:
        shards = self._row_sets.page_shards[number]
        page = as_struct(self._binned.pages[number].load())
        self._row_sets.update(first_shard=shards.start, last_shard=shards.stop)
        if self._histograms.is_dense:
            self._partition.split_rows = split_dense.on(page)
            self._histograms.add_rows = add_dense.on(self._dense)
            self._dense.add_listed = add_listed.on(page)
        else:
            self._partition.split_rows = split_sparse.on(page)
            self._histograms.add_rows = add_sparse.on(page)

    def _pages(self) -> Iterator[None]:
        """Open each page in turn, and let go of it. A worker without rows gets one turn."""
        for number in range(max(len(self._binned.pages), 1)):
            if self._binned.pages:
                self._open_page(number)
            self._send_for_helpers()
            yield
            self._partition.split_rows = None
            self._histograms.add_rows = self._dense.add_listed = None
