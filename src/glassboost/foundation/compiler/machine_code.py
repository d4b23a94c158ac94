"""A function's machine code for each signature: loaded from the cache, or else compiled."""

import functools
import gc
import hashlib
import inspect
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FunctionType
from typing import Any

from numba import types
from numba.core.compiler_lock import global_compiler_lock

from glassboost.foundation.compiler import cache, entries, linking, lowering
from glassboost.foundation.compiler.declarations import short_name, write_declaration
from glassboost.foundation.compiler.fingerprint import fingerprint
from glassboost.foundation.compiler.levels import host_level
from glassboost.foundation.compiler.signatures import Signature, layout_of

# Of every kernel and step in the modules imported so far.
ALL_CODE: list["MachineCode"] = []

if hasattr(os, "register_at_fork"):  # A child would wait for ever for a lock that a thread held.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class MachineCode(ABC):
    """`core` gives the code its name: it is `function`, or what that reaches by address."""

    def __init__(self, function: FunctionType, core: FunctionType) -> None:
        self.function, self.core = function, core
        self.name = short_name(core)
        self.is_ours = core.__module__.startswith("glassboost.")
        self._addresses: dict[Signature, int] = {}
        ALL_CODE.append(self)

    def address(self, signature: Signature) -> int:
        if signature not in self._addresses:
            with global_compiler_lock:  # Numba's own, since a second lock could deadlock with it.
                if signature not in self._addresses:
                    symbol = self.symbol(signature)
                    code = cache.read_code(symbol, host_level()) or self._compile_once(signature)
                    self._addresses[signature] = linking.load_object(code, symbol)
        return self._addresses[signature]

    def symbol(self, signature: Signature) -> str:
        """Name the code, in its object file and in the cache."""
        digest = hashlib.sha256(self._fingerprint + repr(layout_of(signature)).encode())
        return f"{self.core.__name__}_{digest.hexdigest()[:24]}"

    def add_to_cache(self, signature: Signature, level: str) -> None:
        symbol = self.symbol(signature)
        with global_compiler_lock, cache.turn_to_compile(symbol):
            if cache.read_code(symbol, level) is None:
                code = self._compile(signature, level)
                cache.write_code(cache.cache_folder(), symbol, level, code)

    def _compile(self, signature: Signature, level: str) -> bytes:
        symbol = self.symbol(signature)
        with _without_garbage_collection():
            lowered, entry = self._lower(signature, symbol)
            modules = [entry, *lowering.modules_of(lowered.library)]
            return linking.build_object(modules, symbol, level)

    @abstractmethod
    def _lower(self, signature: Signature, symbol: str) -> tuple[Any, Any]:
        """Return the lowered function, and an LLVM module with its entry."""

    def _compile_once(self, signature: Signature) -> bytes:
        symbol, level = self.symbol(signature), host_level()
        with cache.turn_to_compile(symbol):
            if (code := cache.read_code(symbol, level)) is None:
                _announce_compiling()
                code = self._compile(signature, level)
                with suppress(OSError):  # Nowhere to write: compile in every process.
                    cache.write_code(cache.cache_folder(), symbol, level, code)
        return code

    @functools.cached_property
    def _helper(self) -> Any:
        return lowering.helper(self.function, inlined=False)

    @functools.cached_property
    def _fingerprint(self) -> bytes:
        return fingerprint(self.function, self.core)


class KernelCode(MachineCode):
    """Code that Python calls."""

    def address(self, signature: Signature) -> int:
        # The tests gather the calls of all their processes, to keep `signatures.txt` complete.
        if self.is_ours and (log := os.environ.get("GLASSBOOST_SIGNATURE_LOG")):
            with Path(log).open("a") as file:
                file.write(write_declaration(self.name, signature) + "\n")
        return super().address(signature)

    def _lower(self, signature: Signature, symbol: str) -> tuple[Any, Any]:
        parameters, source = signature, self.function.__code__
        if source.co_flags & inspect.CO_VARARGS:
            n_named = source.co_argcount
            parameters = (*signature[:n_named], types.StarArgTuple(signature[n_named:]))
        lowered = lowering.lower(self._helper, parameters)
        return lowered, entries.python_entry(lowered, signature, symbol)


class StepCode(MachineCode):
    """Code that is called by address, as a C function that returns an int64."""

    def __init__(self, function: FunctionType, signatures: Sequence[Signature]) -> None:
        super().__init__(function, function)
        self.signatures = signatures

    def _lower(self, signature: Signature, symbol: str) -> tuple[Any, Any]:
        lowered = lowering.lower(self._helper, signature, returns=types.int64)
        return lowered, entries.c_entry(lowered, symbol)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Numba makes millions of objects that stay, and the collector would visit them many times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@functools.cache
def _announce_compiling() -> None:
    logging.getLogger("glassboost").warning(
        "glassboost is compiling kernels for this CPU on their first use. "
        "Later runs load them from the cache. `glassboost compile` compiles all of them at once."
    )
