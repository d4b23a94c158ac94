"""Small models of XGBoost releases that are too new for the tests' Python.

With such a release installed, `python -m tests.replaying.releases` writes its fixture.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost as xgb

FIXTURES = Path(__file__).parent / "fixtures"
N_ROWS, N_ROUNDS, N_PREDICTED = 400, 3, 12
CLASSES = {"objective": "multi:softprob", "num_class": 3}
CROSSED = {"base_score": [1.2, 0.8]}
CASES = {
    "squared": {},
    "absolute": {"objective": "reg:absoluteerror"},
    "quantiles": {"objective": "reg:quantileerror", "quantile_alpha": [0.4, 0.6], **CROSSED},
    "huber": {"objective": "reg:pseudohubererror", "huber_slope": 0.7},
    "poisson": {"objective": "count:poisson"},
    "gamma": {"objective": "reg:gamma"},
    "tweedie": {"objective": "reg:tweedie", "tweedie_variance_power": 1.2},
    "softprob": CLASSES,
    "softmax": CLASSES | {"objective": "multi:softmax"},
    "categories": {"max_cat_to_onehot": 1},
    "vector categories": CLASSES | {"multi_strategy": "multi_output_tree"},
    "light root": {"min_child_weight": 10**6, "base_score": 3.0},
    "dart": CLASSES | {"rate_drop": 0.6, "one_drop": True},
}
OF_NEWEST = {
    "log1p": {"objective": "reg:squaredlog1perror", "base_score": None},
    "single categories": {},
}


def params_of(case):
    # With few bins and a given start, releases differ only in their formulas.
    own = (CASES | OF_NEWEST)[case]
    return (
        {"max_depth": 2, "nthread": 1} | ({} if "num_class" in own else {"base_score": 1.0}) | own
    )


def matrix_of(case, library):
    rows = pd.read_csv(Path(__file__).parents[2] / "examples/upgrade/data.csv", nrows=N_ROWS)
    X = rows[["f0", "f1", "f2"]].round(1)
    y = np.exp((rows.f0 + rows.f1 * rows.f2 + rows.f3) / 3).round(3)
    if "categories" in case:
        towns = np.array(["Bern", "Oslo", "Graz", "Riga", "Rome"])
        X = X.assign(f0=pd.Categorical(towns[np.digitize(rows.f0, [-1, -0.3, 0.3, 1])]))
    if "num_class" in params_of(case):
        y = np.digitize(y, [0.8, 1.3])
    return library.DMatrix(X, y, weight=1 + np.arange(N_ROWS) % 3, enable_categorical=True)


def stored(release, case):
    """Return a model's bytes, and its predictions for the first rows."""
    entry = json.loads((FIXTURES / f"xgboost-{release}.json").read_text())[case]
    return json.dumps(entry["model"]).encode(), np.array(entry["predictions"])


def _entry(case):
    data = matrix_of(case, xgb)
    booster = xgb.train(params_of(case), data, N_ROUNDS)
    predictions = booster.predict(data)[:N_PREDICTED].tolist()
    return {"model": json.loads(booster.save_raw("json")), "predictions": predictions}


if __name__ == "__main__":
    cases = CASES | (OF_NEWEST if xgb.__version__ >= "3.5" else {})
    text = json.dumps({case: _entry(case) for case in cases}, separators=(",", ":"))
    (FIXTURES / f"xgboost-{xgb.__version__}.json").write_text(text + "\n")
