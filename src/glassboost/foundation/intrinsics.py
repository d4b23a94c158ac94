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

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_TASK = ir.FunctionType(ir.VoidType(), [_I64] * 3)
_PAIR = types.UniTuple(types.int64, 2)


def item_address(
    context: Any, builder: Any, signature: Any, arguments: Any, kind: Any = None, at: int = 0
) -> Any:
    """Point to item `arguments[at + 1]` of the array `arguments[at]`, seen as items of `kind`."""
    start = context.make_array(signature.args[at])(context, builder, arguments[at]).data
    start = start if kind is None else builder.bitcast(start, kind.as_pointer())
    return builder.gep(start, [arguments[at + 1]])


@intrinsic
def copy_every_other(_: Any, source: Any, first: Any, out: Any, place: Any) -> Any:
    """Do `out[place : place + 8] = source[first : first + 16 : 2]` on contiguous float32.

    Left to itself, the compiler may use a gather, which is several times slower.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def vector_at(at: int, width: int) -> Any:
            address = item_address(context, builder, signature, arguments, at=at)
            return builder.bitcast(address, ir.VectorType(ir.FloatType(), width).as_pointer())

        both = builder.load(vector_at(0, 16), align=4)
        evens = ir.Constant(ir.VectorType(_I32, 8), list(range(0, 16, 2)))
        builder.store(builder.shuffle_vector(both, both, evens), vector_at(2, 8), align=4)

    return types.void(source, types.int64, out, types.int64), generate


@intrinsic
def deal_sixteen(
    _: Any, source: Any, first: Any, chosen: Any, at: Any, others: Any, other_at: Any, mask: Any
) -> Any:
    """Write those of `source[first : first + 16]` that `mask` has a bit for to `chosen[at:]`, and
    the rest to `others[other_at:]`. Return the count of bits.

    All arrays are contiguous uint32. Both outputs are overwritten for 16 cells. This is a few
    instructions with AVX-512, and no faster than a loop without.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        numbers, flags = ir.VectorType(_I32, 16), ir.VectorType(ir.IntType(1), 16)

        def vector_at(at: int) -> Any:
            address = item_address(context, builder, signature, arguments, at=at)
            return builder.bitcast(address, numbers.as_pointer())

        kind, name = (
            ir.FunctionType(numbers, [numbers, flags, numbers]),
            "llvm.experimental.vector.compress.v16i32",
        )
        compress = cgutils.get_or_insert_function(builder.module, kind, name)
        values, bits = (
            builder.load(vector_at(0), align=4),
            builder.trunc(arguments[6], ir.IntType(16)),
        )
        for at, own_bits in ((2, bits), (4, builder.not_(bits))):
            packed = builder.call(
                compress,
                [values, builder.bitcast(own_bits, flags), ir.Constant(numbers, ir.Undefined)],
            )
            builder.store(packed, vector_at(at), align=4)
        return builder.ctpop(arguments[6])

    index = types.int64
    return index(source, index, chosen, index, others, index, index), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to load cell `offset` of a contiguous array into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = item_address(context, builder, signature, arguments)
        cell = builder.bitcast(address, ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [cell.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [cell, _I32(0), _I32(3), _I32(1)])

    return types.void(array, types.int64), generate


@intrinsic
def atomic_read(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cell = item_address(context, builder, signature, arguments)
        return builder.load_atomic(cell, "acquire", 8, typ=_I64)

    return types.int64(array, types.int64), generate


def _atomic_change(operation: str) -> Callable[[Any, int, int], int]:
    @intrinsic
    def change(_: Any, array: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            cell = item_address(context, builder, signature, arguments)
            return builder.atomic_rmw(operation, cell, arguments[2], "seq_cst")

        return types.int64(array, types.int64, types.int64), generate

    return change


# Each changes a cell of an int64 vector, and returns what it held before.
atomic_add, atomic_write = _atomic_change("add"), _atomic_change("xchg")


def task_addresses(task: Any) -> Callable[[Any], tuple[int, int]]:
    """Return what gives `call_task` its addresses, from the arguments of the subroutine `task`.

    The arguments lie on the stack, so they last only until the kernel that asked returns.
    """

    @intrinsic
    def addresses(_: Any, packed: Any) -> Any:
        parameters = (types.int64, types.int64, *packed)
        task.compile(parameters)
        compiled = task.overloads[parameters]

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            stored = cgutils.alloca_once_value(builder, arguments[0])
            entry = ir.Function(builder.module, _TASK, "task_entry")
            entry.linkage = "internal"
            body, (address, *place) = ir.IRBuilder(entry.append_basic_block()), entry.args
            values = cgutils.unpack_tuple(body, body.load(body.inttoptr(address, stored.type)))
            context.add_linking_libs([compiled.library])
            context.call_internal_no_propagate(
                body, compiled.fndesc, compiled.signature, [*place, *values]
            )
            body.ret_void()
            both = [builder.ptrtoint(pointer, _I64) for pointer in (entry, stored)]
            return context.make_tuple(builder, signature.return_type, both)

        return _PAIR(packed), generate

    return addresses


@intrinsic
def call_task(_: Any, function: Any, packed: Any, index: Any, seat: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.call(builder.inttoptr(arguments[0], _TASK.as_pointer()), arguments[1:])

    return types.void(*[types.int64] * 4), generate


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
