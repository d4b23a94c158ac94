"""Digests and summaries of per-row quantities, none of which depends on the order of the rows."""

import math

import numpy as np

from glassboost.data.fingerprint import spread_sample
from glassboost.foundation.arrays import Array, Doubles, Floats, Hashes, Ints, Longs, Records
from glassboost.foundation.collective import ALONE, Collective
from glassboost.foundation.fixed_point import exact_sum
from glassboost.foundation.hashing import combine
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import inline, kernel
from glassboost.foundation.packed_records import PackedPositions
from glassboost.foundation.record_types import SUMMARY
from glassboost.trace import tallies
from glassboost.trace.percentiles import find_percentiles, float_of_rank, percentile_scratch
from glassboost.trace.tallies import Tallier

_SAMPLE_ROWS = 2048


class Summarizer:
    """Summarises per-row quantities. Statistics that are not sums come from a sample of rows."""

    def __init__(
        self, row_keys: Hashes, n_threads: int = 1, collective: Collective = ALONE
    ) -> None:
        self.collective = collective
        self.n_rows = int(collective.allreduce(np.array([len(row_keys)]))[0])
        self._sample = spread_sample(row_keys, max(self.n_rows // _SAMPLE_ROWS, 1))
        self._tallier = Tallier(row_keys, self._sample, n_threads, collective)
        self._all_rows = self._tallier.tags_of(np.ones(len(row_keys), bool))
        self._scales: dict[tuple[str, ...], Doubles] = {}
        self._scratch = percentile_scratch(0)
        self._label: Doubles = np.empty((0, 0))
        self._weight: Doubles | None = None
        self._samples: dict[str, Floats] = {}
        self._samples_before: dict[str, Floats] = {}

    def relate_to_label(self, label: Floats, n_classes: int) -> None:
        sampled = self._sampled(label)
        columns = _standardized(sampled == np.arange(n_classes) if n_classes > 1 else sampled)
        self._label = np.ascontiguousarray(columns)

    def relate_to_weight(self, weight: Floats) -> None:
        sampled = self._sampled(weight[:, None])[:, 0]
        if sampled.min() < sampled.max():
            self._weight = sampled / sampled.mean() - 1

    def summarize(self, quantity: str, values: Array) -> Records:
        """Return one SUMMARY of `values`, (rows,) or (rows, outputs), over all of its cells."""
        if values.dtype != np.float32:
            with np.errstate(over="ignore"):  # A loss beyond float32 is counted as not finite.
                values = values.astype(np.float32)
        cells = values[:, :, None] if values.ndim == 2 else values[:, None, None]
        return self.summarize_together((quantity,), cells)

    def summarize_together(self, quantities: tuple[str, ...], values: Floats) -> Records:
        """Return a SUMMARY of each quantity in (rows, outputs, quantities), from one pass."""
        if quantities not in self._scales:
            self._scales[quantities] = np.ones(len(quantities))
        scales, n_cells = self._scales[quantities], self.n_rows * values.shape[1]
        out = np.empty(len(quantities), SUMMARY)
        # The scale of the sums follows from the largest value, which the same pass finds.
        # Last round's scale is nearly always right.
        parts, sampled = self._tallier.tally(values, scales)
        while not _add_up(parts, n_cells, min(62 - n_cells.bit_length(), 50), scales, out):
            parts, sampled = self._tallier.tally(values, scales)

        if self._scratch.shape[1] < sampled.size // len(quantities):
            self._scratch = percentile_scratch(sampled[0].size)
        _describe_samples(sampled, self._label, self._scratch, out)
        out["quantity"] = quantities
        if self._weight is not None:
            out["weight_response"] = [_response(sample, self._weight) for sample in sampled]
        for place, quantity in enumerate(quantities):
            self._samples[quantity] = sampled[place].ravel()
        return out

    def end_round(self) -> float:
        """Return the gradients' change in the last step, divided by what the hessians predicted.

        It is near 1 if the hessian is the gradient's derivative, and NaN in a run's first round.
        """
        both = self._samples_before, self._samples
        self._samples_before, self._samples = self._samples, {}
        names = "prediction", "gradient", "hessian"
        samples = tuple([each[name] for each in both for name in names if name in each])
        if len(samples) < 6:
            return math.nan
        terms = np.empty((2, len(samples[0])))
        _curvature_terms(samples, terms)
        with np.errstate(all="ignore"):
            sums = np.add.reduce(terms, axis=1)
            return float(sums[0] / (sums[1] / 2))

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
                _square_remainders(exact_sum(grad, self.collective) / total, grad, hess)
                squares, curvature = squares + exact_sum(grad, self.collective), curvature + total
                attainable += exact_sum(hess, self.collective)
            return float(squares / curvature), float(attainable)

    def sample_digest(self, sample: Array) -> tuple[int, int]:
        """Return the count and the digest of the rows where bool `sample` (rows,) is true."""
        if self.collective.size == 1 and np.count_nonzero(sample) == self.n_rows:
            return self._all_rows
        return self._tallier.tags_of(sample)

    def sums_by_leaf(self, position: Ints | PackedPositions, n_nodes: int) -> Hashes:
        """Return (nodes,): the sum of the tags of the rows that end in each node."""
        return self._tallier.tags_by_node(position, n_nodes)

    def _sampled(self, values: Array) -> Doubles:
        return np.concatenate(self.collective.allgather(values[self._sample]), dtype=np.float64)


def position_digest(sums_by_leaf: Hashes) -> int:
    return int(_hash_sums(sums_by_leaf))


def columns_digest(columns: Ints) -> int:
    return int(_hash_columns(np.ascontiguousarray(columns, np.int32)))


def row_digests(parents: Ints, sums_by_leaf: Hashes) -> Array:
    """Return uint32 (nodes,): a digest of the rows that reach each node.

    The sums are hashed and truncated. Otherwise parent minus child would reveal the sibling's.
    """
    out = np.zeros(len(parents), np.uint64)
    _hash_subtrees(parents.copy(), sums_by_leaf, out)
    return out.astype(np.uint32)


def _standardized(columns: Array) -> Doubles:
    """Scale each column to mean 0 and variance 1. A constant column becomes 0."""
    centred = columns - columns.sum(axis=0) / len(columns)
    return centred / np.sqrt(np.square(centred).sum(axis=0) / len(columns) + 1e-300)


def _response(sample: Floats, weight: Doubles) -> float:
    """Regress magnitude on weight, each over its mean: 1 if proportional, 0 if unrelated."""
    with np.errstate(all="ignore"):
        size = np.abs(sample, dtype=np.float64).sum(axis=1)
        return float((size * weight).sum() / size.mean() / np.square(weight).sum())


@kernel
def _add_up(parts: Longs, n_cells: int, n_bits: int, scales: Doubles, out: Records) -> bool:
    """Write the statistics of all rows. Correct `scales`, and return whether they were right.

    n_bits : how many bits a scaled value may have
    """
    were_right = True
    for quantity in range(len(out)):
        summary, whole, scale = out[quantity], parts[0, quantity], scales[quantity]
        for part in range(1, len(parts)):
            more = parts[part, quantity]
            for place in range(tallies.LOW):
                whole[place] = unsigned(whole[place]) + unsigned(more[place])
            whole[tallies.LOW] = min(whole[tallies.LOW], more[tallies.LOW])
            whole[tallies.HIGH] = max(whole[tallies.HIGH], more[tallies.HIGH])
        low, high = float_of_rank(whole[tallies.LOW]), float_of_rank(whole[tallies.HIGH])
        summary["digest"], summary["min"], summary["max"] = whole[tallies.DIGEST], low, high
        summary["n_negative"] = whole[tallies.N_NEGATIVE]
        summary["n_non_finite"] = whole[tallies.N_NON_FINITE]
        summary["mean"] = summary["mean_abs"] = np.nan
        if not whole[tallies.N_NON_FINITE]:
            summary["mean"] = whole[tallies.TOTAL] / scale / n_cells
            summary["mean_abs"] = whole[tallies.TOTAL_ABS] / scale / n_cells
            exponent = math.frexp(np.float64(max(abs(low), abs(high))))[1]
            # In steps of four bits, so that it seldom changes.
            scales[quantity] = math.ldexp(1.0, n_bits + -exponent // 4 * 4)
            were_right &= scales[quantity] == scale
    return were_right


@kernel
def _describe_samples(sampled: Floats, label: Doubles, scratch: Ints, out: Records) -> None:
    """Write the statistics of `sampled` (quantities, rows, outputs). `label` is standardised."""
    for quantity in range(len(out)):
        summary, sample = out[quantity], sampled[quantity]
        cells = sample.reshape(sample.size)
        find_percentiles(cells, summary["min"], summary["max"], scratch, summary["percentiles"])
        summary["label_correlation"] = summary["weight_response"] = np.nan
        if label.shape[1] == 1 or label.shape[1] == sample.shape[1]:
            summary["label_correlation"] = _mean_correlation(sample, label)


@inline
def _mean_correlation(sample: Floats, label: Doubles) -> float:
    (n_rows, n_outputs), total = sample.shape, 0.0
    for output in range(n_outputs):
        mean = squares = products = 0.0
        for row in range(n_rows):
            mean += sample[row, output]
        mean /= n_rows
        for row in range(n_rows):
            centred = sample[row, output] - mean
            squares += centred * centred
            products += centred * label[row, unsigned(min(output, label.shape[1] - 1))]
        total += products / math.sqrt(squares / n_rows + 1e-300)
    return total / sample.size


@kernel
def _curvature_terms(samples: tuple[Floats, ...], out: Doubles) -> None:
    """Write each cell's step times its gradient's change, and times twice the predicted change."""
    margin_before, grad_before, hess_before, margin, grad, hess = samples
    for i in range(len(margin)):
        step = np.float64(margin[i]) - margin_before[i]
        out[0, i] = step * (np.float64(grad[i]) - grad_before[i])
        out[1, i] = step * step * (np.float64(hess[i]) + hess_before[i])


@kernel
def _square_remainders(step: float, grad: Doubles, hess: Doubles) -> None:
    """Turn `grad` into its square after `step`, and `hess` into the gain of a leaf of that row."""
    for row in range(len(grad)):
        remainder = grad[row] - hess[row] * step
        grad[row] = square = remainder * remainder
        hess[row] = square / hess[row] if hess[row] > 0 else 0.0


@kernel
def _hash_columns(columns: Ints) -> np.uint64:
    total = unsigned(0)
    for i in range(len(columns)):
        total += combine(0, columns[i])
    return total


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
