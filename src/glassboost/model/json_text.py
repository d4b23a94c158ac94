"""JSON as XGBoost reads it: raw UTF-8, sorted keys, and a point or an exponent in every float."""

import json
import re
from typing import Any

import numpy as np

from glassboost.foundation.arrays import Array

_ESCAPE = re.compile(r"\\.")
_ESCAPES_THAT_XGBOOST_REFUSES = {r"\b": r"\u0008", r"\f": r"\u000c"}
_quote = json.JSONEncoder(ensure_ascii=False).encode


def encode(document: Any) -> bytes:
    """Write dicts, lists, strings, Python's numbers and flat NumPy arrays."""
    return _text(document).encode()


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"[{_numbers(value)}]"
    if isinstance(value, dict):
        return "{" + ",".join([f"{_text(key)}:{_text(value[key])}" for key in sorted(value)]) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_text, value)) + "]"
    text = _quote(value)
    if "\\" in text:
        return _ESCAPE.sub(lambda m: _ESCAPES_THAT_XGBOOST_REFUSES.get(m[0], m[0]), text)
    return text


def _numbers(array: Array) -> str:
    if array.dtype.kind != "f":
        return ("%d," * len(array))[:-1] % tuple(array.tolist())
    # Nine digits name every float32, and are the most that XGBoost parses exactly.
    text = ("{:.9}," * len(array))[:-1].format(*array.tolist())
    return text.replace("inf", "Infinity").replace("nan", "NaN") if "n" in text else text
