"""A replay of LightGBM gives every number that its model stores, and speaks its language."""

import subprocess
import sys
from pathlib import Path

import lightgbm as lgb
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import glassboost as gb
from glassboost.replaying.record import ReplayRecord
from glassboost.replaying.summary import summary_of
from tests.replaying.lightgbm.tables import QUIET, as_codes, frame, train

pytestmark = pytest.mark.filterwarnings(
    "error::glassboost.GlassboostWarning", "ignore:.*no training row has class 3"
)

X, SCORE = frame()
WEIGHT = np.random.default_rng(1).uniform(0.3, 3, len(X)).astype(np.float32)
BAGGED = {"bagging_fraction": 0.7, "bagging_freq": 1}
SAMPLED = BAGGED | {"feature_fraction": 0.7, "feature_fraction_bynode": 0.7}
OBJECTIVES = (
    *("regression", "regression_l1", "huber", "quantile", "poisson", "gamma", "tweedie"),
    *("binary", "multiclass", "multiclassova", "cross_entropy"),
)


def assert_verified(trace, *keywords):
    record = ReplayRecord.of(trace.manifest)
    assert record.first_disagreement is None and record.agreement["leaf"].checked
    assert {trace.provenance(name) for name in ("gradient", "sample", *keywords)} == {"verified"}


def assert_same_search(trace):
    """No leaf lacks a reason, and no admissible candidate beats the split that LightGBM chose."""
    nodes, candidates = trace.nodes.to_pandas(), trace.candidates.to_pandas()
    assert "unknown" not in set(nodes.stop_reason)
    rivals = candidates[candidates.rejected_by == ""].merge(
        nodes[nodes.left >= 0], on=["iteration", "tree", "node"], suffixes=("", "_won")
    )
    assert (rivals.gain <= rivals.gain_won * 1.001 + 1e-3).all()


@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_each_objective_verifies_with_its_samples(objective, weight, tmp_path):
    booster, y = train(X, SCORE, {"objective": objective} | SAMPLED, weight=weight)

    trace = gb.replay(booster, (X, y, weight), tmp_path)

    assert_verified(trace, "columns", "cuts", "intercept", "eta")
    assert_same_search(trace)
    replayed = gb.convert(trace).predict(gb.DMatrix(X, enable_categorical=True))
    assert_allclose(replayed, booster.predict(X), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "params",
    [
        {"is_unbalance": True},
        {"scale_pos_weight": 3},
        {"sigmoid": 2, "lambda_l2": 5, "lambda_l1": 1},
        {"boost_from_average": False},
        {"lambda_l1": 3, "lambda_l2": 7, "max_delta_step": 0.8},
        {"path_smooth": 30},
        {"cat_l2": 1, "cat_smooth": 40, "min_data_per_group": 10, "max_cat_threshold": 2},
        {"max_cat_to_onehot": 20},
        {"monotone_constraints": [1, 0, -1, 0, 0, 0, 0]},
        {"zero_as_missing": True},
        {"num_leaves": 300, "max_bin": 30},
        {"min_gain_to_split": 8, "num_leaves": 100},
        {"bagging_fraction": 0.3, "bagging_freq": 2, "feature_fraction": 0.3, "seed": 9},
        {"pos_bagging_fraction": 0.9, "neg_bagging_fraction": 0.4, "bagging_freq": 1},
        {"feature_fraction_bynode": 0.5, "max_depth": 4, "min_data_in_leaf": 150},
        {"objective": "multiclass", "num_class": 4} | SAMPLED,
        {"objective": "poisson", "poisson_max_delta_step": 0.2},
        {"objective": "regression", "reg_sqrt": True},
    ],
    ids=str,
)
def test_each_rule_verifies(params, tmp_path):
    booster, y = train(X, SCORE, {"objective": "binary"} | params)

    trace = gb.replay(booster.model_to_string().encode(), (X, y), tmp_path)

    assert_verified(trace)
    assert_same_search(trace)


@pytest.mark.parametrize("objective", ["multiclass", "quantile"])
def test_a_dataset_brings_its_offsets(objective, tmp_path):
    y = np.digitize(SCORE, [-1, 1.5])
    params = QUIET | BAGGED | {"objective": objective}
    params["num_class"] = 3 if objective == "multiclass" else 1
    offsets = np.float32(np.random.default_rng(0).normal(size=params["num_class"] * len(y)))
    data = lgb.Dataset(X, y, init_score=offsets, free_raw_data=False)

    assert_verified(gb.replay(lgb.train(params, data, 4), data, tmp_path))


def test_bags_of_queries_are_drawn_again(tmp_path):
    data = lgb.Dataset(X, SCORE, group=[25] * 100, free_raw_data=False)
    booster = lgb.train(QUIET | BAGGED | {"bagging_by_query": True}, data, 4)

    with pytest.warns(gb.GlassboostWarning, match="bagging_by_query"):
        trace = gb.replay(booster, data, tmp_path)

    roots = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    sizes = trace.table("trees")["n_sampled_rows"].to_pylist()
    assert sizes == [root["internal_count"] for root in roots]
    assert ReplayRecord.of(trace.manifest).is_confirmed(0)


