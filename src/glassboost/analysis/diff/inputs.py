"""Stage `input`: whether the runs trained on the same rows, told from digests and profiles."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from glassboost.analysis.classes import class_names
from glassboost.analysis.diff import cells
from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.sides import Row, Side, numbers
from glassboost.analysis.diff.wording import in_each, joined
from glassboost.analysis.text import exact
from glassboost.foundation.errors import counted
from glassboost.trace.privacy import FEWEST_ROWS

_ROLES = {
    "label": "labels",
    "label_bounds": "label bounds",
    "weight": "weights",
    "offset": "offsets (base_margin)",
}
_STATISTICS = {
    "mean": "the mean",
    "std": "the standard deviation",
    "min": "the minimum",
    "max": "the maximum",
    "p50": "the median",
    "p1": "the 1st percentile",
    "p99": "the 99th percentile",
}


def compare_inputs(a: Side, b: Side) -> list[Divergence]:
    """Return each independent difference, the most telling first."""
    same_cells = all(a.dataset[name] == b.dataset[name] for name in ("row_digest", "n_columns"))
    if same_cells:
        found = [*_kinds(a, b, {at: at for at in range(a.schema.n_columns)})]
    else:
        found = [*_cell_differences(a, b)] or [_untraced_difference(a, b)]
    return [*found, *_groups(a, b, same_cells)]


def _input(*sentences: str, feature: str | None = None) -> Divergence:
    return Divergence("input", feature=feature, cause=" ".join(filter(None, sentences)))


def _untraced_difference(a: Side, b: Side) -> Divergence:
    """A digest of 0 is one that a private trace withholds."""
    if not a.is_redacted:
        return _input("Each column holds the same values, but they are joined into other rows.")
    same_features = a.dataset["feature_digest"] == b.dataset["feature_digest"] != 0
    unknown = np.flatnonzero(numbers(a.profiles["digest"]) == 0).tolist()
    names = [] if same_features else [a.schema.name(at) for at in unknown]
    names += [
        f"the {title}"
        for role, title in _ROLES.items()
        if any(not row["digest"] for row in a.meta_profiles(role))
    ]
    if not names:
        return _input("Each column holds the same values, but they are joined into other rows.")
    return _input(
        "The rows differ. Either values have moved to other rows, or they have changed in a column "
        f"with so few distinct values that a private trace has no digest of it: {joined(names)}."
    )


def _differ(x: Row, y: Row, digest: str) -> bool:
    """Compare two profiles by a digest or, where that is withheld, by their counts."""
    if x[digest] and y[digest]:
        return bool(x[digest] != y[digest])
    return digest == "digest" and any(x[name] != y[name] for name in ("n_missing", "n_zero"))


def _cell_differences(a: Side, b: Side) -> Iterator[Divergence]:
    same_features = a.dataset["feature_digest"] == b.dataset["feature_digest"] != 0
    places = _places_in_b(a, b)
    yield from _layout(a, b, places)
    yield from _kinds(a, b, places)
    n_a, n_b = a.dataset["n_rows"], b.dataset["n_rows"]
    if n_a != n_b:
        count = f"B has {counted(n_b, 'row')}, and A has {n_a:,}."
        same_layout = len(places) == b.schema.n_columns == a.schema.n_columns
        yield _input(count, cells.unshared_rows(a, b) if same_layout else "")
    elif not same_features:
        yield from _feature_values(a, b, places)
    for role in _ROLES:
        yield from _role(a, b, role, same_features)


def _places_in_b(a: Side, b: Side) -> dict[int, int]:
    """Match A's columns with B's: by content, else by name, else by place."""
    places: dict[int, int] = {}
    has_same_length = a.dataset["n_rows"] == b.dataset["n_rows"]
    digests = [side.profiles["digest"].to_pylist() for side in (a, b)]
    keys: list[list[Any]] = [
        [
            [(at, digest or side.name) for at, digest in enumerate(column)]
            for side, column in zip((a, b), digests, strict=True)
        ]
    ]
    if a.schema.names and b.schema.names:
        keys.append([a.schema.names, b.schema.names])
    keys += [[_likenesses(a), _likenesses(b)], [range(side.schema.n_columns) for side in (a, b)]]
    for of_a, of_b in keys:
        if isinstance(of_a, range) and a.schema.names and b.schema.names and has_same_length:
            break  # Another name and other content make another column.
        taken = set(places.values())
        free: dict[Any, list[int]] = {}
        for at in reversed(range(len(of_b))):
            if at not in taken:
                free.setdefault(of_b[at], []).append(at)
        for at, key in enumerate(of_a):
            if at not in places and free.get(key):
                places[at] = free[key].pop()
    return dict(sorted(places.items()))


def _likenesses(side: Side) -> list[tuple[Any, ...]]:
    """Describe each column in a way that, unlike its digest, does not depend on its place."""
    counts = (side.profiles[name].to_pylist() for name in ("n_missing", "n_zero"))
    cuts: list[Any] = side.cuts
    if side.is_redacted:  # Only the digest of many cuts is the same in any table.
        digests, is_numeric = side.profiles["cuts_digest"].to_pylist(), ~side.schema.is_categorical
        cuts = [
            digests[at] if is_numeric[at] and len(ranks) >= 4 * FEWEST_ROWS else ranks
            for at, ranks in enumerate(side.cuts)
        ]
    return list(zip(cuts, *counts, side.profiles["heaviest_bin_share"].to_pylist(), strict=True))


def _layout(a: Side, b: Side, places: dict[int, int]) -> Iterator[Divergence]:
    kept = set(places.values())
    dropped = [a.schema.name(at) for at in range(a.schema.n_columns) if at not in places]
    added = [b.schema.name(at) for at in range(b.schema.n_columns) if at not in kept]
    if dropped or added:
        sizes = f"It has {counted(b.schema.n_columns, 'column')}, and A has {a.schema.n_columns:,}."
        yield _input(
            f"B lacks A's {_columns(dropped)}." if dropped else "",
            f"B has the extra {_columns(added)}." if added else "",
            sizes if len(dropped) != len(added) else "",
            feature=(dropped or added)[0],
        )
    moved = [at for at, due in zip(places, sorted(kept), strict=True) if places[at] != due]
    if moved:
        name = a.schema.name(moved[0])
        yield _input(
            f"The columns are in another order: A's column {moved[0]}, {name}, is column "
            f"{places[moved[0]]} in B. Order breaks ties and decides which columns are sampled.",
            feature=name,
        )


def _kinds(a: Side, b: Side, places: dict[int, int]) -> Iterator[Divergence]:
    in_a, in_b = a.schema.is_categorical, b.schema.is_categorical
    changed = [at for at, there in places.items() if in_a[at] != in_b[there]]
    if changed:
        name, kinds = a.schema.name(changed[0]), ("numeric", "categorical")
        was, now = kinds[::-1] if in_a[changed[0]] else kinds
        others = [a.schema.name(at) for at in changed[1:]]
        yield _input(
            f"Column {name} is {was} in A and {now} in B.",
            f"The kind also differs in {_columns(others)}." if others else "",
            feature=name,
        )


def _feature_values(a: Side, b: Side, places: dict[int, int]) -> Iterator[Divergence]:
    stayed = np.array([at for at, there in places.items() if at == there], np.intp)

    def differing(digest: str) -> list[int]:
        x, y = (
            side.profiles.select([digest, "n_missing", "n_zero"]).to_pylist() for side in (a, b)
        )
        return [at for at in stayed.tolist() if _differ(x[at], y[at], digest)]

    changed = differing("digest")
    if len(stayed) < len(places):
        x, y = _likenesses(a), _likenesses(b)
        # Cuts also follow the weights and `max_bin`, so they speak only if most have stayed.
        unlike = [at for at, there in places.items() if at != there and x[at] != y[there]]
        if 2 * len(unlike) <= len(places):
            changed = sorted(changed + unlike)
    if changed:
        yield _changed_columns(a, b, changed, places[changed[0]])
    labels = [
        [row["digest"] for role in ("label", "label_bounds") for row in side.meta_profiles(role)]
        for side in (a, b)
    ]
    moved = sorted({*differing("paired_digest")} - {*changed})
    same_layout = len(stayed) == a.schema.n_columns == b.schema.n_columns
    # A column's pairing is with the labels, so moved labels unsettle most columns at once. They
    # cannot be all that moved, since the features differ.
    is_general = 2 * len(moved) > len(stayed) - len(changed) and (changed or not same_layout)
    same_labels = labels[0] == labels[1] and all(labels[0])
    if moved and same_labels and not is_general:
        names = [a.schema.name(at) for at in moved]
        is_known = all(a.profile(at)["digest"] for at in moved)
        how = "are the same, but" if is_known else "differ, or are"
        yield _input(
            f"The values of {_columns(names)} {how} in other rows: "
            "shuffled, or joined by the wrong key.",
            cells.changed_cells(a, b, "input", (moved[0], moved[0])),
            feature=names[0],
        )
    elif moved and same_labels:
        yield _input("The labels have the same values, but are joined to other rows.")
    elif not changed and same_layout:
        yield from _rejoined_column(a, b)


def _rejoined_column(a: Side, b: Side) -> Iterator[Divergence]:
    """Values that moved between rows of one label leave no mark on any column's digests."""
    x, y = a.array("input"), b.array("input")
    if isinstance(x, np.ndarray) and isinstance(y, np.ndarray):
        moved = np.flatnonzero(((x != y) & ((x == x) | (y == y))).any(axis=0)).tolist()
        if 0 < len(moved) < a.schema.n_columns:
            names = [a.schema.name(at) for at in moved]
            yield _input(
                f"The values of {_columns(names)} are the same, but in other rows.",
                cells.changed_cells(a, b, "input", (moved[0], moved[0])),
                feature=names[0],
            )


