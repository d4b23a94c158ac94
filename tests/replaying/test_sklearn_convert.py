"""A converted `HistGradientBoosting` estimator predicts as scikit-learn does."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingClassifier as Classifier
from sklearn.ensemble import HistGradientBoostingRegressor as Regressor

import glassboost as gb
from tests.replaying.mixed_tables import hard_rows, mixed_table, predictions

CATEGORICAL = ["town", "grade"]


def assert_predicts_alike(estimator, X):
    is_classifier = hasattr(estimator, "classes_")
    expected = estimator.predict_proba(X) if is_classifier else estimator.predict(X)
    if is_classifier and len(estimator.classes_) == 2:
        expected = expected[:, 1]
    assert_allclose(predictions(gb.convert(estimator), X), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "estimator"),
    [
        ("real", Regressor()),
        ("real", Regressor(loss="absolute_error")),
        ("real", Regressor(loss="quantile", quantile=0.8)),
        ("count", Regressor(loss="poisson")),
        ("amount", Regressor(loss="gamma")),
        ("binary", Classifier()),
        ("classes", Classifier()),
    ],
)
def test_each_loss_on_missing_values_zeros_unseen_categories_and_thresholds(kind, estimator):
    X, y = mixed_table(kind)
    X.loc[::9, "town"] = np.nan
    estimator.set_params(max_iter=8, categorical_features=CATEGORICAL).fit(X, y)
    edges = estimator._bin_mapper.bin_thresholds_[len(CATEGORICAL) :]
    rows = hard_rows(dict(zip(["size", "age", "count"], edges, strict=True)))
    rows.loc[::7, "town"] = np.nan

    assert_predicts_alike(estimator, rows)


@pytest.mark.parametrize(
    "categorical",
    ["from_dtype", None, [3, 1], ["grade"], [False, True, False, True, False]],
    ids=str,
)
def test_each_way_to_name_the_categorical_columns(categorical):
    X, y = mixed_table()
    if categorical in (None, ["grade"]):
        X["town"] = X["town"].cat.codes
    estimator = Regressor(max_iter=5, categorical_features=categorical).fit(X, y)

    assert_predicts_alike(estimator, X)


@pytest.mark.parametrize("values", [[0, 1, 2, 3], [-1, 5, 90210, 7], [0.1, 0.25, 1.0, np.nan]])
def test_numbers_in_a_categorical_column_of_an_array_are_names_and_not_codes(values):
    rng = np.random.default_rng(0)
    which = rng.integers(0, 4, 400)
    X = np.column_stack([rng.normal(size=400), np.array(values, float)[which]])
    estimator = Regressor(max_iter=5, categorical_features=[1]).fit(X, X[:, 0] + which % 3)
    X[:40, 1] = rng.choice([4, -2, 0.5, np.nan], 40)

    assert_predicts_alike(estimator, X)


def test_a_null_of_polars_is_a_category_of_its_own_and_an_unseen_one_is_not():
    X, y = mixed_table()
    towns = [None if row % 4 == 0 else town for row, town in enumerate(X["town"])]
    frame = pl.DataFrame({"size": X["size"].to_numpy(), "town": towns})
    frame = frame.cast({"town": pl.Categorical})
    estimator = Regressor(max_iter=5).fit(frame, y + 3 * (np.arange(len(y)) % 4 == 0))
    unseen = pl.Series("town", ["Atlantis", None, "Oslo"] * 300, pl.Categorical)

    assert_predicts_alike(estimator, frame.with_columns(unseen))


def test_a_split_of_missing_values_from_all_categories():
    towns = pd.Categorical(["a", "b", None] * 100)
    X = pd.DataFrame({"town": towns})
    for sign in (1, -1):
        assert_predicts_alike(Regressor(max_iter=2).fit(X, sign * towns.isna()), X)


def test_float32_values_on_and_beside_each_threshold():
    X = np.random.default_rng(0).normal(size=(200, 1)).astype(np.float32)
    estimator = Regressor(max_iter=5, min_samples_leaf=1).fit(X, np.sin(9 * X[:, 0]))
    on = estimator._bin_mapper.bin_thresholds_[0].astype(np.float32)
    rows = np.concatenate([on, np.nextafter(on, np.inf), np.nextafter(on, -np.inf)])

    assert_predicts_alike(estimator, rows[:, None])


def test_an_estimator_that_is_not_fitted_is_refused():
    with pytest.raises(gb.GlassboostError, match="has not been fitted"):
        gb.convert(Regressor())
