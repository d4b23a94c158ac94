"""Milliseconds to fit an estimator on the tables that most people have."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import xgboost as xgb

import glassboost as gb
from benchmarks.libraries import ETA
from benchmarks.measure import THREADS, in_turns, print_header, print_row
from benchmarks.workloads import dense_table, flights_frame, ranking_table, small_frame

TURNS = 5


@dataclass(frozen=True)
class Fit:
    """kind : what follows XGB or LGBM in the estimator's name"""

    X: object
    y: np.ndarray
    kind: str = "Classifier"
    rounds: int = 300
    depth: int = 6
    threads: int = THREADS
    share: float = 1.0  # Of the rows, and of the columns.
    is_traced: bool = False
    arguments: dict = field(default_factory=dict)


def fit_xgboost_api(library, fit, callbacks=None):
    return getattr(library, f"XGB{fit.kind}")(
        n_estimators=fit.rounds,
        max_depth=fit.depth,
        learning_rate=ETA,
        n_jobs=fit.threads,
        subsample=fit.share,
        colsample_bytree=fit.share,
        eval_metric="auc" if "eval_set" in fit.arguments else None,
        enable_categorical=True,
        callbacks=callbacks,
    ).fit(fit.X, fit.y, verbose=False, **fit.arguments)


def fit_ours(fit):
    if not fit.is_traced:
        return fit_xgboost_api(gb, fit)
    with tempfile.TemporaryDirectory() as folder:
        return fit_xgboost_api(gb, fit, [gb.Recorder(Path(folder, "trace"))])


def fit_lightgbm(fit):
    scored = dict(zip(("eval_X", "eval_y"), *fit.arguments.get("eval_set", [()]), strict=False))
    return getattr(lightgbm, f"LGBM{fit.kind}")(
        n_estimators=fit.rounds,
        max_depth=fit.depth,
        num_leaves=2**fit.depth,
        learning_rate=ETA,
        n_jobs=fit.threads,
        subsample=fit.share,
        subsample_freq=int(fit.share < 1),
        colsample_bytree=fit.share,
        min_child_samples=1,
        min_child_weight=1,
        reg_lambda=1,
        metric="auc" if scored else None,
        verbosity=-1,
    ).fit(fit.X, fit.y, **scored)


def tuning_fit():
    (X, y), held_out = small_frame(4500), small_frame(1500, first_row=4500)
    return Fit(X, y, depth=4, share=0.8, arguments={"eval_set": [held_out]})


def ranking_fit():
    X, y, qid = ranking_table(20_000, query_rows=50)
    return Fit(X, y, "Ranker", rounds=50, arguments={"qid": qid})


FITS = {
    "tiny-shallow": lambda: Fit(*dense_table(1000, 20), depth=3, threads=1),
    "tiny": lambda: Fit(*dense_table(1000, 20), threads=1),
    "small": lambda: Fit(*small_frame(4500)),
    "tuning": tuning_fit,
    "tuning-traced": lambda: replace(tuning_fit(), is_traced=True),
    "medium": lambda: Fit(*flights_frame(50_000), "Regressor"),
    "medium-deep": lambda: Fit(*flights_frame(50_000), "Regressor", rounds=50, depth=12),
    "ranking": ranking_fit,
}


def main(*names):
    print_header("Milliseconds", "glassboost", "XGBoost", "LightGBM", "Faster peer / ours")
    others = {"json": save_and_load, "ubj": save_and_load, "side-by-side": side_by_side}
    for name in names or [*FITS, *others]:
        if name in FITS:
            compare(name, FITS[name]())
        else:
            others[name](name)


def compare(name, fit):
    jobs = {"ours": partial(fit_ours, fit), "XGBoost": partial(fit_xgboost_api, xgb, fit)}
    if fit.kind != "Ranker":  # LightGBM's ranking objective is another one.
        jobs["LightGBM"] = partial(fit_lightgbm, fit)
    print_times(name, jobs)


def print_times(name, jobs):
    jobs["ours"]()  # Compiling is measured apart.
    ours, *peers = in_turns(jobs, TURNS)[0].values()
    cells = [1000 * seconds for seconds in peers] + [""] * (2 - len(peers))
    print_row(name, 1000 * ours, *cells, min(peers) / ours)


def save_and_load(extension):
    raw = fit_ours(FITS["small"]()).get_booster().save_raw()
    with tempfile.TemporaryDirectory() as folder:

        def load_and_save(library):
            library.Booster(model_file=source).save_model(Path(folder, f"saved.{extension}"))

        xgb.Booster(model_file=raw).save_model(source := Path(folder, f"source.{extension}"))
        print_times(
            extension, {"ours": partial(load_and_save, gb), "XGBoost": partial(load_and_save, xgb)}
        )


def side_by_side(name):
    """Two one-thread fits in two Python threads. The peer is the same two, one after the other."""
    fits = [Fit(*dense_table(5000, 20), threads=1)] * 2
    with ThreadPoolExecutor(2) as pool:
        jobs = {"together": pool.map, "in turn": map}
        fit_ours(fits[0])
        seconds, _ = in_turns(
            {key: lambda run=run: list(run(fit_ours, fits)) for key, run in jobs.items()}, TURNS
        )
    print_row(name, 1000 * seconds["together"], "", "", seconds["in turn"] / seconds["together"])
