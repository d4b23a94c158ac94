import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

import glassboost as gb
from tests.datasets import ROOT, real_set
from tests.replaying.models import (
    BASE,
    CLASSES,
    DART,
    LOGISTIC,
    RARE_SEED,
    is_verified,
    table,
    trained,
)
from tests.watching import CATEGORICAL, as_sparse, mixed_table


@pytest.mark.parametrize("name", ["adult", "higgs", "letter", "flights"])
def test_every_node_of_an_unsampled_model_is_verified(name, replayed):
    X, y, params, extra = real_set(name)
    rounds = 4 if name in ("letter", "flights") else 25
    booster = xgb.train(params | {"nthread": 2}, xgb.DMatrix(X, y, **extra), rounds)

    trace, warned = replayed(booster.save_raw("ubj"), gb.DMatrix(X, y, **extra))

    n_nodes = sum(tree.n_nodes for tree in trace.model.trees)
    assert is_verified(trace)
    assert trace.manifest["details"]["replay"]["agreement"]["cover"]["checked"] == n_nodes
    assert trace.provenance("gradient") == "verified"
    assert not warned


@pytest.mark.parametrize(
    "params",
    [
        {"tree_method": "exact", "gamma": 20},
        {"tree_method": "approx", **LOGISTIC},
        {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 9},
        {"monotone_constraints": "(-1,1,0,0,0,0)", "max_delta_step": 0.9},
        {"objective": "reg:absoluteerror"},
        {"num_parallel_tree": 2, "colsample_bynode": 0.6, **CLASSES},
        {"multi_strategy": "multi_output_tree", **CLASSES},
        DART,
        DART | CLASSES | {"normalize_type": "forest", "skip_drop": 0.2, "one_drop": 1},
        DART | {"sample_type": "weighted", "rate_drop": 0.1, "one_drop": 1},
    ],
    ids=str,
)
def test_each_kind_of_model_is_verified_and_ends_at_xgboosts_margins(params, replayed):
    X, y = table(params, holes=0.1)
    model, data = trained(params, X, y)

    trace, warned = replayed(model, data, BASE | params, "full")

    assert is_verified(trace)
    assert not warned
    expected = xgb.Booster(model_file=bytearray(model)).predict(xgb.DMatrix(X))
    assert_allclose(trace.get("output", 5), expected, rtol=1e-5, atol=1e-6)


def test_rows_without_weight_beyond_the_cuts_still_reach_xgboosts_leaves(replayed):
    X, y = table(holes=0.3)
    y += 3 * np.isnan(X[:, 5])
    weight = (np.nan_to_num(np.abs(X[:, 5])) < 1).astype(np.float32)
    model, data = trained({}, X, y, weight=weight)

    trace, _ = replayed(model, data, level="full")

    leaves = xgb.Booster(model_file=bytearray(model)).predict(xgb.DMatrix(X), pred_leaf=True)
    assert_array_equal([trace.get("position", at) for at in range(6)], leaves.T)


@pytest.mark.parametrize("layout", [np.asarray, as_sparse])
def test_a_replay_of_our_own_model_has_the_events_of_its_training(layout, replayed, tmp_path):
    X, y = mixed_table()
    data = gb.DMatrix(layout(X), y, **CATEGORICAL)
    recorder = gb.Recorder(tmp_path / "run", "full")
    booster = gb.train({"max_depth": 4, "gamma": 2}, data, 3, callbacks=[recorder])
    recorded = gb.open_trace(tmp_path / "run")

    trace, _ = replayed(booster, data, level="full")

    for keyword in ("gradient", "loss", "position", "histogram", "split_candidates"):
        assert_array_equal(trace.get(keyword, 2, node=1), recorded.get(keyword, 2, node=1))
    assert trace.nodes.equals(recorded.nodes)
    assert gb.diff(recorded, trace).first is None


