"""pandas and Polars. Whatever NumPy cannot hold goes through Arrow."""

from typing import Any

import numpy as np

from glassboost.data.adapters.arrow import arrow_column, read_arrow, unsupported_type
from glassboost.data.adapters.base import Converted, Options
from glassboost.data.adapters.columns import (
    TYPE_OF_KIND,
    Column,
    categorical_column,
    check_category_allowed,
    note_blanks,
    read_columns,
)
from glassboost.data.adapters.dense import read_numbers
from glassboost.data.schema import Schema
from glassboost.foundation.errors import GlassboostError, warn


def read_pandas(data: Any, options: Options) -> Converted:
    frame = data.to_frame() if data.ndim == 1 else data
    names = [
        " ".join(map(str, label)) if isinstance(label, tuple) else str(label)
        for label in frame.columns.tolist()
    ]
    dtypes = frame.dtypes.tolist()
    # In this order, since hashing a categorical type would read all of its names.
    if all(map(_is_plain_number, dtypes)) and len(set(dtypes)) == 1:
        schema = Schema(len(names), types=(TYPE_OF_KIND[dtypes[0].kind],) * len(names))
        return note_blanks(read_numbers(frame.to_numpy(), options.named(schema, names), options))
    _warn_of_sparse_columns(names, dtypes)
    columns = [
        _pandas_column(name, series, options)
        for name, (_, series) in zip(names, frame.items(), strict=True)
    ]
    return read_columns(names, columns, len(frame), options)


def _warn_of_sparse_columns(names: list[str], dtypes: list[Any]) -> None:
    sparse = (name for name, kind in zip(names, dtypes, strict=True) if hasattr(kind, "fill_value"))
    if first := next(sparse, None):
        warn(
            "sparse-made-dense",
            f"Sparse arrays from pandas, such as column {first!r}, are made dense, so a fill value "
            "of 0 is a value and takes memory. A SciPy matrix, as from `frame.sparse.to_coo()`, "
            "stays sparse, and its absent entries are missing.",
        )


def _is_plain_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in TYPE_OF_KIND


def _pandas_column(name: str, series: Any, options: Options) -> Column:
    import pandas as pd

    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if _is_plain_number(series.dtype):
        return Column(series.to_numpy())
    if isinstance(series.dtype, pd.CategoricalDtype):
        check_category_allowed(name, options)
        declared = series.array.categories
        dtype = getattr(declared.dtype, "numpy_dtype", declared.dtype)  # Nullable, or Arrow's.
        return categorical_column(name, declared.tolist(), series.array.codes, dtype)
    if series.dtype.kind in "cmM":
        raise unsupported_type(name, series.dtype)

    import pyarrow as pa

    try:
        array = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise GlassboostError(f"Column {name!r} holds values of no one type: {error}") from error
    return arrow_column(name, array, options)


def read_polars(data: Any, options: Options) -> Converted:
    import polars as pl

    frame = data.to_frame() if isinstance(data, pl.Series) else data
    frame = frame.collect() if isinstance(frame, pl.LazyFrame) else frame
    casts: dict[str, Any] = {}
    for name, dtype in frame.schema.items():
        if dtype == pl.Categorical:
            # Unlike an Enum it declares no names: its pool is shared with unrelated columns.
            check_category_allowed(name, options)
            casts[name] = pl.String
        elif dtype == pl.Object:
            raise unsupported_type(name, dtype)
        elif dtype.is_integer() and str(dtype).endswith("128"):
            casts[name] = pl.Float64  # Arrow has no such integers.
    if casts:
        frame = pl.DataFrame(
            [column.cast(casts.get(column.name, column.dtype)) for column in frame]
        )
    text_categories = {name for name, dtype in casts.items() if dtype == pl.String}
    return read_arrow(frame.to_arrow(), options, text_categories)
