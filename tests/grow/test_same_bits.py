"""A model's bytes depend on data, parameters and seed, and on nothing else."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy._core._multiarray_umath import __cpu_dispatch__

import glassboost as gb
from glassboost.foundation.params import resolve
from glassboost.grow import buffers, hist
from glassboost.model.files import dumps
from glassboost.training.trainer import Trainer
from tests.datasets import ROOT
from tests.watching import CATEGORICAL, as_sparse, mixed_table
from tests.workers import on_workers

CLASSES = {"objective": "multi:softprob", "num_class": 3}
UNSAMPLED = {
    "squared": {},
    "logistic": {"objective": "binary:logistic"},
    "classes": CLASSES,
    "vector": {**CLASSES, "multi_strategy": "multi_output_tree"},
    "monotone vector": {
        **CLASSES,
        "multi_strategy": "multi_output_tree",
        "monotone_constraints": (1, 0, -1),
    },
    "expectiles": {"objective": "reg:expectileerror", "expectile_alpha": [0.2, 0.7]},
    "normal": {"objective": "reg:normal"},
    "lossguide": {**CLASSES, "grow_policy": "lossguide", "max_leaves": 40, "max_depth": 0},
    "constrained": {
        "monotone_constraints": (1, 0, -1),
        "interaction_constraints": [[0, 2], [1, 4]],
    },
    "dart": {**CLASSES, "booster": "dart", "rate_drop": 0.4, "sample_type": "weighted"},
    "linear": {**CLASSES, "booster": "gblinear", "feature_selector": "shuffle", "alpha": 0.01},
    "approx": {**CLASSES, "tree_method": "approx"},
    "quantile": {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.7]},
    "columns": {"colsample_bytree": 0.9, "colsample_bylevel": 0.8, "colsample_bynode": 0.7},
}
SETTINGS = {
    **UNSAMPLED,
    "forest": {**CLASSES, "subsample": 0.7, "num_parallel_tree": 2},
    "refreshed": {"updater": "grow_quantile_histmaker,refresh,prune", "subsample": 0.7, "gamma": 1},
    "sampled approx": {**CLASSES, "tree_method": "approx", "booster": "dart", "rate_drop": 0.5}
    | {"subsample": 0.6, "sampling_method": "gradient_based"},
    "by gradient": {"subsample": 0.3, "sampling_method": "gradient_based"},
    "sampled lossguide": {"grow_policy": "lossguide", "max_leaves": 20, "colsample_bynode": 0.5},
}


def matrix(params, n_rows, rows=slice(None), container=np.asarray):
    X, y = mixed_table(n_rows)
    if "num_class" in params:
        y = np.digitize(y, [0.5, 2])
    elif params.get("objective") == "binary:logistic":
        y = y > 1
    weight = np.random.default_rng(1).random(n_rows) + 0.5
    kinds = {} if "feature_selector" in params else CATEGORICAL
    return gb.DMatrix(container(X[rows]), y[rows], weight=weight[rows], **kinds)


def model_bytes(params, data, callbacks=None):
    return bytes(gb.train(params, data, 3, callbacks=callbacks).save_raw("json"))


def tree_bytes(params, data):
    """The model without its attributes, which say whether training was sparse."""
    return dumps(replace(gb.train(params, data, 3).model, attributes={}), "json")


@pytest.mark.parametrize("setting", SETTINGS)
def test_threads_and_sparsity_change_nothing(setting):
    params = SETTINGS[setting]
    # Enough rows for each step to be shared out among threads.
    dense, thin = (matrix(params, 150_000, container=c) for c in (np.asarray, as_sparse))
    runs = [(1, dense), (2, dense), (7, dense), (3, thin)]
    assert len({tree_bytes({**params, "nthread": n}, data) for n, data in runs}) == 1


@pytest.mark.parametrize("setting", UNSAMPLED)
def test_row_order_changes_nothing(setting):
    params, shuffled = SETTINGS[setting], np.random.default_rng(0).permutation(4000)
    expected = model_bytes(params, matrix(params, 4000))
    assert model_bytes(params, matrix(params, 4000, shuffled)) == expected


@pytest.mark.parametrize("keywords", [None, ["tree", "best_candidates", "coefficients"]])
@pytest.mark.parametrize("setting", SETTINGS)
def test_watching_changes_nothing(setting, keywords):
    params, events = SETTINGS[setting], []
    data = matrix(params, 2000)
    watched = model_bytes(params, data, [gb.Observer(events.append, keywords)])
    assert events
    assert watched == model_bytes(params, data)


@pytest.mark.parametrize("setting", SETTINGS)
def test_the_histogram_budget_and_tree_grouping_change_nothing(setting, monkeypatch):
    params = SETTINGS[setting]
    data = matrix(params, 2000)
    expected = model_bytes(params, data)
    monkeypatch.setattr(hist, "_ROWS_SIDE_BY_SIDE", 4000)
    assert model_bytes(params, data) == expected
    for budget in (0, 150_000):
        monkeypatch.setattr(buffers, "HISTOGRAM_BUDGET_BYTES", budget)
        assert model_bytes(params, data) == expected


@pytest.mark.parametrize(
    "params",
    [{}, {"subsample": 0.6}, {"max_bin": 300}, {"multi_strategy": "multi_output_tree"}],
    ids=str,
)
def test_summing_by_column_and_by_row_over_many_shards_gives_the_sparse_paths_model(params):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((140_001, 11)).astype(np.float32)  # Beyond the nearest cache.
    y = np.column_stack([X[:, 0] * X[:, 10] + X[:, 9], X[:, :8].sum(axis=1)])
    X[rng.random(X.shape) < 0.05] = np.nan
    runs = [(1, X), (3, X), (1, as_sparse(X))]
    assert len({tree_bytes({**params, "nthread": n}, gb.DMatrix(t, y)) for n, t in runs}) == 1


def test_wide_data_cut_into_feature_blocks_gives_the_sparse_paths_model():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3000, 150)).astype(np.float32)
    y = X[:, ::10].sum(axis=1)
    runs = [(1, X), (7, X), (1, as_sparse(X))]
    assert len({model_bytes({"nthread": n}, gb.DMatrix(table, y)) for n, table in runs}) == 1


@pytest.mark.parametrize("setting", SETTINGS)
def test_sharing_rows_among_workers_changes_nothing(setting):
    params, shares = SETTINGS[setting], [slice(0, 700), slice(0, 0), slice(700, 2000)]

    def grow(data, **options):
        trainer = Trainer(resolve(params, data.schema), data, **options)
        for _ in range(3):
            trainer.boost()
        return dumps(trainer.model, "json")

    models = on_workers(3, lambda c: grow(matrix(params, 2000, shares[c.rank]), collective=c))
    assert set(models) == {grow(matrix(params, 2000))}


def print_digests():
    import hashlib

    for setting in ("squared", "logistic", "classes", "linear", "columns"):
        params = SETTINGS[setting]
        print(hashlib.sha256(model_bytes(params, matrix(params, 5000))).hexdigest())


def test_an_older_cpu_changes_nothing(capsys):
    older = {
        "NUMBA_CPU_NAME": "generic",
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-FMA,-AVX2",
        "NPY_DISABLE_CPU_FEATURES": " ".join(__cpu_dispatch__),
    }
    code = "from tests.grow.test_same_bits import print_digests; print_digests()"
    there = subprocess.check_output([sys.executable, "-c", code], env=os.environ | older, cwd=ROOT)
    print_digests()
    assert there.decode() == capsys.readouterr().out
