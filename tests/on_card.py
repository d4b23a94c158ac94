"""Stand-ins for CuPy's arrays and cuDF's tables, which cannot be made without an NVIDIA card.

Each offers only what CuPy 14 and cuDF 26.10 do, and refuses to become a NumPy array as they do.
"""

import operator
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa


class _Refusing:
    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __len__(self):
        return len(self._held)

    def __getattr__(self, name):
        if name not in self.offered:
            raise AttributeError(name)
        return getattr(self._held, name)


class CupyArray(_Refusing, type("ndarray", (), {"__module__": "cupy"})):
    offered = ("shape", "ndim", "dtype", "size", "nbytes")
    device = nullcontext(SimpleNamespace(mem_info=(2**33, 2**34)))

    def __init__(self, array):
        self._held = np.asarray(array)

    def get(self):
        return self._held.copy()

    def astype(self, dtype, order="K", copy=True):
        with np.errstate(over="ignore"):
            cast = self._held.astype(dtype, order, copy=copy)
        if self.dtype == np.float64 and cast.dtype == np.float32:  # CuPy compiles with -ftz=true.
            cast[np.abs(cast) < np.finfo(np.float32).smallest_normal] *= 0
        return CupyArray(cast)

    def __bool__(self):
        return bool(self._held)

    def __setitem__(self, mask, value):
        self._held[mask._held] = value


def _on_card(function):
    def method(*operands):
        return CupyArray(function(*(getattr(each, "_held", each) for each in operands)))

    return method


for _name in ("getitem", "eq", "ne", "le", "gt", "and", "or", "ior", "iadd", "imul"):
    setattr(CupyArray, f"__{_name}__", _on_card(getattr(operator, f"__{_name}__")))
CupyArray.view, CupyArray.any = _on_card(np.ndarray.view), _on_card(np.ndarray.any)


class _Rows:
    def __init__(self, held):
        self._held = held

    def __getitem__(self, key):
        return as_cudf(self._held.iloc[key])


class _Cudf(_Refusing, type("Frame", (), {"__module__": "cudf.core.frame"})):
    """Holds pandas' object. Its nullable columns stand for cuDF's plain ones that have nulls."""

    offered = ("shape", "ndim")

    def __init__(self, held):
        self._held = held

    def __array_function__(self, *_):
        return NotImplemented

    @property
    def iloc(self):
        return _Rows(self._held)

    @property
    def index(self):
        return Index(self._held.index)


class Series(_Cudf):
    @property
    def dtype(self):
        return getattr(self._held.dtype, "numpy_dtype", self._held.dtype)

    def to_pandas(self, *, nullable=False):
        held = self._held.copy()
        if nullable or not hasattr(held.dtype, "numpy_dtype"):
            return held
        return pd.Series(pa.array(held).to_numpy(zero_copy_only=False), held.index, name=held.name)


class DataFrame(_Cudf):
    @property
    def dtypes(self):
        return pd.Series(
            {name: Series(own).dtype for name, own in self._held.items()}, dtype=object
        )

    def to_pandas(self):
        return pd.DataFrame({name: Series(own).to_pandas() for name, own in self._held.items()})


class Index(_Cudf):
    offered = ("shape", "ndim", "dtype")

    def to_pandas(self):
        return self._held


def as_cudf(held):
    if isinstance(held, pd.Index):
        return Index(held)
    return DataFrame(held) if held.ndim == 2 else Series(held)
