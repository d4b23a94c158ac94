"""The names that programs take from `xgboost.core`."""

from types import SimpleNamespace

from glassboost.data.dmatrix import DMatrix, QuantileDMatrix
from glassboost.data.iterator import DataIter
from glassboost.foundation.errors import GlassboostError as XGBoostError
from glassboost.training.booster import Booster

__all__ = ["Booster", "DMatrix", "DataIter", "QuantileDMatrix", "XGBoostError"]

# There is no C library. onnxmltools looks here for the function behind `get_dump`, to learn whether
# trees can be dumped as JSON, and never calls it.
_LIB = SimpleNamespace(XGBoosterDumpModelEx=Booster.get_dump)
