"""The private form of the tables that sum over a whole set: by round, and for the final model.

These are rounded too. The change of an exact mean from one round to the next would give the value
of a withheld leaf.
"""

from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from glassboost.foundation.arrays import Doubles
from glassboost.foundation.record_types import PERCENTS
from glassboost.trace.privacy import FEWEST_ROWS, digests
from glassboost.trace.privacy.columns import read, replaced
from glassboost.trace.privacy.data_tables import DataTables, Row
from glassboost.trace.privacy.outliers import dominates_relative_errors
from glassboost.trace.privacy.rounding import (
    mean_step,
    rough_mean,
    step_above,
    to_digits,
    to_ratio,
    to_step,
)

_MEANS = ("mean_output", "mean_label", "share_below")
_MEDIAN, _QUARTILES = PERCENTS == 50, np.isin(PERCENTS, (25, 75))


def summaries(table: pa.Table, data: DataTables) -> pa.Table:
    quantity, is_shown = table["quantity"].to_numpy(), data.shows_totals(None)
    size = read(table, "mean_abs")
    numbers = {
        "mean": to_digits(to_step(read(table, "mean"), mean_step(size, data.n_rows)), 5),
        "mean_abs": rough_mean(size, data.n_rows),
        "label_correlation": to_step(read(table, "label_correlation"), 0.001),
        "weight_response": to_step(read(table, "weight_response"), 0.01),
    }
    # The first prediction is the intercept, which for some objectives is one row's label.
    is_kept = (quantity != "prediction") & is_shown
    numbers = {name: np.where(is_kept, values, np.nan) for name, values in numbers.items()}
    shape = _rough_percentiles(
        read(table, "percentiles"), numbers["mean_abs"], quantity == "gradient"
    )
    has_enough_rows_beyond = np.minimum(PERCENTS, 100 - PERCENTS) * data.n_rows >= 100 * FEWEST_ROWS
    return replaced(
        table,
        **numbers,
        digest=digests.of_rows(read(table, "digest"), key=data.key),
        min=np.nan,
        max=np.nan,
        n_negative=read(table, "n_negative") if None not in data.withheld_sets else -1,
        percentiles=np.where(is_kept[:, None] & has_enough_rows_beyond, shape, np.nan),
    )


def _rough_percentiles(percentiles: Doubles, size: Doubles, is_centred: Any) -> Doubles:
    """Keep the rough shape of a distribution. An exact percentile is one row's value."""
    with np.errstate(invalid="ignore"):
        percentiles = percentiles.astype(np.float64)
        median = percentiles[:, _MEDIAN] * is_centred[:, None]
        spread = np.ptp(percentiles[:, _QUARTILES], axis=1)
        centre = to_step(median, step_above(np.where(spread > 0, spread, size) / 2)[:, None])
        return centre + to_ratio(percentiles - median, size[:, None])


def rounds(table: pa.Table, data: DataTables) -> pa.Table:
    names = ("loss", "dispersion", "attainable_gain")
    numbers = {name: rough_mean(read(table, name), data.n_rows) for name in names}
    numbers["curvature_ratio"] = to_digits(read(table, "curvature_ratio"), 2)
    if not data.shows_totals(None):
        return replaced(table, **dict.fromkeys(numbers, np.nan))
    return replaced(table, **numbers)


def shown_metrics(table: pa.Table, data: DataTables) -> pa.Table:
    """Drop the scores that are withheld."""

    @cache
    def is_shown(dataset: str, metric: str) -> bool:
        labels = data.role("label", dataset) if metric == "mape" else []
        n_rows = data.size(dataset) or 0
        has_tiny_label = any(dominates_relative_errors(label, n_rows) for label in labels)
        return data.shows_totals(dataset) and not has_tiny_label

    return table.filter([*map(is_shown, table["dataset"].to_pylist(), table["name"].to_pylist())])


def scores(table: pa.Table, data: DataTables) -> Doubles:
    """Return the values of `metrics`. Held-out scores reveal no leaf's sums, so stay exact."""
    values = read(table, "value").copy()
    for name in table["dataset"].unique().to_pylist():
        own = table["dataset"].to_numpy() == name
        if (n_rows := data.size(name)) is None:
            values[own] = to_digits(values[own], 3)
        elif data.is_training_data(name):
            values[own] = rough_mean(values[own], n_rows)
    return values


def calibration(table: pa.Table, data: DataTables) -> pa.Table:
    rows = []
    for (dataset, _), bins in groupby(table.to_pylist(), lambda r: (r["dataset"], r["output"])):
        if data.shows_totals(dataset):
            groups = _large_groups(list(bins), data, dataset)
            rows += [_merged(group, data) | {"bin": at} for at, group in enumerate(groups)]
    return pa.Table.from_pylist(rows, table.schema)


def _large_groups(bins: list[Row], data: DataTables, dataset: str | None) -> list[list[Row]]:
    """Merge small bins with neighbours. A dropped bin could be recovered from the total."""
    has_zero_weights = any(row["n_zero"] for row in data.role("weight", dataset))
    largest = data.largest_weight(dataset)
    groups: list[list[Row]] = [[]]
    n_rows = 0.0
    for row in bins:
        groups[-1].append(row)
        n_rows += row["weight"] / largest if has_zero_weights else row["n_rows"]
        if n_rows >= FEWEST_ROWS:
            groups.append([])
            n_rows = 0
    *groups, rest = groups
    return [*groups[:-1], groups[-1] + rest] if groups else []


def _merged(group: list[Row], data: DataTables) -> Row:
    dataset, weights = group[0]["dataset"], [row["weight"] for row in group]
    n_rows, weight = sum(row["n_rows"] for row in group), sum(weights)
    labels = data.role("label", dataset)
    spread = labels[min(group[0]["output"], len(labels) - 1)]["std"] or np.nan
    # Only training rows are also summed by node, and so can be subtracted from another sum.
    fineness = n_rows if data.is_training_data(dataset) else max(n_rows, 1000)
    step = mean_step(min(spread, 0.5) if data.has_classes else spread, fineness)
    means = {
        name: float(to_step(np.average([row[name] for row in group], weights=weights), unit))
        for name, unit in zip(_MEANS, (step, step, 0.01), strict=True)
    }
    if data.role("weight", dataset):
        weight = float(to_step(weight, step_above(weight / n_rows)))
    return group[0] | means | {"n_rows": n_rows, "weight": weight}
