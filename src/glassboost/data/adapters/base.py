"""The input and output types of every adapter, and the conversion of numbers to float32."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from glassboost.data.blocks import Block
from glassboost.data.schema import Schema
from glassboost.foundation.arrays import Array, Bools, Floats
from glassboost.foundation.errors import GlassboostError


class Options(NamedTuple):
    missing: float
    enable_categorical: bool | None
    feature_names: Any
    n_threads: int

    def named(self, schema: Schema, own_names: Any = None) -> Schema:
        names = own_names if self.feature_names is None else self.feature_names
        return schema if names is None else schema.with_names(names)


class Converted(NamedTuple):
    """A container's features as float32, with their schema.

    originals : given a mask of columns, yields those that float32 may have rounded, each with its
        non-missing values in their original type
    """

    block: Block
    schema: Schema
    originals: Callable[[Bools], Iterator[tuple[int, Array]]]


def may_round(dtype: np.dtype[Any]) -> bool:
    return not np.can_cast(dtype, np.float32)


def to_canonical(source: Array, missing: float, out: Floats) -> int | None:
    """Write `source` to the equally shaped `out`. Return the flat index of an infinity, if any."""
    with np.errstate(over="ignore", invalid="ignore"):
        out[...] = source
        out += np.float32(0)  # -0.0 + 0.0 is 0.0.
        if missing == missing:
            marker = np.float32(missing)
            # Every overflow gives the same float32, so only the original can match such a marker.
            is_missing = source == np.float64(missing) if np.isinf(marker) else out == marker
            out[is_missing] = np.nan
    infinite = np.isinf(out)
    return int(infinite.argmax()) if infinite.any() else None


def infinity_error(value: Any, row: int, column: int, schema: Schema) -> GlassboostError:
    fault = "is not finite" if np.isinf(value) else "is too large for float32 and would be inf"
    return GlassboostError(
        f"Input data contains `inf` or a value too large: the value {value!s} in row {row}, "
        f"column {column} ({schema.name(column)!r}) {fault}. "
        "Replace it, or pass it as `missing`."
    )
