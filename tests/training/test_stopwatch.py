import re

import pytest

import glassboost as gb
from tests.datasets import base_data


def test_verbosity_3_accounts_for_the_time_by_phase_and_changes_nothing(capsys):
    data = gb.DMatrix(*base_data())
    quiet = gb.train({"subsample": 0.5}, data, 3)
    assert "trained for" not in capsys.readouterr().err

    timed = gb.train({"subsample": 0.5, "verbosity": 3}, data, 3)

    shares = dict(re.findall(r"^  (\S.*?) +[\d.]+ s +([\d.]+)%$", capsys.readouterr().err, re.M))
    phases = {"cuts and bins", "gradients", "sampling", "partition", "histograms", "split search"}
    assert phases < set(shares)
    assert sum(map(float, shares.values())) == pytest.approx(100, abs=0.5)
    assert timed.save_raw() == quiet.save_raw()
