"""State that Python and compiled code share, and compiled functions that call each other.

A `Struct` is a block of 8-byte words with named, typed fields. Compiled code gets a pointer to it,
so a call costs the same however many arrays it carries. A `@step` is compiled on its own, when it
is first needed, and called by address. So a training compiles only the steps that it uses.
"""

import ctypes
import inspect
import struct
import typing
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from types import FunctionType
from typing import Any, ClassVar, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import imputils
from numba.core.typing import templates
from numba.extending import intrinsic, models, register_model
from numba.np.numpy_support import as_dtype
from numpy.typing import DTypeLike

from glassboost.foundation.compiler.machine_code import StepCode
from glassboost.foundation.compiler.signatures import layout_of

_WORD = ir.IntType(64)
_SCALARS = {int: ("q", types.int64), bool: ("q", types.boolean), float: ("d", types.float64)}


if typing.TYPE_CHECKING:
    Hook = Any  # Python sets such a field to `step.on(struct)` or None.
else:

    class Hook(NamedTuple):
        """A step with its first argument. Compiled code runs it with `call`. Unset, it is zeros."""

        function: int
        target: int


@dataclass(frozen=True)
class _Field:
    """`words` packs the field's value at the word `place`. For `last_axes`, see `array`."""

    kind: Any
    place: int
    words: struct.Struct
    last_axes: tuple[int, ...]

    @cached_property
    def is_number(self) -> bool:
        return isinstance(self.kind, types.Number | types.Boolean)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return as_dtype(self.kind.dtype)


class _Declared(NamedTuple):
    kind: Any
    last_axes: tuple[int, ...]


def array(dtype: DTypeLike, ndim: int = 1, last_axes: tuple[int, ...] = ()) -> Any:
    """Declare a field that holds a C-contiguous array.

    last_axes : their lengths, where those are fixed. A loop vectorises only if its stride is known.
    """
    return _Declared(types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "C"), last_axes)


class Struct:
    """Annotated attributes are fields: numbers, named tuples of them, arrays, hooks and structs.

    All start as zero or empty. Compiled code can change numbers and the contents of arrays.
    Python keeps alive whatever it puts in a field.
    """

    fields: ClassVar[dict[str, _Field]] = {}
    numba_type: ClassVar["StructType"]
    _n_words: ClassVar[int] = 0
    address: int

    def __init_subclass__(cls) -> None:
        cls.fields = dict(cls.fields)
        for name, annotation in inspect.get_annotations(cls).items():
            declared, last_axes = vars(cls).get(name, _Declared(annotation, ()))
            kind, codes = _layout(declared)
            cls.fields[name] = field = _Field(kind, cls._n_words, struct.Struct(codes), last_axes)
            cls._n_words += len(codes)
            if annotation in _SCALARS:
                setattr(cls, name, property(_reader(field, annotation)))
        cls.numba_type = StructType(cls)

    def __init__(self, **values: Any) -> None:
        memory = (ctypes.c_int64 * self._n_words)()
        vars(self).update(_memory=memory, address=ctypes.addressof(memory))
        self.update(**values)

    def update(self, **values: Any) -> None:
        for name, value in values.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        own = self.__dict__
        if value is not None and own.get(name) is value:
            return
        field = self.fields.get(name)
        if field is None:
            own[name] = value
        elif field.is_number:
            field.words.pack_into(own["_memory"], 8 * field.place, value)
        else:
            field.words.pack_into(own["_memory"], 8 * field.place, *_words(value, field, name))
            # A struct that held itself would keep its arrays until the garbage collector came.
            own[name] = None if isinstance(value, BoundStep) and value.target is self else value


def _layout(declared: Any) -> tuple[Any, str]:
    """Return a field's type in compiled code, and the `struct` codes of its words."""
    if isinstance(declared, types.Array):
        return declared, "q" * (1 + declared.ndim)
    if declared in _SCALARS:
        return _SCALARS[declared][::-1]
    if issubclass(declared, Struct):
        return declared.numba_type, "q"
    codes, kinds = zip(*map(_SCALARS.__getitem__, declared.__annotations__.values()), strict=True)
    return types.BaseTuple.from_types(kinds, declared), "".join(codes)


def _reader(field: _Field, kind: type) -> Callable[[Any], Any]:
    unpack, offset = field.words.unpack_from, 8 * field.place
    return lambda self: kind(unpack(self._memory, offset)[0])


def _words(value: Any, field: _Field, name: str) -> tuple[Any, ...]:
    kind = field.kind
    if isinstance(kind, types.Array):
        if value.dtype != field.dtype or value.ndim != kind.ndim or not value.flags.c_contiguous:
            raise TypeError(f"`{name}` takes {kind}, not {numba.typeof(value)}.")
        if field.last_axes and value.shape[-len(field.last_axes) :] != field.last_axes:
            raise TypeError(f"`{name}` takes a shape that ends in {field.last_axes}.")
        return value.ctypes.data, *value.shape
    if isinstance(kind, StructType):
        return (value.address,)
    if isinstance(value, BoundStep):
        return value.address, value.target.address
    return (0, 0) if value is None else value


