"""LightGBM's bins, found again from the training data. Its file has only the edges of splits."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from glassboost.data.blocks import DenseBlock, offsets_of
from glassboost.data.cuts import NO_LIMIT, Cuts
from glassboost.data.dmatrix import DMatrix
from glassboost.data.sketch import global_code_counts
from glassboost.foundation.arrays import Doubles, Floats, Longs
from glassboost.foundation.collective import ALONE
from glassboost.foundation.kernel import kernel
from glassboost.foundation.params import Params
from glassboost.foundation.threads import run_tasks, thread_count
from glassboost.model.ensemble import Model
from glassboost.replaying.sources.lightgbm.generator import Generator
from glassboost.replaying.sources.lightgbm.trees import ZERO_WIDTH, float32_thresholds
from glassboost.replaying.sources.protocol import RebuiltCuts
from glassboost.replaying.trees import joined

_NEEDED = ("min_data_in_bin", "bin_construct_sample_cnt", "data_random_seed", "use_missing")
# An edge between two float64 values lies this near to the edge between their float32 values.
_ROUNDING = 2.0**-21


def rebuilt_cuts(
    model: Model, params: Params, library_params: Mapping[str, Any], data: DMatrix
) -> RebuiltCuts | None:
    """Return None unless the bins have each of the model's thresholds."""
    if not library_params.keys() >= {*_NEEDED} or data.is_sparse or data.out_of_core:
        return None
    min_rows, n_sampled, seed, uses_missing = (library_params[name] for name in _NEEDED)
    if not uses_missing or library_params.get("max_bin_by_feature") or n_sampled < 1:
        return None
    (block,), schema = data.blocks(model.schema), model.schema
    assert isinstance(block, DenseBlock)
    rows: Any = slice(None)
    if block.n_rows > n_sampled:
        rows = np.flatnonzero(Generator(seed).sample(block.n_rows, n_sampled))
    sample, is_categorical = block.values[rows], schema.is_categorical
    lowest, highest = (each.reduce(block.values, axis=0, initial=0) for each in (np.fmin, np.fmax))
    columns = [np.zeros(2, np.float32)] * schema.n_columns

    def find(at: int) -> None:
        if not is_categorical[at]:
            edges = _edges(sample[:, at], params.max_bin, min_rows, schema.missing.zero_is_absent)
            ends = np.array([2 * float(lowest[at]) - 1, 2 * float(highest[at]) + 1])
            columns[at] = float32_thresholds(np.concatenate([ends[:1], edges, ends[1:]]))

    run_tasks(find, schema.n_columns, thread_count(params.nthread))
    cuts = Cuts(
        offsets_of(np.array([len(column) - 1 for column in columns])),
        np.concatenate([column[1:] for column in columns]),
        np.array([column[0] for column in columns]),
        is_categorical,
    )
    return _checked(
        cuts.with_code_counts(global_code_counts(lambda: [block], schema, ALONE)), model
    )


def _edges(column: Floats, max_bin: int, min_rows: int, missing_is_zero: bool) -> Doubles:
    """Zero has a bin of its own. The two signs share the others by their numbers of rows."""
    values = np.sort(column)
    n_present = int(values.searchsorted(np.float32(np.nan)))
    width = np.float32(ZERO_WIDTH)
    negative = values[: values.searchsorted(-width)]
    positive = values[values.searchsorted(width, "right") : n_present]
    max_bin -= n_present < len(values) and not missing_is_zero
    edges = np.empty(0)
    if len(negative) and max_bin > 1:
        n_bins = max(1, int(len(negative) / (len(negative) + len(positive)) * (max_bin - 1)))
        edges = np.append(_edges_of_one_sign(negative, n_bins, min_rows), -ZERO_WIDTH)
    if len(positive) and (n_bins := max_bin - 1 - len(edges)) > 0:
        edges = np.concatenate(
            [edges, [ZERO_WIDTH], _edges_of_one_sign(positive, n_bins, min_rows)]
        )
    return edges


def _edges_of_one_sign(ascending: Floats, n_bins: int, min_rows: int) -> Doubles:
    starts = np.flatnonzero(np.append(True, ascending[1:] != ascending[:-1]))
    counts, lasts = np.diff(starts, append=len(ascending)), np.empty(len(starts), np.int64)
    lasts = lasts[: _close_bins(counts, len(ascending), n_bins, min_rows, lasts)]
    return (ascending[starts[lasts]].astype(np.float64) + ascending[starts[lasts + 1]]) / 2


@kernel
def _close_bins(counts: Longs, n_rows: int, n_bins: int, min_rows: int, lasts: Longs) -> int:
    """Write the last distinct value of each bin but the final one, and return how many they are."""
    n_closed = in_bin = 0
    if len(counts) <= n_bins:
        for value in range(len(counts) - 1):
            in_bin += counts[value]
            if in_bin >= min_rows:
                lasts[n_closed], n_closed, in_bin = value, n_closed + 1, 0
        return n_closed
    if min_rows > 0:
        n_bins = max(min(n_bins, n_rows // min_rows), 1)
    # A heavy value gets a bin, and the other rows share the other bins evenly.
    heavy, bins_left, rows_left = n_rows / n_bins, n_bins, n_rows
    for count in counts:
        if count >= heavy:
            bins_left, rows_left = bins_left - 1, rows_left - count
    size = rows_left / bins_left if bins_left else np.inf
    for value in range(len(counts) - 1):
        is_heavy = counts[value] >= heavy
        in_bin += counts[value]
        rows_left -= 0 if is_heavy else counts[value]
        is_before_heavy = counts[value + 1] >= heavy and in_bin >= max(1.0, size / 2)
        if is_heavy or in_bin >= size or is_before_heavy:
            lasts[n_closed], n_closed, in_bin = value, n_closed + 1, 0
            if n_closed >= n_bins - 1:
                break
            if not is_heavy:
                bins_left -= 1
                size = rows_left / bins_left if bins_left else np.inf
    return n_closed


def _checked(cuts: Cuts, model: Model) -> RebuiltCuts | None:
    """Move onto each threshold the cut that differs from it only by rounding."""
    features, thresholds = (joined(model.trees, name) for name in ("feature", "threshold"))
    is_edge = (joined(model.trees, "left") >= 0) & ~cuts.is_categorical[features]
    is_edge &= thresholds < NO_LIMIT
    features, thresholds = features[is_edge], thresholds[is_edge]
    with np.errstate(over="ignore"):
        slack = np.abs(thresholds) * np.float32(_ROUNDING)
        first, stop = (cuts.n_cuts_up_to(features, thresholds + way * slack) for way in (-1, 1))
    exact = cuts.offsets[features] + cuts.n_cuts_up_to(features, thresholds) - 1
    if ((stop > first) & (cuts.values[exact] == thresholds)).all():
        return RebuiltCuts(cuts, is_exact=True)
    if (stop - first != 1).any():
        return None
    values, places = cuts.values.copy(), cuts.offsets[features] + first
    values[places] = thresholds
    is_whole = (values[places] == thresholds).all()
    return RebuiltCuts(replace(cuts, values=values), is_exact=False) if is_whole else None
