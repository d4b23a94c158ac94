"""Tables with categories and missing values, for the models of scikit-learn and CatBoost."""

import numpy as np
import pandas as pd

import glassboost as gb

TOWNS = ["Oslo", "Zürich", "Lima", "Pune", "Kyiv", "a town with a very long name"]


def mixed_table(kind="real", n_rows=900, seed=0):
    """The categorical columns, `town` and `grade`, stand between the numeric ones."""
    rng = np.random.default_rng(seed)
    town, grade = rng.integers(0, len(TOWNS), n_rows), rng.choice([-1, 0, 3, 70], n_rows)
    size, age = rng.normal(size=n_rows), rng.normal(size=n_rows).round(2)
    count = rng.poisson(1.0, n_rows)
    is_lacking = rng.random(n_rows) < 0.2
    signal = size + np.sin(2 * town) + (grade == 3) + np.where(is_lacking, 1.5, age * count / 2)
    y = signal + rng.normal(size=n_rows) / 2
    X = pd.DataFrame(
        {
            "size": size,
            "town": pd.Categorical(np.array(TOWNS)[town]),
            "age": np.where(is_lacking, np.nan, age),
            "grade": grade,
            "count": count,
        }
    )
    labels = {
        "real": y,
        "amount": np.exp(y / 2),
        "count": rng.poisson(np.exp(signal / 2)),
        "binary": np.where(y > 0.8, "yes", "no"),
        "classes": np.array(["low", "mid", "high"])[np.digitize(y, [0, 1.5])],
    }
    return X, labels[kind]


def hard_rows(thresholds, n_rows=600):
    """New rows with missing values, zeros, unseen categories, and values on `thresholds`."""
    X, rng = mixed_table(n_rows=n_rows, seed=1)[0], np.random.default_rng(2)
    for name, values in thresholds.items():
        special = rng.choice([*values, *[0.0, np.nan] * (len(values) // 4 + 1)], n_rows)
        X[name] = np.where(rng.random(n_rows) < 0.6, special, X[name])
    towns = np.where(rng.random(n_rows) < 0.2, "Atlantis", X["town"])
    X["town"] = pd.Categorical(towns, ["Atlantis", *TOWNS[::-1]])
    X["grade"] = np.where(rng.random(n_rows) < 0.2, rng.choice([1, -5, 500], n_rows), X["grade"])
    return X


def predictions(booster, X, **options):
    """Predict through a saved file, so that all that matters must be in it."""
    loaded = gb.Booster(model_file=booster.save_raw("json"))
    return loaded.predict(gb.DMatrix(X, enable_categorical=True), **options)


def with_changed_labels(y, share=0.02):
    """Give some rows the label of a row with another label."""
    rng, changed = np.random.default_rng(3), np.array(y)
    for row in rng.choice(len(y), round(share * len(y)), replace=False):
        changed[row] = rng.choice(y[y != y[row]])
    return changed


def agreement(trace):
    counts = trace.manifest["details"]["replay"]["agreement"]
    return {name: (count["agree"], count["checked"]) for name, count in counts.items()}
