"""Type aliases for arrays, and the conversion of what is on a card to what is on the host."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bools = NDArray[np.bool_]
# Features, labels, weights, margins and gradients are float32, as in XGBoost.
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.int32]
# Offsets into flat arrays, and fixed-point sums.
Longs = NDArray[np.int64]
Hashes = NDArray[np.uint64]
# A structured array. Its dtype is declared beside the code that fills it.
Records = NDArray[Any]
# One element of such an array inside a kernel, where its fields are attributes.
Record: TypeAlias = Any


def n_true(mask: Array) -> int:
    return int(np.count_nonzero(mask))


def _packages_of(data: Any) -> set[str]:
    """Name those that define the class of `data` and its bases, so that none need be imported."""
    return {kind.__module__.partition(".")[0] for kind in type(data).__mro__}


def is_cupy(data: Any) -> bool:
    """Test for a CuPy array or sparse matrix."""
    return not _packages_of(data).isdisjoint(("cupy", "cupyx"))


def on_host(data: Any) -> Any:
    """Return CuPy's data as NumPy's or SciPy's, cuDF's as pandas', and anything else as it is."""
    if type(data) is np.ndarray:
        return data
    if is_cupy(data):
        return data.get()
    return _as_pandas(data) if "cudf" in _packages_of(data) and hasattr(data, "to_pandas") else data


def _as_pandas(data: Any) -> Any:
    # Unless told otherwise, cuDF turns integers that have nulls into floats.
    table = data.to_pandas()
    if table.ndim == 1:
        return data.to_pandas(nullable=True) if _became_float(data.dtype, table.dtype) else table
    for at, (own, made) in enumerate(zip(data.dtypes, table.dtypes, strict=True)):
        if _became_float(own, made):
            table.isetitem(at, data.iloc[:, at].to_pandas(nullable=True).array)
    return table


def _became_float(before: Any, after: Any) -> bool:
    return before.kind in "iu" and after.kind == "f"
