"""A kernel and one of its signatures as a line of text, as in `compiling/signatures.txt`.

    data.binning._find_slots(int32[::1], float32[:, ::1], grow.rules.Rules(int64, bool), none)

Types are spelled as in Numba. Record dtypes and named tuples go by their names in our modules.
"""

import ast
import functools
import importlib
import sys
from typing import Any

import numba
import numpy as np
from numba import types

from glassboost.foundation.compiler.signatures import Signature

_PACKAGE = "glassboost."


def short_name(thing: Any) -> str:
    return f"{thing.__module__.removeprefix(_PACKAGE)}.{thing.__qualname__}"


def write_declaration(name: str, signature: Signature) -> str:
    return f"{name}({', '.join(map(_spell, signature))})"


def read_declaration(line: str) -> tuple[str, Signature]:
    call: Any = ast.parse(line, mode="eval").body
    return ast.unparse(call.func), tuple(map(_read, call.args))


def _spell(kind: Any) -> str:
    if isinstance(kind, types.Array):
        axes = [":"] * kind.ndim
        if axes and kind.layout != "A":
            axes[-1 if kind.layout == "C" else 0] = "::1"
        return f"{_spell(kind.dtype)}[{', '.join(axes) or '()'}]"
    if isinstance(kind, types.BaseNamedTuple):
        return write_declaration(short_name(kind.instance_class), tuple(kind))
    if isinstance(kind, types.BaseTuple):
        return write_declaration("tuple", tuple(kind))
    return _record_name(kind) if isinstance(kind, types.Record) else str(kind)


@functools.cache
def _record_name(kind: Any) -> str:
    for module in sorted(name for name in list(sys.modules) if name.startswith(_PACKAGE)):
        for name, value in list(vars(sys.modules[module]).items()):
            if isinstance(value, np.dtype) and value == kind.dtype:
                return f"{module.removeprefix(_PACKAGE)}.{name}"
    return "a_dtype_that_no_module_names"


def _read(node: Any) -> Any:
    if isinstance(node, ast.Subscript):
        axes: list[Any] = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        layout = "C" if not axes or axes[-1].step else "F" if axes[0].step else "A"
        return types.Array(_read(node.value), len(axes), layout)
    if isinstance(node, ast.Call):
        named = None if isinstance(node.func, ast.Name) else _look_up(node.func)
        if named and len(named._fields) != len(node.args):
            raise AttributeError(f"{named.__name__} has other fields than {ast.unparse(node)}.")
        return types.BaseTuple.from_types([_read(each) for each in node.args], named)
    if isinstance(node, ast.Attribute):
        return numba.from_dtype(_look_up(node))
    return types.boolean if node.id == "bool" else getattr(types, node.id)


def _look_up(node: Any) -> Any:
    return getattr(importlib.import_module(_PACKAGE + ast.unparse(node.value)), node.attr)
