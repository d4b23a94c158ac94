"""Seconds to bin and train on each shape of data, and to predict."""

import dataclasses
from functools import partial

import xgboost as xgb

import glassboost as gb
from benchmarks.libraries import TRAINERS, xgboost_params
from benchmarks.measure import THREADS, in_turns, print_header, print_row
from benchmarks.workloads import WORKS

XGBOOSTS = ("XGBoost", "XGBoost, quantile matrix")


def main(*names):
    print_header(
        "Work", "glassboost", "XGBoost", "LightGBM", "Faster peer / ours", "Loss / XGBoost's",
        "Ours on 1 thread",
    )  # fmt: skip
    for name in names or [*WORKS, "predict"]:
        if name == "predict":
            predict()
        else:
            train(name)


def train(name):
    work = WORKS[name]()
    jobs = {k: partial(TRAINERS[k], work) for k in ("glassboost", *XGBOOSTS, "LightGBM")}
    jobs["one thread"] = partial(TRAINERS["glassboost"], work, 1)
    TRAINERS["glassboost"](dataclasses.replace(work, rounds=2))  # Compiling is measured apart.
    seconds, predictors = in_turns(jobs)
    ours, xgboost = seconds["glassboost"], min(seconds[k] for k in XGBOOSTS)
    losses = [work.loss(predictors[k](work.X)) for k in ("glassboost", "XGBoost")]
    print_row(
        name, ours, xgboost, seconds["LightGBM"], min(xgboost, seconds["LightGBM"]) / ours,
        f"{losses[0] / losses[1]:.4f}", seconds["one thread"],
    )  # fmt: skip


def predict():
    work = WORKS["dense"]()
    ours = gb.train(xgboost_params(work), gb.DMatrix(work.X, work.y), work.rounds)
    theirs = xgb.Booster({"nthread": THREADS}, model_file=ours.save_raw())
    ours.inplace_predict(work.X[:100])
    boosters = {"ours": ours, "theirs": theirs}
    seconds, _ = in_turns({k: partial(b.inplace_predict, work.X) for k, b in boosters.items()}, 5)
    ratio = seconds["theirs"] / seconds["ours"]
    print_row("predict", seconds["ours"], seconds["theirs"], "", ratio, "", "")
