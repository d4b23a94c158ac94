"""A reader of FlatBuffers tables that checks every offset.

The `flatbuffers` package for Python checks none, and needs classes generated from the schema.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from glassboost.foundation.arrays import Array


class Table:
    """A field is known by its place in the table's schema. A bad offset raises a ValueError."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        """pointer : where the offset of the table is. The root's is at 0."""
        self._data = data
        self._start = self._follow(pointer)
        layout = self._start - int(self._read(self._start, "<i4")[0])
        n_fields = int(self._read(layout, "<u2")[0]) // 2 - 2
        self._offsets: list[int] = self._read(layout + 4, "<u2", n_fields).tolist()

    def scalar(self, field: int, dtype: DTypeLike, default: Any) -> Any:
        place = self._place(field)
        return default if place is None else self._read(place, dtype)[0].item()

    def vector(self, field: int, dtype: DTypeLike) -> Array:
        start, length = self._span(field)
        return self._read(start, dtype, length)

    def text(self, field: int) -> str:
        return self.vector(field, "u1").tobytes().decode()

    def table(self, field: int) -> "Table":
        place = self._place(field)
        if place is None:
            raise ValueError("a required table is absent")
        return Table(self._data, place)

    def tables(self, field: int) -> list["Table"]:
        start, length = self._span(field)[0], len(self.vector(field, "<u4"))
        return [Table(self._data, start + 4 * index) for index in range(length)]

    def _place(self, field: int) -> int | None:
        offset = self._offsets[field] if field < len(self._offsets) else 0
        return self._start + offset if offset else None

    def _span(self, field: int) -> tuple[int, int]:
        """Return where a vector's items start, and how many there are."""
        place = self._place(field)
        if place is None:
            return 0, 0
        start = self._follow(place)
        return start + 4, int(self._read(start, "<u4")[0])

    def _follow(self, pointer: int) -> int:
        return pointer + int(self._read(pointer, "<u4")[0])

    def _read(self, start: int, dtype: DTypeLike, count: int = 1) -> Array:
        if min(start, count) < 0 or start + count * np.dtype(dtype).itemsize > len(self._data):
            raise ValueError("an offset points outside the file")
        return np.frombuffer(self._data, dtype, count, start)
