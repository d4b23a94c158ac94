from dataclasses import replace

import numpy as np
import pytest
import xgboost as xgb
from sklearn.metrics import roc_auc_score

from glassboost.data.meta import Meta
from glassboost.foundation.errors import GlassboostError, GlassboostWarning
from glassboost.foundation.params import Params
from glassboost.metrics import METRICS, is_maximized, make_metric
from glassboost.objectives import Task
from tests.objectives.cases import (
    SAMPLED_PAIRS,
    column,
    name_of,
    problem,
    shuffled_shards,
    wheel_matrix,
    wheel_params,
)
from tests.workers import on_workers

AFT = {"objective": "survival:aft", "aft_loss_distribution_scale": 0.3}
NAMES_BY_SETTING = [
    ({"objective": "reg:gamma"}, "rmse rmsle mae mape mphe gamma-nloglik gamma-deviance"),
    ({"objective": "reg:pseudohubererror", "huber_slope": 0.7, "targets": 3}, "rmse mae mphe"),
    ({"objective": "count:poisson"}, "poisson-nloglik tweedie-nloglik@1.2"),
    ({"objective": "reg:quantileerror", "quantile_alpha": (0.1, 0.8)}, "quantile"),
    ({"objective": "binary:logistic"}, "logloss error error@0.5 error@0.70 auc aucpr"),
    ({"objective": "binary:logistic", "targets": 3}, "logloss error"),
    ({"objective": "binary:logitraw"}, "logloss auc"),
    ({"objective": "reg:logistic"}, "logloss error auc aucpr"),
    ({"objective": "multi:softprob", "num_class": 4}, "mlogloss merror auc aucpr"),
    ({"objective": "multi:softmax", "num_class": 3}, "mlogloss merror"),
    ({"objective": "survival:cox"}, "cox-nloglik"),
    (AFT, "aft-nloglik interval-regression-accuracy"),
    (AFT | {"aft_loss_distribution": "logistic"}, "aft-nloglik"),
    (AFT | {"aft_loss_distribution": "extreme"}, "aft-nloglik"),
    ({"objective": "rank:ndcg"}, "ndcg ndcg- ndcg@3 ndcg@3- ndcg@100 auc"),
    ({"objective": "rank:ndcg", "ndcg_exp_gain": False}, "ndcg@5"),
    ({"objective": "rank:ndcg", "lambdarank_num_pair_per_sample": 4}, "ndcg ndcg@7"),
    (SAMPLED_PAIRS, "ndcg ndcg@7"),
    ({"objective": "rank:map"}, "map map- map@3 map@3- pre pre@4 auc aucpr"),
    ({"objective": "rank:map", "lambdarank_num_pair_per_sample": 4}, "map pre map@7"),
]
CASES = [
    pytest.param(setting, name, id=f"{name}-{name_of(setting)}")
    for setting, names in NAMES_BY_SETTING
    for name in names.split()
]


def score(name, prediction, meta, **params):
    return make_metric(name, Params(**params))(column(prediction), Task(meta))


# In test_significance.py and objectives/test_distributions.py.
ELSEWHERE = {"ams", "expectile", "normal-nloglik"}


def test_every_metric_has_a_case():
    assert {case.values[1].partition("@")[0] for case in CASES} >= set(METRICS) - ELSEWHERE


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("setting", "name"), CASES)
def test_metric_equals_the_wheels(setting, name, weighted, tied):
    objective, meta, margin = problem(setting, weighted)
    if tied:
        margin = np.round(margin * 2) / 2
    if objective.name == "reg:quantileerror":  # XGBoost sorts them itself only from 3.4.
        margin = np.sort(margin)
    if tied and objective.name == "survival:cox":
        meta = replace(meta, label=np.round(meta.label / 20))
    matrix, log = wheel_matrix(meta, margin), {}
    params = wheel_params(setting) | {"eta": 0, "eval_metric": name}
    xgb.train(params, matrix, 1, evals=[(matrix, "x")], evals_result=log, verbose_eval=False)

    metric = make_metric(name, replace(objective.params, eval_metric=(name,)))

    # The wheel rounds each weighted term to float32.
    expected = pytest.approx(log["x"][metric.name][0], rel=2e-7)
    assert metric(objective.metric_input(margin), Task(meta)) == expected


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("setting", "name"), [c for c in CASES if c.values[1] != "cox-nloglik"])
def test_metric_ignores_order_and_workers(setting, name, weighted):
    objective, meta, margin = problem(setting, weighted)
    prediction = objective.metric_input(np.round(margin * 8) / 8)
    metric, shards = make_metric(name, objective.params), shuffled_shards(meta)

    def on_shard(collective):
        shard, rows = shards[collective.rank]
        return metric(prediction[rows], Task(shard, collective=collective))

    assert on_workers(3, on_shard) == [metric(prediction, Task(meta))] * 3


