import json

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

from glassboost.data.meta import Meta
from glassboost.objectives import OBJECTIVES, Task, params_of_block
from tests.objectives.cases import (
    NEWER,
    SAMPLED_PAIRS,
    SETTINGS,
    SEVERAL_OF_ONE_LABEL,
    column,
    meta_of,
    name_of,
    objective_of,
    pairs_at,
    problem,
    wheel_matrix,
    wheel_params,
)

each_setting = pytest.mark.parametrize("setting", SETTINGS, ids=name_of)
with_and_without_weights = pytest.mark.parametrize("weighted", [False, True])


def saved(booster):
    return json.loads(booster.save_raw("json"))["learner"]


def test_every_objective_has_a_case():
    settings = [*SETTINGS, NEWER, *SEVERAL_OF_ONE_LABEL]
    assert {setting["objective"] for setting in settings} == set(OBJECTIVES)


@with_and_without_weights
@each_setting
def test_gradients_grow_the_wheels_trees(setting, weighted):
    objective, meta, margin = problem(setting, weighted)
    features = np.random.default_rng(3).random((meta.n_rows, 4))
    matrix = wheel_matrix(meta, margin, features)
    deep = {"max_depth": 12, "min_child_weight": 0, "lambda": 0.1, "base_score": 0.5}
    params = wheel_params(setting) | deep
    pairs = pairs_at(objective, margin, meta)

    theirs = xgb.train(params, matrix, 1)
    ours = xgb.train(params, matrix, 1, obj=lambda *_: (pairs[..., 0].T, pairs[..., 1].T))

    trees = (saved(booster)["gradient_booster"]["model"]["trees"] for booster in (ours, theirs))
    for our_tree, their_tree in zip(*trees, strict=True):
        assert len(their_tree["split_indices"]) > 9
        assert our_tree["left_children"] == their_tree["left_children"]
        # The C library's float32 functions are not always correctly rounded, and ours are.
        assert_allclose(our_tree["sum_hessian"], their_tree["sum_hessian"], rtol=1e-6)
        assert_allclose(our_tree["base_weights"], their_tree["base_weights"], rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("distribution", ["normal", "logistic", "extreme"])
def test_aft_follows_the_wheel_where_the_likelihood_underflows(distribution):
    setting = {"objective": "survival:aft", "aft_loss_distribution": distribution}
    margins = [-900, -60, -30, -9, -7.9, -3, 3, 7.9, 9, 30, 60, 900]
    bounds = [(1, 1), (0, 1), (1, 2), (1, np.inf), (0, np.inf)]
    for lower, upper in np.array(bounds, np.float32):
        for margin in column(margins)[:, None]:
            meta = Meta(1, label_lower_bound=lower[None], label_upper_bound=upper[None])
            params = wheel_params(setting) | {"min_child_weight": 0, "lambda": 0}
            booster = xgb.train(params, wheel_matrix(meta, margin), 1)
            root = saved(booster)["gradient_booster"]["model"]["trees"][0]
            hess = root["sum_hessian"][0]

            pair = pairs_at(objective_of(setting), margin, meta)[0, 0]

            expected = [-root["base_weights"][0] * hess, hess]
            assert_allclose(pair, expected, rtol=1e-5, atol=1e-12, err_msg=f"{meta} {margin}")


@with_and_without_weights
@each_setting
def test_intercept_link_and_output_are_the_wheels(setting, weighted):
    objective, meta, margin = problem(setting, weighted)
    booster = xgb.train(wheel_params(setting) | {"eta": 0}, wheel_matrix(meta), 1)
    theirs = np.float32(json.loads(saved(booster)["learner_model_param"]["base_score"]))

    if objective.name != "reg:pseudohubererror":
        # The wheel adds up class weights in float32, and Cox's risk sets from float32 terms.
        atol = {"multi": 1e-6, "survi": 1e-6, "rank:": 1e-12}.get(objective.name[:5], 0)
        assert_allclose(objective.estimate_base_score(Task(meta)), theirs, rtol=2e-7, atol=atol)
    start = booster.predict(wheel_matrix(meta), output_margin=True, strict_shape=True)[0]
    assert_allclose(objective.link(theirs), start, rtol=2e-7)
    output = booster.predict(wheel_matrix(meta, margin), strict_shape=True)
    if objective.name == "reg:quantileerror":  # XGBoost sorts them from 3.4.
        output = np.sort(output)
    assert_allclose(objective.transform(margin), output, rtol=3e-7, strict=True)


@pytest.mark.parametrize("setting", [*SETTINGS, SAMPLED_PAIRS], ids=name_of)
def test_block_and_default_metric_are_the_wheels(setting):
    objective, matrix, log = objective_of(setting), wheel_matrix(meta_of(setting, False)), {}
    booster = xgb.train(
        wheel_params(setting), matrix, 1, evals=[(matrix, "x")], evals_result=log, verbose_eval=0
    )
    block = saved(booster)["objective"]

    assert objective.block() == block
    assert [objective.default_metric] == list(log["x"])
    assert objective_of(params_of_block(block)).params == objective.params


def test_blocks_of_old_versions_are_read():
    old_ranking = {"name": "rank:ndcg", "lambda_rank_param": {"num_pairsample": "1"}}
    one_alpha = {"name": "reg:quantileerror", "quantile_loss_param": {"quantile_alpha": "0.25"}}

    assert params_of_block(old_ranking) == {"objective": "rank:ndcg"}
    assert params_of_block({"name": "reg:linear"}) == {"objective": "reg:squarederror"}
    assert params_of_block(one_alpha)["quantile_alpha"] == (0.25,)


@pytest.mark.parametrize("weights", [None, "real", "whole"])
@pytest.mark.parametrize(
    "setting",
    [
        {"objective": "reg:absoluteerror", "targets": 2},
        {"objective": "reg:quantileerror", "quantile_alpha": (0.0, 0.1, 0.5, 0.7, 1.0)},
    ],
    ids=name_of,
)
def test_refitted_leaves_are_the_wheels_bit_for_bit(setting, weights):
    objective, meta, margin = problem(setting, weights is not None, n_rows=400)
    if weights == "whole":  # Running sums now meet the quantile exactly, and some rows drop out.
        meta.weight[:] = np.round(meta.weight) - 1
    matrix = wheel_matrix(meta, margin, np.random.default_rng(3).random((400, 4)))
    booster = xgb.train(wheel_params(setting) | {"eta": 1}, matrix, 1)
    positions = booster.predict(matrix, pred_leaf=True).astype(np.int32).T

    for output, tree in enumerate(saved(booster)["gradient_booster"]["model"]["trees"]):
        is_leaf = np.array(tree["left_children"]) < 0
        values = objective.refit_leaves(
            margin, Task(meta), output, positions[output], np.ones(400, bool), len(is_leaf)
        )
        assert_array_equal(values, np.where(is_leaf, np.float32(tree["split_conditions"]), np.nan))
