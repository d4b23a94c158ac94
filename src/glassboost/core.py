"""The names that programs take from `xgboost.core`."""

import importlib.util
from types import SimpleNamespace
from typing import Any

from glassboost.data.categories import Categories
from glassboost.data.dmatrix import DMatrix, QuantileDMatrix
from glassboost.data.external import ExtMemQuantileDMatrix
from glassboost.data.info import DataSplitMode
from glassboost.data.iterator import DataIter
from glassboost.foundation.errors import GlassboostError as XGBoostError
from glassboost.training.booster import Booster

__all__ = [
    "Booster",
    "Categories",
    "DMatrix",
    "DataIter",
    "DataSplitMode",
    "ExtMemQuantileDMatrix",
    "QuantileDMatrix",
    "XGBoostError",
    "build_info",
]

# There is no C library. onnxmltools looks here for the function behind `get_dump`, to learn whether
# trees can be dumped as JSON, and never calls it.
_LIB = SimpleNamespace(XGBoosterDumpModelEx=Booster.get_dump)


def build_info() -> dict[str, Any]:
    """Say what this installation can use, under XGBoost's keys. A device may still be absent."""
    absent = ("DEBUG", "USE_OPENMP", "USE_NCCL", "USE_DLOPEN_NCCL", "USE_RMM", "USE_FEDERATED")
    return dict.fromkeys(absent, False) | {
        "USE_CUDA": _is_installed("cupy") and _is_installed("cuda.bindings"),
        "USE_OPENCL": _is_installed("pyopencl"),
    }


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # Its parent package is absent.
        return False
