"""Replays of libraries that take values which a float32 matrix cannot hold."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from sklearn.ensemble import HistGradientBoostingRegressor

import glassboost as gb

pytestmark = pytest.mark.filterwarnings(
    "error::glassboost.GlassboostWarning",
    "ignore:Features are stored as float32",
    "ignore:invalid value:RuntimeWarning",
)

ROWS = np.arange(700)
NOISE = np.random.default_rng(0).normal(size=700)
MODELS = {
    "lightgbm": lambda: LGBMRegressor(n_estimators=5, num_leaves=8, n_jobs=1, verbose=-1),
    "sklearn": lambda: HistGradientBoostingRegressor(max_iter=5, max_leaf_nodes=8),
    "catboost": lambda: CatBoostRegressor(
        iterations=5, depth=3, thread_count=1, verbose=0, allow_writing_files=False
    ),
}


def close_levels():
    level = ROWS % 2
    return pd.DataFrame({"noise": NOISE, "the place": 93.6 + level * 1e-7}), 5 * level + NOISE


@pytest.mark.parametrize("form", ["frame", "array", "reordered"])
def test_lightgbm_rows_stay_in_their_leaves(form, tmp_path):
    X, y = close_levels()
    X = X.to_numpy() if form == "array" else X.assign(kind=pd.Categorical(ROWS % 3))
    model, before = MODELS["lightgbm"]().fit(X, y), X.copy()
    given = X.assign(extra=1.0).iloc[:, ::-1] if form == "reordered" else X

    assert gb.replay(model, (given, y), tmp_path).provenance("gradient") == "verified"
    assert np.array_equal(X, before)


def test_a_matrix_that_has_merged_the_values_is_told_so(tmp_path):
    X, y = close_levels()
    with pytest.warns(gb.GlassboostWarning, match="likely .* 'the place' .* float32"):
        gb.replay(MODELS["lightgbm"]().fit(X, y), gb.DMatrix(X, y), tmp_path)


@pytest.mark.parametrize("library", ["lightgbm", "sklearn"])
def test_rows_that_cannot_stay_in_their_leaves_name_the_column(library, tmp_path):
    X, y = pd.DataFrame({"noise": NOISE, "time": 1.7e9 + ROWS * 2.0}), ROWS % 100
    model = MODELS[library]().fit(X, y)

    with pytest.warns(gb.GlassboostWarning, match="likely .* 'time' .* float32"):
        trace = gb.replay(model, (X, y), tmp_path)

    assert "'time' that differ by less than float32" in str(gb.doctor(trace))


@pytest.mark.parametrize("library", MODELS)
def test_infinite_values_keep_their_order(library, tmp_path):
    ratio = np.select([ROWS % 5 == 0, ROWS % 7 == 0], [np.inf, -np.inf], NOISE)
    X, y = pd.DataFrame({"ratio": ratio, "row": ROWS}), np.clip(ratio, -5, 5)

    trace = gb.replay(MODELS[library]().fit(X, y), (X, y), tmp_path)

    assert trace.provenance("gradient") == "verified"


def test_moved_cells_are_not_said_to_be_other_training_data(tmp_path):
    X, y = close_levels()
    y = y + 4 * np.sign(NOISE)
    a, b = (
        gb.replay(MODELS["lightgbm"]().set_params(**params).fit(X, y), (X, y), tmp_path / name)
        for name, params in (
            ("a", {"n_estimators": 1}),
            ("b", {"n_estimators": 1, "num_leaves": 2}),
        )
    )

    found = gb.diff(a, b)

    assert found.first.is_guess and "may well be equal" in found.first.cause
    assert "num_leaves is 2, not 8" in found.hidden[0]
