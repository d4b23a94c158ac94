"""Tables that arrive as one array a column."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from glassboost.data.adapters.base import (
    Converted,
    Options,
    infinity_error,
    may_round,
    to_canonical,
)
from glassboost.data.blocks import DenseBlock
from glassboost.data.categories import sorted_codes
from glassboost.data.limits import check_shape
from glassboost.data.schema import CategoryNames, Schema
from glassboost.foundation.arrays import Array, Bools, Floats
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.threads import run_row_blocks

TYPE_OF_KIND = {"b": "i", "i": "int", "u": "int", "f": "float"}
_TILE_ROWS = 16_384


class Column(NamedTuple):
    """Numbers with an optional mask, or the canonical codes of named categories.

    declared, integer_type : as in `Schema`
    """

    values: Array
    absent: Bools | None = None
    categories: CategoryNames | None = None
    declared: CategoryNames | None = None
    integer_type: str | None = None

    @property
    def type(self) -> str:
        return TYPE_OF_KIND[self.values.dtype.kind] if self.categories is None else "c"


def categorical_column(name: str, declared: Sequence[Any], codes: Array, dtype: Any) -> Column:
    """`codes` index `declared`, with -1 for missing. `dtype` is the NumPy type of `declared`."""
    names, canonical = sorted_codes(declared, name)
    in_own_order: Any = None
    if len(names) == len(declared):  # No name is null or repeats, so each has one code.
        in_own_order = tuple([names[code] for code in canonical[:-1].astype(np.int64).tolist()])
    integer_type = dtype.name if isinstance(dtype, np.dtype) and dtype.kind in "iu" else None
    return Column(canonical.take(codes), None, names, in_own_order, integer_type)


def check_category_allowed(name: str, options: Options) -> None:
    if options.enable_categorical is not None and not options.enable_categorical:
        raise GlassboostError(
            f"Column {name!r} has type category, but enable_categorical is False. Pass "
            "enable_categorical=True to use it as a category, or turn it into numbers."
        )


def check_text_allowed(name: str, dtype: Any, options: Options) -> None:
    """Text may be a category, but also an id or a number that was read wrongly."""
    if not options.enable_categorical:
        raise GlassboostError(
            f"Column {name!r} has type {dtype}. Pass enable_categorical=True to use it as a "
            "category, or turn it into numbers."
        )


def read_columns(
    names: Sequence[str], columns: Sequence[Column], n_rows: int, options: Options
) -> Converted:
    check_shape(n_rows, len(columns))
    categories = {at: c.categories for at, c in enumerate(columns) if c.categories is not None}
    types = tuple(column.type for column in columns) or None
    declared = {at: c.declared for at, c in enumerate(columns) if c.declared is not None}
    widths = {at: c.integer_type for at, c in enumerate(columns) if c.integer_type}
    schema = Schema(len(columns), None, types, categories, integer_types=widths, declared=declared)
    schema = options.named(schema, names)
    values = np.empty((n_rows, len(columns)), np.float32)

    def convert(first: int, stop: int) -> tuple[int, int] | None:
        for start in range(first, stop, _TILE_ROWS):
            rows = slice(start, min(start + _TILE_ROWS, stop))
            tile = np.empty((len(columns), rows.stop - start), np.float32)
            for at, column in enumerate(columns):
                if (row := _convert(column, rows, options.missing, tile[at])) is not None:
                    return start + row, at
            values[rows] = tile.T
        return None

    for cell in run_row_blocks(convert, n_rows, options.n_threads):
        if cell is not None:
            raise infinity_error(columns[cell[1]].values[cell[0]], *cell, schema)

    def originals(wanted: Bools) -> Iterator[tuple[int, Array]]:
        for at in np.flatnonzero(wanted).tolist():
            if may_round((source := columns[at].values).dtype):
                absent = np.isnan(values[:, at])
                yield at, source[~absent] if absent.any() else source

    return note_blanks(Converted(DenseBlock(values), schema, originals))


def _convert(column: Column, rows: slice, missing: float, out: Floats) -> int | None:
    if column.categories is not None:
        out[:] = column.values[rows]  # `missing` is a value of the user's; the codes are ours.
        return None
    infinite = to_canonical(column.values[rows], missing, out)
    if column.absent is not None:
        out[column.absent[rows]] = np.nan
    return infinite


def note_blanks(table: Converted) -> Converted:
    """Record the columns of a dense table that hold no value."""
    values = table.block.values
    suspects = np.flatnonzero(np.isnan(values[:64]).all(axis=0)).tolist()
    blank = frozenset(at for at in suspects if np.isnan(values[:, at]).all())
    return table._replace(schema=replace(table.schema, blank=blank)) if blank else table
