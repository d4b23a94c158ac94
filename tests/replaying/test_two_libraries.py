"""A diff of two libraries' models names the defaults that differ, in each library's words."""

import lightgbm as lgb
import pytest
import xgboost as xgb
from sklearn.ensemble import HistGradientBoostingClassifier

import glassboost as gb
from tests.replaying.models import CLASSES, LOGISTIC, table

ESTIMATORS = {
    "XGBoost": lambda: xgb.XGBClassifier(n_estimators=2, n_jobs=1),
    "LightGBM": lambda: lgb.LGBMClassifier(n_estimators=2, n_jobs=1, verbose=-1),
    "scikit-learn": lambda: HistGradientBoostingClassifier(max_iter=2),
}
PHRASES = {
    ("LightGBM", "XGBoost"): [
        "num_leaves=31 against max_depth=6",
        "learning_rate=0.1 against eta=0.3",
        "min_data_in_leaf=20",
        "lambda_l2=0 against reg_lambda=1",
    ],
    ("XGBoost", "scikit-learn"): [
        "max_depth=6 against max_leaf_nodes=31",
        "against min_samples_leaf=20",
        "reg_lambda=1 against l2_regularization=0",
    ],
}


@pytest.mark.parametrize("libraries", PHRASES, ids="-".join)
@pytest.mark.parametrize(
    ("params", "coarse"), [(LOGISTIC, False), (LOGISTIC, True), (CLASSES, True)], ids=str
)
def test_the_cause_names_the_defaults_whichever_stage_is_first(params, coarse, libraries, replayed):
    rows = table(params, coarse)
    a, b = (replayed(ESTIMATORS[library]().fit(*rows), rows)[0] for library in libraries)

    result = gb.diff(a, b)

    assert "A is a model of {}, and B of {}".format(*libraries) in result.first.cause
    assert [phrase for phrase in PHRASES[libraries] if phrase not in result.first.cause] == []
    assert {"max_depth", "learning_rate"} <= {*result.first.parameters}
    assert "max_leaves" not in str(result)
    if params is CLASSES:  # Each library scales the hessian of softmax in its own way.
        assert (result.first.stage, result.first.is_guess) == ("gradient", False)


def test_defaults_that_two_libraries_share_are_not_named(replayed):
    rows = table(LOGISTIC)
    a, b = (
        replayed(ESTIMATORS[name]().fit(*rows), rows)[0] for name in ("LightGBM", "scikit-learn")
    )

    cause = gb.diff(a, b).first.cause

    assert "learning_rate" not in cause and "num_leaves=31" not in cause
