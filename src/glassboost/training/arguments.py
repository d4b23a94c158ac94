"""Checks on the arguments that `Booster`, `train` and `cv` share."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.errors import GlassboostError

Evals = list[tuple[DMatrix, str]]


class WrongTypeError(GlassboostError, TypeError):
    """Raised where XGBoost raises a `TypeError`, so that a handler for either one works."""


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
