import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_array_equal
from scipy import sparse

from glassboost.data import blocks, by_column, column_sorting, quantiles, selection, sketch
from glassboost.data.dmatrix import DMatrix, QuantileDMatrix
from glassboost.data.external import ExtMemQuantileDMatrix
from glassboost.foundation.errors import GlassboostError
from tests.data import naive
from tests.data.naive import Batches, as_csr, assert_same_cuts, awkward_table, in_batches
from tests.workers import on_workers

N_ROWS = 1500
WEIGHTS = {
    "equal": np.full(N_ROWS, 0.1, np.float32),
    "whole": np.random.default_rng(1).integers(0, 4, N_ROWS).astype(np.float32),
    "skewed": np.random.default_rng(2).lognormal(0, 2, N_ROWS).astype(np.float32),
}


@pytest.fixture(params=[64, 4096, 2**21], ids=["many passes", "few passes", "gathered"])
def counter_budget(request, monkeypatch):
    monkeypatch.setattr(selection, "COUNTER_BUDGET", request.param)


@pytest.mark.parametrize("max_bin", [2, 7, 256, 1000])
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("container", [np.asarray, as_csr])
@pytest.mark.parametrize("shortest", [0, 2 * N_ROWS], ids=["our sort", "NumPy's"])
def test_cuts_are_the_exact_weighted_quantiles(container, weights, max_bin, shortest, monkeypatch):
    monkeypatch.setattr(column_sorting, "SHORTEST", shortest)
    X, weight = awkward_table(N_ROWS), WEIGHTS[weights]

    matrix = QuantileDMatrix(container(X), weight=weight, max_bin=max_bin)

    indptr, values = matrix.get_quantile_cut()
    for j, column in enumerate(X.T):
        floor, *inner, last = values[indptr[j] : indptr[j + 1]].tolist()
        assert inner == naive.inner_cuts(column, weight, max_bin)
        present = column[~np.isnan(column) & (weight > 0)]
        assert (floor < present).all() and (present < last).all()
        assert np.isfinite([floor, last]).all()


@pytest.mark.parametrize("max_bin", [2, 7, 40])
@pytest.mark.parametrize("container", [np.asarray, as_csr])
def test_cuts_are_exact_where_a_long_column_is_sorted_only_in_part(container, max_bin):
    rng, n_rows = np.random.default_rng(max_bin), 2800
    columns = [
        rng.uniform(-3e38, 3e38, n_rows),
        rng.uniform(-1e-41, 1e-41, n_rows),
        np.where(rng.random(n_rows) < 0.3, np.nan, rng.uniform(-2, -1, n_rows)),
        rng.integers(-500, 500, n_rows),
        rng.permutation(n_rows) // (n_rows // max_bin),  # Each value has exactly a bin's share.
        rng.permutation(n_rows) // (n_rows // max_bin - 1),
    ]
    X = np.column_stack(columns).astype(np.float32)

    indptr, values = QuantileDMatrix(container(X), max_bin=max_bin).get_quantile_cut()

    for j, column in enumerate(X.T):
        floor, *inner, last = values[indptr[j] : indptr[j + 1]].tolist()
        assert inner == naive.inner_cuts(column, np.ones(n_rows), max_bin)
        assert floor < np.nanmin(column) and np.nanmax(column) < last
        keys = quantiles.keys_of(column[~np.isnan(column)])
        kept = column_sorting.sort_columns(keys, np.array([0, len(keys)]), max_bin)
        assert kept.totals[0] == max_bin + 1


@pytest.mark.parametrize("n_threads", [2, 5, 32])
@pytest.mark.parametrize("container", [np.asarray, as_csr])
@pytest.mark.parametrize("weights", ["equal", "whole"])
def test_cuts_and_bins_ignore_the_number_of_threads(container, n_threads, weights, monkeypatch):
    X = awkward_table(N_ROWS)
    X[:200] = X[-300:] = np.nan
    expected = DMatrix(container(X), weight=WEIGHTS[weights]).binned(16, 1)
    for module in (by_column, sketch):
        monkeypatch.setattr(module, "TASK_ENTRIES", 10)
    monkeypatch.setattr(blocks, "CHUNK_CELLS", 10)

    matrix = DMatrix(container(X), weight=WEIGHTS[weights], nthread=n_threads)
    binned = matrix.binned(16, n_threads)

    assert matrix.num_nonmissing() == np.count_nonzero(~np.isnan(X))
    assert_same_cuts(binned.cuts.to_xgboost(), expected.cuts.to_xgboost())
    assert_array_equal(naive.unpack(binned), naive.bins(X, binned.cuts))


