"""Objectives and metrics in scikit-learn's style, `f(y_true, y_pred)`, adapted to `train`."""

import inspect
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Floats
from glassboost.foundation.errors import GlassboostError
from glassboost.objective import Objective
from glassboost.training.custom_objectives import refuse_class
from glassboost.training.evaluation import CustomMetric
from glassboost.training.trainer import CustomObjective

Function = Callable[..., Any]


def as_objective(function: Function) -> CustomObjective:
    refuse_class(function)
    if isinstance(function, Objective):  # It takes the matrix, as it does in `train`.
        return function
    takes_weights = "sample_weight" in inspect.signature(function).parameters

    def objective(margin: Floats, data: DMatrix) -> Any:
        if data.meta.weight is not None and not takes_weights:
            raise GlassboostError(
                "`sample_weight` is given, so the custom objective needs a `sample_weight` "
                "parameter, and must apply it."
            )
        return on_rows(function, margin, data)

    return objective


def as_metric(function: Function) -> CustomMetric:
    return lambda predictions, data: (name_of(function), on_rows(function, predictions, data))


def on_rows(function: Function, predictions: Floats, data: DMatrix) -> Any:
    weights = {} if data.meta.weight is None else {"sample_weight": data.get_weight()}
    return function(data.get_label(), predictions, **weights)


def on_queries(function: Function, predictions: Floats, data: DMatrix) -> float:
    """Average over the queries as XGBoost does: by their size, with 1 for a lone row."""
    labels, bounds = data.get_label(), data.get_uint_info("group_ptr")
    scores = [
        function(labels[start:stop], predictions[start:stop]) if stop - start > 1 else 1.0
        for start, stop in pairwise(bounds)
    ]
    return float(np.average(scores, weights=np.diff(bounds)))


def split_metrics(eval_metric: Any) -> tuple[list[Any], list[Function]]:
    """Return the built-in metrics and the functions among one or several metrics."""
    if eval_metric is None:
        return [], []
    metrics = eval_metric if isinstance(eval_metric, list | tuple) else [eval_metric]
    return [m for m in metrics if not callable(m)], [m for m in metrics if callable(m)]


def name_of(function: Function) -> str:
    named = getattr(function, "func", function)  # A `functools.partial` has no name of its own.
    return getattr(named, "__name__", type(named).__name__)
