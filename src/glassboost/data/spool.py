"""Arrays on disk, in a file that the system removes with the process, even if that is killed."""

import mmap
import os
import tempfile
import weakref
from collections.abc import Callable, Container
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from glassboost.foundation.arrays import Array
from glassboost.foundation.errors import GlassboostError

Record = TypeVar("Record")

_ARRAY_ALIGNMENT = 64
_PIECE_BYTES = 2**22


class Spool:
    """An unnamed temporary file, deleted on `close` or with the last function from `keep`.

    prefix : a path such as "cache/train", in whose folder the file is created. By default
        that is the system's temporary folder.
    """

    def __init__(self, prefix: str | os.PathLike[str] | None) -> None:
        self._size = 0
        self._inner: weakref.WeakSet[Spool] = weakref.WeakSet()
        self._folder = "the temporary folder"
        try:
            folder = os.path.split(prefix)[0] if prefix else tempfile.gettempdir()
            self._folder = str(Path(folder).absolute())
            self._file = tempfile.TemporaryFile(prefix="glassboost-", dir=self._folder)  # noqa: SIM115
        except OSError as error:
            raise self._explained(error) from error
        self._close = weakref.finalize(self, _discard, self._file)

    def inner(self) -> "Spool":
        """Return a spool in the same folder, which closes with this one at the latest."""
        self._require_open()
        self._inner.add(spool := Spool(Path(self._folder, "pages")))
        return spool

    def close(self) -> None:
        for spool in list(self._inner):
            spool.close()
        self._close()

    def keep(self, record: Record, in_memory: Container[str] = ()) -> Callable[[], Record]:
        """Write the arrays of a dataclass, and return a function that maps them back.

        A mapped array takes memory only where it has been read, and only while it is held.

        in_memory : the fields that are held as they are instead
        """
        record_type, start = type(record), _rounded_up(self._size, mmap.ALLOCATIONGRANULARITY)
        held, layouts, self._size = {}, {}, start
        for name, value in vars(record).items():
            if name in in_memory or not isinstance(value, np.ndarray):
                held[name] = value
            elif value.size:
                layouts[name] = (value.shape, value.dtype, self._append(value) - start)
            else:
                held[name] = value.copy()  # An empty view would keep its whole base.
        length = self._size - start

        def load() -> Record:
            self._require_open()
            content = self._map(start, length) if length else None
            mapped: dict[str, Any] = {
                name: np.ndarray(shape, dtype, content, offset)
                for name, (shape, dtype, offset) in layouts.items()
            }
            return record_type(**held, **mapped)

        return load

    def zeros(self, length: int, dtype: DTypeLike) -> Array:
        """Return a vector whose changes go to the file, so the system may drop it from memory."""
        n_bytes = int(length) * np.dtype(dtype).itemsize
        if not n_bytes:
            return np.zeros(0, dtype)
        self._size = start = _rounded_up(self._size, mmap.ALLOCATIONGRANULARITY)
        # Written now, as a full disk would kill the process that fills a map.
        for done in range(0, n_bytes, _PIECE_BYTES):
            self._append(np.zeros(min(_PIECE_BYTES, n_bytes - done), np.uint8))
        return np.frombuffer(self._map(start, n_bytes, mmap.ACCESS_WRITE), dtype)

    def _require_open(self) -> None:
        if self._file.closed:
            raise GlassboostError("This matrix was closed, and its pages are gone.")

    def _append(self, array: Any) -> int:
        offset = _rounded_up(self._size, _ARRAY_ALIGNMENT)
        try:
            self._file.seek(offset)
            self._file.write(np.ascontiguousarray(array).data)
            self._file.flush()
        except OSError as error:
            raise self._explained(error) from error
        self._size = offset + array.nbytes
        return offset

    def _map(self, start: int, length: int, access: int = mmap.ACCESS_COPY) -> mmap.mmap:
        try:
            # A copy-on-write map is writable, so kernels see the type of an array in memory.
            return mmap.mmap(self._file.fileno(), length, access=access, offset=start)
        except (OSError, ValueError) as error:
            raise GlassboostError(f"Cannot read a page in {self._folder}: {error}") from error

    def _explained(self, error: OSError) -> GlassboostError:
        return GlassboostError(
            f"Cannot write the matrix's pages in {self._folder}: {error.strerror or error}. "
            "Choose another folder with the iterator's `cache_prefix`, or with TMPDIR."
        )


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # On a full disk, closing tries the failed write again.
        file.close()


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
