"""Workers on devices and on CPUs agree on splits, shortlists and histograms."""

import pytest

from tests.uneven_rows import WATCHED, train, train_alone
from tests.workers import on_workers


@pytest.mark.parametrize("watched", WATCHED)
@pytest.mark.parametrize("setting", ["refusals", "vector", "wide"])
def test_a_mixed_cluster_has_the_model_and_the_events_of_one_cpu(gpu, setting, watched):
    devices = [gpu, "cpu", gpu]
    for found in on_workers(3, lambda peers: train(setting, watched, peers, devices[peers.rank])):
        assert found == train_alone(setting, watched)
