"""The machine code through which a kernel or a step is called.

A kernel's entry is a built-in function of Python. It compares its arguments with those of the call
that it was made for, reads arrays straight from NumPy's structure, and runs the kernel without the
GIL. If the arguments differ, it passes them on to the next function. So a kernel's entries form a
chain that ends in Python, where a missing entry is added.
"""

import ctypes
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

_INT, _WORD, _POINTER = ir.IntType(32), cgutils.intp_t, cgutils.voidptr_t
_HEADER = ir.ArrayType(ir.IntType(8), object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p))
# `PyArrayObject_fields`, which is part of NumPy's stable binary interface.
_ARRAY_FIELDS = {
    "header": _HEADER,
    "type": _POINTER,
    "data": _POINTER,
    "ndim": _INT,
    "shape": _WORD.as_pointer(),
    "strides": _WORD.as_pointer(),
    "base": _POINTER,
    "dtype": _POINTER,
    "flags": _INT,
}
_CONTIGUITY_FLAGS = 3
_METH_FASTCALL = 0x80
_PY_EQ = 2


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.POINTER(_MethodDefinition), ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def new_entry(
    name: str, address: int, arguments: Sequence[Any], otherwise: Callable[..., Any]
) -> Callable[..., Any]:
    """Return a function that runs the code at `address` on arguments like these."""
    # Python keeps only a pointer to the definition, so the function's own tuple keeps it alive.
    definition = _MethodDefinition(name.encode(), address, _METH_FASTCALL, None)
    return _new_builtin(definition, (otherwise, *_traits(arguments), definition), None)


def _traits(values: Sequence[Any]) -> Iterator[Any]:
    """Yield what `_EntryWriter` compares, in its order."""
    for value in values:
        yield type(value)
        if isinstance(value, np.ndarray):
            yield from (value.dtype, value.flags.num & _CONTIGUITY_FLAGS)
        elif isinstance(value, np.void):
            yield value.dtype
        elif isinstance(value, tuple):
            yield from _traits(value)


def python_entry(lowered: Any, signature: Sequence[Any], symbol: str) -> Any:
    """Return an LLVM module with the entry `symbol` of a lowered function."""
    module = lowered.target_context.create_module(symbol)
    _EntryWriter(lowered, module, symbol).write(signature)
    return llvm.parse_assembly(str(module))


def c_entry(lowered: Any, symbol: str) -> Any:
    """Return an LLVM module with the C function `symbol`, whose arguments are plain words."""
    context, signature = lowered.target_context, lowered.signature
    module = context.create_module(symbol)
    returns, *takes = map(context.get_value_type, (signature.return_type, *signature.args))
    function = ir.Function(module, ir.FunctionType(returns, takes), symbol)
    builder = ir.IRBuilder(function.append_basic_block())
    status, result = _call_lowered(builder, lowered, function.args)
    with cgutils.if_unlikely(builder, status.is_error):
        # Only a bug of ours raises, and C cannot pass that on. Going on could give a wrong model.
        context.get_python_api(builder).fatal_error(f"{lowered.fndesc.qualname} failed")
    builder.ret(result)
    return llvm.parse_assembly(str(module))


def _call_lowered(builder: Any, lowered: Any, values: Sequence[Any]) -> tuple[Any, Any]:
    context, signature = lowered.target_context, lowered.signature
    function = context.declare_function(builder.module, lowered.fndesc)
    return context.call_conv.call_function(
        builder, function, signature.return_type, signature.args, values, attrs=("noinline",)
    )


