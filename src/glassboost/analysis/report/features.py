"""Each feature's importance, and its cuts over its distribution."""

import math
from typing import Any

import numpy as np
import pyarrow.compute as pc

from glassboost.analysis.report.packing import rounded
from glassboost.analysis.text import amount, category_name, exact
from glassboost.analysis.view import RunView
from glassboost.analysis.view.linear import effects
from glassboost.foundation.arrays import Array, Doubles
from glassboost.trace.linear import weights_after
from glassboost.trace.reader import Trace
from glassboost.trace.tree_cuts import moved_cuts

MOST_FEATURES = 200
_MOST_IMPORTANCES = 12
_MOST_CATEGORIES = 20
_MOST_TICKS = 300
_MOST_SETS = 4
_N_BARS = 48
# The axis leaves this share out at each end, or one outlier would squeeze all else into a bar.
_TAIL = 0.005


class Features:
    def __init__(self, trace: Trace) -> None:
        self._trace, n_columns = trace, trace.schema.n_columns
        splits = trace.nodes.filter(pc.field("left") >= 0)
        self._split_features = splits["feature"].to_numpy()
        self._thresholds = splits["threshold"].to_numpy()
        gains = np.nan_to_num(splits["gain"].to_numpy().astype(np.float64), posinf=0, neginf=0)
        self._gains: Array = np.bincount(self._split_features, gains, n_columns)
        self._n_splits = np.bincount(self._split_features, minlength=n_columns)
        self._has_weights = trace.is_linear and not trace.is_redacted and trace.n_iterations > 0
        if self._has_weights:
            self._gains = effects(RunView(trace))
        self._order = np.lexsort((-self._n_splits, -self._gains))

    def importances(self) -> dict[str, Any]:
        n_used = int(np.count_nonzero(self._gains if self._has_weights else self._n_splits))
        total = self._gains.sum()
        rows = [
            {
                "name": self._trace.schema.name(column),
                "share": float(self._gains[column] / total) if total > 0 else 0.0,
                "count": int(self._n_splits[column]),
            }
            for column in self._order[: min(n_used, _MOST_IMPORTANCES)].tolist()
        ]
        if self._has_weights:
            weights = weights_after(self._trace, self._trace.iterations.stop).values
            for row, column in zip(rows, self._order, strict=False):
                row["remark"] = (
                    f"weight {amount(weights[column].squeeze().tolist(), 4)}"
                    if weights.shape[1] == 1
                    else ""
                )
        return {"rows": rows, "n_more": n_used - len(rows), "n_unused": len(self._order) - n_used}

    def distributions(self, omissions: list[str]) -> list[dict[str, Any]]:
        """Describe the features that gain most, in that order."""
        trace = self._trace
        if not len(trace.select("bin_counts", dataset=None)) or not len(trace.table("cuts")):
            return []
        if len(self._order) > MOST_FEATURES:
            omissions.append(
                f"Distributions are drawn for the {MOST_FEATURES} features that gain most, "
                f"of {len(self._order):,}."
            )
        if trace.params["tree_method"] == "exact":
            omissions.append(
                "tree_method='exact' uses no bins. Distributions and histograms are drawn with the "
                "matrix's cuts, and splits that lie between those are not marked."
            )
        elif moved_cuts(trace):
            omissions.append(
                "With tree_method='approx' each tree takes its own cuts. Distributions are drawn "
                "with the matrix's cuts, and splits that lie between those are not marked."
            )
        counts = self._counts_by_set()
        n_rows = trace.select("datasets", dataset=None)["n_rows"][0].as_py()
        profiles = trace.select("profiles", dataset=None).take(self._order[:MOST_FEATURES])
        return [self._describe(profile, counts, n_rows) for profile in profiles.to_pylist()]

    def _counts_by_set(self) -> dict[str | None, Array]:
        """Return (bins,) for the training rows, and for a few sets that differ from them."""
        trace = self._trace
        found: dict[str | None, Array] = {}
        for name in [None, *trace.eval_names]:
            own = trace.select("bin_counts", dataset=name)["n_rows"].to_numpy()
            is_new = name is None or not np.array_equal(own, found[None])
            if len(own) and is_new and len(found) < _MOST_SETS:
                found[name] = own
        return found

    def _describe(
        self, profile: dict[str, Any], counts: dict[str | None, Array], n_rows: int
    ) -> dict[str, Any]:
        column, cuts, schema = profile["feature"], self._trace.cuts, self._trace.schema
        span = slice(cuts.offsets[column], cuts.offsets[column + 1])
        shares = {name: each[span] / max(each[span].sum(), 1) for name, each in counts.items()}
        described = {
            "name": schema.name(column),
            "n_bins": int(span.stop - span.start),
            "n_splits": None if self._trace.is_linear else int(self._n_splits[column]),
            "missing": profile["n_missing"] / max(n_rows, 1),
        }
        if not shares[None].any():
            return described | {"sets": []}
        if self._trace.is_redacted and not cuts.is_categorical[column]:
            described["is_ranked"] = True
            profile = profile | {"min": 0.0, "max": float(span.stop - span.start - 1)}
        elif profile["min"] == profile["max"] and not cuts.is_categorical[column]:
            return described | {"sets": [], "constant": exact(profile["min"])}
        if cuts.is_categorical[column]:
            codes = np.argsort(-shares[None], kind="stable")[:_MOST_CATEGORIES].tolist()
            described["categories"] = [category_name(schema, column, code) for code in codes]
            bars = {name: share[codes] for name, share in shares.items()}
        else:
            values = cuts.values[span].astype(np.float64)
            lows, highs = _bin_ranges(values, shares[None], profile)
            edges = _bar_edges(lows, highs, shares[None])
            bars = {name: _spread(share, lows, highs, edges) for name, share in shares.items()}
            inner = values[:-1][(values[:-1] >= edges[0]) & (values[:-1] <= edges[-1])]
            used = self._thresholds[self._split_features == column]
            ticks = inner[:: -(-len(inner) // _MOST_TICKS) or 1]
            described["edges"], described["cuts"] = (
                rounded(edges, 9),
                [float(exact(tick)) for tick in ticks],
            )
            described["used"] = np.flatnonzero(np.isin(ticks, used)).tolist()
        sets = [{"name": name, "shares": rounded(share, 3)} for name, share in bars.items()]
        return described | {"sets": sets}


def _bin_ranges(cuts: Doubles, shares: Doubles, profile: dict[str, Any]) -> tuple[Doubles, Doubles]:
    """Return where each bin's values lie. A value that repeats is the low end of its bin."""
    lowest = profile["min"] if math.isfinite(profile["min"]) else profile["p1"]
    lows = np.concatenate([[min(lowest, cuts[0]) if math.isfinite(lowest) else cuts[0]], cuts[:-1]])
    highest = profile["max"] if math.isfinite(profile["max"]) else lows[-1]
    highs = np.concatenate([cuts[:-1], [max(highest, lows[-1])]])
    is_one_value = (shares > 3 / len(cuts)) | (profile["n_distinct"] <= len(cuts))
    return lows, np.where(is_one_value, lows, highs)


def _bar_edges(lows: Doubles, highs: Doubles, shares: Doubles) -> Doubles:
    first, last = np.minimum(np.cumsum(shares).searchsorted([_TAIL, 1 - _TAIL]), len(lows) - 1)
    if first == last:
        first, last = 0, len(lows) - 1
    low, high = lows[first], max(lows[last], highs[last])
    if (lows == np.round(lows)).all():
        # Bars of a fractional width would hold unequal numbers of whole values.
        width = max(math.ceil((high - low + 1) / _N_BARS), 1)
        return low - 0.5 + width * np.arange(math.ceil((high - low + 1) / width) + 1.0)
    width = (high - low) / (_N_BARS - 1) or abs(low) / _N_BARS
    return low + width * (np.arange(_N_BARS + 1) - 0.5)


def _spread(shares: Doubles, lows: Doubles, highs: Doubles, edges: Doubles) -> Doubles:
    """Return each bar's share, taking a bin's rows to lie evenly over its range."""
    beyond, widths = edges[:, None] - lows, highs - lows
    below = np.where(
        widths > 0, np.clip(beyond / np.where(widths > 0, widths, 1), 0, 1), beyond > 0
    )
    return np.diff(below @ shares)
