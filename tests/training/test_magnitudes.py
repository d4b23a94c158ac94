"""The fit does not depend on the unit of the labels, and one huge row does not blur the others."""

import math
import warnings

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose

import glassboost as gb
from glassboost.foundation.fixed_point import to_fixed
from glassboost.foundation.params import resolve
from glassboost.model.files import dumps
from glassboost.training.trainer import Trainer
from tests.devices.conftest import gpu  # noqa: F401
from tests.parity import assert_grows_xgboosts_trees
from tests.workers import on_workers

pytestmark = pytest.mark.filterwarnings("error::glassboost.GlassboostWarning")
STRATEGIES = ["one_output_per_tree", "multi_output_tree"]


def table(n_rows=3000):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 5)).astype(np.float32)
    return X, X[:, 0] + np.sin(3 * X[:, 1]) + X[:, 2] * X[:, 3] + rng.normal(0, 0.1, n_rows)


def relative_error(params, X, y, **options):
    prediction = gb.train(params, gb.DMatrix(X, y), 30, **options).inplace_predict(X)
    return np.std(prediction - y, axis=0) / np.std(y, axis=0)


@pytest.mark.parametrize("scale", [1e-3, 1e-5, 1e-7, 1e-12])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"grow_policy": "lossguide", "max_leaves": 40, "max_depth": 0},
        {"monotone_constraints": (1,), "subsample": 0.8},
        {"objective": "reg:absoluteerror"},
        {"objective": "reg:absoluteerror", "formulas": "3.4"},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.5, "formulas": "3.4"},
    ],
    ids=str,
)
def test_small_labels_reach_the_same_relative_error(params, scale):
    X, y = table()
    # Rounding the scaled labels may turn a near-tie, and the trees after it.
    assert_allclose(relative_error(params, X, y * scale), relative_error(params, X, y), rtol=0.05)


@pytest.mark.parametrize("scale", [1e-3, 1e-7, 1e-12])
@pytest.mark.parametrize("formulas", ["3.2", "3.5"])
@pytest.mark.parametrize("objective", ["count:poisson", "reg:tweedie"])
def test_small_labels_are_learned_where_hessians_shrink_with_them(objective, formulas, scale):
    X, y = table()
    params, y = {"objective": objective, "formulas": formulas}, np.exp(y / 4)
    expected = relative_error(params, X, y / y.mean())
    assert_allclose(relative_error(params, X, y * scale), expected, rtol=0.05)


@pytest.mark.parametrize("kind", ["rare counts", "rates over exposures"])
def test_poisson_labels_with_a_real_unit_keep_their_hessians(kind):
    X, y = table(30_000)
    label, weight = np.arange(len(y)) == 7, np.ones(len(y))
    if kind == "rates over exposures":
        label, weight = np.exp(y / 4) * 1e-5, weight * 1e5
    seen = []
    watch = gb.Observer(lambda event: seen.append(event.array.sum()), "hessian")
    with warnings.catch_warnings(action="ignore"):
        data = gb.DMatrix(X, label, weight=weight)
        gb.train({"objective": "count:poisson"}, data, 1, callbacks=[watch])
    assert_allclose(seen, np.exp(0.7) * (label * weight).sum(), rtol=1e-3)


def test_small_labels_are_learned_through_a_custom_objective():
    X, y = table()
    squared = {"obj": lambda margin, data: (margin - data.get_label(), np.ones_like(margin))}
    small, plain = (relative_error({"base_score": 0}, X, y * s, **squared) for s in (1e-9, 1))
    assert_allclose(small, plain, rtol=0.05)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("scale", [1e-3, 1e-7, 1e-12])
def test_one_small_target_among_several_is_learned_as_well(strategy, scale):
    X, y = table()
    targets = np.column_stack([y / y.std(), X[:, 4] ** 2 / np.std(X[:, 4] ** 2)])
    params = {"multi_strategy": strategy}
    expected = relative_error(params, X, targets)
    assert_allclose(relative_error(params, X, targets * [1, scale]), expected, rtol=0.05)


