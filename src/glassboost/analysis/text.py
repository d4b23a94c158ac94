"""How numbers, splits, stop reasons and tables are written, in every analysis."""

import decimal
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from rich.cells import cell_len

from glassboost.data.cuts import NO_LIMIT
from glassboost.data.schema import Schema
from glassboost.foundation.errors import listing

# Why a node was not split. Each text completes "The node is a leaf because ...".
GUESSED_CUT = "at a cut that the trainer may never have had"

STOP_REASONS = {
    "max_depth": "the node is at the depth limit",
    "max_leaves": "the tree already has the most leaves allowed",
    "gamma": "the gain is less than gamma",
    "min_child_weight": "a child's hessian sum would be too small",
    "min_data_in_leaf": "a child would have too few rows",
    "skipped": "the trainer skips a feature that had no allowed split in a node above",
    "no_gain": "no split lowers the loss",
    "constraint": "a monotone or interaction constraint forbids the split",
    "no_candidate": "there is no value to split on",
    "kept": "it was a leaf before the updaters ran, and they add no split",
}

_MOST_CATEGORIES = 5
_FOUR_DIGITS_DOWN = decimal.Context(prec=4, rounding=decimal.ROUND_FLOOR)


def number(value: Any, digits: int = 4, signed: bool = False) -> str:
    """Write a number, or the start of a vector, with `digits` significant digits."""
    if np.ndim(value):
        texts = [number(item, digits, signed) for item in np.ravel(value)]
        return texts[0] if len(texts) == 1 else f"[{listing(texts, quote=str)}]"
    if np.isnan(value):
        return "missing"
    if abs(value) < 1e9:  # "123457" is easier to read than "1.235e+05".
        digits = max(digits, len(f"{abs(value):.0f}"))
    return f"{value + 0.0:{'+' if signed else ''}.{digits}g}"  # Adding 0.0 turns -0 into 0.


def amount(value: Any, digits: int = 5, signed: bool = False) -> str:
    """Write a sum, gain or loss. NaN means that the trace does not have it."""
    return "unknown" if np.isnan(value).all() else number(value, digits, signed)


def exact(value: float) -> str:
    """Write a float32 with the fewest digits that identify it."""
    return "missing" if np.isnan(value) else str(np.float32(value)).removesuffix(".0")


def apart(a: Any, b: Any) -> tuple[str, str]:
    """Write two values with enough digits to show that they differ."""
    for digits in range(4, 18):
        if number(a, digits) != number(b, digits):
            return number(a, digits), number(b, digits)
    return number(a), number(b)


def admitting_value(stop_reason: str, admitted_at: float) -> float | None:
    """Round a leaf's `admitted_at` so that it still admits the split.

    Returns None if `stop_reason` is not the name of a parameter.
    """
    if not np.isfinite(admitted_at):
        return None
    if stop_reason in ("max_depth", "max_leaves"):
        return int(admitted_at)
    if stop_reason in ("gamma", "min_child_weight"):
        return float(_FOUR_DIGITS_DOWN.create_decimal(float(admitted_at)))
    return None


def splits_on_missing(threshold: float | None) -> bool:
    """Whether a split sends all present values one way, and missing values the other."""
    return threshold is not None and bool(abs(threshold) >= NO_LIMIT)


def split_test(
    threshold: float | None,
    categories: Sequence[str | int],
    left: bool,
    *,
    is_rank: bool = False,
    or_missing: bool = False,
) -> str:
    """Write what holds for a feature in one child: "< 41.5", "in {a, b}" or "is missing".

    categories : those that go right. Empty for a numeric split.
    is_rank : `threshold` is the number of a cut, as in a private trace
    or_missing : the child also gets rows whose value is missing
    """
    if len(categories) or threshold is None:
        names = listing(categories, _MOST_CATEGORIES, quote=str)
        test = f"{'not in' if left else 'in'} {{{names}}}"
    elif splits_on_missing(threshold):
        return "is not missing" if left == (threshold > 0) else "is missing"
    else:
        test = f"{'<' if left else '>='} {'cut ' if is_rank else ''}{exact(threshold)}"
    return f"{test} or missing" if or_missing else test


def category_name(schema: Schema, column: int, code: int) -> str:
    names = schema.categories.get(column, ())
    return str(names[code] if code < len(names) else code)


def tree_title(iteration: int, tree: int, class_name: str | None) -> str:
    return f"Round {iteration}, tree {tree}" + (f" (class {class_name})" if class_name else "")


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], alignment: str) -> list[str]:
    """Return indented lines, or none if there are no rows.

    alignment : "<" or ">" for each column
    """
    lines = [[str(cell).replace("\n", r"\n") for cell in row] for row in (header, *rows)]
    if len(lines) == 1:
        return []
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def padded(cell: str, width: int, side: str) -> str:
        gap = " " * (width - cell_len(cell))
        return cell + gap if side == "<" else gap + cell

    return [f"  {'  '.join(map(padded, line, widths, alignment))}".rstrip() for line in lines]


def paragraphs(*parts: Iterable[str], notes: Iterable[str] = ()) -> str:
    """Join each part's lines, with a blank line between the parts that have any."""
    blocks = ("\n".join(lines) for lines in (*parts, (f"Note: {note}" for note in notes)))
    return "\n\n".join(filter(None, blocks))
