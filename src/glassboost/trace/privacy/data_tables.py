"""The private form of the tables that describe a run's data, and facts for the other rules."""

import math
from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glassboost.data.cuts import Cuts
from glassboost.data.schema import Schema
from glassboost.foundation.arrays import Array, Bools, Doubles
from glassboost.foundation.record_types import PERCENTILES
from glassboost.trace.privacy import FEWEST_ROWS, digests
from glassboost.trace.privacy.column_digests import ColumnDigests
from glassboost.trace.privacy.columns import read, replaced
from glassboost.trace.privacy.outliers import is_dominated
from glassboost.trace.privacy.rounding import mean_step, to_digits, to_step

Row = dict[str, Any]

NAMES = ("datasets", "profiles", "meta_profiles", "bin_counts", "overlaps", "cuts")
_CELL_VALUES = dict.fromkeys(("min", "max", "mode", *(f"p{p}" for p in PERCENTILES)), np.nan)
_CLASSIFIERS = ("binary:", "multi:")


class DataTables:
    """`given` holds the tables in `NAMES`, as a summary trace has them."""

    def __init__(
        self, given: Mapping[str, pa.Table], schema: Schema, params: Mapping[str, Any]
    ) -> None:
        self._given, self.schema = given, schema
        self._sets = {row["dataset"]: row for row in given["datasets"].to_pylist()}
        self._overlaps = {row["dataset"]: row for row in given["overlaps"].to_pylist()}
        self._roles = given["meta_profiles"].to_pylist()
        self.key, self.n_rows = digests.key_of(self._sets[None]), self._sets[None]["n_rows"]
        self.has_classes = (
            params["objective"].startswith(_CLASSIFIERS)
            or params["num_class"] > 1
            or len(self._sets[None]["class_counts"]) == 2
        )
        self.withheld_sets = [name for name in self._sets if self._is_too_small(name)]
        offsets = read(given["cuts"], "feature").searchsorted(np.arange(schema.n_columns + 1))
        floors = np.zeros(schema.n_columns, np.float32)
        self.cuts = Cuts(offsets, read(given["cuts"], "cut"), floors, schema.is_categorical)

        has_names = np.isin(np.arange(schema.n_columns), [*schema.categories])
        self._counts = read(given["bin_counts"], "n_rows")[_of_sets(given["bin_counts"], [None])]
        # Codes without names are values of the data, so those that occur are renumbered.
        features = read(given["cuts"], "feature")
        self._is_kept = (has_names | ~schema.is_categorical)[features] | (self._counts > 0)
        self._is_kept[offsets[:-1]] |= np.add.reduceat(self._counts, offsets[:-1]) == 0
        before: Array = np.cumsum(self._is_kept) - self._is_kept
        # (bins,): each one's number within its feature, or -1 if it is left out.
        self.bin_numbers = np.where(self._is_kept, before - before[offsets[features]], -1)

        self._digests = ColumnDigests(
            given["profiles"].filter(_of_sets(given["profiles"], [None])),
            [row for row in self._roles if row["dataset"] is None],
            self.cuts,
        )
        self._is_dominated = np.array([self._has_outliers(row) for row in self._roles], bool)
        self._dominated_sets = {row["dataset"] for row in compress(self._roles, self._is_dominated)}

    def shows_totals(self, dataset: str | None) -> bool:
        """Whether sums over the set's gradients, losses or predictions may be stored."""
        # Through the model, an extreme training row enters the totals of every set.
        return not {dataset, None} & self._dominated_sets and dataset not in self.withheld_sets

    def size(self, dataset: str | None) -> int | None:
        """Return the set's row count, or None if the trace has only its scores."""
        return self._sets[dataset]["n_rows"] if dataset in self._sets else None

    def role(self, role: str, dataset: str | None = None) -> list[Row]:
        return [row for row in self._roles if (row["role"], row["dataset"]) == (role, dataset)]

    def is_training_data(self, dataset: str | None) -> bool:
        """Whether the set is (part of) the training set, and not just similar by chance."""
        own, overlap = self._sets[dataset], self._overlaps.get(dataset)
        if overlap is None or own["row_digest"] == self._sets[None]["row_digest"]:
            return True
        return overlap["n_same_rows"] == own["n_rows"] and overlap["repeated_in_training"] < 0.5

    def largest_weight(self, dataset: str | None) -> float:
        """Return a bound on the weights. A private trace of version 1 has only their moments."""
        for row in self.role("weight", dataset):
            bound = row["mean"] + row["std"] * math.sqrt(self._sets[dataset]["n_rows"])
            return float(np.fmin(row["max"], bound))
        return 1.0

    def shown(self, table: pa.Table) -> pa.Table:
        """Drop the rows of the evaluation sets that are withheld."""
        return table.filter(~_of_sets(table, {*self.withheld_sets} - {None}))

    def redacted(self) -> dict[str, pa.Table]:
        return {
            "datasets": self._datasets(),
            "profiles": self.shown(self._profiles()),
            "meta_profiles": self.shown(self._meta_profiles()),
            "bin_counts": self.shown(self._bin_counts()),
            "overlaps": self._given["overlaps"],
            "cuts": self._cuts(),
        }

    def _has_outliers(self, column: Row) -> bool:
        is_class = self.has_classes and column["role"] == "label"
        return not is_class and is_dominated(column, self._sets[column["dataset"]]["n_rows"])

    def _is_too_small(self, dataset: str | None) -> bool:
        """Whether the set has few rows, or differs from another set in only a few rows."""
        n_rows = self._sets[dataset]["n_rows"]
        if n_rows - sum(row["n_zero"] for row in self.role("weight", dataset)) < FEWEST_ROWS:
            return True
        later = [*self._sets][[*self._sets].index(dataset) + 1 :]
        if dataset is not None and any(self._may_be_near(dataset, name) for name in later):
            return True
        overlap = self._overlaps.get(dataset)
        if overlap is None or overlap["repeated_in_training"] >= 0.5:
            return False
        return 0 < max(n_rows, self.n_rows) - overlap["n_same_rows"] < FEWEST_ROWS

    def _may_be_near(self, one: str, other: str | None) -> bool:
        """Whether two evaluation sets may differ in only a few rows, going by their bins."""
        known = {self._sets[name]["row_digest"] for name in (one, other)}
        if len(known) == 1 or self._sets[None]["row_digest"] in known:
            return False
        table = self._given["bin_counts"]
        x, y = (read(table, "n_rows")[_of_sets(table, [name])] for name in (one, other))
        features = read(self._given["cuts"], "feature")
        moved = (np.bincount(features, np.maximum(gap, 0)).max() for gap in (x - y, y - x))
        # Equal bins may hide a changed label, so they count as near too.
        return bool(max(moved) < FEWEST_ROWS)

    def _datasets(self) -> pa.Table:
        table = self._given["datasets"]
        keyed = {
            name: digests.of_rows(read(table, name), key=self.key)
            for name in ("row_digest", "order_digest", "group_digest")
        }
        unkeyed = self._digests.of_table | {
            "feature_digest": digests.of_rows([self._sets[None]["feature_digest"]])
            * self._digests.shows_features
        }
        counts: list[list[int]] = [
            row["class_counts"] if self.has_classes and name not in self.withheld_sets else []
            for name, row in self._sets.items()
        ]
        return replaced(
            table,
            **keyed,
            **{name: digest * _of_sets(table, [None]) for name, digest in unkeyed.items()},
            class_counts=pa.array(counts, pa.list_(pa.int64())),
        )

    def _profiles(self) -> pa.Table:
        table = self._given["profiles"]
        features = read(table, "feature")
        by_column = self._digests.of_columns | {"cuts_digest": digests.of_cuts(self.cuts, self.key)}
        is_training = _of_sets(table, [None])
        return replaced(
            self._columns(table),
            floor=0,
            digest=0,
            paired_digest=0,
            **{name: values[features] * is_training for name, values in by_column.items()},
        )

    def _meta_profiles(self) -> pa.Table:
        table = self._given["meta_profiles"]
        if not len(table):
            return table
        is_label = np.array([row["role"].startswith("label") for row in self._roles])
        is_shown = ~_of_sets(table, self.withheld_sets) & ~self._is_dominated
        # With the features as their key, these compare between runs on the same features.
        key = self._sets[None]["feature_digest"].to_bytes(8, "little")
        has_digests = _of_sets(table, [None]) & self._digests.shows_features
        keyed = {
            name: digests.of_rows(read(table, name), key=key) * has_digests
            for name in ("digest", "paired_digest")
        }

        mean, std = read(table, "mean"), read(table, "std")
        step = mean_step(std, [self.size(row["dataset"]) for row in self._roles])
        # The mean of a constant column is its cells' value.
        mean = np.where(
            std > 0, to_step(mean, step), np.where(is_label, np.nan, to_digits(mean, 2))
        )
        std = to_digits(to_step(std, step), 3)
        return replaced(
            self._columns(table),
            **keyed,
            mean=np.where(is_shown, mean, np.nan),
            std=np.where(is_shown, std, np.nan),
        )

    def _columns(self, table: pa.Table) -> pa.Table:
        """Redact what the profiles of features and of roles have in common."""
        is_shown = ~_of_sets(table, self.withheld_sets)
        return replaced(
            table,
            **_CELL_VALUES,
            n_zero=np.where(is_shown, read(table, "n_zero"), -1),
        )

    def _cuts(self) -> pa.Table:
        table = self._given["cuts"]
        features = read(table, "feature")
        ranks = self.bin_numbers + ~self.schema.is_categorical[features]
        table = replaced(table, cut=ranks, share_below=self._unweighted_shares(features))
        return table.filter(self._is_kept)

    def _bin_counts(self) -> pa.Table:
        table = self._given["bin_counts"]
        bins = self.cuts.offsets[read(table, "feature")] + read(table, "bin")
        return replaced(table, bin=self.bin_numbers[bins]).filter(self._is_kept[bins])

    def _unweighted_shares(self, features: Array) -> Doubles:
        """The weighted share of a bin with one row would give that row's weight."""
        running, offsets = np.append(0, self._counts.cumsum()), self.cuts.offsets
        totals = np.maximum(np.diff(running[offsets]), 1)
        return (running[1:] - running[offsets[features]]) / totals[features]


def _of_sets(table: pa.Table, names: Any) -> Bools:
    wanted = pa.array(list(names), pa.string())
    return pc.is_in(table["dataset"], wanted).to_numpy()
