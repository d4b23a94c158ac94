"""The private form of the tables `trees`, `nodes` and `candidates`.

A node's sums are withheld if it has too few rows to hide the largest one. So are its sibling's,
because parent minus sibling would reveal them, and so are the sums below that sibling, which add up
to it. All other sums are rounded by more than one row adds, because nodes of different trees may
differ by one row.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glassboost.foundation.arrays import Array, Bools, Doubles
from glassboost.trace.privacy import FEWEST_ROWS, digests
from glassboost.trace.privacy.columns import read, replaced
from glassboost.trace.privacy.data_tables import DataTables
from glassboost.trace.privacy.outliers import rows_to_hide
from glassboost.trace.privacy.rounding import step_above, to_digits, to_step

# These objectives set a leaf to a quantile of the residuals, which reveals one row's label.
_REFITTING = ("reg:absoluteerror", "reg:quantileerror")


class RoundScales(NamedTuple):
    """Rounding steps and parameters of one round. As arrays, they have a value per table row.

    largest_hess : the largest hessian of one row. A sum divided by it is a lower bound on rows.
    fewest_rows : the sums of a smaller node are withheld
    counts_rows : whether every row of a node is part of its sums
    """

    grad_step: Any
    hess_step: Any
    largest_hess: Any
    fewest_rows: Any
    counts_rows: Any
    reg_lambda: Any
    eta: Any


def scales_of(
    gradient: Mapping[str, Any], hessian: Mapping[str, Any], params: Any, data: DataTables
) -> RoundScales:
    """`gradient` and `hessian` are a round's summaries. Version 1 has NaN for their extremes."""

    def largest(summary: Mapping[str, Any], *extremes: str) -> float:
        values = [summary[name] for name in ("mean_abs", *extremes)] + summary["percentiles"]
        return float(np.fmax.reduce(np.abs(values)))

    weights = data.role("weight")
    largest_hess = largest(hessian, "max")
    if np.isnan(hessian["max"]) and weights:
        largest_hess *= data.largest_weight(None) / weights[0]["mean"]
    is_reweighted = params["subsample"] < 1 and params["sampling_method"] != "uniform"
    is_count = not weights and np.ptp(hessian["percentiles"]) == 0
    is_count = is_count and not hessian["min"] < hessian["max"]
    # A row's class moves a sum by up to twice the largest gradient.
    row_size = 2 * largest(gradient, "min", "max") if data.has_classes else largest(gradient)
    fewest_rows = max(
        rows_to_hide(largest(gradient, "min", "max"), row_size),
        rows_to_hide(largest(hessian, "max"), largest(hessian)) if weights else FEWEST_ROWS,
    )
    return RoundScales(
        step_above(row_size),
        0.0 if is_count else step_above(largest(hessian)),
        np.inf if is_reweighted else largest_hess,
        fewest_rows if data.shows_totals(None) else np.inf,
        params["subsample"] == 1 and not (weights and weights[0]["n_zero"]),
        params["reg_lambda"],
        np.nan
        if params["objective"] in _REFITTING
        else params["eta"] / params["num_parallel_tree"],
    )


def trees(table: pa.Table, data: DataTables) -> pa.Table:
    names = ("sample_digest", "position_digest")
    return replaced(table, **{n: digests.of_rows(read(table, n), key=data.key) for n in names})


def tree_cuts(table: pa.Table, data: DataTables) -> pa.Table:
    """The digest that stands for the matrix's own cuts stays 0."""
    digest = read(table, "digest")
    return replaced(table, digest=digests.of_rows(digest, key=data.key) * (digest != 0))


