"""The analyses conclude nothing from what a replay did not verify, and mark what is a guess."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb

import glassboost as gb
from glassboost.analysis.doctor import RULES
from glassboost.analysis.report.content import gather
from tests.replaying.models import BASE, CLASSES, LOGISTIC, table, trained

NEVER_HAD = "the trainer may never have had"


@pytest.fixture
def mislabelled(replayed):
    """A healthy model, replayed with labels that belong to other rows."""
    X, y = table(LOGISTIC)
    model, _ = trained(LOGISTIC, X, y, 12)
    data = gb.DMatrix(X, y[::-1])
    trace, _ = replayed(model, data, evals=[(gb.DMatrix(-X[:400], y[:400]), "valid")])
    return gb.open_trace(trace.path, data), xgb.Booster(model_file=bytearray(model))


def test_the_doctor_says_first_that_the_data_does_not_fit_and_finds_nothing_in_it(mislabelled):
    diagnosis = gb.doctor(mislabelled[0])

    assert str(diagnosis).startswith("The data does not fit")
    assert not diagnosis.to_dict()["data_fits"]
    assert not diagnosis.findings
    of_features = {
        "float32-collapse",
        "sparse-zero-mismatch",
        "feature-shift",
        "train-valid-overlap",
    }
    assert RULES.keys() - diagnosis.not_checked.keys() == of_features


def test_validation_rows_that_were_left_in_are_not_said_to_be_trained_on(replayed):
    X, y = table()
    valid = [(gb.DMatrix(X[600:], y[600:]), "valid")]
    trace, _ = replayed(trained({}, X[:600], y[:600])[0], gb.DMatrix(X, y), evals=valid)

    diagnosis = gb.doctor(trace)

    assert "first 600 of these 800 rows" in diagnosis.note
    assert not diagnosis.findings and "train-valid-overlap" in diagnosis.not_checked


def test_why_and_the_report_give_only_the_models_own_numbers_for_other_data(mislabelled):
    trace, booster = mislabelled
    stored = booster.trees_to_dataframe()

    root, tree = gb.why(trace, iteration=0, node=0), gb.why(trace, iteration=1)
    feature, page = gb.why(trace, feature="f0"), gather([trace], [0])

    assert (root.split.gain, root.hess) == pytest.approx((stored.Gain[0], stored.Cover[0]))
    assert root.to_dict()["grad"] is None and not root.runners_up
    assert tree.stop_reasons.keys() <= {"max_depth", "unknown"}
    assert feature.total_gain == pytest.approx(stored.Gain[stored.Feature == "f0"].sum())
    assert not feature.losses
    assert all("does not fit" in str(answer) for answer in (root, tree, feature))
    assert "does not fit" in page["runs"][0]["caveats"][0]
    drawn = page["drawn"]["runs"][0]
    assert not drawn["histograms"] and "gradient" not in drawn["distributions"]


def test_a_diff_of_data_that_does_not_fit_is_a_guess_and_claims_no_equal_input(replayed):
    X, y = table()
    data = gb.DMatrix(X, y)
    a, b = (replayed(trained({}, X, label)[0], data)[0] for label in (y, y[::-1]))

    result = gb.diff(a, b)

    assert result.to_dict()["first"]["is_guess"]
    assert "(a guess)" in str(result) and "input" not in result.first.equal_before


def test_a_diff_names_the_slip_that_only_one_model_has(replayed):
    X, y = table(coarse=True)
    data = gb.DMatrix(X, y)
    plain, sparse, slower = (
        replayed(trained(params, X, y, missing=missing)[0], data)[0]
        for params, missing in (({}, np.nan), ({}, 0), ({"eta": 0.1}, 0))
    )

    one, both = gb.diff(plain, sparse).first, gb.diff(sparse, slower).first

    assert (one.stage, one.is_guess) == ("input", False)
    assert one.cause.startswith("B was trained with zeros as missing values (missing=0")
    assert both.stage == "leaf" and "missing=0" in both.cause


def test_a_candidate_is_marked_unless_the_model_shows_its_cut(replayed, tmp_path):
    X, y = table()
    model, data = trained({"max_bin": 8}, X, y)
    trace = replayed(model, data)[0]
    real = xgb.QuantileDMatrix(X, max_bin=8).get_quantile_cut()[1]

    gb.export(trace, tmp_path / "csv")
    gb.export(trace, tmp_path / "log", "text")
    answer = gb.why(trace, iteration=0, node=0)

    rows = pd.read_csv(tmp_path / "csv" / "candidates.csv", dtype={"threshold": "float32"})
    assert rows.is_cut_guessed.any() and not rows.is_cut_guessed.all()
    assert np.isin(rows.threshold[~rows.is_cut_guessed], real).all()
    assert "is_cut_guessed" in (tmp_path / "log").read_text()
    assert NEVER_HAD in str(answer) and not answer.split.is_cut_guessed
    for rival in answer.to_dict()["runners_up"]:
        assert rival["is_cut_guessed"] or np.float32(rival["threshold"]) in real
    assert NEVER_HAD in str(gb.why(trace, feature="f3"))


def test_the_candidates_of_our_own_run_are_not_marked(tmp_path):
    gb.train(BASE, gb.DMatrix(*table()), 2, callbacks=[gb.Recorder(tmp_path)])

    assert NEVER_HAD not in str(gb.why(tmp_path, iteration=0, node=0))


def test_exact_and_hist_part_at_the_cuts_even_if_they_divide_the_rows_alike(replayed):
    X, y = table(coarse=True)
    models = [trained({"tree_method": method}, X, y) for method in ("exact", "hist")]
    new = xgb.DMatrix(X - 0.1)
    a, b = (xgb.Booster(model_file=bytearray(model)).predict(new) for model, _ in models)

    result = gb.diff(*(replayed(*model)[0] for model in models))

    assert np.abs(a - b).max() > 0.5
    assert (result.first.stage, result.first.is_guess) == ("cuts", False)


def test_models_that_send_missing_values_another_way_are_not_called_the_same(replayed):
    model, data = trained({}, *table())
    edited = json.loads(model)
    edited["learner"]["gradient_booster"]["model"]["trees"][2]["default_left"][0] ^= 1

    result = gb.diff(replayed(model, data)[0], replayed(json.dumps(edited).encode(), data)[0])

    assert result.first is None and not result.to_dict()["same"]
    assert "are the same" not in str(result)
    assert "round 2, tree 0, node 0: a missing" in str(result)


@pytest.mark.parametrize("seed", range(4))
def test_multiclass_hist_against_approx_is_placed_at_the_cuts(seed, replayed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((1000, 4)).astype(np.float32)
    y = np.digitize(X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=1000), [-0.5, 0.5])
    methods = ({"tree_method": method} for method in ("hist", "approx"))
    runs = [replayed(*trained(CLASSES | method, X, y, 4))[0] for method in methods]

    assert gb.diff(*runs).first.stage == "cuts"


@pytest.mark.parametrize("seed", range(4))
def test_a_model_without_an_edge_between_two_neighbouring_values_parts_at_the_cuts(seed, replayed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 30, (1000, 2)).astype(np.float32)
    edges = xgb.QuantileDMatrix(X, max_bin=8).get_quantile_cut()[1]
    y = 10 * (X[:, 0] >= edges[seed + 2] + 2) + X[:, 1] / 10 + rng.normal(size=1000)
    runs = [replayed(*trained({"max_bin": bins}, X, y, 3))[0] for bins in (256, 8)]

    assert gb.diff(*runs).first.stage == "cuts"
