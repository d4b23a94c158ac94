"""The estimators keep scikit-learn's rules, and work inside its tools."""

import dataclasses
import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import glassboost as gb
from tests.training.twins import coarse_data, in_both

NAMES = ["XGBRegressor", "XGBClassifier", "XGBRFRegressor", "XGBRFClassifier", "XGBRanker"]
SMALL = {"n_estimators": 5, "max_depth": 3, "n_jobs": 1}
WEIGHT_CHECKS = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]


def exceptions(estimator):
    reasons = {"check_regressor_multioutput": "Predictions are float32, as in XGBoost."}
    if isinstance(estimator, gb.XGBRFRegressor | gb.XGBRFClassifier):
        reasons |= dict.fromkeys(WEIGHT_CHECKS, "A weighted row is sampled once, copies each.")
    elif isinstance(estimator, gb.XGBClassifier):
        reasons |= dict.fromkeys(
            WEIGHT_CHECKS, "Weight times gradient is rounded to float32; the check asks for 1e-7."
        )
    return reasons


class Validating:
    """Drops the `no_validation` tag, under which scikit-learn skips its checks of bad input."""

    def __sklearn_tags__(self):
        return dataclasses.replace(super().__sklearn_tags__(), no_validation=False)


class Regressor(Validating, gb.XGBRegressor): ...


class Classifier(Validating, gb.XGBClassifier): ...


class ForestRegressor(Validating, gb.XGBRFRegressor): ...


class ForestClassifier(Validating, gb.XGBRFClassifier): ...


@pytest.mark.filterwarnings("ignore::glassboost.GlassboostWarning")
@estimator_checks.parametrize_with_checks(
    [
        kind(n_estimators=10, n_jobs=1)
        for kind in (Regressor, Classifier, ForestRegressor, ForestClassifier)
    ],
    expected_failed_checks=exceptions,
)
def test_scikit_learns_estimator_checks_pass(estimator, check):
    check(estimator)


class RankerOfOneQuery(Validating, gb.XGBRanker):
    """The checks know nothing of queries, so each call is one, graded by the labels' order."""

    def fit(self, X, y):
        n_rows = X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))
        return super().fit(X, y, group=[n_rows])

    score = property()  # Absent: it needs a "qid" column.


@pytest.mark.filterwarnings("ignore::glassboost.GlassboostWarning")
@estimator_checks.parametrize_with_checks([RankerOfOneQuery(objective="rank:pairwise", **SMALL)])
def test_the_checks_pass_for_a_ranker_that_is_told_its_queries(estimator, check):
    check(estimator)


def test_whole_weights_equal_repeated_rows_to_float32_precision():
    X, y = coarse_data("softprob")
    weight = np.random.default_rng(0).integers(1, 4, len(y))
    weighted = gb.XGBClassifier(**SMALL).fit(X, y, sample_weight=weight)
    repeated = gb.XGBClassifier(**SMALL).fit(X.repeat(weight, axis=0), y.repeat(weight))
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("name", [*NAMES, "XGBModel"])
def test_parameters_defaults_and_methods_are_xgboosts(name):
    ours, theirs = in_both(lambda library: getattr(library, name)(huber_slope=2))
    theirs.enable_categorical = None  # Ours lies between the defaults of 3.2 and 3.3.
    assert repr(sorted(ours.get_params().items())) == repr(sorted(theirs.get_params().items()))
    assert ours.get_xgb_params() == theirs.get_xgb_params()
    for member in dir(type(theirs)):
        if member.startswith("_"):
            continue
        mine, other = getattr(type(ours), member), getattr(type(theirs), member)
        if inspect.isfunction(other):
            assert list(inspect.signature(mine).parameters) == list(
                inspect.signature(other).parameters
            ), member


def test_the_repr_shows_only_what_was_set():
    assert repr(gb.XGBRFClassifier(max_depth=2, eta=1)) == "XGBRFClassifier(eta=1, max_depth=2)"


def test_a_subclass_may_add_parameters_of_its_own():
    class Robust(gb.XGBRegressor):
        def __init__(self, huber_slope=3, label="mine", **kwargs):
            super().__init__(**kwargs)
            self.huber_slope, self.label = huber_slope, label

    settings = {**SMALL, "objective": "reg:pseudohubererror"}
    X, y = coarse_data()
    assert_array_equal(
        clone(Robust(**settings)).fit(X, y).predict(X),
        gb.XGBRegressor(**settings, huber_slope=3).fit(X, y).predict(X),
    )


@pytest.mark.parametrize("name", NAMES)
def test_observers_watch_each_estimator_and_its_clones(name, tmp_path):
    X, y = coarse_data("softprob")
    queries = {"group": [100] * 3} if name == "XGBRanker" else {}

    class Counter:
        n_events = 0

        def count(self, event):
            self.n_events += 1

    counter = Counter()
    callbacks = [gb.Observer(counter.count, "gradient"), gb.Recorder(tmp_path / "run")]
    estimator = clone(getattr(gb, name)(**SMALL, callbacks=callbacks)).fit(X, y, **queries)

    assert counter.n_events == estimator.get_booster().num_boosted_rounds()
    assert gb.open_trace(tmp_path / "run").n_iterations == counter.n_events
    assert estimator.get_params()["callbacks"] == callbacks


def test_a_fitted_estimator_with_observers_can_be_pickled(tmp_path):
    X, y = coarse_data()
    callbacks = [
        gb.Observer(id, "node"),
        gb.Recorder(tmp_path / "run"),
        gb.callback.EarlyStopping(rounds=1),
        gb.callback.EvaluationMonitor(period=9),
    ]
    estimator = gb.XGBRegressor(**SMALL, callbacks=callbacks).fit(X, y, eval_set=[(X, y)])
    assert_array_equal(pickle.loads(pickle.dumps(estimator)).predict(X), estimator.predict(X))


def test_a_grid_search_over_a_pipeline_on_two_processes_agrees_with_xgboost():
    X, y = coarse_data("softprob")
    grid = {"xgbclassifier__max_depth": [1, 2], "xgbclassifier__eta": [0.1, 0.5]}

    def search(estimator, n_jobs):
        pipeline = make_pipeline(StandardScaler(), estimator)
        return GridSearchCV(pipeline, grid, cv=2, n_jobs=n_jobs, error_score="raise").fit(X, y)

    watched = gb.XGBClassifier(**SMALL, callbacks=[gb.Observer(lambda event: None, "tree")])
    ours, theirs = search(watched, 2), search(xgb.XGBClassifier(**SMALL), 1)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("task", ["binary", "softprob"])
def test_calibration_agrees_with_xgboost(task):
    X, y = coarse_data(task)

    def program(library):
        calibrated = CalibratedClassifierCV(library.XGBClassifier(**SMALL), cv=2)
        return calibrated.fit(X, y).predict_proba(X)

    assert_allclose(*in_both(program), atol=1e-4)  # The calibration is itself an iterative fit.


def test_a_ranker_is_cross_validated_through_its_qid_column():
    X, y = coarse_data("softprob")
    frame = pd.DataFrame(X, columns=list("abcd")).assign(qid=np.arange(300) // 30)

    def program(library):
        ranker = library.XGBRanker(**SMALL, eval_metric="ndcg@5")
        return cross_val_score(ranker, frame, y, groups=frame.qid, cv=GroupKFold(2))

    assert_allclose(*in_both(program), atol=1e-6)