def test_a_dataset_without_its_data_says_what_to_do(tmp_path):
    data = lgb.Dataset(X, SCORE)

    with pytest.raises(gb.GlassboostError, match="free_raw_data=False"):
        gb.replay(lgb.train(QUIET, data, 1), data, tmp_path)


@pytest.mark.parametrize("class_weight", ["balanced", {"a": 2, "c": 0.5}])
def test_an_estimator_brings_its_classes_and_their_weights(class_weight, tmp_path):
    y = np.array(["c", "a", "b"])[np.digitize(SCORE, [-1, 1.5])]
    options = {"subsample": 0.8, "subsample_freq": 1, "random_state": 4, **QUIET}
    fitted = lgb.LGBMClassifier(n_estimators=3, class_weight=class_weight, **options).fit(X, y)

    assert_verified(gb.replay(fitted, (X, y), tmp_path))


def test_sparse_rows_negative_codes_and_far_labels_verify(tmp_path):
    rows = sparse.csr_matrix(as_codes(X))
    booster, y = train(rows, SCORE * 100 + 1e5, SAMPLED, categorical_feature=[4, 6])

    assert_verified(gb.replay(booster, (rows, y), tmp_path), "columns")


def test_signs_verify_where_margins_come_within_float32_of_the_labels(tmp_path):
    params = {"objective": "regression_l1", "learning_rate": 0.7}
    booster, y = train(X, np.round(SCORE / 3) + 100, params, 40)
    data = gb.DMatrix(X, y, enable_categorical=True)

    assert_verified(gb.replay(booster, data, tmp_path))
    signs = np.sign(booster.predict(X, num_iteration=39) - y)
    assert_array_equal(gb.open_trace(tmp_path, data).get("gradient", 39).ravel(), signs)


@pytest.mark.parametrize("name", ["3.3.5_quantile", "4.6.0_regression_l1", "3.3.5_binary"])
def test_the_files_of_older_releases_verify(name, tmp_path):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(600, 4)).astype(np.float32)
    rows[:, 3] = rng.integers(0, 7, 600)
    rows[rng.random(600) < 0.2, 1] = np.nan
    y = np.float32(rows[:, 0] + rows[:, 3] % 3 + rng.normal(size=600))
    weight = np.float32(rng.uniform(0.5, 2, 600)) if "l1" in name else None
    path = Path(__file__).with_name("fixtures") / f"{name}.txt"

    trace = gb.replay(path, (rows, y > 1 if "binary" in name else y, weight), tmp_path)

    assert_verified(trace, "cuts")


def test_the_command_finds_columns_whose_names_lightgbm_rewrote(tmp_path):
    booster, y = train(X, SCORE, BAGGED)
    booster.save_model(tmp_path / "model.txt")
    X.iloc[:, ::-1].assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
    command = ["replay", "model.txt", "rows.csv", "--label", "y", "--out", "run"]

    subprocess.run([sys.executable, "-m", "glassboost", *command], cwd=tmp_path, check=True)

    assert_verified(gb.open_trace(tmp_path / "run"))


@pytest.mark.parametrize("first_rate", [0.1, 0.3])
def test_a_schedule_of_learning_rates_is_followed_with_its_columns(first_rate, tmp_path):
    schedule = lgb.reset_parameter(learning_rate=[first_rate, 0.2, 0.15, 0.12, 0.11, 0.05])
    params = QUIET | SAMPLED | {"learning_rate": 0.1}
    booster = lgb.train(params, lgb.Dataset(X, SCORE), 6, callbacks=[schedule])

    with pytest.warns(gb.GlassboostWarning, match="`learning_rate` is given as 0.05"):
        assert_verified(gb.replay(booster, (X, SCORE), tmp_path), "columns")


def test_a_dump_verifies_without_its_parameters(tmp_path):
    params = {"learning_rate": 0.25, "lambda_l2": 4, "bagging_fraction": 0.65, "bagging_freq": 2}
    booster, y = train(X, SCORE, params | {"seed": 42})

    trace = gb.replay(booster.dump_model(), (X, y), tmp_path)

    assert_verified(trace)
    assert [trace.params[name] for name in ("eta", "reg_lambda", "subsample")] == [0.25, 4, 0.65]


@pytest.mark.parametrize("objective", ["regression", "binary", "multiclass", "quantile"])
def test_changed_labels_are_noticed(objective, tmp_path):
    booster, y = train(X, SCORE, {"objective": objective, "num_leaves": 60} | SAMPLED)
    y = y.copy()
    y[:70] = y[70:140]

    with pytest.warns(gb.GlassboostWarning, match="data-mismatch"):
        assert gb.replay(booster, (X, y), tmp_path).provenance("gradient") == "unknown"


