"""A replay of CatBoost checks the leaves, and claims nothing about the search for splits."""

import numpy as np
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor, Pool, __version__
from numpy.testing import assert_allclose

import glassboost as gb
from tests.replaying.mixed_tables import agreement, mixed_table, with_changed_labels
from tests.replaying.test_catboost_convert import ONE_HOT, SMALL, fitted, saved

WEIGHTS = np.random.default_rng(4).uniform(0.2, 3, 900)
TEN_STEPS = {"leaf_estimation_iterations": 10}


def assert_leaves_are_verified(trace):
    counts = agreement(trace)
    assert counts["cover"] == counts["leaf"] == (counts["leaf"][1],) * 2 != (0, 0)
    assert trace.provenance("gradient") == "verified"


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("real", {}),
        ("real", {"boosting_type": "Ordered", "bootstrap_type": "Bayesian", "rsm": 0.5}),
        ("real", {"grow_policy": "Depthwise", "min_data_in_leaf": 40, "nan_mode": "Max"}),
        ("count", {"loss_function": "Poisson"}),
        ("amount", {"loss_function": "Tweedie:variance_power=1.3"}),
        ("binary", TEN_STEPS | {"auto_class_weights": "Balanced", "depth": 7}),
        ("binary", {"leaf_estimation_method": "Gradient", "scale_pos_weight": 3} | TEN_STEPS),
        ("classes", {"class_weights": {"low": 2, "mid": 1, "high": 0.5}}),
        ("classes", {"grow_policy": "Lossguide", "leaf_estimation_iterations": 3}),
    ],
    ids=str,
)
@pytest.mark.parametrize("weight", [None, WEIGHTS], ids=["plain", "weighted"])
def test_every_leafs_weight_and_value_is_verified(kind, params, weight, tmp_path):
    estimator = CatBoostClassifier if kind in ("binary", "classes") else CatBoostRegressor
    model = estimator(**ONE_HOT | params).fit(*mixed_table(kind), sample_weight=weight)

    trace = gb.replay(saved(model, tmp_path, "cbm"), (*mixed_table(kind), weight), tmp_path / "run")

    assert_leaves_are_verified(trace)
    unknown = ("sample", "columns", "best_candidates")
    assert {trace.provenance(name) for name in unknown} == {"unknown"}


@pytest.mark.parametrize(
    "params",
    [
        {"loss_function": "MAE"},
        {"loss_function": "Huber:delta=1"},
        {"monotone_constraints": {"size": 1}},
        {"loss_function": "Lq:q=3"},
        {"langevin": True},
        {"model_shrink_rate": 0.1},
    ],
    ids=str,
)
def test_leaves_of_other_rules_are_not_checked_and_give_no_warning(params, tmp_path):
    trace = gb.replay(fitted(**params), mixed_table(), tmp_path / "run")

    assert agreement(trace)["leaf"] == (0, 0)
    assert agreement(trace)["cover"][0] == agreement(trace)["cover"][1] > 0
    assert trace.provenance("gradient") != "verified"


def test_steps_that_catboost_gave_up_as_too_small_are_no_disagreement(tmp_path):
    X, y = mixed_table("binary", n_rows=4000)
    params = ONE_HOT | {"leaf_estimation_iterations": 20, "iterations": 12}
    model = CatBoostClassifier(**params).fit(X, y)

    trace = gb.replay(model, (X, y), tmp_path / "run")

    assert_leaves_are_verified(trace)
    release = trace.manifest["details"]["replay"]["writer_version"]
    assert ".".join(map(str, release)) == __version__
    assert "do not show why a split was chosen" in str(gb.why(trace, iteration=1, tree=0, node=1))


def test_a_continued_model_gives_no_warning(tmp_path):
    X, y = mixed_table()
    model = CatBoostRegressor(**ONE_HOT | {"l2_leaf_reg": 30}).fit(X, y, init_model=fitted())

    assert gb.replay(model, (X, y), tmp_path / "run").n_iterations == 16


