"""A model reads every table by what "missing" meant in its training.

The oracle is XGBoost, given the same trees and a table with NaN in exactly the missing cells.
"""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import glassboost as gb
from glassboost.replaying.data_check import check_data
from tests.data.naive import Batches, in_batches
from tests.parity import trees_of

PARAMS = {"max_depth": 4, "nthread": 1}
RNG = np.random.default_rng(0)
X = RNG.integers(-2, 3, (300, 6)).astype(float)
Y = (X == 0) @ np.arange(1, 7) + X[:, 0]
HOLED = np.where((X == 2) & (np.arange(6) >= 2), np.nan, X)
NO_ZEROS = np.where(X == 0, np.nan, X)
FIRST = np.arange(6) == 0


def marked(table, marker=-999):
    return np.where(np.isnan(table), marker, table)


# The training data, its `missing`, a table to score, and what that table means.
CASES = {
    "marker": (marked(HOLED), -999, marked(HOLED), HOLED),
    "marker, in a sparse matrix": (
        sparse.csr_array(marked(HOLED + 3)),
        -999,
        sparse.csr_array(marked(HOLED + 3)),
        HOLED + 3,
    ),
    "the marker 0": (X, 0, X, NO_ZEROS),
    "sparse, then dense": (sparse.csr_array(X), None, X, NO_ZEROS),
    "sparse, then with stored zeros": (
        sparse.csr_array(X),
        None,
        sparse.csr_array((X.ravel(), np.indices(X.shape).reshape(2, -1))),
        NO_ZEROS,
    ),
    "dense, then sparse": (X, None, sparse.csc_array(X), X),
    "dense, then sparse with NaN": (X, None, sparse.csr_array(HOLED), HOLED),
    "dense with holes, then sparse": (
        HOLED,
        None,
        sparse.csr_array(HOLED),
        np.where(np.arange(6) >= 2, np.where(HOLED == 0, np.nan, HOLED), HOLED),
    ),
    **{
        f"sparse with a full column, then {form.__name__}": (
            sparse.csr_array(X + FIRST * 0.5),
            None,
            form(X),
            np.where(FIRST, X, NO_ZEROS),
        )
        for form in (np.asarray, sparse.csr_array)
    },
}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def fit(data, missing=None, **options):
    return gb.train(PARAMS, gb.DMatrix(data, Y, missing=missing), 4, **options)


def oracle(booster, table, **kind):
    theirs = xgb.Booster({"nthread": 1}, model_file=booster.save_raw())
    return theirs.predict(xgb.DMatrix(table, nthread=1), **kind)


def with_facts(booster, facts):
    document = json.loads(booster.save_raw("json"))
    document["learner"]["attributes"] = {"glassboost": json.dumps(facts)} if facts else {}
    return gb.Booster(model_file=json.dumps(document).encode())


def batches(table):
    rows = table.tocsr() if sparse.issparse(table) else table
    return Batches(in_batches(70, data=rows, label=Y), min_cache_page_bytes=0)


@every_case
def test_every_copy_of_a_model_reads_the_table_as_training_meant_it(case):
    trained, missing, given, meant = case
    booster = fit(trained, missing)
    estimator = gb.XGBRegressor()
    estimator.load_model(booster.save_raw())
    copies = [
        booster,
        booster[:],
        gb.Booster(model_file=booster.save_raw("json")),
        pickle.loads(pickle.dumps(booster)),
        gb.Booster(model_file=xgb.Booster(model_file=booster.save_raw()).save_raw()),
    ]
    for values in [estimator.predict(given), *(each.inplace_predict(given) for each in copies)]:
        assert_array_equal(values, oracle(booster, meant))


@every_case
def test_every_matrix_and_every_kind_of_prediction_agree(case, tmp_path):
    trained, missing, given, meant = case
    booster = fit(trained, missing)
    gb.DMatrix(given).save_binary(tmp_path / "matrix")
    matrices = [
        gb.DMatrix(given[::-1] if isinstance(given, np.ndarray) else given.tocsr()[::-1]).slice(
            np.arange(len(Y))[::-1]
        ),
        gb.DMatrix(tmp_path / "matrix"),
        gb.QuantileDMatrix(batches(given)),
        gb.ExtMemQuantileDMatrix(batches(given)),
    ]
    for kind in ("output_margin", "pred_leaf", "pred_contribs", "pred_interactions"):
        expected = oracle(booster, meant, **{kind: True})
        for matrix in matrices:  # SHAP values are summed in another order.
            assert_allclose(booster.predict(matrix, **{kind: True}), expected, atol=1e-5)


@every_case
def test_an_evaluation_set_is_read_so_too(case):
    trained, missing, given, meant = case
    log, evals = {}, [(gb.DMatrix(given, Y), "given")]
    booster = fit(trained, missing, evals=evals, evals_result=log, verbose_eval=False)
    error = np.sqrt(np.mean((oracle(booster, meant) - Y) ** 2))
    assert log["given"]["rmse"][-1] == pytest.approx(error)


@every_case
@pytest.mark.parametrize("kind", [gb.DMatrix, gb.ExtMemQuantileDMatrix])
def test_training_goes_on_with_the_table_as_it_was_meant(case, kind):
    trained, missing, given, meant = case
    booster = fit(trained, missing)
    resumed = gb.train(PARAMS, kind(batches(given)), 4, xgb_model=booster)
    assert trees_of(resumed) == trees_of(fit(meant, xgb_model=with_facts(booster, None)))
    assert_array_equal(resumed.inplace_predict(given), oracle(resumed, meant))


