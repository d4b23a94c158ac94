"""On real tables, a device gives the CPU's model and a trace with no difference from the CPU's."""

import pytest

import glassboost as gb
from tests.datasets import real_set
from tests.devices.test_same_bits import Batches

SAMPLING = {"subsample": 0.7, "colsample_bynode": 0.8}


def assert_same_run(train, gpu, folder):
    """`train(device, callbacks)` returns a booster. Unwatched, a device searches in another way."""
    models = [train(device, [gb.Recorder(folder / device[:3])]) for device in ("cpu", gpu)]
    assert len({bytes(model.save_raw("json")) for model in [*models, train(gpu, [])]}) == 1
    assert all(tree.n_nodes > 1 for tree in models[0].model.trees)
    one, other = gb.open_trace(folder / "cpu"), gb.open_trace(folder / gpu[:3])
    assert other.manifest["params"]["device"] == gpu
    assert gb.diff(one, other).first is None


@pytest.mark.parametrize("sampling", [{}, SAMPLING], ids=["whole", "sampled"])
@pytest.mark.parametrize("name", ["higgs", "adult", "agaricus", "letter"])
def test_in_memory(gpu, name, sampling, tmp_path):
    X, y, params, extra = real_set(name)
    data, rounds = gb.DMatrix(X, y, **extra), 2 if name == "letter" else 4

    def train(device, callbacks):
        return gb.train(params | sampling | {"device": device}, data, rounds, callbacks=callbacks)

    assert_same_run(train, gpu, tmp_path)


def test_out_of_core(gpu, tmp_path):
    X, y, params, _ = real_set("higgs")
    parts = [{"data": X[rows], "label": y[rows]} for rows in (slice(3000), slice(3000, None))]

    def train(device, callbacks):
        data = gb.DMatrix(X, y) if device == "cpu" else pages
        return gb.train(params | SAMPLING | {"device": device}, data, 3, callbacks=callbacks)

    with gb.ExtMemQuantileDMatrix(Batches(parts, tmp_path)) as pages:
        assert_same_run(train, gpu, tmp_path)


def test_on_two_dask_workers(gpu, tmp_path):
    import dask.array as da
    from distributed import Client, LocalCluster

    X, y, params, _ = real_set("higgs")
    X, params = X.to_numpy(), params | SAMPLING
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }

    def train(device, callbacks):
        if device == "cpu":
            return gb.train(params, gb.DMatrix(X, y), 3, callbacks=callbacks)
        own = params | {"device": device}
        return gb.dask.train(client, own, data, 3, callbacks=callbacks)["booster"]

    def halved(array):
        parts = zip((array[:3000], array[3000:]), sorted(client.nthreads()), strict=True)
        return da.concatenate(
            [
                da.from_delayed(client.scatter([part], [worker])[0], part.shape, part.dtype)
                for part, worker in parts
            ]
        )

    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        data = gb.dask.DaskDMatrix(client, halved(X), halved(y))
        assert_same_run(train, gpu, tmp_path)
