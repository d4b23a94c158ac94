from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from glassboost.data.meta import Meta
from glassboost.foundation.errors import GlassboostError, GlassboostWarning
from glassboost.objectives import Task, params_of_block
from tests.datasets import base_data
from tests.objectives.cases import SETTINGS, column, name_of, objective_of, pairs_at, problem
from tests.workers import on_workers


def task_of(label, **fields):
    return Task(Meta(len(label), column(label), **fields))


def first_prediction(objective, task):
    return objective.transform(objective.link(objective.estimate_base_score(task))[None])[0]


@pytest.mark.parametrize("slope", [1e-3, 1, 1e3])
@pytest.mark.parametrize(("scale", "shift"), [(10, 100), (1e6, -3e7), (1e-4, 0), (1e20, 0)])
def test_pseudo_huber_starts_at_the_minimum_of_its_loss(scale, shift, slope):
    label = np.float32(np.exp(base_data()[1]) * scale + shift).astype(np.float64)
    weight = np.random.default_rng(0).uniform(1, 2, len(label)).astype(np.float32)
    objective = objective_of({"objective": "reg:pseudohubererror", "huber_slope": slope})

    def summed_gradient(margin):
        return (weight * (margin - label) / np.hypot(1, (margin - label) / slope)).sum()

    expected = brentq(summed_gradient, label.min(), label.max(), xtol=1e-30, maxiter=500)
    assert_allclose(first_prediction(objective, task_of(label, weight=weight)), expected, rtol=1e-6)


def test_a_newton_step_that_overshoots_gives_way_to_the_minimum():
    squared_log = objective_of({"objective": "reg:squaredlogerror"})
    gamma = objective_of({"objective": "reg:gamma", "scale_pos_weight": 2})

    # The steps would end at -1.5 million and at e^-49.
    assert_allclose(first_prediction(squared_log, task_of([-0.5, -0.98])), -0.9, rtol=1e-6)
    assert_allclose(first_prediction(gamma, task_of([0.01, 0.03])), 0.02, rtol=1e-6)


@pytest.mark.parametrize(
    ("setting", "value", "code"),
    [
        *[
            ({"objective": name, "scale_pos_weight": factor}, value, "class-imbalance")
            for name in ("binary:logistic", "reg:logistic", "binary:hinge")
            for factor in (1, 3)
            for value in (0, 1)
        ],
        ({"objective": "multi:softmax", "num_class": 3}, 2, "class-imbalance"),
        ({"objective": "count:poisson"}, 0, "no-signal"),
        ({"objective": "reg:tweedie"}, 0, "no-signal"),
        ({"objective": "reg:gamma"}, 7, "no-signal"),
        ({"objective": "reg:squarederror"}, -3, "no-signal"),
        ({"objective": "reg:pseudohubererror"}, 100, "no-signal"),
        ({"objective": "reg:absoluteerror"}, 5, "no-signal"),
    ],
    ids=str,
)
def test_a_one_valued_label_is_predicted_with_a_warning(setting, value, code):
    objective, task = objective_of(setting), task_of([value] * 20)

    with pytest.warns(GlassboostWarning, match=rf"Every label is {value}.*\[{code}\]"):
        objective.validate(task)

    assert_allclose(first_prediction(objective, task), value, atol=2e-6)


@pytest.mark.parametrize(
    ("setting", "task", "message"),
    [
        ({"objective": "binary:logistic"}, task_of([[0, 1], [1, 1]]), "in column 1 is 1"),
        ({"objective": "binary:logistic"}, task_of([0, 1], weight=np.float32([1, 0])), "is 0"),
        ({"objective": "multi:softprob", "num_class": 4}, task_of([0, 2]), "class 1, 3"),
        ({"objective": "survival:cox"}, task_of([-1, -2]), "every row is censored"),
        (
            {"objective": "survival:aft"},
            task_of([1], label_lower_bound=np.float32([1]), label_upper_bound=np.float32([np.inf])),
            "no event was seen",
        ),
        (
            {"objective": "rank:ndcg"},
            task_of([0, 0, 1, 1], group_ptr=np.array([0, 2, 2, 4])),
            "no-ranking-pairs",
        ),
    ],
)
def test_labels_that_teach_nothing_get_a_warning_and_a_finite_start(setting, task, message):
    objective = objective_of(setting)

    with pytest.warns(GlassboostWarning, match=message):
        objective.validate(task)

    assert np.isfinite(first_prediction(objective, task)).all()


@pytest.mark.filterwarnings("error")
def test_workers_that_each_hold_one_class_are_not_warned():
    objective = objective_of({"objective": "binary:logistic"})

    def start(collective):
        task = Task(Meta(2, column([collective.rank] * 2)), collective=collective)
        objective.validate(task)
        return objective.estimate_base_score(task)[0]

    assert on_workers(2, start) == [0.5, 0.5]


