"""Predictions are in order and finite, and rest on no guess. Otherwise they are refused."""

import pickle

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

import glassboost as gb
from glassboost.model import files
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


@pytest.mark.parametrize(
    "objective",
    ["count:poisson", "reg:gamma", "reg:tweedie", "reg:squaredlog1perror", "survival:cox"],
)
def test_a_prediction_that_overflows_is_refused_by_row(objective):
    estimator = gb.XGBRegressor(objective=objective, n_estimators=2)
    booster = estimator.fit(X, np.exp(Y), base_margin=np.zeros(len(Y))).get_booster()
    offsets = np.where(np.arange(len(Y)) == 7, 365, 0)
    matrix = gb.DMatrix(X, base_margin=offsets)
    for predict in (
        lambda: booster.predict(matrix),
        lambda: booster.inplace_predict(X, base_margin=offsets),
        lambda: estimator.predict(X, base_margin=offsets),
    ):
        with pytest.raises(gb.GlassboostError, match=r"row 7 is not finite.*365.*logarithm"):
            predict()
    assert np.isfinite(booster.predict(matrix, output_margin=True)).all()


def test_a_run_that_diverges_says_so_and_the_remedy_mends_it():
    times = np.ceil(np.exp(Y / 2)) * np.where(X[:, 2] < 0, 1, -1)
    matrix, params = gb.DMatrix(X, times), {"objective": "survival:cox", "eta": 3, "lambda": 0.1}
    with pytest.warns(gb.GlassboostWarning, match="infinity.*max_delta_step.*predictions-overflow"):
        booster = gb.train(params, matrix, 20)
    with pytest.raises(gb.GlassboostError, match=r"not finite.*largest leaf.*`eta`"):
        booster.predict(matrix)
    calmed = gb.train(params | {"eta": 0.1, "max_delta_step": 1}, matrix, 20)
    assert np.isfinite(calmed.predict(matrix)).all()


def dump_of(params, label):
    theirs = xgb.train(params | {"nthread": 1}, xgb.DMatrix(X, label), 6)
    return theirs, f"[{','.join(theirs.get_dump('', True, 'json'))}]".encode()


@pytest.mark.parametrize("lacking", [["objective"], ["base_score"], ["objective", "base_score"]])
def test_a_dump_gives_nothing_that_rests_on_a_guess(lacking):
    params = {"objective": "binary:logistic", "base_score": 0.2}
    (theirs, dump), matrix = dump_of(params, Y > 0), gb.DMatrix(X, Y > 0)
    booster = gb.Booster({k: v for k, v in params.items() if k not in lacking}, model_file=dump)
    for use in (
        lambda: booster.predict(matrix),
        lambda: booster.predict(matrix, pred_contribs=True),
        lambda: booster.predict(matrix, pred_interactions=True),
        lambda: booster[:2].inplace_predict(X, predict_type="margin"),
        lambda: booster.eval(matrix),
        lambda: gb.train({}, matrix, 1, xgb_model=booster),
        lambda: pickle.dumps(booster),
        booster.save_raw,
    ):
        with pytest.raises(gb.GlassboostError, match=f"its `{'` and `'.join(lacking)}`:"):
            use()
    assert booster.get_score() == theirs.get_score()
    booster.set_param(params)
    assert_allclose(booster.predict(matrix), theirs.inplace_predict(X), rtol=1e-6)


@pytest.mark.parametrize(
    ("params", "label"),
    [
        ({"objective": "multi:softprob", "num_class": 3}, np.digitize(Y, [-1, 1])),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.01, 0.99]}, Y),
        ({"objective": "reg:squarederror", "num_target": 2}, X[:, :2]),
    ],
    ids=["classes", "quantiles", "targets"],
)
def test_a_dump_takes_its_outputs_from_the_boosters_parameters(params, label):
    theirs, dump = dump_of(params := params | {"base_score": 0.5}, label)
    booster = gb.Booster(model_file=gb.Booster(params, model_file=dump).save_raw())
    assert_allclose(booster.inplace_predict(X), theirs.inplace_predict(X), atol=1e-6)


@pytest.mark.parametrize("told", [{"booster": "dart"}, {"rate_drop": 0.5}, {"one_drop": True}])
def test_a_dump_of_dart_needs_its_weights(told):
    params = {"objective": "reg:squarederror", "base_score": 0}
    theirs, dump = dump_of(params | {"booster": "dart", "rate_drop": 0.5}, Y)
    with pytest.raises(gb.GlassboostError, match="its `weight_drop`:"):
        files.dumps(files.loads(dump, params | told), "json")
    weights = [tree.weight for tree in files.loads(theirs.save_raw()).trees]
    model = files.loads(dump, params | told | {"weight_drop": weights})
    booster = gb.Booster(model_file=files.dumps(model, "json"))
    assert min(weights) < 1
    assert_allclose(booster.inplace_predict(X), theirs.inplace_predict(X), atol=1e-6)
