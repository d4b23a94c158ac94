"""Row and column draws, and the constraints that a finished model keeps."""

import itertools

import numpy as np
import pytest

import glassboost as gb
from tests.datasets import real_set
from tests.watching import mixed_table, watch

N_ROWS = 20_000


@pytest.fixture(scope="module")
def data():
    return gb.DMatrix(*mixed_table(N_ROWS))


def samples(params, data):
    return np.array(watch(params, data, 3, ["sample"])[1].arrays("sample"))


@pytest.mark.parametrize("method", ["uniform", "gradient_based"])
def test_rows_are_drawn_at_the_share_repeatably_and_anew_for_each_tree(method, data):
    params = {"subsample": 0.3, "sampling_method": method, "num_parallel_tree": 2, "seed": 5}
    drawn = samples(params, data)
    # Five standard deviations of a binomial share.
    assert np.abs(drawn.mean(axis=1) - 0.3).max() < 5 * np.sqrt(0.21 / N_ROWS)
    assert np.array_equal(drawn, samples(params, data))
    for a, b in itertools.combinations([*drawn, samples({**params, "seed": 6}, data)[0]], 2):
        assert np.mean(a != b) > 0.2


def test_sampling_by_gradient_prefers_large_gradients_and_keeps_the_total_hessian(data):
    _, log = watch({"subsample": 0.2, "sampling_method": "gradient_based"}, data, 1)
    size, drawn = np.abs(log.array("gradient")[:, 0]), log.array("sample")
    assert size[drawn].mean() > 1.3 * size.mean()
    assert log.array("node", node=0)["hess"] == pytest.approx(N_ROWS, rel=0.06)


@pytest.mark.parametrize("policy", ["keep", "drop"])
def test_drop_leaves_out_exactly_the_rows_with_a_negative_hessian(policy, data):
    hess = np.random.default_rng(0).choice([-0.5, 0.0, 2.0], N_ROWS)
    _, log = watch(
        {"negative_hessian": policy}, data, 1, obj=lambda p, d: (p - d.get_label(), hess)
    )
    expected = hess >= 0 if policy == "drop" else np.ones(N_ROWS, bool)
    root = log.array("node", node=0)
    assert np.array_equal(log.array("sample"), expected)
    assert (root["n_rows"], root["hess"]) == (expected.sum(), hess[expected].sum())


def wide_matrix(**options):
    X = np.random.default_rng(0).standard_normal((500, 10))
    return gb.DMatrix(X, X.sum(axis=1), **options)


def test_nodes_draw_from_their_level_and_levels_from_their_tree():
    params = {"colsample_bytree": 0.7, "colsample_bylevel": 0.6, "colsample_bynode": 0.5}
    _, log = watch(params, wide_matrix(), 5)
    assert len({tuple(columns) for columns in log.arrays("columns")}) > 1
    for iteration, columns in enumerate(log.arrays("columns")):
        assert len(columns) == 7
        deepest = log.arrays("split_candidates", iteration=iteration, depth=5)
        drawn = [frozenset(np.flatnonzero(c["rejected_by"] != "column_sample")) for c in deepest]
        assert {len(features) for features in drawn} == {2}
        assert 2 < len(frozenset.union(*drawn)) <= 4
        assert frozenset.union(*drawn) <= set(columns)


def test_feature_weights_set_the_odds():
    data = wide_matrix(feature_weights=[0, 6, 2, 2, 0, 0, 0, 0, 0, 0])
    _, log = watch({"colsample_bytree": 0.1, "max_depth": 1}, data, 400, ["columns"])
    shares = np.bincount(np.concatenate(log.arrays("columns")), minlength=10) / 400
    np.testing.assert_allclose(shares[:4], [0, 0.6, 0.2, 0.2], atol=0.08)
    assert shares[1:4].sum() == pytest.approx(1)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"grow_policy": "lossguide", "max_leaves": 40, "max_depth": 0, "subsample": 0.5},
        {"objective": "reg:absoluteerror"},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]},
    ],
)
def test_monotone_models_are_monotone_on_a_grid(changes):
    X, y, _, _ = real_set("california_housing")
    X = X.select_dtypes("number")
    directions = {"median_income": 1, "population": -1}
    booster = gb.train({"monotone_constraints": directions, **changes}, gb.DMatrix(X, y), 20)
    for name, direction in directions.items():
        grid = X.sample(300, random_state=0).iloc[np.repeat(np.arange(300), 40)].copy()
        grid[name] = np.tile(X[name].quantile(np.linspace(0, 1, 40)), 300)
        steps = np.diff(booster.inplace_predict(grid).reshape(300, 40, -1), axis=1) * direction
        assert steps.min() >= 0 < steps.max()
