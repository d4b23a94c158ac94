"""The view of a run says how well each quantity is known."""

import numpy as np
import pytest

import glassboost as gb
from glassboost.analysis.view import EXACT, Certainty, RunView, Tolerance
from tests.diff.planted import record
from tests.replaying.models import RARE_SEED, table, trained

QUANTITIES = ("intercept", "gradient", "cover", "gain", "leaf_value")


def test_a_recorded_run_is_exact(tmp_path):
    run = RunView(record(tmp_path))

    assert {run.tolerance(quantity, 1) for quantity in QUANTITIES} == {EXACT}
    assert {run.certainty(name) for name in ("gradient", "cuts", "eta")} == {Certainty.RECORDED}


def test_a_replay_tells_what_was_verified_from_what_was_given_or_guessed(tmp_path):
    run = RunView(gb.replay(*trained({}, *table()), tmp_path, {"max_depth": 3}))

    known = [run.certainty(name) for name in ("gradient", "max_depth", "cuts")]

    assert known == [Certainty.VERIFIED, Certainty.GIVEN, Certainty.INFERRED]
    assert [each.is_guess for each in known] == [False, False, True]
    assert all(0 < run.tolerance(quantity, 1).relative < 1e-4 for quantity in QUANTITIES)


@pytest.mark.filterwarnings("ignore:.*rows-sampled")
def test_a_replays_nodes_have_the_trainers_sums_and_not_those_of_all_rows(tmp_path):
    X, y = table()
    trace = gb.replay(*trained({"subsample": 0.5} | RARE_SEED, X, y), tmp_path)

    (tree,) = RunView(trace).trees(2)

    assert tree.root.n_rows == len(X)
    assert tree.root.hess == trace.model.trees[2].cover[0] < 0.6 * len(X)


def test_zero_tolerance_sees_the_last_bit_and_any_other_allows_its_share():
    x = np.array([1.0, 1000.0, np.inf])

    assert not EXACT.differ(x, x).any()
    assert EXACT.differ(x, np.nextafter(x, 0)).all()
    assert Tolerance(1e-3).differ(x, x + 0.5).tolist() == [True, False, False]
    assert not Tolerance(1e-3).widest(Tolerance(0, 0.5)).differ(x, x + 0.5).any()
