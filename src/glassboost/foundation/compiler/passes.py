"""Numba's passes, less the work that kernels do not need. The results are the same, but sooner."""

from typing import Any

from numba import types
from numba.core import cgutils, compiler, lowering, typed_passes, typing, untyped_passes
from numba.core.compiler_machinery import register_pass
from numba.np import arrayobj

# For inner functions, `with` blocks, array expressions and `inspect_types`.
_UNNEEDED = (
    untyped_passes.InlineClosureLikes,
    untyped_passes.WithLifting,
    typed_passes.NopythonRewrites,
    typed_passes.AnnotateTypes,
)


def kernel_pipeline(state: Any) -> Any:
    manager = compiler.DefaultPassBuilder.define_nopython_pipeline(state)
    manager.passes = [
        (_KernelLowering if kind is typed_passes.NativeLowering else kind, description)
        for kind, description in manager.passes
        if kind not in _UNNEEDED
    ]
    manager.finalize()
    return manager


class TypingContext(typing.Context):
    """Shares the tables of Numba's own context, and remembers the type of each built-in call.

    Numba tries every definition of an operator again at each use.
    """

    def __init__(self, usual: typing.Context) -> None:
        self.__dict__ = dict(vars(usual))
        self._resolved: dict[Any, Any] = {}

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        is_ours = isinstance(function, types.Dispatcher | types.BoundFunction)
        # A constant index, such as a slice, comes as a value.
        if is_ours or keywords or not all(isinstance(each, types.Type) for each in arguments):
            return super().resolve_function_type(function, arguments, keywords)
        call = function, tuple(arguments)
        if self._resolved.get(call) is None:
            self._resolved[call] = super().resolve_function_type(function, arguments, keywords)
        return self._resolved[call]


class _Lower(lowering.Lower):
    """Writes fewer instructions, which LLVM would only have to read and remove."""

    def delvar(self, name: str) -> None:
        """Kernels count no references, so a variable's end needs no code."""

    def lower_getitem(self, result: Any, expr: Any, array: Any, index: Any, signature: Any) -> Any:
        if (cell := self._cell(array, index)) is None:
            return super().lower_getitem(result, expr, array, index, signature)
        value = arrayobj.load_item(self.context, self.builder, self.typeof(array.name), cell)
        return self.context.cast(self.builder, value, signature.return_type, result)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> None:
        if (cell := self._cell(array, index)) is None:
            super().lower_setitem(array, index, value, signature)
            return
        kind, item = self.typeof(array.name), self._cast_var(value, signature.args[2])
        item = self.context.cast(self.builder, item, signature.args[2], kind.dtype)
        arrayobj.store_item(self.context, self.builder, kind, item, cell)

    def _cell(self, array: Any, index: Any) -> Any:
        """Point to the cell if `index` is an integer for each axis. Numba would copy the array's
        description to the stack first, at each access."""
        context, builder = self.context, self.builder
        kind, index_kind = self.typeof(array.name), self.typeof(index.name)
        is_tuple = isinstance(index_kind, types.BaseTuple)
        index_kinds = list(index_kind) if is_tuple else [index_kind]
        if type(kind) is not types.Array or context.enable_boundscheck:
            return None
        if [isinstance(each, types.Integer) for each in index_kinds] != [True] * kind.ndim:
            return None
        model, fields = context.data_model_manager[kind], self.loadvar(array.name)
        shape = cgutils.unpack_tuple(builder, model.get(builder, fields, "shape"))
        strides = cgutils.unpack_tuple(builder, model.get(builder, fields, "strides"))
        given = self.loadvar(index.name)
        indices = cgutils.unpack_tuple(builder, given) if is_tuple else [given]
        indices = [
            arrayobj.fix_integer_index(context, builder, *each)
            for each in zip(index_kinds, indices, shape, strict=True)
        ]
        data = model.get(builder, fields, "data")
        return cgutils.get_item_pointer2(
            context, builder, data, shape, strides, kind.layout, indices
        )


@register_pass(mutates_CFG=True, analysis_only=False)
class _KernelLowering(typed_passes.BaseNativeLowering):
    _name = "glassboost_lowering"
    lowering_class = _Lower
