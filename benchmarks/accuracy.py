"""Test loss beside XGBoost's, each with its own cuts and sampling, over five seeds."""

import json
import warnings

import numpy as np
import xgboost as xgb

import glassboost as gb
from benchmarks.awkward_tables import TABLES, awkward_set
from benchmarks.measure import print_header, print_row
from tests.datasets import real_set, shared_path

PARAMS = {"eta": 0.1, "subsample": 0.8, "colsample_bytree": 0.8, "nthread": 1}
ROUNDS, SEEDS = 60, range(5)


def part(library, X, y, extra, rows):
    sliced = {k: v[rows] if isinstance(v, np.ndarray) else v for k, v in extra.items()}
    return library.DMatrix(X[rows], y[rows], **sliced)


def held_out_loss(library, name, seed):
    X, y, params, extra = awkward_set(name, seed) if name in TABLES else real_set(name)
    units = extra.get("qid", np.arange(len(y)))  # A query stays on one side.
    is_test = np.random.default_rng(seed).random(units.max() + 1)[units] < 0.25
    train, test = (part(library, X, y, extra, rows) for rows in (~is_test, is_test))
    log = {}
    library.train(
        {**PARAMS, **params, "seed": seed}, train, ROUNDS,
        evals=[(test, "test")], evals_result=log, verbose_eval=False,
    )  # fmt: skip
    ((metric, values),) = log["test"].items()
    return metric, 1 - values[-1] if metric.startswith("ndcg") else values[-1]


def main():
    warnings.simplefilter("ignore", gb.GlassboostWarning)
    print_header("Set", "Metric", "glassboost", "XGBoost", "Ratio")
    ratios = []
    for name in [*json.loads(shared_path("data", "manifest.json").read_text()), *TABLES]:
        runs = [[held_out_loss(library, name, seed) for seed in SEEDS] for library in (gb, xgb)]
        ours, theirs = (np.mean([loss for _, loss in losses]) for losses in runs)
        ratios.append(ours / theirs)
        metric = runs[0][0][0].replace("ndcg", "1 - ndcg")
        print_row(name, metric, f"{ours:.5g}", f"{theirs:.5g}", f"{ratios[-1]:.4f}")
    print_row("mean", "", "", "", f"{np.mean(ratios):.4f}")
