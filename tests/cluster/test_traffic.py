"""Limits on what workers send, counted on real sockets."""

import numpy as np
import pytest
from scipy import sparse

import glassboost as gb
from benchmarks import traffic
from benchmarks.workloads import dense_table
from glassboost.data.tree_cuts import recutter
from glassboost.training.callbacks import CallbackList
from glassboost.training.loop import run_rounds

MB = 10**6


@pytest.fixture(scope="module")
def table():
    return dense_table(200_000)


def most_bytes(counts):
    return [each[:, 0].max() for each in counts]


def test_the_busiest_of_eight_sends_5_mb_a_round_and_30_for_the_cuts_at_most(table):
    before, first, later = most_bytes(traffic.count(*table, 8, rounds=2))
    assert 0.1 * MB < before < 1 * MB
    assert max(first, later) < 1.5 * MB


def test_no_number_of_rows_costs_more_than_one_copy_of_each_histogram():
    """These rows fill every bin of every node, so more would add nothing."""
    _, first, later = most_bytes(traffic.count(*dense_table(60_000), 8, rounds=3, max_bin=32))
    every_bin = 16 * traffic.HISTOGRAMS * 28 * 32
    assert every_bin / 4 < later < every_bin
    assert first < every_bin


@pytest.mark.parametrize("most_shared_rows", [recutter.MOST_SHARED_ROWS, 0])
def test_approx_sends_few_bytes_for_each_trees_cuts(table, most_shared_rows, monkeypatch):
    monkeypatch.setattr(recutter, "MOST_SHARED_ROWS", most_shared_rows)
    X, y = (array[:80_000] for array in table)  # Just too many cells to send the values.
    before, first, later = most_bytes(traffic.count(X, y, 8, rounds=2, tree_method="approx"))
    assert before + first < 4 * MB
    assert later < 3 * MB


def test_the_model_predicts_the_counts_of_more_workers_than_it_was_fitted_to():
    X, y = dense_table(40_000)
    cuts = gb.DMatrix(X).binned(256, 1).cuts
    counts = {n_workers: traffic.count(X, y, n_workers, rounds=3) for n_workers in (2, 4, 8, 11)}
    size_of = traffic.fitted_size({size: counts[size] for size in (2, 4, 8)}, len(y))
    for n_workers, counted in counts.items():
        n_bytes, n_messages, n_hops = counted.later_round.max(axis=0)
        found = traffic.model(n_workers, len(y), cuts, size_of)
        assert (found.n_messages, found.n_hops) == (n_messages, n_hops)
        assert found.n_bytes == pytest.approx(n_bytes, rel=0.1)  # The sizes are a fitted line.


def bytes_a_round(X, y, listeners=(), **params):
    def run(peers):
        meter, rows = traffic.Meter(peers), slice(peers.rank, None, peers.size)
        booster, data = gb.Booster({"nthread": 1} | params), gb.DMatrix(X[rows], y[rows])
        run_rounds(booster, data, 2, [], CallbackList([meter, *listeners]), None, None, peers)
        return meter.readings[2][0] - meter.readings[1][0]

    return max(traffic.results_on_ranks(4, run))


def test_wide_sparse_rows_cost_their_cells_and_not_the_bins_even_with_a_shortlist():
    X = sparse.random_array((2000, 2000), density=0.005, format="csr", dtype="f4", rng=0)
    y = X @ np.linspace(-1, 1, 2000)
    unwatched = bytes_a_round(X, y, max_depth=4)
    # A worker's cell is in the root, and in at most one summed node at each depth below.
    assert unwatched < 16 * 4 * X.nnz / 4
    shortlist = gb.Observer(lambda event: None, "best_candidates")
    assert bytes_a_round(X, y, [shortlist], max_depth=4) < unwatched + 10_000


def test_columns_that_a_tree_did_not_draw_are_not_sent():
    X, y = dense_table(20_000)
    assert bytes_a_round(X, y, colsample_bytree=0.25) < 0.4 * bytes_a_round(X, y)
