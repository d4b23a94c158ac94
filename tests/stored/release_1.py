"""The data behind `fixtures/`, and the program that wrote them with the first release.

The files stand for what users have stored, so they are never written again.
"""

import contextlib
import json
import os
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

import glassboost as gb

FIXTURES = Path(__file__).parent / "fixtures"
N_ROWS = 240
SMALL = {"max_depth": 3, "max_bin": 8}
SAMPLED = SMALL | {"subsample": 0.8, "colsample_bynode": 0.8, "seed": 5}


def table(first_row=0):
    """`spend` is mostly 0, and it tells much that `gap` is missing. No random stream is used."""
    row = np.arange(first_row, first_row + N_ROWS)
    X = pd.DataFrame(
        {
            "spend": np.where(row * 7 % 10 < 8, 0, row * 37 % 101 / 8),
            "gap": np.where(row * 5 % 7 < 2, np.nan, row * 53 % 89 / 4),
            "town": pd.Categorical(np.array(["Roma", "東京", "Oslo", "a,b", "Bern"])[row // 3 % 5]),
            "month": pd.Categorical((1 + row // 7 % 6).astype(np.int32)),
        }
    )
    y = X["spend"] + 6 * X["gap"].isna() + 2 * (X["town"] == "東京") + (X["month"] == 3)
    return X, y.to_numpy() + row * 29 % 13 / 16


def matrix(name, first_row=0):
    X, y = table(first_row)
    if name == "sparse":
        cells = scipy.sparse.csr_matrix(X[["spend", "gap"]].fillna(0))
        return gb.DMatrix(cells, np.digitize(y, [2, 7]), group=[100, 1, 139], weight=[1, 2, 3])
    if name == "tiny":
        return gb.DMatrix(X, y * 2.0**-14, enable_categorical=True)
    weight = 1 + np.arange(N_ROWS) % 3
    return gb.DMatrix(X, y, weight=weight, base_margin=weight / 4, enable_categorical=True)


# The matrix of the same name, the parameters and the level of each trace.
RUNS = {
    "frame": (SAMPLED, "full"),
    "tiny": (SMALL, "summary"),
    "sparse": (SMALL | {"objective": "rank:ndcg"}, "summary"),
}
STORED_ARRAYS = ("gradient", "histogram", "split_candidates", "position")


def estimators():
    """Yield each fitted estimator, with a name."""
    (X, y), (held_out, their_y) = table(), table(1000)
    common = SMALL | {"n_estimators": 3, "enable_categorical": True}
    stopping = gb.callback.EarlyStopping(rounds=2)
    regressor = gb.XGBRegressor(**common, callbacks=[stopping])
    yield "regressor", regressor.fit(X, y, eval_set=[(held_out, their_y)], verbose=False)
    yield "classifier", gb.XGBClassifier(**common).fit(X, np.array(["a", "b", "c"])[grades(y)])
    yield "ranker", gb.XGBRanker(**common).fit(X, grades(y), qid=np.arange(N_ROWS) // 30)
    yield "forest", gb.XGBRFClassifier(**common).fit(X, y > 2)


def grades(y):
    return np.digitize(y, [2, 7])


def spreadsheet(first_row=0):
    """A table whose meaning the command line has to remember: units, dates and class names."""
    X, y = table(first_row)
    day = pd.Timestamp("2021-01-01") + pd.to_timedelta(np.arange(N_ROWS) * 11 % 300, "D")
    X = X.assign(spend=X["spend"].map("${:.2f}".format), day=day.strftime("%d/%m/%Y"))
    return X.assign(kind=np.where((y > 2) ^ (day.month > 8), "big", "small")).to_csv(index=False)


def watched_estimator():
    """An estimator's pickle holds its callbacks, and with them the names of their modules."""
    callbacks = [
        gb.Recorder("watched", overwrite=True),
        gb.Observer(id, "metric"),
        gb.TextObserver("watched.log"),
        gb.Breakpoint(callable, id),
        gb.callback.TrainingCheckPoint("checkpoints"),
        gb.callback.LearningRateScheduler([0.3, 0.2]),
    ]
    return gb.XGBRegressor(n_estimators=2, enable_categorical=True, callbacks=callbacks, **SMALL)


def write_watched(folder):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        estimator = watched_estimator().fit(*table())
    Path(folder, "watched.pkl").write_bytes(pickle.dumps(estimator))


def write_pickled_matrices(folder):
    Path(folder, "matrices.pkl").write_bytes(pickle.dumps({name: matrix(name) for name in RUNS}))


def huge_label_matrix():
    X, y = table()
    return gb.DMatrix(X, np.where(np.arange(N_ROWS) == 7, 1e15, y), enable_categorical=True)


def write_huge_label(folder):
    """Sampling by gradient takes a second fixed-point scale, which the first rules never refine."""
    params = SMALL | {"base_score": 0, "subsample": 0.5, "sampling_method": "gradient_based"}
    recorder = gb.Recorder(Path(folder, "trace-huge-label"))
    gb.train(params, huge_label_matrix(), 2, callbacks=[recorder])


def write(folder):
    from glassboost.cli import main

    write_watched(folder)
    write_huge_label(folder)
    write_pickled_matrices(folder)
    os.chdir(folder)
    expected, held_out = {}, table(1000)[0]
    for name, (params, level) in RUNS.items():
        chosen = (STORED_ARRAYS, [1]) if level == "full" else ()
        booster = gb.train(
            params,
            matrix(name),
            3,
            evals=[(matrix(name, 1000), "valid")],
            callbacks=[gb.Recorder(f"trace-{name}", level, *chosen)],
            verbose_eval=False,
        )
        expected[name] = booster.predict(matrix(name, 1000)).tolist()
        matrix(name).save_binary(f"{name}.matrix")
        if name == "frame":
            booster.set_attr(note="mine")
            Path("booster.pkl").write_bytes(pickle.dumps(booster))
            booster.save_model("booster.ubj")
            gb.replay(booster, matrix(name), "trace-replay")
    for name, estimator in estimators():
        Path(f"{name}.pkl").write_bytes(pickle.dumps(estimator))
        expected[name] = estimator.predict(held_out, output_margin=True).tolist()
        if name == "classifier":
            estimator.save_model("classifier.json")
            expected["classes"] = estimator.predict(held_out).tolist()
    Path("rows.csv").write_text(spreadsheet(), encoding="utf-8")
    Path("new.csv").write_text(spreadsheet(1000), encoding="utf-8")
    for line in (
        "train rows.csv --label kind --out trace-command --rounds 3 --param max_bin=8",
        "predict trace-command new.csv --out predictions.csv",
    ):
        try:
            main(line.split())
        except SystemExit as ending:
            assert not ending.code
    Path("rows.csv").unlink()
    Path("new.csv").unlink()
    Path("predictions.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    write(sys.argv[1])
