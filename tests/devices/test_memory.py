"""A card's memory is scarce, and comes with whatever its last user left there."""

import gc
from weakref import WeakSet

import numpy as np
import pytest

import glassboost as gb
from glassboost.grow import buffers
from glassboost.grow.gpu.discovery import open_device
from tests.devices.test_same_bits import (
    CONTAINERS,
    SETTINGS,
    Batches,
    assert_same_model,
    matrix,
    table,
)


@pytest.fixture
def held(gpu, monkeypatch):
    """A function that lists the bytes of each array that is now on the device."""
    device, alive = open_device(gpu), WeakSet()
    real = device.empty

    def empty(shape, dtype):
        alive.add(buffer := real(shape, dtype))
        return buffer

    monkeypatch.setattr(device, "empty", empty)
    return lambda: [buffer.size * buffer.dtype.itemsize for buffer in alive]


@CONTAINERS
@pytest.mark.parametrize("setting", ["one-hot", "sampled vector", "lossguide", "columns", "forest"])
def test_what_fresh_memory_holds_changes_nothing(gpu, setting, container, monkeypatch):
    device, rng = open_device(gpu), np.random.default_rng(0)
    real = device.allocate

    def allocate(n_bytes):
        device.upload(memory := real(n_bytes), rng.integers(0, 256, n_bytes, np.uint8), 0)
        return memory

    monkeypatch.setattr(device, "allocate", allocate)
    assert_same_model(SETTINGS[setting], matrix(SETTINGS[setting], container, n_rows=700), gpu)


def test_small_trees_take_little_memory(gpu, held):
    data = matrix({}, n_rows=700)
    booster = gb.Booster({"device": gpu, "max_depth": 3}, [data])
    booster.update(data, 0)
    assert 0 < sum(held()) < 2**20


@pytest.mark.parametrize("most", [2, 5, 23])
def test_histograms_outlive_the_growth_of_their_buffers(gpu, most, monkeypatch):
    monkeypatch.setattr(buffers, "MAX_BUFFERS", most)
    assert_same_model({}, matrix({}, n_rows=700), gpu)


def test_boosters_share_one_copy_of_a_matrix_until_it_is_gone(gpu, held):
    arrays = table({}, n_rows=700)
    data = gb.DMatrix(**arrays)
    boosters = [gb.train({"device": gpu, "max_depth": depth}, data, 1) for depth in (1, 2, 3)]
    for booster in boosters:
        booster.predict(data, pred_leaf=True)
    assert sorted(held()) == [2 * arrays["data"].size, 4 * arrays["data"].size]  # Bins and values.
    del data
    assert held() == []


def test_a_card_that_others_fill_keeps_no_pages(gpu, held, tmp_path, monkeypatch):
    parts = [table({}, rows=rows) for rows in (slice(0, 2100), slice(2100, None))]

    def grow(data):
        booster = gb.Booster({"device": gpu, "max_depth": 2}, [data])
        booster.update(data, 0)
        return sum(held()), booster.save_raw()

    with gb.ExtMemQuantileDMatrix(Batches(parts, tmp_path)) as data:
        with_pages, expected = grow(data)
        monkeypatch.setattr(open_device(gpu), "free_bytes", lambda: 0)
        without_pages, model = grow(data)
        assert with_pages - without_pages >= 2 * data.num_row() * data.num_col()
    assert model == expected


def test_an_evaluation_set_leaves_the_device_when_training_ends(gpu, held):
    params = {"device": gpu, "objective": "binary:logistic", "eval_metric": "auc"}
    data, held_out = matrix(params, n_rows=700), matrix(params, n_rows=900)
    booster = gb.train(params, data, 2, evals=[(held_out, "test")], verbose_eval=False)
    assert booster.num_boosted_rounds() == 2
    del data  # It keeps its bins.
    assert held() == []


def test_opencl_counts_our_own_arrays_as_in_use(gpu):
    if not gpu.startswith("opencl"):
        pytest.skip("CUDA says what is free")
    gc.collect()
    device = open_device(gpu)
    before, buffer = device.free_bytes(), device.empty((1000,), np.int32)
    assert device.free_bytes() == before - 4000
    del buffer
    assert device.free_bytes() == before
