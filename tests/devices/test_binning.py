"""A device finds the CPU's cuts and bins. Each side gets its own matrix, which caches them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import glassboost as gb
from glassboost.data import sketch
from glassboost.grow.gpu import binning
from glassboost.grow.gpu.discovery import open_device
from glassboost.grow.processors import open_processor
from tests.data import naive
from tests.devices.test_same_bits import matrix, model_bytes, table
from tests.watching import CATEGORICAL
from tests.workers import on_workers

WEIGHTS = {
    "none": lambda rng, n: None,
    "some zero": lambda rng, n: rng.integers(0, 4, n),
    "of all sizes": lambda rng, n: 10 ** rng.uniform(-25, 8, n),
}


def hard_table(n_rows):
    """Its first column has category codes, and its second both zeros."""
    rng = np.random.default_rng(n_rows)
    codes = rng.choice([0, 1, 2, 9, np.nan], n_rows)
    zeros = rng.choice([-0.0, 0.0, -1e-45, 1e-45, np.finfo(np.float32).max], n_rows)
    others = naive.awkward_table(n_rows), naive.tied_table(n_rows, 0)
    X = np.column_stack([codes, zeros, *others]).astype(np.float32)
    return {"data": X, "feature_types": ["c"] + ["q"] * (X.shape[1] - 1)}


def assert_same_bins(gpu, max_bin, **arguments):
    binner = open_processor(gpu, 1).binner()
    found = gb.DMatrix(**arguments).binned(max_bin, 1, binner=binner)
    expected = gb.DMatrix(**arguments).binned(max_bin, 2)
    for ours, theirs in zip(found.cuts.to_xgboost(), expected.cuts.to_xgboost(), strict=True):
        assert ours.tobytes() == theirs.tobytes()
    by_column = expected.pages[0].load().by_column
    assert_array_equal(np.asarray(found.pages[0].held), by_column, strict=True)
    assert_array_equal(naive.unpack(found), by_column.T)


@pytest.fixture(params=["copied", "looked up"])
def sorted_columns(request, monkeypatch):
    if request.param == "looked up":
        monkeypatch.setattr(binning, "COPIED_ROWS_A_BIN", 0)


@pytest.mark.usefixtures("sorted_columns")
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize(
    ("n_rows", "max_bin"), [(1, 256), (129, 2), (2048, 7), (4500, 255), (4500, 256), (4500, 3000)]
)
def test_cuts_and_bins_are_the_cpus(gpu, n_rows, max_bin, weights):
    weight = WEIGHTS[weights](np.random.default_rng(0), n_rows)
    assert_same_bins(gpu, max_bin, weight=weight, **hard_table(n_rows))


@pytest.mark.parametrize("weights", ["none", "some zero"])
def test_a_table_that_fills_a_card_has_the_cpus_bins(gpu, weights):
    n_rows = 70_000 if open_device(gpu).description.kind == "cpu" else 3_000_017
    weight = WEIGHTS[weights](np.random.default_rng(0), n_rows)
    assert_same_bins(gpu, 256, weight=weight, **hard_table(n_rows))


@pytest.mark.parametrize(("max_bin", "n_rows"), [(256, 300), (257, 300), (2**20, 66_000)])
def test_codes_are_as_narrow_as_the_cpus(gpu, max_bin, n_rows):
    assert_same_bins(gpu, max_bin, data=np.arange(n_rows)[:, None])


def test_a_wide_table_has_the_cpus_bins(gpu):
    X = np.random.default_rng(0).standard_normal((150, 70))
    assert_same_bins(gpu, 16, data=np.where(X > 1, np.nan, X))


def test_a_table_of_categories_alone_is_binned(gpu):
    assert_same_bins(gpu, 16, data=np.arange(600).reshape(-1, 2), feature_types=["c", "c"])


def test_values_beyond_given_cuts_go_to_the_nearest_bin(gpu):
    X = np.array([[-9, 3], [30, np.nan], [39, -1], [500, 0]])
    assert_same_bins(gpu, None, data=X, cuts=([0, 4, 6], [0, 30, 40, 50, -5, np.inf]))


@pytest.mark.usefixtures("sorted_columns")
@pytest.mark.parametrize("weights", ["none", "some zero"])
def test_a_small_card_with_used_memory_works_in_parts(gpu, weights, monkeypatch):
    device, rng, n_rows = open_device(gpu), np.random.default_rng(0), 2500
    allocate, sizes, free = device.allocate, [], 112 * n_rows

    def used_memory(n_bytes):
        sizes.append(n_bytes)
        device.upload(memory := allocate(n_bytes), rng.integers(0, 256, n_bytes, np.uint8), 0)
        return memory

    monkeypatch.setattr(device, "allocate", used_memory)
    monkeypatch.setattr(device, "free_bytes", lambda: free)
    monkeypatch.setattr(binning, "SENT_CELLS", 7000)
    assert_same_bins(gpu, 32, weight=WEIGHTS[weights](rng, n_rows), **hard_table(n_rows))
    assert max(sizes) <= free / 4


def test_a_table_is_sent_once_and_little_comes_back(gpu):
    X = np.random.default_rng(0).standard_normal((40_000, 4), np.float32)
    counts, binner = open_device(gpu).counts, open_processor(gpu, 1).binner()
    before = counts["bytes"]
    gb.DMatrix(X).binned(64, 1, binner=binner)
    assert X.nbytes < counts["bytes"] - before < 1.05 * X.nbytes


def estimator_bytes(arrays, device):
    X, y, weight = arrays.values()
    fitted = gb.XGBRegressor(n_estimators=2, device=device, **CATEGORICAL)
    fitted.fit(X, y, sample_weight=weight, eval_set=[(X[:99], y[:99])], verbose=False)
    return fitted.get_booster().save_raw()


WAYS_IN = {
    "DMatrix": lambda arrays, device: model_bytes({}, gb.DMatrix(**arrays), device),
    "QuantileDMatrix": lambda arrays, device: model_bytes({}, gb.QuantileDMatrix(**arrays), device),
    "ref": lambda arrays, device: model_bytes(
        {}, gb.QuantileDMatrix(**arrays, ref=gb.QuantileDMatrix(arrays["data"][:900])), device
    ),
    "estimator": estimator_bytes,
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_an_unwatched_training_sorts_and_bins_nothing_on_the_host(gpu, way, monkeypatch):
    expected = WAYS_IN[way](table({}), "cpu")
    monkeypatch.delattr(sketch, "_dense_bin_starts")
    monkeypatch.delattr("glassboost.data.binning._dense_bins")
    assert WAYS_IN[way](table({}), gpu) == expected


def test_each_worker_bins_its_rows_on_the_device(gpu):
    def work(collective):
        data = matrix({}, rows=slice(1500 * collective.rank, 1500 * collective.rank + 1500))
        binned = data.binned(None, 1, collective, binner=open_processor(gpu, 1).binner())
        return np.asarray(binned.pages[0].held).T

    expected = naive.unpack(matrix({}, rows=slice(3000)).binned(None, 1))
    assert_array_equal(np.concatenate(on_workers(2, work)), expected)


def test_approx_leaves_a_matrixs_bins_as_they_were(gpu):
    params = {"objective": "binary:logistic", "max_bin": 16}
    data, expected = matrix(params), model_bytes(params, matrix(params), "cpu")
    model_bytes({**params, "tree_method": "approx"}, data, gpu)
    assert model_bytes(params, data, gpu) == expected
