import onnxmltools
import onnxruntime
import pytest
import skl2onnx
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from onnxmltools.convert.common.data_types import FloatTensorType
from onnxmltools.convert.xgboost.operator_converters.XGBoost import convert_xgboost
from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from tests.ecosystem.programs.tables import LABELS, PARAMS, X

FLOAT32 = {"atol": 1e-5}  # The runtime adds the trees in another order.


def outputs_of(graph):
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    outputs = session.run(None, {session.get_inputs()[0].name: X})
    assert session.get_outputs()[-1].shape[1:] == list(outputs[-1].shape[1:])
    return outputs


def converted(model):
    types = [("rows", FloatTensorType([None, X.shape[1]]))]
    return outputs_of(onnxmltools.convert_xgboost(model, initial_types=types))


@pytest.mark.parametrize("task", PARAMS)
def test_a_booster_predicts_the_same(task):
    booster = xgb.train(PARAMS[task], xgb.DMatrix(X, LABELS[task]), 5)
    scores = converted(booster)[-1]
    scores = scores if task == "multiclass" else scores[:, -1]
    assert_allclose(scores, booster.predict(xgb.DMatrix(X)), **FLOAT32)


@pytest.mark.parametrize("kind", [xgb.XGBRegressor, xgb.XGBRFRegressor])
def test_a_regressor_predicts_the_same(kind):
    model = kind(n_estimators=5).fit(X, LABELS["regression"])
    assert_allclose(converted(model)[0][:, 0], model.predict(X), **FLOAT32)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
@pytest.mark.parametrize("patience", [None, 2])
def test_a_classifier_predicts_the_same(task, patience):
    model, y = xgb.XGBClassifier(early_stopping_rounds=patience), LABELS[task]
    model.fit(X[:200], y[:200], eval_set=[(X[200:], y[200:])], verbose=False)
    labels, probabilities = converted(model)
    assert_array_equal(labels, model.predict(X))
    assert_allclose(probabilities, model.predict_proba(X), **FLOAT32)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_a_pipeline_predicts_the_same(task):
    skl2onnx.update_registered_converter(
        xgb.XGBClassifier,
        "XGBoostXGBClassifier",
        calculate_linear_classifier_output_shapes,
        convert_xgboost,
        options={"nocl": [True, False], "zipmap": [True, False, "columns"]},
    )
    pipeline = make_pipeline(SimpleImputer(), xgb.XGBClassifier(n_estimators=5))
    pipeline.fit(X, LABELS[task])
    opsets = {"": 15, "ai.onnx.ml": 3}
    graph = skl2onnx.to_onnx(pipeline, X[:1], options={"zipmap": False}, target_opset=opsets)
    labels, probabilities = outputs_of(graph)
    assert_array_equal(labels, pipeline.predict(X))
    assert_allclose(probabilities, pipeline.predict_proba(X), **FLOAT32)
