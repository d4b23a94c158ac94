"""Machine operations that Numba has no spelling for. Only kernels can call them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# Indexing by an unsigned number spares Numba's test for negative indices.
unsigned: Any = np.uint64
signed: Any = np.int64

_I32 = ir.IntType(32)
_PAIR = ir.VectorType(ir.IntType(64), 2)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


@intrinsic
def add_pair(_: Any, array: Any, offset: Any, first: Any, second: Any) -> Any:
    """Add to the int64 cells `offset` and `offset + 1` of a contiguous array in one instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cell = builder.bitcast(_address(context, builder, signature, arguments), _PAIR.as_pointer())
        pair = builder.insert_element(ir.Constant(_PAIR, ir.Undefined), arguments[2], _I32(0))
        pair = builder.insert_element(pair, arguments[3], _I32(1))
        builder.store(builder.add(builder.load(cell, align=8), pair), cell, align=8)

    return types.void(array, types.int64, types.int64, types.int64), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to load cell `offset` of a contiguous array into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        cell = builder.bitcast(address, ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [cell.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [cell, _I32(0), _I32(3), _I32(1)])

    return types.void(array, types.int64), generate


def _reinterpretation(source: Any, target: Any) -> Callable[[Any], Any]:
    @intrinsic
    def reinterpret(_: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), generate

    return reinterpret


bits_of_float = _reinterpretation(types.float32, types.uint32)
float_of_bits = _reinterpretation(types.uint32, types.float32)
bits_of_double = _reinterpretation(types.float64, types.int64)
double_of_bits = _reinterpretation(types.int64, types.float64)
