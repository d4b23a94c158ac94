"""Small tables, and the models that real XGBoost trains on them."""

import numpy as np
import xgboost as xgb

import glassboost as gb

BASE = {"max_depth": 3, "seed": 7, "nthread": 1, "base_score": 0.5, "tree_method": "hist"}
LOGISTIC = {"objective": "binary:logistic"}
CLASSES = {"objective": "multi:softprob", "num_class": 3}
# Its draws cannot be recovered, unless the replay is told it.
RARE_SEED = {"seed": 4711}
DART = {"booster": "dart", "rate_drop": 0.3}


def table(params=(), coarse=False, holes=0.0, n_rows=800):
    """In a coarse table every method has every threshold. The label suits the objective."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 6)).astype(np.float32)
    X = np.clip(np.round(X * 4) / 4, -1.5, 1.5) if coarse else X
    y = (
        2 * X[:, 0]
        + X[:, 1] * X[:, 2]
        + np.sin(2 * X[:, 3])
        + X[:, 4] / 2
        + rng.normal(size=n_rows)
    )
    X[rng.random(X.shape) < holes] = np.nan
    kind = dict(params).get("objective", "reg").split(":")[0]
    return X, {"binary": y > 0.5, "multi": np.digitize(y, [0, 2])}.get(kind, y).astype(np.float32)


def trained(params, X, y, rounds=6, **extra):
    """Return the bytes of XGBoost's model, and our matrix of the same rows."""
    booster = xgb.train(BASE | params, xgb.DMatrix(X, y, **extra), rounds)
    return bytes(booster.save_raw("json")), gb.DMatrix(X, y, **extra)


def is_verified(trace):
    counts = trace.manifest["details"]["replay"]["agreement"].values()
    return all(count["agree"] == count["checked"] > 0 for count in counts)
