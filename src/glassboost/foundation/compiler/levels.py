"""Instruction-set levels. Code that is built for a level runs on every CPU that has the level."""

import functools
import platform
from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, config

# What each level adds to the one before, as the x86-64 psABI defines it and LLVM spells it.
_X86_LEVELS = {
    "x86-64": "",
    "x86-64-v2": "cx16 sahf popcnt crc32 sse3 sse4.1 sse4.2 ssse3",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}
_IS_X86 = llvm.get_process_triple().startswith("x86_64")

# Lowest first. Other architectures have one level, on which nothing is optional.
LEVELS = tuple(_X86_LEVELS) if _IS_X86 else (platform.machine().lower(),)
# How LLVM unrolls and orders instructions, not which ones it may use. A level's own tuning is for
# old CPUs: it unrolls the histogram loops less, and fills only half of an AVX-512 register.
TUNING = ['"tune-cpu"="znver4"'] if _IS_X86 else []


@functools.cache
def host_level() -> str:
    """Return this CPU's level, or a lower one if Numba's environment variables ask for it."""
    if not _IS_X86:
        return LEVELS[0]
    features = set(codegen.get_host_cpu_features().split(","))
    if config.CPU_FEATURES is not None:  # NUMBA_CPU_NAME=generic empties it.
        features &= set(config.CPU_FEATURES.split(","))
    return highest_x86_level(features, ceiling=config.CPU_NAME)


def highest_x86_level(features: set[str], ceiling: str | None = None) -> str:
    """Return the highest level, up to `ceiling`, that needs only `features` such as "+avx"."""
    reached = "x86-64"
    for level, added in _X86_LEVELS.items():
        if not all(f"+{name}" in features for name in added.split()):
            break
        reached = level
        if level == ceiling:
            break
    return reached


@functools.cache
def target_machine(level: str) -> Any:
    return new_target_machine(level)


def new_target_machine(level: str) -> Any:
    codegen.initialize_llvm()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    if not _IS_X86:
        relocation = "pic" if target.name.startswith("ppc") else "default"
        return target.create_target_machine("generic", opt=3, reloc=relocation, jit=True)
    return target.create_target_machine(level, opt=3, reloc="static", jit=True)
