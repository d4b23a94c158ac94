import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

import glassboost as gb
from glassboost.training.callbacks import CallbackList
from glassboost.training.loop import run_rounds
from tests.datasets import base_data, real_set
from tests.parity import trees_of
from tests.watching import CATEGORICAL, as_sparse, mixed_table
from tests.workers import on_workers

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*manually specified the `updater`")

REFRESH = {"process_type": "update", "updater": "refresh"}
BOTH = {"process_type": "update", "updater": "refresh,prune", "gamma": 1}
CLASSES = {"objective": "multi:softprob", "num_class": 3}


def matrix(params=(), rows=slice(600), n_rows=1200, container=np.asarray):
    X, y = mixed_table(n_rows)
    y = np.digitize(y, [0.5, 2]) if "num_class" in params else y
    return gb.DMatrix(container(X[rows]), y[rows], **CATEGORICAL)


def other_rows(params=()):
    return matrix(params, slice(600, None))


def assert_same_trees(ours, theirs):
    for mine, other in zip(trees_of(ours), trees_of(theirs), strict=True):
        assert mine["left_children"] == other["left_children"]
        is_split = np.array(other["left_children"]) >= 0
        is_kept = np.array(other["split_indices"]) < 2**31 - 1
        chosen = {"sum_hessian": is_kept, "base_weights": is_kept, "loss_changes": is_split}
        for key, nodes in (chosen | {"split_conditions": is_kept & ~is_split}).items():
            expected = np.array(other[key])[nodes]
            # Our exp may move a gradient's last bit, in sums whose terms cancel.
            slack = 2e-6 * np.abs(expected).max(initial=0)
            assert_allclose(np.array(mine[key])[nodes], expected, rtol=1e-5, atol=slack)


@pytest.mark.parametrize(
    "update",
    [
        {"updater": "refresh"},
        {"updater": "refresh", "refresh_leaf": False},
        {"updater": "refresh", "eta": 0.1, "alpha": 0.5, "max_delta_step": 0.8, "lambda": 3},
        {"updater": "prune", "gamma": 4, "max_depth": 4},
        {"updater": "refresh,prune", "gamma": 2, "min_child_weight": 3},
        {"updater": "prune,refresh", "max_depth": 2},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["adult", "california_housing", "letter", "agaricus"])
def test_the_updated_trees_are_xgboosts(name, update):
    X, y, params, extra = real_set(name)
    params = params | {"nthread": 1, "num_parallel_tree": 1 + (name == "adult")}
    grown = xgb.train(params, xgb.DMatrix(X[::8], y[::8], **extra), 3)
    update = params | update | {"process_type": "update"}
    weight = np.random.default_rng(0).random(len(y[1::8])) + 0.5
    ours, theirs = (
        library.train(
            update, library.DMatrix(X[1::8], y[1::8], weight=weight, **extra), 3,
            xgb_model=grown.save_raw(),
        )
        for library in (gb, xgb)
    )  # fmt: skip
    assert_same_trees(ours, theirs)


@pytest.mark.parametrize(
    "sequence", ["prune", "refresh", "refresh,prune", "prune,refresh"], ids=str
)
def test_updaters_after_a_builder_give_xgboosts_trees(sequence):
    X, y, _, extra = real_set("california_housing")
    params = {"updater": f"grow_quantile_histmaker,{sequence}", "max_depth": 4, "nthread": 1}
    params |= {"gamma": 1e10}
    their_data = xgb.DMatrix(X[::8], y[::8], **extra)
    theirs = xgb.train(params, their_data, 4)
    data = gb.DMatrix(X[::8], y[::8], cuts=their_data.get_quantile_cut(), **extra)
    assert_same_trees(gb.train(params, data, 4), theirs)


def test_a_refresh_after_a_builder_takes_the_leaves_from_all_rows():
    params, data = {"subsample": 0.3, "eta": 1, "reg_lambda": 0, "max_depth": 3}, matrix()
    booster = gb.train(params | {"updater": "grow_quantile_histmaker,refresh"}, data, 1)
    leaves, label = booster.predict(data, pred_leaf=True), data.get_label()
    assert_array_equal(leaves, gb.train(params, data, 1).predict(data, pred_leaf=True))
    assert_allclose(booster.predict(data), [label[leaves == at].mean() for at in leaves], atol=1e-5)


@pytest.mark.parametrize(
    "params",
    [
        {},
        CLASSES | {"num_parallel_tree": 2},
        {"objective": "reg:absoluteerror"},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.7]},
        {"monotone_constraints": (1, 0, -1)},
    ],
    ids=str,
)
def test_a_refresh_on_the_training_rows_changes_no_prediction(params):
    data = matrix(params)
    grown = gb.train(params, data, 5)
    refreshed = gb.train(REFRESH, data, 5, xgb_model=grown)
    assert_array_equal(refreshed.predict(data), grown.predict(data))


