"""Digests and summaries of per-row quantities, none of which depends on the order of the rows.

This is the recorder's only work per row and round, so each quantity takes one vectorised pass.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from glassboost.arrays import Array, Doubles, Floats, Hashes, Ints, Longs, Records
from glassboost.collective import ALONE, Collective
from glassboost.data.fingerprint import floats_of_ranks, rank_of, spread_sample, wrapping_allreduce
from glassboost.data.quantiles import keys_of, values_of
from glassboost.events import read_only
from glassboost.fixed_point import exact_sum
from glassboost.record_types import PERCENTS, SUMMARY
from glassboost.runtime.hashing import hash_of
from glassboost.runtime.intrinsics import bits_of_double, bits_of_float, unsigned
from glassboost.runtime.kernel import inline
from glassboost.runtime.sorting import sort_keys
from glassboost.runtime.team import Team, task_range, team_kernel

_SAMPLE_ROWS = 2048
_MIN_TASK_CELLS = 25_000
_ROWS_A_TILE = 1024
_NOTHING_TALLIED = np.array([0, 0, 0, 0, 2**31 - 1, -(2**31)])
# Adding this to a double below 2^51 leaves the nearest integer in the low bits of the sum.
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))


class Summarizer:
    """Summarises quantities of the rows whose keys it was given."""

    def __init__(
        self, row_keys: Hashes, n_threads: int = 1, collective: Collective = ALONE
    ) -> None:
        self._team, self.collective = Team(n_threads), collective
        self.n_rows = int(collective.allreduce(np.array([len(row_keys)]))[0])
        self._tags = (row_keys >> np.uint64(32)).astype(np.uint32)
        self._sample = spread_sample(row_keys, max(self.n_rows // _SAMPLE_ROWS, 1))
        self._all_rows = wrapping_allreduce(
            self._tags.sum(dtype=np.uint64, keepdims=True), collective
        )
        self._scales: dict[str, float] = {}
        self._label: Doubles | None = None
        self._weight: Doubles | None = None
        self._samples: dict[str, Doubles] = {}
        self._samples_before: dict[str, Doubles] = {}

    def relate_to_label(self, label: Floats, n_classes: int) -> None:
        sampled = self._sampled(label)
        self._label = _standardized(sampled == np.arange(n_classes) if n_classes > 1 else sampled)

    def relate_to_weight(self, weight: Floats) -> None:
        sampled = self._sampled(weight[:, None])[:, 0]
        if sampled.min() < sampled.max():
            self._weight = sampled / sampled.mean() - 1

    def summarize(self, quantity: str, values: Array) -> Records:
        """Return one SUMMARY of `values`, (rows,) or (rows, outputs), over all of its cells."""
        with np.errstate(over="ignore"):  # A loss beyond float32 is counted as not finite.
            values = (values if values.ndim == 2 else values[:, None]).astype("f4", copy=False)
        return self.summarize_together((quantity,), values[:, :, None])

    def summarize_together(self, quantities: Sequence[str], values: Floats) -> Records:
        """Return a SUMMARY of each quantity in (rows, outputs, quantities), from one pass."""
        # The scale of the sums follows from the largest value, which the same pass finds.
        # Last round's scale is nearly always right.
        guesses = [self._scales.get(quantity, 1.0) for quantity in quantities]
        sums, ranges = self._tally(values, guesses)
        scales = [self._scale_for(max(map(abs, ends)), values.shape[1]) for ends in ranges]
        self._scales.update(zip(quantities, scales, strict=True))
        if scales != guesses:
            sums, ranges = self._tally(values, scales)
        parts = zip(quantities, values.transpose(2, 0, 1), sums, ranges, strict=True)
        return np.array([self._summary(*part) for part in parts], SUMMARY)

    def end_round(self) -> float:
        """Return how far the gradients moved in the last step, over how far the hessians foretold.

        It is near 1 if the hessian is the gradient's derivative, and NaN in a run's first round.
        """
        before, now = self._samples_before, self._samples
        self._samples_before, self._samples = now, {}
        if not {"prediction", "gradient", "hessian"} <= before.keys() & now.keys():
            return math.nan
        with np.errstate(all="ignore"):
            step = now["prediction"] - before["prediction"]
            foretold = (step * step * (now["hessian"] + before["hessian"])).sum() / 2
            return float((step * (now["gradient"] - before["gradient"])).sum() / foretold)

    def scatter(self, gradient: Floats, hessian: Floats) -> tuple[float, float]:
        """Return what one split gains on noise, and what a leaf for each row would gain.

        gradient, hessian : (rows, outputs)
        """
        squares = curvature = attainable = np.float64(0)
        with np.errstate(all="ignore"):
            for output in range(gradient.shape[1]):
                grad, hess = (half[:, output].astype(np.float64) for half in (gradient, hessian))
                total = np.float64(exact_sum(hess, self.collective))
                # The root takes the common step, so splits gain only from what is left.
                grad -= hess * (exact_sum(grad, self.collective) / total)
                grad *= grad
                squares, curvature = squares + exact_sum(grad, self.collective), curvature + total
                attainable += exact_sum(np.where(hess > 0, grad / hess, 0), self.collective)
            return float(squares / curvature), float(attainable)

    def sample_digest(self, sample: Array) -> tuple[int, int]:
        """Return the count and the digest of the rows where bool `sample` (rows,) is true."""
        count = int(self.collective.allreduce(np.array([np.count_nonzero(sample)]))[0])
        if count == self.n_rows:
            return count, int(self._all_rows[0])
        return count, int(self.sums_by_leaf(sample.astype(np.int32), 2)[1])

    def sums_by_leaf(self, position: Ints, n_nodes: int) -> Hashes:
        """Return (nodes,): the sum of the tags of the rows that end in each node."""
        position = read_only(np.ascontiguousarray(position, np.int32))

        n_tasks = self._team.n_tasks(len(position), _MIN_TASK_CELLS, 2)
        parts = np.zeros((n_tasks, n_nodes + 8), np.uint64)  # A cache line apart.
        _add_tags(self._team, n_tasks, position, self._tags, parts)
        return wrapping_allreduce(parts[:, :n_nodes].sum(axis=0), self.collective)

    def _summary(
        self, quantity: str, values: Floats, sums: list[int], ends: list[float]
    ) -> tuple[Any, ...]:
        (low, high), scale = ends, self._scales[quantity]
        digest, total, total_abs, n_negative = sums
        n_cells = self.n_rows * values.shape[1]
        means, n_non_finite = (total / scale / n_cells, total_abs / scale / n_cells), 0
        if not (math.isfinite(low) and math.isfinite(high)):
            counts = self.collective.allreduce(np.array([np.count_nonzero(~np.isfinite(values))]))
            means, n_non_finite = (math.nan, math.nan), counts[0]

        sample = self._samples[quantity] = self._sampled(values)
        # NaN of either sign sorts last.
        sort_keys(keys := keys_of(np.where(sample == sample, sample, np.nan).astype("f4").ravel()))
        percentiles = values_of(keys[(sample.size - 1) * PERCENTS // 100])
        with np.errstate(all="ignore"):
            relations = self._label_correlation(sample), self._weight_response(sample)
        exact = digest % 2**64, *means, low, high, n_negative, n_non_finite
        return quantity, *exact, percentiles, *relations

    def _scale_for(self, largest: float, n_outputs: int) -> float:
        exponent = -(-math.frexp(largest)[1] // 4) * 4  # Coarse, so that it seldom changes.
        return 2.0 ** (min(62 - (self.n_rows * n_outputs).bit_length(), 50) - exponent)

    def _tally(self, values: Floats, scales: list[float]) -> tuple[list[Any], list[Any]]:
        """Return each quantity's four sums, and its lowest and highest value."""
        if any(stride < 0 or stride % 4 for stride in values.strides):
            values = values.copy()
        steps = tuple(stride // 4 for stride in values.strides)
        span = sum((n - 1) * step for n, step in zip(values.shape, steps, strict=True)) + 1
        flat = as_strided(values, (span if values.size else 0,), (4,), writeable=False)

        n_tasks = self._team.n_tasks(values.size, _MIN_TASK_CELLS, 4)
        parts = np.full((n_tasks, len(scales), 6), _NOTHING_TALLIED)
        tiles = np.empty((self._team.size, _ROWS_A_TILE), np.float32)
        source = flat, steps, values.shape[1], self._tags, np.array(scales)
        _tally(self._team, n_tasks, *source, tiles, parts)
        sums = self.collective.allreduce(parts[:, :, :4].sum(axis=0))
        extremes = self.collective.allreduce((parts[:, :, 4:] * (-1, 1)).max(axis=0), "max")
        return sums.tolist(), floats_of_ranks((extremes * (-1, 1)).astype(np.int32)).tolist()

    def _sampled(self, values: Array) -> Doubles:
        return np.concatenate(self.collective.allgather(values[self._sample]), dtype=np.float64)

    def _label_correlation(self, sample: Doubles) -> float:
        if self._label is None or self._label.shape[1] not in (1, sample.shape[1]):
            return math.nan
        return float((_standardized(sample) * self._label).sum() / sample.size)

    def _weight_response(self, sample: Doubles) -> float:
        """Regress magnitude on weight, each over its mean: 1 if proportional, 0 if unrelated."""
        if self._weight is None:
            return math.nan
        size = np.abs(sample).sum(axis=1)
        return float((size * self._weight).sum() / size.mean() / np.square(self._weight).sum())


def position_digest(sums_by_leaf: Hashes) -> int:
    return int(hash_of(np.arange(len(sums_by_leaf)), sums_by_leaf).sum())


def columns_digest(columns: Ints) -> int:
    return int(hash_of(columns).sum())


def row_digests(nodes: Records, sums_by_leaf: Hashes) -> Array:
    """Return uint32 (nodes,): a digest of the rows that reach each node.

    Sums are hashed and cut short, or a parent less one child would give away the other's rows.
    """
    sums, parents = sums_by_leaf.tolist(), nodes["parent"].tolist()
    for node in np.argsort(-nodes["depth"], kind="stable").tolist():
        if 0 <= parents[node] < len(sums):
            sums[parents[node]] = (sums[parents[node]] + sums[node]) % 2**64
    return (hash_of(np.array(sums, np.uint64)) >> np.uint64(32)).astype(np.uint32)


def _standardized(columns: Array) -> Doubles:
    """Scale each column to mean 0 and variance 1. A constant column becomes 0."""
    centred = columns - columns.sum(axis=0) / len(columns)
    return centred / np.sqrt(np.square(centred).sum(axis=0) / len(columns) + 1e-300)


@inline
def _copy_strided(values: Floats, step: int, count: int, out: Floats) -> None:
    """A constant step vectorises. Given `i * step`, the compiler would use slow gathers."""
    if step == 1:
        for i in range(count):
            out[i] = values[i]
    elif step == 2:
        for i in range(count):
            out[i] = values[unsigned(2 * i)]
    else:
        at = unsigned(0)
        for i in range(count):
            out[i] = values[at]
            at += unsigned(step)


@inline
def _tally_tile(values: Floats, tags: Array, salt: np.uint32, scale: float, out: Longs) -> None:
    """Add to digest, sum, sum of magnitudes, count of negatives, lowest rank and highest rank."""
    digest = total = total_abs = n_negative = np.int64(0)
    low, high = np.int32(out[4]), np.int32(out[5])
    for i in range(len(tags)):
        bits, tag = bits_of_float(values[i]), np.uint32(tags[i] + salt)
        # One 32 x 32 bit product, as in the NH hash: every CPU has it for vectors.
        other = np.uint32(np.uint32(bits ^ tag) * np.uint32(0x9E3779B1))
        digest += np.int64(unsigned(np.uint32(bits + tag)) * unsigned(other))
        fixed = bits_of_double(np.float64(values[i]) * scale + _ROUNDER) - _ROUNDER_BITS
        total += fixed
        total_abs += abs(fixed)
        n_negative += np.int64(values[i] < 0)
        low, high = min(low, rank_of(values[i])), max(high, rank_of(values[i]))
    for place, amount in enumerate((digest, total, total_abs, n_negative)):
        out[place] += amount
    out[4], out[5] = low, high


@team_kernel
def _tally(
    task: int,
    seat: int,
    flat: Floats,
    steps: tuple[int, int, int],
    n_outputs: int,
    tags: Array,
    scales: Doubles,
    tiles: Floats,
    out: Longs,
) -> None:
    """steps : how far apart a row's, an output's and a quantity's values lie in `flat`
    tiles : scratch. Values are gathered here first, so that the main loop reads consecutive ones.
    out : (tasks, quantities, 6)
    """
    (first, last), tile = task_range(task, len(out), len(tags)), tiles[seat]
    for start in range(first, last, len(tile)):
        tile_tags = tags[start : min(start + len(tile), last)]
        for output in range(n_outputs):
            salt = np.uint32(output * 0x85EBCA6B)
            for quantity in range(len(scales)):
                values = flat[start * steps[0] + output * steps[1] + quantity * steps[2] :]
                _copy_strided(values, steps[0], len(tile_tags), tile)
                _tally_tile(tile, tile_tags, salt, scales[quantity], out[task, quantity])


@team_kernel
def _add_tags(task: int, _seat: int, position: Ints, tags: Array, out: Hashes) -> None:
    first, last = task_range(task, len(out), len(tags))
    sums = out[task]
    for row in range(unsigned(first), unsigned(last)):
        node = unsigned(position[row])
        if node < unsigned(len(sums)):
            sums[node] += unsigned(tags[row])
