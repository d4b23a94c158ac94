"""Pages on disk, in a private folder that goes when its last user does."""

import itertools
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from glassboost.errors import GlassboostError

Record = TypeVar("Record")


class Spool:
    """`prefix` is a path such as "cache/train": the folder is then "cache/train-" and a suffix."""

    def __init__(self, prefix: str | os.PathLike[str] | None) -> None:
        parent, name = os.path.split(prefix) if prefix else (tempfile.gettempdir(), "")
        try:
            folder = tempfile.mkdtemp(prefix=f"{name or 'glassboost'}-", dir=parent or ".")
        except OSError as error:
            raise GlassboostError(f"Cannot make a page folder at {prefix}: {error}") from error
        self.folder = Path(folder).resolve()
        self.remove = weakref.finalize(self, _remove, self.folder, os.getpid())
        self._numbers = itertools.count()
        self._outer: Spool | None = None

    def inner(self, name: str) -> "Spool":
        """Return a spool within this one, which may go sooner and keeps this one from going."""
        self._require_open()
        spool = Spool(self.folder / name)
        spool._outer = self
        return spool

    def keep(self, record: Record) -> Callable[[], Record]:
        """Write the arrays of a dataclass, and return a function that maps them back."""
        number, record_type = next(self._numbers), type(record)
        plain, layouts = {}, {}
        for name, value in vars(record).items():
            if isinstance(value, np.ndarray) and value.size:
                self._write(f"{number}-{name}", value)
                layouts[name] = (value.dtype, value.shape)
            else:
                plain[name] = value.copy() if isinstance(value, np.ndarray) else value

        def load() -> Record:
            mapped = {name: self._map(f"{number}-{name}", *at) for name, at in layouts.items()}
            return record_type(**plain, **mapped)

        return load

    def _require_open(self) -> None:
        if not self.remove.alive:
            raise GlassboostError("This matrix was closed, and its pages are gone.")

    def _write(self, name: str, array: Any) -> None:
        try:
            (self.folder / name).write_bytes(np.ascontiguousarray(array).data)
        except OSError as error:
            raise GlassboostError(f"Cannot write a page to {self.folder}: {error}") from error

    def _map(self, name: str, dtype: Any, shape: tuple[int, ...]) -> Any:
        self._require_open()
        try:
            # A copy-on-write map is writable, so kernels see the type of an array in memory.
            return np.asarray(np.memmap(self.folder / name, dtype, "c", shape=shape))
        except (OSError, ValueError) as error:
            raise GlassboostError(
                f"The page {self.folder / name} was removed or cut short while in use: {error}"
            ) from error


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave its parent's pages alone.
        shutil.rmtree(folder, ignore_errors=True)
