"""Milliseconds to train each learner but `hist`, and the training loss, beside XGBoost's."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import xgboost as xgb
import xgboost.objective

import glassboost as gb
from benchmarks.libraries import ETA
from benchmarks.measure import THREADS, in_turns, print_header, print_row
from benchmarks.workloads import dense_table, sparse_table
from tests.datasets import real_set


@dataclass(frozen=True)
class Work:
    """start : the parameters of a model to go on from, whose training is not timed
    reduces : whether to find the splits on the mean of the outputs' gradients
    """

    X: object
    y: np.ndarray
    params: dict
    rounds: int = 100
    start: dict | None = None
    qid: np.ndarray | None = None
    reduces: bool = False


def numeric_work(name, params, rounds):
    """A real table, with its categories as indicator columns."""
    X, y, own, _ = real_set(name)
    return Work(pd.get_dummies(X).to_numpy(np.float32), y, own | params, rounds)


def clicks_work():
    X, y = dense_table(50_000, 20)
    position = np.arange(len(y)) % 20
    is_seen = np.random.default_rng(0).random(len(y)) < (position + 1) ** -0.7
    params = {"objective": "rank:ndcg", "lambdarank_unbiased": True}
    return Work(X, y * is_seen, params, rounds=50, qid=np.arange(len(y)) // 20)


def reduced_work():
    X, _ = dense_table(20_000, 20)
    y = np.sin(X @ np.random.default_rng(0).standard_normal((20, 16)) / 5)
    params = {"objective": "reg:squarederror", "multi_strategy": "multi_output_tree"}
    return Work(X, y, params, rounds=50, reduces=True)


class SplitOnMean(gb.objective.TreeObjective, xgb.objective.TreeObjective):
    def __call__(self, iteration, margin, data):
        return margin - data.get_label(), np.ones_like(margin)

    def split_grad(self, iteration, grad, hess):
        return grad.mean(axis=1), hess.mean(axis=1)


EXACT = {"tree_method": "exact"}
APPROX = {"tree_method": "approx"}
_UPDATE = {"process_type": "update", "gamma": 5}
WORKS = {
    "exact-small": lambda: Work(*dense_table(2000, 20), EXACT),
    "exact-large": lambda: Work(*dense_table(200_000), EXACT, rounds=10),
    "exact-sparse": lambda: Work(*sparse_table(50_000, 5000, skewed=True), EXACT, rounds=20),
    "exact-adult": lambda: numeric_work("adult", EXACT, rounds=50),
    "exact-letter": lambda: numeric_work("letter", EXACT, rounds=5),
    "approx-small": lambda: Work(*dense_table(2000, 20), APPROX),
    "approx-large": lambda: Work(*dense_table(200_000), APPROX, rounds=20),
    "approx-sparse": lambda: Work(*sparse_table(50_000, 5000, skewed=True), APPROX, rounds=20),
    "approx-adult": lambda: numeric_work("adult", APPROX, rounds=50),
    "refresh": lambda: Work(*dense_table(50_000, 20), _UPDATE | {"updater": "refresh"}, start={}),
    "prune": lambda: Work(*dense_table(50_000, 20), _UPDATE | {"updater": "prune"}, start={}),
    "dart": lambda: Work(*dense_table(5000, 20), {"booster": "dart", "rate_drop": 0.1}),
    "unbiased-ranking": clicks_work,
    "reduced-gradient": reduced_work,
    "gblinear": lambda: Work(*dense_table(100_000), {"booster": "gblinear"}),
    "gblinear-sparse": lambda: Work(*sparse_table(50_000, 20_000, True), {"booster": "gblinear"}),
}


def train(library, work, params, start=None):
    """The time includes making the matrix."""
    data = library.DMatrix(work.X, work.y, qid=work.qid, enable_categorical=True, nthread=THREADS)
    params = {"objective": "binary:logistic", "eta": ETA, "nthread": THREADS} | params
    objective = SplitOnMean() if work.reduces else None
    return library.train(params, data, work.rounds, obj=objective, xgb_model=start), data


def main(*names):
    print_header("Milliseconds", "glassboost", "XGBoost", "XGBoost / ours", "Loss over XGBoost's")
    for name in names or WORKS:
        work, jobs = WORKS[name](), {}
        for library in (gb, xgb):
            start = None if work.start is None else train(library, work, work.start)[0]
            jobs[library] = partial(train, library, work, work.params, start)
        jobs[gb]()  # Compiling is measured apart.
        seconds, results = in_turns(jobs)
        ours, theirs = (float(model.eval(data).split(":")[-1]) for model, data in results.values())
        times = (1000 * each for each in seconds.values())
        print_row(name, *times, seconds[xgb] / seconds[gb], f"{ours / theirs:.4f}")