def _changed_columns(a: Side, b: Side, changed: list[int], there: int) -> Divergence:
    at, names = changed[0], [a.schema.name(column) for column in changed]
    x, y = a.profile(at), b.profile(there)
    detail = _categories(a.schema.categories.get(at), b.schema.categories.get(there))
    detail = detail or _borrowed(a, b, changed, there)
    if not detail:
        is_categorical = a.schema.is_categorical[at] or b.schema.is_categorical[there]
        detail = _missing(a, b, x, y) or ("" if is_categorical else _statistic(a, b, x, y))
    return _input(
        f"The values of {_columns(names)} differ.",
        detail and f"In {names[0]}, {detail}.",
        cells.changed_cells(a, b, "input", (at, there)),
        feature=names[0],
    )


def _borrowed(a: Side, b: Side, changed: list[int], there: int) -> str:
    """Find a column that is filled from another, as when headers and cells are out of step."""
    of_a, likeness = _likenesses(a), _likenesses(b)[there]
    sources = [at for at in changed if of_a[at] == likeness]
    if len(sources) != 1 or sources[0] == changed[0]:
        return ""
    return f"B's values are distributed as those of {a.schema.name(sources[0])} are in A"


def _categories(x: Any, y: Any, nouns: tuple[str, str] = ("category", "categories")) -> str:
    if not (x and y) or x == y:
        return ""
    parts = [
        f"only {name} has the {nouns[len(only) > 1]} {joined(only)}"
        for name, own, others in (("A", x, set(y)), ("B", y, set(x)))
        if (only := [repr(category) for category in own if category not in others])
    ]
    return f"{', and '.join(parts) or f'the {nouns[1]} have another order'}, so the codes shift"


