"""What crosses between the host and a device, once the first round has set things up."""

import numpy as np
import pytest

import glassboost as gb
from glassboost.foundation.params import resolve
from glassboost.grow.gpu.discovery import open_device
from glassboost.training.trainer import Trainer
from tests.devices.test_same_bits import CLASSES, CONTAINERS, SETTINGS, matrix

# These leave a step of each round to the host.
WITH_MORE_COPIES = {"sampled vector", "by gradient", "quantile", "smoothed", "later formulas"}
DEPTHWISE = [name for name in SETTINGS if name not in {"lossguide", *WITH_MORE_COPIES}]


def later_rounds(params, data, gpu, **options):
    """Return what each round after the first spends, and the model."""
    counts, readings = open_device(gpu).counts, []

    class Reader(gb.callback.TrainingCallback):
        def after_iteration(self, *_):
            readings.append(counts.copy())

    booster = gb.train({**params, "device": gpu}, data, 3, callbacks=[Reader()], **options)
    return [readings[1] - readings[0], readings[2] - readings[1]], booster


@CONTAINERS
@pytest.mark.parametrize("setting", DEPTHWISE)
def test_a_depthwise_round_makes_four_copies_and_no_allocation(gpu, setting, container):
    params = SETTINGS[setting]
    for spent in later_rounds(params, matrix(params, container, n_rows=700), gpu)[0]:
        assert (spent["copies"], spent["allocations"]) == (4, 0)


@CONTAINERS
@pytest.mark.parametrize(
    ("params", "objective", "n_copies"),
    [
        ({}, lambda margin, data: (margin - data.get_label(), np.ones_like(margin)), 6),
        ({"objective": "reg:absoluteerror"}, None, 8),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.9]}, None, 8),
    ],
    ids=["custom", "absolute", "quantiles"],
)
def test_gradients_and_leaves_from_the_host_need_no_allocation(
    gpu, container, params, objective, n_copies
):
    data = matrix(params, container, n_rows=700)
    rounds, booster = later_rounds(params, data, gpu, obj=objective)
    assert [(spent["copies"], spent["allocations"]) for spent in rounds] == [(n_copies, 0)] * 2
    assert booster.save_raw() == gb.train(params, data, 3, obj=objective).save_raw()


@CONTAINERS
def test_approx_sends_new_bins_into_the_same_memory_and_leaves_the_matrix_its_own(gpu, container):
    params = SETTINGS["logistic"]
    data = matrix(params, container, n_rows=700)
    for spent in later_rounds(params | {"tree_method": "approx"}, data, gpu)[0]:
        assert spent["copies"] <= 7 and spent["allocations"] == 0
    expected = gb.train(params, matrix(params, container, n_rows=700), 3)
    assert later_rounds(params, data, gpu)[1].save_raw() == expected.save_raw()


def test_evaluation_and_early_stopping_add_two_copies(gpu):
    params = SETTINGS["logistic"] | SETTINGS["columns"] | {"eval_metric": ["error", "auc"]}
    data, held_out = (matrix(params, rows=rows) for rows in (slice(4000), slice(4000, None)))
    options = {"evals": [(data, "train"), (held_out, "valid")], "early_stopping_rounds": 5}
    for spent in later_rounds(params | {"subsample": 0.8}, data, gpu, **options)[0]:
        assert (spent["copies"], spent["allocations"]) == (6, 0)


def test_a_leafwise_round_makes_at_most_two_copies_a_split(gpu):
    params = {"grow_policy": "lossguide", "max_leaves": 100, "max_depth": 0}
    rounds, booster = later_rounds(params, matrix(params), gpu)
    assert booster.get_dump()[2].count("leaf") == 100
    assert rounds[1]["copies"] < 100


@pytest.mark.parametrize("setting", [{}, {"subsample": 0.5}, CLASSES])
def test_only_node_records_cross_in_an_unwatched_round(gpu, setting):
    data, counts = matrix(setting, n_rows=20_000), open_device(gpu).counts
    trainer = Trainer(resolve({**setting, "device": gpu, "max_depth": 3}, data.schema), data)
    trainer.boost()
    before = counts["bytes"]
    trainer.boost()
    assert 0 < counts["bytes"] - before < 20_000
