"""XGBoost's `interpret` module, which it has from 3.3."""

from typing import Any

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Floats
from glassboost.foundation.errors import GlassboostError, WrongTypeError
from glassboost.training.booster import Booster
from glassboost.training.prediction import matrix_to_score

__all__ = ["shap_values"]


def shap_values(
    model: Any,
    X: Any,
    *,
    X_background: Any = None,
    output_margin: bool = False,
    iteration_range: tuple[int, int] | None = None,
    missing: float | None = None,
    validate_features: bool = True,
) -> tuple[Floats, Floats]:
    """Return each feature's SHAP value and the bias, which together add up to the margin.

    The values are (rows, features) and the bias (rows,). With several outputs, both have those as
    their second axis.

    model : a `Booster` or a fitted estimator
    X : a `DMatrix`, or anything that `inplace_predict` takes
    X_background : must be None, as in XGBoost
    output_margin : has no effect, as in XGBoost: the values are always parts of the margin
    iteration_range : by default all rounds, or for an estimator those up to its best one
    missing : what marks a missing value in `X`; by default the estimator's `missing`, or NaN
    """
    if X_background is not None:
        raise NotImplementedError(
            "`X_background` is not supported: the trees' own covers stand for the background."
        )
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if not isinstance(booster, Booster):
        raise WrongTypeError(
            f"`model` must be a Booster, or have a get_booster() that returns one, but it is a "
            f"{type(model).__name__}."
        )
    if not isinstance(X, DMatrix):
        marker = getattr(model, "missing", np.nan) if missing is None else missing
        X = matrix_to_score(booster.model, X, marker, None, booster.given_params.get("nthread"))
        validate_features = validate_features and X.schema.names is not None
    elif missing is not None:
        raise GlassboostError(
            "`missing` must not be given when `X` is a DMatrix. Pass it to the DMatrix instead."
        )
    start, stop = (0, 0) if iteration_range is None else iteration_range
    if model is not booster and not stop:
        stop = getattr(booster, "best_iteration", -1) + 1
    contributions = booster.predict(
        X, pred_contribs=True, validate_features=validate_features, iteration_range=(start, stop)
    )
    return contributions[..., :-1], contributions[..., -1]
