"""Compile every kernel ahead of its first use."""

import os
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from glassboost.compiling.catalog import catalog
from glassboost.compiling.workers import compile_in_workers
from glassboost.foundation.compiler import cache
from glassboost.foundation.compiler.levels import LEVELS, host_level
from glassboost.foundation.cpus import usable_cpus
from glassboost.foundation.errors import GlassboostError


@dataclass(frozen=True)
class Compiled:
    """What `compile_kernels` did. A kernel counts once for each signature and level."""

    folder: str
    levels: list[str]
    n_kernels: int
    n_compiled: int
    seconds: float

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        ready = f"All {self.n_kernels} kernels for {', '.join(self.levels)} are ready"
        return f"{ready}. Compiled {self.n_compiled} in {self.seconds:.0f} s. Folder: {self.folder}"


def compile_kernels(
    *,
    all_levels: bool = False,
    out: str | os.PathLike[str] | None = None,
    n_jobs: int | None = None,
) -> Compiled:
    """Fill the cache with every kernel that it lacks, so that no later call compiles.

    all_levels : compile for every instruction-set level of this architecture, not only this CPU's
    out : a folder that also gets a copy of each kernel, and can serve as `NUMBA_CACHE_DIR`
    n_jobs : the number of processes, by default one for each CPU
    """
    start = time.perf_counter()
    if n_jobs is not None and n_jobs < 1:
        raise GlassboostError(f"The number of jobs must be 1 or more, not {n_jobs}.")
    if out is not None:
        _require_writable(Path(out), "Name another folder.")
    levels = list(LEVELS) if all_levels else [host_level()]
    files = [
        (index, code.symbol(signature), level)
        for index, (code, signatures) in enumerate(catalog())
        for signature in signatures
        for level in levels
    ]
    missing = [index for index, symbol, level in files if cache.read_code(symbol, level) is None]
    if missing:
        _require_writable(cache.cache_folder(), "Set NUMBA_CACHE_DIR to another folder.")
        compile_in_workers(list(dict.fromkeys(missing)), levels, n_jobs or usable_cpus())
    for _, symbol, level in files:
        if (code := cache.read_code(symbol, level)) is None:
            raise GlassboostError("The package or its cache changed during compiling. Try again.")
        if out is not None:
            cache.write_code(Path(out), symbol, level, code)
    folder = Path(out or cache.cache_folder()).absolute()
    return Compiled(str(folder), levels, len(files), len(missing), time.perf_counter() - start)


def _require_writable(folder: Path, remedy: str) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise GlassboostError(f"Cannot write to {folder}: {error.strerror}. {remedy}") from None
