"""JSON as XGBoost reads it: raw UTF-8, sorted keys, and a point or an exponent in every float."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import orjson

from glassboost.foundation.arrays import Array, Floats
from glassboost.model.table import Lists, Table, interleave

_ESCAPE = re.compile(r"\\.")
_ESCAPES_THAT_XGBOOST_REFUSES = {r"\b": r"\u0008", r"\f": r"\u000c"}
_POWERS_OF_TEN = np.array([10**exponent for exponent in range(14)], np.float64)
_quote = json.JSONEncoder(ensure_ascii=False).encode


def encode(document: Any) -> bytes:
    """Write dicts, lists, tables, strings, Python's numbers and flat NumPy arrays."""
    parts: list[bytes] = []
    _encode(document, parts)
    return b"".join(parts)


def _encode(value: Any, parts: list[bytes]) -> None:
    if isinstance(value, np.ndarray):
        parts.append(_numbers(value))
    elif isinstance(value, dict):
        parts.append(b"{")
        for place, key in enumerate(sorted(value)):
            parts += (b"," if place else b"", _scalar(key), b":")
            _encode(value[key], parts)
        parts.append(b"}")
    elif isinstance(value, list) and set(map(type, value)) == {int}:
        parts.append(orjson.dumps(value))
    elif isinstance(value, list):
        parts.append(b"[")
        for place, item in enumerate(value):
            parts.append(b"," if place else b"")
            _encode(item, parts)
        parts.append(b"]")
    elif isinstance(value, Table):
        parts += interleave([*_pieces(value), b","], value.n_rows)[:-1]
    else:
        parts.append(_scalar(value))


def _pieces(column: Table | Lists | list[Any]) -> Iterator[bytes | list[bytes]]:
    if isinstance(column, Table):
        for place, key in enumerate(sorted(column.columns)):
            yield (b"," if place else b"{") + _scalar(key) + b":"
            yield from _pieces(column.columns[key])
        yield b"}"
    elif isinstance(column, Lists):
        text = _numbers(column.values)
        commas = np.flatnonzero(np.frombuffer(text, np.uint8) == ord(","))
        bounds = np.concatenate([[0], commas, [len(text) - 1]])[column.offsets].tolist()
        yield from (b"[", [text[before + 1 : stop] for before, stop in pairwise(bounds)], b"]")
    else:
        texts = {value: _scalar(value) for value in set(column)}
        yield [texts[value] for value in column]


def _scalar(value: str | float) -> bytes:
    if type(value) is int:
        return b"%d" % value
    text = _quote(value)
    if "\\" in text:
        text = _ESCAPE.sub(lambda m: _ESCAPES_THAT_XGBOOST_REFUSES.get(m[0], m[0]), text)
    return text.encode()


def _numbers(array: Array) -> bytes:
    if array.dtype.kind == "f":
        return _floats(array)
    return orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY)


def _floats(array: Floats) -> bytes:
    """Write "{:.9}" of each: nine digits name every float32, and XGBoost parses no more exactly.

    Where that form has no exponent, a float32 times the power of ten below is exact in float64.
    So it is rounded exactly, and orjson's shortest text of the result is those nine digits.
    """
    with np.errstate(invalid="ignore"):
        values = array.astype(np.float64)
    sizes = np.abs(values)
    is_plain = (sizes >= 1e-4) & (sizes < 1e8)
    exponents = np.floor(np.log10(np.where(is_plain, sizes, 1))).astype(np.intp)
    scales = _POWERS_OF_TEN[8 - exponents]
    rounded = np.rint(values * scales) / scales
    others = np.flatnonzero(~is_plain & (sizes != 0))
    rounded[others] = np.nan  # Which orjson writes as "null".
    text = orjson.dumps(rounded, option=orjson.OPT_SERIALIZE_NUMPY)
    if not len(others):
        return text
    distinct, places = np.unique(values[others], return_inverse=True)
    spelled = ("{:.9}," * len(distinct)).format(*distinct.tolist())
    words = spelled.replace("inf", "Infinity").replace("nan", "NaN").encode().split(b",")
    return text.replace(b"null", b"%b") % tuple([words[place] for place in places.tolist()])
