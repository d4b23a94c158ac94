"""How numbers, splits, reasons and tables read."""

import decimal
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from rich.cells import cell_len

REASONS = {
    "max_depth": "it is as deep as a tree may go",
    "max_leaves": "the tree already had all its leaves",
    "gamma": "the best split gains less than gamma",
    "min_child_weight": "every split that gains leaves one side too light",
    "no_gain": "no split lowers the loss",
    "constraint": "a monotone or interaction constraint forbids every split that gains",
    "no_candidate": "no feature on offer tells its rows apart",
}
# The reasons that name a parameter, whose value `admitted_at` is.
PARAMETERS = ("max_depth", "max_leaves", "gamma", "min_child_weight")

_MOST_LISTED = 8
_FOUR_DIGITS_DOWN = decimal.Context(prec=4, rounding=decimal.ROUND_FLOOR)


def number(value: Any, form: str = ".5g") -> str:
    """Write a number, or the first few of a vector."""
    if isinstance(value, float):
        text = format(value, form)
        # Every whole digit reads more easily than an exponent.
        return format(value, f"{form[:-3]}.0f") if "e+" in text and abs(value) < 1e9 else text
    texts = [number(float(each), form) for each in np.ravel(value).tolist()]
    return texts[0] if len(texts) == 1 else f"[{listed(texts)}]"


def amount(value: Any, form: str = ".5g") -> str:
    """Write a node's sum, gain or value, which a private trace may withhold."""
    return "unknown" if np.isnan(value).all() else number(value, form)


def admitting_value(reason: str, admitted_at: float) -> float | None:
    """Return a short value of the parameter `reason` that still admits the refused split."""
    if reason not in PARAMETERS or not np.isfinite(admitted_at):
        return None
    if reason in ("max_depth", "max_leaves"):
        return int(admitted_at)
    return float(_FOUR_DIGITS_DOWN.create_decimal(float(admitted_at)))


def listed(items: Sequence[Any], room: int = 120) -> str:
    """Join the first few items: at least one, and then as many as fit in `room` letters."""
    texts = [str(item) for item in items[:_MOST_LISTED]]
    while len(texts) > 1 and len(", ".join(texts)) > room:
        texts.pop()
    n_more = len(items) - len(texts)
    return ", ".join(texts) + (f" and {n_more:,} more" if n_more else "")


def tree_title(iteration: int, tree: int, class_name: str | None) -> str:
    return f"Round {iteration}, tree {tree}" + (f" (class {class_name})" if class_name else "")


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], alignment: str) -> list[str]:
    """Return indented lines. `alignment` has a "<" or a ">" for each column."""
    lines = [[str(cell).replace("\n", r"\n") for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def padded(cell: str, width: int, side: str) -> str:
        gap = " " * (width - cell_len(cell))
        return cell + gap if side == "<" else gap + cell

    return [f"  {'  '.join(map(padded, line, widths, alignment))}".rstrip() for line in lines]


def paragraphs(*parts: Iterable[str], notes: Iterable[str] = ()) -> str:
    blocks = ("\n".join(lines) for lines in (*parts, (f"Note: {note}" for note in notes)))
    return "\n\n".join(filter(None, blocks))