def _missing(a: Side, b: Side, x: Row, y: Row) -> str:
    more = y["n_missing"] - x["n_missing"]
    if not more:
        return ""
    counts = f"A has {counted(x['n_missing'], 'missing value')} and B has {y['n_missing']:,}"
    if x["n_zero"] - y["n_zero"] != more:
        return counts
    lacking, other = (b, a) if more > 0 else (a, b)
    why = ", whose sparse matrix leaves them out" * bool(lacking.dataset["is_sparse"])
    return f"{counts}: zeros of {other.name} are missing in {lacking.name}{why}"


def _statistic(a: Side, b: Side, x: Row, y: Row) -> str:
    """Return the first statistic that is known to have moved."""
    # Percentiles come from a sample that follows the rows' keys, and a private trace blurs them.
    is_whole = all(
        side.trace.level != "private"
        and row["n_sampled"] + row["n_missing"] == side.dataset["n_rows"]
        for side, row in ((a, x), (b, y))
    )
    for name, title in _STATISTICS.items():
        if name in x and (is_whole or not name.startswith("p")) and abs(x[name] - y[name]) > 0:
            if name in ("mean", "std"):
                return f"{title} is {in_each(x[name], y[name])}"
            return f"{title} is {exact(x[name])} in A and {exact(y[name])} in B"
    return ""


