"""Seeded tables whose columns are hard to cut into bins. The noise is low, so that cuts matter."""

import numpy as np

from tests.datasets import RealSet

N_ROWS = 100_000


def _zero_inflated(rng, share):
    X = rng.uniform(0, 10, (N_ROWS, 3)) * (rng.random((N_ROWS, 3)) > share)
    return X, X[:, 0]


def _tied(rng):
    """Prices that are often round, hours with a norm in the middle, and a capped income."""
    price = rng.uniform(0, 100, N_ROWS)
    price = np.where(rng.random(N_ROWS) < 0.7, price.round(-1), price)
    hours = np.where(rng.random(N_ROWS) < 0.8, 40, rng.uniform(1, 80, N_ROWS))
    income = np.minimum(rng.lognormal(4.5, 0.7, N_ROWS), 60)
    return np.column_stack([price, hours, income]), np.sin(price / 5) + hours / 10 + income / 10


def _long_tailed(rng):
    """Counts, spending that is mostly 0, and whole amounts."""
    counts = np.minimum(rng.zipf(1.5, N_ROWS), 10**6)
    spending = rng.lognormal(5, 1.5, N_ROWS) * (rng.random(N_ROWS) < 0.2)
    X = np.column_stack([counts, spending, rng.lognormal(2, 1.5, N_ROWS).round()])
    return X, np.log1p(X).sum(axis=1)


TABLES = {
    "90% zeros": lambda rng: _zero_inflated(rng, 0.9),
    "99% zeros": lambda rng: _zero_inflated(rng, 0.99),
    "heavily tied": _tied,
    "long-tailed": _long_tailed,
}


def awkward_set(name, seed):
    rng = np.random.default_rng([seed, 1])  # Another stream than the one that holds rows out.
    X, signal = TABLES[name](rng)
    # With fewer columns or smaller steps, 60 rounds would not get down to the noise.
    params = {"objective": "reg:squarederror", "eta": 0.3, "colsample_bytree": 1}
    return RealSet(X, signal + rng.normal(0, 0.02, N_ROWS), params, {})