@every_case
def test_a_trace_recomputes_from_the_table_as_it_was_given(case, tmp_path):
    trained, missing, given, meant = case
    matrix, recorder = gb.DMatrix(given, Y), gb.Recorder(tmp_path / "run")
    booster, evals = fit(trained, missing), [(matrix, "given")]
    options = {"xgb_model": booster, "callbacks": [recorder], "verbose_eval": False}
    resumed = gb.train(PARAMS, matrix, 1, evals, **options)
    trace = gb.open_trace(tmp_path / "run", matrix, evals=evals)
    assert_array_equal(trace.get("gradient", 4).ravel(), oracle(booster, meant) - np.float32(Y))
    assert_array_equal(trace.get("output", 4, dataset="given"), oracle(resumed, meant))


def test_a_private_trace_knows_its_evaluation_set_in_the_form_that_it_was_given(tmp_path):
    dtrain, evals = gb.DMatrix(X, Y), [(gb.DMatrix(sparse.csr_array(X), Y), "given")]
    recorder = gb.Recorder(tmp_path / "run", "private")
    gb.train(PARAMS, dtrain, 1, evals, callbacks=[recorder], verbose_eval=False)
    profiler = check_data(gb.open_trace(tmp_path / "run"), evals[0][0], "given", 1)
    assert_array_equal(next(profiler.blocks()).to_scipy().toarray(), X)


@every_case
def test_a_resumed_run_is_the_unbroken_one(case):
    trained, missing, _, _ = case
    resumed = fit(trained, missing, xgb_model=fit(trained, missing).save_raw())
    unbroken = gb.train(PARAMS, gb.DMatrix(trained, Y, missing=missing), 8)
    assert resumed.save_raw() == unbroken.save_raw()


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("marker", [-999, 0.1, np.inf])
def test_a_marker_is_missing_in_any_frame(container, marker):
    frame = container(dict(zip("abcdef", marked(HOLED, marker).T, strict=True)))
    booster = gb.Booster(model_file=fit(frame, marker).save_raw())
    assert_array_equal(
        booster.inplace_predict(frame), oracle(booster, HOLED, validate_features=False)
    )


def test_a_marker_given_later_adds_to_the_models_own():
    booster = fit(marked(HOLED), -999)
    both = np.where(np.arange(len(Y))[:, None] % 2, marked(HOLED), marked(HOLED, 77))
    assert_array_equal(booster.inplace_predict(both, missing=77), oracle(booster, HOLED))
    resumed = fit(marked(HOLED, 77), 77, xgb_model=booster)
    assert_array_equal(resumed.inplace_predict(both), oracle(resumed, HOLED))


def test_missing_0_keeps_absent_entries_missing_for_a_model_of_dense_data():
    booster = fit(X)
    values = booster.inplace_predict(sparse.csr_array(X), missing=0)
    assert_array_equal(values, oracle(booster, NO_ZEROS))


def test_the_columns_that_a_sparse_matrix_leaves_off_are_zeros_too():
    booster = fit(X)
    values = booster.inplace_predict(sparse.csr_array(X[:, :4]))
    assert_array_equal(values, oracle(booster, X * (np.arange(6) < 4)))


def test_the_code_of_a_named_category_is_no_marker():
    frame = pd.DataFrame({"kind": pd.Categorical(np.where(X[:, 0] > 0, "a", None)), "x": X[:, 1]})
    matrix = gb.DMatrix(frame, Y, missing=0, enable_categorical=True)
    booster = gb.train(PARAMS, matrix, 4)
    assert_array_equal(booster.inplace_predict(frame), booster.predict(matrix))


def test_a_model_of_another_library_is_read_as_that_library_reads_it():
    theirs = xgb.train(PARAMS, xgb.DMatrix(X, Y), 4)
    booster = gb.Booster(model_file=theirs)
    assert_array_equal(booster.inplace_predict(sparse.csr_array(X)), oracle(booster, NO_ZEROS))
    resumed = fit(marked(HOLED), -999, xgb_model=booster)
    assert_array_equal(resumed.inplace_predict(marked(HOLED)), oracle(resumed, HOLED))


def test_facts_of_version_1_settle_only_what_they_state():
    facts = {"version": 1, "base_margin": False, "complete": [[0, 6]], "zero_free": False}
    of_dense = with_facts(fit(X), facts)
    assert_array_equal(of_dense.inplace_predict(sparse.csr_array(X)), oracle(of_dense, X))
    of_sparse = with_facts(fit(sparse.csr_array(X)), facts | {"complete": [], "zero_free": True})
    with pytest.warns(gb.GlassboostWarning, match="sparse-zero-mismatch"):
        assert_array_equal(of_sparse.inplace_predict(X), oracle(of_sparse, X))


@pytest.mark.parametrize(
    "damage",
    [{"version": 3}, {"markers": [1]}, {"markers": ["x"]}, {"complete": [[0, 7]]}, {"complete": 1}],
    ids=str,
)
def test_facts_that_cannot_be_read_are_refused(damage):
    booster = fit(X)
    with pytest.raises(gb.GlassboostError, match="attribute 'glassboost'"):
        with_facts(booster, json.loads(booster.model.attributes["glassboost"]) | damage)
