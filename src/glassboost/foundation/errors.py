"""The one error and the one warning that users catch and filter, and parts of their messages."""

import difflib
import inspect
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

_PACKAGE = str(Path(__file__).parents[1])
# `warnings` and `logging` pass over a frame whose file name has "importlib" and "_bootstrap" in it.
SKIPPED_FILE = "<glassboost run, skipped like importlib._bootstrap>"
_diversion: ContextVar[list[tuple[str, str]] | None] = ContextVar("diversion", default=None)


class GlassboostError(ValueError):
    """Bad input, or a request that glassboost refuses. The message names the cause."""


class WrongTypeError(GlassboostError, TypeError):
    """Raised where XGBoost raises a `TypeError`, so that a handler for either one works."""


class NotConvertibleError(GlassboostError):
    """A sound model that has a part which glassboost's models cannot hold.

    cause : that part, as a noun, such as "linear trees (`linear_tree`)"
    """

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return (
            f"This model cannot be converted or replayed, because it has {self.cause}. "
            "The doctor can still check it from its predictions."
        )


class GlassboostWarning(UserWarning):
    """Input that is valid but probably a mistake. `code` names the kind of fault."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


def warn(code: str, message: str) -> None:
    """Issue a `GlassboostWarning` that points at the user's line, not at ours."""
    if (diverted := _diversion.get()) is not None:
        diverted.append((code, message))
        return
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith((_PACKAGE, SKIPPED_FILE)):
        level, frame = level + (frame.f_code.co_filename != SKIPPED_FILE), frame.f_back
    warnings.warn(GlassboostWarning(f"{message} [{code}]", code), stacklevel=level)


@contextmanager
def diverted_warnings(into: list[tuple[str, str]]) -> Iterator[None]:
    """Collect this thread's warnings as (code, message), in place of issuing them."""
    token = _diversion.set(into)
    try:
        yield
    finally:
        _diversion.reset(token)


def did_you_mean(word: object, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the nearest known word, or "" if none is near."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def printable(text: str) -> str:
    """Escape control characters, so that a name from a file cannot control the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listing(
    items: Sequence[Any], limit: int = 8, quote: Callable[[Any], str] = repr, last: str = ", "
) -> str:
    """Write at most `limit` items: "'a', 'b' and 3 more".

    last : what stands before the last item of a list that is shown in full, such as " and "
    """
    texts = [quote(item) for item in items[:limit]]
    if len(items) > limit:
        return f"{', '.join(texts)} and {len(items) - limit:,} more"
    return last.join([", ".join(texts[:-1]), texts[-1]]) if len(texts) > 1 else "".join(texts)