class Nodes:
    """The table `nodes` of some whole rounds, and which of its sums may be shown."""

    def __init__(self, table: pa.Table, scales: Mapping[int, RoundScales], data: DataTables):
        self._table, self._data = table, data
        rounds, of_row = np.unique(read(table, "iteration"), return_inverse=True)
        by_round = np.array([scales[iteration] for iteration in rounds.tolist()], np.float64)
        self._scales = RoundScales(*by_round[of_row].T)
        self._hess = self._wide("hess")

        own = np.arange(len(table))
        root = own - read(table, "node")
        self._parent, self._left, self._right = (
            np.where(read(table, name) < 0, own, root + read(table, name))
            for name in ("parent", "left", "right")
        )
        is_heavy = self._is_heavy(self._hess.sum(axis=1), own)
        self._is_large = read(table, "n_rows") >= self._scales.fewest_rows
        self._is_large &= is_heavy | (self._scales.counts_rows > 0)
        self._has_large_children = self._is_large[self._left] & self._is_large[self._right]
        self._is_shown = self._is_large & self._has_large_children[self._parent]
        self._is_shown[root == own] = self._is_large[root == own]
        for _ in range(read(table, "depth").max()):
            self._is_shown &= self._is_shown[self._parent]

    def redacted(self) -> pa.Table:
        table, scales, own = self._table, self._scales, np.arange(len(self._table))
        is_large = np.where(
            self._left != own, self._has_large_children, self._has_heavy_sides(table, own)
        )
        splits = self._splits(table, own, is_large)
        with np.errstate(all="ignore"):
            weight_step = scales.grad_step[:, None] / np.abs(
                self._hess + scales.reg_lambda[:, None]
            )
        steps = {
            "grad": scales.grad_step[:, None],
            "hess": scales.hess_step[:, None],
            "weight": step_above(weight_step),
            "leaf_value": step_above(weight_step * scales.eta[:, None]),
        }
        sums = {
            name: np.where(self._is_shown[:, None], to_step(self._wide(name), step), np.nan)
            for name, step in steps.items()
        }
        sums["hess"] = to_digits(sums["hess"], 4)
        # The rows with a missing value may be few, so only a sum of 0 is shown.
        missing = np.where(self._wide("missing_hess") == 0, 0, np.nan)
        reason = table["stop_reason"].to_numpy()
        admitted_at = np.select(
            [np.isin(reason, ("max_depth", "max_leaves")), reason == "gamma"],
            [read(table, "admitted_at"), splits["gain"]],
            np.nan,
        )
        return replaced(
            table,
            **splits,
            **sums,
            **self._digests(),
            missing_grad=missing,
            missing_hess=missing,
            admitted_at=admitted_at,
        )

    def candidates(self, table: pa.Table) -> pa.Table:
        """Redact the candidates of the same rounds."""

        def tree_keys(of: pa.Table) -> Array:
            return (read(of, "iteration").astype(np.int64) << 32) + read(of, "tree")

        roots = np.flatnonzero(read(self._table, "node") == 0)
        keys = tree_keys(self._table)[roots]
        order = np.argsort(keys)
        nodes = roots[order[keys[order].searchsorted(tree_keys(table))]] + read(table, "node")
        return replaced(table, **self._splits(table, nodes, self._has_heavy_sides(table, nodes)))

    def _wide(self, name: str) -> Array:
        return read(self._table, name).reshape(len(self._table), -1)

    def _is_heavy(self, hess: Doubles, nodes: Array) -> Bools:
        with np.errstate(invalid="ignore"):
            least = (self._scales.fewest_rows * self._scales.largest_hess)[nodes]
        least = least * self._hess.shape[1]
        return (hess >= least) & (hess > 0)

    def _has_heavy_sides(self, splits: pa.Table, nodes: Array) -> Bools:
        """A split that was not made has no row counts, so bound them by the hessian sums."""
        lighter = np.minimum(read(splits, "left_hess"), read(splits, "right_hess"))
        return self._is_heavy(lighter, nodes) & self._is_large[nodes]

    def _splits(self, table: pa.Table, nodes: Array, is_large: Bools) -> dict[str, Any]:
        """Redact the columns of a split. `nodes` holds the row of each one's node."""
        scales = RoundScales(*(values[nodes] for values in self._scales))
        left, right, gain = (read(table, name) for name in ("left_hess", "right_hess", "gain"))
        with np.errstate(all="ignore"):
            # The square root of a gain is linear in one side's gradient sum, so round that.
            balance = left * right / (left + right) + scales.reg_lambda
            root = to_step(
                np.sqrt(np.abs(gain)), step_above(scales.grad_step / np.sqrt(balance) / 2)
            )
            gain = to_digits(np.sign(gain) * root**2, 3)
        has_sides = is_large & self._is_shown[nodes]
        has_split = read(table, "feature") >= 0
        return {
            "threshold": _ranks(table, self._data),
            "categories": _codes(table, self._data),
            "gain": np.where(has_split, np.where(is_large, gain, np.nan), 0),
            **{
                name: np.where(has_sides, to_digits(to_step(side, scales.hess_step), 4), np.nan)
                for name, side in (("left_hess", left), ("right_hess", right))
            },
        }

    def _digests(self) -> dict[str, Array]:
        table, key = self._table, self._data.key
        # Version 1 has no digest of a single row, so its parent's and its sums stand in for one.
        is_single = read(table, "n_rows") <= 1
        rows = read(table, "row_digest") * ~is_single
        sums = np.column_stack([self._wide("grad").sum(axis=1), self._hess.sum(axis=1)])
        sums[~is_single] = 0
        rows = digests.of_rows(np.where(is_single, rows[self._parent], rows), sums, key=key)
        # The round and the rows are hashed in, or equal labels would show as equal digests.
        is_leaf = read(table, "left") < 0
        place = read(table, "iteration")[is_leaf], rows[is_leaf]
        values = self._wide("leaf_value")[is_leaf]
        found = {"row_digest": (rows.astype(np.uint32) | np.uint32(1))}
        for name, of in (("leaf_digest", values), ("rough_leaf_digest", to_digits(values, 3))):
            found[name] = np.zeros(len(table), np.uint32)
            found[name][is_leaf] = digests.of_rows(*place, of, key=key).astype(np.uint32)
        return found


def _ranks(splits: pa.Table, data: DataTables) -> Array:
    """Return how many of its feature's cuts each threshold has reached."""
    features, thresholds = read(splits, "feature"), read(splits, "threshold")
    is_numeric = (features >= 0) & ~data.schema.is_categorical[features]
    ranks = np.zeros(len(splits), np.float32)
    ranks[is_numeric] = data.cuts.n_cuts_up_to(features[is_numeric], thresholds[is_numeric])
    # The threshold that parts missing values from all others is a constant.
    return np.where(np.abs(thresholds) >= np.finfo(np.float32).max, thresholds, ranks)


def _codes(splits: pa.Table, data: DataTables) -> pa.Array:
    lists = splits["categories"].combine_chunks()
    names = lists.flatten()
    rows = pc.list_parent_indices(lists).to_numpy()
    owners = read(splits, "feature")[rows]
    codes = np.zeros(len(names), np.int64)
    for feature in np.unique(owners).tolist():
        own, known = names.filter(owners == feature), data.schema.categories.get(feature)
        found = pc.index_in(own, pa.array(map(str, known))) if known else own.cast(pa.int64())
        codes[owners == feature] = found.to_numpy()
    # A replayed model may name codes that the data lacks.
    is_binned = codes < np.diff(data.cuts.offsets)[owners]
    codes = np.where(is_binned, data.bin_numbers[data.cuts.offsets[owners] + codes * is_binned], -1)
    offsets = rows[codes >= 0].searchsorted(np.arange(len(splits) + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, pa.array(codes[codes >= 0]).cast(pa.string()))
