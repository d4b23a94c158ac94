"""Universal Binary JSON. Reads any form of it, and writes the one form that XGBoost reads.

Typed arrays of numbers are NumPy arrays on both sides.
"""

import struct
from typing import Any

import numpy as np

from glassboost.foundation.errors import GlassboostError

_FORMATS = {"i": ">b", "U": ">B", "I": ">h", "l": ">i", "L": ">q", "d": ">f", "D": ">d"}
_NUMBERS = {ord(marker): struct.Struct(format_) for marker, format_ in _FORMATS.items()}
_MARKERS = {np.dtype(format_[1]): marker.encode() for marker, format_ in _FORMATS.items()}
_CONSTANTS = {ord("Z"): None, ord("T"): True, ord("F"): False}
_INTEGERS = b"iUIlL"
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


def _encode(value: Any, parts: list[bytes]) -> None:
    if isinstance(value, np.ndarray):
        parts += (b"[$", _MARKERS[value.dtype], b"#", _length(value.size))
        parts.append(value.astype(value.dtype.newbyteorder(">")).tobytes())
    elif isinstance(value, dict):
        parts.append(b"{")
        for key in sorted(value):
            parts += (_length(len(text := key.encode())), text)
            _encode(value[key], parts)
        parts.append(b"}")
    elif isinstance(value, list):
        parts += (b"[#", _length(len(value)))
        for item in value:
            _encode(item, parts)
    elif isinstance(value, str):
        parts += (b"S", _length(len(text := value.encode())), text)
    elif isinstance(value, float):
        parts += (b"d", struct.pack(">f", value))
    else:
        size = min(abs(value), 2**63 - 1)  # The lowest int64 is an int64 too.
        marker = next(m for m in b"iIlL" if size < 2 ** (8 * _NUMBERS[m].size - 1))
        parts += (bytes([marker]), _NUMBERS[marker].pack(value))


def decode(data: bytes) -> Any:
    decoder = _Decoder(data)
    document = decoder.value(decoder.marker(), depth=0)
    if decoder.offset < len(data):
        raise decoder.error("more follows the end of the document")
    return document


class _Decoder:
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
        return self.data[self.take(1)]

    def skip(self, marker: bytes) -> bool:
        found = self.data.startswith(marker, self.offset)
        self.offset += found
        return found

    def number(self, marker: int) -> Any:
        layout = _NUMBERS[marker]
        return layout.unpack_from(self.data, self.take(layout.size))[0]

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

    def value(self, marker: int, depth: int) -> Any:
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
        keys: list[str] = []
        items: list[Any] = []
        end = b"}" if is_object else b"]"
        while not self.skip(end) if count is None else len(items) < count:
            if is_object:
                keys.append(self.text(self.length()))
            items.append(self.value(self.marker() if kind is None else kind, depth))
        return dict(zip(keys, items, strict=True)) if is_object else items
