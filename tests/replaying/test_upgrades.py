"""Diffs of replays: on real upgrades, and on changes planted in the installed XGBoost."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import glassboost as gb
from glassboost.cli import app
from tests.datasets import SHARED, shared_path
from tests.replaying.models import BASE, CLASSES, DART, LOGISTIC, table, trained

UPGRADES = sorted(path.parent.name for path in SHARED.glob("upgrades/*/case.json")) or ["absent"]


def case_of(name):
    folder = shared_path("upgrades", name)
    case = json.loads((folder / "case.json").read_text())
    models = [
        next(
            path for kind in ("model", "dump") if (path := folder / f"{side}.{kind}.json").exists()
        )
        for side in ("old", "new")
    ]
    first = case["first_divergence"]
    return folder, case, models, (first["quantity"], first["iteration"])


def place_of(result):
    return (result.first.stage, result.first.iteration) if result.first else ("none", None)


@pytest.mark.parametrize("name", UPGRADES)
def test_an_upgrade_is_placed_from_the_models_and_data_alone(name, replayed):
    folder, case, models, expected = case_of(name)
    X = pd.read_csv(folder / "data.csv", dtype="float32")
    meta = {role: X.pop(role) for role in ("y", "weight", "qid") if role in X}
    X = X.astype(dict.fromkeys(case["categorical_columns"], "category"))
    data = gb.DMatrix(X, meta.pop("y"), **meta, enable_categorical=True)

    old, new = (replayed(model, data)[0] for model in models)

    assert place_of(gb.diff(old, new)) == place_of(gb.diff(new, old)) == expected
    assert gb.diff(old, old).first is None
    if name == "gradient_lambdarank_rewrite":
        assert "lambdarank_pair_method=mean" in gb.diff(old, new).first.cause
    if expected[0] == "none":
        assert gb.diff(old, new).to_dict()["same"]
    if "second_divergence" in case:
        assert "exact" in gb.diff(old, new).hidden[0]


@pytest.mark.parametrize("name", UPGRADES)
def test_an_upgrade_is_placed_by_the_command_line_with_all_that_is_known(name, tmp_path):
    folder, case, models, expected = case_of(name)
    columns = pd.read_csv(folder / "data.csv", nrows=0).columns
    options = [f"--{role}={role}" for role in ("weight", "qid") if role in columns]
    options += [f"--categorical={column}" for column in case["categorical_columns"]]
    options += [f"--param={key}={value}" for key, value in case["params"].items()]
    runs = [str(tmp_path / side) for side in ("old", "new")]
    for side, model, run in zip(("old", "new"), models, runs, strict=True):
        config = [f"--config={path}" for path in folder.glob(f"{side}.config.json")]
        files = [str(model), str(folder / "data.csv")]
        ran = CliRunner().invoke(
            app, ["replay", *files, "--label=y", f"--out={run}", *options, *config]
        )
        assert ran.exit_code == 0, ran.output

    ran = CliRunner().invoke(app, ["diff", *runs, "--json"])

    first = json.loads(ran.stdout)["first"] or {"stage": "none", "iteration": None}
    assert (first["stage"], first["iteration"]) == expected
    assert ran.exit_code == (expected[0] != "none")


COLUMNS, ROWS = {"colsample_bytree": 0.5}, {"subsample": 0.7}
PLANTED = [
    ({}, {"base_score": 0.51}, "intercept"),
    ({}, {"max_bin": 240}, "cuts"),
    ({}, {"tree_method": "exact"}, "cuts"),
    (ROWS, {"max_bin": 50}, "cuts"),
    (COLUMNS, {"max_bin": 50}, "cuts"),
    (CLASSES, {"tree_method": "approx", "max_bin": 40}, "cuts"),
    (LOGISTIC, {"scale_pos_weight": 1.02}, "gradient"),
    (LOGISTIC | ROWS, {"scale_pos_weight": 2}, "gradient"),
    ({}, {"objective": "reg:absoluteerror"}, "gradient"),
    (ROWS, {"seed": 8}, "sampling"),
    (LOGISTIC, ROWS, "sampling"),
    (COLUMNS, {"seed": 9}, "sampling"),
    ({"colsample_bynode": 0.5}, {"seed": 8}, "sampling"),
    ({}, {"max_depth": 4}, "split"),
    ({}, {"min_child_weight": 150}, "split"),
    ({}, {"gamma": 200}, "split"),
    ({}, {"monotone_constraints": "(-1,0,0,0,0,0)"}, "split"),
    ({}, {"eta": 0.301}, "leaf"),
    (ROWS, {"eta": 0.2}, "leaf"),
]


@pytest.mark.parametrize("is_told", [True, False], ids=["told", "untold"])
@pytest.mark.parametrize(("common", "change", "stage"), PLANTED, ids=str)
def test_a_planted_change_is_placed_whether_or_not_it_is_declared(
    common, change, stage, is_told, replayed
):
    X, y = table(common)
    traces = [
        replayed(*trained(params, X, y, 10), BASE | (params if is_told else common))[0]
        for params in (common, common | change)
    ]

    assert place_of(gb.diff(*traces)) == (stage, 0)


def test_other_drops_are_placed_in_the_first_round_that_has_them(replayed):
    always = DART | {"rate_drop": 1.0}
    traces = [replayed(*trained(p, *table()), BASE | p)[0] for p in (always, {})]

    first = gb.diff(*traces).first

    assert (first.stage, first.iteration) == ("sampling", 1)
    assert "0 in A, and none in B" in first.cause


def test_other_ids_for_the_same_splits_are_no_divergence(replayed):
    X, y = table(coarse=True)
    models = [trained(params, X, y) for params in ({}, {"grow_policy": "lossguide"})]

    assert models[0][0] != models[1][0]
    assert gb.diff(*(replayed(*model)[0] for model in models)).first is None


@pytest.mark.parametrize(
    ("coarse", "change", "expected"),
    [
        (True, {}, ("none", None)),
        (False, {}, ("cuts", 0)),
        (True, {"eta": 0.2}, ("leaf", 0)),
        (True, {"max_depth": 2}, ("split", 0)),
        (True, {"subsample": 0.7}, ("sampling", 0)),
    ],
)
def test_a_replay_compares_with_a_run_of_our_own(coarse, change, expected, replayed, tmp_path):
    model, data = trained({}, *table(coarse=coarse))
    gb.train(BASE | change, data, 6, callbacks=[gb.Recorder(tmp_path / "ours")])

    assert place_of(gb.diff(replayed(model, data)[0], tmp_path / "ours")) == expected


def test_a_longer_run_and_other_data_are_told_apart(replayed):
    X, y = table()
    short, long = (replayed(*trained({}, X, y, rounds))[0] for rounds in (3, 5))
    other = replayed(*trained({}, X, y + (X[:, 0] > 2), 3))[0]

    assert place_of(gb.diff(short, long)) == ("length", 3)
    assert place_of(gb.diff(short, other)) == ("input", 0)


def test_the_weights_that_a_dump_of_dart_lacks_are_rebuilt(replayed):
    folder, case, (dump, _), _ = case_of("control_dart_predict_only")
    X = pd.read_csv(folder / "data.csv", dtype="float32")

    trace, _ = replayed(dump, gb.DMatrix(X.drop(columns="y"), X["y"]), case["params"], "full")

    expected = pd.read_csv(folder / "new.margins.csv").to_numpy().ravel()
    assert trace.get("output", 9) == pytest.approx(expected, rel=1e-5)


def test_a_change_in_one_rows_gradient_is_not_taken_for_a_later_stage(replayed):
    X, y = table(coarse=True)
    model, data = trained({}, X, y)
    nudged, _ = trained({}, X, y + (np.arange(len(y)) == 0))

    result = gb.diff(replayed(model, data)[0], replayed(nudged, data)[0])

    assert place_of(result) == ("gradient", 0)
