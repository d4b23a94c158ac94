"""Universal Binary JSON. Reads any form of it, and writes the one form that XGBoost reads.

Typed arrays of numbers are NumPy arrays on both sides.
"""

import re
import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from glassboost.data.blocks import offsets_of
from glassboost.foundation.arrays import Array, Longs
from glassboost.foundation.errors import GlassboostError
from glassboost.model.table import Lists, Table, interleave

_FORMATS = {"i": ">b", "U": ">B", "I": ">h", "l": ">i", "L": ">q", "d": ">f", "D": ">d"}
_NUMBERS = {ord(marker): struct.Struct(format_) for marker, format_ in _FORMATS.items()}
_MARKERS = {np.dtype(format_[1]): marker.encode() for marker, format_ in _FORMATS.items()}
_CONSTANTS = {ord("Z"): None, ord("T"): True, ord("F"): False}
_INTEGERS = b"iUIlL"
_SIGNED = [(2 ** (8 * _NUMBERS[m].size - 1), bytes([m]), _NUMBERS[m].pack) for m in b"iIl"]
_MAX_DEPTH = 32  # A model nests 8 deep.


def looks_like_ubjson(data: bytes) -> bool:
    """An object starts with "{" in JSON too, but no length or container marker follows there."""
    return len(data) > 1 and data[0] == ord("{") and data[1] in _INTEGERS + b"$#"


def encode(document: Any) -> bytes:
    parts: list[bytes] = []
    _encode(document, parts)
    return b"".join(parts)


def _length(count: int) -> bytes:
    return b"L" + count.to_bytes(8, "big")


def _text(value: str) -> bytes:
    return _length(len(text := value.encode())) + text


def _array_head(array: Array) -> bytes:
    return b"[$" + _MARKERS[array.dtype] + b"#L"


def _big_endian(array: Array) -> bytes:
    return array.astype(array.dtype.newbyteorder(">")).tobytes()


def _encode(value: Any, parts: list[bytes]) -> None:
    if isinstance(value, str | int | float):
        parts.append(_scalar(value))
    elif isinstance(value, np.ndarray):
        parts += (_array_head(value), value.size.to_bytes(8, "big"), _big_endian(value))
    elif isinstance(value, dict):
        parts.append(b"{")
        for key in sorted(value):
            parts.append(_text(key))
            _encode(value[key], parts)
        parts.append(b"}")
    elif isinstance(value, list):
        if set(map(type, value)) == {int}:
            parts += (b"[#", _length(len(value)), *_scalars(value))
            return
        parts += (b"[#", _length(sum([getattr(item, "n_rows", 1) for item in value])))
        for item in value:
            _encode(item, parts)
    else:
        parts += interleave([*_pieces(value, b"")], value.n_rows)


def _pieces(column: Table | Lists | list[Any], before: bytes) -> Iterator[bytes | list[bytes]]:
    """`before` leads the first piece."""
    if isinstance(column, Table):
        yield before + b"{"
        for key in sorted(column.columns):
            yield from _pieces(column.columns[key], _text(key))
        yield b"}"
    elif isinstance(column, Lists):
        data, bounds = _big_endian(column.values), column.offsets * column.values.itemsize
        yield before + _array_head(column.values)
        yield column.lengths.astype(">i8").view("V8").tolist()
        yield [data[start:stop] for start, stop in pairwise(bounds.tolist())]
    else:
        yield from (before, _scalars(column))


def _scalars(values: list[Any]) -> list[bytes]:
    encoded = {value: _scalar(value) for value in set(values)}
    return [encoded[value] for value in values]


def _scalar(value: str | float) -> bytes:
    if isinstance(value, str):
        return b"S" + _text(value)
    if isinstance(value, float):
        return b"d" + struct.pack(">f", value)
    for limit, marker, pack in _SIGNED:
        if -limit < value < limit:
            return marker + pack(value)
    return b"L" + struct.pack(">q", value)


def decode(data: bytes) -> Any:
    """A list of "trees" that are all in XGBoost's own form comes as a list of one `Table`."""
    decoder = _Decoder(data)
    try:
        document = decoder.value(None, depth=0)
    except (IndexError, struct.error):
        raise decoder.error("the file is cut off") from None
    if decoder.offset < len(data):
        raise decoder.error("more follows the end of the document")
    return document