class Step:
    """`function(struct, ...) -> int`, whose other arguments are integers or structs.

    If the first is annotated with a union of structs, there is machine code for each of them.
    """

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        first, *rest = (function.__annotations__[n] for n in inspect.signature(function).parameters)
        others = [types.int64 if kind is int else kind.numba_type for kind in rest]
        self.signatures = {
            kind: (kind.numba_type, *others) for kind in typing.get_args(first) or [first]
        }
        self._code = StepCode(function, list(self.signatures.values()))
        self._prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * (1 + len(rest)))
        self._compiled: dict[type, tuple[int, Callable[..., int]]] = {}

    def __call__(self, target: Struct, *integers: int) -> int:
        """Run the step without the GIL."""
        compiled = self._compiled.get(type(target)) or self._compile(type(target))
        return compiled[1](target.address, *integers)

    def on(self, target: Struct) -> Any:
        """Return what a `Hook` field takes."""
        compiled = self._compiled.get(type(target)) or self._compile(type(target))
        return BoundStep(compiled[0], target)

    def _compile(self, kind: type) -> tuple[int, Callable[..., int]]:
        address = self._code.address(self.signatures[kind])
        self._compiled[kind] = address, self._prototype(address)
        return self._compiled[kind]


class BoundStep(NamedTuple):
    address: int
    target: Struct


def step(function: Callable[..., int]) -> Step:
    return Step(typing.cast(FunctionType, function))


# What Numba needs to know


class StructType(types.Type):
    """Its name spells out the layout, so that machine code is never used with another."""

    def __init__(self, cls: type[Struct]) -> None:
        self.cls = cls
        layout = ", ".join(
            f"{name}: {layout_of(field.kind)} {field.last_axes}"
            for name, field in cls.fields.items()
        )
        super().__init__(f"{cls.__name__}({layout})")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return self.cls.__name__, ()


@register_model(StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: StructType) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@templates.infer_getattr
class _StructAttributes(templates.AttributeTemplate):
    key = StructType

    def generic_resolve(self, kind: StructType, name: str) -> Any:
        return kind.cls.fields[name].kind if name in kind.cls.fields else None


@imputils.lower_getattr_generic(StructType)
def _read_field(context: Any, builder: Any, owner: StructType, pointer: Any, name: str) -> Any:
    field = owner.cls.fields[name]
    kind = field.kind

    def word(index: int, as_kind: Any = types.int64) -> Any:
        if as_kind == types.boolean:
            return builder.icmp_signed("!=", word(index), _WORD(0))
        cell = builder.gep(pointer, [_WORD(field.place + index)])
        value = builder.load(builder.bitcast(cell, context.get_value_type(as_kind).as_pointer()))
        if not field.is_number:  # Only Python changes it.
            value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if isinstance(kind, types.BaseTuple):
        return context.make_tuple(builder, kind, [word(*each) for each in enumerate(kind)])
    if not isinstance(kind, types.Array):
        return word(0, kind)
    view = context.make_array(kind)(context, builder)
    shape = [word(1 + axis) for axis in range(kind.ndim - len(field.last_axes))]
    shape += map(_WORD, field.last_axes)
    strides = [_WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.bitcast(word(0, types.voidptr), view.data.type)
    context.populate_array(
        view, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
    )
    return view._getvalue()


@imputils.lower_setattr_generic(StructType)
def _write_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    field = signature.args[0].cls.fields[name]
    stored = types.float64 if field.kind == types.float64 else types.int64
    value = context.cast(builder, arguments[1], signature.args[1], stored)
    cell = builder.gep(arguments[0], [_WORD(field.place)])
    builder.store(value, builder.bitcast(cell, value.type.as_pointer()))


@intrinsic
def call(_: Any, hook: Any, *rest: Any) -> Any:
    """Run a `Hook` with its further arguments, and return its result."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function, target = (builder.extract_value(arguments[0], i) for i in range(2))
        words = [target]
        for index, kind in enumerate(signature.args[1]):
            value = builder.extract_value(arguments[1], index)
            is_struct = isinstance(kind, StructType)
            words.append(
                builder.ptrtoint(value, _WORD)
                if is_struct
                else context.cast(builder, value, kind, types.int64)
            )
        prototype = ir.FunctionType(_WORD, [_WORD] * len(words))
        return builder.call(builder.inttoptr(function, prototype.as_pointer()), words)

    return types.int64(hook, types.StarArgTuple.from_types(rest)), generate
