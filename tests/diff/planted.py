"""One small training problem, and the means to record it with any part changed."""

import numpy as np
import pandas as pd

import glassboost as gb

N_ROWS = 400
PARAMS = {"max_depth": 3, "nthread": 1}


def problem():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": rng.normal(40, 10, N_ROWS).round(2),
            "hours": np.where(rng.random(N_ROWS) < 0.1, np.nan, rng.integers(0, 9, N_ROWS)),
            "city": pd.Categorical(rng.choice(["Bern", "Kyiv", "Lima", "Oslo", "Pune"], N_ROWS)),
            "tenure": rng.integers(0, 4, N_ROWS).astype(float),
            "noise": rng.normal(size=N_ROWS),
        }
    )
    y = (X["age"] - 40) / 5 + 2 * X["city"].isin(["Kyiv", "Pune"]) + X["hours"].fillna(9) / 3
    return X, (y - X["tenure"] / 2 + rng.normal(0, 0.5, N_ROWS)).to_numpy()


X, Y = problem()


def record(path, X=X, y=Y, info=None, rounds=4, level="summary", train=None, **params):
    """`info` goes to the matrix, `train` to `gb.train`, and the rest are parameters."""
    data = gb.DMatrix(X, y, enable_categorical=True, **(info or {}))
    train = dict(train or {})
    callbacks = [gb.Recorder(path, level), *train.pop("callbacks", [])]
    train.setdefault("evals", [(data, "train")])
    gb.train(PARAMS | params, data, rounds, verbose_eval=False, callbacks=callbacks, **train)
    return gb.open_trace(path)


def with_cell(row, column, value):
    changed = X.copy()
    changed.loc[row, column] = value
    return changed


def with_item(array, index, value):
    changed = np.array(array, float)
    changed[index] = value
    return changed
