"""Without the patch: handing a model to real XGBoost."""

import json
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import shap
import sklearn
import xgboost
from numpy.testing import assert_allclose, assert_array_equal

import glassboost as gb
from tests.ecosystem.programs.tables import FRAME, LABELS, PARAMS, WITH_CATEGORIES, X

FLOAT32 = {"rtol": 1e-5, "atol": 1e-6}  # The two libraries' `exp` differ in the last bit.
NAMES = np.array(["low", "middle", "high"])
LEARNERS = [
    {},
    {"num_parallel_tree": 2, "subsample": 0.5},
    {"booster": "dart", "rate_drop": 0.5},
    {"rate_drop": 0.5},
    {"tree_method": "exact"},
    {"tree_method": "approx"},
    {"booster": "gblinear"},
]


@pytest.mark.parametrize("learner", LEARNERS, ids=str)
@pytest.mark.parametrize("task", PARAMS)
def test_a_booster_predicts_the_same(task, learner):
    ours = gb.train(PARAMS[task] | learner, gb.DMatrix(FRAME, LABELS[task]), 4)
    real = ours.to_xgboost()
    assert type(real) is xgboost.Booster
    assert_allclose(
        real.predict(xgboost.DMatrix(FRAME)), ours.predict(gb.DMatrix(FRAME)), **FLOAT32
    )


def test_a_booster_keeps_its_parameters_attributes_and_categories():
    y = LABELS["regression"]
    fit, held_out = (
        gb.DMatrix(WITH_CATEGORIES[part], y[part], enable_categorical=True)
        for part in (slice(200), slice(200, None))
    )
    params = {"max_depth": 3, "eta": 0.5, "eval_metric": "mae", "monotone_constraints": {"a": 1}}
    options = {"evals": [(held_out, "valid")], "early_stopping_rounds": 2, "verbose_eval": False}
    ours = gb.train(params, fit, 50, **options)
    ours.set_attr(note="kept")

    real = ours.to_xgboost()

    assert real.attributes() == ours.attributes() and real.best_iteration == ours.best_iteration
    assert (real.feature_names, real.feature_types) == (ours.feature_names, ours.feature_types)
    learner = json.loads(real.save_config())["learner"]
    trees = learner["gradient_booster"]["tree_train_param"]
    assert (trees["max_depth"], trees["eta"], learner["metrics"]) == ("3", "0.5", [{"name": "mae"}])
    assert trees["monotone_constraints"] == "(1,0,0,0)"
    recoded = WITH_CATEGORIES.assign(d=lambda f: f.d.cat.reorder_categories(list("zyxwvut")))
    assert_allclose(real.inplace_predict(recoded), ours.inplace_predict(WITH_CATEGORIES), **FLOAT32)
    real.update(xgboost.DMatrix(WITH_CATEGORIES, y, enable_categorical=True), 0)
    assert real.num_boosted_rounds() == ours.num_boosted_rounds() + 1


@pytest.mark.parametrize(
    ("name", "params", "y"),
    [
        ("XGBRegressor", {"missing": 0.0}, LABELS["regression"]),
        ("XGBRegressor", {"multi_strategy": "multi_output_tree"}, np.nan_to_num(X[:, :2])),
        ("XGBRegressor", {"objective": "count:poisson", "formulas": "3.5"}, LABELS["counts"]),
        ("XGBRegressor", {"booster": "gblinear", "early_stopping_rounds": 1}, LABELS["counts"]),
        ("XGBClassifier", {"booster": "dart", "rate_drop": 0.3}, LABELS["binary"]),
        ("XGBRFRegressor", {}, LABELS["regression"]),
        ("XGBClassifier", {"early_stopping_rounds": 1, "learning_rate": 1}, LABELS["binary"]),
        ("XGBClassifier", {}, LABELS["multiclass"]),
        ("XGBClassifier", {"objective": "multi:softmax"}, LABELS["multiclass"]),
        ("XGBClassifier", {}, (X[:, :3] > 0).astype(int)),
        ("XGBRFClassifier", {}, LABELS["multiclass"]),
    ],
)
def test_an_estimator_becomes_xgboosts_of_that_name(name, params, y):
    rows = FRAME.round(1)
    ours = getattr(gb, name)(n_estimators=9, callbacks=[gb.Observer(id, "input")], **params)
    ours.fit(rows[:200], y[:200], eval_set=[(rows[200:], y[200:])], verbose=False)

    real = ours.to_xgboost()

    assert type(real) is getattr(xgboost, name)
    assert b"glassboost" not in pickle.dumps(real)
    assert_allclose(real.predict(rows), ours.predict(rows), **FLOAT32)
    if "Classifier" in name:
        assert_allclose(real.predict_proba(rows), ours.predict_proba(rows), **FLOAT32)
    assert_allclose(real.feature_importances_, ours.feature_importances_, **FLOAT32)
    assert real.evals_result() == ours.evals_result() and real.n_estimators == 9
    real.fit(rows, y, eval_set=[(rows, y)], verbose=False)


