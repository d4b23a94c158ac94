"""What a data set is like: the evidence about features, labels and rows that a trace keeps.

Counts, ranges and digests are exact. Quantiles, modes and distinct counts come from a sample
chosen by row key: all rows of a set with under a million cells, and in any row order the same.
"""

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import numpy as np

from glassboost.data import fingerprint
from glassboost.data.binned import BinnedMatrix, DenseBins
from glassboost.data.blocks import Block, DenseBlock
from glassboost.data.cuts import Cuts
from glassboost.data.fingerprint import Scan, mixed, wrapping_allreduce
from glassboost.data.meta import Meta
from glassboost.data.quantiles import keys_of, values_of
from glassboost.events import read_only
from glassboost.foundation.arrays import Array, Floats, Hashes, Longs, Records
from glassboost.foundation.collective import ALONE, Collective
from glassboost.foundation.fixed_point import exact_sum, to_fixed
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import kernel
from glassboost.foundation.record_types import (
    BIN_COUNT,
    DATASET_PROFILE,
    META_PROFILE,
    OVERLAP,
    PERCENTILES,
    PROFILE,
)
from glassboost.foundation.sorting import sort_keys
from glassboost.foundation.threads import run_tasks

_SAMPLE_CELLS = 1 << 19
_SAMPLE_ROWS = 1 << 16
_MAX_CLASSES = 1024

Answer = TypeVar("Answer")


class _Once(Generic[Answer]):
    """`cached_property` without Python 3.11's shared lock, which deadlocks workers on threads."""

    def __init__(self, compute: Callable[[Any], Answer]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, _: Any = None) -> Answer:
        if instance is None:
            return self  # type: ignore[return-value]
        answer = vars(instance)[self._compute.__name__] = self._compute(instance)
        return answer


