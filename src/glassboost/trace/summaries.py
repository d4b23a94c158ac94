"""Digests and summaries of per-row quantities, none of which depends on the order of the rows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from glassboost.data.fingerprint import spread_sample, wrapping_allreduce
from glassboost.data.quantiles import keys_of, values_of
from glassboost.foundation.arrays import Array, Doubles, Floats, Hashes, Ints, Records
from glassboost.foundation.collective import ALONE, Collective
from glassboost.foundation.fixed_point import exact_sum
from glassboost.foundation.hashing import combine, hash_of
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import kernel
from glassboost.foundation.record_types import PERCENTS, SUMMARY
from glassboost.foundation.sorting import sort_keys
from glassboost.foundation.team import Team
from glassboost.trace.tallies import tags_by_node, tally

_SAMPLE_ROWS = 2048


class Summarizer:
    """Summarises per-row quantities. A row's *tag*, 32 bits of its key, identifies it."""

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
        sums, ranges = tally(values, self._tags, guesses, self._team, self.collective)
        scales = [self._scale_for(max(map(abs, ends)), values.shape[1]) for ends in ranges]
        self._scales.update(zip(quantities, scales, strict=True))
        if scales != guesses:
            sums, ranges = tally(values, self._tags, scales, self._team, self.collective)
        parts = zip(quantities, values.transpose(2, 0, 1), sums, ranges, strict=True)
        return np.array([self._summary(*part) for part in parts], SUMMARY)

    def end_round(self) -> float:
        """Return the gradients' change in the last step, divided by what the hessians predicted.

        It is near 1 if the hessian is the gradient's derivative, and NaN in a run's first round.
        """
        before, now = self._samples_before, self._samples
        self._samples_before, self._samples = now, {}
        if not {"prediction", "gradient", "hessian"} <= before.keys() & now.keys():
            return math.nan
        with np.errstate(all="ignore"):
            step = now["prediction"] - before["prediction"]
            predicted = (step * step * (now["hessian"] + before["hessian"])).sum() / 2
            return float((step * (now["gradient"] - before["gradient"])).sum() / predicted)

    def scatter(self, gradient: Floats, hessian: Floats) -> tuple[float, float]:
        """Return the expected gain of a split on pure noise, and the gain of one leaf per row.

        gradient, hessian : (rows, outputs)
        """
        squares = curvature = attainable = np.float64(0)
        with np.errstate(all="ignore"):
            for output in range(gradient.shape[1]):
                grad, hess = (half[:, output].astype(np.float64) for half in (gradient, hessian))
                total = np.float64(exact_sum(hess, self.collective))
                # Subtract the root's own step: a split gains only from the remainder.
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
        return tags_by_node(position, n_nodes, self._tags, self._team, self.collective)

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
    return int(_hash_sums(sums_by_leaf))


def columns_digest(columns: Ints) -> int:
    return int(hash_of(columns).sum())


def row_digests(nodes: Records, sums_by_leaf: Hashes) -> Array:
    """Return uint32 (nodes,): a digest of the rows that reach each node.

    The sums are hashed and truncated. Otherwise parent minus child would reveal the sibling's.
    """
    out = np.zeros(len(nodes), np.uint64)
    _hash_subtrees(nodes["parent"].copy(), sums_by_leaf, out)
    return out.astype(np.uint32)


def _standardized(columns: Array) -> Doubles:
    """Scale each column to mean 0 and variance 1. A constant column becomes 0."""
    centred = columns - columns.sum(axis=0) / len(columns)
    return centred / np.sqrt(np.square(centred).sum(axis=0) / len(columns) + 1e-300)


@kernel
def _hash_sums(sums: Hashes) -> np.uint64:
    total = unsigned(0)
    for node in range(len(sums)):
        total += combine(combine(0, node), sums[node])
    return total


@kernel
def _hash_subtrees(parents: Ints, sums_by_leaf: Hashes, out: Hashes) -> None:
    for leaf in range(len(out)):
        node = leaf if sums_by_leaf[leaf] else -1
        while 0 <= node < len(out):
            out[node] += sums_by_leaf[leaf]
            node = parents[node]
    for node in range(len(out)):
        out[node] = combine(0, out[node]) >> unsigned(32)
