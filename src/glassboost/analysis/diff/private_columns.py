"""Stage `input` for private traces, which have no digest of any single feature.

Instead, each feature has a digest of all the other features. If exactly one feature changed, only
its digest is equal in both runs. Changes to several features show only in their counts. A digest of
0 means that the trace withholds it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from glassboost.analysis.view import RunView, numbers


def matching_keys(a: RunView, b: RunView) -> Iterator[list[Any]]:
    """Yield a key for each column of A and of B, to match them by. Reliable keys come first."""
    runs = a, b
    counts = [_counts(run) for run in runs]
    cuts = [[each or run.name for each in _digests(run, "others_cuts_digest")] for run in runs]
    contents = [[*zip(*pair, strict=True)] for pair in zip(cuts, counts, strict=True)]
    yield [[*enumerate(keys)] for keys in contents]
    if a.schema.names and b.schema.names:
        yield [[*a.schema.names], [*b.schema.names]]
    yield contents
    if a.schema.names and b.schema.names:
        return
    yield [_places_among_shared(a, b), _places_among_shared(b, a)]
    if a.schema.n_columns == b.schema.n_columns:
        yield [[*enumerate(keys)] for keys in counts]
    yield counts


def changed_columns(a: RunView, b: RunView, places: dict[int, int]) -> list[int]:
    """Return those of A's columns whose values are known to differ in B."""
    x, y = a.profiles.to_pylist(), b.profiles.to_pylist()
    counts_a, counts_b = _counts(a), _counts(b)
    has_same_rule = _cutting_rule(a) == _cutting_rule(b)

    def differs(at: int, there: int) -> bool:
        has_a_bin_each = all(p["n_distinct"] == p["n_occupied_bins"] for p in (x[at], y[there]))
        # Other cuts alone would change the counts by bin.
        compared = slice(None if has_same_rule or has_a_bin_each else 2)
        return counts_a[at][compared] != counts_b[there][compared]

    return [at for at, there in places.items() if differs(at, there)]


def only_different_column(a: RunView, b: RunView) -> int | None:
    """Return a column if all the others, and the labels, are known to be equal."""
    if a.schema.n_columns != b.schema.n_columns:
        return None
    pairs = [*zip(_digests(a, "others_digest"), _digests(b, "others_digest"), strict=True)]
    equal = [at for at, (x, y) in enumerate(pairs) if x == y != 0]
    x, y = (run.dataset()["values_digest"] for run in (a, b))
    is_any_different = any(p and q and p != q for p, q in [*pairs, (x, y)])
    return equal[0] if len(equal) == 1 and is_any_different else None


def have_same_values(a: RunView, b: RunView) -> bool:
    """Whether each feature and label is known to hold the same values, in whichever rows."""
    return bool(a.dataset()["values_digest"] == b.dataset()["values_digest"] != 0)


def possible_single_changes(a: RunView, b: RunView) -> list[int]:
    """Return the columns that no digest would point to, if one of them alone had changed."""
    if a.schema.n_columns != b.schema.n_columns:
        return []
    pairs = zip(_digests(a, "others_digest"), _digests(b, "others_digest"), strict=True)
    return [at for at, (x, y) in enumerate(pairs) if not (x and y)]


def _digests(run: RunView, name: str) -> list[int]:
    return list(run.profiles[name].to_pylist())


def _counts(run: RunView) -> list[tuple[int, int, bytes]]:
    """Return each column's missing values, zeros, and rows in each occupied bin."""
    bins = run.trace.select("bin_counts", dataset=None)
    starts = numbers(bins["feature"]).searchsorted(np.arange(1, run.schema.n_columns))
    by_bin = [rows[rows > 0].tobytes() for rows in np.split(numbers(bins["n_rows"]), starts)]
    missing, zeros = (run.profiles[name].to_pylist() for name in ("n_missing", "n_zero"))
    return [*zip(missing, zeros, by_bin, strict=True)]


def _cutting_rule(run: RunView) -> object:
    """Return a key that is equal for two runs only if equal columns get equal cuts.

    A run with weights gets a unique key, because its weights may differ without any sign.
    """
    if run.meta_profiles("weight"):
        return run.name
    return run.params()["max_bin"], run.trace.origin, run.trace.rules_version


def _places_among_shared(run: RunView, other: RunView) -> list[Any]:
    """Number the columns that both runs have, if one run has all of the other's and one more."""
    for wide, narrow in ((run, other), (other, run)):
        whole = narrow.dataset()["all_cuts_digest"]
        extra = [at for at, d in enumerate(_digests(wide, "others_cuts_digest")) if d == whole != 0]
        if len(extra) == 1:
            places: list[Any] = [*range(narrow.schema.n_columns)]
            if wide is run:
                places.insert(extra[0], run.name)
            return places
    return [run.name] * run.schema.n_columns
