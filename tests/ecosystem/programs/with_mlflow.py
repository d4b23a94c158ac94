import json
from pathlib import Path

import mlflow
import pytest
import xgboost as xgb
from numpy.testing import assert_array_equal
from sklearn.metrics import log_loss

from tests.ecosystem.programs.tables import FRAME, LABELS

y = LABELS["binary"]


@pytest.fixture
def client(tmp_path):
    mlflow.set_tracking_uri(tmp_path.parent / "mlruns")
    mlflow.xgboost.autolog(log_input_examples=True)
    yield mlflow.MlflowClient()
    mlflow.xgboost.autolog(disable=True)


def logged(client, metric):
    """Return the last run's parameters, a metric's curve, its importances and its model's URI."""
    run = client.get_run(mlflow.last_active_run().info.run_id)
    history = client.get_metric_history(run.info.run_id, metric)
    path = client.download_artifacts(run.info.run_id, "feature_importance_weight.json")
    (model,) = run.outputs.model_outputs
    curve = {(point.step, point.value) for point in history}
    return run.data.params, curve, json.loads(Path(path).read_text()), f"models:/{model.model_id}"


def test_train_is_logged(client):
    rows, log = xgb.DMatrix(FRAME, y), {}
    params = {"objective": "binary:logistic", "max_depth": 3}
    booster = xgb.train(params, rows, 4, evals=[(rows, "train")], evals_result=log)

    params, curve, importances, uri = logged(client, "train-logloss")
    assert (params["max_depth"], params["num_boost_round"]) == ("3", "4")
    assert curve >= set(enumerate(log["train"]["logloss"]))
    assert importances == booster.get_score()
    assert mlflow.xgboost.load_model(uri).get_dump() == booster.get_dump()
    served = mlflow.pyfunc.load_model(uri)
    assert served.metadata.signature.inputs.input_names() == list(FRAME)
    assert_array_equal(served.predict(FRAME), booster.predict(rows))


def test_an_estimator_is_logged(client):
    model = xgb.XGBClassifier(n_estimators=30, max_depth=3, early_stopping_rounds=2)
    model.fit(FRAME[:200], y[:200], eval_set=[(FRAME[200:], y[200:])])

    params, curve, importances, uri = logged(client, "validation_0-logloss")
    assert params["max_depth"] == "3"
    assert curve >= set(enumerate(model.evals_result()["validation_0"]["logloss"]))
    assert mlflow.last_active_run().data.metrics["best_iteration"] == model.best_iteration
    assert importances == model.get_booster().get_score()
    loaded = mlflow.xgboost.load_model(uri)
    assert type(loaded) is xgb.XGBClassifier
    assert_array_equal(loaded.predict_proba(FRAME), model.predict_proba(FRAME))
    assert_array_equal(mlflow.pyfunc.load_model(uri).predict(FRAME), model.predict(FRAME))


def test_a_logged_classifier_is_evaluated_by_its_probabilities(client):
    mlflow.xgboost.autolog(disable=True)
    model = xgb.XGBClassifier(n_estimators=2).fit(FRAME, y)
    options = {"targets": "y", "model_type": "classifier", "evaluators": "classifier"}
    with mlflow.start_run():
        uri = mlflow.xgboost.log_model(model, name="model").model_uri
        result = mlflow.models.evaluate(uri, FRAME.assign(y=y), **options)
    assert result.metrics["log_loss"] == pytest.approx(log_loss(y, model.predict_proba(FRAME)))


def test_nothing_is_logged_once_autologging_is_off(client):
    mlflow.xgboost.autolog(disable=True)
    n_runs = len(client.search_runs(["0"]))
    xgb.train({}, xgb.DMatrix(FRAME, y), 1)
    xgb.XGBClassifier(n_estimators=1).fit(FRAME, y)
    assert len(client.search_runs(["0"])) == n_runs
