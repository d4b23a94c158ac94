import functools
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.metrics import max_error, mean_absolute_error

import glassboost as gb
from tests.training.twins import assert_same_history, coarse_data, in_both

SMALL = {"n_estimators": 6, "max_depth": 3, "n_jobs": 1}
UNSAMPLED = {"subsample": 1, "colsample_bynode": 1, "reg_lambda": 1}
WEIGHT = np.random.default_rng(0).integers(1, 4, 300)


def weighted_squared_error(y_true, y_pred, sample_weight=1.0):
    return (y_pred - y_true) * sample_weight, np.ones_like(y_pred) * sample_weight


def top_hit(y_true, y_pred):
    return y_true[y_pred.argmax()]


CASES = {
    "regressor": ("XGBRegressor", "regression", {}, {}),
    "two-targets": ("XGBRegressor", "two-targets", {"multi_strategy": "multi_output_tree"}, {}),
    "stopped": ("XGBRegressor", "regression", {"n_estimators": 50, "early_stopping_rounds": 2}, {}),
    "custom": (
        "XGBRegressor",
        "regression",
        {"objective": weighted_squared_error, "eval_metric": ["mae", mean_absolute_error]},
        {"sample_weight": WEIGHT, "sample_weight_eval_set": [WEIGHT, WEIGHT[:100]]},
    ),
    "missing": ("XGBRegressor", "regression", {"missing": 0.5, "importance_type": "weight"}, {}),
    "binary": ("XGBClassifier", "binary", {"eval_metric": "auc"}, {"sample_weight": WEIGHT}),
    "multiclass": ("XGBClassifier", "softprob", {}, {}),
    "softmax": ("XGBClassifier", "softprob", {"objective": "multi:softmax"}, {}),
    "multilabel": ("XGBClassifier", "multilabel", {}, {}),
    "forest": ("XGBRFRegressor", "regression", UNSAMPLED, {}),
    "forest-classifier": ("XGBRFClassifier", "softprob", UNSAMPLED, {}),
    "ranker": (
        "XGBRanker",
        "softprob",
        {"eval_metric": top_hit},
        {"qid": np.arange(300) // 40, "eval_qid": [np.arange(300) // 40, np.arange(100) // 33]},
    ),
}


def data_of(task, *arguments):
    if task != "multilabel":
        return coarse_data(task, *arguments)
    X, y = coarse_data("two-targets", *arguments)
    return X, (y > 0).astype(int)


def fitted(library, case):
    name, task, params, options = CASES[case]
    X, y = data_of(task)
    estimator = getattr(library, name)(**{**SMALL, **params})
    return estimator.fit(X, y, eval_set=[(X, y), data_of(task, 100, 1)], verbose=False, **options)


def assert_same_predictions(ours, theirs):
    X = coarse_data(seed=2)[0]
    for options in ({}, {"output_margin": True}, {"iteration_range": (0, 1)}):
        assert_allclose(ours.predict(X, **options), theirs.predict(X, **options), atol=2e-6)
    if hasattr(theirs, "predict_proba"):
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=2e-6)
        assert_array_equal(ours.classes_, theirs.classes_)
    assert_array_equal(ours.apply(X), theirs.apply(X))


@pytest.mark.parametrize("case", CASES)
def test_an_estimator_fits_and_predicts_as_xgboosts(case):
    ours, theirs = in_both(lambda library: fitted(library, case))
    assert_same_predictions(ours, theirs)
    assert_same_history(ours.evals_result(), theirs.evals_result())
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-6)
    assert getattr(ours, "best_iteration", None) == getattr(theirs, "best_iteration", None)
    if case != "two-targets":  # XGBoost has no gains for vector leaves.
        assert_allclose(ours.feature_importances_, theirs.feature_importances_, rtol=1e-4)


@pytest.mark.parametrize("case", ["stopped", "binary", "softmax", "multilabel", "ranker"])
@pytest.mark.parametrize(("writer", "reader"), [(gb, gb), (gb, xgb), (xgb, gb)])
def test_each_library_loads_the_others_estimator(case, writer, reader, tmp_path):
    source = fitted(writer, case)
    source.save_model(tmp_path / "model.json")
    loaded = getattr(reader, CASES[case][0])()
    loaded.load_model(tmp_path / "model.json")
    assert_same_predictions(loaded, source)
    other_kind = gb.XGBClassifier if case == "stopped" else gb.XGBRegressor
    with pytest.raises(TypeError, match="cannot load"):
        other_kind().load_model(tmp_path / "model.json")


