"""A fault ends a job with its cause, and leaves a cluster that can go on."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import glassboost as gb
from tests.cluster.cases import (
    assert_same_model,
    case,
    in_process,
    on_cluster,
    placed,
    table,
    workers_of,
)
from tests.trace.test_durability import contents


def assert_nothing_is_left(client):
    def open_sockets():
        import gc
        import socket

        from glassboost.cluster.links import Link
        from glassboost.cluster.peers import Server

        ours = [each for each in gc.get_objects() if type(each) in (Server, Link)]
        held = [value for each in ours for value in vars(each).values()]
        return sum(isinstance(value, socket.socket) and value.fileno() >= 0 for value in held)

    assert set(client.run(open_sockets).values()) == {0}
    assert not any(client.processing().values())


@pytest.mark.parametrize("mode", [0, 1])
def test_an_error_on_one_rank_is_raised_as_it_is(client, mode, tmp_path):
    def strike(event):
        if event.rank == 3:
            raise KeyError("spanner")

    params, rows = case("sampling")
    dtrain = on_cluster(client, rows, workers_of(client), data_split_mode=mode)
    watchers = [gb.Recorder(tmp_path), gb.Observer(strike, "histogram", iterations=2)]
    with pytest.raises(KeyError, match="spanner"):
        gb.dask.train(client, params, dtrain, callbacks=watchers)
    trace = gb.open_trace(tmp_path)
    assert (trace.complete, trace.n_iterations) == (False, 2)
    assert trace.manifest["error"] == "KeyError: 'spanner'"
    assert_nothing_is_left(client)


def test_an_old_trace_stays_until_a_job_is_complete_and_a_live_one_is_refused(client, tmp_path):
    def train(n_rounds, *watchers):
        recorder = gb.Recorder(tmp_path, overwrite=True)
        gb.dask.train(client, params, dtrain, n_rounds, callbacks=[recorder, *watchers])

    def intrude(_):
        with pytest.raises(gb.GlassboostError, match="Another run is recording"):
            train(1)

    params, rows = case("sampling")
    dtrain = on_cluster(client, rows, workers_of(client, 2))
    watchers = [gb.Recorder(tmp_path), gb.Observer(intrude, "tree", 1)]
    gb.train(params, in_process(rows), 2, callbacks=watchers)
    before = contents(tmp_path)

    with pytest.raises(ZeroDivisionError):
        train(5, gb.Observer(lambda _: 1 / 0, "tree", 3))
    assert contents(tmp_path) == before
    train(4)
    assert (gb.open_trace(tmp_path).n_iterations, list(tmp_path.glob(".*"))) == (4, [])


def test_an_interrupted_client_stops_the_workers(client):
    def interrupt(line):
        raise KeyboardInterrupt

    params, rows = case("sampling")
    dtrain = on_cluster(client, rows, workers_of(client, 2))
    watchers = [gb.callback.EvaluationMonitor(logger=interrupt, period=10**6)]
    with pytest.raises(KeyboardInterrupt):
        gb.dask.train(
            client, params, dtrain, 10**6, evals=[(dtrain, "a")], verbose_eval=0, callbacks=watchers
        )
    assert_nothing_is_left(client)


def test_a_column_named_like_a_row_keeps_its_name_in_an_error(client):
    X = pd.DataFrame({"row 1": np.arange(600.0)})
    X.iloc[485] = np.inf
    dtrain = on_cluster(client, {"data": X, "label": np.zeros(600)}, workers_of(client, 2))
    with pytest.raises(gb.GlassboostError, match=r"row 485, column 0 \('row 1'\)"):
        gb.dask.train(client, {}, dtrain, 1)


def test_a_silent_worker_times_out(client):
    params, rows = case("sampling")
    dtrain = on_cluster(client, rows, workers_of(client, 2))
    gb.dask.train(client, params, dtrain, 1)  # So that compiling is not the silence.
    watchers = [gb.Observer(lambda event: time.sleep(5 * event.rank), "gradient")]
    with pytest.raises(gb.GlassboostError, match="worker 1 was silent for 3 seconds"):
        gb.dask.train(client, params, dtrain, callbacks=watchers, coll_cfg=gb.dask.Config(3))
    assert_nothing_is_left(client)


def test_a_matrix_whose_partitions_are_gone_is_refused(client):
    features = placed(client, table()[0], workers_of(client, 2))
    dtrain = gb.dask.DaskDMatrix(client, features)
    client.cancel(dtrain._fields["data"].futures)
    with pytest.raises(gb.GlassboostError, match="lost or cancelled"):
        gb.dask.train(client, {}, dtrain)


def test_two_jobs_share_workers_of_one_thread(client):
    params, rows = case("sampling")
    workers = workers_of(client, 3)
    matrices = [on_cluster(client, rows, order) for order in (workers, workers[::-1])]
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(lambda dtrain: gb.dask.train(client, params, dtrain), matrices):
            assert_same_model(result["booster"], gb.train(params, in_process(rows)))


def test_the_same_tree_check_names_the_worker_that_differs(client):
    class OwnRate(gb.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            model.set_param("eta", 0.1 if (epoch, self.rank) == (2, 1) else 0.3)

    params, rows = case("categories")
    params["debug_synchronize"] = True
    dtrain = on_cluster(client, rows, workers_of(client, 2))
    booster = gb.dask.train(client, params, dtrain, 3)["booster"]
    assert_same_model(booster, gb.train(params, in_process(rows), 3))
    rate = OwnRate()
    rate.rank = None
    watchers = [rate, gb.Observer(lambda event: setattr(rate, "rank", event.rank), "intercept")]
    with pytest.raises(gb.GlassboostError, match="round 2, worker 1 grew other trees"):
        gb.dask.train(client, params, dtrain, callbacks=watchers)


def test_bad_input_is_refused_by_name(client):
    def one_nan(margin, data):
        return np.where(data.get_label() == 1, np.nan, margin), np.ones(len(margin))

    X, y = table()
    workers = workers_of(client, 2)
    infinite, missing = X.copy(), y.copy()
    infinite[485, 2], missing[485] = np.inf, np.nan
    unpicklable = gb.Observer(threading.Lock().acquire)
    for rows, arguments, cause in [
        ({"data": infinite}, {}, r"row 485, column 2 "),
        ({"label": missing}, {}, r"label must be finite.*row 485 "),
        ({"data": pd.DataFrame(X).astype({0: object}).assign(z=[[1]] * len(X))}, {}, "'z'|'0'"),
        ({"qid": np.arange(len(y)) // 100 % 4}, {}, "qid 0 comes back at row 400"),
        ({}, {"params": {"objective": "survival:cox"}}, "survival:cox cannot be shared"),
        ({}, {"params": {"objective": "rank:pairwise"}}, "needs qid"),
        (
            {"label": np.arange(len(y)) == 485},
            {"obj": one_nan},
            r"gradient of row 485 is nan.*s\.$",
        ),
        (
            {"label": 2.0 * (np.arange(len(y)) == 485)},
            {"params": {"objective": "binary:logistic"}},
            r"row 485 has 2",
        ),
        ({}, {"params": {"max_dept": 2}}, "max_depth"),
        ({}, {"callbacks": [unpicklable]}, "must pickle"),
        ({}, {"early_stopping_rounds": 2}, "validation dataset"),
        ({}, {"coll_cfg": gb.dask.Config(-1)}, "positive timeout"),
    ]:
        with pytest.raises(gb.GlassboostError, match=cause):
            dtrain = on_cluster(client, {"data": X, "label": y} | rows, workers)
            gb.dask.train(client, **{"params": {}, "dtrain": dtrain} | arguments)
    with pytest.raises(gb.GlassboostError, match="matrix is empty"):
        gb.dask.train(client, {}, on_cluster(client, {"data": X, "label": y}, workers, (0, 0, 0)))
    with pytest.raises(gb.GlassboostError, match=r"must be a Dask array.*not a numpy\.ndarray"):
        gb.dask.DaskDMatrix(client, X, y)
    with pytest.raises(gb.GlassboostError, match="label has length 599"):
        gb.dask.DaskDMatrix(client, placed(client, X, workers), placed(client, y[1:], workers))
    assert_nothing_is_left(client)


@pytest.mark.parametrize(("n_workers", "victim"), [(3, 2), (2, 0), (1, 0)])
def test_a_killed_worker_is_an_error_and_a_checkpoint_resumes(client, n_workers, victim, tmp_path):
    def die(event):
        if event.rank == victim:
            (tmp_path / "death").write_text(str(time.time()))
            os.kill(os.getpid(), signal.SIGKILL)

    params, rows = case("sampling")
    dtrain = on_cluster(client, rows, workers_of(client, n_workers))
    watchers = [
        gb.callback.TrainingCheckPoint(tmp_path, interval=2),
        gb.Recorder(tmp_path / "run"),
        gb.Observer(die, "histogram", iterations=3, depths=1),
    ]
    with pytest.raises(gb.GlassboostError, match=f"Worker {victim} .* was lost"):
        gb.dask.train(client, params, dtrain, 6, callbacks=watchers)
    # The promised limit, and no measure of speed: it is noticed at the next poll.
    assert time.time() - float((tmp_path / "death").read_text()) < 30
    assert gb.open_trace(tmp_path / "run").manifest["state"] == "failed"
    client.wait_for_workers(4)
    assert_nothing_is_left(client)

    dtrain = on_cluster(client, rows, workers_of(client, 2))
    resumed = gb.dask.train(client, params, dtrain, 3, xgb_model=tmp_path / "model_2.ubj")
    assert_same_model(resumed["booster"], gb.train(params, in_process(rows), 6))