@pytest.mark.parametrize(
    ("setting", "names"),
    [
        ({"objective": "binary:logistic"}, "rmse logloss error auc"),
        ({"objective": "multi:softprob", "num_class": 4}, "mlogloss merror aucpr"),
        ({"objective": "rank:map"}, "ndcg map pre auc aucpr"),
    ],
)
def test_metric_ignores_threads(setting, names):
    objective, meta, margin = problem(setting, weighted=True, n_rows=70_000)
    prediction = objective.metric_input(margin)
    for name in names.split():
        metric = make_metric(name, objective.params)
        assert metric(prediction, Task(meta, 3)) == metric(prediction, Task(meta, 1))


@pytest.mark.parametrize("name", ["rank:ndcg", "rank:pairwise", "rank:map"])
def test_the_default_metric_of_sampled_pairs_has_the_wheels_depth(name):
    setting = SAMPLED_PAIRS | {"objective": name}
    objective, meta, margin = problem(setting, weighted=False)
    matrix, log = wheel_matrix(meta, margin), {}
    params = wheel_params(setting) | {"eta": 0}
    xgb.train(params, matrix, 1, evals=[(matrix, "x")], evals_result=log, verbose_eval=False)

    metric = make_metric(objective.default_metric, objective.params)

    assert metric(margin, Task(meta)) == pytest.approx(log["x"][metric.name][0], rel=1e-9)


def test_multi_label_auc_is_the_plain_mean_over_labels():
    _, meta, margin = problem({"objective": "binary:logistic", "targets": 3}, weighted=True)
    expected = roc_auc_score(meta.label, margin, sample_weight=meta.weight.astype(float))

    assert score("auc", margin, meta) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("name", ["auc", "aucpr"])
def test_an_area_without_both_classes_is_nan_with_a_warning(name):
    with pytest.warns(GlassboostWarning, match="class-imbalance"):
        assert np.isnan(score(name, [0.1, 0.2], Meta(2, column([1, 1]))))
    with pytest.warns(GlassboostWarning, match="class-imbalance"):
        assert np.isnan(score(name, np.eye(3), Meta(3, column([0, 1, 1]))))


def test_a_row_without_weight_does_not_count_even_if_its_term_is_infinite():
    meta = Meta(2, column([0, 2]), weight=np.float32([0, 1]))

    assert score("mape", [1, 1], meta) == 0.5
    assert score("mape", [1, 1], replace(meta, weight=None)) == np.inf
    assert np.isnan(score("mape", [1, 1], replace(meta, weight=np.float32([0, 0]))))


def test_only_a_whole_built_in_name_has_a_direction():
    more = ["auc", "aucpr", "ndcg@5-", "ndcg-", "map", "pre@3", "interval-regression-accuracy"]

    assert [is_maximized(name) for name in more] == [True] * len(more)
    assert [is_maximized(name) for name in ("mape", "error@0.7", "rmse")] == [False] * 3
    assert [is_maximized(name) for name in ("mape_pct", "auc_gap", "pred")] == [None] * 3


@pytest.mark.parametrize(
    ("name", "prediction", "label", "message"),
    [
        ("loglos", [0], [0], "Did you mean 'logloss'"),
        ("ams", [0], [0], "share of rows"),
        ("ams@2", [0], [0], "share of rows"),
        ("rmse@2", [0], [0], "takes no argument"),
        ("error@half", [0], [0], "needs a number"),
        ("ndcg@0", [0], [0], "whole number of 1 or more"),
        ("tweedie-nloglik@3", [1], [0], "from 1 to 2"),
        ("quantile", [0], [0], "needs quantile_alpha"),
        ("rmse", [[0, 1]], [0], r"shape \(1, 1\).*gives \(1, 2\)"),
        ("mlogloss", [0.5], [0], "Use logloss"),
        ("mlogloss", [[0.5, 0.5]] * 2, [0, 2], "row 1 has 2"),
        ("auc", [0, 1], [0, 2], "from 0 to 1, but row 1"),
        ("map", [0, 1], [0, 2], "0 or 1, but row 1"),
        ("ndcg", [0, 1], [0, 40], "ndcg_exp_gain=False"),
        ("aft-nloglik", [0], [1], "label_lower_bound"),
    ],
)
def test_a_bad_request_is_refused_by_name(name, prediction, label, message):
    with pytest.raises(GlassboostError, match=message):
        score(name, prediction, Meta(len(label), column(label)))


def test_ndcg_refuses_to_pass_1_as_the_wheel_does():
    meta = Meta(3, column([0, 0, 1]), np.float32([0.1, 0.1]), group_ptr=np.array([0, 1, 3]))

    with pytest.raises(GlassboostError, match="Use 'ndcg-'"):
        score("ndcg", [0, 0, 1], meta)
    assert score("ndcg-", [0, 0, 1], meta) == 0.5
