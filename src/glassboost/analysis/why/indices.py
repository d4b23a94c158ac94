"""Checks the number of a round, tree, node, column or row that a user asks about."""

from numbers import Integral
from typing import Any

from glassboost.foundation.errors import GlassboostError


def checked_index(index: Any, allowed: range, noun: str, owner: str) -> int:
    """`noun` and `owner` are for the message, as in "Round 3 has no tree 7"."""
    if isinstance(index, Integral) and int(index) in allowed:
        return int(index)
    if len(allowed) > 1:
        known = f"its {noun}s are {allowed[0]} to {allowed[-1]}"
    else:
        known = f"its only {noun} is {allowed[0]}" if allowed else "it has none"
    raise GlassboostError(f"{owner} has no {noun} {index!r}: {known}.")
