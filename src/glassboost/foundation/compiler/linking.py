"""Build a self-contained object file from LLVM modules, and load such files."""

import functools
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm
from numba.core import config, registry

from glassboost.foundation.compiler.levels import host_level, new_target_machine, target_machine


def build_object(modules: Sequence[Any], symbol: str, level: str) -> bytes:
    """Return machine code for `level` that exports only the function `symbol`."""
    whole = modules[0].clone()
    for module in modules[1:]:
        whole.link_in(module, preserve=True)
    for value in (*whole.functions, *whole.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
    machine = target_machine(level)
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization, options.slp_vectorization = True, False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(whole, passes)
    return machine.emit_object(whole)


def load_object(code: bytes, symbol: str) -> int:
    """Make `code` executable for the rest of the process, and return the address of `symbol`."""
    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address(symbol)


@functools.cache
def _engine() -> Any:
    registry.cpu_target.target_context  # noqa: B018  Tells LLVM where Numba's C functions are.
    return llvm.create_mcjit_compiler(
        llvm.parse_assembly(""),
        new_target_machine(host_level()),  # The engine takes it over.
        use_lmm=config.USE_LLVMLITE_MEMORY_MANAGER,
    )
