import numpy as np
import pytest
import xgboost as xgb

import glassboost as gb
from glassboost.data import selection
from tests.data import naive
from tests.data.naive import Batches, as_csr, assert_same_cuts, in_batches, tied_table
from tests.workers import on_workers


def bins_of(column, weight=None, max_bin=256):
    return naive.unpack(gb.DMatrix(column[:, None], weight=weight).binned(max_bin, 1))[:, 0]


@pytest.mark.parametrize("heavy", [[0], [10], [4], [0.001], [9.999], [1, 2, 3, 8]])
def test_a_heavy_value_has_a_bin_to_itself_and_the_others_share_the_rest_evenly(heavy):
    rng = np.random.default_rng(0)
    light = rng.uniform(0.0001, 9.9999, 20_000)

    bins = bins_of(np.concatenate([light, np.repeat(heavy, 100_000)]))

    light_bins, heavy_bins = bins[: len(light)], bins[len(light) :]
    assert len(set(heavy_bins)) == len(heavy)
    assert set(light_bins) == set(range(256)) - set(heavy_bins)
    assert np.bincount(light_bins).max() <= 1.03 * len(light) / (256 - len(heavy))


def test_many_heavy_values_leave_bins_for_a_long_tail():
    rng = np.random.default_rng(0)
    heavy, between, tail = np.arange(120), np.arange(120) + 0.5, rng.uniform(200, 900, 13_600)

    bins = bins_of(np.concatenate([tail, between, np.repeat(heavy, 1000)]))

    assert bins.max() == 255
    assert np.bincount(bins[: len(tail)]).max() <= 2 * (len(tail) + len(between)) / (256 - 120)


def test_a_column_with_no_heavy_value_has_the_plain_quantiles():
    column = np.random.default_rng(0).permutation(np.arange(25_600) // 7)
    _, cuts = gb.DMatrix(column[:, None]).get_quantile_cut()
    assert cuts[1:-1].tolist() == np.sort(column)[100::100].tolist()


@pytest.mark.parametrize(("share_of_zeros", "first_weight"), [(0.9, 1), (0.99, 1), (0, 1e7)])
def test_the_rows_beside_a_heavy_value_are_fitted_as_well_as_by_xgboost(
    share_of_zeros, first_weight
):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 100_000) * (rng.random(100_000) >= share_of_zeros)
    weight = np.append(first_weight, np.ones(len(x) - 1))

    def error(library):
        data = library.DMatrix(x[:, None], x, weight=weight)
        predicted = library.train({"nthread": 1}, data, 50).predict(data)
        return np.sqrt(np.mean((predicted - x)[x > 0] ** 2))

    assert error(gb) <= 1.05 * error(xgb)


@pytest.mark.parametrize("budget", [64, 4096])
@pytest.mark.parametrize("max_bin", [2, 5, 32, 100])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_every_way_of_holding_the_rows_gives_the_cuts_of_the_definition(
    is_weighted, max_bin, budget, monkeypatch
):
    monkeypatch.setattr(selection, "COUNTER_BUDGET", budget)
    X, weight = tied_table(2000, max_bin), np.ones(2000)
    if is_weighted:
        weight = np.append([1e7, 300], np.random.default_rng(0).integers(0, 4, 1998))

    indptr, values = whole = gb.QuantileDMatrix(
        X, weight=weight, max_bin=max_bin
    ).get_quantile_cut()

    for j, column in enumerate(X.T):
        inner = values[indptr[j] + 1 : indptr[j + 1] - 1]
        assert inner.tolist() == naive.inner_cuts(column, weight, max_bin)

    def of_share(collective):
        rows = slice(collective.rank, None, collective.size)
        share = gb.DMatrix(X[rows], weight=weight[rows])
        return share.binned(max_bin, 2, collective).cuts.to_xgboost()

    for cuts in on_workers(3, of_share):
        assert_same_cuts(cuts, whole)
    for table in X, as_csr(X):
        batches = Batches(in_batches(700, data=table, weight=weight), min_cache_page_bytes=0)
        paged = gb.ExtMemQuantileDMatrix(batches, max_bin=max_bin)
        assert_same_cuts(paged.get_quantile_cut(), whole)
