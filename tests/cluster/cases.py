"""Small tables, the ways to deal them to Dask workers, and the one-process run to compare with."""

from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import scipy.sparse

import glassboost as gb

N_ROWS = 600
SAMPLING = {"subsample": 0.7, "colsample_bytree": 0.8, "colsample_bynode": 0.7, "seed": 3}
# Uneven, with an empty partition, and cutting through queries.
EDGES = (0, 37, 37, 250, 263, 480, N_ROWS)


def table(seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((N_ROWS, 7))
    y = X[:, 0] * X[:, 1] + 2 * X[:, 3] - X[:, 6] + rng.normal(0, 0.3, N_ROWS)
    X[rng.random(X.shape) < 0.1] = np.nan
    return X, y


def frame(seed=0):
    """The first rows lack some towns, so partitions that list their own disagree on the codes."""
    X, y = table(seed)
    rng = np.random.default_rng(seed)
    towns = rng.choice(["Roma", "東京", "7", "a,b", "Oslo", "Bern"], N_ROWS)
    towns[:100] = rng.choice(["東京", "Oslo"], 100)
    X = pd.DataFrame(X, columns=list("abcdefg")).assign(town=towns)
    X.insert(1, "floor", pd.Categorical(rng.choice([3, 10, 25], N_ROWS)))
    return X, y + 3 * np.isin(towns, ["東京", "7"]) - 2 * (X["floor"] == 10).to_numpy()


def case(name, seed=0):
    """Return parameters, and the arguments of a matrix that have one entry a row."""
    X, y = table(seed)
    weight = np.linspace(0.5, 2, N_ROWS)
    qid = np.arange(N_ROWS) // 23
    grades = np.digitize(y, [-1, 0.5, 2])
    ranked = {"data": X, "label": grades, "qid": qid, "weight": 1.0 + qid % 3}
    params, rows = {
        "sampling": lambda: (
            SAMPLING | {"objective": "binary:logistic", "eval_metric": ["auc", "aucpr", "logloss"]},
            {"data": X, "label": y > 0, "weight": weight, "base_margin": np.sin(weight)},
        ),
        "categories": lambda: (SAMPLING, dict(zip(("data", "label"), frame(seed), strict=True))),
        "quantiles": lambda: (
            {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8], "subsample": 0.8},
            {"data": X, "label": y, "weight": weight},
        ),
        "ranking": lambda: ({"objective": "rank:ndcg", "eval_metric": ["ndcg@5", "auc"]}, ranked),
        "unbiased ranking": lambda: (
            {"objective": "rank:ndcg", "lambdarank_unbiased": True},
            ranked,
        ),
        "expectiles": lambda: (
            {"objective": "reg:expectileerror", "expectile_alpha": [0.2, 0.8]},
            {"data": X, "label": y / 1000, "weight": weight},
        ),
        "normal": lambda: ({"objective": "reg:normal"}, {"data": X, "label": y, "weight": weight}),
        "random pairs": lambda: (
            {"objective": "rank:pairwise", "lambdarank_pair_method": "mean", "subsample": 0.8},
            ranked,
        ),
        "classes": lambda: (
            {"objective": "multi:softprob", "num_class": 4, "grow_policy": "lossguide"}
            | {"max_leaves": 7, "sampling_method": "gradient_based", "subsample": 0.6},
            {"data": X, "label": grades},
        ),
        "sparse": lambda: (
            {"monotone_constraints": (0, 0, 0, 1, 0, 0, -1), "max_bin": 16}
            | {"interaction_constraints": [[0, 1, 6], [2, 3, 4, 5]]},
            {"data": scipy.sparse.csr_matrix(np.where(np.abs(X) > 0.5, X, 0)), "label": y},
        ),
        "vector leaves": lambda: (
            {"multi_strategy": "multi_output_tree", "monotone_constraints": (1, 0, 0, -1)},
            {"data": frame(seed)[0], "label": np.column_stack([frame(seed)[1], y**2])},
        ),
        "dart": lambda: (SAMPLING | {"rate_drop": 0.5, "one_drop": True}, {"data": X, "label": y}),
        "survival": lambda: (
            {"objective": "survival:aft"},
            {"data": X, "label_lower_bound": np.exp(y / 3), "label_upper_bound": np.exp(y / 3) + 1},
        ),
    }[name]()
    return {"max_depth": 3, "nthread": 1} | params, rows


def workers_of(client, count=None):
    return sorted(client.nthreads())[:count]


def placed(client, values, workers, edges=EDGES):
    """Return a Dask collection whose partitions go round `workers`, so their rows interleave."""
    spans = pairwise(edges)
    parts = [getattr(values, "iloc", values)[start:stop] for start, stop in spans]
    futures = [
        client.scatter([part], workers=[workers[index % len(workers)]], hash=False)[0]
        for index, part in enumerate(parts)
    ]
    if isinstance(values, pd.DataFrame | pd.Series):
        with dask.config.set({"dataframe.convert-string": False}):
            return dd.from_delayed(futures, values.iloc[:0], verify_meta=False)
    blocks = [
        da.from_delayed(future, part.shape, meta=values[:0])
        for future, part in zip(futures, parts, strict=True)
    ]
    return da.concatenate(blocks)


def on_cluster(client, rows, workers, edges=EDGES, **options):
    collections = {name: placed(client, values, workers, edges) for name, values in rows.items()}
    return gb.dask.DaskDMatrix(client, **collections, enable_categorical=True, **options)


def in_process(rows):
    return gb.DMatrix(**rows, enable_categorical=True)


def assert_same_model(booster, expected):
    assert booster.save_raw("json") == expected.save_raw("json")


def secret_case(mode):
    """Return parameters, rows, and bytes of those rows that the workers send in this split mode."""
    params, rows = case("categories")
    cell, town = np.frombuffer(b"CELL", np.float32)[0], "Llanfairpwllgwyngyll"
    rows["data"].loc[::3, list("abcdefg")] = cell
    rows["data"].loc[::50, "town"] = town
    labels = rows["label"][:4].astype(np.float32).tobytes()
    return params, rows, [town.encode(), *([b"CELLCELL", labels] if mode else [])]
