"""The `approx` tree builder: `hist`, on cuts that are taken again for each tree."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from glassboost.data import profile
from glassboost.data.binned import BinnedMatrix
from glassboost.data.tree_cuts.recutter import Recutter
from glassboost.foundation.arrays import Array, Bools, Floats, Longs
from glassboost.foundation.kernel import kernel
from glassboost.foundation.packed_records import PackedSketch
from glassboost.grow.backend import BinnedBackend, Gradients
from glassboost.grow.builder import RoundInputs
from glassboost.grow.hist import HistBuilder
from glassboost.grow.probes import Probes

_EVERY_ROW = np.empty(0, bool)


class ApproxBuilder(HistBuilder):
    """`binned` stays under the matrix's own cuts. The last arguments are those of `HistBuilder`.

    recutter : None if every column has a bin for each of its values
    row_weight : the weights that the matrix's own cuts were taken with
    note_bins : is told of the bins whenever they change
    """

    _backend: BinnedBackend

    def __init__(
        self,
        recutter: Recutter | None,
        row_weight: Floats | None,
        note_bins: Callable[[BinnedMatrix], None],
        n_threads: int,
        *arguments: Any,
    ) -> None:
        self._shares_cuts = recutter is None
        super().__init__(*arguments)
        self._recutter, self._note_bins, self._n_threads = recutter, note_bins, n_threads
        self._row_weight = np.float32(1) if row_weight is None else row_weight
        self._has_weight = _EVERY_ROW if row_weight is None else row_weight > 0
        self._in_use = self.binned
        # Those of `_in_use`, or None while that is `binned`.
        self._weights: Longs | None = None

    def _take_cuts(self, inputs: RoundInputs, output: int, gradients: Gradients) -> None:
        if self._recutter is None:
            return
        pairs = np.asarray(inputs.pairs)
        if gradients.pairs is inputs.pairs:  # One copy from a device is enough.
            gradients = gradients._replace(pairs=pairs)
        if not self._anywhere((pairs[output, :, 1] != self._row_weight).any()):
            # As in XGBoost, the cuts of a loss with a constant hessian do not follow the sample.
            self._use(self.binned, None)
            return
        weights, before = self._weights_of(gradients, 0), self._weights
        if before is None or self._anywhere(not np.array_equal(weights, before)):
            self._weights = None  # An error may leave the bins half written.
            self._use(self._recutter.binned(weights), weights)

    def _use(self, binned: BinnedMatrix, weights: Longs | None) -> None:
        if binned is not self._in_use:
            self._backend.rebin(binned)
            self._growth.use_cuts(binned.cuts)
            self._note_bins(binned)
        self._in_use, self._weights = binned, weights

    def _anywhere(self, is_true: bool | np.bool_) -> bool:
        if self._collective.size == 1:
            return bool(is_true)
        return bool(self._collective.allreduce(np.array([is_true], np.int64))[0])

    def _weights_of(self, gradients: Gradients, tree: int) -> Longs:
        pairs = np.asarray(gradients.pairs)[gradients.planes[tree]]
        fitted = _EVERY_ROW if gradients.fitted is None else np.asarray(gradients.fitted)[tree]
        weights = np.empty(len(pairs), np.int64)
        _weigh_rows(pairs, float(gradients.scales[tree, 0, 1]), fitted, self._has_weight, weights)
        return weights

    def _tree_begins(self, probes: Probes, gradients: Gradients, tree: int) -> None:
        super()._tree_begins(probes, gradients, tree)
        table = partial(self._sketch_table, gradients, tree)
        probes.cuts_taken(tree, PackedSketch(table, self._in_use.cuts.values))

    def _sketch_table(self, gradients: Gradients, tree: int) -> Array:
        weights, binned = self._weights_of(gradients, tree), self._in_use
        totals = profile.bin_totals(binned, weights, self._n_threads, self._collective)
        return profile.sketch_table(binned.cuts, totals)


@kernel
def _weigh_rows(pairs: Floats, scale: float, fitted: Bools, has_weight: Bools, out: Longs) -> None:
    """Write the size of each fitted row's hessian, in fixed point. An empty mask is all true.

    Any other row gets the least weight that there is, so that each column keeps its bins.
    """
    for row in range(len(out)):
        out[row] = max(int(abs(np.float64(pairs[row, 1])) * scale), 1)
    for row in range(len(fitted)):
        out[row] = out[row] if fitted[row] else 1
    for row in range(len(has_weight)):
        out[row] = out[row] if has_weight[row] else 0
