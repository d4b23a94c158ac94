import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glassboost.data.meta import Meta
from glassboost.objectives import Task
from tests.datasets import ROOT
from tests.objectives.cases import (
    NEWER,
    REVISED,
    SAMPLED_PAIRS,
    SETTINGS,
    SEVERAL_OF_ONE_LABEL,
    column,
    name_of,
    objective_of,
    pairs_at,
    problem,
    shuffled_shards,
    take,
)
from tests.objectives.digest import digests
from tests.workers import on_workers

ALL_SETTINGS = [*SETTINGS, NEWER, SAMPLED_PAIRS, *REVISED, *SEVERAL_OF_ONE_LABEL]
UNNORMALISED = {"lambdarank_normalization": False, "lambdarank_score_normalization": False}
# XGBoost's hessian over the true second derivative. None where it is a stand-in.
HESSIAN_FACTOR = {
    "count:poisson": np.exp(0.7),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], 2),
    **dict.fromkeys(["rank:pairwise", "rank:ndcg", "rank:map"], 2),
    **dict.fromkeys(["reg:absoluteerror", "reg:quantileerror", "binary:hinge"]),
}


@pytest.mark.parametrize("setting", [*SETTINGS, NEWER, SAMPLED_PAIRS], ids=name_of)
def test_gradient_and_hessian_are_derivatives_of_the_total_loss(setting):
    if setting["objective"].startswith("rank:"):
        setting = setting | UNNORMALISED
    objective, meta, margin = problem(setting, setting["objective"] != "survival:cox", n_rows=64)
    # Steps are exact in float32, and too small to swap two ranks or to cross a kink.
    step = 2.0**-8
    grid = np.random.default_rng(0).permuted(np.indices(margin.shape)[0], axis=0)
    margin = ((grid - 15.5) / 32).astype(np.float32)
    task, factor = Task(meta), HESSIAN_FACTOR.get(objective.name, 1)
    if objective.name.startswith("multi:"):
        step = 2.0**-5  # Its terms are float32, and it has no kinks.
    total = objective.loss(margin, task).sum()
    up, down = np.empty((2, *margin.shape))
    for cell in np.ndindex(margin.shape):
        nudge = np.zeros_like(margin)
        nudge[cell] = step
        up[cell], down[cell] = (objective.loss(margin + s * nudge, task).sum() for s in (1, -1))
    slope, curvature = (up - down) / (2 * step), (up - 2 * total + down) / step**2

    grad, hess = pairs_at(objective, margin, task).T

    smooth = np.abs(curvature) < 1e-6 if factor is None else np.ones(margin.shape, bool)
    assert smooth.mean() > 0.95
    assert_allclose(grad[smooth], slope[smooth], rtol=3e-4, atol=1e-4)
    if factor is not None:
        assert_allclose(hess, factor * np.maximum(curvature, 0), rtol=1e-3, atol=2e-3)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "setting", [s for s in ALL_SETTINGS if s["objective"] != "survival:cox"], ids=name_of
)
def test_results_ignore_order_and_workers(setting, weighted):
    objective, meta, margin = problem(setting, weighted)
    position = np.random.default_rng(0).integers(1, 5, meta.n_rows, dtype=np.int32)
    fitted, shards = np.arange(meta.n_rows) % 5 > 0, shuffled_shards(meta)

    def results(task, rows):
        objective.validate(task)
        shared = [objective.estimate_base_score(task)]
        if objective.refits_leaves:
            where = position[rows], fitted[rows]
            shared.append(objective.refit_leaves(margin[rows], task, 1, *where, 6))
        pairs = pairs_at(objective, margin[rows], task, iteration=3)
        return np.concatenate(shared), pairs, objective.loss(margin[rows], task)

    def on_shard(collective):
        shard, rows = shards[collective.rank]
        return results(Task(shard, collective=collective), rows)

    shared, pairs, loss = results(Task(meta), slice(None))
    for (_, rows), result in zip(shards, on_workers(3, on_shard), strict=True):
        for ours, expected in zip(result, (shared, pairs[:, rows], loss[rows]), strict=True):
            assert_array_equal(ours, expected)


