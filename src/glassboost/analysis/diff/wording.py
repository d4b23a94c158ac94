"""Phrases that many of a diff's explanations share."""

from collections.abc import Sequence
from typing import Any

from glassboost.analysis.text import apart
from glassboost.foundation.errors import listing


def in_each(a: Any, b: Any) -> str:
    return "{} in A and {} in B".format(*apart(a, b))


def joined(names: Sequence[str], limit: int = 6) -> str:
    return listing(names, limit, quote=str, last=" and ")


def paragraph(*sentences: str) -> str:
    """Join the sentences that are not empty."""
    return " ".join(filter(None, sentences))
