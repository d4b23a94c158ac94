"""Vector leaves with categories and monotone constraints, which XGBoost has from 3.3 and 3.4."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glassboost as gb
from glassboost.analysis.report.gains import curve_at
from glassboost.foundation.params import resolve
from tests.additions import N_PREDICTED, N_ROUNDS, matrix_of, params_of, stored, stored_cases
from tests.watching import CATEGORICAL, mixed_table, watch

STORED = pytest.mark.parametrize(("case", "release"), stored_cases("targets"))
VECTOR = {"multi_strategy": "multi_output_tree", "max_depth": 4}
MONOTONE = VECTOR | {"monotone_constraints": (1, 0, -1)}


def table(scale=1.0):
    X, score = mixed_table(1500)
    return X, np.column_stack([score, X[:, 0] + np.sin(3 * X[:, 0]), scale * (score - X[:, 0])])


@STORED
def test_training_gives_the_releases_model(case, release):
    (model, expected, _), data = stored(case, release), matrix_of(case, gb)

    booster = gb.train(params_of(case), data, N_ROUNDS)

    theirs = gb.Booster(model_file=model)
    assert_allclose(theirs.predict(data)[:N_PREDICTED], expected, rtol=1e-6)
    assert_allclose(booster.predict(data), theirs.predict(data), rtol=2e-5, atol=2e-6)
    for mine, other in zip(booster.model.trees, theirs.model.trees, strict=True):
        assert_allclose(mine.gain, other.gain, rtol=1e-4, atol=1e-4)


@STORED
def test_a_replay_verifies_the_releases_model(case, release, tmp_path):
    model, data = stored(case, release)[0], matrix_of(case, gb)

    trace = gb.replay(model, data, tmp_path / "run", params=params_of(case))

    assert trace.manifest["details"]["replay"]["first_disagreement"] is None


@pytest.mark.parametrize(
    ("extra", "scale"),
    [
        ({}, 1),
        ({}, 1e-6),
        ({"grow_policy": "lossguide", "max_leaves": 25, "max_depth": 0, "subsample": 0.7}, 1),
        ({"min_child_weight": 30, "alpha": 3, "max_delta_step": 0.5}, 1),
        ({"objective": "reg:absoluteerror"}, 1),
    ],
)
def test_every_output_is_monotone_and_still_learns(extra, scale):
    X, y = table(scale)
    booster = gb.train(MONOTONE | extra, gb.DMatrix(X, y, **CATEGORICAL), 15)

    for column, direction in ((0, 1), (2, -1)):
        grid = np.repeat(X[:60], 40, axis=0)
        grid[:, column] = np.tile(np.linspace(-3, 3, 40), 60)
        steps = np.diff(booster.inplace_predict(grid).reshape(60, 40, 3), axis=1)
        assert (direction * steps >= 0).all()
    assert ((y - booster.inplace_predict(X)).std(axis=0) < 0.95 * y.std(axis=0)).all()


def test_constraints_of_zero_change_nothing():
    data = gb.DMatrix(*table(), **CATEGORICAL)
    params = VECTOR | {"max_delta_step": 0.3}

    zeros = gb.train(params | {"monotone_constraints": (0, 0)}, data, 3)

    assert zeros.save_raw() == gb.train(params, data, 3).save_raw()


def test_categories_are_still_sorted_where_the_nodes_own_weights_are_zero():
    codes = np.arange(600) % 6
    y = np.where(codes % 2, 1.0, -1.0)[:, None] * [1, 2]
    data = gb.DMatrix(codes[:, None], y, feature_types=["c"])

    tree = gb.train(VECTOR, data, 1).model.trees[0]

    assert_array_equal(tree.categories[0], [0, 2, 4])


@pytest.mark.parametrize("params", [VECTOR, MONOTONE])
def test_a_nodes_gain_curve_peaks_at_its_split(params):
    data = gb.DMatrix(*table(), **CATEGORICAL)
    _, log = watch(params, data)
    nodes, cuts = log.array("tree", iteration=1), data.binned(None, 1).cuts

    for node in nodes[nodes["left"] >= 0]:
        histogram = log.array("histogram", iteration=1, node=node["node"])
        bins = histogram[slice(*cuts.offsets[node["feature"] :][:2])]
        curve = curve_at(nodes, node["node"], node["feature"], bins, cuts, resolve(params))
        assert curve.gains[curve.allowed].max() == pytest.approx(node["gain"], rel=1e-4)
    assert any(len(names) > 1 for names in nodes["categories"])


@pytest.mark.parametrize("level", ["summary", "private"])
def test_a_trace_blames_the_constraint_for_a_split_that_it_forbids(level, tmp_path):
    x = np.linspace(0, 1, 500)
    data = gb.DMatrix(x[:, None], np.column_stack([-x, -2 * x]))
    params = VECTOR | {"monotone_constraints": (1,)}

    with pytest.warns(gb.GlassboostWarning, match="monotone_constraints"):
        gb.train(params, data, 2, callbacks=[gb.Recorder(tmp_path / "run", level)])

    assert gb.open_trace(tmp_path / "run").get("node", 0)["stop_reason"] == "constraint"
    assert "monotone" in str(gb.why(tmp_path / "run", iteration=0, tree=0, node=0))


def test_traces_are_recomputed_explained_and_compared(tmp_path):
    data = gb.DMatrix(*table(), **CATEGORICAL)
    for name, params in (("free", VECTOR), ("bound", MONOTONE)):
        gb.train(params, data, 3, callbacks=[gb.Recorder(tmp_path / name)])
    trace = gb.open_trace(tmp_path / "bound", data=data)

    for node in trace.get("tree", 1)["node"].tolist():
        assert str(gb.why(trace, iteration=1, tree=0, node=node))
    assert str(gb.why(trace, row=0))
    assert "monotone_constraints" in gb.diff(tmp_path / "free", trace).first.parameters
    gb.report(trace, tmp_path / "report.html")
