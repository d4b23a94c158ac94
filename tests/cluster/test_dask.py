"""On real worker processes, the model, the scores and the trace are those of one process."""

import io
import time

import dask.array as da
import numpy as np
import pytest
from distributed import Client

import glassboost as gb
from tests.cluster.cases import (
    N_ROWS,
    assert_same_model,
    case,
    in_process,
    on_cluster,
    placed,
    table,
    workers_of,
)

CASES = {
    "sampling": (1, 2, 3, 4),
    "categories": (3, 4),
    "quantiles": (2,),
    "ranking": (2, 4),
    "unbiased ranking": (3,),
    "expectiles": (2,),
    "normal": (2,),
    "random pairs": (3,),
    "classes": (4,),
    "sparse": (3,),
    "vector leaves": (2,),
    "dart": (3,),
    "survival": (4,),
}


def assert_same_run(client, name, n_workers, folder, level="summary", **options):
    (params, rows), (_, held_out) = case(name), case(name, seed=1)
    dtrain, history = in_process(rows), {}
    evals = [(dtrain, "train"), (in_process(held_out), "valid")]
    watchers = [gb.Recorder(folder / "one", level)]
    expected = gb.train(
        params, dtrain, 3, evals, evals_result=history, verbose_eval=False, callbacks=watchers
    )

    workers = workers_of(client, n_workers)
    dtrain = on_cluster(client, rows, workers, **options)
    # One partition, so that most workers have none of its rows.
    evals = [(dtrain, "train"), (on_cluster(client, held_out, workers, (0, N_ROWS)), "valid")]
    watchers = [gb.Recorder(folder / "many", level)]
    result = gb.dask.train(
        client, params, dtrain, 3, evals=evals, verbose_eval=False, callbacks=watchers
    )

    assert_same_model(result["booster"], expected)
    assert result["history"] == history
    one, many = gb.open_trace(folder / "one"), gb.open_trace(folder / "many")
    assert many.complete
    assert gb.diff(one, many).first is None
    assert many.candidates.to_pandas().equals(one.candidates.to_pandas())
    return one, many, expected, dtrain


@pytest.mark.parametrize(("name", "n_workers"), [(n, c) for n in CASES for c in CASES[n]])
def test_row_split_gives_the_run_of_one_process(client, name, n_workers, tmp_path):
    _, many, _, _ = assert_same_run(client, name, n_workers, tmp_path)
    assert many.manifest["n_workers"] == n_workers


@pytest.mark.parametrize("data_split_mode", [0, 1])
def test_a_reduced_gradient_gives_the_model_of_one_process(client, data_split_mode, tmp_path):
    class SplitOnMean(gb.objective.TreeObjective):
        def __call__(self, iteration, margin, data):
            return margin - data.get_label(), np.ones_like(margin)

        def split_grad(self, iteration, grad, hess):
            return grad.mean(axis=1), hess.mean(axis=1)

    params, rows = {"multi_strategy": "multi_output_tree"}, case("vector leaves")[1]
    dtrain = on_cluster(client, rows, workers_of(client, 3), data_split_mode=data_split_mode)
    recorder = gb.Recorder(tmp_path / "run", "full", "split_gradient")

    result = gb.dask.train(client, params, dtrain, 3, obj=SplitOnMean(), callbacks=[recorder])

    assert_same_model(result["booster"], gb.train(params, in_process(rows), 3, obj=SplitOnMean()))
    assert gb.open_trace(tmp_path / "run").get("split_gradient", 2).shape == (N_ROWS, 1, 2)


def test_rows_stay_where_a_test_puts_them_while_those_workers_are_slow(client):
    workers = workers_of(client, 3)
    # Longer than the second after which Dask looks for tasks to steal.
    busy = [client.submit(time.sleep, 2.5, workers=[worker], pure=False) for worker in workers]
    dtrain = on_cluster(client, case("sparse")[1], workers)
    client.gather(busy)
    assert {worker for held in dtrain._holders(client) for worker in held} == set(workers)


@pytest.mark.parametrize("name", CASES)
def test_column_split_gives_the_run_of_one_process(client, name, tmp_path):
    _, many, expected, dtrain = assert_same_run(client, name, 2, tmp_path, data_split_mode=1)
    assert many.manifest["n_workers"] == 4
    # With nobody watching, workers exchange only their best splits.
    assert_same_model(gb.dask.train(client, case(name)[0], dtrain, 3)["booster"], expected)


@pytest.mark.parametrize("n_columns", [1, 2, 3])
def test_column_split_enlists_no_more_workers_than_columns(client, n_columns):
    X, y = table()
    rows = {"data": X[:, :n_columns], "label": y}
    dtrain = on_cluster(client, rows, workers_of(client), data_split_mode=1)
    booster = gb.dask.train(client, {}, dtrain, 2)["booster"]
    assert_same_model(booster, gb.train({}, in_process(rows), 2))


