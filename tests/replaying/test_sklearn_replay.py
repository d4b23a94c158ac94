"""A replay of a `HistGradientBoosting` estimator gives every number that it stores."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier as Classifier
from sklearn.ensemble import HistGradientBoostingRegressor as Regressor
from sklearn.model_selection import train_test_split

import glassboost as gb
from tests.replaying.mixed_tables import mixed_table, with_changed_labels
from tests.replaying.models import is_verified

SMALL = {"max_iter": 5, "max_leaf_nodes": 12, "categorical_features": ["town", "grade"]}
HELD_OUT = {"early_stopping": True, "random_state": 5}
WEIGHTS = np.random.default_rng(4).uniform(0.2, 3, 900)


def fitted(kind, weight=None, **params):
    estimator = Classifier if kind in ("binary", "classes") else Regressor
    return estimator(**SMALL | {"random_state": 0} | params).fit(
        *mixed_table(kind), sample_weight=weight
    )


def stop_reasons(trace):
    nodes = trace.table("nodes").to_pandas()
    return nodes[nodes["left"] < 0]["stop_reason"].value_counts()


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("real", {"l2_regularization": 3.0, "max_bins": 20}),
        ("real", {"loss": "absolute_error"}),
        ("count", {"loss": "absolute_error", "learning_rate": 0.9, "max_iter": 15}),
        ("real", {"loss": "quantile", "quantile": 0.8} | HELD_OUT),
        ("count", {"loss": "poisson"}),
        ("amount", {"loss": "gamma", "max_depth": 3}),
        ("real", {"monotonic_cst": {"size": 1, "age": -1}, "max_leaf_nodes": None}),
        ("real", {"interaction_cst": [[0, 2], [2, 3]], "max_features": 0.3}),
        ("real", {"min_samples_leaf": 600}),
        ("binary", {"class_weight": "balanced", "max_features": 0.5} | HELD_OUT),
        ("classes", {"class_weight": {0: 3, 2: 0.5}, "early_stopping": True}),
        ("classes", {"max_features": 0.4, "max_depth": 4}),
    ],
    ids=str,
)
@pytest.mark.parametrize("weight", [None, WEIGHTS], ids=["plain", "weighted"])
def test_every_count_gain_and_leaf_is_verified(kind, params, weight, tmp_path):
    estimator = fitted(kind, weight, **params)

    trace = gb.replay(estimator, (*mixed_table(kind), weight), tmp_path / "run")

    assert trace.manifest["details"]["replay"]["first_disagreement"] is None
    assert [trace.provenance(name) for name in ("gradient", "cuts")] == ["verified", "recorded"]
    if "max_features" in params:
        assert trace.provenance("columns") == "verified"


@pytest.mark.parametrize("kind", ["real", "classes"])
@pytest.mark.parametrize("seed", [None, 3])
def test_the_sample_is_scikit_learns_training_part(kind, seed, tmp_path):
    X, y = mixed_table(kind)
    estimator = fitted(kind, early_stopping=True, validation_fraction=0.25, random_state=seed)
    gb.replay(estimator, (X, y), tmp_path / "run", level="summary")
    codes = np.unique(y, return_inverse=True)[1] if kind == "classes" else None
    trace = gb.open_trace(tmp_path / "run", gb.DMatrix(X, y if codes is None else codes))

    kept, _ = train_test_split(
        np.arange(len(y)), test_size=0.25, stratify=codes, random_state=estimator._random_seed
    )
    assert_array_equal(np.flatnonzero(trace.get("sample", 2, 0)), np.sort(kept))
    assert trace.provenance("sample") == "verified"
    assert is_verified(gb.replay(trace, (X, y), tmp_path / "again"))


def test_no_rows_are_held_out_if_fit_had_its_own(tmp_path):
    (X, y), (X_val, y_val) = mixed_table(), mixed_table(seed=1)
    estimator = Regressor(**SMALL | HELD_OUT).fit(X, y, X_val=X_val, y_val=y_val)

    assert is_verified(gb.replay(estimator, (X, y), tmp_path / "run"))


def test_the_gradients_are_scikit_learns(tmp_path):
    X, y = mixed_table("classes")
    estimator = fitted("classes")
    trace = gb.replay(estimator, (X, y), tmp_path / "run", level="full")

    margin = list(estimator.staged_decision_function(X))[2]
    codes = np.unique(y, return_inverse=True)[1].astype(float)
    gradient, hessian = estimator._loss.gradient_hessian(codes, margin)
    assert_allclose(trace.get("gradient", 3), gradient, atol=1e-6)
    assert_allclose(trace.get("hessian", 3), hessian, atol=1e-6)


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"max_leaf_nodes": 4}, "max_leaves"),
        ({"max_leaf_nodes": None, "max_depth": 2}, "max_depth"),
        ({"max_leaf_nodes": None, "min_samples_leaf": 100}, "min_data_in_leaf"),
    ],
)
def test_its_limits_are_the_stop_reasons(params, reason, tmp_path):
    trace = gb.replay(fitted("binary", **params), mixed_table("binary"), tmp_path / "run")

    reasons = stop_reasons(trace)
    assert reasons.idxmax() == reason
    assert "unknown" not in reasons


@pytest.mark.parametrize(
    ("kind", "params"),
    [("real", {}), ("real", {"loss": "absolute_error"}), ("binary", HELD_OUT), ("classes", {})],
    ids=str,
)
def test_changed_labels_are_a_data_mismatch(kind, params, tmp_path):
    X, y = mixed_table(kind)

    with pytest.warns(gb.GlassboostWarning, match="data-mismatch"):
        trace = gb.replay(fitted(kind, **params), (X, with_changed_labels(y)), tmp_path / "run")

    assert trace.provenance("gradient") == "unknown"


def test_values_that_only_float64_tells_apart_and_infinite_ones(tmp_path):
    X = np.repeat([-np.inf, 0.1, 0.1 + 1e-12, 5.0, np.inf, np.nan], 40)[:, None]
    y = np.repeat([4.0, 0, 9, 1, 7, 2], 40)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*float32")
        assert is_verified(gb.replay(Regressor(max_iter=3).fit(X, y), (X, y), tmp_path / "run"))


def test_an_array_of_objects_and_a_categorical_column_that_is_read_as_numbers(tmp_path):
    X, y = mixed_table()
    objects = X.to_numpy(object)
    ordinal = X.drop(columns="town").astype({"grade": pd.CategoricalDtype([70, 3, 0, -1])})

    for rows, categorical in ((objects, [1]), (ordinal, None)):
        estimator = Regressor(max_iter=3, categorical_features=categorical).fit(rows, y)
        assert is_verified(gb.replay(estimator, (rows, y), tmp_path / "run", overwrite=True))


@pytest.fixture(scope="module")
def diff_with(tmp_path_factory):
    X, y = mixed_table()

    def replayed(estimator):
        return gb.replay(estimator.fit(X, y), (X, y), tmp_path_factory.mktemp("run") / "trace")

    def diff(change, **shared):
        base = Regressor(**SMALL | {"random_state": 0} | shared)
        return gb.diff(replayed(base), replayed(clone(base).set_params(**change)))

    return diff


@pytest.mark.parametrize(
    ("change", "shared", "stage"),
    [
        ({"learning_rate": 0.2}, {}, "leaf"),
        ({"l2_regularization": 1e-2}, {}, "leaf"),
        ({"l2_regularization": 200.0}, {}, "split"),
        ({"max_leaf_nodes": 6}, {}, "split"),
        ({"max_depth": 2}, {}, "split"),
        ({"min_samples_leaf": 90}, {}, "split"),
        ({"monotonic_cst": {"size": -1}}, {}, "split"),
        ({"interaction_cst": "no_interactions"}, {}, "split"),
        ({"max_bins": 16}, {}, "cuts"),
        ({"max_features": 0.5}, {}, "sampling"),
        ({"random_state": 1}, {"max_features": 0.5}, "sampling"),
        ({"random_state": 1}, {"early_stopping": True}, "sampling"),
        ({"validation_fraction": 0.3}, {"early_stopping": True}, "sampling"),
        ({"early_stopping": True}, {}, "sampling"),
        ({"loss": "absolute_error"}, {}, "intercept"),
        ({"quantile": 0.9}, {"loss": "quantile", "quantile": 0.5}, "intercept"),
        ({"max_iter": 7}, {}, "length"),
    ],
    ids=str,
)
def test_a_planted_change_is_placed_and_named(diff_with, change, shared, stage):
    first = diff_with(change, **shared).first

    assert first.stage == stage
    assert not first.is_guess
    assert stage == "length" or next(iter(change)) in first.cause


def test_other_threads_and_an_unused_seed_are_no_change(diff_with):
    from threadpoolctl import threadpool_limits

    with threadpool_limits(2):
        assert diff_with({"random_state": 9}).first is None
