"""Train while keeping every event, on small tables that have some of everything."""

import numpy as np
from scipy import sparse

import glassboost as gb


class Log(list):
    def arrays(self, keyword, **where):
        return [event.array for event in self.events(keyword, **where)]

    def array(self, keyword, **where):
        (array,) = self.arrays(keyword, **where)
        return array

    def events(self, keyword, **where):
        return [
            event
            for event in self
            if event.keyword == keyword
            and all(getattr(event, name) == value for name, value in where.items())
        ]


def watch(params, data, rounds=2, keywords=None, **options):
    log = Log()
    booster = gb.train(
        params, data, rounds, callbacks=[gb.Observer(log.append, keywords)], **options
    )
    return booster, log


def mixed_table(n_rows=600, seed=0):
    """Continuous, coarse, holed, constant and empty columns, and a score that depends on them."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 7)).astype(np.float32)
    X[:, 1], X[:, 4] = rng.integers(0, 3, n_rows), rng.integers(0, 9, n_rows)
    wave = np.sin(2 * X[:, 4].astype(float)).round(3)  # Rounded: its last bits vary by CPU.
    score = X[:, 0] * X[:, 2] + X[:, 1] + wave + rng.standard_normal(n_rows)
    for column, share in ((2, 0.2), (3, 0.9), (4, 0.1)):
        holes = rng.random(n_rows) < share
        X[holes, column] = np.nan
        score += holes * 0.7
    X[:, 5], X[:, 6] = 1, np.nan
    return X, score


CATEGORICAL = {"feature_types": list("qcqqcqq"), "enable_categorical": True}


def as_sparse(X):
    """Keep exactly the cells that are present, zeros included."""
    rows, columns = np.nonzero(~np.isnan(X))
    return sparse.csr_array((X[rows, columns], (rows, columns)), shape=X.shape)
