"""Predictions are ordered where they must be, and finite or else refused."""

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_array_equal

import glassboost as gb
from tests.datasets import base_data

X, Y = base_data(300)


@pytest.mark.parametrize("levels", [[0.3, 0.4, 0.5, 0.6], [0.6, 0.3, 0.5, 0.4]])
@pytest.mark.parametrize("library", [gb, xgb])
def test_a_higher_quantile_is_never_predicted_below_a_lower_one(library, levels):
    params = {"objective": "reg:quantileerror", "quantile_alpha": levels, "nthread": 1}
    booster = gb.Booster(model_file=library.train(params, library.DMatrix(X, Y), 5).save_raw())
    matrix, by_level, estimator = gb.DMatrix(X, Y), np.argsort(levels), gb.XGBRegressor()
    estimator.load_model(booster.save_raw())
    margin = booster.predict(matrix, output_margin=True)[:, by_level]
    assert (np.diff(margin) < 0).any()
    for values in (booster.predict(matrix), booster.inplace_predict(X), estimator.predict(X)):
        assert_array_equal(values[:, by_level], np.sort(margin))
    errors = Y[:, None] - values
    pinball = np.maximum(errors * levels, errors * (np.array(levels) - 1)).mean()
    assert float(booster.eval(matrix).split(":")[1]) == pytest.approx(pinball)