def test_a_refresh_keeps_monotone_constraints():
    X, y = base_data(500)
    grown = gb.train({"monotone_constraints": (1, -1, 0)}, gb.DMatrix(X, y), 5)
    refreshed = gb.train(REFRESH, gb.DMatrix(X, np.sin(4 * y)), 5, xgb_model=grown)
    rising = np.repeat(X[:40], 50, axis=0)
    rising[:, 0] = np.tile(np.linspace(-3, 3, 50), 40)
    steps = np.diff(refreshed.inplace_predict(rising).reshape(40, 50))
    assert steps.min() >= 0 < steps.max()


@pytest.mark.parametrize("params", [{}, CLASSES, {"objective": "reg:absoluteerror"}], ids=str)
def test_threads_sparsity_row_order_and_workers_change_nothing(params):
    n_rows, grown = 90_000, gb.train(params, matrix(params), 3)

    def updated(rows=slice(None), container=np.asarray, collective=None, **more):
        data = matrix(params, rows, n_rows, container)
        booster = gb.Booster(BOTH | more, [data], grown)
        options = {"collective": collective} if collective else {}
        return bytes(run_rounds(booster, data, 3, [], CallbackList(None), **options).save_raw())

    shares = [slice(0, 700), slice(0, 0), slice(700, None)]
    models = [updated(nthread=1), updated(nthread=3), updated(slice(None, None, -1))]
    models += on_workers(3, lambda workers: updated(shares[workers.rank], collective=workers))
    assert len(set(models)) == 1
    X, y = mixed_table(n_rows)
    if not params:
        foreign = gb.Booster(model_file=xgb.train({}, xgb.DMatrix(X, y, **CATEGORICAL), 3))
        dense, sparse = (
            gb.train(BOTH, matrix(container=kind), 3, xgb_model=foreign).save_raw()
            for kind in (np.asarray, as_sparse)
        )
        assert dense == sparse


def test_scores_are_those_of_the_rounds_updated_so_far():
    grown, data, log = gb.train({}, matrix(), 5), other_rows(), {}
    evals = [(data, "new"), (matrix(), "old")]
    updated = gb.train(BOTH, data, 5, evals, evals_result=log, verbose_eval=False, xgb_model=grown)
    for rows, name in evals:
        fresh = [float(updated[: n + 1].eval(rows).split(":")[1]) for n in range(5)]
        assert_allclose(log[name]["rmse"], fresh, rtol=1e-12)


def test_an_update_goes_on_after_pickling_and_with_a_custom_objective():
    grown, data = gb.train({}, matrix(), 5), other_rows()
    booster = gb.Booster(BOTH, [data], grown)
    assert_array_equal(booster.predict(data), grown.predict(data))
    for iteration in range(3):
        booster.update(data, iteration, lambda m, d: (m - d.get_label(), np.ones_like(m)))
        booster = pickle.loads(pickle.dumps(booster))
    resumed = gb.train({}, data, 2, xgb_model=booster)
    assert resumed.save_raw() == gb.train(BOTH, data, 5, xgb_model=grown).save_raw()


def test_the_result_has_only_the_updated_rounds_and_can_grow_further():
    grown, data = gb.train({}, matrix(), 5), other_rows()
    before = grown.save_raw()
    with pytest.warns(gb.GlassboostWarning, match="leaves out the model's last 2 rounds"):
        updated = gb.train(REFRESH, data, 3, xgb_model=grown)
    assert updated.num_boosted_rounds() == 3
    assert gb.train({}, data, 4, xgb_model=updated).num_boosted_rounds() == 7
    assert gb.train(REFRESH, data, 3, xgb_model=updated).save_raw() == updated.save_raw()
    with pytest.raises(gb.GlassboostError, match=r"No more tree left.*5 rounds"):
        gb.train(REFRESH, data, 6, xgb_model=grown)
    assert grown.save_raw() == before


