"""Every kind of input goes through every part, so that `signature_check` sees their kernel calls.

A dtype, a layout or a bin width may change a kernel's signature. It must not change a result.
"""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import glassboost as gb
from glassboost.data import selection
from glassboost.foundation.params import resolve
from glassboost.metrics import METRICS
from glassboost.model.files import dumps
from glassboost.objectives import OBJECTIVES, revised
from glassboost.training.trainer import Trainer
from tests.workers import on_workers

pytestmark = pytest.mark.filterwarnings("ignore::glassboost.GlassboostWarning")

N_ROWS = 300
RNG = np.random.default_rng(0)
X = RNG.integers(1, 100, (N_ROWS, 4)).astype(np.float32)
Y = X[:, 0] + X[:, 1] + RNG.integers(0, 9, N_ROWS)
CLASSES = np.digitize(Y, [80, 130])


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def strided(array):
    return np.repeat(array, 2, axis=-1)[..., ::2]


def mapped(array, folder):
    np.save(path := folder / f"{len(list(folder.iterdir()))}.npy", array)
    return np.load(path, mmap_mode="r")


def long_indices(array):
    matrix = sparse.csr_array(array)
    matrix.indices, matrix.indptr = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
    return matrix


def named(array):
    return {f"f{j}": column for j, column in enumerate(array.T)}


LAYOUTS = {
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "strided": strided,
    "reversed": lambda array: array[::-1].copy()[::-1],
    "big-endian": lambda array: array.astype(">f4"),
    "float64": lambda array: array.astype("f8"),
    "fortran float64": lambda array: array.astype("f8", order="F"),
    "float16": lambda array: array.astype("f2"),
    "int64": lambda array: array.astype("i8"),
    "uint8": lambda array: array.astype("u1"),
    "list": np.ndarray.tolist,
}
CONTAINERS = LAYOUTS | {
    "masked": np.ma.masked_invalid,
    "csr": sparse.csr_array,
    "csr int64": long_indices,
    "csc": sparse.csc_array,
    "coo": sparse.coo_array,
    "pandas": lambda array: pd.DataFrame(named(array)),
    "pandas block": lambda array: pd.DataFrame(array, columns=list(named(array))),
    "polars": lambda array: pl.DataFrame(named(array)),
    "arrow": lambda array: pa.table(named(array)),
}


class Batches(gb.DataIter):
    def __init__(self, convert, features, label, **fields):
        super().__init__()
        fields["label"] = label
        self.parts = [
            {"data": convert(features[rows])} | {key: each[rows] for key, each in fields.items()}
            for rows in np.array_split(np.arange(len(features)), 2)
        ]
        self.reset()

    def reset(self):
        self.left = list(self.parts)

    def next(self, input_data):
        if not self.left:
            return False
        input_data(**self.left.pop(0))
        return True


def every_prediction(booster, data):
    kinds = ["output_margin", "pred_leaf", "pred_contribs", "pred_interactions"]
    options = [{kind: True} for kind in kinds] + [{"pred_contribs": True, "approx_contribs": True}]
    return [booster.predict(data, **each) for each in options]


def traced_margin(params, data, folder, level="summary"):
    """Train and analyse. Return the margins, having checked that a replay finds the same nodes."""
    recorder = gb.Recorder(folder / "run", level, overwrite=True)
    booster = gb.train(params, data, 2, [(data, "valid")], verbose_eval=False, callbacks=[recorder])
    trace = gb.open_trace(folder / "run", data)
    assert len(trace.get("histogram", 1, node=0))
    assert str(gb.doctor(trace)) and str(gb.why(trace, iteration=1, node=0))
    assert str(gb.why(trace, row=0)) and str(gb.why(trace, feature=0))
    replayed = gb.replay(booster, data, folder / "replay", params, overwrite=True)
    assert replayed.nodes["node"] == trace.nodes["node"]
    assert str(gb.diff(trace, replayed))
    return booster.predict(data, output_margin=True)


@pytest.mark.parametrize("n_columns", [1, 4])
@pytest.mark.parametrize("name", [*CONTAINERS, "mapped"])
def test_a_container_changes_no_result(name, n_columns, tmp_path):
    convert = CONTAINERS.get(name, lambda array: mapped(array, tmp_path))
    features = X[:, :n_columns].copy()
    plain = gb.train({}, gb.DMatrix(features, Y), 2)
    data = gb.DMatrix(convert(features), Y)
    booster = gb.train({}, data, 2, callbacks=[gb.Recorder(tmp_path / "run")])
    for rows in (features, features[:1]):
        assert_array_equal(booster.inplace_predict(convert(rows)), plain.inplace_predict(rows))
        found = every_prediction(booster, gb.DMatrix(convert(rows)))
        for pair in zip(found, every_prediction(plain, gb.DMatrix(rows)), strict=True):
            assert_array_equal(*pair)
    for kind in (gb.QuantileDMatrix, gb.ExtMemQuantileDMatrix):
        batched = kind(Batches(convert, features, Y))
        assert_array_equal(gb.train({}, batched, 2).predict(batched), booster.predict(data))


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("n_targets", [1, 2])
def test_the_layout_of_labels_weights_and_gradients_changes_no_result(name, n_targets):
    def margin(convert):
        label = np.column_stack([Y, X[:, 2]][:n_targets])
        data = gb.DMatrix(X, convert(label), weight=convert(X[:, 3]), base_margin=convert(label))

        def objective(*_):
            return np.asarray(convert(label)), np.asarray(convert(np.ones_like(label)))

        booster = gb.train({}, data, 1, [(data, "valid")], verbose_eval=False)
        booster = gb.train({}, data, 1, obj=objective, xgb_model=booster)
        return booster.inplace_predict(X, base_margin=convert(label))

    assert_array_equal(margin(LAYOUTS[name]), margin(np.asarray))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_bins", [16, 300, 66_000])
