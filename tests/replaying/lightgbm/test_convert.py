"""A converted model predicts as LightGBM does."""

import json
import subprocess
import sys

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import glassboost as gb
from glassboost.foundation.errors import NotConvertibleError
from tests.replaying.lightgbm.tables import COLOURS, QUIET, as_codes, frame, train

X, SCORE = frame()
CODES = {"categorical_feature": [4, 6]}


def assert_alike(converted, booster, rows):
    predicted = converted.predict(gb.DMatrix(rows, enable_categorical=True))
    # Only in dense rows does LightGBM read -1e-35 as 0, as it does in training.
    rows = rows.toarray() if sparse.issparse(rows) else rows
    assert_allclose(predicted, booster.predict(rows), rtol=1e-5, atol=1e-5)


def awkward_rows(booster):
    """Return rows with missing values, zeros, invalid codes, and values around thresholds."""
    rng, rows = np.random.default_rng(1), as_codes(frame(1500, seed=2)[0])
    splits = booster.trees_to_dataframe().query("decision_type == '<='")
    for column, name in enumerate(booster.feature_name()):
        limits = np.float32(np.clip(splits.threshold[splits.split_feature == name].tolist(), -9, 9))
        near = [*limits, *np.nextafter(limits, np.inf), *np.nextafter(limits, -np.inf)]
        for values in (near, [np.nan, 0, 1e-36, -1e-36, -1, -7, 40, 3000]):
            chosen = np.flatnonzero(rng.random(len(rows)) < 0.3 * bool(values))
            rows[chosen, column] = rng.choice(np.float32(values), len(chosen))
    return rows


@pytest.mark.parametrize(
    "params",
    [
        *({"objective": name} for name in ("regression", "regression_l1", "huber", "fair", "mape")),
        *({"objective": name} for name in ("quantile", "poisson", "gamma", "tweedie", "binary")),
        *({"objective": name} for name in ("multiclass", "cross_entropy", "cross_entropy_lambda")),
        {"objective": "lambdarank"},
        {"objective": "multiclassova", "sigmoid": 0.7},
        {"objective": "binary", "sigmoid": 2.5},
        {"objective": "binary", "boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.6},
        {"objective": "multiclass", "boosting": "dart", "drop_rate": 0.5, "skip_drop": 0},
        {"objective": "multiclass", "num_class": 4},
        {"objective": "poisson", "boost_from_average": False},
        {"reg_sqrt": True},
        {"zero_as_missing": True},
        {"use_missing": False},
        {"min_gain_to_split": 1e9},
    ],
    ids=str,
)
def test_text_and_dump_predict_alike_on_awkward_rows(params, tmp_path):
    booster, _ = train(as_codes(X), SCORE, params, **CODES)
    booster.save_model(tmp_path / "model.txt")
    (tmp_path / "dump.json").write_text(json.dumps(booster.dump_model()))
    rows = awkward_rows(booster)

    for name in ("model.txt", "dump.json"):
        gb.convert(tmp_path / name).save_model(tmp_path / "ours.json")
        converted = gb.Booster(model_file=tmp_path / "ours.json")
        for table in (rows, rows.astype(np.float64), sparse.csr_matrix(rows)):
            assert_alike(converted, booster, table)


def test_pandas_categories_match_by_name_and_unseen_ones_are_missing():
    booster, _ = train(X, SCORE, {"num_leaves": 40})
    rows = frame(800, seed=3)[0]
    rows["colour"] = pd.Categorical(np.resize([*COLOURS[::-1], "black", None], 800))
    rows["grade"] = pd.Categorical(np.resize(["top", "new", "low", "mid", "high"], 800))
    rows["flag"] = pd.Categorical(np.resize([3, 7, 5], 800))

    for model in (booster, booster.dump_model(), booster.model_to_string().encode()):
        assert_alike(gb.convert(model), booster, rows)


def test_categories_find_their_columns_beside_columns_of_plain_codes():
    table = pd.DataFrame({"a": as_codes(X)[:, 6].astype(int), "b": X["flag"], "c": X["colour"]})
    booster, _ = train(table, SCORE, {}, categorical_feature=["a", "b", "c"])

    assert_alike(
        gb.convert(booster), booster, table.assign(b=table.b.cat.reorder_categories([3, 7]))
    )


@pytest.mark.filterwarnings("ignore:.*eval_set")
def test_an_estimator_keeps_its_classes_and_its_best_round():
    y = np.array(["no", "yes", "maybe"])[np.digitize(SCORE, [-1, 1.5])]
    fitted = lgb.LGBMClassifier(n_estimators=60, learning_rate=0.6, **QUIET).fit(
        X[:800],
        y[:800],
        eval_set=[(X[800:], y[800:])],
        callbacks=[lgb.early_stopping(3, False, False)],
    )

    converted = gb.convert(fitted)

    assert converted.num_boosted_rounds() == fitted.best_iteration_ < 57
    assert_alike(converted, fitted.booster_, X)
    assert json.loads(converted.attr("glassboost_classes")) == ["maybe", "no", "yes"]


def test_a_custom_objective_predicts_its_margins():
    def squared(margin, data):
        return margin - data.get_label(), np.ones(len(margin))

    booster = lgb.train(QUIET | {"objective": squared}, lgb.Dataset(X, SCORE), 3)

    assert_alike(gb.convert(booster), booster, X)


def test_a_file_as_windows_saves_it_is_read_without_lightgbm(tmp_path):
    booster, _ = train(X, SCORE, {})
    (tmp_path / "m.txt").write_text(booster.model_to_string(), "utf-8-sig", newline="\r\n")
    script = (
        "import sys; sys.modules['lightgbm'] = None; import glassboost as gb; "
        "gb.convert('m.txt').save_model('ours.json')"
    )

    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)

    assert (tmp_path / "ours.json").read_bytes() == gb.convert(booster).save_raw("json")


def test_linear_trees_are_refused_by_name_and_the_doctor_still_checks_them():
    booster, y = train(X, SCORE, {"linear_tree": True})

    for model in (booster, booster.dump_model()):
        with pytest.raises(NotConvertibleError, match="linear_tree"):
            gb.convert(model)
    assert "undertrained" in [f.code for f in gb.doctor(booster, train=(X, y), valid=frame(seed=5))]


@pytest.mark.filterwarnings("ignore::glassboost.GlassboostWarning")
@pytest.mark.parametrize("form", ["text", "dump"])
def test_a_damaged_file_is_refused_or_still_gives_a_sound_model(form):
    booster, _ = train(X, SCORE, {"objective": "multiclass", "num_leaves": 5}, 2)
    whole = (
        booster.model_to_string() if form == "text" else json.dumps(booster.dump_model())
    ).encode()
    rng, rows, n_refused = np.random.default_rng(0), gb.DMatrix(as_codes(X)[:50]), 0
    scraps = [
        b"",
        b"-",
        b"9",
        b"0",
        b" ",
        b"\n",
        b"\xff",
        b"nan",
        b"1e999",
        b"99999999999999999999",
        b"null",
    ]

    for _ in range(600):
        at, scrap = rng.integers(len(whole)), scraps[rng.integers(len(scraps))]
        length = rng.choice([len(scrap), len(scrap), 1, 30, len(whole)])
        try:
            converted = gb.convert(whole[:at] + scrap + whole[at + length :])
        except gb.GlassboostError as error:
            assert "Cannot read" in str(error)
            n_refused += 1
        else:
            assert np.isfinite(converted.predict(rows, validate_features=False)).all()
    assert n_refused > 300