@pytest.mark.parametrize("names", [["bird", "cat", "犬"], [1, 2, 3], [-1.0, 0.0, 7.0]])
@pytest.mark.parametrize("container", [np.array, list, pd.Series, pd.Categorical, pl.Series])
def test_classes_may_have_any_names_and_keep_them_in_the_file(names, container, tmp_path):
    X, codes = coarse_data("softprob")
    y = container([names[code] for code in codes])
    named = gb.XGBClassifier(**SMALL).fit(X, y, eval_set=[(X[:9], y[:9])], verbose=False)
    named.save_model(tmp_path / "model.ubj")
    loaded = gb.XGBClassifier()
    loaded.load_model(tmp_path / "model.ubj")

    expected = np.array(names)[gb.XGBClassifier(**SMALL).fit(X, codes).predict(X)]
    assert_array_equal(named.predict(X), expected)
    assert_array_equal(loaded.predict(X), expected)


@pytest.mark.parametrize("name", ["XGBClassifier", "XGBRFClassifier"])
@pytest.mark.parametrize("label", [0, 1, 1.0, True])
def test_labels_of_one_class_are_predicted_with_a_warning(name, label):
    X = coarse_data()[0]
    with pytest.warns(gb.GlassboostWarning, match="class-imbalance"):
        estimator = getattr(gb, name)(**SMALL).fit(X, np.full(len(X), label))
    assert_array_equal(estimator.predict(X), label)
    assert_allclose(estimator.predict_proba(X), np.tile([1 - label, label], (300, 1)), atol=1e-3)


def test_a_classifier_can_be_refitted_on_another_number_of_classes():
    estimator = gb.XGBClassifier(**SMALL).fit(*coarse_data("softprob"))
    assert estimator.get_xgb_params()["objective"] == "multi:softprob"
    X, y = coarse_data("binary")
    assert_same_predictions(estimator.fit(X, y), gb.XGBClassifier(**SMALL).fit(X, y))


def test_two_classes_under_a_multiclass_objective_give_one_label_a_row():
    X, y = coarse_data("binary")
    estimator = gb.XGBClassifier(**SMALL, objective="multi:softprob").fit(X, y)
    assert_array_equal(estimator.predict(X), estimator.predict_proba(X).argmax(axis=1))


def test_going_on_from_an_estimator_equals_one_fit_and_keeps_its_classes():
    X, codes = coarse_data("softprob")
    y = np.array(list("abc"))[codes]
    make = functools.partial(gb.XGBClassifier, subsample=0.5, random_state=1, n_jobs=1)
    half = make(n_estimators=3).fit(X, y)
    resumed, whole = make(n_estimators=3).fit(X, y, xgb_model=half), make(n_estimators=6).fit(X, y)
    assert resumed.get_booster().save_raw() == whole.get_booster().save_raw()
    with pytest.warns(gb.GlassboostWarning, match="class-imbalance"):
        partial = make(n_estimators=1).fit(X[y != "a"], y[y != "a"], xgb_model=half)
    assert partial.classes_.tolist() == list("abc")


def test_categories_are_matched_by_name_in_evaluation_and_prediction():
    rng = np.random.default_rng(0)
    kind = rng.choice(["a", "b", "c"], 90)
    frame, y = pd.DataFrame({"kind": pd.Categorical(kind)}), (kind == "c") * 2.0
    only_c = pd.DataFrame({"kind": pd.Categorical(["c"])})
    estimator = gb.XGBRegressor(n_estimators=30, enable_categorical=True, n_jobs=1)
    estimator.fit(frame, y, eval_set=[(only_c, [2.0])], verbose=False)
    assert estimator.evals_result()["validation_0"]["rmse"][-1] < 0.01
    assert estimator.predict(only_c) == pytest.approx([2], abs=0.01)
    assert estimator.feature_names_in_.tolist() == ["kind"]


def test_several_metric_functions_are_all_logged():
    X, y = coarse_data()
    metrics = [max_error, functools.partial(mean_absolute_error)]
    estimator = gb.XGBRegressor(**SMALL, eval_metric=metrics)
    log = estimator.fit(X, y, eval_set=[(X, y)], verbose=False).evals_result()["validation_0"]
    assert list(log) == ["rmse", "max_error", "mean_absolute_error"]
    assert log["max_error"][-1] == pytest.approx(max_error(y, estimator.predict(X)))