def test_labels_that_deviate_by_a_hundredth_keep_xgboosts_gain_floor():
    X, y = table(1000)
    assert_grows_xgboosts_trees({}, X, y / y.std() * 0.01, 30)


@pytest.mark.parametrize("field", ["label", "weight"])
def test_one_huge_row_leaves_the_others_as_well_fitted_as_by_xgboost(field):
    X, y = table(300_000)
    fields = {"label": y.copy(), "weight": np.ones(len(y))}
    X[0], fields[field][0] = 10, 1e13

    def error(library):
        booster = library.train({"base_score": 0}, library.DMatrix(X, **fields), 20)
        return np.median(np.abs(booster.inplace_predict(X) - y))

    assert error(gb) <= 1.03 * error(xgb)


@pytest.mark.parametrize("field", ["label", "weight"])
@pytest.mark.parametrize("n_workers", [1, 3])
def test_a_row_that_no_scale_can_hold_is_refused_by_its_number(field, n_workers):
    X, y = table()
    fields = {"label": y.copy(), "weight": np.ones(len(y))}
    fields[field][2345] = 1e25

    def train(collective):
        rows = np.array_split(np.arange(len(y)), n_workers)[collective.rank]
        data = gb.DMatrix(X[rows], **{name: values[rows] for name, values in fields.items()})
        with pytest.raises(gb.GlassboostError, match=r"row 2345 .* other rows would be lost"):
            Trainer(resolve({"nthread": 1}, data.schema), data, collective=collective).boost()

    on_workers(n_workers, train)


def test_one_huge_term_leaves_the_others_their_digits():
    values = np.append(np.random.default_rng(0).uniform(0.5, 1, 100_000), 1e13)
    fixed, scale = to_fixed(values)
    assert sum(fixed.tolist()) < 2**62
    assert_allclose(fixed[:-1].sum() / scale, math.fsum(values[:-1]), rtol=1e-5)


def awkward_fields(kind):
    X, y = table()
    weight = np.ones(len(y))
    if kind == "huge weight":
        weight[7] = 1e13
    labels = {"huge label": np.where(np.arange(len(y)) == 7, 1e13, y), "huge weight": y}
    return X, labels.get(kind, np.column_stack([y, X[:, 4] * 3e-8])), weight


AWKWARD = pytest.mark.parametrize("kind", ["huge label", "huge weight", *STRATEGIES])


def params_for(kind):
    return {"base_score": 0} | ({"multi_strategy": kind} if kind in STRATEGIES else {})


@AWKWARD
def test_the_bits_do_not_depend_on_threads_or_workers(kind):
    fields = awkward_fields(kind)

    def train(rows, n_threads, **options):
        X, y, weight = (field[rows] for field in fields)
        data = gb.DMatrix(X, y, weight=weight)
        params = resolve(params_for(kind) | {"nthread": n_threads}, data.schema)
        trainer = Trainer(params, data, **options)
        for _ in range(3):
            trainer.boost()
        return dumps(trainer.model, "json")

    shares = np.split(np.arange(3000), [5, 5, 2000])
    models = on_workers(4, lambda peers: train(shares[peers.rank], 1, collective=peers))
    assert set(map(bytes, models)) == {bytes(train(slice(None), 3))}


@AWKWARD
def test_the_bits_do_not_depend_on_the_device(kind, gpu):  # noqa: F811
    X, y, weight = awkward_fields(kind)
    data = gb.DMatrix(X, y, weight=weight)
    models = [gb.train(params_for(kind) | {"device": each}, data, 3) for each in ("cpu", gpu)]
    assert models[0].save_raw() == models[1].save_raw()


def test_a_model_of_small_labels_replays_as_it_was_recorded(tmp_path):
    X, y = table()
    data = gb.DMatrix(X, y * 1e-7)
    booster = gb.train({}, data, 3, callbacks=[gb.Recorder(tmp_path / "recorded")])
    gb.replay(booster, data, tmp_path / "replayed")
    recorded, replayed = (gb.open_trace(tmp_path / name) for name in ("recorded", "replayed"))
    assert replayed.nodes["stop_reason"] == recorded.nodes["stop_reason"]
    assert "label-scale" not in [finding.code for finding in gb.doctor(recorded)]