class _EntryWriter:
    def __init__(self, lowered: Any, module: Any, symbol: str) -> None:
        self.lowered, self.context = lowered, lowered.target_context
        kind = ir.FunctionType(_POINTER, [_POINTER, _POINTER.as_pointer(), _WORD])
        self.function = ir.Function(module, kind, symbol)
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self.python = self.context.get_python_api(self.builder)
        self.mismatch = self.function.append_basic_block("mismatch")
        self.trait_places = itertools.count(1)

    def write(self, signature: Sequence[Any]) -> None:
        builder, (own, objects, count) = self.builder, self.function.args
        with builder.goto_block(self.mismatch):
            otherwise = self.python.tuple_getitem(own, 0)
            null = _POINTER(None)
            builder.ret(
                self._call("PyObject_Vectorcall", _POINTER, otherwise, objects, count, null)
            )
        self._require(count, _WORD(len(signature)))
        readers = [self._check(kind, self._item(objects, at)) for at, kind in enumerate(signature)]
        values = [read() for read in readers]
        with cgutils.if_unlikely(builder, self.python.c_api_error()):  # An integer overflowed.
            builder.ret(_POINTER(None))
        self._run(values)

    def _run(self, values: list[Any]) -> None:
        builder, python, signature = self.builder, self.python, self.lowered.signature
        *named, last = signature.args or [None]
        if isinstance(last, types.StarArgTuple | types.StarArgUniTuple):
            values[len(named) :] = [self.context.make_tuple(builder, last, values[len(named) :])]
        thread = python.save_thread()
        status, result = _call_lowered(builder, self.lowered, values)
        python.restore_thread(thread)
        with cgutils.if_unlikely(builder, status.is_error):
            python.err_set_string("PyExc_RuntimeError", f"{self.lowered.fndesc.qualname} failed")
            builder.ret(_POINTER(None))
        builder.ret(python.from_native_return(signature.return_type, result, None))

    def _check(self, kind: Any, value: Any) -> Callable[[], Any]:
        """Write the checks of one argument. Return what writes its conversion, after all checks."""
        self._require(self._field(value, "type"), self._next_trait())
        if isinstance(kind, types.Array):
            self._require(self._field(value, "ndim"), _INT(kind.ndim))
            self._require_dtype(self._field(value, "dtype"))
            flags = self.builder.and_(self._field(value, "flags"), _INT(_CONTIGUITY_FLAGS))
            expected = self.python.long_as_longlong(self._next_trait())
            self._require(flags, self.builder.trunc(expected, _INT))
            return functools.partial(self._array, kind, value)
        if isinstance(kind, types.BaseTuple):
            self._require(self.python.tuple_size(value), _WORD(len(kind)))
            items = [
                self._check(each, self.python.tuple_getitem(value, at))
                for at, each in enumerate(kind)
            ]
            return lambda: self.context.make_tuple(self.builder, kind, [read() for read in items])
        if isinstance(kind, types.Record):
            dtype = self.python.object_getattr_string(value, "dtype")
            self.python.decref(dtype)  # The record holds it.
            self._require_dtype(dtype)
        return functools.partial(self._scalar, kind, value)

    def _array(self, kind: Any, value: Any) -> Any:
        array = self.context.make_array(kind)(self.context, self.builder)
        shape, strides = self._field(value, "shape"), self._field(value, "strides")
        populate_array(
            array,
            data=self.builder.bitcast(self._field(value, "data"), array.data.type),
            shape=[self._item(shape, axis) for axis in range(kind.ndim)],
            strides=[self._item(strides, axis) for axis in range(kind.ndim)],
            itemsize=self.context.get_abi_sizeof(self.context.get_data_type(kind.dtype)),
            meminfo=None,
        )
        return array._getvalue()

    def _scalar(self, kind: Any, value: Any) -> Any:
        native = self.python.to_native_value(kind, value)
        if native.cleanup is not None:
            native.cleanup()  # The caller holds the argument, and so its memory.
        return native.value

    def _require(self, found: Any, expected: Any) -> None:
        same = self.function.append_basic_block()
        self.builder.cbranch(self.builder.icmp_unsigned("==", found, expected), same, self.mismatch)
        self.builder.position_at_end(same)

    def _require_dtype(self, dtype: Any) -> None:
        equal = self._call(
            "PyObject_RichCompareBool", _INT, dtype, self._next_trait(), _INT(_PY_EQ)
        )
        self._require(equal, _INT(1))

    def _next_trait(self) -> Any:
        return self.python.tuple_getitem(self.function.args[0], next(self.trait_places))

    def _field(self, value: Any, name: str) -> Any:
        """Read a field of an array, or the `type` of any object."""
        layout = ir.LiteralStructType(_ARRAY_FIELDS.values())
        fields = self.builder.bitcast(value, layout.as_pointer())
        place = list(_ARRAY_FIELDS).index(name)
        return self.builder.load(self.builder.gep(fields, [_INT(0), _INT(place)]))

    def _item(self, pointer: Any, index: int) -> Any:
        return self.builder.load(self.builder.gep(pointer, [_WORD(index)]))

    def _call(self, name: str, returns: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(returns, [each.type for each in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, arguments)