@pytest.mark.parametrize("setting", SETTINGS, ids=name_of)
def test_data_without_labels_or_without_weight_is_refused(setting):
    objective, meta, margin = problem(setting, weighted=True)

    with pytest.raises(GlassboostError, match="label"):
        objective.validate(Task(Meta(5)))
    with pytest.raises(GlassboostError, match="Every weight is zero"):
        objective.validate(Task(replace(meta, weight=meta.weight * 0)))
    with pytest.raises(GlassboostError, match="shape"):
        pairs_at(objective, margin[1:], meta)


@pytest.mark.parametrize(
    ("setting", "label", "message"),
    [
        ({"objective": "binary:logistic"}, [0, 1, -1], "from 0 to 1, but row 2 has -1.0"),
        ({"objective": "reg:logistic"}, [[0, 1], [0, 1.1]], "row 1, column 1 has 1.1\\."),
        ({"objective": "binary:hinge"}, [0, 0.5], "0 or 1, but row 1"),
        ({"objective": "reg:squarederror"}, [0, np.nan], "finite, but row 1"),
        ({"objective": "reg:squaredlogerror"}, [0, -1], "above -1, but row 1"),
        ({"objective": "count:poisson"}, [1, -1], "0 or more, but row 1"),
        ({"objective": "reg:gamma"}, [1, 0], "above 0, but row 1"),
        ({"objective": "multi:softprob", "num_class": 2}, [0, 2], "0 to 1.*row 1"),
        ({"objective": "multi:softprob", "num_class": 2}, [0, 0.5], "whole numbers"),
        ({"objective": "multi:softprob", "num_class": 2}, [[0, 1]], "one label column"),
        ({"objective": "multi:softprob"}, [0], "needs num_class"),
        ({"objective": "binary:logistic", "num_class": 2}, [0, 1], "num_class=2 does not go"),
        ({"objective": "reg:quantileerror"}, [0], "needs quantile_alpha"),
        ({"objective": "reg:quantileerror", "quantile_alpha": (0.5,)}, [[0, 1]], "one label"),
        ({"objective": "reg:pseudohubererror", "huber_slope": 0}, [0], "huber_slope"),
        ({"objective": "survival:aft", "aft_loss_distribution": "weibull"}, [1], "extreme"),
        ({"objective": "rank:ndcg"}, [0, 32], "ndcg_exp_gain=False.*row 1"),
        ({"objective": "rank:map"}, [0, 2], "0 or 1, but row 1"),
        ({"objective": "binary:logisitc"}, [0], "Did you mean 'binary:logistic'"),
    ],
)
def test_a_bad_label_or_setting_is_refused_by_name(setting, label, message):
    with pytest.raises(GlassboostError, match=message):
        objective_of(setting).validate(task_of(label))


@pytest.mark.parametrize("bounds", [(2, 1), (0, 0), (np.inf, np.inf), (np.nan, 1)])
def test_impossible_time_bounds_are_refused_by_row(bounds):
    lower, upper = np.float32([(1, 1), bounds]).T
    task = Task(Meta(2, label_lower_bound=lower, label_upper_bound=upper))

    with pytest.raises(GlassboostError, match="row 1"):
        objective_of({"objective": "survival:aft"}).validate(task)


def test_ranking_refuses_a_weight_for_each_row():
    task = task_of([0, 1], weight=np.float32([1, 2]))

    with pytest.raises(GlassboostError, match="one weight for each query"):
        objective_of({"objective": "rank:ndcg"}).validate(task)


@pytest.mark.parametrize("name", ["survival:cox", "rank:ndcg"])
def test_a_sum_that_would_span_workers_is_refused(name):
    objective, meta = objective_of({"objective": name}), Meta(2, column([1, 2]))

    with pytest.raises(GlassboostError, match=f"{name} .* shared among workers"):
        on_workers(2, lambda collective: objective.validate(Task(meta, collective=collective)))


@pytest.mark.parametrize(
    ("name", "base_score"),
    [("binary:logistic", 1.5), ("count:poisson", 0), ("reg:squarederror", np.nan)],
)
def test_a_base_score_outside_the_link_is_refused(name, base_score):
    with pytest.raises(GlassboostError, match="needs a base_score"):
        objective_of({"objective": name}).link(np.float32([base_score]))


@pytest.mark.parametrize("section", [{"num_class": "three"}, "3"])
def test_a_damaged_block_is_refused(section):
    with pytest.raises(GlassboostError, match="damaged softmax_multiclass_param"):
        params_of_block({"name": "multi:softmax", "softmax_multiclass_param": section})


def test_the_old_name_of_squared_error_still_works():
    assert objective_of({"objective": "reg:linear"}).block()["name"] == "reg:squarederror"
