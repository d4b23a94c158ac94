"""Machine code on disk: one file for each kernel, signature and level.

A file is a SHA-256 checksum followed by a plain object file. A file that is damaged, or that has
another's name or folder, fails its checksum and counts as missing.
"""

import hashlib
import pkgutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numba
from numba.misc.appdirs import AppDirs

from glassboost.foundation.atomic_writes import replacing

_CHECKSUM_BYTES = 32


def cache_folder() -> Path:
    return Path(numba.config.CACHE_DIR or AppDirs("glassboost", appauthor=False).user_cache_dir)


def read_code(symbol: str, level: str) -> bytes | None:
    for read in (_read_bundled, _read_cached):
        with suppress(OSError):
            stored = read(symbol, level)
            code = stored[_CHECKSUM_BYTES:]
            if stored[:_CHECKSUM_BYTES] == _checksum(symbol, level, code):
                return code
    return None


def write_code(folder: Path, symbol: str, level: str, code: bytes) -> None:
    path = _path(folder, symbol, level)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(_checksum(symbol, level, code) + code)


@contextmanager
def turn_to_compile(symbol: str) -> Iterator[None]:
    """Wait while another process compiles `symbol`, so that they do not all do the same work."""
    from filelock import FileLock  # Slow to import, and a warm start does not need it.

    with ExitStack() as stack:
        with suppress(OSError):  # Nowhere to write: each process compiles for itself.
            stack.enter_context(FileLock(cache_folder() / "locks" / symbol))
        yield


def _read_bundled(symbol: str, level: str) -> bytes:
    """Only a platform wheel has this folder. The package may be in a zip."""
    name = _path(Path("machine_code"), symbol, level).as_posix()
    return pkgutil.get_data("glassboost", name) or b""


def _read_cached(symbol: str, level: str) -> bytes:
    return _path(cache_folder(), symbol, level).read_bytes()


def _path(folder: Path, symbol: str, level: str) -> Path:
    return folder / level / f"{symbol}.bin"


def _checksum(symbol: str, level: str, code: bytes) -> bytes:
    return hashlib.sha256(f"{level}/{symbol}\0".encode() + code).digest()
