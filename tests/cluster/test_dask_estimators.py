"""Estimators and predictions on Dask equal the plain ones."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix
from sklearn.base import clone
from sklearn.metrics import median_absolute_error

import glassboost as gb
from glassboost.grow.gpu import discovery
from tests.cluster.cases import (
    N_ROWS,
    assert_same_model,
    case,
    frame,
    in_process,
    on_cluster,
    placed,
    table,
    workers_of,
)
from tests.datasets import require

SETTINGS = {"n_estimators": 3, "max_depth": 3, "enable_categorical": True}


@pytest.fixture
def spread(client):
    return lambda values: placed(client, values, workers_of(client, 2))


def fitted(client, name, *arguments, settings=SETTINGS, **options):
    estimator = clone(getattr(gb.dask, f"Dask{name}")(**settings))
    estimator.client = client
    return estimator.fit(*arguments, **options)


@pytest.mark.parametrize("data_split_mode", [0, 1])
@pytest.mark.parametrize("form", ["marked", "sparse", "dense"])
def test_a_model_keeps_what_missing_meant_on_every_worker(client, spread, form, data_split_mode):
    X, y = table()
    zeros = np.where(np.abs(X) > 0.5, X, 0)
    marked = np.where(zeros == 0, -999, X)
    trained, missing, given = {
        "marked": (marked, -999, marked),
        "sparse": (csr_matrix(zeros), None, zeros),
        "dense": (zeros, None, csr_matrix(zeros)),
    }[form]
    booster = None
    for data, marker in ((trained, missing), (given, None)):
        options = {"missing": marker, "data_split_mode": data_split_mode}
        dtrain = gb.dask.DaskDMatrix(client, spread(data), spread(y), **options)
        booster = gb.dask.train(client, {}, dtrain, 2, xgb_model=booster)["booster"]
    matrix = gb.DMatrix(trained, y, missing=missing)
    expected = gb.train({}, matrix, 4)
    assert_same_model(booster, expected)
    for predict in (gb.dask.predict, gb.dask.inplace_predict):
        values = client.compute(predict(client, booster, spread(given)), sync=True)
        np.testing.assert_array_equal(values, expected.predict(matrix))


@pytest.mark.parametrize("name", ["XGBClassifier", "XGBRFClassifier"])
def test_a_classifier_finds_the_classes_of_all_partitions(client, spread, name):
    X, y = frame()
    labels = pd.Series(np.where(np.arange(N_ROWS) < 400, np.where(y > 0, "up", "down"), "late"))
    estimator = fitted(client, name, spread(X), spread(labels))
    expected = getattr(gb, name)(**SETTINGS).fit(X, labels)
    assert_same_model(estimator.get_booster(), expected.get_booster())
    for method in ("predict", "predict_proba", "apply"):
        result = client.compute(getattr(estimator, method)(spread(X)), sync=True)
        np.testing.assert_array_equal(result, getattr(expected, method)(X))
    assert pickle.loads(pickle.dumps(estimator)).classes_.tolist() == ["down", "late", "up"]


@pytest.mark.versions
def test_a_categorical_type_needs_no_flag(client, spread):
    X, y = frame()
    X = X.drop(columns="town")
    expected = gb.XGBRegressor(**SETTINGS).fit(X, y).get_booster()
    rows, settings = (spread(X), spread(pd.Series(y))), {"n_estimators": 3, "max_depth": 3}

    estimator = fitted(client, "XGBRegressor", *rows, settings=settings)
    trained = gb.dask.train(client, {"max_depth": 3}, gb.dask.DaskDMatrix(client, *rows), 3)

    assert_same_model(estimator.get_booster(), expected)
    assert_same_model(trained["booster"], expected)


@pytest.mark.parametrize("name", ["XGBRegressor", "XGBRFRegressor"])
def test_a_regressor_scores_its_evaluation_sets_exactly(client, spread, name):
    (X, y), held_out = table(), table(1)
    settings = SETTINGS | {"eval_metric": median_absolute_error}
    eval_set = [tuple(map(spread, held_out))]
    estimator = fitted(client, name, spread(X), spread(y), settings=settings, eval_set=eval_set)
    expected = getattr(gb, name)(**settings).fit(X, y, eval_set=[held_out])
    assert_same_model(estimator.get_booster(), expected.get_booster())
    assert estimator.evals_result() == expected.evals_result()


@pytest.mark.parametrize("name", ["XGBRegressor", "XGBRFClassifier"])
def test_score_equals_the_plain_estimators(client, spread, name):
    X, y = frame()
    labels, weights = pd.Series(np.asarray(y) > 0).astype(int), np.linspace(0.5, 2, N_ROWS)
    estimator = fitted(client, name, spread(X), spread(labels))
    expected = getattr(gb, name)(**SETTINGS).fit(X, labels)
    assert estimator.score(spread(X), labels) == expected.score(X, labels)
    weighted = estimator.score(spread(X), spread(labels), spread(weights))
    assert weighted == expected.score(X, labels, weights)


def test_a_ranker_takes_its_queries_from_a_column(client, spread):
    _, rows = case("ranking")
    X = pd.DataFrame(rows["data"], columns=list("abcdefg")).assign(qid=rows["qid"])
    estimator = fitted(client, "XGBRanker", spread(X), spread(rows["label"]))
    expected = gb.XGBRanker(**SETTINGS).fit(X, rows["label"])
    assert_same_model(estimator.get_booster(), expected.get_booster())
    result = client.compute(estimator.predict(spread(X)), sync=True)
    np.testing.assert_array_equal(result, expected.predict(X))


@pytest.mark.parametrize(
    "kind", ["", "output_margin", "pred_leaf", "pred_contribs", "strict_shape"]
)
@pytest.mark.parametrize("name", ["sampling", "classes"])
def test_predictions_of_a_matrix_keep_the_order_of_its_rows(client, name, kind):
    params, rows = case(name)
    booster, options = gb.train(params, in_process(rows), 2), {kind: True} if kind else {}
    matrix = on_cluster(client, rows, workers_of(client, 2))
    lazy = gb.dask.predict(client, {"booster": booster}, matrix, **options)
    expected = booster.predict(in_process(rows), **options)
    assert lazy.shape == expected.shape
    np.testing.assert_array_equal(client.compute(lazy, sync=True), expected)


@pytest.mark.versions
def test_predictions_of_a_frame_keep_its_index(client, spread):
    params, rows = case("categories")
    booster, X = gb.train(params, in_process(rows), 2), rows["data"].rename(index=lambda i: 2 * i)
    lazy = dd.from_pandas(X, npartitions=3)
    scored = client.compute(lazy.assign(score=gb.dask.predict(client, booster, lazy)), sync=True)
    np.testing.assert_array_equal(scored["score"], booster.inplace_predict(X))

    margin = np.linspace(-1, 1, N_ROWS)
    with pytest.warns(gb.GlassboostWarning, match="offset-mismatch"):
        expected = pd.Series(booster.inplace_predict(X, base_margin=margin), X.index)
    result = gb.dask.inplace_predict(client, booster, lazy, base_margin=spread(margin))
    pd.testing.assert_series_equal(client.compute(result, sync=True), expected)


def test_only_the_workers_open_the_device(client, monkeypatch, tmp_path):
    def alone(values):
        return placed(client, values, workers, (0, N_ROWS))

    workers, (X, y) = workers_of(client, 1), table()
    try:
        client.run(lambda: bool(discovery.open_device("opencl")), workers=workers)
    except gb.GlassboostError as error:
        require(False, str(error))
    monkeypatch.setattr(discovery, "open_device", lambda _: pytest.fail("The client opened one."))
    watchers = [gb.Recorder(tmp_path / "run"), gb.callback.TrainingCheckPoint(tmp_path, interval=1)]
    settings = SETTINGS | {"device": "opencl", "callbacks": watchers}
    estimator = fitted(client, "XGBRegressor", alone(X), alone(y), settings=settings)
    expected = gb.XGBRegressor(**SETTINGS).fit(X, y).predict(X)
    assert estimator.get_booster().given_params["device"] == "opencl"
    for lazy in (
        estimator.predict(alone(X)),
        gb.dask.predict(client, estimator.get_booster(), alone(X)),
    ):
        np.testing.assert_array_equal(client.compute(lazy, sync=True, workers=workers), expected)
