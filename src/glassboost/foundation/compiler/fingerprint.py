"""A hash of all that goes into a kernel's machine code, and of nothing else.

It holds no path, no modification time and no CPU model, so the code serves wherever the same
source meets the same Python, Numba and LLVM.
"""

import functools
import hashlib
import inspect
import pkgutil
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np

_GENERATORS = (
    *(f"compiler/{name}.py" for name in ("entries", "levels", "linking", "lowering", "passes")),
    "structs.py",
)
_LIBRARIES = {"numba", "numpy", "llvmlite", *sys.stdlib_module_names}


def fingerprint(*functions: FunctionType) -> bytes:
    """Hash `functions`, and the helpers and constants that they reach in any file."""
    digest = hashlib.sha256(_toolchain())
    for part in _ingredients(functions, set()):
        digest.update(part)
    return digest.digest()


@functools.cache
def _toolchain() -> bytes:
    versions = (sysconfig.get_config_var("EXT_SUFFIX"), numba.__version__, llvmlite.__version__)
    sources: list[Any] = [pkgutil.get_data("glassboost.foundation", name) for name in _GENERATORS]
    generators = [hashlib.sha256(source).digest() for source in sources]
    return repr((versions, numba.config.BOUNDSCHECK, generators)).encode()


def _ingredients(value: Any, seen: set[Any]) -> Iterator[bytes]:
    if isinstance(value, np.ndarray):
        yield repr((value.dtype.descr, value.shape)).encode() + value.tobytes()
    elif isinstance(value, np.generic):
        yield value.dtype.str.encode() + value.tobytes()
    elif isinstance(value, int | float | str | np.dtype | numba.types.Type):
        yield repr(value).encode()
    elif isinstance(value, tuple):
        for item in value:
            yield from _ingredients(item, seen)
    elif isinstance(value := inspect.unwrap(value), FunctionType | type) and value not in seen:
        seen.add(value)
        yield value.__qualname__.encode()
        if value.__module__.partition(".")[0] in _LIBRARIES:
            return
        module = getattr(value, "__globals__", None) or vars(sys.modules[value.__module__])
        yield _source_hash(module["__loader__"], module["__file__"])
        if isinstance(value, FunctionType):
            yield from _ingredients(_used_by(value), seen)


def _used_by(function: FunctionType) -> tuple[Any, ...]:
    """Return the globals and closure variables that `function` names."""
    names = list(_names(function.__code__))
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    for module in [value for value in values if isinstance(value, ModuleType)]:
        if module.__name__.partition(".")[0] not in _LIBRARIES:
            values += [vars(module)[name] for name in names if name in vars(module)]
    return (*values, *(cell.cell_contents for cell in function.__closure__ or ()))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


@functools.cache
def _source_hash(loader: Any, path: str) -> bytes:
    """A module's loader can read its file also from a zip."""
    return hashlib.sha256(loader.get_data(path)).digest()
