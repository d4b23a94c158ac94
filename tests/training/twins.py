"""One task in both libraries, on the same cuts, so that both grow the same trees."""

import numpy as np
import xgboost as xgb

import glassboost as gb

TASKS = {
    "regression": {},
    "binary": {"objective": "binary:logistic"},
    "softprob": {"objective": "multi:softprob", "num_class": 3},
    "softmax-forest": {"objective": "multi:softmax", "num_class": 3, "num_parallel_tree": 2},
    "two-targets": {},
}


def coarse_data(task="regression", n_rows=300, seed=0):
    """Columns of few distinct values, for which both libraries choose the same cuts."""
    rng = np.random.default_rng(seed)
    X = rng.integers(-20, 20, (n_rows, 4)).astype(np.float32) / 8
    score = X[:, 0] - X[:, 1] * X[:, 2] + rng.standard_normal(n_rows)
    if task == "two-targets":
        return X, np.column_stack([score, X[:, 3] - score])
    edges = {"regression": None, "binary": [0]}.get(task, [-1, 1])
    return X, score if edges is None else np.digitize(score, edges)


def params_of(task="regression", **more):
    return {"max_depth": 3, "nthread": 1, **TASKS[task], **more}


def in_both(program):
    """Return what `program(library)` gives with ours, then with XGBoost."""
    return program(gb), program(xgb)


def assert_same_history(ours, theirs):
    assert [(name, list(log)) for name, log in ours.items()] == [
        (name, list(log)) for name, log in theirs.items()
    ]
    for name, log in theirs.items():
        for metric, scores in log.items():
            # XGBoost rounds a custom metric to six decimals.
            np.testing.assert_allclose(ours[name][metric], scores, rtol=1e-5, atol=1e-6)
