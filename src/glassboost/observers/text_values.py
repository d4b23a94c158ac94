"""Arrays as lines of text. Every number reads back as the same number."""

import json
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from glassboost.foundation.arrays import Array, Records


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def array_lines(array: Any, limit: int | None) -> Iterator[str]:
    """Yield one line per row, up to `limit` values in all. A record counts as one value.

    If values are left out, a checksum of the whole array follows, so that any change shows.
    """
    if not isinstance(array, np.ndarray):
        yield from _sparse_lines(array, limit)
    elif array.dtype.names and array.ndim < 2:
        yield from record_lines(array.reshape(-1)[:limit])
    else:
        yield from _dense_lines(array, limit)
    if limit is not None and array.size > limit:
        yield f"... {array.size - limit} more, crc32 of all {_checksum(array):08x}"


def record_lines(records: Records) -> list[str]:
    """Return a JSON object for each of the (rows,) `records`."""
    names = records.dtype.names or ()
    columns = [_shortest(records[name]).tolist() for name in names]
    return [as_json(dict(zip(names, row, strict=True))) for row in zip(*columns, strict=True)]


def _dense_lines(array: Array, limit: int | None) -> Iterator[str]:
    cells, width = _formatted(array.flat[:limit]), max(array[:1].size, 1)
    for row, start in enumerate(range(0, len(cells), width)):
        yield f"{row}: {' '.join(cells[start : start + width])}"


def _sparse_lines(matrix: Any, limit: int | None) -> Iterator[str]:
    pairs = zip(matrix.indices[:limit].tolist(), _formatted(matrix.data[:limit]), strict=True)
    cells = [f"{column}={value}" for column, value in pairs]
    bounds = np.minimum(matrix.indptr, len(cells))
    for row in np.flatnonzero(np.diff(bounds)).tolist():
        yield f"{row}: {' '.join(cells[bounds[row] : bounds[row + 1]])}"


def _formatted(values: Array) -> list[str]:
    if values.dtype.names:
        fields = (_formatted(values[name]) for name in values.dtype.names)
        return [",".join(cell) for cell in zip(*fields, strict=True)]
    return list(map(repr, _shortest(values).tolist()))


def _shortest(values: Array) -> Array:
    """Turn a float32 0.1 into a double that prints as 0.1, not as 0.10000000149011612."""
    if values.dtype != np.float32:
        return values
    with np.printoptions(legacy=False):
        return values.astype(str).astype(np.float64)


def _checksum(array: Any, so_far: int = 0) -> int:
    if not isinstance(array, np.ndarray):
        parts = [array.indptr.astype(np.int64), array.indices.astype(np.int64), array.data]
    elif array.dtype.names:
        parts = [array[name] for name in array.dtype.names]
    elif array.dtype.kind in "OU":
        return zlib.crc32(json.dumps(array.tolist()).encode(), so_far)
    else:
        # The sign of a NaN depends on the CPU that made it.
        same_nans = np.where(np.isnan(array), np.nan, array) if array.dtype.kind == "f" else array
        return zlib.crc32(np.ascontiguousarray(same_nans).data, so_far)
    for part in parts:
        so_far = _checksum(part, so_far)
    return so_far
