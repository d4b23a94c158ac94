import os
import subprocess
import sys

import numpy as np
import pytest

import glassboost as gb
from tests.watching import mixed_table, watch


def test_the_action_gets_exactly_the_matching_events_and_the_model_is_the_same():
    data, stops = gb.DMatrix(*mixed_table(100)), []
    stop = gb.Breakpoint(lambda e: e.iteration == 1 and e.depth == 2, stops.append)
    booster, (plain, log) = gb.train({}, data, 2, callbacks=[stop]), watch({}, data)
    expected = [(e.keyword, e.node) for e in log if (e.iteration, e.depth) == (1, 2)]
    assert [(e.keyword, e.node) for e in stops] == expected != []
    assert booster.save_raw() == plain.save_raw()


def test_a_nan_gradient_is_seen_before_training_refuses_it():
    def objective(margin, data):
        return np.where(np.arange(100) == 7, np.nan, margin), np.ones(100)

    stops = []
    stop = gb.Breakpoint(lambda e: np.isnan(e.array).any(), stops.append, keywords="gradient")
    with pytest.raises(gb.GlassboostError, match="row 7"):
        gb.train({}, gb.DMatrix(*mixed_table(100)), obj=objective, callbacks=[stop])
    assert [np.isnan(event.array).argmax() for event in stops] == [7]


def test_the_default_action_opens_the_debugger_with_the_event_at_hand():
    script = """if True:
        import glassboost as gb
        stop = gb.Breakpoint(lambda event: event.iteration == 1, keywords="gradient")
        data = gb.DMatrix([[0], [1], [2]], [0, 1, 5])
        print("rounds", gb.train({}, data, 3, callbacks=[stop]).num_boosted_rounds())
    """
    done = subprocess.run(
        [sys.executable, "-c", script],
        input="p (event.keyword, event.iteration, array.shape)\ncontinue\n",
        env=os.environ | {"PYTHONBREAKPOINT": ""},
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert "Stopped at gradient, iteration 1" in done.stderr
    assert "(Pdb) ('gradient', 1, (3, 1))" in done.stdout
    assert "rounds 3" in done.stdout


def test_a_condition_must_be_a_function():
    with pytest.raises(gb.GlassboostError, match="condition must be callable"):
        gb.Breakpoint("iteration == 3")