def test_a_metric_function_is_minimised_however_its_name_begins():
    def mape_pct(y_true, y_pred):
        return mean_absolute_error(y_true, y_pred)

    estimator = gb.XGBRegressor(n_jobs=1, eval_metric=mape_pct, early_stopping_rounds=3)
    with pytest.warns(gb.GlassboostWarning, match="minimises"):
        estimator.fit(*coarse_data(), eval_set=[coarse_data(seed=1)], verbose=False)
    scores = estimator.evals_result()["validation_0"]["mape_pct"]
    assert estimator.best_iteration == np.argmin(scores) > 0


def test_set_params_reaches_a_fitted_booster_but_leaves_its_predictions():
    X, y = coarse_data("softprob")
    estimator = gb.XGBClassifier(**SMALL).fit(X, y)
    before = estimator.predict_proba(X)
    estimator.set_params(n_jobs=2, base_score=0.1, objective="binary:logistic")
    config = json.loads(estimator.get_booster().save_config())
    assert config["learner"]["generic_param"]["nthread"] == "2"
    assert_array_equal(estimator.predict_proba(X), before)


@pytest.mark.parametrize("generator", [np.random.RandomState, np.random.default_rng])
def test_a_generator_seeds_the_sampling(generator):
    X, y = coarse_data()
    first, again, other = (
        gb.XGBRFRegressor(**SMALL, random_state=generator(seed)).fit(X, y).predict(X)
        for seed in (0, 0, 1)
    )
    assert (first == again).all() and (first != other).any()


@pytest.mark.versions
def test_a_qid_column_of_any_frame_gives_the_queries():
    X, y = coarse_data("softprob")
    qid = np.arange(300) // 50
    expected = gb.XGBRanker(**SMALL).fit(X, y, group=[50] * 6).predict(X)
    for library in (pd, pl):
        frame = library.DataFrame({"qid": qid, **dict(zip("abcd", X.T, strict=True))})
        assert_array_equal(gb.XGBRanker(**SMALL).fit(frame, y).predict(frame), expected)


def test_misuse_gets_a_clear_error_and_leaves_a_fitted_estimator_as_it_was():
    X, y = coarse_data("binary")
    estimator = gb.XGBClassifier(**SMALL).fit(X, y)
    before = estimator.predict_proba(X)
    for call, message in [
        (lambda: estimator.fit(X, X[:, 0]), "continuous"),
        (lambda: estimator.fit(X, np.where(y, np.nan, 0)), "NaN"),
        (lambda: estimator.fit(X, np.where(y, None, "a")), "missing labels"),
        (lambda: estimator.fit(X, np.full(300, "a")), "only one class"),
        (lambda: estimator.fit(X[1:], y + 1), "299 rows"),
        (lambda: estimator.fit(X, y, eval_set=[(X, y + 1)]), "label 2 is not among"),
        (lambda: estimator.fit(X, y, eval_set=(X, y)), "list of"),
        (lambda: estimator.fit(X, y, sample_weight_eval_set=[y]), "sample_weight_eval_set"),
        (lambda: estimator.predict(X[:, :2]), "expecting 4 features"),
        (estimator.evals_result, "eval_set"),
        (lambda: gb.XGBRegressor(max_dept=2).fit(X, y), "Did you mean 'max_depth'"),
        (lambda: gb.XGBRegressor(booster="darts").fit(X, y), "Did you mean 'dart'"),
        (lambda: gb.XGBRegressor(objective=top_hit).fit(X, y, WEIGHT), "sample_weight"),
        (lambda: gb.XGBRFRegressor(early_stopping_rounds=1).fit(X, y), "one round"),
        (lambda: gb.XGBRanker().fit(X, y), "`group` or `qid`"),
        (lambda: gb.XGBRanker(objective="reg:logistic").fit(X, y, group=[300]), "rank:"),
    ]:
        with pytest.raises(gb.GlassboostError, match=message):
            call()
    assert_array_equal(estimator.predict_proba(X), before)
    with pytest.raises(NotFittedError):
        gb.XGBClassifier().predict(X)


@pytest.mark.parametrize("dtype", ["i1", "u8", "f4", object])
@pytest.mark.parametrize("classes", [(0, 1, 2), (0, 2, 100), (1, 2, 3)])
def test_numeric_classes_are_predicted_back_in_any_type(classes, dtype):
    X = np.arange(60).reshape(-1, 1) % 3
    y = np.array(classes, dtype)[X[:, 0]]
    fitted = gb.XGBClassifier(n_estimators=2).fit(X, y)
    assert fitted.classes_.tolist() == list(classes)
    assert fitted.predict(X).tolist() == y.tolist()
    with pytest.raises(gb.GlassboostError, match=r"The label 7(\.0)? is not among the classes"):
        fitted.fit(X, y, eval_set=[(X[:1], np.array([7], dtype))])
