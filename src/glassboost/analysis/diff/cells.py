"""Single rows and values, for runs whose arrays are stored or can be recomputed."""

from typing import Any

import numpy as np

from glassboost.analysis.classes import class_names
from glassboost.analysis.text import exact
from glassboost.analysis.view import RunView
from glassboost.foundation.arrays import Array, Longs
from glassboost.foundation.errors import counted


def are_in_same_order(a: RunView, b: RunView) -> bool:
    return bool(a.dataset()["order_digest"] == b.dataset()["order_digest"])


def changed_cells(
    a: RunView, b: RunView, keyword: str, columns: tuple[int, int] | None = None
) -> str:
    """Name the first row in which an input differs. Return "" if that cannot be known.

    columns : a column's place in A's matrix and in B's, for the keyword `input`
    """
    x = a.array(keyword)
    y = None if x is None else b.array(keyword)
    if y is None or (rows := _matched_rows(a, b)) is None:
        return ""
    names: tuple[Any, Any] = None, None
    if columns is not None:
        x, y = _column(x, columns[0]), _column(y, columns[1])
        names = a.schema.categories.get(columns[0]), b.schema.categories.get(columns[1])
    elif keyword == "label":
        names = class_names(a.trace), class_names(b.trace)
    if names[0] and names[1]:
        x, y = _category_names(x, names[0]), _category_names(y, names[1])
    return _first_difference(x, y, rows)


def changed_rows(a: RunView, b: RunView, keyword: str, iteration: int, tree: int = 0) -> str:
    """Name the first row in which a quantity differs, given that both runs have the same rows."""
    x = a.array(keyword, iteration, tree)
    y = None if x is None else b.array(keyword, iteration, tree)
    if y is None:
        return ""
    rows = np.arange(len(x))
    if are_in_same_order(a, b):
        return _first_difference(x, y, (rows, rows))
    keys = _row_keys(a, b)
    if keys is None:
        return ""
    rows_in_b = np.empty_like(rows)
    rows_in_b[np.argsort(keys[0], kind="stable")] = np.argsort(keys[1], kind="stable")
    return _first_difference(x, y, (rows, rows_in_b))


def unshared_rows(a: RunView, b: RunView) -> str:
    """Say how many rows only one run has, and name the first."""
    keys = _row_keys(a, b)
    if keys is None:
        return ""
    parts = []
    for run, other, own, others in ((a, b, *keys), (b, a, *keys[::-1])):
        if len(rows := np.flatnonzero(~np.isin(own, others))):
            parts.append(
                f"{other.name} lacks {counted(len(rows), 'row')} of {run.name}, "
                f"first row {rows[0]}."
            )
    return " ".join(parts) or "They are the same rows, but some are repeated."


def _row_keys(a: RunView, b: RunView) -> tuple[Array, Array] | None:
    x = a.array("row_key")
    y = None if x is None else b.array("row_key")
    return None if y is None else (x, y)


def _matched_rows(a: RunView, b: RunView) -> tuple[Longs, Longs] | None:
    """Pair the rows of two inputs of one length, if it is clear which belong together."""
    rows, keys = np.arange(a.n_rows), _row_keys(a, b)
    if keys is None:
        return rows, rows
    only_a, only_b = (np.flatnonzero(~np.isin(*pair)) for pair in (keys, keys[::-1]))
    n_shared = len(rows) - len(only_a)
    if 2 * np.count_nonzero(keys[0] == keys[1]) >= n_shared:
        return rows, rows
    return (only_a, only_b) if len(only_a) == len(only_b) == 1 else None


def _column(matrix: Any, column: int) -> Array:
    if isinstance(matrix, np.ndarray):
        return matrix[:, column]
    values, cells = np.full(matrix.shape[0], np.nan, np.float32), matrix[:, [column]].tocoo()
    values[cells.row] = cells.data
    return values


def _category_names(codes: Array, names: Any) -> Array:
    return np.array([*map(repr, names), "missing"])[np.nan_to_num(codes, nan=-1).astype(np.intp)]


def _first_difference(x: Array, y: Array, rows: tuple[Longs, Longs]) -> str:
    if x.shape != y.shape:
        return ""
    x, y = x[rows[0]].reshape(len(rows[0]), -1), y[rows[1]].reshape(len(rows[1]), -1)
    differs = (x != y) & ((x == x) | (y == y))
    found = np.flatnonzero(differs.any(axis=1))
    if not len(found):
        return ""
    at = found[0]
    cell = at, differs[at].argmax()
    old, new = (exact(v) if v.dtype.kind == "f" else str(v) for v in (x[cell], y[cell]))
    row = f"row {rows[0][at]}"
    if rows[0][at] != rows[1][at]:
        row += f" (B's row {rows[1][at]})"
    values = f"{old} in A and {new} in B"
    if x.shape[1] > 1:
        values += f" for output {cell[1]}"
    fact = f"is drawn only in {'A' if x[cell] else 'B'}" if x.dtype == bool else f"has {values}"
    if len(found) == 1:
        return f"Only {row} differs: it {fact}."
    return f"{len(found):,} rows differ. The first, {row}, {fact}."