class _Decoder:
    """A read beyond the end raises `IndexError` or `struct.error`."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.offset = 0

    def error(self, cause: str) -> GlassboostError:
        return GlassboostError(f"bad UBJSON at byte {self.offset} of {len(self.data)}: {cause}")

    def take(self, n_bytes: int) -> int:
        """Move past `n_bytes`, and return where they start."""
        start = self.offset
        if n_bytes > len(self.data) - start:
            raise self.error("the file is cut off")
        self.offset += n_bytes
        return start

    def marker(self) -> int:
        marker = self.data[self.offset]
        self.offset += 1
        return marker

    def skip(self, marker: bytes) -> bool:
        found = self.data.startswith(marker, self.offset)
        self.offset += found
        return found

    def number(self, marker: int) -> Any:
        layout = _NUMBERS[marker]
        (number,) = layout.unpack_from(self.data, self.offset)
        self.offset += layout.size
        return number

    def length(self) -> int:
        if (marker := self.marker()) not in _INTEGERS:
            raise self.error(f"expected a length, found {bytes([marker])!r}")
        length = self.number(marker)
        if not 0 <= length <= len(self.data) - self.offset:
            raise self.error(f"a length of {length} does not fit; the file is cut off or damaged")
        return length

    def text(self, n_bytes: int) -> str:
        try:
            return self.data[self.take(n_bytes) : self.offset].decode()
        except UnicodeDecodeError:
            raise self.error("text is not UTF-8") from None

    def value(self, kind: int | None, depth: int) -> Any:
        """`kind` is the marker, where the container gives one for all of its values."""
        marker = self.marker() if kind is None else kind
        if marker in _NUMBERS:
            return self.number(marker)
        if marker in b"[{":
            return self.container(marker == ord("{"), depth + 1)
        if marker in b"SC":
            return self.text(self.length() if marker == ord("S") else 1)
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        raise self.error(f"unknown marker {bytes([marker])!r}")

    def container(self, is_object: bool, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise self.error("it is nested too deeply")
        kind = self.marker() if self.skip(b"$") else None
        if self.offset == len(self.data):
            raise self.error("the file is cut off")
        count = self.length() if self.skip(b"#") else None
        # Typed constants take no bytes, so a small file could declare billions of them.
        if kind is not None and (count is None or kind in _CONSTANTS):
            raise self.error("a typed container needs a count and a type that holds data")
        if kind in _NUMBERS and count is not None and not is_object:
            dtype = np.dtype(_NUMBERS[kind].format)
            return np.frombuffer(self.data, dtype, count, self.take(count * dtype.itemsize))
        if is_object:
            return self.fields(kind, count, depth)
        items: list[Any] = []
        while not self.skip(b"]") if count is None else len(items) < count:
            items.append(self.value(kind, depth))
        return items

    def fields(self, kind: int | None, count: int | None, depth: int) -> dict[str, Any]:
        pairs: list[tuple[str, Any]] = []
        while not self.skip(b"}") if count is None else len(pairs) < count:
            key = self.text(self.length())
            if key == "trees" and kind is None and (found := _table_at(self.data, self.offset)):
                table, self.offset = found
                pairs.append((key, [table]))
            else:
                pairs.append((key, self.value(kind, depth)))
        return dict(pairs)


def _table_at(data: bytes, offset: int) -> tuple[Table, int] | None:
    """Return a list of objects of one layout, and where it ends, or None for any other value.

    Each object is found by its first key. That is no guess, as each must end where the next starts.
    """
    if not (head := re.compile(rb"\[#L(.{8})(\{L\0{7}(.))", re.DOTALL).match(data, offset)):
        return None
    opening = re.compile(re.escape(data[head.start(2) : head.end() + head[3][0]]))
    starts = [match.start() for match in opening.finditer(data, offset)]
    if len(starts) != int.from_bytes(head[1], "big"):
        return None
    decoder = _TableDecoder(data, np.array(starts, np.int64))
    try:
        table = decoder.table(depth=0)
    except (IndexError, KeyError, ValueError):
        return None  # `_Decoder` reads the other forms, and names the faults.
    *ends, end = decoder.offsets.tolist()
    return (table, end) if ends == starts[1:] else None


class _TableDecoder:
    """Reads many objects in step. The first one gives the layout, which all must have."""

    def __init__(self, data: bytes, starts: Longs) -> None:
        self.data = data
        self.offsets = starts
        self.limits = np.append(starts[1:], len(data))

    def peek(self, dtype: str, offsets: Longs) -> Array:
        n_places = len(self.data) - np.dtype(dtype).itemsize + 1
        return np.ndarray(n_places, dtype, self.data, strides=(1,))[offsets]

    def expect(self, text: bytes) -> None:
        if self.peek(f"V{len(text)}", self.offsets).tobytes() != text * len(self.offsets):
            raise ValueError("the layouts differ")
        self.offsets = self.offsets + len(text)

    def counted(self, head: bytes, itemsize: int) -> tuple[list[bytes], Longs]:
        """Read `head`, a count and that many items. Return their bytes, and the counts."""
        self.expect(head)
        counts, starts = self.peek(">i8", self.offsets).astype(np.int64), self.offsets + 8
        if ((counts < 0) | (counts > (self.limits - starts) // itemsize)).any():
            raise ValueError("a length does not fit")
        self.offsets, data = starts + counts * itemsize, self.data
        spans = zip(starts.tolist(), self.offsets.tolist(), strict=True)
        return [data[start:stop] for start, stop in spans], counts

    def table(self, depth: int) -> Table:
        self.expect(b"{")
        columns = {}
        while self.data[first := int(self.offsets[0])] != ord("}"):
            key = self.data[first + 9 : first + 9 + self.data[first + 8]].decode()
            self.expect(_text(key))
            columns[key] = self.column(depth)
        self.expect(b"}")
        return Table(len(self.offsets), columns)

    def column(self, depth: int) -> Table | Lists | list[Any]:
        first = int(self.offsets[0])
        if self.data[first] == ord("{") and depth == 0:
            return self.table(depth + 1)
        if self.data[first] == ord("S"):
            return [text.decode() for text in self.counted(b"SL", 1)[0]]
        if self.data[first] == ord("["):
            layout = _NUMBERS[kind := self.data[first + 2]]
            parts, counts = self.counted(b"[$%c#L" % kind, layout.size)
            return Lists(np.frombuffer(b"".join(parts), layout.format), offsets_of(counts))
        return self.integers()

    def integers(self) -> list[int]:
        """Each has the narrowest type that holds it."""
        markers, starts = self.peek("u1", self.offsets), self.offsets + 1
        values, self.offsets = np.empty(len(starts), np.int64), starts.copy()
        for marker in set(markers.tolist()):
            if marker not in _INTEGERS:
                raise ValueError("it is not an integer")
            rows, layout = markers == marker, _NUMBERS[marker]
            values[rows] = self.peek(layout.format, starts[rows])
            self.offsets[rows] += layout.size
        return values.tolist()