def test_columns_with_few_values_get_xgboosts_cuts():
    rng = np.random.default_rng(0)
    X = rng.integers(-100, 156, (3000, 6)) * np.array([1, 0.37, 1e9, 0, np.nan, 1e-9])
    X = np.column_stack([X, -500 - X[:, 0] % 3, rng.choice([0, 2, 9], 3000)])
    types = ["q"] * 7 + ["c"]

    theirs = xgb.QuantileDMatrix(X, feature_types=types, enable_categorical=True, nthread=1)

    assert_same_cuts(DMatrix(X, feature_types=types).get_quantile_cut(), theirs.get_quantile_cut())


@pytest.mark.parametrize("weighted", [False, True])
def test_cuts_ignore_row_order_threads_and_strips(weighted, monkeypatch):
    X, weight = awkward_table(N_ROWS), WEIGHTS["skewed" if weighted else "equal"]
    expected = DMatrix(X, weight=weight if weighted else None, nthread=1).get_quantile_cut()
    order = np.random.default_rng(0).permutation(N_ROWS)
    monkeypatch.setattr(sketch, "_STRIP_CELLS", 100)

    shuffled = DMatrix(X[order], weight=weight[order], nthread=3)

    assert_same_cuts(shuffled.get_quantile_cut(), expected)


def test_a_groups_weight_goes_to_each_of_its_rows():
    X, sizes, weight = awkward_table(N_ROWS), [1, 499, 700, 300], [900.0, 1, 0, 5]

    grouped = DMatrix(X, group=sizes, weight=weight)

    expected = DMatrix(X, weight=np.repeat(weight, sizes)).get_quantile_cut()
    assert_same_cuts(grouped.get_quantile_cut(), expected)


def test_a_tiny_weight_still_makes_a_value_present():
    _, values = DMatrix([[1], [2], [3]], weight=[1e30, 1e-30, 0]).get_quantile_cut()
    assert_array_equal(values, np.float32([-1e-5, 2, 4.00001]))


def test_the_largest_float32_lies_below_the_last_cut():
    largest = np.finfo(np.float32).max
    _, values = DMatrix([[-largest], [largest]]).get_quantile_cut()
    assert values.tolist() == [-largest, largest, np.inf]


@pytest.mark.parametrize("max_bin", [2, 16, 256])
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("container", [np.asarray, as_csr])
def test_pages_give_the_cuts_of_the_whole(container, weights, max_bin, counter_budget):
    X, weight = container(awkward_table(N_ROWS, seed=max_bin)), WEIGHTS[weights]
    batches = Batches(in_batches(700, data=X, weight=weight), min_cache_page_bytes=0)

    paged = ExtMemQuantileDMatrix(batches, max_bin=max_bin, nthread=2)

    whole = QuantileDMatrix(X, weight=weight, max_bin=max_bin)
    assert_same_cuts(paged.get_quantile_cut(), whole.get_quantile_cut())


@pytest.mark.parametrize("bounds", [(0, 750, 1500), (0, 0, 1500), (0, 1, 1500, 1500)])
@pytest.mark.parametrize("weights", ["equal", "skewed"])
def test_workers_get_the_cuts_of_the_whole(bounds, weights, counter_budget):
    X, weight, types = awkward_table(N_ROWS), WEIGHTS[weights], ["q"] * 8 + ["c"]
    X[:, 8] = np.arange(N_ROWS) // 100  # Only the last rows hold the largest code.
    whole = DMatrix(X, weight=weight, feature_types=types).binned(32, 1)

    def bin_share(collective):
        rows = slice(*bounds[collective.rank : collective.rank + 2])
        share = DMatrix(X[rows], weight=weight[rows] if len(X[rows]) else None, feature_types=types)
        return share.binned(32, 1, collective)

    shares = on_workers(len(bounds) - 1, bin_share)

    for share in shares:
        assert_same_cuts(share.cuts.to_xgboost(), whole.cuts.to_xgboost())
    tables = [naive.unpack(share) for share in shares if share.pages]
    assert_array_equal(np.concatenate(tables), naive.unpack(whole))


def test_workers_with_other_columns_are_refused():
    with pytest.raises(GlassboostError, match=r"same columns, but they have \[2, 3\]"):
        on_workers(2, lambda worker: DMatrix(np.ones((4, 2 + worker.rank))).binned(None, 1, worker))


@pytest.mark.parametrize("max_bin", [2, 100, 256, 300])
@pytest.mark.parametrize("n_rows", [1, 3, 130, N_ROWS])
@pytest.mark.parametrize("container", [np.asarray, as_csr])
def test_a_bin_is_the_number_of_cuts_at_or_below_the_value(container, n_rows, max_bin):
    X = awkward_table(n_rows)
    X[:, 1] = np.where(X[:, 1] < -1, np.nan, 3 * np.abs(X[:, 1]))
    types = ["q", "c"] + ["q"] * 7

    binned = DMatrix(container(X), feature_types=types).binned(max_bin, 2)

    assert_array_equal(naive.unpack(binned), naive.bins(X, binned.cuts))


