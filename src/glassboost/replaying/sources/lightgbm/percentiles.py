"""The percentiles that LightGBM's absolute and quantile errors take as intercept and leaves."""

import numpy as np

from glassboost.foundation.arrays import Array, Doubles, Floats, Ints

# Releases interpolate in three ways. Each is named after a release that has it, the latest first.
RULES = ("4.7", "4.6", "3.3")


def percentile(values: Array, weight: Floats | None, level: float, rule: str) -> float:
    """The result has the precision of `values`."""
    if len(values) == 1:
        return float(values[0])
    if weight is not None:
        return float(values.dtype.type(_weighted(values, weight, level, rule)))
    count = len(values)
    from_top = count * (1 - level) if rule == "3.3" else (count - 1) * (1 - level)
    n_above = int(from_top) + (rule != "3.3")
    if not 0 < n_above < count:
        return float(values.min() if n_above else values.max())
    parted = np.partition(values, count - n_above)
    high, low = parted[count - n_above], parted[: count - n_above].max()
    return float(values.dtype.type(float(high) - float(high - low) * (from_top % 1)))


def _weighted(values: Array, weight: Floats, level: float, rule: str) -> float:
    order = np.argsort(values, kind="stable")
    totals = np.cumsum(weight[order], dtype=np.float64)
    goal = totals[-1] * level
    at = min(int(totals.searchsorted(goal, "right")), len(values) - 1)
    if at in (0, len(values) - 1):
        return float(values[order[at]])
    low, high = values[order[at - 1 : at + 1]]
    start, stop = totals[at - 1 : at + 1] if rule == "4.7" else totals[at : at + 2]
    if stop - start < 1:
        return float(low if rule == "4.7" else high)
    return float((goal - start) / (stop - start) * float(high - low) + float(low))


def by_leaf(
    values: Doubles, weight: Floats | None, leaf: Ints, n_nodes: int, level: float, rule: str
) -> Doubles:
    """Return the percentile (n_nodes,) of each node's `values`, or NaN if it has none."""
    order = np.argsort(leaf.astype(np.min_scalar_type(n_nodes)), kind="stable")
    counts, found = np.bincount(leaf, minlength=n_nodes), np.full(n_nodes, np.nan)
    values, weight, stops = (
        values[order],
        None if weight is None else weight[order],
        counts.cumsum(),
    )
    for node in np.flatnonzero(counts).tolist():
        own = slice(stops[node] - counts[node], stops[node])
        found[node] = percentile(values[own], None if weight is None else weight[own], level, rule)
    return found
