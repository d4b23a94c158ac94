"""A split of missing from present values sends no present value with the missing ones."""

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

import glassboost as gb
from tests.devices.conftest import device, gpu  # noqa: F401
from tests.watching import as_sparse

PRESENT = [-3e38, -50, -1, 0.25, 0.75, 1.5, 50, 3e38]


def table():
    """Only whether `ratio` is missing matters. Where `group` is 1, it has a narrower range."""
    rng = np.random.default_rng(0)
    group = rng.integers(1, 3, 1000)
    ratio = np.where(group == 1, rng.uniform(0.4, 0.6, 1000), rng.uniform(0.1, 1, 1000))
    ratio[::4] = np.nan
    return np.column_stack([group, ratio]), 100 * group + np.isnan(ratio) * (25 - 10 * group)


def train(params=(), container=np.asarray, **options):
    X, y = table()
    data = gb.DMatrix(container(X), y, feature_names=["group", "ratio"])
    return gb.train({"eta": 1, "max_depth": 2, "lambda": 0, **dict(params)}, data, 1, **options)


def probes(group):
    return np.column_stack([np.full(len(PRESENT) + 1, group), [*PRESENT, np.nan]])


@pytest.mark.parametrize("container", [np.asarray, as_sparse])
@pytest.mark.parametrize("policy", ["depthwise", "lossguide"])
def test_values_beyond_those_of_a_node_go_with_the_present_ones(container, policy, device):  # noqa: F811
    booster = train({"grow_policy": policy, "device": device}, container)
    for group, step in [(1, 15), (2, 5)]:
        expected = 100 * group + step * np.isnan(probes(group)[:, 1])
        assert_allclose(booster.inplace_predict(probes(group)), expected, rtol=1e-6)


@pytest.mark.parametrize("file_format", ["json", "ubj"])
def test_xgboost_predicts_the_same_from_our_file(file_format):
    booster = train()
    theirs = xgb.Booster(model_file=booster.save_raw(file_format))
    rows = np.vstack([probes(1), probes(2)])
    expected = booster.inplace_predict(rows)
    assert_array_equal(theirs.inplace_predict(rows, validate_features=False), expected)


def test_why_words_the_split_and_the_path_without_a_threshold(tmp_path):
    train(callbacks=[gb.Recorder(tmp_path)])
    assert "asks whether ratio is missing" in str(gb.why(tmp_path, iteration=0, node=1))
    paths = {gb.why(tmp_path, iteration=0, node=node).path[-1] for node in (3, 4)}
    assert paths == {"ratio is missing", "ratio is not missing"}


def test_such_a_split_is_no_value_of_the_feature():
    assert len(train().get_split_value_histogram("ratio", as_pandas=False)) == 0


def test_a_replay_of_our_model_shows_its_thresholds(tmp_path):
    X, y = table()
    booster = train(callbacks=[gb.Recorder(tmp_path / "recorded")])
    gb.replay(booster, gb.DMatrix(X, y, feature_names=["group", "ratio"]), tmp_path / "replayed")
    recorded, replayed = (gb.open_trace(tmp_path / name) for name in ("recorded", "replayed"))
    assert_array_equal(*(trace.get("tree", 0)["threshold"][:3] for trace in (recorded, replayed)))
