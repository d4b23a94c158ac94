"""Data that does not fit a model: the replay names the usual slip that does, and no other."""

import json
import warnings

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from scipy.sparse import csr_matrix
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split
from sklearn.utils.class_weight import compute_sample_weight

import glassboost as gb
from glassboost.replaying.record import ReplayRecord
from glassboost.replaying.summary import summary_of
from tests.replaying.models import LOGISTIC, table

X, y = table(LOGISTIC, n_rows=1500)
RNG = np.random.default_rng(1)
HOLES, WEIGHT = RNG.random(X.shape) < 0.15, RNG.uniform(0.5, 3, len(y)).astype(np.float32)
ALL = np.arange(len(y))


def filled(value):
    return np.where(HOLES, np.float32(value), X)


def part(rows):
    return {"X": X[rows], "y": y[rows]}


def split(**options):
    return part(train_test_split(ALL, **options)[0])


# What training had, what the replay is given, and the words that name the difference.
SLIPS = {
    "zeros": ({"X": filled(np.nan)}, {"X": filled(0)}, "missing=0"),
    "marker": ({"X": filled(np.nan)}, {"X": filled(-999)}, "missing=-999"),
    "sparse": ({"X": filled(0)}, {"X": csr_matrix(filled(0))}, "with zeros, or"),
    "filled": ({"X": filled(-999)}, {"X": filled(np.nan)}, "such as -999"),
    "unweighted": ({}, {"weight": WEIGHT}, "without these weights"),
    "balanced": ({"weight": compute_sample_weight("balanced", y)}, {}, "balanced class weights"),
    "classes": ({"weight": 1 + 3 * y}, {}, "1 for class 0 and 4 for class 1"),
    "swapped": ({}, {"X": X[:, [3, 1, 2, 0, 4, 5]]}, "0 is 'f3' and 3 is 'f0'"),
    "shuffled": ({}, {"X": X[:, [2, 0, 5, 4, 1, 3]]}, "0 is 'f1', 1 is 'f4', 2 is 'f0', 3 is 'f5'"),
    "labels": ({}, {"y": 1 - y}, "two classes the other way round"),
    "lost zeros": (
        {"X": np.where(np.arange(6) == 0, filled(0), filled(np.nan))},
        {"X": filled(np.nan)},
        "where this data has missing values in 'f0':",
    ),
    "head": (part(ALL[:1200]), {}, "first 1,200 of these 1,500"),
    "tail": (part(ALL[300:]), {}, "last 1,200 of these 1,500"),
    "split": (split(test_size=0.2, random_state=42), {}, "(test_size=0.2, random_state=42)"),
    "default": (split(random_state=0), {}, "(test_size=0.25, random_state=0)"),
    "stratified": (split(test_size=0.3, random_state=1, stratify=y), {}, "=1, stratify=y)"),
}


def xgboost_file(X=X, y=y, weight=None, **params):
    params = LOGISTIC | {"max_depth": 4, "nthread": 1} | params
    return bytes(xgb.train(params, xgb.DMatrix(X, y, weight=weight), 8).save_raw("json"))


def lightgbm_file(X=X, y=y, weight=None):
    params = {"objective": "binary", "bagging_fraction": 0.8, "bagging_freq": 1}
    params |= {"num_leaves": 16, "num_threads": 1, "verbose": -1}
    return lgb.train(params, lgb.Dataset(X, y, weight=weight), 8).model_to_string().encode()


def estimator(X=X, y=y, weight=None):
    return HistGradientBoostingClassifier(max_iter=8, max_leaf_nodes=16).fit(X, y, weight)


def matrix(X=X, y=y, weight=None):
    return gb.DMatrix(X, y, weight=weight)


