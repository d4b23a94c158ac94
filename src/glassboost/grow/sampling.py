"""Which rows each tree is fitted on, and at what fixed-point scale."""

import numpy as np

from glassboost.foundation.arrays import Doubles, Floats, Hashes, Longs
from glassboost.foundation.collective import Collective, allgather_bytes
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.fixed_point import FEWEST_BITS, finest_scale, scale_for
from glassboost.foundation.intrinsics import bits_of_double, double_of_bits, float_of_bits
from glassboost.foundation.kernel import kernel
from glassboost.foundation.params import Params
from glassboost.grow.backend import Gradients, Held, Importance, Processor
from glassboost.grow.draws import Draw, draw_key

# What float32's exponent field adds to the exponent that `frexp` gives.
_EXPONENT_BIAS = 126
_NOT_FINITE = -1
_ROWS = int(Draw.ROWS)


class RowSampler:
    """Draws by global row number, so a row's draw does not depend on the worker that holds it."""

    def __init__(self, n_rows: int, processor: Processor, collective: Collective) -> None:
        counts = np.concatenate(collective.allgather(np.array([n_rows])))
        self._first_row, self._n_global_rows = int(counts[: collective.rank].sum()), counts.sum()
        self._row_bits = int(self._n_global_rows).bit_length()
        self._n_rows, self._processor, self._collective = n_rows, processor, collective
        self._weighted: dict[tuple[int, ...], Held] = {}

    def scales(self, pairs: Held, iteration: int, refine: bool = True) -> Doubles:
        """Return (planes, 2). Pairs that are not finite have no scale, and are refused here."""
        tallies = self._processor.magnitudes(pairs)
        if self._collective.size > 1:
            tallies = self._collective.allmerge(_joined_tallies([tallies]), _joined_tallies)
        scales = np.empty(tallies.shape[2:])
        n_coarse = _choose_scales(tallies, self._row_bits, scales)
        if n_coarse == _NOT_FINITE:
            own = self._describe_non_finite(np.asarray(pairs), iteration).encode()
            first = next(filter(None, allgather_bytes(own, self._collective)))
            raise GlassboostError(first.decode())
        if n_coarse:
            coarse, scales = np.argwhere(scales < 0).tolist(), np.abs(scales)
            for plane, half in coarse if refine else ():
                column = np.asarray(pairs)[plane, :, half]
                scales[plane, half] = finest_scale(column, scales[plane, half], self._collective)
        return scales

    def sample(
        self, whole: Gradients, params: Params, iteration: int, trees: range, refine: bool = True
    ) -> Gradients:
        """Return what `trees` are fitted to, given the gradients of all rows."""
        if params.subsample == 1 and params.negative_hessian == "keep":
            return whole
        processor, n_outputs = self._processor, whole.scales.shape[1]
        pairs, planes, scales = whole[:3]
        n_checked = n_outputs if params.negative_hessian == "drop" else 0
        fitted = processor.eligible(pairs, planes, n_checked)
        if params.subsample == 1:
            return Gradients(pairs, planes, scales, fitted)

        keys = np.empty(len(trees), np.uint64)
        _row_keys(params.seed, iteration, trees.start, keys)
        if params.sampling_method == "uniform":
            processor.subsample(keys, self._first_row, params.subsample, fitted)
            return Gradients(pairs, planes, scales, fitted)

        if (shape := (len(trees) * n_outputs, self._n_rows, 2)) not in self._weighted:
            self._weighted[shape] = processor.empty(shape, np.float32)
        weighted = self._weighted[shape]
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


def _joined_tallies(tallies: list[Longs]) -> Longs:
    """Join results of `Processor.magnitudes` into one that has a single part."""
    parts = np.concatenate(tallies)
    return np.concatenate([parts[:, :1].max(axis=0), parts[:, 1:].sum(axis=0)])[None]


@kernel
def _choose_scales(tallies: Longs, row_bits: int, scales: Doubles) -> int:
    """Do what `scale_for` and `is_coarse` do. Count the coarse scales, and make them negative."""
    n_coarse = 0
    for plane in range(len(scales)):
        for half in range(2):
            bits = n_nonzero = exponent_fields = 0
            for part in range(len(tallies)):
                bits = max(bits, tallies[part, 0, plane, half])
                n_nonzero += tallies[part, 1, plane, half]
                exponent_fields += tallies[part, 2, plane, half]
            largest = np.float64(float_of_bits(np.uint32(bits)))
            if not largest < np.inf:
                return _NOT_FINITE
            power = 62 - row_bits - ((bits_of_double(largest) >> 52) - 1022 if bits else 0)
            is_coarse = exponent_fields < (_EXPONENT_BIAS + FEWEST_BITS - power) * n_nonzero
            scales[plane, half] = double_of_bits((power + 1023) << 52) * (1 - 2 * is_coarse)
            n_coarse += is_coarse
    return n_coarse


@kernel
def _row_keys(seed: int, iteration: int, first_tree: int, keys: Hashes) -> None:
    for tree in range(len(keys)):
        keys[tree] = draw_key(seed, _ROWS, iteration, first_tree + tree)
