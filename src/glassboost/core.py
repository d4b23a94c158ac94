"""The names that programs take from `xgboost.core`."""

from glassboost.data.dmatrix import DMatrix, QuantileDMatrix
from glassboost.data.iterator import DataIter
from glassboost.foundation.errors import GlassboostError as XGBoostError
from glassboost.training.booster import Booster

__all__ = ["Booster", "DMatrix", "DataIter", "QuantileDMatrix", "XGBoostError"]