def _role(a: Side, b: Side, role: str, same_features: bool) -> Iterator[Divergence]:
    title, x, y = _ROLES[role], a.meta_profiles(role), b.meta_profiles(role)
    if bool(x) != bool(y):
        side, other, row = (a, b, x[0]) if x else (b, a, y[0])
        mean = "" if np.isnan(row["mean"]) else f", with mean {row['mean']:.4g}"
        yield _input(f"{side.name} has {title}{mean}, and {other.name} has none.")
    elif len(x) != len(y):
        yield _input(f"The {title} have {counted(len(x), 'column')} in A and {len(y)} in B.")
    elif a.dataset["n_rows"] != b.dataset["n_rows"]:
        return
    elif changed := [at for at in range(len(x)) if _role_differs(x[at], y[at])]:
        at = changed[0]
        where = f" in their column {at}" * (len(x) > 1)
        detail = _classes(a, b) if role == "label" else ""
        detail = detail or _statistic(a, b, x[at], y[at])
        yield _input(
            f"The {title} differ{where}{detail and ': '}{detail}.", cells.changed_cells(a, b, role)
        )
    elif same_features and any(_differ(p, q, "paired_digest") for p, q in zip(x, y, strict=True)):
        how = "have the same values, but" if all(p["digest"] for p in x) else "differ, or"
        yield _input(
            f"The {title} {how} are joined to other rows: "
            "shuffled, sorted apart from the features, or merged by the wrong key.",
            cells.changed_cells(a, b, role),
        )


def _role_differs(x: Row, y: Row) -> bool:
    moments = (abs(x[name] - y[name]) > 0 for name in ("mean", "std"))
    return _differ(x, y, "digest") or any(moments)


def _classes(a: Side, b: Side) -> str:
    x, y = a.dataset["class_counts"], b.dataset["class_counts"]
    names, others = class_names(a.trace), class_names(b.trace)
    if recoded := _categories(names, others, ("class", "classes")):
        return recoded
    if x and y and x != y and max(len(x), len(y)) <= 10:
        return f"the rows of {joined(names, 10) or 'each class'} number {x} in A and {y} in B"
    return ""


def _groups(a: Side, b: Side, same_cells: bool) -> Iterator[Divergence]:
    x, y = a.dataset, b.dataset
    if x["n_groups"] != y["n_groups"]:
        yield _input(f"A has {counted(x['n_groups'], 'query group')}, and B has {y['n_groups']:,}.")
    elif same_cells and x["group_digest"] != y["group_digest"]:
        if x["order_digest"] == y["order_digest"]:
            yield _input("The rows are the same, but the query groups have other boundaries.")
        else:
            yield _input(
                "The rows are the same, but they are in other query groups or in another order "
                "within their groups, which breaks ties in a ranking."
            )


def _columns(names: list[str]) -> str:
    return f"column{'s' * (len(names) > 1)} {joined(names)}"
