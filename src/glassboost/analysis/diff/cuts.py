"""Stage `cuts`: the thresholds that the split search can choose from."""

import numpy as np

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.parameters import Changes
from glassboost.analysis.diff.rounds import has_replay
from glassboost.analysis.diff.search_space import SearchSpace
from glassboost.analysis.text import exact
from glassboost.analysis.view import RunView, numbers
from glassboost.foundation.errors import counted
from glassboost.replaying.sources import OWN_FORMAT

_METHOD_DESCRIPTIONS = {
    "exact": "tries every gap between values (exact)",
    "hist": "tries only the edges of fixed bins (hist)",
    "approx": "tries the edges of bins that it rebuilds for each tree (approx)",
    None: "tries only the edges of bins (its thresholds are data values, not midpoints)",
}
# Two thresholds cannot be edges of the same bins if less than this share of a bin is between them.
_TOO_CLOSE = 0.3
# A value is frequent if its rows would fill more than this share of a bin.
_FREQUENT_VALUE = 0.6


def have_recorded_cuts(a: RunView, b: RunView) -> bool:
    return a.has_recorded_cuts and b.has_recorded_cuts


def compare_cuts(a: RunView, b: RunView) -> Divergence | None:
    """The runs must have equally many columns."""
    if a.is_redacted and has_replay(a, b):
        return None
    if "exact" in (a.tree_method, b.tree_method) and not has_replay(a, b):
        return None if a.tree_method == b.tree_method else _exact_against_bins(a, b)
    if have_recorded_cuts(a, b):
        return _recorded_difference(a, b)
    return inferred_difference(SearchSpace(a), SearchSpace(b))


def inferred_difference(a: SearchSpace, b: SearchSpace) -> Divergence | None:
    """Look for indirect evidence that the cuts differ, as a model file does not hold them."""
    return _different_settings(a, b) or _incompatible_thresholds(a, b)


def describe_methods(a: RunView, b: RunView) -> str:
    x, y = (
        _METHOD_DESCRIPTIONS[run.tree_method if run.library == OWN_FORMAT else "hist"]
        for run in (a, b)
    )
    return f"A {x}, and B {y}."


def _exact_against_bins(a: RunView, b: RunView) -> Divergence:
    cause = (
        f"{describe_methods(a, b)} Even where they divide the same rows, exact puts the threshold "
        "midway between two values."
    )
    return Divergence("cuts", cause=cause, parameters=Changes(a, b).among(["tree_method"]))


def _recorded_difference(a: RunView, b: RunView) -> Divergence | None:
    known = (r.profiles["cuts_digest"].to_pylist() if r.is_redacted else r.cuts for r in (a, b))
    changed = [at for at, (x, y) in enumerate(zip(*known, strict=True)) if x != y]
    if not changed:
        return None
    at, name = changed[0], a.schema.name(changed[0])
    x, y = (np.frombuffer(run.cuts[at], np.float32) for run in (a, b))
    if len(x) != len(y):
        detail = f"{name} has {counted(len(x), 'bin')} in A and {len(y):,} in B"
    elif a.is_redacted:
        detail = f"{name} has the same number of bins in both, but different edges"
    else:
        cut = int((x != y).argmax())
        detail = f"cut {cut} of {name} is {exact(x[cut])} in A and {exact(y[cut])} in B"
    changes = Changes(a, b)
    blamed = changes.among(["max_bin"])
    if a.schema.categories.get(at) != b.schema.categories.get(at):
        blamed, why = (), "The column declares different categories."
    else:
        why = changes.in_b(blamed) or _cause_without_max_bin(a, b)
    cause = f"The cuts of {counted(len(changed), 'column')} differ: {detail}. {why}"
    return Divergence("cuts", feature=name, cause=cause, parameters=blamed)


def _cause_without_max_bin(a: RunView, b: RunView) -> str:
    if has_replay(a, b):
        return "The two trainers may choose their cuts differently, or a matrix brought its own."
    own_cuts = "brought cuts of its own: through `cuts=`, `ref=` or its own `max_bin`."
    versions = [run.trace.rules_version for run in (a, b)]
    if versions[0] == versions[1]:
        return f"A matrix {own_cuts}"
    older = a if versions[0] < versions[1] else b
    return (
        f"{older.name} was trained by glassboost 0.1, which chose different cuts for a column with "
        f"a very frequent value. That is the likely cause, unless a matrix {own_cuts}"
    )


def _different_settings(a: SearchSpace, b: SearchSpace) -> Divergence | None:
    """The tree method and max_bin matter only for a column with more values than bins."""
    schema, n_distinct = a.run.schema, numbers(a.run.profiles["n_distinct"])
    binned = np.flatnonzero((n_distinct > min(a.n_bins, b.n_bins)) & ~schema.is_categorical)
    if not len(binned):
        return None
    changes = Changes(a.run, b.run)
    blamed = changes.among(["max_bin"])
    has_moved_cuts = {a.method, b.method} == {"hist", "approx"} and (
        a.run.moved_cuts or b.run.moved_cuts
    )
    if has_moved_cuts or (a.method == "exact") != (b.method == "exact"):
        cause = describe_methods(a.run, b.run)
    elif blamed:
        cause = changes.in_b(blamed)
    else:
        return None
    name = schema.name(int(binned[0]))
    cause += f" That matters, as {name} has {n_distinct[binned[0]]:,} distinct values or more."
    return Divergence("cuts", feature=name, cause=cause, parameters=blamed)


def _incompatible_thresholds(a: SearchSpace, b: SearchSpace) -> Divergence | None:
    """Find two thresholds, one from each run, that are too close to be edges of the same bins."""
    if {a.method, b.method} - {"hist", None} or a.run.meta_profiles("weight"):
        return None  # Then bins do not hold equal numbers of rows.
    n_bins = max(a.n_bins, b.n_bins)
    too_close = _TOO_CLOSE / n_bins
    for feature in sorted(a.thresholds.keys() & b.thresholds.keys()):
        profile = a.run.column_profile(feature)
        if profile["n_distinct"] <= n_bins or profile["mode_share"] > _FREQUENT_VALUE / n_bins:
            continue  # Next to a frequent value, a bin can be very small.
        x, y = (np.array(sorted(space.thresholds[feature])) for space in (a, b))
        gaps = np.abs(x[:, None] - y)
        close = np.argwhere((gaps > 1e-9) & (gaps < too_close))
        if len(close) and min(np.diff(x).min(initial=1), np.diff(y).min(initial=1)) >= too_close:
            name, (i, j) = a.run.schema.name(feature), close[0]
            cause = (
                f"The bins have different edges: A cuts {name} at "
                f"{exact(a.thresholds[feature][x[i]])} and B at "
                f"{exact(b.thresholds[feature][y[j]])}, a fraction of one bin apart."
            )
            return Divergence("cuts", feature=name, cause=cause)
    return None
