"""A diff of LightGBM's models states only what the replays established."""

import numpy as np
import pytest

import glassboost as gb
from tests.replaying.lightgbm.tables import frame, train

pytestmark = pytest.mark.filterwarnings("ignore::glassboost.GlassboostWarning")

X, SCORE = frame(500)
DART = {"boosting": "dart", "drop_rate": 0.9, "skip_drop": 0}


@pytest.fixture
def replayed(tmp_path_factory):
    def replay(params, weight=None):
        params = {"objective": "binary", "learning_rate": 0.3} | params
        booster, y = train(X, SCORE, params, 12, weight=weight)
        return gb.replay(booster, (X, y, weight), tmp_path_factory.mktemp("trace"))

    return replay


@pytest.mark.parametrize(
    "change",
    [
        DART,
        {"boosting": "dart", "drop_rate": 0.3},
        {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.7},
        {"data_sample_strategy": "goss"},
    ],
)
def test_another_way_of_boosting_is_the_cause(change, replayed):
    plain, other = replayed({}), replayed(change)

    for found in (gb.diff(plain, other), gb.diff(other, plain)):
        assert (found.first.stage, found.first.parameters) == ("sampling", (next(iter(change)),))
        assert not any(word in str(found) for word in ("learning_rate", "schedule", "intercept"))


def test_two_darts_get_only_a_guess(replayed):
    found = gb.diff(replayed(DART), replayed(DART | {"drop_rate": 0.3}))

    assert found.first.is_guess and "learning_rate" not in str(found)


def test_a_cause_that_acts_before_goss_starts_comes_first(replayed):
    found = gb.diff(replayed({}), replayed({"data_sample_strategy": "goss", "num_leaves": 4}))

    assert (found.first.stage, found.first.parameters) == ("split", ("num_leaves",))


def test_only_losses_on_one_scale_are_an_effect(replayed):
    plain = replayed({})

    assert gb.diff(plain, replayed({"num_leaves": 4})).effects
    assert not gb.diff(plain, replayed({"scale_pos_weight": 3})).effects
    assert not gb.diff(plain, replayed({"is_unbalance": True})).effects
    assert not gb.diff(plain, replayed({}, np.where(SCORE > 1, 3.0, 1.0))).effects
