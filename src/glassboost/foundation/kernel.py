"""`@kernel` and `@inline`: the only way that Numba is used.

A kernel takes arrays, scalars and tuples of them, and writes to arrays that it was given. It runs
without the GIL, without bounds checks and without Numba's allocator, so it cannot create or
slice-copy an array. It never uses `fastmath`, which would make bits depend on the CPU. It does not
know whether an array is read-only, so its outputs must be arrays that we allocated.
"""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast

from glassboost.foundation.compiler import entries, lowering
from glassboost.foundation.compiler.machine_code import KernelCode
from glassboost.foundation.compiler.signatures import signature_of

Function = TypeVar("Function", bound=Callable[..., Any])


def inline(function: Function) -> Function:
    """Mark a helper that only kernels and other helpers call."""
    return cast(Function, lowering.helper(function, inlined=True))


def subroutine(function: Function) -> Function:
    """Like `inline`, for a helper too large to compile into each of its callers."""
    return cast(Function, lowering.helper(function, inlined=False))


def kernel(function: Function) -> Function:
    """Compile `function` on its first call from Python, and keep the machine code on disk."""
    compiled = cast(FunctionType, function)
    return cast(Function, functools.wraps(function)(cached_kernel(compiled, compiled)))


def cached_kernel(function: FunctionType, core: FunctionType) -> Callable[..., Any]:
    """`core` names the machine code: it is `function`, or what that reaches by address."""
    code = KernelCode(function, core)
    entry: Callable[..., Any]

    def add_entry(*arguments: Any) -> Any:
        nonlocal entry
        address = code.address(signature_of(arguments))
        entry = entries.new_entry(core.__name__, address, arguments, otherwise=entry)
        return entry(*arguments)

    entry = add_entry

    def call(*arguments: Any) -> Any:
        return entry(*arguments)

    return call
