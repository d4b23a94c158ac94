"""With `approx`, a device follows each tree's cuts and gives the CPU's model."""

import numpy as np
import pytest

import glassboost as gb
from glassboost.grow.gpu import pages
from tests.data.naive import Batches, in_batches
from tests.watching import CATEGORICAL, as_sparse, mixed_table

PARAMS = {"tree_method": "approx", "objective": "multi:softprob", "num_class": 3, "nthread": 1}
CONTAINERS = pytest.mark.parametrize("container", [np.asarray, as_sparse], ids=["dense", "sparse"])
X, SCORE = mixed_table(3000)
LABEL = np.digitize(SCORE, [0.5, 2])


def model_bytes(data, device, **params):
    return bytes(gb.train(PARAMS | params | {"device": device}, data, 3).save_raw("json"))


@CONTAINERS
@pytest.mark.parametrize("sampling", ["uniform", "gradient_based"])
def test_the_model_is_the_cpus(gpu, container, sampling):
    data = gb.DMatrix(container(X), LABEL, **CATEGORICAL)
    params = {"subsample": 0.7, "sampling_method": sampling}
    assert model_bytes(data, gpu, **params) == model_bytes(data, "cpu", **params)


@CONTAINERS
@pytest.mark.parametrize("kept_share", [0, 0.6])
def test_pages_kept_or_sent_each_time_give_the_cpus_model(gpu, container, kept_share, monkeypatch):
    monkeypatch.setattr(pages, "KEPT_SHARE", kept_share)
    parts = [b | {"data": container(b["data"])} for b in in_batches(1100, data=X, label=LABEL)]
    with gb.ExtMemQuantileDMatrix(Batches(parts, min_cache_page_bytes=0)) as data:
        assert len(list(data.blocks())) == 3
        assert model_bytes(data, gpu) == model_bytes(gb.DMatrix(container(X), LABEL), "cpu")
