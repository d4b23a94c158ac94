"""Workers that each search a share of the features find all that one process does."""

from functools import cache

import numpy as np
import pytest
from scipy import sparse

import glassboost as gb
from benchmarks.traffic import results_on_ranks
from glassboost.cluster import butterfly
from glassboost.data import selection
from glassboost.data.tree_cuts import recutter
from glassboost.foundation.collective import ALONE, SingleWorker
from glassboost.grow import buffers, row_split
from glassboost.grow.nodes import SPLIT
from glassboost.grow.offers import Offers
from glassboost.training.callbacks import CallbackList
from glassboost.training.loop import run_rounds
from tests.watching import mixed_table

N_ROWS = 900
CLASSES = {"objective": "multi:softprob", "num_class": 3}
LOGISTIC = {"objective": "binary:logistic"}
SETTINGS = {
    "logistic": LOGISTIC,
    "refusals": {"gamma": 8, "min_child_weight": 40, "monotone_constraints": (1, 0, -1)},
    "interactions": {"interaction_constraints": [[0, 2], [1, 4, 7]], "max_cat_to_onehot": 20},
    "columns": CLASSES | {"colsample_bytree": 0.6, "colsample_bynode": 0.7, "subsample": 0.8},
    "vector": CLASSES | {"multi_strategy": "multi_output_tree"},
    "lossguide": CLASSES | {"grow_policy": "lossguide", "max_leaves": 12},
    "approx": LOGISTIC | {"tree_method": "approx", "max_bin": 16},
    "negative hessians": {"negative_hessian": "keep"},
    "wide": LOGISTIC | {"max_bin": 8},
}
WATCHED = {
    "nothing": (),
    "shortlist": ("tree", "best_candidates"),
    "histograms": ("tree", "histogram", "split_candidates"),
}


def table(setting):
    """Each column has a twin, on another worker, so that every gain is tied."""
    X, score = mixed_table(N_ROWS)
    X, types = np.hstack([X, X]), list("qcqqcqq" * 2)
    if setting == "wide":
        X = sparse.random_array((N_ROWS, 300), density=0.03, format="csr", dtype="f4", rng=0)
        score, types = 1 + X @ np.linspace(-3, 3, 300), None
    objective = SETTINGS[setting].get("objective", "")
    edges = {"binary:logistic": [1], "multi:softprob": [0.5, 2]}.get(objective)
    return X, np.digitize(score, edges) if edges else score, types


def cancelling(margin, data):
    """Rows of opposite pairs make bins that look empty."""
    label = data.get_label()
    return np.sign(margin - label), np.where(label > 2, -1, 1)


def train(setting, watched, peers=ALONE):
    """Return the model and the events. Of three or more workers, the second has no rows."""
    X, y, types = table(setting)
    edges = N_ROWS * np.arange(peers.size + 1) ** 2 // peers.size**2
    edges[1] = edges[min(2, peers.size)] if peers.size > 2 else edges[1]
    rows = slice(*edges[peers.rank : peers.rank + 2])
    data = gb.DMatrix(X[rows], y[rows], feature_types=types, enable_categorical=True)
    events = []

    def note(event):
        events.append(repr((event.keyword, event.tree, event.node, listed(event.array))))

    observers = [gb.Observer(note, WATCHED[watched])] if WATCHED[watched] else []
    depth = 2 if watched == "histograms" else 4
    params = {"max_depth": depth, "max_bin": 32, "nthread": 1 + peers.rank % 2}
    booster = gb.Booster(params | SETTINGS[setting])
    objective = cancelling if setting == "negative hessians" else None
    booster = run_rounds(booster, data, 2, [], CallbackList(observers), objective, None, peers)
    return bytes(booster.save_raw("json")), events


def listed(array):
    return [array[name].tolist() for name in array.dtype.names or ()] or array.tobytes()


train_alone = cache(train)


def assert_same_as_alone(n_workers, setting, watched):
    expected = train_alone(setting, watched)
    assert bool(expected[1]) == (watched != "nothing")
    for found in results_on_ranks(n_workers, lambda peers: train(setting, watched, peers)):
        assert found == expected


@pytest.mark.parametrize("watched", WATCHED)
@pytest.mark.parametrize("setting", SETTINGS)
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
