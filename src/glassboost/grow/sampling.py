"""Which rows each tree is fitted on, and at what fixed-point scale."""

from collections.abc import Sequence

import numpy as np

from glassboost.foundation.arrays import Doubles, Floats, Longs
from glassboost.foundation.collective import Collective, allgather_bytes
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.fixed_point import finest_scale, is_coarse, scale_for
from glassboost.foundation.hashing import hash_of
from glassboost.foundation.params import Params
from glassboost.grow.backend import Gradients, Held, Importance, Processor
from glassboost.grow.draws import Draw

# What float32's exponent field adds to the exponent that `frexp` gives.
_EXPONENT_BIAS = 126


class RowSampler:
    """Draws by global row number, so a row's draw does not depend on the worker that holds it."""

    def __init__(self, n_rows: int, processor: Processor, collective: Collective) -> None:
        counts = np.concatenate(collective.allgather(np.array([n_rows])))
        self._first_row, self._n_global_rows = int(counts[: collective.rank].sum()), counts.sum()
        self._n_rows, self._processor, self._collective = n_rows, processor, collective

    def scales(self, pairs: Held, iteration: int, refine: bool = True) -> Doubles:
        """Return (planes, 2). Pairs that are not finite have no scale, and are refused here."""
        own_tallies, allreduce = self._processor.magnitudes(pairs), self._collective.allreduce
        largest = allreduce(own_tallies[0].astype(np.uint32), "max").view(np.float32)
        if not np.isfinite(largest).all():
            own = self._describe_non_finite(np.asarray(pairs), iteration).encode()
            first = next(filter(None, allgather_bytes(own, self._collective)))
            raise GlassboostError(first.decode())
        scales = scale_for(largest, self._n_global_rows)
        n_nonzero, exponent_fields = allreduce(own_tallies[1:])
        coarse = is_coarse(scales, n_nonzero, exponent_fields - _EXPONENT_BIAS * n_nonzero)
        if refine and coarse.any():
            values = np.asarray(pairs)
            for plane, half in np.argwhere(coarse).tolist():
                column = values[plane, :, half]
                scales[plane, half] = finest_scale(column, scales[plane, half], self._collective)
        return scales

    def sample(
        self,
        pairs: Held,
        scales: Doubles,
        planes: Longs,
        n_outputs: int,
        params: Params,
        iteration: int,
        trees: Sequence[int],
        refine: bool = True,
    ) -> Gradients:
        """Return what `trees` are fitted to. Each reads `n_outputs` planes from its own on."""
        processor, tree_planes = self._processor, planes[:, None] + np.arange(n_outputs)
        if params.subsample == 1 and params.negative_hessian == "keep":
            return Gradients(pairs, planes, scales[tree_planes], None)

        n_checked = n_outputs if params.negative_hessian == "drop" else 0
        fitted = processor.eligible(pairs, planes, n_checked)
        if params.subsample == 1:
            return Gradients(pairs, planes, scales[tree_planes], fitted)

        keys = hash_of(params.seed, Draw.ROWS, iteration, trees)
        if params.sampling_method == "uniform":
            processor.subsample(keys, self._first_row, params.subsample, fitted)
            return Gradients(pairs, planes, scales[tree_planes], fitted)

        weighted = processor.empty((tree_planes.size, self._n_rows, 2), np.float32)
        for tree, plane in enumerate(planes.tolist()):
            importance = processor.importance(pairs, range(plane, plane + n_outputs), fitted, tree)
            threshold = self._threshold(importance, params.subsample)
            importance.subsample(keys[tree], self._first_row, threshold, weighted)
        scales = self.scales(weighted, iteration, refine).reshape(len(trees), n_outputs, 2)
        return Gradients(weighted, np.arange(len(trees)) * n_outputs, scales, fitted)

    def _threshold(self, importance: Importance, share: float) -> float:
        """Return u, such that the chances min(1, importance / u) draw `share` of the rows."""
        expected, allreduce = max(1, int(self._n_global_rows * share)), self._collective.allreduce
        # Rows that turn out certain leave more chance to the rest, so u only falls.
        threshold, n_certain = np.inf, -1
        while True:
            n_below, largest = importance.extent_below(threshold)
            n_below = int(allreduce(np.array([n_below]))[0])
            count = int(self._n_global_rows) - n_below
            if count == n_certain or count >= expected:
                return threshold
            scale = float(scale_for(allreduce(np.array([largest]), "max")[0], n_below))
            rest = int(allreduce(np.array([importance.sum_below(threshold, scale)]))[0]) / scale
            if rest == 0:
                return threshold
            threshold, n_certain = min(threshold, rest / (expected - count)), count

    def _describe_non_finite(self, pairs: Floats, iteration: int) -> str:
        found = np.argwhere(~np.isfinite(pairs.transpose(1, 0, 2)))
        if not len(found):
            return ""  # Another worker has the row.
        row, output, half = found[0]
        where = f"row {self._first_row + row}" + (f", output {output}," if len(pairs) > 1 else "")
        return (
            f"In round {iteration}, the {('gradient', 'hessian')[half]} of {where} is "
            f"{pairs[output, row, half]}. If the objective is built in, the margins have "
            "exploded: lower `eta`, set `max_delta_step`, or rescale the labels and weights."
        )
