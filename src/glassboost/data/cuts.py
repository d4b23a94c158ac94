"""The edges of every feature's bins."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from glassboost.data.blocks import concatenated_ranges, offsets_of
from glassboost.data.limits import MAX_BINS, check_limit
from glassboost.foundation.arrays import Array, Bools, Floats, Longs
from glassboost.foundation.errors import GlassboostError

# Plus or minus this is the threshold of a split that parts missing values from all present ones.
# It is finite because JSON has no infinity.
NO_LIMIT = np.finfo(np.float32).max


@dataclass(frozen=True, eq=False)
class Cuts:
    """Feature j owns the bins `offsets[j]:offsets[j + 1]`, and always at least one.

    values : (bins,), a numeric bin's upper cut, or a categorical bin's code (0, 1, 2, ...)
    floors : (features,), a threshold that lies below all of a numeric feature's values
    """

    offsets: Longs
    values: Floats
    floors: Floats
    is_categorical: Bools

    @property
    def n_features(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def slot_offsets(self) -> Longs:
        """Where each feature starts in a histogram: its bins, then one slot for missing values."""
        return self.offsets + np.arange(len(self.offsets))

    @property
    def edges(self) -> Floats:
        """The value at which each bin ends. Code c lies in bin c, which so ends at c + 1."""
        return self.values + np.repeat(self.is_categorical, np.diff(self.offsets))

    @cached_property
    def thresholds(self) -> Floats:
        """By slot, the threshold that sends a numeric feature's first 0, 1, ... bins left."""
        is_cut, starts = np.ones(self.slot_offsets[-1], bool), self.slot_offsets[:-1]
        thresholds = np.empty(len(is_cut), np.float32)
        is_cut[starts], thresholds[starts] = False, self.floors
        thresholds[is_cut] = self.values
        return thresholds

    @cached_property
    def open_thresholds(self) -> Floats:
        """The same, but each feature's outer two put no limit on present values."""
        thresholds, last = self.thresholds.copy(), self.slot_offsets[1:] - 1
        thresholds[self.slot_offsets[:-1]] = -NO_LIMIT
        thresholds[last] = np.maximum(thresholds[last], NO_LIMIT)
        return thresholds

    def n_cuts_up_to(self, features: Array, values: Floats) -> Longs:
        """Count, for each pair, the feature's cuts that are not above the value."""
        return (
            self._keys.searchsorted(_pair_keys(features, values), "right") - self.offsets[features]
        )

    @cached_property
    def _keys(self) -> Array:
        return _pair_keys(np.repeat(np.arange(self.n_features), np.diff(self.offsets)), self.values)

    @classmethod
    def from_xgboost(cls, indptr: Any, values: Any, is_categorical: Bools) -> "Cuts":
        """Validate cuts in the layout of `get_quantile_cut`: a numeric feature's floor leads."""
        indptr, values = _as_segments(indptr, values, len(is_categorical))
        is_numeric = ~is_categorical
        n_bins = np.diff(indptr) - is_numeric
        _refuse_first(np.flatnonzero(n_bins < 1), "has no bin")
        floors = np.where(is_numeric, values[indptr[:-1]], np.float32(0))
        offsets = offsets_of(n_bins)
        values = np.delete(values, indptr[:-1][is_numeric])

        feature = np.repeat(np.arange(len(n_bins)), n_bins)
        below = np.roll(values, 1)
        below[offsets[:-1]] = floors
        _refuse_first(feature[is_numeric[feature] & ~(below < values)], "must ascend strictly")
        is_code = values == np.arange(len(values)) - offsets[feature]
        _refuse_first(
            feature[is_categorical[feature] & ~is_code], "is categorical, so must be 0, 1, 2, ..."
        )
        return cls(offsets, values, floors, is_categorical)

    def to_xgboost(self) -> tuple[Array, Floats]:
        is_numeric = ~self.is_categorical
        values = np.insert(self.values, self.offsets[:-1][is_numeric], self.floors[is_numeric])
        return (self.offsets + offsets_of(is_numeric)).astype(np.uint64), values

    def with_code_counts(self, counts: Longs) -> "Cuts":
        """Give each categorical feature the bins 0, 1, ... for its count of codes."""
        if not self.is_categorical.any():
            return self
        is_numeric, old_bins = ~self.is_categorical, np.diff(self.offsets)
        n_bins = np.where(is_numeric, old_bins, np.maximum(counts, 1))
        check_limit(int(n_bins.sum()) + self.n_features, MAX_BINS, "bins in all")
        values = concatenated_ranges(np.zeros_like(n_bins), n_bins).astype(np.float32)
        values[np.repeat(is_numeric, n_bins)] = self.values[np.repeat(is_numeric, old_bins)]
        floors = np.where(is_numeric, self.floors, np.float32(0))
        return Cuts(offsets_of(n_bins), values, floors, self.is_categorical)

    def take_columns(self, columns: Longs) -> "Cuts":
        counts = np.diff(self.offsets)[columns]
        values = self.values[concatenated_ranges(self.offsets[columns], counts)]
        return Cuts(offsets_of(counts), values, self.floors[columns], self.is_categorical[columns])


def _pair_keys(features: Array, values: Floats) -> Array:
    """NumPy orders complex numbers by their real part, and then by their imaginary part."""
    keys = np.empty(len(features), np.complex128)
    keys.real, keys.imag = features, values
    return keys


def _as_segments(indptr: Any, values: Any, n_features: int) -> tuple[Longs, Floats]:
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            starts = np.asarray(indptr).astype(np.int64)
            cuts = np.asarray(values, np.float32) + np.float32(0)
    except (TypeError, ValueError, OverflowError) as error:
        raise GlassboostError(f"cuts must be two arrays of numbers: {error}") from error
    if starts.shape != (n_features + 1,):
        raise GlassboostError(
            f"cuts: indptr has shape {starts.shape}, but {n_features} columns need "
            f"{n_features + 1} entries."
        )
    ascends = starts[0] == 0 and (starts[1:] >= starts[:-1]).all() and (starts == indptr).all()
    if not ascends or cuts.shape != (starts[-1],):
        raise GlassboostError(
            f"cuts: indptr must ascend in whole numbers from 0 to the {cuts.size} values."
        )
    check_limit(len(cuts) + n_features, MAX_BINS, "bins in all")
    return starts, cuts


def _refuse_first(features: Array, fault: str) -> None:
    if len(features):
        raise GlassboostError(f"cuts: the segment of feature {features[0]} {fault}.")
