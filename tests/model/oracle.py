"""Models that the XGBoost wheel trained, one of each kind, with rows to try them on."""

import functools
import warnings
from typing import NamedTuple

import numpy as np
import xgboost as xgb

from glassboost.data.blocks import DenseBlock, SparseBlock
from glassboost.model import files
from glassboost.model.predict import add_margin

TYPES = ["q", "float", "int", "i", "c", "c"]
VECTOR = {"multi_strategy": "multi_output_tree"}
KINDS = {
    "plain": {},
    "categorical": {},
    "classes": {"objective": "multi:softprob", "num_class": 3},
    "forest": {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2},
    "targets": {},
    "vector": VECTOR,
    "deep": {"max_depth": 0, "max_leaves": 150, "grow_policy": "lossguide"},
    "deep_categorical": {"max_depth": 14},
    "pruned": {"tree_method": "exact", "gamma": 12, "max_depth": 5},
    "approx": {"tree_method": "approx"},
    "dart": {"booster": "dart", "rate_drop": 0.5},
    "stumps": {"gamma": 1e9},
}
SCALAR_KINDS = [kind for kind in KINDS if kind != "vector"]


class Case(NamedTuple):
    booster: xgb.Booster
    model: object
    X: np.ndarray

    def predict(self, booster=None, **options):
        booster = booster or self.booster
        matrix = xgb.DMatrix(self.X, feature_types=self.booster.feature_types, nthread=1)
        strict = "pred_leaf" not in options  # XGBoost cannot shape the leaves of vector trees.
        return booster.predict(matrix, strict_shape=strict, validate_features=False, **options)


def table(n_rows, seed):
    rng = np.random.default_rng(seed)
    whole = rng.integers(0, [7, 2, 3, 20], (n_rows, 4))
    X = np.c_[rng.standard_normal((n_rows, 2)), whole].astype(np.float32)
    y = X[:, 0] * X[:, 1] + X[:, 2] / 2 + X[:, 3] + (X[:, 4] == 1) + np.sin(X[:, 5] ** 2)
    X[rng.random(X.shape) < 0.15] = np.nan
    return X, y + rng.standard_normal(n_rows) / 2


@functools.cache
def case(kind):
    X, y = table(600, seed=0)
    params = {"max_depth": 4, "nthread": 1, "base_score": 0.0} | KINDS[kind]
    if "num_class" in params:
        y = np.digitize(y, [1.5, 3])
    elif kind in ("targets", "vector"):
        y = np.c_[y, -y, y**2, np.sin(y), y > 2]
    types = TYPES if "categorical" in kind else None
    booster = xgb.train(params, xgb.DMatrix(X, y, feature_types=types, nthread=1), 4)
    X = table(300, seed=1)[0]
    X[:6, 5] = [-1, -0.5, 2.5, 20, 999, 1e30]  # No category has these codes.
    X[6:60] = table(600, seed=0)[0][:54]  # Some of these values equal a threshold.
    return Case(booster, files.loads(booster.save_raw("ubj")), X)


def load_in_xgboost(data):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return xgb.Booster({"nthread": 1}, model_file=bytearray(data))


def sparse(X, n_columns=None):
    rows, columns = np.nonzero(~np.isnan(X))
    indptr = np.searchsorted(rows, np.arange(len(X) + 1))
    return SparseBlock(indptr, columns.astype(np.int32), X[rows, columns], n_columns or X.shape[1])


def all_trees(model):
    return range(len(model.trees))


def leaf_sum(model, rows, tree_range=None, n_threads=1):
    block = DenseBlock(rows) if isinstance(rows, np.ndarray) else rows
    margin = np.zeros((block.n_rows, model.n_outputs), np.float32)
    trees = all_trees(model) if tree_range is None else tree_range
    add_margin(model, block, margin, trees, n_threads)
    return margin
