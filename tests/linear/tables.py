"""Small tables for the tests of gblinear."""

import json

import numpy as np
from scipy import sparse

LINEAR = {"booster": "gblinear"}
DESCENT = LINEAR | {"updater": "coord_descent"}
CLASSES = {"objective": "multi:softprob", "num_class": 3}


def table(n_rows=500, n_features=6, params=(), seed=0):
    """Correlated features of unlike scales, with zeros and gaps, and labels for `params`."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features)) + 0.5 * rng.standard_normal((n_rows, 1))
    X[rng.random(X.shape) < 0.2] = 0
    y = X @ np.resize([2, -1, 0.5, 0], n_features) + 0.5 * rng.standard_normal(n_rows) + 1
    X *= np.resize([1, 10, 0.1], n_features)
    X[rng.random(X.shape) < 0.05] = np.nan
    objective = dict(params).get("objective", "")
    if objective.startswith("multi"):
        y = np.digitize(y, [-1, 1])
    elif objective.startswith("binary"):
        y = y > 0
    elif objective in ("count:poisson", "reg:tweedie", "reg:gamma"):
        y = np.exp(y / 3).round() + 1
    return X.astype(np.float32), y.astype(np.float32)


def as_sparse(X):
    return sparse.csr_matrix(np.nan_to_num(X))


def weights_of(booster):
    """Either library's (features + 1, outputs)."""
    stored = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["weights"]
    return np.array(stored, np.float32).reshape(booster.num_features() + 1, -1)
