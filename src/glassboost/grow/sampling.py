"""Which rows each tree is fitted on, and at what fixed-point scale."""

from collections.abc import Sequence

import numpy as np

from glassboost.arrays import Array, Bools, Doubles, Floats, Longs
from glassboost.collective import Collective
from glassboost.errors import GlassboostError
from glassboost.fixed_point import exact_sum, scale_for
from glassboost.grow.backend import Gradients
from glassboost.grow.draws import Draw
from glassboost.params import Params
from glassboost.runtime.hashing import combine, hash_of, to_uniform
from glassboost.runtime.kernel import kernel
from glassboost.runtime.threads import run_row_blocks

# The weight of the hessian in a row's importance, as in XGBoost.
_HESSIAN_SHARE = 0.1


class RowSampler:
    """Draws by global row number, so a row's fate does not depend on the worker that holds it."""

    def __init__(self, n_rows: int, n_threads: int, collective: Collective) -> None:
        counts = np.concatenate(collective.allgather(np.array([n_rows])))
        self._first_row, self._n_global_rows = int(counts[: collective.rank].sum()), counts.sum()
        self._n_rows, self._n_threads, self._collective = n_rows, n_threads, collective

    def scales(self, pairs: Floats, iteration: int) -> Doubles:
        """Return (planes, 2). Pairs that are not finite have no scale, and are refused here."""

        def largest_in(start: int, stop: int) -> Array:
            bits = np.empty((len(pairs), 2), np.uint32)
            _largest_magnitudes(pairs.view(np.uint64), start, stop, bits)
            return bits

        bits = np.max(run_row_blocks(largest_in, self._n_rows, self._n_threads, 200_000), axis=0)
        largest = self._collective.allreduce(bits, "max").view(np.float32)
        if not np.isfinite(largest).all():
            raise GlassboostError(self._describe_non_finite(pairs, iteration))
        return scale_for(largest, self._n_global_rows)

    def sample(
        self,
        pairs: Floats,
        scales: Doubles,
        planes: Longs,
        n_outputs: int,
        params: Params,
        iteration: int,
        trees: Sequence[int],
    ) -> Gradients:
        """Return what `trees` are fitted to. Each reads `n_outputs` planes from its own on."""
        tree_planes = planes[:, None] + np.arange(n_outputs)
        if params.subsample == 1 and params.negative_hessian == "keep":
            return Gradients(pairs, planes, scales[tree_planes], None)

        fitted = np.ones((len(trees), self._n_rows), bool)
        if params.negative_hessian == "drop":
            for mask, plane in zip(fitted, planes, strict=True):
                mask &= (pairs[plane : plane + n_outputs, :, 1] >= 0).all(axis=0)
        if params.subsample == 1:
            return Gradients(pairs, planes, scales[tree_planes], fitted)

        keys = hash_of(params.seed, Draw.ROWS, iteration, trees)
        if params.sampling_method == "uniform":
            for key, mask in zip(keys, fitted, strict=True):
                self._toss(key, np.array([params.subsample]), mask)
            return Gradients(pairs, planes, scales[tree_planes], fitted)

        weighted = pairs[tree_planes]
        for key, mask, tree_pairs in zip(keys, fitted, weighted, strict=True):
            chances = self._chances_by_gradient(tree_pairs, mask, params.subsample)
            self._toss(key, chances, mask)
            tree_pairs[:, mask] /= chances[mask, None]
        weighted = weighted.reshape(tree_planes.size, self._n_rows, 2)
        scales = self.scales(weighted, iteration).reshape(len(trees), n_outputs, 2)
        return Gradients(weighted, np.arange(len(trees)) * n_outputs, scales, fitted)

    def _toss(self, key: np.uint64, chances: Doubles, mask: Bools) -> None:
        run_row_blocks(
            lambda start, stop: _toss_coins(key, self._first_row, chances, start, stop, mask),
            self._n_rows,
            self._n_threads,
        )

    def _chances_by_gradient(self, pairs: Floats, eligible: Bools, share: float) -> Doubles:
        """Return min(1, importance / u), with u such that `share` of the rows is expected."""
        squares = np.zeros(self._n_rows)
        for plane in pairs.astype(np.float64):
            squares += plane[:, 0] * plane[:, 0] + _HESSIAN_SHARE * plane[:, 1] * plane[:, 1]
        importance = np.sqrt(squares) * eligible
        expected = max(1, int(self._n_global_rows * share))
        # Rows that turn out certain leave more chance to the rest, so u only falls.
        threshold, n_certain = np.inf, -1
        while True:
            certain = importance >= threshold
            count = int(self._collective.allreduce(np.array([np.count_nonzero(certain)]))[0])
            rest = exact_sum(importance[~certain], self._collective)
            if count == n_certain or count >= expected or rest == 0:
                return np.minimum(importance / threshold, 1.0)
            threshold, n_certain = min(threshold, rest / (expected - count)), count

    def _describe_non_finite(self, pairs: Floats, iteration: int) -> str:
        found = np.argwhere(~np.isfinite(pairs.transpose(1, 0, 2)))
        if not len(found):
            return f"In round {iteration}, another worker has a gradient that is not finite."
        row, output, half = found[0]
        where = f"row {self._first_row + row}" + (f", output {output}," if len(pairs) > 1 else "")
        return (
            f"In round {iteration}, the {('gradient', 'hessian')[half]} of {where} is "
            f"{pairs[output, row, half]}. If the objective is built in, the margins have "
            "exploded: lower `eta`, set `max_delta_step`, or rescale the labels and weights."
        )


@kernel
def _largest_magnitudes(pairs: Array, start: int, stop: int, out: Array) -> None:
    """Compare as integers, which vectorises, and ranks NaN above all numbers.

    pairs : uint64 (planes, rows, 1), a float32 gradient and hessian each
    out : uint32 (planes, 2), the bits of the largest magnitudes
    """
    magnitude = np.uint64(0x7FFFFFFF)
    for plane in range(len(pairs)):
        grad = hess = np.uint64(0)
        block = pairs[plane, start:stop]
        for row in range(len(block)):
            grad = max(grad, block[row, 0] & magnitude)
            hess = max(hess, (block[row, 0] >> np.uint64(32)) & magnitude)
        out[plane, 0], out[plane, 1] = grad, hess


@kernel
def _toss_coins(
    key: np.uint64, first_row: int, chances: Doubles, start: int, stop: int, mask: Bools
) -> None:
    """Clear `mask` where a row's draw is not below its chance, or the one chance of all rows."""
    block, is_shared = mask[start:stop], len(chances) == 1
    for i in range(len(block)):
        chance = chances[0] if is_shared else chances[start + i]
        block[i] &= to_uniform(combine(key, first_row + start + i)) < chance
