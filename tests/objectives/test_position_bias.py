"""`lambdarank_unbiased`, on clicks that favour the rows that were shown first."""

import json
import pickle

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

import glassboost as gb
from glassboost.foundation.params import resolve
from glassboost.training.trainer import Trainer
from tests.datasets import real_set
from tests.objectives.clicks import UNBIASED, clicks
from tests.parity import assert_grows_xgboosts_trees, trees_of
from tests.watching import watch
from tests.workers import on_workers

SETTINGS = [
    {},
    {"lambdarank_num_pair_per_sample": 5, "lambdarank_bias_norm": 0.3},
    {"objective": "rank:map", "lambdarank_score_normalization": False},
    {"objective": "rank:pairwise", "lambdarank_normalization": False, "lambdarank_bias_norm": 2},
]
SAMPLED = {"lambdarank_pair_method": "mean", "lambdarank_num_pair_per_sample": 3}


def biases_of(booster):
    block = json.loads(booster.save_config())["learner"]["objective"]
    return np.array([block["ti+"], block["tj-"]], np.float32)


@pytest.mark.parametrize("setting", SETTINGS)
def test_trees_and_biases_are_xgboosts_on_real_queries(setting):
    X, y, _, extra = real_set("insteval_rank")
    is_clicked = (y > 2) & (np.random.default_rng(0).random(len(y)) < 0.7)
    params = UNBIASED | setting

    ours, theirs = assert_grows_xgboosts_trees(params, X, is_clicked, 4, **extra)

    assert_allclose(biases_of(ours), biases_of(theirs), rtol=1e-4)


def test_sampled_pairs_find_the_biases_that_xgboosts_do():
    ours, theirs = (
        each.train(UNBIASED | SAMPLED, clicks(3000, library=each), 5) for each in (gb, xgb)
    )

    # Each library draws its own pairs, and a bias rests on a few thousand of them.
    assert_allclose(biases_of(ours), biases_of(theirs), rtol=0.15)
    assert biases_of(ours)[0, 0] == 1 > 2 * biases_of(ours)[0, -1]


@pytest.mark.parametrize("raw", ["json", "ubj"])
def test_files_and_configurations_carry_the_biases_both_ways(raw):
    for writer, reader in ((gb, xgb), (xgb, gb)):
        booster, other = (writer.train(UNBIASED, clicks(library=writer), n) for n in (3, 1))
        loaded = reader.Booster(model_file=booster.save_raw(raw))

        assert_array_equal(biases_of(loaded), biases_of(booster))
        loaded.load_config(other.save_config())
        assert_array_equal(biases_of(loaded), biases_of(other))


@pytest.mark.parametrize("setting", [*SETTINGS[:2], SAMPLED])
def test_threads_workers_and_resuming_change_no_bit(setting):
    params, data = UNBIASED | setting, clicks(3000)
    shares = [slice(0, 1000), slice(0, 0), slice(1000, None)]

    def on_share(collective):
        trainer = Trainer(
            resolve(params), clicks(3000, shares[collective.rank]), collective=collective
        )
        for _ in range(4):
            trainer.boost()
        return trainer.model

    expected = gb.train(params | {"nthread": 1}, data, 4)
    first = gb.train(params | {"nthread": 3}, data, 2)

    for start in (first, first.save_raw("json"), pickle.loads(pickle.dumps(first))):
        resumed = gb.train({"max_depth": 3}, data, 2, xgb_model=start)
        assert resumed.save_raw() == expected.save_raw()
    for model in on_workers(3, on_share):
        assert model.objective == expected.model.objective
        assert_array_equal(model.trees[-1].value, expected.model.trees[-1].value)


def test_biases_outlast_other_parameters_and_go_with_the_flag():
    booster = gb.train(UNBIASED, clicks(), 2)
    before = biases_of(booster)

    booster.set_param({"lambdarank_num_pair_per_sample": 4})
    assert_array_equal(biases_of(booster), before)
    booster.update(clicks(), 2)
    assert biases_of(booster).shape == (2, 4)
    booster.set_param({"lambdarank_unbiased": False})
    assert b"ti+" not in booster.save_raw()


def test_a_wide_lead_leaves_the_biases_finite():
    data = clicks()
    data.set_base_margin(100 * data.get_label())

    booster = gb.train(UNBIASED, data, 3)

    assert np.isfinite(biases_of(booster)).all()
    assert len(trees_of(booster)) == 3


@pytest.mark.parametrize("damage", [[1.0], [-1.0] * 32])
def test_damaged_biases_are_refused(damage):
    model = json.loads(gb.train(UNBIASED, clicks(), 1).save_raw("json"))
    model["learner"]["objective"]["ti+"] = damage

    with pytest.raises(gb.GlassboostError, match="position biases"):
        gb.train({}, clicks(), 1, xgb_model=bytearray(json.dumps(model).encode()))


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_trace_recomputes_any_round(is_resumed, tmp_path):
    start = gb.train(UNBIASED, clicks(50), 2) if is_resumed else None
    gb.train(UNBIASED, clicks(), 5, xgb_model=start, callbacks=[gb.Recorder(tmp_path / "run")])
    _, log = watch(UNBIASED, clicks(), 5, "gradient", xgb_model=start)

    trace = gb.open_trace(tmp_path / "run", data=clicks())

    for iteration in (4, 2, 3):
        assert_array_equal(
            trace.get("gradient", iteration), log.array("gradient", iteration=iteration)
        )
    assert not [each for each in gb.doctor(trace).findings if each.severity != "info"]


def test_a_private_trace_holds_no_biases(tmp_path):
    start, recorder = gb.train(UNBIASED, clicks(), 2), gb.Recorder(tmp_path / "run", "private")

    gb.train(UNBIASED, clicks(), 2, xgb_model=start, callbacks=[recorder])

    assert "ti+" not in (tmp_path / "run" / "manifest.json").read_text()


def test_a_replay_verifies_xgboosts_model_and_a_diff_names_the_flag(tmp_path):
    plain, unbiased = (
        gb.replay(
            xgb.train(UNBIASED | {"lambdarank_unbiased": flag}, clicks(library=xgb), 5),
            clicks(),
            tmp_path / str(flag),
        )
        for flag in (False, True)
    )

    first = gb.diff(plain, unbiased).first

    assert unbiased.provenance("gradient") == "verified"
    assert unbiased.manifest["details"]["replay"]["first_disagreement"] is None
    assert gb.open_trace(unbiased.path, data=clicks()).get("gradient", 3).any()
    assert (first.stage, first.iteration) == ("gradient", 1)
    assert "lambdarank_unbiased" in first.parameters