@pytest.mark.parametrize(
    ("n_values", "has_missing", "dtype"),
    [(256, False, "u1"), (255, True, "u1"), (256, True, "u2"), (65536, True, "u4")],
)
def test_codes_take_the_narrowest_type_that_holds_them(n_values, has_missing, dtype):
    column = np.append(np.arange(n_values), np.nan if has_missing else 0)
    X = np.column_stack([column, np.full(n_values + 1, np.nan)])

    by_row = DMatrix(X).binned(n_values, 2).pages[0].load().by_row

    assert by_row.dtype == dtype
    assert_array_equal(by_row[:, 0], np.nan_to_num(column, nan=n_values))


def test_a_wide_sparse_matrix_has_bins_for_its_entries_only():
    X = sparse.coo_array(([1.0, 2, 3], ([0, 5, 99_999], [7, 7, 999_999])), (100_000, 1_000_000))

    binned = DMatrix(X).binned(None, 1)

    assert len(binned.cuts.values) == 1_000_001
    assert binned.pages[0].load().column_bins.tolist() == [0, 1, 0]


def test_given_cuts_are_used_and_values_beyond_them_take_the_end_bins():
    X = awkward_table(400)[:, :4]
    cuts = xgb.QuantileDMatrix(X[:50] / 4, max_bin=8, nthread=1).get_quantile_cut()

    for matrix in DMatrix(X, cuts=cuts), QuantileDMatrix(X, cuts=cuts):
        binned = matrix.binned(64, 1)
        assert_same_cuts(matrix.get_quantile_cut(), cuts)
        assert_array_equal(naive.unpack(binned), naive.bins(X, binned.cuts))


def test_given_cuts_gain_a_bin_for_each_further_code():
    matrix = DMatrix([[0], [3]], feature_types=["c"], cuts=([0, 2], [0, 1]))
    assert naive.unpack(matrix.binned(None, 1)).tolist() == [[0], [3]]


@pytest.mark.parametrize(
    ("cuts", "message"),
    [
        (([0, 2], [0, 1]), "2 columns need 3 entries"),
        (([0, 2, 9], [0, 1, 0]), "indptr must ascend"),
        (([0, 2.5, 3], [0, 1, 0]), "indptr must ascend"),
        (([0, 4, 3], [0, 1, 0]), "indptr must ascend"),
        (([0, 1, 2], [0, 0]), "feature 0 has no bin"),
        (([0, 3, 4], [0, 2, 2, 0]), "feature 0 must ascend"),
        (([0, 2, 3], [0, np.nan, 0]), "feature 0 must ascend"),
        (([0, 2, 4], [0, 1, 0, 2]), "feature 1 is categorical"),
        (([0, 2, 3], ["a", "b", "c"]), "arrays of numbers"),
        ("cuts", r"must be \(indptr, values\)"),
    ],
)
def test_malformed_cuts_are_refused(cuts, message):
    with pytest.raises(GlassboostError, match=message):
        DMatrix(np.ones((2, 2)), feature_types=["q", "c"], cuts=cuts)


def test_ref_lends_its_cuts_and_its_max_bin():
    train = QuantileDMatrix(awkward_table(500), max_bin=16)

    valid = QuantileDMatrix(awkward_table(50, seed=1), ref=train)

    assert_same_cuts(valid.get_quantile_cut(), train.get_quantile_cut())
    with pytest.raises(GlassboostError, match="Inconsistent max_bin"):
        QuantileDMatrix(awkward_table(50), ref=train, max_bin=32)
    with pytest.raises(GlassboostError, match="had 9 columns"):
        QuantileDMatrix(np.ones((3, 2)), ref=train)


def test_bins_are_kept_until_something_that_they_depend_on_changes():
    matrix = DMatrix(np.arange(100.0)[:, None])
    first = matrix.binned(4, 1)

    matrix.set_label(np.ones(100))
    matrix.feature_names = ["x"]
    assert matrix.binned(4, 2) is first
    assert matrix.binned(2, 1).cuts.values[0] == 50
    assert len(matrix.get_quantile_cut()[1]) == 3
    matrix.set_weight(np.arange(100) < 10)
    assert matrix.binned(2, 1).cuts.values[0] == 5
    matrix.feature_types = ["c"]
    assert len(matrix.binned(2, 1).cuts.values) == 100


def test_a_quantile_matrix_refuses_another_max_bin():
    with pytest.raises(GlassboostError, match="made for 256, but 16"):
        QuantileDMatrix(np.ones((2, 2))).binned(16, 1)


@pytest.mark.parametrize("max_bin", [1, 0, -5, 2.5, "8", 2**31])
def test_max_bin_out_of_range_is_refused(max_bin):
    with pytest.raises(GlassboostError, match="max_bin must be an integer from 2"):
        QuantileDMatrix(np.ones((2, 2)), max_bin=max_bin)
