"""`@kernel` and `@inline`: the only way that Numba is used.

A kernel takes arrays and scalars and writes to arrays that it was given. It runs without the GIL,
without bounds checks and without Numba's allocator, so it cannot create or slice-copy an array.
It never uses `fastmath`, which would make bits depend on the CPU.
"""

import functools
import hashlib
import inspect
import logging
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from filelock import FileLock
from numba.core import event
from numba.misc.appdirs import AppDirs

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_setup_lock = threading.Lock()
_steps: list[Any] = []  # Their machine code lasts as long as they do.


def inline(function: Function) -> Function:
    """Mark a helper that only kernels and other helpers call."""
    helper = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    return cast(Function, helper)


def subroutine(function: Function) -> Function:
    """Like `inline`, for a helper too large to compile into each of its callers."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def kernel(function: Function) -> Function:
    """Compile `function` on its first call from Python, and keep the machine code on disk."""
    compiled = cast(FunctionType, function)
    return cast(Function, functools.wraps(function)(cached_kernel(compiled, compiled)))


def cached_kernel(function: FunctionType, core: FunctionType) -> Callable[..., Any]:
    """`core` names the machine code: it is `function`, or what that reaches by address."""
    dispatcher = None

    def call(*arguments: Any) -> Any:
        nonlocal dispatcher
        if dispatcher is None:
            with _setup_lock:
                dispatcher = dispatcher or _cached_dispatcher(function, core)
        return dispatcher(*arguments)

    return call


def step_address(function: FunctionType, signature: Any) -> int:
    """Compile `function`, or load it, and return the address of its entry point for C."""
    options = {"no_cfunc_wrapper": False, "no_cpython_wrapper": True}
    with _setup_lock:
        _steps.append(dispatcher := _cached_dispatcher(function, function, str(signature), options))
    dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature.args]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)


def _cached_dispatcher(
    function: FunctionType, core: FunctionType, layout: str = "", options: Any = None
) -> Any:
    dispatcher = numba.njit(**_OPTIONS | (options or {}))(function)
    compile_signature = dispatcher.compile

    def compile_aloud(signature: Any) -> Any:
        with event.install_listener("numba:compile", _NOTICE):
            return compile_signature(signature)

    dispatcher.compile = compile_aloud
    root = numba.config.CACHE_DIR or AppDirs("glassboost", appauthor=False).user_cache_dir
    folder = Path(root, f"{core.__name__}-{_fingerprint(layout, function, core)}")
    usual_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "lock").touch()
        dispatcher.enable_caching()
    except (OSError, RuntimeError):
        return dispatcher  # Nowhere to write: compile in every process.
    finally:
        numba.config.CACHE_DIR = usual_folder

    def compile_in_turn(signature: Any) -> Any:
        # Processes that write one kernel's index at the same time can corrupt it.
        with FileLock(folder / "lock"):
            return compile_aloud(signature)

    dispatcher.compile = compile_in_turn
    return dispatcher


def _fingerprint(layout: str, *functions: FunctionType) -> str:
    """Hash all that a kernel compiles in. Numba alone misses a change in another file."""
    digest = hashlib.sha256(_source(__file__) + layout.encode())
    for function in dict.fromkeys(functions):
        for part in _ingredients(function, set()):
            digest.update(part)
    return digest.hexdigest()[:16]


def _ingredients(function: FunctionType, seen: set[FunctionType]) -> Iterator[bytes]:
    seen.add(function)
    yield _source(function.__code__.co_filename)
    names = function.__code__.co_names
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    for module in [value for value in values if isinstance(value, ModuleType)]:
        if module.__name__.startswith("glassboost"):
            values += [vars(module)[name] for name in names if name in vars(module)]
    for value in values:
        if isinstance(value, np.ndarray):
            yield value.tobytes()
        elif isinstance(value, int | float | tuple | np.generic):
            yield repr(value).encode()
        elif isinstance(helper := inspect.unwrap(value), FunctionType) and helper not in seen:
            yield from _ingredients(helper, seen)


@functools.cache
def _source(path: str) -> bytes:
    return Path(path).read_bytes()


class _CompileNotice(event.Listener):
    """Says once why the process pauses."""

    said = False

    def on_start(self, _: event.Event) -> None:
        if not self.said:
            self.said = True
            logging.getLogger("glassboost").warning(
                "glassboost is compiling kernels for this CPU on their first use. "
                "Later runs load them from the cache."
            )

    def on_end(self, _: event.Event) -> None:
        pass


def _renew_lock() -> None:
    global _setup_lock
    _setup_lock = threading.Lock()


_NOTICE = _CompileNotice()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
