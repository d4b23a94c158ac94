"""Small tables and LightGBM models of them."""

import lightgbm as lgb
import numpy as np
import pandas as pd

QUIET = {"verbose": -1, "num_threads": 1, "force_row_wise": True}
COLOURS = ["red", "green", "blue", "grey", "pink", "teal", "gold", "plum"]


def frame(n_rows=2500, seed=0):
    """Return a frame with every kind of column, and a score that depends on all of them."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3, n_rows)).astype(np.float32)
    colour, grade, flag = (rng.integers(0, count, n_rows) for count in (8, 4, 2))
    x[1, rng.random(n_rows) < 0.15] = np.nan
    x[2, rng.random(n_rows) < 0.4] = 0
    score = x[0] + np.nan_to_num(x[1], nan=1) + np.sign(x[2]) + colour % 3 + grade / 2 - flag
    X = pd.DataFrame(
        {
            "full name": x[0],
            "grade": pd.Categorical.from_codes(grade, ["low", "mid", "high", "top"], ordered=True),
            "gaps": x[1],
            "constant": np.float32(1),
            "colour": pd.Categorical.from_codes(np.where(x[0] > 2, -1, colour), COLOURS),
            "zeros": x[2],
            "flag": pd.Categorical.from_codes(flag, [7, 3]),
        }
    )
    return X, (score + rng.normal(size=n_rows) - 1.5).astype(np.float32)


def as_codes(X):
    codes = {name: X[name].cat.codes for name in X.select_dtypes("category")}
    return X.assign(**codes).to_numpy(np.float32)


def labels(score, objective):
    if objective in ("binary", "lambdarank", "cross_entropy", "cross_entropy_lambda"):
        return (score > 1).astype(int)
    if objective.startswith("multiclass"):
        return np.digitize(score, [-1, 1.5])
    if objective in ("poisson", "tweedie", "gamma"):
        return np.floor(np.exp(score / 2)) + (objective == "gamma")
    return score


def train(X, score, params, n_rounds=6, **fields):
    """Return a Booster and its labels."""
    params = QUIET | {"objective": "regression", "num_leaves": 12} | params
    y = labels(score, params["objective"])
    if params["objective"].startswith("multiclass"):
        params = {"num_class": 3} | params
    if params["objective"] == "lambdarank":
        fields["group"] = [50] * (len(y) // 50)
    return lgb.train(params, lgb.Dataset(X, y, **fields), n_rounds), y
