"""Checks on the arguments that `Booster`, `train` and `cv` share."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.errors import GlassboostError, WrongTypeError

Evals = list[tuple[DMatrix, str]]


def require_matrix(data: object, argument: str) -> None:
    if not isinstance(data, DMatrix):
        given = f"{type(data).__module__}.{type(data).__name__}"
        raise WrongTypeError(f"`{argument}` must be a glassboost.DMatrix, not a {given}.")


def require_count(value: Any, argument: str, least: int = 0) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise GlassboostError(f"`{argument}` must be a whole number from {least}, not {value!r}.")
    return int(value)


def require_function(value: object, argument: str) -> None:
    if value is not None and not callable(value):
        raise WrongTypeError(
            f"`{argument}` must be a function, not {value!r}. Built-in objectives and metrics are "
            "chosen by the parameters `objective` and `eval_metric`."
        )


def checked_evals(evals: Iterable[Any] | None) -> Evals:
    checked: Evals = []
    for entry in evals or ():
        if not (isinstance(entry, tuple | list) and len(entry) == 2 and isinstance(entry[1], str)):
            raise WrongTypeError("`evals` must be a list of (DMatrix, name) pairs.")
        matrix, name = entry
        require_matrix(matrix, f"evals[{len(checked)}][0]")
        if any(name == other for _, other in checked):
            raise GlassboostError(f"Two evaluation sets are named {name!r}.")
        checked.append((matrix, name))
    return checked


def sliced_rounds(index: Any, n_rounds: int) -> range:
    """Return the rounds that `booster[index]` keeps."""
    if isinstance(index, Integral):
        index = slice(int(index), int(index) + 1)
    elif index is Ellipsis:
        index = slice(None)
    elif not isinstance(index, slice):
        raise WrongTypeError(f"Index a booster with a round or a slice, not {index!r}.")
    given = zip((index.start, index.stop, index.step), (0, n_rounds, 1), strict=True)
    start, stop, step = (default if end in (None, ...) else end for end, default in given)
    if not all(isinstance(end, Integral) for end in (start, stop, step)):
        raise WrongTypeError(f"A slice of a booster takes whole numbers, unlike {index}.")
    if stop > n_rounds or start > n_rounds:
        raise IndexError(f"Rounds {start} to {stop} are out of range: there are {n_rounds}.")
    if not 0 <= start <= stop or step < 1:
        raise GlassboostError(
            f"Invalid {index} of a booster: it must run forwards, from a round >= 0 and in steps "
            ">= 1."
        )
    if start == stop:
        raise GlassboostError(f"Empty slice: {index} of a booster holds no round.")
    return range(start, stop, step)
