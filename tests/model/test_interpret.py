import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

import glassboost as gb
from glassboost.interpret import shap_values
from tests.datasets import base_data


@pytest.mark.parametrize("params", [{}, {"objective": "multi:softprob", "num_class": 3}])
def test_values_and_bias_are_xgboosts_contributions(params):
    X, y = base_data()
    booster = gb.train(params, gb.DMatrix(X, np.digitize(y, [-1, 1])), 4)
    theirs = xgb.Booster(model_file=booster.save_raw())
    expected = theirs.predict(xgb.DMatrix(X), pred_contribs=True, iteration_range=(0, 3))

    for rows in (X, gb.DMatrix(X)):
        values, bias = gb.interpret.shap_values(booster, rows, iteration_range=(0, 3))

        assert_allclose(values, expected[..., :-1], atol=1e-5)
        assert_allclose(bias, expected[..., -1], atol=1e-5)


def test_an_estimator_brings_its_best_round_and_its_missing_value():
    X, y = base_data()
    X[::3, 0] = -1
    model = gb.XGBRegressor(missing=-1, early_stopping_rounds=2, learning_rate=1)
    model.fit(X[:100], y[:100], eval_set=[(X[100:], y[100:])], verbose=False)

    values, bias = shap_values(model, X)

    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    assert_allclose(values.sum(axis=1) + bias, model.predict(X), atol=1e-5)
    assert_array_equal(shap_values(model, np.where(X == -1, 7, X), missing=7)[0], values)


def test_what_xgboost_refuses_is_refused_with_the_same_type():
    X, y = base_data()
    booster = gb.train({}, gb.DMatrix(X, y), 1)

    with pytest.raises(NotImplementedError, match="X_background"):
        shap_values(booster, X, X_background=X)
    with pytest.raises(ValueError, match=r"`missing`.*DMatrix"):
        shap_values(booster, gb.DMatrix(X), missing=0)
    with pytest.raises(TypeError, match="get_booster"):
        shap_values("model.json", X)