@pytest.mark.parametrize(
    "params",
    [
        {"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0},
        {"data_sample_strategy": "goss", "learning_rate": 0.5},
        {"objective": "lambdarank"},
    ],
    ids=str,
)
def test_what_a_replay_does_not_follow_is_named_and_the_data_is_not_blamed(params, tmp_path):
    booster, y = train(X, SCORE, params)
    data = gb.DMatrix(X, y, group=[50] * 50, enable_categorical=True)

    with pytest.warns(gb.GlassboostWarning, match="{}={}".format(*next(iter(params.items())))):
        assert gb.replay(booster, data, tmp_path).provenance("gradient") == "unknown"


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ({"num_leaves": 4}, "max_leaves"),
        ({"max_depth": 2}, "max_depth"),
        ({"min_data_in_leaf": 500}, "min_data_in_leaf"),
        ({"min_sum_hessian_in_leaf": 500}, "min_child_weight"),
        ({"min_gain_to_split": 400}, "gamma"),
    ],
)
def test_each_limit_is_a_stop_reason_under_its_own_name(limit, reason, tmp_path):
    booster, y = train(X, SCORE, limit, 1)
    data = gb.DMatrix(X, y, enable_categorical=True)
    leaves = [
        row for row in gb.replay(booster, data, tmp_path).nodes.to_pylist() if row["left"] < 0
    ]

    assert {leaf["stop_reason"] for leaf in leaves} == {reason}
    answer = gb.why(tmp_path, iteration=0, node=leaves[0]["node"], data=data)
    assert f"Growth stopped by {next(iter(limit))}:" in str(answer)
    assert answer.refused.gain > 0


def test_a_trace_is_recomputed_diagnosed_and_reported(tmp_path):
    booster, y = train(X, SCORE, {"objective": "binary", "learning_rate": 0.2} | SAMPLED, 50)
    data, (held, score) = gb.DMatrix(X, y, enable_categorical=True), frame(seed=7)
    evals = [((held, score > 1), "valid")]
    full = gb.replay(booster, data, tmp_path / "full", level="full", evals=evals)
    trace = gb.open_trace(gb.replay(booster, data, tmp_path / "run", evals=evals).path, data)

    for keyword in ("gradient", "sample", "columns", "histogram"):
        assert_array_equal(trace.get(keyword, 5, 0, 2), full.get(keyword, 5, 0, 2))
    assert [str(finding) for finding in gb.doctor(trace) if finding.severity != "info"] == []
    assert "learning_rate=0.2" in summary_of(trace) and "eta" not in summary_of(trace)
    assert "grade" in str(gb.why(trace, feature="grade")) and str(gb.why(trace, row=3))
    gb.report(trace, tmp_path / "report.html", rounds=[5])
    assert "min_sum_hessian_in_leaf" in (tmp_path / "report.html").read_text()


def test_a_remedy_is_in_lightgbms_names_and_works(tmp_path):
    params = {"objective": "binary", "min_sum_hessian_in_leaf": 400}
    booster, y = train(X, SCORE, params)

    (finding,) = gb.doctor(gb.replay(booster, (X, y), tmp_path))

    assert finding.code == "splits-blocked" and "min_sum_hessian_in_leaf=400" in finding.message
    assert train(X, SCORE, params | finding.fix["params"])[0].num_trees() == 6


BASE = {"objective": "binary"} | BAGGED | {"feature_fraction": 0.9}


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    def run(change):
        booster, y = train(X, SCORE, BASE | change)
        return gb.replay(booster, (X, y), tmp_path_factory.mktemp("run"))

    return run({}), run


@pytest.mark.parametrize(
    ("name", "value", "stage"),
    [
        ("boost_from_average", False, "intercept"),
        ("max_bin", 40, "cuts"),
        ("min_data_in_bin", 60, "cuts"),
        ("scale_pos_weight", 2, "gradient"),
        ("is_unbalance", True, "gradient"),
        ("bagging_fraction", 0.5, "sampling"),
        ("bagging_seed", 11, "sampling"),
        ("bagging_freq", 3, "sampling"),
        ("feature_fraction", 0.5, "sampling"),
        ("feature_fraction_seed", 11, "sampling"),
        ("feature_fraction_bynode", 0.5, "sampling"),
        ("num_leaves", 6, "split"),
        ("max_depth", 2, "split"),
        ("min_data_in_leaf", 200, "split"),
        ("min_sum_hessian_in_leaf", 40, "split"),
        ("min_gain_to_split", 50, "split"),
        ("lambda_l2", 100, "split"),
        ("min_data_per_group", 900, "split"),
        ("learning_rate", 0.2, "leaf"),
        ("lambda_l1", 0.01, "leaf"),
    ],
)
def test_a_diff_places_a_change_and_names_it(name, value, stage, replayed):
    base, run = replayed

    first = gb.diff(base, run({name: value})).first

    assert (first.stage, first.is_guess) == (stage, False)
    assert name in first.parameters and name in first.cause


def test_a_change_of_threads_is_none(replayed):
    base, run = replayed

    assert gb.diff(base, run({"num_threads": 2})).first is None


def test_another_seed_has_no_second_cause_where_the_bins_are_equal(replayed):
    base, run = replayed

    result = gb.diff(base, run({"seed": 3}))

    assert result.first.stage == "sampling" and "seed" in result.first.parameters
    assert not any("data_random_seed" in cause for cause in result.hidden)