def test_predictions_losses_and_gradients_are_catboosts(tmp_path):
    (X, y), model = mixed_table("binary"), fitted("binary")
    trace = gb.replay(model, (X, y), tmp_path / "run", level="full")

    margin = model.predict(X, "RawFormulaVal", ntree_end=5)
    assert_allclose(trace.get("prediction", 5).ravel(), margin, atol=1e-5)
    assert_allclose(
        trace.get("gradient", 5).ravel(), 1 / (1 + np.exp(-margin)) - (y == "yes"), atol=1e-5
    )
    loss = model.get_evals_result()["learn"]["Logloss"][4]
    assert trace.get("loss", 5).mean() == pytest.approx(loss, rel=1e-4)
    assert "Zürich" in trace.schema.categories[1]


@pytest.mark.parametrize("kind", ["real", "binary", "classes"])
def test_changed_labels_are_a_data_mismatch(kind, tmp_path):
    X, y = mixed_table(kind)

    with pytest.warns(gb.GlassboostWarning, match="data-mismatch"):
        gb.replay(fitted(kind), (X, with_changed_labels(y)), tmp_path / "run")


def test_a_pool_brings_its_classes_weights_and_baseline(tmp_path):
    X, y = mixed_table("binary")
    pool = Pool(X.drop(columns="town"), y, weight=WEIGHTS, baseline=X[["size"]] / 2)
    model = CatBoostClassifier(**SMALL).fit(pool)

    assert_leaves_are_verified(gb.replay(model, pool, tmp_path / "run"))
    with pytest.raises(gb.GlassboostError, match=r"Pool .* Pass \(X, y\)"):
        gb.replay(model, Pool(X, y, cat_features=["town"]), tmp_path / "other")


def test_a_matrix_with_categories_as_numbers(tmp_path):
    X, y = mixed_table()
    X = X.assign(town=X["town"].cat.codes, grade=X["grade"] + 1)
    model = CatBoostRegressor(**ONE_HOT).fit(X, y)

    assert_leaves_are_verified(gb.replay(model, gb.DMatrix(X, y), tmp_path / "run"))


@pytest.mark.parametrize("one_hot_max_size", [2, 10], ids=["target statistics", "one-hot"])
def test_the_doctor_finds_nothing_in_a_healthy_model(one_hot_max_size):
    model = fitted("binary", iterations=100, learning_rate=0.15, one_hot_max_size=one_hot_max_size)

    checked = gb.doctor(model, train=mixed_table("binary"), valid=mixed_table("binary", seed=1))

    assert [finding.code for finding in checked.findings] == []


@pytest.fixture(scope="module")
def diff_with(tmp_path_factory):
    def replayed(params):
        folder = tmp_path_factory.mktemp("run") / "trace"
        return gb.replay(fitted("binary", **params), mixed_table("binary"), folder)

    base = replayed({})
    return lambda change: gb.diff(base, replayed(change))


@pytest.mark.parametrize(
    ("change", "stage", "is_guess"),
    [
        ({"boost_from_average": True}, "intercept", False),
        ({"border_count": 12}, "cuts", True),
        ({"feature_border_type": "Uniform"}, "cuts", True),
        ({"nan_mode": "Max"}, "cuts", True),
        ({"random_seed": 1}, "sampling", True),
        ({"subsample": 0.4}, "sampling", True),
        ({"bootstrap_type": "Bayesian"}, "sampling", True),
        ({"rsm": 0.4}, "sampling", True),
        ({"depth": 5}, "split", False),
        ({"random_strength": 30}, "split", True),
        ({"score_function": "L2"}, "split", True),
        ({"grow_policy": "Depthwise"}, "split", True),
        ({"l2_leaf_reg": 3.1}, "leaf", False),
        ({"learning_rate": 0.2}, "leaf", False),
        ({"leaf_estimation_iterations": 4}, "leaf", False),
        ({"leaf_estimation_method": "Gradient"}, "leaf", False),
    ],
    ids=str,
)
def test_a_planted_change_is_placed_and_named(diff_with, change, stage, is_guess):
    first = diff_with(change).first

    assert (first.stage, first.is_guess) == (stage, is_guess)
    assert f"{next(iter(change))} is " in first.cause
    assert "gain" not in first.cause


def test_other_threads_are_no_change(diff_with):
    assert diff_with({"thread_count": 2}).first is None
