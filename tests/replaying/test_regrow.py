"""A round that is grown again is the round that was recorded, however its trees came about."""

import numpy as np
import pytest

import glassboost as gb
from glassboost.replaying.regrow import Regrower

PARAMS = {"max_depth": 3, "subsample": 0.8, "nthread": 1}


def cubic(margin, data):
    error = margin - data.get_label()
    return error**3 + error, 3 * error**2 + 1


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 4))
    return gb.DMatrix(features, features[:, 0] * features[:, 1] + rng.normal(size=300))


def record(path, data, params=PARAMS, obj=None, level="summary"):
    schedule = gb.callback.LearningRateScheduler(lambda iteration: 0.3 / (1 + iteration))
    callbacks = [gb.Recorder(path, level), schedule]
    gb.train(params, data, 4, [(data, "all")], obj=obj, callbacks=callbacks, verbose_eval=False)
    return gb.open_trace(path)


def next_tree(regrower, **changes):
    seen = []
    regrower.grow([gb.Observer(seen.append, "tree")], **changes)
    return seen[0].array


@pytest.mark.parametrize("obj", [None, cubic])
@pytest.mark.parametrize("first", [0, 2])
def test_regrown_rounds_have_the_recorded_trees(tmp_path, data, obj, first):
    trace = record(tmp_path, data, obj=obj)
    regrower = Regrower(trace, data, first, obj)

    for iteration in range(first, 4):
        assert next_tree(regrower).tolist() == trace.get("tree", iteration).tolist()


def test_a_replayed_round_keeps_the_models_splits_although_its_sample_is_unknown(tmp_path, data):
    booster = gb.train(PARAMS | {"seed": 5}, data, 3)
    booster.save_model(tmp_path / "model.json")
    with pytest.warns(gb.GlassboostWarning, match="rows-sampled"):
        trace = gb.replay(tmp_path / "model.json", data, tmp_path / "replay")

    tree, stored = next_tree(Regrower(trace, data, 2)), trace.model.trees[2]

    is_split = stored.left >= 0
    assert tree["threshold"][is_split].tolist() == stored.threshold[is_split].tolist()


@pytest.mark.parametrize("level", ["summary", "private"])
def test_changed_parameters_give_the_run_that_had_them(tmp_path, data, level):
    trace = record(tmp_path / "a", data, level=level)
    other = record(tmp_path / "b", data, PARAMS | {"seed": 7})
    regrower = Regrower(trace, data, 0)

    for _ in trace.iterations:
        regrower.grow(seed=7)

    assert regrower.metrics(data) == {"rmse": other.metrics["value"][-1].as_py()}


def test_rounds_that_a_killed_runs_model_lacks_are_grown_as_recorded(tmp_path, data):
    trace = record(tmp_path, data)
    expected = next_tree(Regrower(trace, data, 3), max_depth=5)
    gb.Booster(model_file=tmp_path / "model.json")[:1].save_model(tmp_path / "model.json")

    found = next_tree(Regrower(gb.open_trace(tmp_path), data, 3), max_depth=5)

    assert found.tolist() == expected.tolist()