@pytest.mark.parametrize("edges", [(0, 0, 200), (0, 200, 200), (0, 100, 200)])
def test_a_worker_without_rows_changes_nothing(client, edges):
    X, y = table()
    rows = {"data": X[:200], "label": np.column_stack([y, -y])[:200]}
    dtrain = on_cluster(client, rows, workers_of(client, 2), edges)
    assert_same_model(gb.dask.train(client, {}, dtrain)["booster"], gb.train({}, in_process(rows)))


@pytest.mark.parametrize("mode", [0, 1])
def test_workers_may_be_threads_of_one_process(mode):
    params, rows = case("categories")
    hidden = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    where = {"protocol": "tcp", "host": "127.0.0.1", **hidden}
    with Client(processes=False, n_workers=2, threads_per_worker=1, **where) as threads:
        dtrain = on_cluster(threads, rows, workers_of(threads), data_split_mode=mode)
        booster = gb.dask.train(None, params, dtrain, 3, evals=[(dtrain, "train")])["booster"]
    assert_same_model(booster, gb.train(params, in_process(rows), 3))


def test_a_task_may_train_on_its_own_cluster(client):
    def fit(X, y):
        dtrain = gb.dask.DaskDMatrix(None, da.from_array(X, 100), da.from_array(y, 100))
        return gb.dask.train(None, {}, dtrain, 2)["booster"]

    boosters = client.gather([client.submit(fit, *table(seed)) for seed in range(4)])
    for seed, booster in enumerate(boosters):
        assert_same_model(booster, gb.train({}, gb.DMatrix(*table(seed)), 2))


@pytest.mark.versions
def test_collections_may_be_partitioned_unlike_each_other(client):
    X, y = table()
    dtrain = gb.dask.DaskQuantileDMatrix(
        client, da.from_array(X, (170, 3)), placed(client, y, workers_of(client)), max_bin=8
    )
    booster = gb.dask.train(client, {"subsample": 0.5}, dtrain)["booster"]
    expected = gb.train({"subsample": 0.5}, gb.QuantileDMatrix(X, y, max_bin=8))
    assert_same_model(booster, expected)
    assert (dtrain.num_row(), dtrain.num_col()) == X.shape


@pytest.mark.parametrize("mode", [0, 1])
def test_custom_functions_and_early_stopping_are_exact(client, mode):
    def objective(margin, data):
        assert len(margin)
        return margin - data.get_label(), np.ones(len(margin))

    def median_error(margin, data):
        return "median", np.median(np.abs(margin - data.get_label()))

    (_, rows), (_, held_out) = case("quantiles"), case("quantiles", seed=1)
    options = {"obj": objective, "custom_metric": median_error, "early_stopping_rounds": 2}
    options["verbose_eval"], history = False, {}
    evals = [(in_process(held_out), "valid")]
    expected = gb.train({"eta": 1}, in_process(rows), 50, evals, evals_result=history, **options)

    workers = workers_of(client, 3)
    dtrain = on_cluster(client, rows, workers, (0, 0, 100, N_ROWS), data_split_mode=mode)
    evals = [(on_cluster(client, held_out, workers), "valid")]
    result = gb.dask.train(client, {"eta": 1}, dtrain, 50, evals=evals, **options)
    assert expected.num_boosted_rounds() < 50
    assert_same_model(result["booster"], expected)
    assert result["history"] == history


@pytest.mark.parametrize("mode", [0, 1])
def test_workers_update_a_model_as_one_process_does(client, mode, tmp_path):
    rows, new_rows = (case("categories", seed)[1] for seed in (0, 1))
    grown = gb.train({"max_depth": 4}, in_process(rows), 3)
    params = {"process_type": "update", "updater": "refresh,prune", "gamma": 8, "nthread": 1}
    dtrain = on_cluster(client, new_rows, workers_of(client, 3), data_split_mode=mode)
    one, many = ({"xgb_model": grown, "callbacks": [gb.Recorder(tmp_path / n)]} for n in "ab")
    booster = gb.dask.train(client, params, dtrain, 3, **many)["booster"]
    assert_same_model(booster, gb.train(params, in_process(new_rows), 3, **one))
    assert any(tree.pruned for tree in booster.model.trees)
    x, y = (gb.open_trace(tmp_path / name).nodes.to_pandas() for name in "ab")
    assert x.equals(y)


