import pytest
import treelite
import xgboost as xgb
from numpy.testing import assert_allclose

from tests.ecosystem.programs.tables import LABELS, PARAMS, X


@pytest.mark.parametrize("task", PARAMS)
def test_a_booster_predicts_the_same(task):
    booster = xgb.train(PARAMS[task], xgb.DMatrix(X, LABELS[task]), 5)
    scores = treelite.gtil.predict(treelite.frontend.from_xgboost(booster), X, nthread=1)
    assert_allclose(scores.squeeze(), booster.predict(xgb.DMatrix(X)), atol=1e-5)  # float32