class Profiler:
    """Answers questions about one data set, each when first asked.

    Under a collective, every worker must ask the same questions in the same order.
    """

    def __init__(
        self,
        blocks: Callable[[], Iterable[Block]],
        n_columns: int,
        meta: Meta,
        n_threads: int = 1,
        collective: Collective = ALONE,
    ) -> None:
        self.blocks, self.n_columns, self.meta = blocks, n_columns, meta
        self.n_threads, self.collective = n_threads, collective
        self.columns = fingerprint.meta_columns(meta)
        # Weights of 1 train the model of no weights, so they are the same input.
        if "weight" in self.columns and not self._total((self.columns["weight"] != 1).any()):
            del self.columns["weight"]

    @_Once
    def n_rows(self) -> int:
        return self._total(self.meta.n_rows)

    @_Once
    def label_keys(self) -> Hashes:
        keys = np.zeros(self.meta.n_rows, np.uint64)
        for role in ("label", "label_bounds"):
            if role in self.columns:
                keys = keys + self._scan_role(role, keys).row_sums
        return keys

    @_Once
    def feature_scan(self) -> Scan:
        return fingerprint.scan_blocks(
            self.blocks(),
            self.n_columns,
            "feature",
            self.label_keys,
            self.n_threads,
            self.collective,
        )

    @_Once
    def feature_keys(self) -> Hashes:
        return mixed(self.feature_scan.row_sums, self.feature_scan.row_sums)

    @_Once
    def meta_scans(self) -> dict[str, Scan]:
        return {role: self._scan_role(role, self.feature_keys) for role in self.columns}

    @_Once
    def row_keys(self) -> Hashes:
        """uint64 (rows,): a hash of each row's features, label, weight, offset and bounds."""
        rest = np.zeros(self.meta.n_rows, np.uint64)
        for scan in self.meta_scans.values():
            rest += scan.row_sums
        return mixed(self.feature_keys, rest)

    def features(self, cuts: Cuts, bin_counts: Longs) -> Records:
        """Return PROFILE (features,). `bin_counts` is (bins,), under the training cuts."""
        out = np.zeros(self.n_columns, PROFILE)
        out["feature"], out["floor"] = np.arange(self.n_columns), cuts.floors
        self._describe(self.feature_scan, self.blocks(), out)
        starts = cuts.offsets[:-1]
        out["n_occupied_bins"] = np.add.reduceat(bin_counts > 0, starts, dtype=np.int32)
        n_present = np.maximum(self.feature_scan.n_present, 1)
        out["heaviest_bin_share"] = np.maximum.reduceat(bin_counts, starts) / n_present
        out["n_distinct"] = np.maximum(out["n_distinct"], out["n_occupied_bins"])
        return out

    def meta_columns(self) -> Records:
        """Return META_PROFILE: a record for each column of labels, weights, offsets and bounds."""
        parts = [np.zeros(0, META_PROFILE)]
        for role, values in self.columns.items():
            out = np.zeros(values.shape[1], META_PROFILE)
            out["role"], out["column"] = role, np.arange(len(out))
            self._describe(self.meta_scans[role], [DenseBlock(values)], out)
            for column in range(len(out)):
                out["mean"][column], out["std"][column] = self._moments(values[:, column])
            parts.append(out)
        return np.concatenate(parts)

    def dataset(self, is_sparse: bool) -> Records:
        """Return one DATASET_PROFILE record."""
        out = np.zeros((), DATASET_PROFILE)
        out["n_rows"], out["n_columns"], out["is_sparse"] = self.n_rows, self.n_columns, is_sparse
        out["feature_digest"] = self._digest(self.feature_keys)
        out["row_digest"] = self._digest(self.row_keys)
        first = first_row(self.meta.n_rows, self.collective)
        places = np.arange(first, first + self.meta.n_rows, dtype=np.uint64)
        out["order_digest"] = self._digest(mixed(self.row_keys, places))
        out["class_counts"][()] = self._class_counts()
        if self.meta.group_ptr is not None:
            self._describe_groups(self.meta.group_ptr, out)
        return out

    def overlap(self, training: "Profiler") -> Records:
        """Return one OVERLAP record: how many of these rows are among the training rows."""
        same_features = training._count_features(self.feature_keys)
        labelled = np.sort(training.feature_keys + training.label_keys)
        same_rows = self._count(labelled, self.feature_keys + self.label_keys)
        counts = np.count_nonzero(same_features), np.count_nonzero(same_rows)
        return np.array((*counts, training._repeated_share), OVERLAP)

    @_Once
    def _repeated_share(self) -> float:
        """The overlap to expect by chance: the share of rows whose features another row has."""
        counts = self._count_features(self.feature_keys[self._sample])
        return np.count_nonzero(counts > 1) / max(len(counts), 1)

    @_Once
    def _sorted_feature_keys(self) -> Hashes:
        return np.sort(self.feature_keys)

    def _count_features(self, probes: Hashes) -> Longs:
        return self._count(self._sorted_feature_keys, probes)

    def _count(self, ascending: Hashes, probes: Hashes) -> Longs:
        probes = np.sort(np.concatenate(self.collective.allgather(probes)))
        found = ascending.searchsorted(probes, "right") - ascending.searchsorted(probes)
        return self.collective.allreduce(found)

    @_Once
    def _sample(self) -> Longs:
        n_cells = int(self.feature_scan.n_present.sum())
        step = max(
            self.n_rows // _SAMPLE_ROWS, min(n_cells // _SAMPLE_CELLS, self.n_rows // 256), 1
        )
        if step == 1:
            return np.arange(self.meta.n_rows)
        return np.sort(fingerprint.spread_sample(self.row_keys, step))

    def _describe(self, scan: Scan, blocks: Iterable[Block], out: Records) -> None:
        out["n_missing"], out["n_zero"] = self.n_rows - scan.n_present, scan.n_zero
        out["min"], out["max"] = scan.low, scan.high
        out["digest"], out["paired_digest"] = scan.digest, scan.paired_digest
        cells = np.concatenate(self.collective.allgather(_cells_of_rows(blocks, self._sample)))
        sort_keys(cells.view(np.uint64), high_bit=32 + len(out).bit_length())
        _describe_sample(cells, out)

    def _describe_groups(self, group_ptr: Longs, out: Records) -> None:
        sizes = np.diff(group_ptr)
        starts = group_ptr[:-1][sizes > 0]
        places = np.arange(self.meta.n_rows) - np.repeat(group_ptr[:-1], sizes)
        keys = np.add.reduceat(mixed(self.row_keys, places), starts)
        out["group_digest"] = self._digest(mixed(keys, keys))
        out["n_groups"] = self._total(len(starts))
        lowest, highest = (f.reduceat(self.label_keys, starts) for f in (np.minimum, np.maximum))
        out["n_mixed_groups"] = self._total(np.count_nonzero(lowest != highest))

    def _class_counts(self) -> tuple[int, ...]:
        """Count the rows of label 0, 1, 2 and so on, if those are the only labels."""
        scan = self.meta_scans.get("label")
        if scan is None or len(scan.low) > 1 or not 0 <= scan.low[0] <= scan.high[0] < _MAX_CLASSES:
            return ()
        label = self.columns["label"][:, 0]
        if self._total((label != np.floor(label)).any()):
            return ()
        counts = np.bincount(label.astype(np.intp), minlength=int(scan.high[0]) + 1)
        return tuple(self.collective.allreduce(counts).tolist())

    def _moments(self, column: Floats) -> tuple[float, float]:
        finite = column[np.isfinite(column)].astype(np.float64)
        count = max(self._total(len(finite)), 1)
        mean = exact_sum(finite, self.collective) / count
        finite -= mean
        return mean, (exact_sum(np.square(finite, out=finite), self.collective) / count) ** 0.5

    def _scan_role(self, role: str, partners: Hashes) -> Scan:
        block = DenseBlock(self.columns[role])
        return fingerprint.scan_blocks(
            [block], block.n_columns, role, partners, self.n_threads, self.collective
        )

    def _total(self, count: Any) -> int:
        return int(self.collective.allreduce(np.array([count], np.int64))[0])

    def _digest(self, hashes: Hashes) -> np.uint64:
        return wrapping_allreduce(hashes.sum(keepdims=True), self.collective)[0]