@pytest.mark.versions
@pytest.mark.parametrize("mode", [0, 1])
def test_training_goes_on_from_a_model_of_one_process(client, mode):
    params, rows = case("categories")
    dtrain = on_cluster(client, rows, workers_of(client), data_split_mode=mode)
    first = gb.train(params, in_process(rows), 2)
    booster = gb.dask.train(client, params, dtrain, 2, xgb_model=first)["booster"]
    assert_same_model(booster, gb.train(params, in_process(rows), 4))


@pytest.mark.parametrize("mode", [0, 1])
def test_observers_run_on_each_rank_and_see_global_histograms(client, mode, tmp_path):
    def keep(event):
        np.save(tmp_path / f"{event.rank}-{event.node}.npy", event.array)

    params, rows = case("sampling")
    watchers = [gb.Observer(keep, "histogram")]
    gb.train(params, in_process(rows), 1, callbacks=watchers)
    dtrain = on_cluster(client, rows, workers_of(client), data_split_mode=mode)
    gb.dask.train(client, params, dtrain, 1, callbacks=watchers)
    for rank in range(4):
        for node in range(3):
            seen, expected = (np.load(tmp_path / f"{who}-{node}.npy") for who in (rank, None))
            np.testing.assert_array_equal(seen, expected)


@pytest.mark.parametrize(("name", "mode"), [("ranking", 0), ("sparse", 0), ("categories", 1)])
def test_a_full_trace_holds_the_rows_of_all_workers(client, name, mode, tmp_path):
    one, many, _, _ = assert_same_run(client, name, 3, tmp_path, "full", data_split_mode=mode)
    for keyword in ("gradient", "position", "histogram", "output"):
        np.testing.assert_array_equal(many.get(keyword, 2), one.get(keyword, 2))
    inputs = [trace.get("input") for trace in (one, many)]
    np.testing.assert_array_equal(*(x.toarray() if name == "sparse" else x for x in inputs))


def test_traces_logs_and_checkpoints_are_written_by_the_client(
    client, tmp_path, monkeypatch, capsys
):
    params, rows = case("sampling")
    dtrain = on_cluster(client, rows, workers_of(client, 3))
    monkeypatch.chdir(tmp_path)  # The workers stay where they are, so relative paths differ.
    monkeypatch.setenv("GLASSBOOST_TRACE", "automatic")
    log, expected_log = io.StringIO(), io.StringIO()
    watchers = [
        gb.Recorder("run"),
        gb.TextObserver(log, "tree"),
        gb.callback.TrainingCheckPoint("saved", interval=2),
    ]
    result = gb.dask.train(client, params, dtrain, 3, evals=[(dtrain, "train")], callbacks=watchers)
    printed = capsys.readouterr().out
    monkeypatch.delenv("GLASSBOOST_TRACE")

    local = in_process(rows)
    gb.train(
        params, local, 3, [(local, "train")], callbacks=[gb.TextObserver(expected_log, "tree")]
    )
    assert printed == capsys.readouterr().out != ""
    assert log.getvalue() == expected_log.getvalue() != ""
    assert_same_model(gb.Booster(model_file="saved/model_2.ubj"), result["booster"])
    assert gb.diff("run", "automatic/run-0001").first is None
    assert [finding.code for finding in gb.doctor("run") if finding.severity == "error"] == []
    gb.report("run", "run.html")
    assert "logloss" in (tmp_path / "run.html").read_text()
    with pytest.raises(gb.GlassboostError, match="already holds a run"):
        gb.dask.train(client, params, dtrain, 10_000, callbacks=watchers[:1])
    assert gb.open_trace("run").complete


def test_a_warning_about_all_rows_reaches_the_client_once(client):
    days = np.repeat([[20240131], [20240132]], 20, axis=0)  # Each worker sees only one value.
    rows = {"data": days, "label": np.repeat([0, 1], 20)}
    dtrain = on_cluster(client, rows, workers_of(client, 2), (0, 20, 40))
    with pytest.warns(gb.GlassboostWarning) as caught:
        gb.dask.train(client, {}, dtrain, 1)
    assert [each.message.code for each in caught].count("float32-collapse") == 1


@pytest.mark.parametrize("n_workers", [1, 3])
def test_a_callback_knows_its_workers_place_only_during_training(client, n_workers, tmp_path):
    def place():
        collective = gb.collective
        return collective.get_rank(), collective.get_world_size(), collective.is_distributed()

    class Telling(gb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            (tmp_path / str(place())).touch()

    params, rows = case("sampling")
    workers = workers_of(client)[:n_workers]
    gb.dask.train(client, params, on_cluster(client, rows, workers), 1, callbacks=[Telling()])

    told = {path.name for path in tmp_path.iterdir()}
    assert told == {str((rank, n_workers, True)) for rank in range(n_workers)}
    assert client.submit(place, workers=workers[:1]).result() == (0, 1, False)
