"""Training on Dask, with the API of `xgboost.dask`. The model equals that of one process."""

import importlib
from typing import TYPE_CHECKING, Any

from glassboost.foundation.extras import install_command

try:
    import distributed as _  # noqa: F401
except ImportError as error:
    raise ImportError(f"glassboost.dask needs Dask: {install_command('dask')}") from error

from glassboost.cluster.job import Config
from glassboost.dask.matrices import DaskDMatrix, DaskQuantileDMatrix
from glassboost.dask.prediction import inplace_predict, predict
from glassboost.dask.training import train

if TYPE_CHECKING:
    from glassboost.dask.estimators import (
        DaskXGBClassifier,
        DaskXGBRanker,
        DaskXGBRegressor,
        DaskXGBRFClassifier,
        DaskXGBRFRegressor,
    )

__all__ = [
    "Config",
    "DaskDMatrix",
    "DaskQuantileDMatrix",
    "DaskXGBClassifier",
    "DaskXGBRFClassifier",
    "DaskXGBRFRegressor",
    "DaskXGBRanker",
    "DaskXGBRegressor",
    "inplace_predict",
    "predict",
    "train",
]


def __getattr__(name: str) -> Any:
    """The estimators load on use, which spares each worker the import of scikit-learn."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.estimators"), name)
