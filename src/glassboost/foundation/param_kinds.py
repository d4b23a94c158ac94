"""The kinds of value that a parameter can have: how each is read, and how it is described."""

import ast
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Kind:
    """`read` returns the parsed value, or raises whatever is natural; `wanted` tells the user."""

    wanted: str
    read: Callable[[Any], Any]
    words: Sequence[str] = ()


def _provided(value: Any, holds: bool) -> Any:
    if not holds:
        raise ValueError(value)
    return value


def real(wanted: str, allows: Callable[[float], bool]) -> Kind:
    def read(value: Any) -> float:
        number = float(value)
        return _provided(number, abs(number) <= _LARGEST_FLOAT32 and allows(number))

    return Kind(wanted, read)


def _to_int(value: Any) -> int:
    """Search libraries hand out whole numbers as floats, such as a depth of 6.0."""
    if isinstance(value, Integral) or (isinstance(value, str) and value.lstrip("-").isdigit()):
        return int(value)
    return _provided(int(float(value)), float(value).is_integer())


def whole(low: int, high: int = 2**31 - 1) -> Kind:
    def read(value: Any) -> int:
        return _provided(_to_int(value), low <= _to_int(value) <= high)

    return Kind(f"a whole number from {low} to {high}", read)


def choice(*words: str) -> Kind:
    wanted = " or ".join(map(repr, words))
    return Kind(wanted, lambda value: _provided(value, value in words), words)


def sequence_of(*words: str) -> Kind:
    def read(value: Any) -> tuple[str, ...]:
        names = tuple(value.split(",") if isinstance(value, str) else value)
        return _provided(names, set(names) <= set(words))

    return Kind(f"one or more of {', '.join(map(repr, words))}, with commas between", read, words)


def _read_flag(value: Any) -> bool:
    return bool(("0", "1", "false", "true").index(str(value).lower()) % 2)


def _literal(value: Any) -> Any:
    """XGBoost's lists also come as text: "(1,-1)" or "[[0, 1], [2]]"."""
    return ast.literal_eval(value.strip() or "()") if isinstance(value, str) else value


def items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def one_or_more(kind: Kind) -> Kind:
    def read(value: Any) -> tuple[Any, ...]:
        numbers = tuple(map(kind.read, items(_literal(value))))
        return _provided(numbers, len(numbers) > 0)

    return Kind(f"{kind.wanted}, or a list of such", read)


def read_name(value: Any) -> str:
    return _provided(value, isinstance(value, str))


def read_release(value: Any) -> str:
    return _provided(str(value), bool(re.fullmatch(r"3\.[2-5]", str(value))))


def read_device(value: Any) -> str:
    pattern = r"cpu|(cuda|opencl|gpu|sycl(:cpu|:gpu)?)(:[0-9]{1,9})?"
    return _provided(value, bool(re.fullmatch(pattern, value)))


def _read_column(column: Any) -> str | int:
    return column if isinstance(column, str) else _to_int(column)


def read_monotone(value: Any) -> tuple[int, ...] | dict[str | int, int]:
    value, read_direction = _literal(value), whole(-1, 1).read
    if hasattr(value, "items"):
        return {_read_column(column): read_direction(way) for column, way in value.items()}
    return tuple(map(read_direction, items(value)))


def read_interactions(value: Any) -> tuple[tuple[str | int, ...], ...]:
    groups = [_provided(group, not isinstance(group, str)) for group in _literal(value)]
    return tuple(tuple(map(_read_column, group)) for group in groups)


_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
FLAG = Kind("true or false", _read_flag)
FINITE = real("a finite number", lambda x: True)
AT_LEAST_ZERO = real("a finite number, 0 or more", lambda x: x >= 0)
POSITIVE = real("a finite number above 0", lambda x: x > 0)
SHARE = real("above 0 and at most 1", lambda x: 0 < x <= 1)
ZERO_TO_ONE = real("from 0 to 1", lambda x: 0 <= x <= 1)
