"""Spark ML estimators, with the API of `xgboost.spark`. The model equals that of one process."""

try:
    import pyspark as _  # noqa: F401
except ImportError as error:
    raise ImportError("glassboost.spark needs PySpark: pip install 'glassboost[spark]'") from error

from glassboost.cluster.job import Config
from glassboost.spark.estimators import SparkXGBClassifier, SparkXGBRanker, SparkXGBRegressor
from glassboost.spark.models import (
    SparkXGBClassifierModel,
    SparkXGBRankerModel,
    SparkXGBRegressorModel,
)

__all__ = [
    "Config",
    "SparkXGBClassifier",
    "SparkXGBClassifierModel",
    "SparkXGBRanker",
    "SparkXGBRankerModel",
    "SparkXGBRegressor",
    "SparkXGBRegressorModel",
]
