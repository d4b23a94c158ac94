"""Typed access to a parsed model file. Each refusal names the field by its path."""

import reprlib
import struct
from collections.abc import Sequence
from functools import reduce
from itertools import groupby
from operator import iadd
from typing import Any

import numpy as np

from glassboost.data.blocks import offsets_of
from glassboost.foundation.arrays import Array, Floats, Longs
from glassboost.foundation.errors import GlassboostError
from glassboost.model.table import Lists, Table

_REQUIRED: Any = object()
_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "text"}
_INTEGERS = ("biu", "whole numbers")
_FLOATS = ("iuf", "numbers")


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

    def tables(self, key: str) -> list["TableFields"]:
        """Return a list of objects, as runs of those that have the same keys."""
        items, path = self.get(key, list), self.name(key)
        if items and isinstance(items[0], Table):
            return [TableFields(items[0], path)]
        if set(map(type, items)) - {dict}:
            self.children(key)  # This names the first that is no object.
        return TableFields.runs(items, [each.keys() for each in items], path)

    def texts(self, key: str) -> tuple[str, ...]:
        texts = self.get(key, list, [])
        if not all(isinstance(text, str) for text in texts):
            raise self.error(key, "must hold only text")
        return tuple(texts)

    def count(self, key: str, most: int, default: Any = _REQUIRED) -> int:
        """Read a whole number, which XGBoost writes as text."""
        value = self.get(key, default=default)
        if (count := _as_count(value, most)) < 0:
            fault = f"must be a whole number from 0 to {most}, not {reprlib.repr(value)}"
            raise self.error(key, fault)
        return count

    def integers(self, key: str, length: int | None = None, default: Any = _REQUIRED) -> Longs:
        return self._array(key, length, default, *_INTEGERS).astype(np.int64)

    def floats(self, key: str, length: int | None = None, default: Any = _REQUIRED) -> Floats:
        return _as_floats(self._array(key, length, default, *_FLOATS))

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


class TableFields:
    """Objects with the same keys, from place `first` on in the list at `path`.

    Each method reads a field of all of them at once. Where that fails, it reads them one by one
    as `Fields`, which names the fault.
    """

    def __init__(self, table: Table, path: str, first: int = 0) -> None:
        self.table, self.path, self.first = table, path, first

    @classmethod
    def runs(
        cls, objects: Sequence[Any], kinds: Sequence[Any], path: str, first: int = 0
    ) -> list["TableFields"]:
        lengths = [len(list(run)) for _, run in groupby(kinds)]
        starts = offsets_of(np.array(lengths, np.int64)).tolist()
        return [
            cls(Table.of(objects[start : start + length]), path, first + start)
            for start, length in zip(starts, lengths, strict=False)
        ]

    def split_by(self, kinds: list[Any]) -> list["TableFields"]:
        """Return the runs of objects whose `kinds` are equal."""
        return self.runs([row.values for row in self.rows()], kinds, self.path, self.first)

    def __len__(self) -> int:
        return self.table.n_rows

    def __contains__(self, key: str) -> bool:
        return key in self.table.columns

    def row(self, row: int) -> Fields:
        return Fields(self.table[row], f"{self.path}[{self.first + row}]")

    def rows(self) -> list[Fields]:
        return [self.row(row) for row in range(len(self))]

    def counts(self, key: str, most: int, default: Any = _REQUIRED, within: str = "") -> list[int]:
        """Read a whole number of each object, or of the object that it has under `within`."""
        holders = self.table.columns.get(within) if within else self.table
        if isinstance(holders, Table):
            values = holders.columns.get(key, [default] * len(self))
        elif isinstance(holders, list):
            values = [each.get(key, default) if type(each) is dict else None for each in holders]
        else:
            values = None
        if isinstance(values, list) and set(map(type, values)) <= {str, int}:
            counts = {value: _as_count(value, most) for value in set(values)}
            if min(counts.values()) >= 0:
                return [counts[value] for value in values]
        rows = [row.child(within) if within else row for row in self.rows()]
        return [row.count(key, most, default) for row in rows]

    def integers(self, key: str, lengths: Longs | None = None, optional: bool = False) -> Lists:
        lists = self._lists(key, lengths, optional, "q", *_INTEGERS)
        return Lists(lists.values.astype(np.int64, copy=False), lists.offsets)

    def floats(self, key: str, lengths: Longs | None = None) -> Lists:
        lists = self._lists(key, lengths, False, "d", *_FLOATS)
        return Lists(_as_floats(lists.values), lists.offsets)

    def _lists(
        self, key: str, lengths: Longs | None, optional: bool, code: str, kinds: str, what: str
    ) -> Lists:
        if optional and key not in self:
            return Lists(np.empty(0, code), np.zeros(len(self) + 1, np.int64))
        column = self.table.columns.get(key)
        lists = _joined(column, code) if isinstance(column, list) else column
        if (
            isinstance(lists, Lists)
            and lists.values.dtype.kind in kinds
            and (lengths is None or (lists.lengths == lengths).all())
        ):
            return lists
        wanted = [None] * len(self) if lengths is None else lengths.tolist()
        with np.errstate(invalid="ignore"):
            arrays = [
                row._array(key, length, _REQUIRED, kinds, what).astype(code)
                for row, length in zip(self.rows(), wanted, strict=True)
            ]
        return Lists(np.concatenate(arrays), offsets_of(np.array([len(each) for each in arrays])))


def _joined(lists: list[Any], code: str) -> Lists | None:
    """Return None unless all are lists of numbers that fit the `struct` type `code`."""
    if set(map(type, lists)) != {list}:
        return None
    if code == "d" and any(each and type(each[0]) is bool for each in lists):
        return None
    offsets = offsets_of(np.array([*map(len, lists)]))
    numbers: list[Any] = reduce(iadd, lists, [])
    try:  # Unlike NumPy, `struct` takes no text for a number and no fraction for a whole one.
        data = struct.Struct(f"{len(numbers)}{code}").pack(*numbers)
    except (struct.error, OverflowError):
        return None
    return Lists(np.frombuffer(data, code), offsets)


def _as_count(value: Any, most: int) -> int:
    """Return -1 for all but a whole number from 0 to `most`."""
    text = str(value) if isinstance(value, (str, int, np.integer)) else ""
    return count if text.isdecimal() and len(text) < 20 and (count := int(text)) <= most else -1


def _as_floats(numbers: Array) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        return numbers.astype(np.float32)
