"""XGBoost's scikit-learn estimators."""

import importlib.util

from glassboost.foundation.extras import install_command

if importlib.util.find_spec("sklearn") is None:
    raise ImportError(f"The estimators need scikit-learn: {install_command('sklearn')}")

from glassboost.sklearn import functions
from glassboost.sklearn.base import XGBModel
from glassboost.sklearn.classifier import XGBClassifier
from glassboost.sklearn.forests import XGBRFClassifier, XGBRFRegressor
from glassboost.sklearn.ranker import XGBRanker
from glassboost.sklearn.regressor import XGBRegressor
from glassboost.training.loop import train

__all__ = [
    "XGBClassifier",
    "XGBModel",
    "XGBRFClassifier",
    "XGBRFRegressor",
    "XGBRanker",
    "XGBRegressor",
    "train",
]

# Private in XGBoost, but libraries that wrap its estimators import them.
_metric_decorator, _objective_decorator = functions.as_metric, functions.as_objective
