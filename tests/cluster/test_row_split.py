"""Workers that each search a share of the features find all that one process does."""

from itertools import product

import numpy as np
import pytest

import glassboost as gb
from benchmarks.traffic import results_on_ranks
from glassboost.cluster import butterfly
from glassboost.data import selection
from glassboost.data.tree_cuts import recutter
from glassboost.foundation.collective import SingleWorker
from glassboost.grow import buffers, row_split
from glassboost.grow.nodes import SPLIT
from glassboost.grow.offers import Offers
from tests.uneven_rows import SETTINGS, train, train_alone


def assert_same_as_alone(n_workers, setting, watched):
    expected = train_alone(setting, watched)
    assert bool(expected[1]) == (watched != "nothing")
    for found in results_on_ranks(n_workers, lambda peers: train(setting, watched, peers)):
        assert found == expected


@pytest.mark.parametrize(
    ("setting", "watched"),
    [
        *product(SETTINGS, ["nothing", "shortlist"]),
        *product(["refusals", "columns", "vector", "negative hessians"], ["histograms"]),
    ],
)
def test_every_worker_has_the_model_and_the_events_of_one_process(setting, watched, monkeypatch):
    monkeypatch.setattr(butterfly, "MOST_GROUPS", 2)  # Three levels, and unequal groups.
    assert_same_as_alone(5, setting, watched)


@pytest.mark.parametrize("n_workers", [2, 17])
def test_workers_may_be_few_or_outnumber_the_features(n_workers):
    assert_same_as_alone(n_workers, "logistic", "shortlist")


@pytest.mark.parametrize("setting", ["logistic", "lossguide"])
def test_counting_rows_first_changes_nothing(setting, monkeypatch):
    monkeypatch.setattr(row_split, "_CELLS_WORTH_COUNTING", 0)
    assert_same_as_alone(3, setting, "shortlist")


def test_dropped_histograms_change_nothing(monkeypatch):
    train_alone("lossguide", "shortlist")
    monkeypatch.setattr(buffers, "MAX_BUFFERS", 4)
    assert_same_as_alone(3, "lossguide", "shortlist")


@pytest.mark.parametrize(("n_workers", "setting"), [(17, "approx"), (10, "wide")])
def test_cuts_from_counters_are_the_same(n_workers, setting, monkeypatch):
    train_alone(setting, "nothing")
    monkeypatch.setattr(selection, "COUNTER_BUDGET", 2000)
    monkeypatch.setattr(recutter, "MOST_SHARED_ROWS", 0)
    assert_same_as_alone(n_workers, setting, "nothing")


@pytest.mark.parametrize("n_workers", [1, 2, 7, 100])
def test_shares_cover_the_features_and_differ_by_at_most_the_widest(n_workers):
    X = np.random.default_rng(0).integers(0, np.arange(1, 200, 3), (2000, 67))
    cuts = gb.DMatrix(X).binned(256, 1).cuts
    edges = row_split.feature_shares(cuts, n_workers)
    assert (edges[0], edges[-1], len(edges)) == (0, 67, n_workers + 1)
    sizes, widest = np.diff(cuts.slot_offsets[edges]), np.diff(cuts.slot_offsets).max()
    assert np.abs(sizes - sizes.mean()).max() <= widest


@pytest.mark.parametrize(
    ("feature", "last_bin", "verdict", "code_byte"),
    [(14, 0, 0, 0), (0, 256, 0, 0), (0, -2, 0, 0), (0, 0, 200, 0), (1, 2, 0, 128), (1, 1, 0, 1)],
    ids=["feature", "high bin", "low bin", "verdict", "count of codes", "code"],
)
def test_a_malformed_offer_is_refused(feature, last_bin, verdict, code_byte, monkeypatch):
    class Garbled(SingleWorker):
        def allmerge(self, array, merge):
            array[0, 0, :2] = np.array([(feature, last_bin, 1, False, verdict)], SPLIT).view("i8")
            array[0, 0, -1] = code_byte
            return array

    monkeypatch.setattr(row_split, "Offers", lambda *given: Offers(*given[:2], Garbled()))
    with pytest.raises(gb.GlassboostError, match="malformed"):
        results_on_ranks(2, lambda peers: train("logistic", "nothing", peers))
