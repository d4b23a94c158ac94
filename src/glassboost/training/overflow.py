"""Predictions that float32 cannot hold: a warning after training, and an error in prediction."""

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Floats, Longs
from glassboost.foundation.collective import Collective
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.training.prediction import Predictor

_LARGEST_EXPONENT = 88.72  # e to a higher power overflows float32.
_REMEDY = "Train with a lower `eta`, or limit each step with `max_delta_step`."


def warn_if_diverged(predictor: Predictor, dtrain: DMatrix, collective: Collective) -> None:
    """Warn if a training row's prediction is infinite. Every worker must call this."""
    margin, objective = predictor.margin(dtrain), predictor.objective
    n_rows = 0
    if margin.max(initial=0) > _LARGEST_EXPONENT:
        n_rows = len(_rows_not_finite(objective.transform(margin, predictor.n_threads)))
    if n_rows := int(collective.allreduce(np.array([n_rows], np.int64))[0]):
        warn(
            "predictions-overflow",
            f"The model predicts infinity for {n_rows:,} of its training rows: under "
            f"{objective.name}, their predictions overflow float32. "
            f"{_cause(predictor, dtrain)}",
        )


def require_finite(result: Floats, predictor: Predictor, data: DMatrix) -> None:
    """`result` is (rows, outputs): the predictions or the margins of `data`."""
    if np.isfinite(result).all():
        return
    rows = _rows_not_finite(result)
    margin = predictor.margin(data)[rows[0]]
    if np.isfinite(margin).all():
        fault = (
            f"Its margin is {margin.max():.4g}, and {predictor.objective.name} predicts e to that "
            f"power, which overflows float32 above {_LARGEST_EXPONENT}. `output_margin=True` "
            "gives the margins, which are finite."
        )
    else:
        parts = "terms" if predictor.model.linear else "leaves"
        fault = f"The sum of its {parts} overflows float32."
    raise GlassboostError(
        f"The prediction for row {rows[0]} is not finite ({len(rows):,} of {len(result):,} rows "
        f"are not). {fault} {_cause(predictor, data)}"
    )


def _rows_not_finite(values: Floats) -> Longs:
    return np.flatnonzero(~np.isfinite(values).all(axis=1))


def _cause(predictor: Predictor, data: DMatrix) -> str:
    offsets = data.meta.base_margin
    if offsets is not None and offsets.max(initial=0) > _LARGEST_EXPONENT:
        return (
            f"`base_margin` reaches {offsets.max():.4g}. It is added to the margin, so an exposure "
            "must be given as its logarithm."
        )
    if linear := predictor.model.linear:
        return (
            f"The model's largest weight has a size of {np.abs(linear.values).max():.4g}. Check "
            "the features for extreme values, or train with a lower `eta` or a higher `lambda`."
        )
    leaves = (tree.weighted_value[tree.left < 0] for tree in predictor.model.trees)
    largest = max((np.abs(values).max() for values in leaves), default=0)
    return f"The model's largest leaf has a size of {largest:.4g}. {_REMEDY}"
