"""Small runs that between them reach every kind of event."""

import numpy as np
import pandas as pd
import scipy.sparse

import glassboost as gb

SAMPLING = {"subsample": 0.7, "colsample_bytree": 0.8, "colsample_bynode": 0.8, "seed": 3}


def frame(n_rows=300, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.normal(40, 10, n_rows),
            "hours": np.where(rng.random(n_rows) < 0.2, np.nan, rng.integers(0, 60, n_rows)),
            "città": pd.Categorical(rng.choice(["Roma", "東京", "7", "a,b", "Oslo"], n_rows)),
            "floor": pd.Categorical(rng.choice([3, 10, 25], n_rows)),
        }
    )
    score = (X["age"] - 40) / 10 + X["città"].isin(["東京", "7"]) * 2.0 - (X["floor"] == 10) * 1.5
    return X, score.to_numpy() + rng.normal(0, 0.5, n_rows)


def matrix(X, y, **info):
    return gb.DMatrix(X, y, enable_categorical=True, **info)


def case(name, seed=0):
    """Return parameters and a matrix."""
    X, y = frame(seed=seed)
    params = {"max_depth": 3, "nthread": 1}
    match name:
        case "binary":
            weight = np.linspace(0.5, 2, len(y))
            info = {"weight": weight, "base_margin": np.sin(weight)}
            return params | SAMPLING | {"objective": "binary:logistic"}, matrix(X, y > 0, **info)
        case "multiclass":
            params |= SAMPLING | {"objective": "multi:softmax", "num_class": 3}
            return params | {"num_parallel_tree": 2}, matrix(X, np.digitize(y, [0, 1]))
        case "vector":
            params |= {"multi_strategy": "multi_output_tree", "grow_policy": "lossguide"}
            return params | {"max_leaves": 5}, matrix(X[["age", "hours"]], np.column_stack([y, -y]))
        case "sparse":
            cells = scipy.sparse.random_array((len(y), 12), density=0.3, rng=seed, format="csr")
            return params | {"objective": "reg:absoluteerror"}, matrix(cells, y + cells.sum(axis=1))
        case "ranking":
            info = {"group": [100, 1, 199], "weight": [1, 2, 3]}
            return params | {"objective": "rank:ndcg"}, matrix(X, np.digitize(y, [0, 1]), **info)
        case "survival":
            upper = np.where(y > 1, np.inf, np.exp(y))
            bounds = {"label_lower_bound": np.exp(y), "label_upper_bound": upper}
            return params | {"objective": "survival:aft"}, matrix(X, None, **bounds)
    raise KeyError(name)


CASES = ["binary", "multiclass", "vector", "sparse", "ranking", "survival"]


def record(path, params, dtrain, n_rounds=3, evals=(), callbacks=(), level="summary", **more):
    callbacks = [gb.Recorder(path, level), *callbacks]
    gb.train(params, dtrain, n_rounds, evals=evals, callbacks=callbacks, verbose_eval=False, **more)
    return gb.open_trace(path)


def get(trace, event):
    return trace.get(
        event.keyword, event.iteration, event.tree or 0, event.node or 0, event.dataset
    )


def assert_same_bits(found, expected, what=""):
    assert (type(found), found.dtype, found.shape) == (
        type(expected),
        expected.dtype,
        expected.shape,
    ), what
    if scipy.sparse.issparse(expected):
        for part in ("indptr", "indices", "data"):
            assert np.array_equal(getattr(found, part), getattr(expected, part)), what
    elif expected.dtype.names:
        for name in expected.dtype.names:
            assert_same_bits(found[name], expected[name], (what, name))
    elif expected.dtype.kind in "OU":
        assert found.tolist() == expected.tolist(), what
    else:
        assert found.tobytes() == expected.tobytes(), what
