"""An objective with a reduced gradient, and a table of four targets for it."""

import numpy as np

import glassboost as gb
from glassboost.objective import TreeObjective
from tests.watching import CATEGORICAL, mixed_table


class Reducing(TreeObjective):
    """Squared error. Round i searches on the first `widths[i]` columns, or on all if that is 0."""

    def __init__(self, *widths):
        self.widths = widths

    def __call__(self, iteration, y_pred, dtrain):
        return y_pred - dtrain.get_label().reshape(y_pred.shape), np.ones_like(y_pred)

    def split_grad(self, iteration, grad, hess):
        width = self.widths[iteration % len(self.widths)]
        return (grad[:, :width].copy(), hess[:, :width].copy()) if width else None


def table(n_rows=600, seed=0):
    X, score = mixed_table(n_rows, seed)
    return X, np.column_stack([score, X[:, 0] - X[:, 1], 2 * score + X[:, 1], X[:, 0] ** 2])


def matrix(n_rows=600, rows=slice(None), seed=0):
    return gb.DMatrix(*(part[rows] for part in table(n_rows, seed)), **CATEGORICAL)
