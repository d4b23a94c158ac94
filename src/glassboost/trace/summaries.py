"""Digests and summaries of per-row quantities, none of which depends on the order of the rows."""

import hashlib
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
from glassboost.foundation.team import Team, team_kernel
from glassboost.trace import tallies
from glassboost.trace.percentiles import find_percentiles, float_of_rank, percentile_scratch
from glassboost.trace.tables import OWN_CUTS
from glassboost.trace.tallies import Tallier

QUANTITIES = ("prediction", "loss", "gradient", "hessian")
_PREDICTION, _LOSS, _GRADIENT, _HESSIAN = range(4)

_SAMPLE_ROWS = 2048
# With fewer sampled cells, the statistics are done before another thread has taken a share.
_MIN_SHARED_CELLS = 2048


class Summarizer:
    """Summarises a round's QUANTITIES. Statistics that are not sums come from a sample of rows.

    `add` makes the pass over all rows, and `collect` describes the samples, side by side.
    """

    def __init__(
        self, row_keys: Hashes, n_threads: int = 1, collective: Collective = ALONE
    ) -> None:
        self.collective, self._team = collective, Team(n_threads)
        self.n_rows = int(collective.allreduce(np.array([len(row_keys)]))[0])
        self._sample = spread_sample(row_keys, max(self.n_rows // _SAMPLE_ROWS, 1))
        self._n_sampled = int(collective.allreduce(np.array([len(self._sample)]))[0])
        self._tallier = Tallier(row_keys, self._sample, self._team, collective)
        self._all_rows = self._tallier.tags_of(np.ones(len(row_keys), bool))
        self._label: Doubles = np.empty((0, 0))
        self._weight: Doubles | None = None
        # By quantity. One that has not been added has no outputs.
        self._summaries = np.zeros(len(QUANTITIES), SUMMARY)
        self._summaries["quantity"] = QUANTITIES
        self._summaries["label_correlation"] = self._summaries["weight_response"] = np.nan
        self._scales, self._n_outputs = np.ones(len(QUANTITIES)), [0] * len(QUANTITIES)
        self._cells = np.empty((len(QUANTITIES), 0), np.float32)
        self._cells_before: Floats | None = None
        self._scratch = percentile_scratch(0, 0)
        # Of the round that was collected last.
        self.mean_loss = math.nan

    def relate_to_label(self, label: Floats, n_classes: int) -> None:
        sampled = self._sampled(label)
        columns = _standardized(sampled == np.arange(n_classes) if n_classes > 1 else sampled)
        self._label = np.ascontiguousarray(columns)

    def relate_to_weight(self, weight: Floats) -> None:
        sampled = self._sampled(weight[:, None])[:, 0]
        if sampled.min() < sampled.max():
            self._weight = sampled / sampled.mean() - 1

    def add(self, quantity: str, values: Array) -> None:
        """Take in `values`, (rows,) or (rows, outputs).

        With a third axis, they are those of `quantity` and the next ones, and share one pass.
        """
        if values.dtype != np.float32:
            with np.errstate(over="ignore"):  # A loss beyond float32 is counted as not finite.
                values = values.astype(np.float32)
        if values.ndim < 3:
            values = values[:, :, None] if values.ndim == 2 else values[:, None, None]
        first, (_, n_outputs, count) = QUANTITIES.index(quantity), values.shape
        if (n_more := self._n_sampled * n_outputs - self._cells.shape[1]) > 0:
            self._cells = np.pad(self._cells, [(0, 0), (0, n_more)])
            self._scratch = percentile_scratch(len(QUANTITIES), self._cells.shape[1])
        own, n_cells = slice(first, first + count), self.n_rows * n_outputs
        scales, n_bits = self._scales[own], min(62 - n_cells.bit_length(), 50)
        # The scale of the sums follows from the largest value, which the same pass finds.
        # Last round's scale is nearly always right.
        is_done = False
        while not is_done:
            parts = self._tallier.tally(values, scales, self._cells[own])
            is_done = _add_up(parts, n_cells, n_bits, scales, self._summaries[own])
        self._n_outputs[own] = [n_outputs] * count

    def collect(self) -> Records:
        """Return a SUMMARY of each quantity that was added since the last call."""
        n_outputs, self._n_outputs = tuple(self._n_outputs), [0] * len(QUANTITIES)
        n_cells, out = self._n_sampled * sum(n_outputs), self._summaries
        n_tasks = min(self._team.n_tasks(n_cells, _MIN_SHARED_CELLS), len(QUANTITIES))
        _describe_samples(
            self._team, n_tasks, n_tasks, self._cells, self._n_sampled, n_outputs, self._label,
            self._scratch, out,
        )  # fmt: skip
        if self._weight is not None:
            for place in np.flatnonzero(n_outputs):
                sample = self._cells[place, : self._n_sampled * n_outputs[place]]
                out["weight_response"][place] = _response(sample, self._weight)
        self.mean_loss = out["mean"][_LOSS] if n_outputs[_LOSS] else math.nan
        if not all(n_outputs):
            return out[np.flatnonzero(n_outputs)]
        return np.frombuffer(out.tobytes(), SUMMARY)  # `copy` goes field by field.

    def summarize(self, quantity: str, values: Array) -> Records:
        self.add(quantity, values)
        return self.collect()

    def curvature_ratio(self) -> float:
        """Return the gradients' change in the last step, divided by what the hessians predicted.

        Call this once in each round. It is near 1 if the hessian is the gradient's derivative, and
        NaN in a run's first round.
        """
        before, now = self._cells_before, self._cells
        self._cells_before, self._cells = now, np.empty_like(now) if before is None else before
        if before is None:
            return math.nan
        terms = np.empty((2, now.shape[1]))
        _curvature_terms(before, now, terms)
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


def cuts_digest(cuts: Array, own: Array) -> int:
    """`cuts` are a tree's and `own` the matrix's, both (bins,)."""
    if np.array_equal(cuts, own):
        return OWN_CUTS
    digest = hashlib.blake2b(cuts.astype("<f4").tobytes(), digest_size=8).digest()
    return int.from_bytes(digest, "little") | 1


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
        size = np.abs(sample, dtype=np.float64).reshape(len(weight), -1).sum(axis=1)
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


@team_kernel
def _describe_samples(
    task: int,
    _seat: int,
    n_tasks: int,
    cells: Floats,
    n_rows: int,
    n_outputs: tuple[int, ...],
    label: Doubles,
    scratch: Ints,
    out: Records,
) -> None:
    """Write the statistics of the quantities' sampled `cells`. `label` is standardised."""
    for place in range(task, len(out), n_tasks):
        summary, sample = out[place], cells[place, : n_rows * n_outputs[place]]
        if len(sample):
            low, high = summary["min"], summary["max"]
            find_percentiles(sample, low, high, scratch[place], summary["percentiles"])
            if label.shape[1] == 1 or label.shape[1] == n_outputs[place]:
                summary["label_correlation"] = _mean_correlation(sample, n_outputs[place], label)


@inline
def _mean_correlation(sample: Floats, n_outputs: int, label: Doubles) -> float:
    n_rows, total = len(label), 0.0
    for output in range(n_outputs):
        mean = squares = products = 0.0
        for row in range(n_rows):
            mean += sample[unsigned(row * n_outputs + output)]
        mean /= n_rows
        for row in range(n_rows):
            centred = sample[unsigned(row * n_outputs + output)] - mean
            squares += centred * centred
            products += centred * label[row, unsigned(min(output, label.shape[1] - 1))]
        total += products / math.sqrt(squares / n_rows + 1e-300)
    return total / len(sample)


@kernel
def _curvature_terms(before: Floats, now: Floats, out: Doubles) -> None:
    """Write each cell's step times its gradient's change, and times twice the predicted change."""
    for i in range(out.shape[1]):
        step = np.float64(now[_PREDICTION, i]) - before[_PREDICTION, i]
        out[0, i] = step * (np.float64(now[_GRADIENT, i]) - before[_GRADIENT, i])
        out[1, i] = step * step * (np.float64(now[_HESSIAN, i]) + before[_HESSIAN, i])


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
