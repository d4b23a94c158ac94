"""Numba's front end alone: it types a function and translates it to LLVM's language.

Left to itself, Numba also optimises each helper and builds machine code for it, which only its
callers' copies ever run. Here that is done once, for the whole kernel, by `linking`. None of this
changes how Numba treats the user's own functions.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, compiler, cpu, registry

from glassboost.foundation.compiler import passes
from glassboost.foundation.compiler.levels import TUNING

_OPTIONS = {
    "nopython": True,
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


def helper(function: Callable[..., Any], *, inlined: bool) -> Any:
    """Return a Numba function that only compiled code can call."""
    options = _OPTIONS | {"forceinline": inlined}
    return registry.CPUDispatcher(function, targetoptions=options, pipeline_class=_Pipeline)


def lower(function: Any, types: Sequence[Any], returns: Any = None) -> Any:
    """Return Numba's `CompileResult` for a `helper` that is called with arguments of `types`."""
    function.compile(tuple(types) if returns is None else returns(*types))
    return function.overloads[tuple(types)]


def modules_of(library: Any) -> list[Any]:
    """Return the LLVM modules of a lowered function and of all that it calls."""
    libraries, modules = [library], []
    for each in libraries:
        if isinstance(each, _Library):
            modules += each.modules
            libraries += [other for other in each.callees if other not in libraries]
        else:  # One of Numba's own functions, which it has compiled in the usual way.
            modules.append(each._get_module_for_linking())
    return modules


class _Library(codegen.JITCodeLibrary):
    """Holds a function's modules as they come."""

    def __init__(self, owner: Any, name: str) -> None:
        super().__init__(owner, name)
        self.modules: list[Any] = []
        self.callees: dict[Any, None] = {}

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            set.update(function.attributes, TUNING)  # llvmlite's own `add` knows no such attribute.
        super().add_ir_module(module)

    def add_llvm_module(self, module: Any) -> None:
        self.modules.append(module)

    def add_linking_library(self, library: Any) -> None:
        self.callees[library] = None

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def _get_module_for_linking(self) -> Any:
        """Serve a function under Numba's `@overload` that calls one of our helpers."""
        whole = llvm.parse_assembly(str(self.codegen._create_empty_module(self.name)))
        for module in modules_of(self):
            whole.link_in(module, preserve=True)
        for function in whole.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = "linkonce_odr"
        return whole


class _Codegen(codegen.JITCPUCodegen):
    _library_class = _Library

    def set_env(self, name: str, environment: Any) -> None:
        """Kernels hold no Python objects, so they have no environment."""


class _Pipeline(compiler.Compiler):
    def __init__(self, _typing_context: Any, _target_context: Any, *rest: Any) -> None:
        super().__init__(_context().typing_context, _context(), *rest)

    def define_pipelines(self) -> list[Any]:
        return [passes.kernel_pipeline(self.state)]


@functools.cache
def _context() -> cpu.CPUContext:
    usual = registry.cpu_target.target_context
    usual.refresh()  # Builds Numba's runtime library, which must not be built by our `_Codegen`.
    return usual.subtarget(
        _internal_codegen=_Codegen("glassboost"),
        typing_context=passes.TypingContext(usual.typing_context),
    )
