"""One way in for every container: `read_table`."""

import sys
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from glassboost.data.adapters import arrow, cupy, dense, frames, sparse
from glassboost.data.adapters.base import Converted, Options
from glassboost.data.categories import Categories, recode, with_categories_of
from glassboost.data.schema import check_features
from glassboost.foundation.arrays import is_cupy, on_host
from glassboost.foundation.errors import GlassboostError, WrongTypeError

__all__ = ["Converted", "read_table"]


def read_table(
    data: Any,
    missing: float | None = None,
    *,
    enable_categorical: bool | None = None,
    feature_names: Any = None,
    feature_types: Any = None,
    n_threads: int = 1,
    may_stay_on_card: bool = False,
) -> Converted:
    """Copy `data` into canonical form. This does nothing that only training needs."""
    if missing is not None and not isinstance(missing, float | Real):
        raise GlassboostError(f"missing must be a number, not {missing!r}.")
    marker = np.nan if missing is None else float(missing)
    options = Options(marker, enable_categorical, feature_names, n_threads)
    table = cupy.read_on_card(data, options) if may_stay_on_card and is_cupy(data) else None
    table = table or _adapt(on_host(data), options)
    if marker == marker:
        table = table._replace(schema=replace(table.schema, marker=marker + 0.0))  # Not -0.0.
    if feature_types is None:
        return table
    if not isinstance(feature_types, Categories):
        return table._replace(schema=table.schema.with_types(feature_types))
    check_features(feature_types.schema, table.schema, names=False)
    return table._replace(
        block=recode(table.block, table.schema, feature_types.schema),
        schema=with_categories_of(table.schema, feature_types.schema),
    )


def _adapt(data: Any, options: Options) -> Converted:
    if isinstance(data, np.ndarray | list | tuple):
        return dense.read_array(data, options)
    if _is_instance(data, "scipy.sparse", "sparray", "spmatrix"):
        return sparse.read_sparse(data, options)
    if _is_instance(data, "pandas", "DataFrame", "Series"):
        return frames.read_pandas(data, options)
    if _is_instance(data, "polars", "DataFrame", "LazyFrame", "Series"):
        return frames.read_polars(data, options)
    if hasattr(data, "__arrow_c_stream__"):
        return arrow.read_arrow(data, options)
    if hasattr(data, "__array__"):
        return dense.read_array(data, options)
    raise WrongTypeError(
        f"Cannot read data of type {type(data).__name__}. Pass a NumPy array, a list of rows, "
        "a pandas, Polars, cuDF or Arrow table, or a SciPy sparse matrix."
    )


def _is_instance(data: Any, library: str, *classes: str) -> bool:
    """Test without importing: a library that is not loaded has no instances."""
    module = sys.modules.get(library)
    return module is not None and isinstance(data, tuple(getattr(module, name) for name in classes))
