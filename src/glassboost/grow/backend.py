"""What training asks of a device.

A `Processor` holds what there is one of for each row: margins, gradient pairs and sampling marks.
It makes the `Backend` that the grow loop drives. The CPU and the GPU each implement both.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import DTypeLike

from glassboost.data.binned import BinnedMatrix, Binner
from glassboost.data.blocks import Block
from glassboost.foundation.arrays import Doubles, Hashes, Ints, Longs
from glassboost.foundation.packed_records import PackedPositions
from glassboost.foundation.params import Params
from glassboost.foundation.structs import BoundStep
from glassboost.grow.batch import Batch
from glassboost.grow.columns import Columns
from glassboost.grow.grown_trees import GrownTrees
from glassboost.metrics import Metric
from glassboost.model.ensemble import Model
from glassboost.objectives import Objective, Task

# An array in a processor's own memory. Others may ask its length and shape, and read it through
# `np.asarray`, which is free on the CPU and a copy from a device.
Held: TypeAlias = Any

# The weight of the hessian in a row's importance, as in XGBoost.
HESSIAN_SHARE = 0.1


class Gradients(NamedTuple):
    """What a group of trees is fitted to.

    pairs : (planes, rows, 2), gradients and hessians
    planes : (trees,), each tree's plane. A vector tree reads one for each output from there on.
    scales : (trees, tree outputs, 2), the powers of two that make the pairs fixed point
    fitted : (trees, rows), or None for all rows. The others are routed, but not summed.
    factors : (tree outputs,), by which the search for splits multiplies the gradients, or None
    """

    pairs: Held
    planes: Longs
    scales: Doubles
    fitted: Held | None
    factors: Doubles | None = None

    @property
    def search_scales(self) -> Doubles:
        if self.factors is None:
            return self.scales
        return self.scales / np.column_stack([self.factors, np.ones_like(self.factors)])


class Backend(Protocol):
    """Holds one worker's rows, and which nodes they are in.

    Its methods work on the nodes that `batch` names. To the outside a histogram is int64 (tree
    outputs, slots + 1, 2), laid out by `Cuts.slot_offsets`, with the sum over all of the node's
    rows in its last slot.
    """

    batch: Batch

    def configure(self, params: Params, is_alone: bool) -> Sequence[BoundStep] | None:
        """Return compiled steps that partition, sum and search, if it has any.

        is_alone : nothing has to happen between the steps, such as an allreduce
        """

    def reserve(self, n_slots: int) -> None:
        """Make room for this many nodes."""

    def start(self, gradients: Gradients) -> None:
        """Put every row in each root, and note the roots' counts of fitted rows."""

    def read_histograms(self, slots: Longs) -> Longs:
        """Return those of nodes that have just been evaluated with `batch.keeps_histograms`."""

    def add_leaves(self, grown: GrownTrees, margin: Held) -> None:
        """Add each leaf's values to its rows' margins."""

    def positions(self, grown: GrownTrees, tree: int) -> Ints:
        """Return the id of each row's leaf."""

    def packed_positions(self, grown: GrownTrees, tree: int) -> Ints | PackedPositions:
        """Return the same, in the form in which it costs least."""


class BinnedBackend(Backend, Protocol):
    """Holds `batch.n_buffers` histograms. If `configure` returns no steps, Python calls these."""

    def partition(self) -> None:
        """Move each parent's rows to its children, and note their counts of fitted rows.

        A back end that is alone may leave this, and the sums, until `evaluate`.
        """

    def build_histograms(self) -> None:
        """Sum the fitted rows of `batch.summed`. After this, the roots have their sums."""

    def read_summed(self) -> Longs:
        """Return the histograms that have just been built. The caller may change them."""

    def write_summed(self, histograms: Longs) -> None: ...

    def evaluate(self) -> None:
        """Get the siblings' histograms by subtraction, and fill `batch.candidates`."""

    def rebin(self, binned: BinnedMatrix) -> None:
        """Use these bins from the next tree on. Only their codes and the cuts' values are new."""


@runtime_checkable
class LooksAhead(Protocol):
    """A back end that can grow a whole group of trees before the driver asks for their nodes."""

    def look_ahead(self, columns: Columns) -> Sequence[BoundStep] | None:
        """Grow the group that has been started, and return steps that look its results up.

        Return None to leave each step of this group to Python.
        """


class Importance(Protocol):
    """How much each row matters to one tree: the size of its pairs, or 0 if it is not eligible."""

    def extent_below(self, threshold: float) -> tuple[int, float]:
        """Return the count and the largest of the values below `threshold`, which never rises."""

    def sum_below(self, threshold: float, scale: float) -> int:
        """Add up the values that `extent_below` has just counted, in fixed point."""

    def subsample(self, key: np.uint64, first_row: int, threshold: float, weighted: Held) -> None:
        """Keep each row fitted with the chance min(1, importance / threshold).

        weighted : (trees * tree outputs, rows, 2). The tree's planes get its pairs, and those of
            the rows that are kept are divided by their chances.
        """


class Processor(Protocol):
    """margin : float32 (rows, outputs)
    pairs : float32 (planes, rows, 2), gradients and hessians
    fitted : bool (trees, rows)
    """

    def binner(self) -> Binner | None:
        """Return what finds one matrix's cuts and bins, or None to leave them to `data/`."""

    def backend(
        self, binned: BinnedMatrix, n_tree_outputs: int, n_outputs: int
    ) -> BinnedBackend: ...

    def hold(self, array: Held, into: Held | None = None) -> Held:
        """Return a NumPy array, or any processor's, as one of its own. That may be the same.

        into : one of its own that may take the copy, if it has the same shape and type
        """

    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> Held: ...

    def gradient(
        self, objective: Objective, margin: Held, task: Task, iteration: int, out: Held
    ) -> None:
        """Do what `Objective.gradient` does."""

    def magnitudes(self, pairs: Held) -> Longs:
        """Return (parts of the rows, 3, planes, 2): the bits of the largest magnitudes, among which
        NaN is first; the count of values that are not 0; and the sum of their exponent fields.
        """

    def eligible(self, pairs: Held, planes: Longs, n_checked: int) -> Held:
        """Return `fitted`: the rows with no negative hessian in `n_checked` planes from each.

        The next call may overwrite it.
        """

    def subsample(self, keys: Hashes, first_row: int, chance: float, fitted: Held) -> None:
        """Keep each row fitted with this chance, drawn by its tree's key and its global number."""

    def importance(self, pairs: Held, planes: range, fitted: Held, tree: int) -> Importance: ...

    def add_margin(
        self, model: Model, block: Block, margin: Held, trees: range, first_row: int
    ) -> None:
        """Add the leaves of `trees` to the rows from `first_row` on. The margin may be NumPy's."""

    def scores(
        self, objective: Objective, metrics: Sequence[Metric], sets: Sequence[tuple[Held, Task]]
    ) -> list[dict[str, float]]:
        """Return, for each margin, the scores by name that it finds without the host."""

    def leaf_indices(self, model: Model, block: Block, trees: range) -> Ints:
        """Return the id of each row's leaf in each tree, (rows, trees)."""