def first_row(n_rows: int, collective: Collective) -> int:
    """Return the global number of this worker's first row."""
    return int(np.concatenate(collective.allgather(np.array([n_rows])))[: collective.rank].sum())


def bin_totals(
    binned: BinnedMatrix, weight: Array | None, n_threads: int, collective: Collective = ALONE
) -> Longs:
    """Return (bins,): each bin's row count or, given `weight` (rows,), its fixed-point weight."""
    offsets = binned.cuts.slot_offsets
    amounts = np.zeros(0, np.int64) if weight is None else to_fixed(weight, collective)[0]
    slots = np.zeros(offsets[-1], np.int64)
    for page in binned.pages:
        bins, of_page = page.load(), amounts[page.start : page.stop]
        if isinstance(bins, DenseBins):
            _add_dense(bins.by_column, of_page, offsets, slots, n_threads)
        else:
            of_cells = of_page if weight is None else np.repeat(of_page, np.diff(bins.row_ptr))
            add_to_bins(read_only(bins.slots), of_cells, slots)
    return collective.allreduce(np.delete(slots, offsets[1:] - 1))


def bin_count_table(cuts: Cuts, counts: Longs) -> Records:
    out = np.zeros(len(counts), BIN_COUNT)
    out["feature"] = np.repeat(np.arange(cuts.n_features), np.diff(cuts.offsets))
    out["bin"], out["n_rows"] = np.arange(len(out)) - cuts.offsets[out["feature"]], counts
    return out


def sketch_table(cuts: Cuts, totals: Longs) -> Array:
    """Return (bins, 3): feature, upper cut, and the share of the feature's weight up to there."""
    feature = np.repeat(np.arange(cuts.n_features), np.diff(cuts.offsets))
    # The running sum may wrap; its differences within a feature are still right.
    running = np.concatenate([[0], np.cumsum(totals)])
    before, whole = running[cuts.offsets[:-1]], np.diff(running[cuts.offsets])
    share = (running[1:] - before[feature]) / np.maximum(whole, 1)[feature]
    return np.column_stack([feature, cuts.values, share])


def _add_dense(by_column: Array, amounts: Longs, offsets: Longs, out: Longs, threads: int) -> None:
    codes = read_only(by_column)
    run_tasks(
        lambda j: add_to_bins(codes[j], amounts, out[offsets[j] : offsets[j + 1]]),
        len(codes),
        threads if codes.shape[1] > 20_000 else 1,
    )


@kernel
def add_to_bins(codes: Array, amounts: Longs, out: Longs) -> None:
    """Add each of `amounts` to the bin of its code. If there are none, count the codes."""
    if len(amounts) == 0:
        for i in range(len(codes)):
            out[unsigned(codes[i])] += 1
    else:
        for i in range(len(codes)):
            out[unsigned(codes[i])] += amounts[i]


def _cells_of_rows(blocks: Iterable[Block], rows: Longs) -> Longs:
    """Pack the present cells of ascending `rows` as integers that sort by column, then value."""
    parts, start = [np.zeros(0, np.int64)], 0
    for block in blocks:
        chosen = rows[slice(*rows.searchsorted([start, start + block.n_rows]))] - start
        start += block.n_rows
        if isinstance(block, DenseBlock):
            values, columns = block.values.take(chosen, axis=0), np.arange(block.n_columns)
        else:
            taken = block.take_rows(chosen)
            values, columns = taken.values, taken.indices.astype(np.int64)
        cells = (columns << 32) | keys_of(values)
        parts.append(cells[values == values])
    return np.concatenate(parts)


def _describe_sample(cells: Longs, out: Records) -> None:
    def values_at(places: Longs) -> Floats:
        return values_of(cells[places].astype(np.uint32))

    bounds = cells.searchsorted(np.arange(len(out) + 1) << 32)
    out["n_sampled"] = np.diff(bounds)
    seen = np.flatnonzero(out["n_sampled"])
    starts, sizes = bounds[seen], out["n_sampled"][seen]
    for percent in PERCENTILES:
        out[f"p{percent}"] = np.nan
        out[f"p{percent}"][seen] = values_at(starts + (sizes - 1) * percent // 100)

    runs = np.flatnonzero(np.concatenate([[True], cells[1:] != cells[:-1], [True]]))
    out["n_distinct"] = np.diff(runs.searchsorted(bounds))
    # One maximum finds each column's longest run of equal values, and where it starts.
    longest = np.maximum.reduceat((np.diff(runs) << 32) | runs[:-1], runs.searchsorted(starts))
    out["mode"] = np.nan
    out["mode"][seen] = values_at(longest & 0xFFFFFFFF)
    out["mode_share"][seen] = (longest >> 32) / sizes
