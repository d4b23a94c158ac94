"""Every form of a model, and of its rows, reaches the replay and `convert`."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder

import glassboost as gb
from glassboost.cli import main
from tests.replaying.models import is_verified

SMALL = {"n_estimators": 3, "max_depth": 3, "n_jobs": 1}


def frame(n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.normal(size=n_rows), "debt": rng.normal(size=n_rows)})
    X["town"] = rng.choice(["Ulm", "Bonn", "Kiel"], n_rows)
    return X, (X["age"] + (X["town"] == "Kiel") + rng.normal(size=n_rows) > 0).astype(int)


def pipeline(encoder):
    columns = make_column_transformer((encoder, ["town"]), (StandardScaler(), ["age", "debt"]))
    return make_pipeline(columns, "passthrough", xgboost.XGBClassifier(**SMALL))


@pytest.mark.parametrize(
    "encoder", [OneHotEncoder(), TargetEncoder(cv=KFold(3))], ids=["one-hot", "target"]
)
def test_a_search_over_a_pipeline_replays_on_raw_rows_with_the_steps_names(encoder, tmp_path):
    X, y = frame()
    search = GridSearchCV(pipeline(encoder), {"xgbclassifier__max_depth": [2]}, cv=2).fit(X, y)

    trace = gb.replay(search, (X, y), tmp_path, evals=[(frame(seed=1), "valid")])

    assert is_verified(trace)
    assert trace.schema.names == tuple(search.best_estimator_[0].get_feature_names_out())
    assert trace.eval_names == ("valid",)


def test_text_classes_and_categories_are_coded_as_the_estimator_and_its_trace_coded_them(tmp_path):
    X, y = frame()
    X["town"] = X["town"].astype("category")
    names = y.map({0: "stays", 1: "leaves"})
    estimator = gb.XGBClassifier(**SMALL, enable_categorical=True).fit(X, names)

    first = gb.replay(estimator, (X, names), tmp_path / "first")

    assert is_verified(first)
    assert is_verified(gb.replay(first.path, (X, names), tmp_path / "second"))
    with pytest.raises(gb.GlassboostError, match="'goes' is not among the model's classes"):
        gb.replay(estimator, (X, names.replace("leaves", "goes")), tmp_path / "third")


def test_classes_that_the_model_does_not_name_are_coded_in_sorted_order(tmp_path):
    X, y = frame()
    X = X.drop(columns="town")
    booster = xgboost.XGBClassifier(**SMALL).fit(X, y).get_booster()

    assert is_verified(gb.replay(booster, (X, y.map({0: "no", 1: "yes"})), tmp_path))


def test_an_estimators_marker_and_best_round_carry_over(tmp_path):
    X, y = frame()
    X = X.drop(columns="town").to_numpy().copy()
    X[y.to_numpy() * np.arange(len(y)) % 3 == 1, 1] = -999
    estimator = xgboost.XGBRegressor(missing=-999, early_stopping_rounds=2, eta=0.9, n_jobs=1)
    weight = np.linspace(1, 2, 300)
    estimator.fit(X[:300], y[:300], sample_weight=weight, eval_set=[(X[300:], y[300:])], verbose=0)

    booster = gb.convert(estimator)

    assert booster.num_boosted_rounds() < estimator.get_booster().num_boosted_rounds()
    assert_allclose(booster.predict(gb.DMatrix(X)), estimator.predict(X), atol=1e-6)
    assert is_verified(gb.replay(estimator, (X[:300], y[:300], weight), tmp_path))


@pytest.mark.parametrize("kind", ["gbtree", "gblinear"])
@pytest.mark.parametrize("form", ["json", "ubj"])
def test_a_file_is_known_by_its_content(kind, form, tmp_path):
    X, y = frame()
    X = X.drop(columns="town")
    theirs = xgboost.train({"booster": kind, "nthread": 1}, xgboost.DMatrix(X, y), 2)
    (tmp_path / "model.txt").write_bytes(theirs.save_raw(form))

    for model in (theirs, tmp_path / "model.txt"):
        ours = gb.convert(model).predict(gb.DMatrix(X))
        assert_allclose(ours, theirs.predict(xgboost.DMatrix(X)), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (xgboost.XGBRegressor(), "has not been fitted"),
        (GridSearchCV(xgboost.XGBRegressor(), {}), "holds no fitted model"),
        (make_pipeline(StandardScaler()), "It is a StandardScaler"),
        (b"\x80\x04a pickle", "not a model file"),
        (b"", "it is empty"),
    ],
)
def test_what_is_no_model_is_refused_by_name(model, message):
    with pytest.raises(gb.GlassboostError, match=message):
        gb.convert(model)


def test_the_command_finds_text_columns_in_capitals_and_the_models_own_classes(tmp_path):
    X, y = frame()
    X = X.round(2).astype({"town": "category"})
    labels = np.array([3, 8])[y]
    gb.XGBClassifier(**SMALL, enable_categorical=True).fit(X, labels).save_model(tmp_path / "model")
    X.assign(y=labels).rename(columns=str.upper).to_csv(tmp_path / "rows.csv", index=False)
    paths = [str(tmp_path / name) for name in ("model", "rows.csv", "run")]

    with pytest.raises(SystemExit, match="0"):
        main(["replay", *paths[:2], "--label", "Y", "--out", paths[2]])

    assert is_verified(gb.open_trace(paths[2]))


def test_a_recorded_run_is_a_model_with_its_parameters(tmp_path):
    X, y = frame()
    X = X.drop(columns="town")
    params = {"objective": "binary:logistic", "subsample": 0.7, "seed": 91, "gamma": 0.5}
    booster = gb.train(params, gb.DMatrix(X, y), 3, callbacks=[gb.Recorder(tmp_path / "run")])

    again = gb.replay(tmp_path / "run", (X, y), tmp_path / "again")

    assert (again.provenance("sample"), again.params["gamma"]) == ("verified", 0.5)
    assert_allclose(gb.convert(again).inplace_predict(X), booster.inplace_predict(X), rtol=0)