def test_a_summary_replay_recomputes_what_a_full_one_stores(replayed):
    params = {"subsample": 0.8, "tree_method": "exact"}
    model, data = trained(params | RARE_SEED, *table())
    full, _ = replayed(model, data, params, "full")

    summary = gb.open_trace(replayed(model, data, params)[0].path, data)

    for keyword in ("gradient", "histogram", "split_candidates", "position"):
        assert_array_equal(summary.get(keyword, 3, node=2), full.get(keyword, 3, node=2))
    with pytest.raises(gb.GlassboostError, match="does not hold the 'sample'"):
        summary.get("sample", 3)


@pytest.mark.parametrize(
    "params",
    [
        {"eta": 0.17, "reg_lambda": 4.5},
        {"eta": 0.05, "reg_alpha": 3.0, "reg_lambda": 0.0},
        {"eta": 0.6, "reg_alpha": 2.0, "max_delta_step": 1.5},
        {"eta": 0.2, "reg_lambda": 7.0, "objective": "reg:absoluteerror"},
    ],
    ids=str,
)
def test_parameters_that_were_not_given_are_read_off_the_model(params, replayed):
    trace, warned = replayed(*trained(params, *table()))

    assert {name: trace.params[name] for name in params} == pytest.approx(params)
    assert trace.provenance("eta") == trace.provenance("reg_lambda") == "verified"
    assert trace.provenance("gamma") == "unknown"
    assert not warned


def test_rows_of_an_unknown_draw_are_noticed_and_nothing_is_called_verified(replayed):
    params = {"eta": 0.17, "lambda": 4.5, "subsample": 0.7} | RARE_SEED

    trace, warned = replayed(*trained(params, *table()))

    assert warned == ["rows-sampled"]
    assert (trace.params["eta"], trace.params["reg_lambda"]) == (0.17, 4.5)
    assert trace.params["subsample"] == pytest.approx(0.7, abs=0.03)
    assert trace.provenance("sample") == trace.provenance("node") == "unknown"
    assert "verified" not in trace.manifest["provenance"].values()


def test_a_wrong_eta_is_overridden_with_a_warning(replayed):
    trace, warned = replayed(*trained({"eta": 0.1}, *table()), {"eta": 0.3})

    assert warned == ["parameter-contradicted"]
    assert trace.params["eta"] == 0.1


def test_the_defaults_that_a_loaded_booster_reports_are_not_believed(replayed):
    model, data = trained({"eta": 0.1}, *table())

    trace, warned = replayed(xgb.Booster(model_file=bytearray(model)), data)

    assert (trace.params["eta"], trace.params["max_depth"], warned) == (0.1, 3, [])


@pytest.mark.parametrize("params", [{}, {"subsample": 0.8}], ids=str)
@pytest.mark.parametrize("fault", ["labels", "columns", "fewer rows", "weights"])
def test_data_that_did_not_train_the_model_is_noticed(fault, params, replayed):
    X, y = table()
    model, _ = trained(params, X, y)
    wrong = {
        "labels": lambda: gb.DMatrix(X, y[::-1]),
        "columns": lambda: gb.DMatrix(X[:, ::-1], y),
        "fewer rows": lambda: gb.DMatrix(X[:500], y[:500]),
        "weights": lambda: gb.DMatrix(X, y, weight=np.linspace(1, 2, len(y))),
    }[fault]()

    trace, warned = replayed(model, wrong, params)

    assert warned == ["data-mismatch"]
    assert trace.provenance("gradient") == "unknown"


def test_numbered_categories_are_taken_as_codes_if_only_that_fits(replayed):
    X, y = table(coarse=True)
    X[:, 0] = (X[:, 0] + 1.5) * 8  # 0, 2, 4, ...: their ranks are other numbers.
    model, _ = trained({}, X, y, feature_types=list("cqqqqq"), enable_categorical=True)
    frame = pd.DataFrame(X).astype({0: int}).astype({0: "category"})

    trace, _ = replayed(model, gb.DMatrix(frame, y, enable_categorical=True))

    assert is_verified(trace)