def replay(model, data, out, params=None, **options):
    """Return the trace, and the text of its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", gb.GlassboostWarning)
        trace = gb.replay(model, data, out, params, **options)
    return trace, " ".join(str(warning.message) for warning in caught)


def slip_of(trace):
    return ReplayRecord.of(trace.manifest).slip


TRAINERS = {
    "xgboost": xgboost_file,
    "sampled xgboost": lambda **rows: xgboost_file(**rows, subsample=0.8),
    "bagged lightgbm": lightgbm_file,
    "scikit-learn": estimator,
}
# scikit-learn stores no covers to fit class weights to. Only XGBoost takes absent as missing.
NO_CASE = [("classes", "scikit-learn"), ("sparse", "scikit-learn"), ("sparse", "bagged lightgbm")]
NO_CASE += [("lost zeros", "bagged lightgbm")]  # It reads NaN as 0 in a column that had none.
CASES = [
    (name, trainer) for name in SLIPS for trainer in TRAINERS if (name, trainer) not in NO_CASE
]


@pytest.mark.parametrize(("name", "trainer"), CASES)
def test_the_slip_that_gives_the_stored_numbers_is_named(name, trainer, tmp_path):
    had, given, words = SLIPS[name]

    trace, said = replay(TRAINERS[trainer](**had), matrix(**given), tmp_path)

    assert words in said and "[data-mismatch]" in said
    assert words in summary_of(trace)
    assert not slip_of(trace).is_guess
    assert trace.provenance("gradient") == "unknown"
    assert "subsample" not in ReplayRecord.of(trace.manifest).inferred or "sampled" in trainer


def test_a_marker_that_only_a_late_tree_meets_is_named(tmp_path):
    late = HOLES & (np.arange(6) == 4)
    model = xgboost_file(np.where(late, np.nan, X), max_depth=2)

    trace, said = replay(model, matrix(np.where(late, 9999, X)), tmp_path)

    assert ReplayRecord.of(trace.manifest).is_confirmed(0)
    assert "missing=9999" in said


def test_a_category_that_missing_0_hid_is_named(tmp_path):
    frame = pd.DataFrame(filled(0), columns=list("abcdef"))
    for column, name in enumerate("abcd"):
        codes = np.digitize(X[:, column], [-1, 0, 0.5, 1])
        frame[name] = pd.Categorical(np.array([*"nlkmo"])[codes])
    model = xgb.XGBClassifier(n_estimators=8, n_jobs=1, missing=0, enable_categorical=True)

    said = replay(model.fit(frame, y).get_booster(), (frame, y), tmp_path)[1]

    assert "missing=0" in said and "first category" in said and "likely" not in said


def test_a_spare_column_that_held_the_weights_is_named(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcdef"))
    data = matrix(frame.assign(exposure=WEIGHT))

    said = replay(xgboost_file(frame, weight=WEIGHT), data, tmp_path)[1]

    assert "was trained with the column 'exposure' as its weights" in said


@pytest.mark.parametrize(
    ("had", "words"),
    [
        ({"weight": WEIGHT}, "likely trained with row weights"),
        ({"weight": WEIGHT.round() + 1}, "likely trained with larger weights"),
        (split(test_size=0.37, random_state=98765), "likely trained on only about 63%"),
    ],
    ids=["weights", "whole weights", "rows"],
)
def test_a_slip_that_cannot_be_undone_is_a_guess(had, words, tmp_path):
    trace, said = replay(xgboost_file(**had), matrix(), tmp_path)

    assert words in said
    assert trace.details["replay"]["slip"]["is_guess"]
    assert trace.params["subsample"] == 1


@pytest.mark.parametrize("trainer", TRAINERS)
def test_no_slip_is_named_for_other_labels_or_other_values(trainer, tmp_path):
    rng, model = np.random.default_rng(0), TRAINERS[trainer](X=filled(0))
    wrong = {
        "labels": matrix(filled(0), np.where(rng.random(len(y)) < 0.05, 1 - y, y)),
        "values": matrix(filled(0) * rng.uniform(0.5, 2, 6)),
    }
    for name, data in wrong.items():
        trace, said = replay(model, data, tmp_path / name)

        assert "[data-mismatch]" in said
        assert slip_of(trace) is None


@pytest.mark.parametrize("trainer", TRAINERS)
def test_zeros_made_missing_among_missing_values_are_a_guess(trainer, tmp_path):
    had = filled(0) + np.where(HOLES, 0, np.float32(5))
    had[:40] = np.where(HOLES[:40], np.nan, had[:40])
    had[:20, :] = np.where(np.arange(6) < 3, np.nan, had[:20])
    model = TRAINERS[trainer](X=had)

    said = replay(model, matrix(np.where(had == 0, np.nan, had)), tmp_path)[1]

    assert "likely trained with zeros" in said


@pytest.mark.parametrize("n_rows", [1500, 1200])
def test_covers_that_a_sample_could_give_are_no_evidence(n_rows, tmp_path):
    prices = np.c_[X, 1000 + 50 * WEIGHT]
    model = xgboost_file(prices[:n_rows], y[:n_rows], subsample=0.8, seed=918273)

    assert slip_of(replay(model, matrix(prices), tmp_path)[0]) is None


def test_a_moved_column_without_splits_gets_a_place(tmp_path):
    wide = np.c_[X, np.ones(len(y))]

    said = replay(lightgbm_file(wide), matrix(wide[:, [6, 1, 2, 3, 4, 5, 0]]), tmp_path)[1]

    assert "column 0 is 'f6'" in said and "'f0' as column 6" in said


def test_a_large_sample_with_a_rare_seed_is_not_replayed_again(tmp_path, monkeypatch):
    features, label = table(LOGISTIC, n_rows=50_000)
    model = xgboost_file(features, label, subsample=0.8, seed=918273)
    monkeypatch.delattr("glassboost.replaying.slips.search.infer_plan")

    assert "[rows-sampled]" in replay(model, matrix(features, label), tmp_path)[1]


def test_a_damaged_slip_is_refused(tmp_path):
    trace, _ = replay(xgboost_file(), matrix(weight=WEIGHT), tmp_path)
    trace.manifest["details"]["replay"]["slip"]["trained"] = 3
    (tmp_path / "manifest.json").write_text(json.dumps(trace.manifest))

    with pytest.raises(gb.GlassboostError, match=r"details\.replay\.slip"):
        gb.open_trace(tmp_path)
