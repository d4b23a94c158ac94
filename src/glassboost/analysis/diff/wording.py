"""Numbers and lists as they read in an explanation."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def number(value: Any, digits: int = 4) -> str:
    """Show a number, or the first few of a vector."""
    if np.ndim(value):
        shown = [number(item, digits) for item in value[:6]] + ["..."] * (len(value) > 6)
        return shown[0] if len(shown) == 1 else f"[{', '.join(shown)}]"
    if value != value:
        return "missing"
    if abs(value) < 1e9:  # Every whole digit is easier to read than an exponent.
        digits = max(digits, len(f"{abs(value):.0f}"))
    return f"{value + 0.0:.{digits}g}"


def apart(a: Any, b: Any) -> tuple[str, str]:
    """Show two values with as many digits as it takes to tell them apart."""
    for digits in range(4, 18):
        if number(a, digits) != number(b, digits):
            return number(a, digits), number(b, digits)
    return number(a), number(b)


def in_each(a: Any, b: Any) -> str:
    return "{} in A and {} in B".format(*apart(a, b))


def joined(items: Sequence[str], limit: int = 6) -> str:
    shown = list(items[:limit])
    if len(items) > limit:
        shown.append(f"{len(items) - limit:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."
