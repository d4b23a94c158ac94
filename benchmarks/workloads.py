"""The shapes of data that we measure on."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Work:
    X: object
    y: np.ndarray
    objective: str
    rounds: int
    max_depth: int = 6
    max_leaves: int = 0
    num_class: int = 0

    def loss(self, predictions):
        p = np.asarray(predictions, np.float64)
        if self.objective == "reg:squarederror":
            return np.sqrt(np.mean((p - self.y) ** 2))
        if self.num_class:
            return -np.mean(np.log(p[np.arange(len(p)), self.y.astype(int)]))
        return -np.mean(np.log(np.where(self.y == 1, p, 1 - p)))


def dense_table(n_rows, n_features=28, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features), dtype=np.float32)
    z = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + np.abs(X[:, 3]) - 0.8
    z = z + X[:, 4:14] @ np.linspace(0.5, 0.05, 10, dtype=np.float32) + (X[:, 14] > 0.5) * X[:, 15]
    return X, (z + 0.5 * rng.logistic(size=n_rows) > 0).astype(np.float32)


def sparse_table(n_rows, n_features, skewed):
    """About 30 entries a row. Skewed, a column's share falls as 1 / rank."""
    rng = np.random.default_rng(0)
    odds = 1 / np.arange(10, n_features + 10) if skewed else np.ones(n_features)
    columns = rng.choice(n_features, 30 * n_rows, p=odds / odds.sum())
    values = rng.random(len(columns), dtype=np.float32) + 0.1
    X = sparse.csr_matrix((values, columns, np.arange(n_rows + 1) * 30), (n_rows, n_features))
    X.sum_duplicates()
    z = X @ rng.standard_normal(n_features)
    return X, (z - np.median(z) + rng.logistic(size=n_rows) > 0).astype(np.float32)


def ranking_table(n_rows, query_rows):
    """Return the features, five grades of relevance, and each row's query."""
    X, y = dense_table(n_rows)
    grades = np.digitize(2 * y + X[:, 4] + 0.5 * X[:, 16], [0, 1.5, 2.5, 3.5])
    return X, grades, np.arange(n_rows) // query_rows


def small_frame(n_rows, first_row=0):
    """13 columns of the adult set. Seven are categorical, and three of those have gaps."""
    work = real_work("adult", 0)
    rows = slice(first_row, first_row + n_rows)
    return work.X.drop(columns="education").iloc[rows], work.y[rows]


def flights_frame(n_rows):
    """Nine columns of a sample of the flights set. Three are categorical."""
    work = real_work("flights", 0)
    numeric = ["month", "day", "dep_time", "sched_dep_time", "dep_delay", "distance"]
    rows = np.random.default_rng(0).choice(len(work.y), n_rows, replace=False)
    return work.X[[*numeric, "carrier", "origin", "dest"]].iloc[rows], work.y[rows]


def real_work(name, rounds, **shape):
    from tests.datasets import real_set

    X, y, params, _ = real_set(name)
    return Work(X, y, rounds=rounds, **params, **shape)


LOGISTIC = "binary:logistic"
WORKS = {
    "dense": lambda: Work(*dense_table(1_000_000), LOGISTIC, 100),
    "leaf-wise": lambda: Work(*dense_table(500_000), LOGISTIC, 50, max_depth=0, max_leaves=255),
    "wide": lambda: Work(*dense_table(50_000, 500), LOGISTIC, 50),
    "flights": lambda: real_work("flights", 100, max_depth=8),
    "sparse": lambda: Work(*sparse_table(100_000, 2000, skewed=True), LOGISTIC, 50),
    "letter": lambda: real_work("letter", 50),
}
