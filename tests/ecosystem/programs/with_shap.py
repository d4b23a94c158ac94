import numpy as np
import pytest
import shap
import xgboost as xgb
from numpy.testing import assert_allclose

from tests.ecosystem.programs.tables import FRAME, LABELS, PARAMS, WITH_CATEGORIES, X

FLOAT32 = {"atol": 1e-4}  # Margins are float32 sums of a few trees.


def booster_for(task):
    return xgb.train(PARAMS[task] | {"max_depth": 3}, xgb.DMatrix(FRAME, LABELS[task]), 5)


def totals(explanation):
    return explanation.values.sum(axis=1) + explanation.base_values


@pytest.mark.parametrize("task", PARAMS)
def test_a_boosters_values_add_up_and_match_shaps_own_algorithm(task):
    booster = booster_for(task)
    explainer = shap.TreeExplainer(booster)
    explanation = explainer(FRAME)
    margin = booster.predict(xgb.DMatrix(FRAME), output_margin=True)
    assert_allclose(totals(explanation), margin, **FLOAT32)
    assert_allclose(explainer(xgb.DMatrix(FRAME)).values, explanation.values)

    explainer.model.model_type = "internal"  # Now shap walks the trees that it read.
    own = explainer.shap_values(FRAME, check_additivity=False)
    assert_allclose(own, explanation.values, **FLOAT32)


@pytest.mark.parametrize(
    ("model", "task"),
    [
        (xgb.XGBRegressor(n_estimators=5), "regression"),
        (xgb.XGBClassifier(n_estimators=5), "binary"),
        (xgb.XGBClassifier(n_estimators=5), "multiclass"),
        (xgb.XGBRFRegressor(n_estimators=5), "regression"),
    ],
)
def test_the_general_explainer_takes_estimators_with_categories(model, task):
    model.set_params(enable_categorical=True).fit(WITH_CATEGORIES, LABELS[task])
    explainer = shap.Explainer(model)
    assert isinstance(explainer, shap.TreeExplainer)
    margin = model.predict(WITH_CATEGORIES, output_margin=True)
    assert_allclose(totals(explainer(WITH_CATEGORIES)), margin, **FLOAT32)


def test_a_ranker_is_explained():
    model = xgb.XGBRanker(n_estimators=5).fit(X, LABELS["multiclass"], qid=np.arange(300) // 10)
    assert_allclose(totals(shap.TreeExplainer(model)(X)), model.predict(X), **FLOAT32)


def test_interventional_values_add_up_to_probabilities():
    model = xgb.XGBClassifier(n_estimators=5).fit(FRAME, LABELS["binary"])
    explainer = shap.TreeExplainer(
        model, FRAME[:50], feature_perturbation="interventional", model_output="probability"
    )
    assert_allclose(totals(explainer(FRAME)), model.predict_proba(FRAME)[:, 1], **FLOAT32)


@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_interactions_add_up_to_the_values(task):
    explainer = shap.TreeExplainer(booster_for(task))
    interactions = explainer.shap_interaction_values(FRAME)
    assert_allclose(interactions.sum(axis=2), explainer.shap_values(FRAME), **FLOAT32)
