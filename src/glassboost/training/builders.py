"""The choice of a tree builder by `tree_method`."""

from dataclasses import dataclass, field

import numpy as np

from glassboost.data.binned import BinnedMatrix
from glassboost.data.cuts import Cuts
from glassboost.data.dmatrix import DMatrix
from glassboost.data.sketch import DEFAULT_MAX_BIN
from glassboost.data.spread import SpreadMatrix
from glassboost.data.tree_cuts.recutter import (
    Recutter,
    columns_to_recut,
    recutter_of,
    refuse_given_cuts,
)
from glassboost.foundation.collective import Collective
from glassboost.foundation.errors import GlassboostError
from glassboost.grow.approx import ApproxBuilder
from glassboost.grow.backend import Processor
from glassboost.grow.builder import TreeBuilder
from glassboost.grow.exact.builder import ExactBuilder
from glassboost.grow.hist import HistBuilder
from glassboost.grow.reduced_gradient import VectorBuilder
from glassboost.training.state import ModelState
from glassboost.training.stopwatch import Stopwatch


@dataclass(eq=False)
class Builders:
    """Makes the builders of one training. `Trainer` explains the fields."""

    state: ModelState
    dtrain: DMatrix
    max_bin: int | None
    cuts: Cuts | None
    collective: Collective
    rules_version: int
    stopwatch: Stopwatch
    _kept_bins: BinnedMatrix | None = field(default=None, init=False)

    def make(self, processor: Processor, n_tree_outputs: int) -> TreeBuilder:
        """Return the builder of the present `tree_method`."""
        model = self.state.model
        if self.state.params.tree_method == "exact":
            self._check_exact(n_tree_outputs)
        arguments = (
            self._binned, model.schema, n_tree_outputs, model.n_outputs,
            processor, self.collective, self.rules_version,
        )  # fmt: skip
        self._note_bins(self._binned)
        if self.state.params.tree_method == "exact":
            (block,) = self.dtrain.blocks(model.schema)
            return ExactBuilder(block, self.state.n_threads, *arguments)
        if self.state.params.tree_method == "approx":
            recutter, row_weight = self._recutter(n_tree_outputs), self.dtrain.meta.row_weight()
            n_threads = self.state.n_threads
            return ApproxBuilder(recutter, row_weight, self._note_bins, n_threads, *arguments)
        return (VectorBuilder if n_tree_outputs > 1 else HistBuilder)(*arguments)

    def _check_exact(self, n_tree_outputs: int) -> None:
        schema, device = self.state.model.schema, self.state.params.device
        category = schema.name(int(schema.is_categorical.argmax()))
        has_peers = self.collective.size > 1 or isinstance(self.dtrain, SpreadMatrix)
        unsupported = {
            f"categorical features, such as {category!r}": schema.is_categorical.any(),
            "distributed training": has_peers,
            "external memory": self.dtrain.out_of_core,
            "vector leaves": n_tree_outputs > 1,
            f"device={device!r}": device != "cpu",
        }
        for what, is_used in unsupported.items():
            if is_used:
                raise GlassboostError(
                    f"tree_method='exact' does not support {what}. Use tree_method='hist'."
                )

    def _recutter(self, n_tree_outputs: int) -> Recutter | None:
        """Return None if `approx` has no column to cut again."""
        dtrain, cuts, state = self.dtrain, self._binned.cuts, self.state
        if n_tree_outputs > 1:
            raise GlassboostError(
                "Only the hist tree method grows trees with vector leaves. With "
                "tree_method='approx', use multi_strategy='one_output_per_tree'."
            )
        if self.cuts is None:
            refuse_given_cuts(dtrain)
            max_bin = self.max_bin or dtrain.max_bin or DEFAULT_MAX_BIN
        else:  # A trace's cuts. Its parameters lack a `max_bin` that only the matrix had.
            max_bin = int((np.diff(cuts.offsets) * ~cuts.is_categorical).max(initial=2))
        if not len(columns_to_recut(cuts, max_bin)):
            return None
        schema = state.model.schema
        return recutter_of(dtrain, schema, self._binned, max_bin, state.n_threads, self.collective)

    def _note_bins(self, binned: BinnedMatrix) -> None:
        """`get_quantile_cut` returns the cuts of the last tree."""
        if self.cuts is None and (quantized := self.dtrain._quantized):
            is_own = quantized.binned is self._binned and binned is not self._binned
            quantized.tree_cuts = binned.cuts if is_own else None

    @property
    def _binned(self) -> BinnedMatrix:
        # In Python 3.11 a `cached_property` has one lock for all workers that are threads.
        if self._kept_bins is None:
            self._kept_bins = self._take_bins()
        return self._kept_bins

    def _take_bins(self) -> BinnedMatrix:
        schema, n_threads = self.state.model.schema, self.state.n_threads
        with self.stopwatch.phase("cuts and bins"):
            binner = self.state.processor().binner()
            if self.cuts is None:
                return self.dtrain.binned(self.max_bin, n_threads, self.collective, schema, binner)
            return self.dtrain.binned_with(self.cuts, n_threads, schema, binner)
