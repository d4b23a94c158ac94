"""NumPy arrays of any numeric type and layout, and lists of rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from glassboost.data.adapters.base import (
    Converted,
    Options,
    infinity_error,
    may_round,
    to_canonical,
)
from glassboost.data.blocks import DenseBlock, rows_in_chunk
from glassboost.data.limits import check_shape
from glassboost.data.schema import Schema
from glassboost.foundation.arrays import Array, Bools, on_host
from glassboost.foundation.errors import GlassboostError, WrongTypeError
from glassboost.foundation.threads import run_row_blocks


def read_array(data: Any, options: Options) -> Converted:
    source = as_numbers(data, "The data")
    if source.ndim != 2:
        raise GlassboostError(
            f"The data must be 2-dimensional, (rows, columns), but has shape {source.shape}. "
            "Use reshape(-1, 1) for one column, or reshape(1, -1) for one row."
        )
    return read_numbers(source, options.named(Schema(source.shape[1])), options)


def read_numbers(source: Array, schema: Schema, options: Options) -> Converted:
    check_shape(*source.shape)
    values = np.empty(source.shape, np.float32)
    step = rows_in_chunk(schema.n_columns)

    def convert(first: int, stop: int) -> tuple[int, int] | None:
        for start in range(first, stop, step):
            rows = slice(start, min(start + step, stop))
            if (cell := to_canonical(source[rows], options.missing, values[rows])) is not None:
                return start + cell // schema.n_columns, cell % schema.n_columns
        return None

    for cell in run_row_blocks(convert, len(source), options.n_threads, min_rows=4 * step):
        if cell is not None:
            raise infinity_error(source[cell], *cell, schema)

    def originals(wanted: Bools) -> Iterator[tuple[int, Array]]:
        if may_round(source.dtype):
            for column in np.flatnonzero(wanted).tolist():
                yield column, source[:, column][~np.isnan(values[:, column])]

    return Converted(DenseBlock(values), schema, originals)


def as_numbers(data: Any, what: str) -> Array:
    """View `data` as an array of real numbers. None and masked cells become NaN."""
    try:
        array = np.asarray(on_host(data))
        if array.dtype == object:
            array = _objects_as_numbers(array)
    except (TypeError, ValueError, OverflowError) as error:
        kind = WrongTypeError if isinstance(error, TypeError) else GlassboostError
        raise kind(f"{what} must be a rectangle of numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise GlassboostError(f"{what} must hold real numbers, not {array.dtype.name}.")
    if type(data) is not np.ndarray and isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.nan, array)
    return array


def _objects_as_numbers(array: Array) -> Array:
    try:
        return array.astype(np.float64)
    except TypeError:  # The missing value of pandas has no float, unlike None.
        is_missing = np.vectorize(lambda cell: type(cell).__name__ == "NAType")(array)
        return np.where(is_missing, np.nan, array).astype(np.float64)