def test_bins_of_any_width_give_the_same_model_dense_sparse_and_paged(n_bins, weighted, tmp_path):
    rng = np.random.default_rng(0)
    n_rows = max(N_ROWS, n_bins) + 100
    features = np.column_stack([rng.permutation(n_rows), rng.integers(0, 5, n_rows)]) + 1.0
    label = (features[:, 0] > n_rows / 3) + features[:, 1]
    fields = {"weight": rng.integers(1, 4, n_rows)} if weighted else {}
    params, options = {"max_bin": n_bins, "max_depth": 2}, {"max_bin": n_bins}
    margins = []
    for convert in (np.asarray, sparse.csr_array):
        data = gb.DMatrix(convert(features), label, **fields)
        margins.append(traced_margin(params, data, tmp_path))
        paged = gb.ExtMemQuantileDMatrix(Batches(convert, features, label, **fields), **options)
        margins.append(traced_margin(params, paged, tmp_path))
    assert all(np.array_equal(margin, margins[0]) for margin in margins)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_workers_grow_the_model_of_one_process(convert, weighted, monkeypatch):
    monkeypatch.setattr(selection, "COUNTER_BUDGET", 256)  # As if the table were large.

    def grow(rows, **options):
        data = gb.DMatrix(convert(X[rows]), Y[rows], weight=X[rows, 3] if weighted else None)
        trainer = Trainer(resolve({"max_bin": 16}, data.schema), data, **options)
        trainer.boost()
        return dumps(trainer.model, "json")

    models = on_workers(2, lambda own: grow(slice(own.rank, None, 2), collective=own))
    assert set(models) == {grow(slice(None))}


GROWTH = {
    "lossguide": {"grow_policy": "lossguide", "max_leaves": 6, "max_depth": 0},
    "monotone": {"monotone_constraints": (1, 0, 0, 0), "interaction_constraints": "[[0], [1, 2]]"},
    "sampled": {"subsample": 0.7, "colsample_bynode": 0.7, "num_parallel_tree": 2},
    "by gradient": {"subsample": 0.5, "sampling_method": "gradient_based"},
    "partitioned": {"max_cat_to_onehot": 1, "reg_alpha": 0.1, "max_delta_step": 5},
    "vectors": {"multi_strategy": "multi_output_tree", "monotone_constraints": (1,)},
}


@pytest.mark.parametrize("name", GROWTH)
def test_every_kind_of_tree_adds_up_to_its_contributions(name, tmp_path):
    features = np.where(RNG.random(X.shape) < 0.1, 0, X)
    features[:, 3] %= 5
    kinds = ["q", "q", "q", "c"]
    params = {"objective": "multi:softprob", "num_class": 3, "max_depth": 3} | GROWTH[name]
    for convert in (np.asarray, sparse.csr_array):
        options = {"missing": 0, "feature_types": kinds, "enable_categorical": True}
        data = gb.DMatrix(convert(features), CLASSES, **options)
        margin = traced_margin(params, data, tmp_path, "full")
        if name != "vectors":
            contributions = every_prediction(gb.train(params, data, 2), data)[2]
            assert_allclose(contributions.sum(axis=-1), margin, atol=1e-5)  # Sums of float32.
    assert gb.report(tmp_path / "run", tmp_path / "page.html", against=tmp_path / "replay")


def task_of(objective, weighted):
    """Return parameters with every metric that suits `objective`, and a matrix for it."""
    params, fields = {"objective": objective, "max_depth": 2}, {"label": CLASSES > 0}
    of_classes, of_queries = {"mlogloss", "merror"}, {"ndcg", "map", "pre"}
    of_times = {"cox-nloglik", "aft-nloglik", "interval-regression-accuracy"}
    metrics = set(METRICS) - of_classes - of_queries - of_times
    if objective.startswith("multi"):
        params["num_class"], fields["label"], metrics = 3, CLASSES, of_classes | {"auc", "aucpr"}
    elif objective.startswith("rank"):
        fields["qid"], metrics = np.arange(N_ROWS) // 10, of_queries | {"auc", "aucpr"}
    elif objective == "survival:aft":
        fields = {"label_lower_bound": Y, "label_upper_bound": np.where(CLASSES, Y, np.inf)}
        metrics = of_times - {"cox-nloglik"}
    elif objective in ("survival:cox", "reg:gamma"):
        fields["label"], metrics = Y, {"cox-nloglik", "gamma-deviance"}
    metrics -= {"quantile", "expectile", "normal-nloglik"}
    if objective in ("reg:quantileerror", "reg:expectileerror"):
        kind = objective.removeprefix("reg:").removesuffix("error")
        params[f"{kind}_alpha"], metrics = [0.2, 0.8], {kind}
    elif objective == "reg:normal":
        metrics = {"normal-nloglik"}
    if weighted:
        fields["weight"] = X[: 30 if "qid" in fields else N_ROWS, 3]
    names = [name + {"tweedie-nloglik": "@1.5", "ams": "@0.2"}.get(name, "") for name in metrics]
    return params | {"eval_metric": sorted(names)}, gb.DMatrix(X, **fields)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("objective", "formulas"),
    [(name, "3.2") for name in OBJECTIVES] + [(kind.name, "3.5") for kind in revised.KINDS],
)
def test_a_trace_changes_the_model_of_no_objective(objective, formulas, weighted, tmp_path):
    params, data = task_of(objective, weighted)
    params["formulas"] = formulas
    plain = gb.train(params, data, 2)
    margin = traced_margin(params, data, tmp_path)
    assert_array_equal(margin, plain.predict(data, output_margin=True))
    assert_array_equal(plain.predict(data), plain.inplace_predict(X))
