"""CuPy's arrays give what NumPy's do. They are the real ones on CUDA, and else a stand-in."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import glassboost as gb
from glassboost.data.adapters import cupy as adapter
from glassboost.foundation.arrays import is_cupy
from glassboost.grow.gpu import binning
from glassboost.grow.gpu.discovery import open_device
from tests.data import naive
from tests.devices.test_same_bits import model_bytes, table
from tests.on_card import CupyArray
from tests.watching import CATEGORICAL, watch


@pytest.fixture
def on_card(gpu):
    if not gpu.startswith("cuda"):
        return CupyArray
    import cupy

    return cupy.asarray


def all_on_card(on_card, arrays):
    return {name: on_card(array) for name, array in arrays.items()}


def is_on_card(matrix):
    return is_cupy(next(matrix.blocks()).cells)


def assert_same_cells(found, expected):
    assert found.schema == expected.schema
    assert naive.cells(found).tobytes() == naive.cells(expected).tobytes()


@pytest.mark.parametrize("missing", [None, 0, -0.0, -7, 1e-45])
def test_the_copy_on_the_card_has_the_hosts_bits(on_card, missing, monkeypatch):
    monkeypatch.setattr(adapter, "_CHUNK_CELLS", 1000)
    monkeypatch.setattr(adapter, "_TALLY_CELLS", 700)
    X = naive.awkward_table(500)
    X[:4, 0] = -0.0, 1e-45, -1e-40, 0
    found = gb.DMatrix(on_card(X), missing=missing)
    expected = gb.DMatrix(X, missing=missing)
    (block,), cells = found.blocks(), naive.cells(expected)
    assert_array_equal(block.count_present(), (cells == cells).sum(axis=0))
    assert_array_equal(block.count_zeros(), (cells == 0).sum(axis=0))
    assert is_on_card(found)
    assert_same_cells(found, expected)


@pytest.mark.parametrize("dtype", ["f8", "f2", "i8", "u1", "?"])
def test_any_type_and_layout_stays_on_the_card(on_card, dtype):
    X = np.asfortranarray(np.random.default_rng(0).uniform(0, 200, (60, 6)).astype(dtype))
    found = gb.DMatrix(on_card(X)[::2, 1:])
    assert is_on_card(found)
    assert_same_cells(found, gb.DMatrix(X[::2, 1:]))


@pytest.mark.parametrize(
    ("cell", "missing"), [(1e-42, None), (-1.1754943e-38, 0), (np.inf, np.inf)]
)
def test_values_that_cupy_cannot_convert_are_left_to_the_host(on_card, cell, missing):
    X = np.array([[1, 2], [cell, 0]])
    assert_same_cells(gb.DMatrix(on_card(X), missing=missing), gb.DMatrix(X, missing=missing))


def test_a_table_that_would_crowd_the_card_goes_to_the_host(on_card, monkeypatch):
    monkeypatch.setattr(adapter, "MEMORY_SHARE", 0)
    assert not is_on_card(gb.DMatrix(on_card(np.eye(3))))


@pytest.mark.parametrize("cell", [-np.inf, 1e39])
def test_an_infinity_is_refused_with_its_place(on_card, cell):
    with pytest.raises(gb.GlassboostError, match="row 1, column 0"):
        gb.DMatrix(on_card(np.array([[1, 2], [cell, 0]])))


def test_values_that_float32_merges_are_named(on_card):
    dates = np.array([[20240131], [20240132], [np.nan], [20240133]])
    with pytest.warns(gb.GlassboostWarning, match="merges the 3 distinct values"):
        assert is_on_card(gb.DMatrix(on_card(dates)))


def test_the_copy_is_private(on_card):
    given = on_card(np.ones((5, 2), np.float32))
    matrix = gb.DMatrix(given, missing=1)
    assert_array_equal(given.get(), 1)
    given[given == 1] = 5
    assert matrix.num_nonmissing() == 0


@pytest.mark.parametrize("kind", [gb.DMatrix, gb.QuantileDMatrix])
@pytest.mark.parametrize("free", [None, 40 * 5000], ids=["whole", "in parts"])
def test_training_and_prediction_leave_the_values_on_the_card(
    gpu, on_card, kind, free, monkeypatch
):
    arrays, params = table({}), {"device": gpu}
    expected = gb.train({}, on_host := kind(**arrays), 3)
    data, valid = (kind(**all_on_card(on_card, arrays)) for _ in range(2))
    if free:
        monkeypatch.setattr(open_device(gpu), "free_bytes", lambda: free)
        monkeypatch.setattr(binning, "SENT_CELLS", 3000)

    booster = gb.train(params, data, 3, evals=[(valid, "valid")], verbose_eval=False)

    assert booster.save_raw() == expected.save_raw()
    assert_array_equal(booster.predict(valid), expected.predict(on_host))
    assert is_on_card(valid)
    assert is_on_card(data)


def test_categories_observers_copies_and_the_cpu_take_the_values_from_the_card(gpu, on_card):
    arrays = table({}, n_rows=700)

    def matrix():
        return gb.DMatrix(**all_on_card(on_card, arrays), **CATEGORICAL)

    expected = model_bytes({}, on_host := gb.DMatrix(**arrays, **CATEGORICAL), "cpu")
    assert watch({"device": gpu, "nthread": 1}, matrix(), 3)[0].save_raw("json") == expected
    assert model_bytes({}, matrix(), "cpu") == expected
    data = gb.DMatrix(on_card(arrays["data"]))
    copy = pickle.loads(pickle.dumps(data))
    assert not is_on_card(data)
    assert_array_equal(naive.cells(copy), naive.cells(on_host))
    rows = np.array([5, 3])
    assert_same_cells(matrix().slice(on_card(rows)), on_host.slice(rows))


@pytest.mark.parametrize("kind", [gb.XGBRegressor, gb.XGBClassifier])
def test_estimators_fit_predict_and_score_as_on_numpy(gpu, on_card, kind):
    arrays = table({"num_class": 3}, n_rows=700)

    def results(device, data, label, weight):
        fitted = kind(n_estimators=2, device=device).fit(data, label, sample_weight=weight)
        in_place = fitted.get_booster().inplace_predict(data).tolist()
        return in_place, fitted.predict(data).tolist(), fitted.score(data, label, weight)

    assert results(gpu, **all_on_card(on_card, arrays)) == results("cpu", **arrays)


def test_one_column_needs_no_second_dimension(gpu, on_card):
    x = np.arange(50.0)
    booster = gb.train({"device": gpu}, gb.DMatrix(x[:, None], x), 2)
    assert_array_equal(booster.inplace_predict(on_card(x)), booster.inplace_predict(x))


def test_an_array_from_another_stream_is_waited_for_and_never_sent(gpu):
    if not gpu.startswith("cuda"):
        pytest.skip("Only a CUDA device shares CuPy's memory")
    import cupy

    X = np.random.default_rng(0).standard_normal((2_000_000, 12), np.float32)
    counts, label = open_device(gpu).counts, X[:, 0] * X[:, 1]
    with cupy.cuda.Stream(non_blocking=True):
        data, before = gb.DMatrix(cupy.asarray(X / 2) * 2, label), counts["bytes"]
        found = model_bytes({}, data, gpu)
    assert counts["bytes"] - before < X.nbytes
    assert found == model_bytes({}, gb.DMatrix(X, label), "cpu")
