"""Spark ML estimators, with the API of `xgboost.spark`. The model equals that of one process."""

from glassboost.foundation.extras import install_command

try:
    import pyspark as _  # noqa: F401
except ImportError as error:
    raise ImportError(f"glassboost.spark needs PySpark: {install_command('spark')}") from error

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
