"""A fixed-point gradient and hessian in one vector register. Only kernels can use these.

Every array here is contiguous, with a last axis of 2. An index counts its pairs.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from glassboost.foundation.intrinsics import item_address

_LONGS = ir.VectorType(ir.IntType(64), 2)
_FLOATS = ir.VectorType(ir.FloatType(), 2)
_DOUBLES = ir.VectorType(ir.DoubleType(), 2)


class _PairType(types.Type):
    def __init__(self) -> None:
        super().__init__("Pair")


_PAIR = _PairType()


@register_model(_PairType)
class _PairModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _PairType) -> None:
        super().__init__(manager, kind, _LONGS)


@intrinsic
def zero_pair(_: Any) -> Any:
    return _PAIR(), lambda *_: ir.Constant(_LONGS, None)


@intrinsic
def fixed_pair(_: Any, pairs: Any, row: Any, scales: Any) -> Any:
    """Return `int(pairs[row] * scales)` of float32 `pairs`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = item_address(context, builder, signature, arguments, _FLOATS)
        factors = ir.Constant(_DOUBLES, ir.Undefined)
        for half in range(2):
            scale = builder.extract_value(arguments[2], half)
            factors = builder.insert_element(factors, scale, ir.IntType(32)(half))
        pair = builder.fpext(builder.load(address, align=4), _DOUBLES)
        return builder.fptosi(builder.fmul(pair, factors), _LONGS)

    return _PAIR(pairs, types.int64, scales), generate


@intrinsic
def read_pair(_: Any, pairs: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(item_address(context, builder, signature, arguments, _LONGS), align=8)

    return _PAIR(pairs, types.int64), generate


@intrinsic
def write_pair(_: Any, pairs: Any, index: Any, pair: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = item_address(context, builder, signature, arguments, _LONGS)
        builder.store(arguments[2], address, align=8)

    return types.void(pairs, types.int64, _PAIR), generate


@intrinsic
def pair_address(_: Any, pairs: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = item_address(context, builder, signature, arguments, _LONGS)
        return builder.ptrtoint(address, ir.IntType(64))

    return types.int64(pairs, types.int64), generate


@intrinsic
def add_pair(_: Any, address: Any, offset: Any, pair: Any) -> Any:
    """Add to the pair that lies `offset` pairs beyond a `pair_address`."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        cell = builder.gep(builder.inttoptr(arguments[0], _LONGS.as_pointer()), [arguments[1]])
        builder.store(builder.add(builder.load(cell, align=8), arguments[2]), cell, align=8)

    return types.void(types.int64, types.int64, _PAIR), generate


@intrinsic
def differ(_: Any, one: Any, other: Any) -> Any:
    """Return 1 if either half differs, and else 0."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.xor(*arguments), ir.IntType(128))
        return builder.zext(builder.icmp_unsigned("!=", bits, bits.type(0)), ir.IntType(64))

    return types.int64(_PAIR, _PAIR), generate


@intrinsic
def or_zero(_: Any, pair: Any, is_kept: Any) -> Any:
    """Return `pair` if `is_kept`, and else zeros, with no branch."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        mask = builder.sext(arguments[1], ir.IntType(64))
        masks = ir.Constant(_LONGS, ir.Undefined)
        for half in range(2):
            masks = builder.insert_element(masks, mask, ir.IntType(32)(half))
        return builder.and_(arguments[0], masks)

    return _PAIR(_PAIR, types.boolean), generate


@intrinsic
def plus(_: Any, one: Any, other: Any) -> Any:
    return _PAIR(_PAIR, _PAIR), lambda _, builder, __, both: builder.add(*both)


@intrinsic
def minus(_: Any, one: Any, other: Any) -> Any:
    return _PAIR(_PAIR, _PAIR), lambda _, builder, __, both: builder.sub(*both)
