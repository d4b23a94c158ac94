"""A run that goes wrong says why, at the step where it does."""

import warnings

import numpy as np
import pandas as pd
import pytest

import glassboost as gb
from tests.training.twins import coarse_data

X, y = coarse_data("regression")


def warnings_of(params, features=X, labels=y):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        gb.train(params, gb.DMatrix(features, labels), 1)
    return [str(each.message) for each in caught]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_a_leaf_that_overflows_is_refused_and_the_earlier_rounds_still_load(strategy):
    data = gb.DMatrix(X, np.column_stack([y, -y]))
    booster = gb.train({"eta": 1e30, "multi_strategy": strategy}, data, 1)
    before = booster.save_raw()

    with pytest.raises(gb.GlassboostError, match="leaf's value is too large"):
        booster.update(data, 1)

    assert booster.save_raw() == before
    assert gb.Booster(model_file=before).num_boosted_rounds() == 1


@pytest.mark.parametrize(("name", "value"), [("alpha", 1e6), ("lambda", 1e15)])
def test_a_penalty_that_blocks_every_split_is_named(name, value):
    (message,) = warnings_of({name: value})
    assert f"{name}={value:g}" in message
    assert message.endswith("[splits-blocked]")


def test_tiny_labels_are_not_blamed_on_a_mild_penalty():
    assert not warnings_of({"lambda": 5}, labels=y * 1e-6)


@pytest.mark.parametrize(("scale", "word"), [(1e-25, "small"), (1e19, "large"), (1e30, "large")])
def test_labels_whose_gains_float32_cannot_hold_get_one_warning(scale, word):
    (message,) = warnings_of({}, labels=y * scale)
    assert f"too {word} for float32" in message
    assert message.endswith("[label-scale]")


@pytest.mark.parametrize("objective", ["rank:pairwise", "rank:ndcg", "rank:map"])
def test_queries_without_pairs_are_not_blamed_on_the_features(objective):
    labels = np.arange(len(y)) >= len(y) // 2
    with pytest.warns(gb.GlassboostWarning) as caught:
        gb.train({"objective": objective}, gb.DMatrix(X, labels, qid=labels.astype(int)), 1)
    assert [each.message.code for each in caught] == ["no-ranking-pairs"]


def test_an_objective_of_zeros_is_not_blamed_on_the_features():
    with pytest.warns(gb.GlassboostWarning) as caught:
        gb.train({}, gb.DMatrix(X, y), 1, obj=lambda margin, _: (margin * 0, margin * 0))
    assert ["gradient of 0" in str(each.message) for each in caught] == [True]


@pytest.mark.parametrize("cell", [3.0, np.nan])
def test_features_that_tell_no_rows_apart_get_a_warning(cell):
    (message,) = warnings_of({}, np.full((len(y), 2), cell))
    assert "every feature is constant or missing" in message


def test_drawing_only_constant_features_gets_no_warning():
    features = np.column_stack([y, np.zeros((len(y), 50))])
    for seed in range(3):
        assert not warnings_of({"colsample_bytree": 0.01, "seed": seed}, features)


def test_labels_that_only_float32_makes_equal_are_said_to_be():
    (message,) = warnings_of({}, labels=20240131 + (y > 0))
    assert "float32" in message


@pytest.mark.parametrize("place", ["feature", "category"])
def test_a_name_that_could_not_be_saved_is_refused_before_training(place):
    garbled = "Köln".encode("cp1252").decode(errors="surrogateescape")
    cells = pd.Series(pd.Categorical.from_codes([0, 1], pd.Index([garbled, "Oslo"], object)))
    with pytest.raises(gb.GlassboostError, match=f"{place} .*not valid text"):
        if place == "feature":
            gb.DMatrix(np.ones((2, 1)), feature_names=[garbled])
        else:
            gb.DMatrix(cells.to_frame("city"), enable_categorical=True)


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    data, target = gb.DMatrix(X, y), tmp_path / "file" / "inside"

    with pytest.raises(gb.GlassboostError, match=r"dump to .*inside"):
        gb.train({}, data, 1).dump_model(target)
    with pytest.raises(gb.GlassboostError, match=r"folder .*inside"):
        gb.train({}, data, 1, callbacks=[gb.callback.TrainingCheckPoint(target)])


@pytest.mark.parametrize(
    ("name", "value"),
    [("folds", 3), ("folds", [[0, 1, 2]]), ("seed", -1), ("seed", 2**32), ("verbose_eval", "x")],
)
def test_a_bad_argument_of_cv_is_named(name, value):
    with pytest.raises(gb.GlassboostError, match=f"`{name}` must"):
        gb.cv({}, gb.DMatrix(X, y), 1, **{name: value})


def test_class_weights_are_pointed_to_row_weights():
    with pytest.raises(gb.GlassboostError, match="sample_weight"):
        gb.train({"class_weight": "balanced"}, gb.DMatrix(X, y), 1)


def test_train_and_cv_are_also_where_xgboost_has_them():
    from glassboost.training import cv, train

    assert (train, cv) == (gb.train, gb.cv)


def test_a_bad_number_of_estimators_is_refused_under_that_name():
    with pytest.raises(gb.GlassboostError, match="`n_estimators` must"):
        gb.XGBRegressor(n_estimators=4.5).fit(X, y)
