"""Text files as Arrow arrays of lines, and their numbers. An error names its line."""

import gzip
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glassboost.foundation.arrays import Array, Bools, Longs
from glassboost.foundation.errors import GlassboostError

# The pieces of a chunk of lines take about ten times its size.
CHUNK_CHARACTERS = 2**22


class Tokens(NamedTuple):
    """Pieces of text from the file at `path`, each with its line number."""

    path: str
    text: Any
    lines: Longs

    def where(self, mask: Bools) -> "Tokens":
        return Tokens(self.path, self.text.filter(mask), self.lines[mask])

    def holding(self, text: Any) -> "Tokens":
        return self._replace(text=text)

    def flattened(self, lists: Any) -> tuple["Tokens", Longs]:
        """Return the pieces in `lists`, which has a list for each token, and the lists' lengths."""
        lengths = np.asarray(pc.list_value_length(lists)).astype(np.int64)
        return Tokens(self.path, lists.flatten(), np.repeat(self.lines, lengths)), lengths

    def numbers(self, dtype: type, fault: str) -> Array:
        """Parse each token, correctly rounded. A null becomes NaN."""
        kind = pa.from_numpy_dtype(dtype)
        try:
            return np.asarray(self.text.cast(kind))
        except pa.ArrowInvalid:
            low, high = 0, len(self.text)  # Arrow does not say where, so bisect.
        while high - low > 1:
            middle = (low + high) // 2
            try:
                self.text[low:middle].cast(kind)
                low = middle
            except pa.ArrowInvalid:
                high = middle
        raise self._error(low, fault)

    def refuse_infinite(self, values: Array) -> None:
        with np.errstate(over="ignore"):
            self.refuse(np.isinf(values.astype(np.float32)), "is not finite in float32")

    def refuse(self, bad: Bools, fault: str) -> None:
        if bad.any():
            raise self._error(int(bad.argmax()), fault)

    def _error(self, at: int, fault: str) -> GlassboostError:
        text = self.text[at].as_py() or ""
        shown = text if len(text) <= 60 else f"{text[:57]}..."
        return GlassboostError(f"{self.path}, line {self.lines[at]}: {shown!r} {fault}.")


def read_lines(path: str | os.PathLike[str]) -> Iterator[Tokens]:
    """Yield the lines of a UTF-8 file in chunks, unpacked if its name ends in .gz."""
    location, first_line = Path(path).expanduser(), 1
    opener: Any = gzip.open if location.suffix.lower() == ".gz" else open
    try:
        with opener(location, "rt", encoding="utf-8-sig") as file:
            while lines := file.readlines(CHUNK_CHARACTERS):
                numbers = np.arange(first_line, first_line + len(lines))
                yield Tokens(os.fspath(path), pa.array(lines, pa.string()), numbers)
                first_line += len(lines)
    except (OSError, EOFError, UnicodeDecodeError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise GlassboostError(f"Cannot read {path}: {cause}.") from error
