"""Seconds to replay a sampled model, beside the seconds that its own library took to train it."""

import itertools
import tempfile
from functools import partial
from pathlib import Path

import catboost
import lightgbm
import xgboost as xgb
from sklearn import ensemble
from threadpoolctl import threadpool_limits

import glassboost as gb
from benchmarks.libraries import ETA
from benchmarks.measure import THREADS, in_turns, print_header, print_row
from tests.datasets import real_set

ROUNDS = {"adult": 100, "higgs": 100, "letter": 20, "flights": 50}
SHARED = {"learning_rate": ETA, "random_state": 0}
SAMPLED = SHARED | {"subsample": 0.8, "colsample_bytree": 0.8, "n_jobs": THREADS}


def of_xgboost(kind, rounds, X):
    return getattr(xgb, f"XGB{kind}")(n_estimators=rounds, enable_categorical=True, **SAMPLED)


def of_lightgbm(kind, rounds, X):
    make = getattr(lightgbm, f"LGBM{kind}")
    return make(n_estimators=rounds, subsample_freq=1, verbosity=-1, **SAMPLED)


def of_scikit_learn(kind, rounds, X):
    """Above 10,000 rows it holds a tenth of them out. It is not let stop early."""
    make = getattr(ensemble, f"HistGradientBoosting{kind}")
    return make(max_iter=rounds, n_iter_no_change=rounds, **SHARED)


def of_catboost(kind, rounds, X):
    names = list(X.select_dtypes("category"))
    return getattr(catboost, f"CatBoost{kind}")(
        iterations=rounds, cat_features=names, one_hot_max_size=255, thread_count=THREADS,
        verbose=False, allow_writing_files=False, **SHARED,
    )  # fmt: skip


LIBRARIES = {
    "XGBoost": of_xgboost,
    "LightGBM": of_lightgbm,
    "scikit-learn": of_scikit_learn,
    "CatBoost": of_catboost,
}


def compare(name, library, paths):
    X, y, params, _ = real_set(name)
    kind = "Regressor" if params["objective"].startswith("reg:") else "Classifier"
    if library == "CatBoost":  # It refuses a missing category.
        X = X.apply(lambda c: c.cat.codes.astype("category") if c.dtype == "category" else c)
    fit = partial(LIBRARIES[library](kind, ROUNDS[name], X).fit, X, y)
    model = fit()

    def replay():
        return gb.replay(model, (X, y), next(paths))

    replay()  # Compiling is measured apart.
    seconds, results = in_turns({"train": fit, "replay": replay})
    ratio, known = seconds["replay"] / seconds["train"], results["replay"].provenance("gradient")
    print_row(name, library, *seconds.values(), ratio, known)


def main(*names):
    print_header("Table", "Library", "Training", "Replay", "Replay / training", "Gradients")
    with (
        tempfile.TemporaryDirectory() as folder,
        threadpool_limits(THREADS),
        gb.config_context(nthread=THREADS),
    ):
        paths = (Path(folder, str(number)) for number in itertools.count())
        for name, library in itertools.product(names or ROUNDS, LIBRARIES):
            compare(name, library, paths)
