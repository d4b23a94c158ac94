"""How the profiles of two columns differ: of features, labels, weights or offsets."""

from typing import Any

from glassboost.analysis.diff.wording import in_each, joined
from glassboost.analysis.text import exact
from glassboost.analysis.view import Row, RunView
from glassboost.foundation.errors import counted

_STATISTICS = {
    "mean": "the mean",
    "std": "the standard deviation",
    "min": "the minimum",
    "max": "the maximum",
    "p50": "the median",
    "p1": "the 1st percentile",
    "p99": "the 99th percentile",
}


def describe_categories(x: Any, y: Any, nouns: tuple[str, str] = ("category", "categories")) -> str:
    if not (x and y) or x == y:
        return ""
    parts = [
        f"only {name} has the {nouns[len(only) > 1]} {joined(only)}"
        for name, own, others in (("A", x, set(y)), ("B", y, set(x)))
        if (only := [repr(category) for category in own if category not in others])
    ]
    return f"{', and '.join(parts) or f'the {nouns[1]} have another order'}, so the codes shift"


def describe_missing(a: RunView, b: RunView, x: Row, y: Row) -> str:
    more = y["n_missing"] - x["n_missing"]
    if not more:
        return ""
    counts = f"A has {counted(x['n_missing'], 'missing value')} and B has {y['n_missing']:,}"
    if x["n_zero"] - y["n_zero"] != more:
        return counts
    lacking, other = (b, a) if more > 0 else (a, b)
    why = ", whose sparse matrix leaves them out" if lacking.dataset()["is_sparse"] else ""
    return f"{counts}: zeros of {other.name} are missing in {lacking.name}{why}"


def describe_statistic(a: RunView, b: RunView, x: Row, y: Row) -> str:
    """Return the first statistic that is known to differ."""
    # Percentiles are exact only if all rows were sampled for them, and the trace is not private.
    are_exact = all(
        run.trace.level != "private" and row["n_sampled"] + row["n_missing"] == run.n_rows
        for run, row in ((a, x), (b, y))
    )
    for name, title in _STATISTICS.items():
        if name in x and (are_exact or not name.startswith("p")) and abs(x[name] - y[name]) > 0:
            if name in ("mean", "std"):
                return f"{title} is {in_each(x[name], y[name])}"
            return f"{title} is {exact(x[name])} in A and {exact(y[name])} in B"
    return ""
