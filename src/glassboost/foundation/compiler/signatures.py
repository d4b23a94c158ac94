"""The Numba types of a call's arguments. A kernel has one piece of machine code for each set."""

from collections.abc import Sequence
from typing import Any

import numba
from numba import types

Signature = tuple[Any, ...]


def signature_of(arguments: Sequence[Any]) -> Signature:
    return tuple(_shared(numba.typeof(value)) for value in arguments)


def _shared(kind: Any) -> Any:
    """Drop the differences that need no code of their own: read-only arrays, narrow integers."""
    if isinstance(kind, types.Array):
        return types.Array(kind.dtype, kind.ndim, kind.layout)
    if isinstance(kind, types.BaseTuple):
        named = getattr(kind, "instance_class", None)
        return types.BaseTuple.from_types([_shared(each) for each in kind], named)
    return types.int64 if kind in types.signed_domain else kind


def layout_of(kind: Any) -> Any:
    """Describe a type or a signature in full. Numba's name for a named tuple omits its fields."""
    if isinstance(kind, tuple | types.BaseTuple):
        return getattr(kind, "fields", ()), [layout_of(each) for each in kind]
    return str(kind)