@pytest.mark.parametrize(
    ("params", "task", "classes"),
    [
        ({}, "multiclass", NAMES),
        ({}, "binary", NAMES),
        ({}, "multiclass", np.array([1, 2, 3])),
        ({"objective": "multi:softprob", "num_class": 2}, "binary", np.array([0, 1])),
    ],
)
def test_a_classifier_keeps_its_classes(params, task, classes):
    y = classes[LABELS[task]]
    ours = gb.XGBClassifier(n_estimators=3, **params).fit(X, y)

    real = pickle.loads(pickle.dumps(ours.to_xgboost()))

    assert isinstance(real, xgboost.XGBClassifier) and type(real).__name__ == "XGBClassifier"
    assert_array_equal(real.classes_, ours.classes_)
    assert_array_equal(real.predict(X), ours.predict(X))
    assert real.score(X, y) == ours.score(X, y) and "n_estimators=3" in repr(real)
    margins = [each.predict(X, output_margin=True) for each in (real, ours)]
    assert_allclose(*margins, **FLOAT32)
    assert type(sklearn.clone(real).fit(X, LABELS[task])) is xgboost.XGBClassifier


def test_an_estimator_is_told_what_was_missing_in_training():
    rows, y = np.where(X > 0, X, 0), LABELS["regression"]
    from_sparse, loaded = gb.XGBRegressor(n_estimators=3), gb.XGBRegressor()
    from_sparse.fit(scipy.sparse.csr_array(rows), y)
    loaded.load_model(gb.train({}, gb.DMatrix(rows - 1, y, missing=-1), 3).save_raw())
    for ours, dense in [(from_sparse, rows), (loaded, rows - 1)]:
        assert_allclose(ours.to_xgboost().predict(dense), ours.predict(dense), **FLOAT32)


def test_non_ascii_categories_predict_the_same_or_are_refused():
    def fitted(names):
        rows = WITH_CATEGORIES.assign(städte=pd.Categorical(np.array(names)[LABELS["multiclass"]]))
        return gb.XGBRegressor(n_estimators=3).fit(rows, LABELS["multiclass"]), rows

    ours, rows = fitted(["Zürich", "Bern", "Genève"])
    assert_allclose(ours.to_xgboost().predict(rows), ours.predict(rows), **FLOAT32)
    with pytest.raises(gb.GlassboostError, match="cannot tell apart the categories of 'städte'"):
        fitted(["ää", "äö", "ëë"])[0].to_xgboost()


def test_a_ranker_takes_its_queries_from_the_same_column():
    rows, y = FRAME.assign(qid=np.arange(300) // 10), LABELS["multiclass"]
    ours = gb.XGBRanker(n_estimators=3).fit(rows, y)
    real = ours.to_xgboost()
    assert type(real) is xgboost.XGBRanker
    assert_allclose(real.predict(rows), ours.predict(rows), **FLOAT32)
    assert real.score(rows, y) == pytest.approx(ours.score(rows, y))


def test_dasks_estimators_become_xgboosts():
    import dask.array as da
    from distributed import Client

    rows, y = da.from_array(X, chunks=(150, 4)), NAMES[LABELS["multiclass"]]
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, processes=False, protocol="tcp://", **addresses):
        regressor = gb.dask.DaskXGBRegressor(n_estimators=2).fit(rows, da.arange(300, chunks=150))
        classifier = gb.dask.DaskXGBClassifier(n_estimators=2).fit(rows, da.from_array(y, 150))
        assert type(regressor.to_xgboost()) is xgboost.dask.DaskXGBRegressor
        real = classifier.to_xgboost()
        assert isinstance(real, xgboost.dask.DaskXGBClassifier)
        assert_array_equal(real.predict(rows).compute(), classifier.predict(rows).compute())


def test_shap_explains_the_handed_over_model():
    ours = gb.XGBRegressor(n_estimators=3).fit(X, LABELS["regression"])
    expected = ours.get_booster().predict(gb.DMatrix(X), pred_contribs=True)[:, :-1]
    assert_allclose(shap.TreeExplainer(ours.to_xgboost()).shap_values(X), expected, atol=1e-5)


def test_what_cannot_be_handed_over_says_why(monkeypatch):
    with pytest.raises(sklearn.exceptions.NotFittedError):
        gb.XGBRegressor().to_xgboost()
    rows = gb.DMatrix(X, LABELS["regression"])
    newer = gb.train({"objective": "reg:normal"}, rows, 1)
    with pytest.raises(gb.GlassboostError, match=r"(?s)XGBoost 3.2.0 cannot take.*reg:normal"):
        newer.to_xgboost()
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(gb.GlassboostError, match="`to_xgboost` needs XGBoost"):
        newer.to_xgboost()