@pytest.mark.parametrize("library", [gb, xgb], ids=["ours", "xgboost's"])
@pytest.mark.parametrize("holes", [0.1, 0.9], ids=["dense", "sparse"])
def test_columns_in_another_order_or_to_spare_give_the_same_trace(library, holes, replayed):
    X, y = table(holes=holes)
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model, _ = trained({}, frame, y)
    shuffled = frame.assign(spare=y)[["e", "spare", "a", "f", "c", "b", "d"]]
    plain, other, valid = (
        library.DMatrix(each, y) for each in (frame, shuffled, frame.iloc[:, ::-1])
    )

    expected, _ = replayed(model, plain, evals=[(plain, "valid")])
    trace, warned = replayed(model, other, evals=[(valid, "valid")])

    assert is_verified(trace)
    assert not warned
    for name in ("nodes", "metrics", "profiles"):
        assert str(trace.table(name).to_pylist()) == str(expected.table(name).to_pylist())


def test_a_replay_recomputes_from_the_matrix_that_it_was_given(replayed):
    X, y = table(coarse=True)
    frame = pd.DataFrame(X, columns=list("abcdef"))
    frame["a"] = pd.Categorical(np.where(X[:, 0] > 0, "up", "down"))
    model, _ = trained({}, frame, y, enable_categorical=True)
    data = gb.DMatrix(frame.iloc[:, ::-1], y, enable_categorical=True)

    trace, _ = replayed(model, data)

    assert is_verified(trace)
    assert_allclose(gb.open_trace(trace.path, data).get("gradient", 0).ravel(), 0.5 - y, rtol=1e-6)


def test_a_column_that_the_data_lacks_is_named(replayed):
    X, y = table()
    frame = pd.DataFrame(X, columns=list("abcdef"))

    with pytest.raises(gb.GlassboostError, match="the data lacks 'c'"):
        replayed(trained({}, frame, y)[0], gb.DMatrix(frame.drop(columns="c"), y))


def test_a_dump_without_parameters_is_found_to_be_logistic(replayed):
    model, data = trained(LOGISTIC, *table(LOGISTIC))
    dump = xgb.Booster(model_file=bytearray(model)).get_dump(with_stats=True, dump_format="json")

    trace, _ = replayed(json.dumps(dump).encode(), data)

    assert trace.params["objective"] == "binary:logistic"
    assert is_verified(trace)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": 3}, "must be a path"),
        ({"data": gb.DMatrix(np.zeros((4, 2)), np.zeros(4))}, "had 6 columns"),
        ({"params": {"eta": -1}}, "`eta` must be"),
        ({"params": {"rate_drop": "often"}}, "`rate_drop` must be a number"),
        ({"config": "absent.json"}, "Cannot read the config"),
        ({"config": '{"learner": 1}'}, "not one from `save_config`"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(change, message, tmp_path):
    model, data = trained({}, *table(), rounds=1)

    with pytest.raises(gb.GlassboostError, match=message):
        gb.replay(**{"model": model, "data": data, "out": tmp_path / "run"} | change)

    assert not (tmp_path / "run").exists()


def test_the_example_is_explained_where_xgboost_is_not_installed(tmp_path):
    script = f"""
import sys
sys.modules["xgboost"] = None
from glassboost.cli import app
for name in ("old", "new"):
    files = [rf"{ROOT}/examples/upgrade/{{file}}" for file in (name + ".json", "data.csv")]
    app(["replay", *files, "--label", "y", "--out", name], standalone_mode=False)
app(["diff", "old", "new"])
"""
    ran = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )

    assert ran.returncode == 1, ran.stderr
    manual = (ROOT / "docs" / "replay.md").read_text()
    assert "stage intercept" in ran.stdout
    assert [line for line in ran.stdout.splitlines() if line not in manual] == []
