"""Clicks that favour the rows that were shown first."""

import numpy as np

import glassboost as gb

UNBIASED = {"objective": "rank:ndcg", "lambdarank_unbiased": True, "max_depth": 3}
SIZE = 12


def clicks(n_queries=200, queries=slice(None), library=gb):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_queries, SIZE, 3)).round(1)
    is_seen = rng.random((n_queries, SIZE)) < 1 / np.arange(1, SIZE + 1) ** 0.7
    y = is_seen & (X[:, :, 0] + rng.standard_normal(is_seen.shape) > 0)
    X, y = X[queries], y[queries]
    return library.DMatrix(X.reshape(-1, 3), y.ravel(), qid=np.arange(len(y)).repeat(SIZE))
