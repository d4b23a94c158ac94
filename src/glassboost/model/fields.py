"""Typed access to a parsed model file. Each refusal names the field by its path."""

import reprlib
from typing import Any

import numpy as np

from glassboost.foundation.arrays import Array, Floats, Longs
from glassboost.foundation.errors import GlassboostError

_REQUIRED: Any = object()
_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "text"}


class Fields:
    """One object of the document."""

    def __init__(self, values: Any, path: str = "") -> None:
        if not isinstance(values, dict):
            raise GlassboostError(f"{path or 'the document'} must be an object")
        self.values: dict[str, Any] = values
        self.path = path

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def name(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    def error(self, key: str, fault: str) -> GlassboostError:
        return GlassboostError(f"{self.name(key)} {fault}")

    def get(self, key: str, kind: type = object, default: Any = _REQUIRED) -> Any:
        value = self.values.get(key, default)
        if value is _REQUIRED:
            raise self.error(key, "is missing")
        if not isinstance(value, kind):
            raise self.error(key, f"must be {_KINDS[kind]}, not {reprlib.repr(value)}")
        return value

    def child(self, key: str, default: Any = _REQUIRED) -> "Fields":
        return Fields(self.get(key, dict, default), self.name(key))

    def children(self, key: str, default: Any = _REQUIRED) -> list["Fields"]:
        items = self.get(key, list, default)
        return [Fields(item, f"{self.name(key)}[{index}]") for index, item in enumerate(items)]

    def texts(self, key: str) -> tuple[str, ...]:
        texts = self.get(key, list, [])
        if not all(isinstance(text, str) for text in texts):
            raise self.error(key, "must hold only text")
        return tuple(texts)

    def count(self, key: str, most: int, default: Any = _REQUIRED) -> int:
        """Read a whole number, which XGBoost writes as text."""
        value = self.get(key, default=default)
        text = str(value) if isinstance(value, str | int | np.integer) else ""
        if not (text.isdecimal() and len(text) < 20 and int(text) <= most):
            fault = f"must be a whole number from 0 to {most}, not {reprlib.repr(value)}"
            raise self.error(key, fault)
        return int(text)

    def integers(self, key: str, length: int | None = None, default: Any = _REQUIRED) -> Longs:
        return self._array(key, length, default, "biu", "whole numbers").astype(np.int64)

    def floats(self, key: str, length: int | None = None, default: Any = _REQUIRED) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return self._array(key, length, default, "iuf", "numbers").astype(np.float32)

    def _array(self, key: str, length: int | None, default: Any, kinds: str, what: str) -> Array:
        value = self.get(key, default=default)
        # Checked before NumPy sees it: one long string would set the width of every cell.
        if isinstance(value, list) and set(map(type, value)) <= {int, float, bool}:
            value = np.array(value)
        elif isinstance(value, list):
            raise self.error(key, f"must be a list of {what}")
        if not isinstance(value, np.ndarray) or (len(value) and value.dtype.kind not in kinds):
            raise self.error(key, f"must be a list of {what}")
        if length is not None and len(value) != length:
            raise self.error(key, f"has {len(value)} entries, but should have {length}")
        return value