def test_early_stopping_counts_the_updated_rounds_from_0():
    grown, log = gb.train({"eta": 1}, matrix(), 20), {}
    updated = gb.train(
        REFRESH, matrix(), 20, [(other_rows(), "v")], early_stopping_rounds=2, evals_result=log,
        verbose_eval=False, xgb_model=grown,
    )  # fmt: skip
    assert updated.best_iteration == np.argmin(log["v"]["rmse"])
    assert updated.num_boosted_rounds() == updated.best_iteration + 3


def test_an_estimator_refreshes_and_a_dart_model_keeps_its_weights():
    (X, y), (X_new, y_new) = base_data(), base_data(seed=1)
    grown = gb.XGBRegressor(n_estimators=8, rate_drop=0.4).fit(X, y)
    with pytest.warns(gb.GlassboostWarning, match="not used by process_type='update': rate_drop"):
        new = gb.XGBRegressor(n_estimators=8, **REFRESH).fit(X_new, y_new + 5, xgb_model=grown)
    assert np.mean(new.predict(X) - grown.predict(X)) > 2
    assert_array_equal(*(each.get_booster().model.tree_weights for each in (new, grown)))


def test_contributions_add_up_where_a_refresh_left_nodes_without_rows():
    data = matrix()
    refreshed = gb.train(REFRESH, matrix(rows=slice(20)), 3, xgb_model=gb.train({}, data, 3))
    assert any((tree.cover[tree.left >= 0] == 0).any() for tree in refreshed.model.trees)
    total = refreshed.predict(data, pred_contribs=True).sum(axis=1)
    assert_allclose(total, refreshed.predict(data), atol=1e-5)


def test_the_configuration_goes_both_ways():
    given = {"updater": "grow_quantile_histmaker,refresh", "refresh_leaf": False}
    X, y = base_data()
    # XGBoost forgets the updaters when it loads a configuration, as its `train` does at the end.
    their_data = xgb.DMatrix(X, y)
    ours, theirs = gb.train(given, gb.DMatrix(X, y), 2), xgb.Booster(given, [their_data])
    theirs.update(their_data, 0)
    taken = gb.Booster(model_file=theirs).given_params
    assert (",".join(taken["updater"]), taken["refresh_leaf"]) == tuple(given.values())

    def section(booster):
        return json.loads(booster.save_config())["learner"]["gradient_booster"]

    assert section(ours)["gbtree_train_param"] == section(theirs)["gbtree_train_param"]
    loaded = xgb.Booster(model_file=ours.save_raw())
    loaded.load_config(ours.save_config())
    assert section(loaded)["tree_train_param"]["refresh_leaf"] == "0"

    theirs.set_param(REFRESH)
    theirs.update(their_data, 0)
    assert gb.train({}, gb.DMatrix(X, y), 1, xgb_model=theirs).num_boosted_rounds() == 2


def test_what_cannot_be_updated_is_refused_and_left_whole():
    X, y = base_data()
    data, wide = gb.DMatrix(X, y), gb.DMatrix(X, np.c_[y, -y])
    grown, vectors = gb.train({}, data, 2), gb.train({"multi_strategy": "multi_output_tree"}, wide)
    bare = gb.Booster(model_file=grown)
    bare.model.trees = [replace(tree, gain=0 * tree.gain) for tree in bare.model.trees]
    for params, rows, model, message in [
        (REFRESH, data, None, "needs trees to update"),
        ({"process_type": "update"}, data, grown, "needs `updater`"),
        (REFRESH | {"updater": "grow_quantile_histmaker,prune"}, data, grown, "cannot modify"),
        ({"updater": "refresh"}, data, grown, "cannot grow new trees"),
        (REFRESH, wide, vectors, "vector leaves"),
        (REFRESH, wide, grown, "outputs"),
        (REFRESH | {"updater": "prune"}, data, bare.save_raw(), "file lacks"),
    ]:
        booster = gb.Booster(params, [rows], model)
        n_rounds = booster.num_boosted_rounds()
        with pytest.raises(gb.GlassboostError, match=message):
            booster.update(rows, 0)
        assert booster.num_boosted_rounds() == n_rounds
