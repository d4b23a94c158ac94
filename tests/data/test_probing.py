"""A few look-ups in a sorted column give the cuts of all of it."""

import numpy as np
import pytest

from glassboost.data.probing import probe_bin_starts
from glassboost.data.quantiles import keys_of, values_of
from tests.data import naive


def probed(column, weight, max_bin):
    """Return the inner cuts, and the number of look-ups in each request."""
    keys, inverse = np.unique(keys_of(column), return_inverse=True)
    masses, requests = np.zeros(len(keys), np.int64), []
    np.add.at(masses, inverse, weight)
    through = np.cumsum(masses)

    def look_up(asked):
        requests.append(asked.shape[1])
        at = through.searchsorted(asked[1], "right")
        return np.stack([keys[at], through[at] - masses[at], through[at]])

    return values_of(probe_bin_starts(look_up, through[-1:], max_bin).keys)[1:].tolist(), requests


@pytest.mark.parametrize("seed", range(4))
def test_any_weights_give_the_cuts_of_the_definition(seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        n_values, max_bin = rng.integers(1, 200), int(rng.integers(2, 40))
        column = rng.standard_normal(n_values).astype(np.float32)
        weight = (2 ** rng.uniform(0, rng.choice([1, 4, 12, 50]), n_values)).astype(np.int64)
        weight[rng.random(n_values) < rng.choice([0, 0.1])] *= 12
        assert probed(column, weight, max_bin)[0] == naive.inner_cuts(column, weight, max_bin)


def test_a_column_with_no_heavy_value_takes_one_request():
    column = np.random.default_rng(0).standard_normal(100_000).astype(np.float32)
    assert probed(column, 1, 256)[1] == [257]


def test_heavy_values_take_few_requests_and_leave_most_of_a_column_unread():
    for column in naive.tied_table(300_000, 0).T:
        _, requests = probed(column.copy(), 1, 256)
        assert len(requests) <= 6
        assert sum(requests) < 8000
