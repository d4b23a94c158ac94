"""Arrow tables, and whatever offers Arrow's stream interface."""

from collections.abc import Container
from typing import Any

import numpy as np

from glassboost.data.adapters.base import Converted, Options
from glassboost.data.adapters.columns import (
    Column,
    categorical_column,
    check_category_allowed,
    check_text_allowed,
    read_columns,
)
from glassboost.data.categories import share_codes
from glassboost.foundation.errors import GlassboostError


def read_arrow(data: Any, options: Options, text_categories: Container[str] = ()) -> Converted:
    """text_categories : the text columns that had a categorical type in the user's table"""
    import pyarrow as pa

    try:
        table = data if isinstance(data, pa.Table) else pa.table(data)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise GlassboostError(f"Cannot read a {type(data).__name__} as a table: {error}") from error
    names = table.column_names
    allowing = options._replace(enable_categorical=True)
    columns = [
        arrow_column(name, table.column(at), allowing if name in text_categories else options)
        for at, name in enumerate(names)
    ]
    return read_columns(names, columns, table.num_rows, options)


def arrow_column(name: str, array: Any, options: Options) -> Column:
    import pyarrow as pa

    kind, types = array.type, pa.types
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        check_text_allowed(name, kind, options)
        column = _dictionary_column(name, array.cast(pa.large_string()).dictionary_encode())
        return column._replace(declared=None)  # That order is the rows', and means nothing.
    if types.is_dictionary(kind):
        check_category_allowed(name, options)
        return _dictionary_column(name, array)
    if types.is_null(kind) or types.is_decimal(kind) or types.is_float16(kind):
        array = array.cast(pa.float64())
    elif not (types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)):
        raise unsupported_type(name, kind)
    if not array.null_count:
        return Column(np.asarray(array))
    filled = array.fill_null(False if types.is_boolean(kind) else 0)
    return Column(np.asarray(filled), np.asarray(array.is_null()))


def _dictionary_column(name: str, array: Any) -> Column:
    import pyarrow as pa

    declared: list[Any] = []
    codes = [np.empty(0, np.int64)]
    dictionary, offset, is_renumbered = None, 0, False
    for chunk in array.chunks if isinstance(array, pa.ChunkedArray) else [array]:
        if dictionary is None or not chunk.dictionary.equals(dictionary):
            dictionary, names = chunk.dictionary, chunk.dictionary.to_pylist()
            offset = 0 if share_codes(declared, names) else len(declared)
            declared += names[len(declared) - offset :]
            is_renumbered |= offset > 0
        own = np.asarray(chunk.indices.cast(pa.int64()).fill_null(-1))
        codes.append(np.where(own < 0, -1, own + offset))
    kind = array.type.value_type
    dtype = np.dtype(str(kind)) if pa.types.is_integer(kind) else None
    column = categorical_column(name, declared, np.concatenate(codes), dtype)
    return column._replace(declared=None) if is_renumbered else column


def unsupported_type(name: str, dtype: Any) -> GlassboostError:
    return GlassboostError(
        f"Column {name!r} has type {dtype}, but a feature must be a number, a bool or a category. "
        "Turn it into numbers, such as days since a start date, or drop it."
    )