def test_cox_ignores_row_order_where_no_times_are_tied():
    objective, meta, margin = problem({"objective": "survival:cox"}, weighted=True)
    shuffled, rows = take(meta, np.random.default_rng(0).permutation(meta.n_rows))

    expected = pairs_at(objective, margin, meta)[:, rows]
    assert_array_equal(pairs_at(objective, margin[rows], shuffled), expected)


@pytest.mark.parametrize("setting", ALL_SETTINGS, ids=name_of)
def test_results_ignore_threads(setting):
    objective, meta, margin = problem(setting, weighted=True, n_rows=61_000)
    one, three = Task(meta, 1), Task(meta, 3)

    assert_array_equal(pairs_at(objective, margin, one), pairs_at(objective, margin, three))
    assert_array_equal(objective.loss(margin, one), objective.loss(margin, three))
    assert_array_equal(objective.transform(margin, 1), objective.transform(margin, 3))


def test_results_are_the_same_on_an_older_cpu():
    older = {
        "NUMBA_CPU_NAME": "generic",
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-FMA,-AVX2",
        "NPY_DISABLE_CPU_FEATURES": " ".join(np._core._multiarray_umath.__cpu_dispatch__),
    }
    command = [sys.executable, "-m", "tests.objectives.digest"]

    printed = subprocess.check_output(command, cwd=ROOT, env=os.environ | older, text=True)

    assert printed.splitlines() == list(digests())


@pytest.mark.parametrize("setting", ALL_SETTINGS, ids=name_of)
def test_margins_far_out_give_finite_results(setting):
    objective, meta, margin = problem(setting, weighted=False)
    reach = 20 if objective.name in ("count:poisson", "reg:gamma", "reg:tweedie") else 500
    for far in (margin * reach, margin - 2 * reach):
        assert np.isfinite(pairs_at(objective, far, meta)).all()
        assert np.isfinite(objective.loss(far, Task(meta))).all()


def test_logistic_loss_is_accurate_on_confident_rows():
    margin = np.linspace(-60, 60, 2001, dtype=np.float32)
    task = Task(Meta(len(margin), column(np.ones(len(margin)))))

    loss = objective_of({"objective": "binary:logistic"}).loss(column(margin), task)

    assert_allclose(loss, np.logaddexp(0, -margin.astype(np.float64)), rtol=2e-15)


def test_sampled_partners_are_uniform_over_the_rows_with_another_label():
    setting = SAMPLED_PAIRS | UNNORMALISED | {"objective": "rank:pairwise"}
    label = np.array([1, 0, 2, 1, 0, 0, 1, 3])
    margin, task = column(np.linspace(1, -1, 8)), Task(Meta(8, column(label)))
    objective = objective_of(setting)
    chance = (label[:, None] != label) / (label[:, None] != label).sum(axis=1, keepdims=True)
    pull = 2 * (chance + chance.T) * (label[:, None] > label) / (1 + np.exp(margin - margin.T))

    rounds = np.array([pairs_at(objective, margin, task, i)[0, :, 0] for i in range(2000)])

    error = rounds.mean(axis=0) - (pull.sum(axis=0) - pull.sum(axis=1))
    assert (np.abs(error) < 4 * rounds.std(axis=0) / np.sqrt(len(rounds))).all()


def test_sampled_pairs_change_with_the_round_and_the_seed_only():
    objective, meta, margin = problem(SAMPLED_PAIRS, weighted=False)
    reseeded = type(objective)(replace(objective.params, seed=-1))
    first = pairs_at(objective, margin, meta, 0)

    assert (pairs_at(objective, margin, meta, 1) != first).mean() > 0.5
    assert (pairs_at(reseeded, margin, meta, 0) != first).mean() > 0.5
    assert_array_equal(pairs_at(objective, margin, meta, 0), first)
