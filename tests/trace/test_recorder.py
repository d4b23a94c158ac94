import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import glassboost as gb
from glassboost.foundation.params import resolve
from glassboost.grow.cpu.backend import CpuBackend
from glassboost.trace import stored_arrays, tables, writer
from glassboost.training.trainer import Trainer
from tests.datasets import base_data
from tests.trace.runs import CASES, assert_same_bits, case, frame, get, matrix, record
from tests.workers import on_workers

PLAIN = {"max_depth": 3, "nthread": 1}


def watched(path, name, level):
    seen, (params, dtrain) = [], case(name)
    evals = [(dtrain, "train"), (case(name, seed=1)[1], "valid")]
    trace = record(path, params, dtrain, 3, evals, [gb.Observer(seen.append)], level)
    return trace, seen


def rows_of(trace, name, *ignored):
    return repr(trace.table(name).drop_columns(list(ignored)).to_pylist())


@pytest.mark.parametrize("name", CASES)
def test_a_full_trace_gives_back_every_event_exactly(tmp_path, name):
    trace, seen = watched(tmp_path, name, "full")

    assert (trace.complete, trace.n_iterations) == (True, 3)
    for event in seen:
        assert_same_bits(get(trace, event), event.array, event.keyword)


@pytest.mark.parametrize("name", CASES)
def test_packed_payloads_give_the_tables_that_plain_ones_give(tmp_path, name, monkeypatch):
    packed, _ = watched(tmp_path / "packed", name, "summary")
    monkeypatch.setattr(CpuBackend, "packed_positions", CpuBackend.positions)
    plain, seen = watched(tmp_path / "plain", name, "summary")

    for table in ("nodes", "trees"):
        assert rows_of(packed, table) == rows_of(plain, table)
    for keyword, table in (("tree", "nodes"), ("best_candidates", "candidates")):
        records = np.concatenate([event.array for event in seen if event.keyword == keyword])
        for column, expected in tables.record_columns(records, packed.schema).items():
            assert packed.table(table)[column].combine_chunks().equals(expected), column


def test_arrays_that_span_many_parts_come_back_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(stored_arrays, "_CELLS_PER_PIECE", 500)
    monkeypatch.setattr(writer, "_MAX_WAITING_BYTES", 1000)
    params, dtrain = case("sparse")
    seen, keywords = [], ["input", "histogram"]
    callbacks = [gb.Recorder(tmp_path, "full", keywords), gb.Observer(seen.append, keywords)]
    gb.train(params | {"max_depth": 1}, dtrain, 1, callbacks=callbacks)

    trace = gb.open_trace(tmp_path)
    assert min(trace.manifest["parts"][f"arrays/{keyword}"] for keyword in keywords) > 1
    for event in seen:
        assert_same_bits(get(trace, event), event.array)


def test_a_summary_trace_gives_back_its_records_and_says_how_to_get_the_rest(tmp_path):
    trace, seen = watched(tmp_path, "binary", "summary")

    for event in seen:
        if event.keyword in tables.ALWAYS_KEPT:
            assert_same_bits(get(trace, event), event.array, event.keyword)
    assert not (tmp_path / "arrays").exists()
    with pytest.raises(gb.GlassboostError, match=r"no 'gradient' for iteration 1.*data=dtrain"):
        trace.get("gradient", 1)


def test_full_stores_only_the_chosen_arrays_and_still_summarises_all(tmp_path):
    params, dtrain = case("binary")
    gb.train(params, dtrain, 3, callbacks=[gb.Recorder(tmp_path / "a", "full", "gradient", [1])])
    trace, summary = gb.open_trace(tmp_path / "a"), record(tmp_path / "b", params, dtrain)

    stored = trace.table("array_index").select(["keyword", "iteration"]).to_pylist()
    assert stored == [{"keyword": "gradient", "iteration": 1}]
    for name in tables.LAYOUTS.keys() - {"array_index"}:
        assert rows_of(trace, name) == rows_of(summary, name)


@pytest.mark.parametrize("level", ["summary", "full"])
def test_recording_leaves_the_model_as_it_is_and_saves_it(tmp_path, level):
    params, dtrain = case("multiclass")
    record(tmp_path, params, dtrain, level=level)
    assert (tmp_path / "model.json").read_bytes() == gb.train(params, dtrain, 3).save_raw("json")


def test_duckdb_pandas_and_polars_read_the_tables(tmp_path):
    trace, _ = watched(tmp_path, "binary", "full")
    nodes = f"{tmp_path}/nodes/*.parquet"

    query = f"SELECT DISTINCT unnest(categories) FROM '{nodes}' WHERE feature_name = 'città'"
    names = {name for (name,) in duckdb.sql(query).fetchall()}
    assert names and names <= {"Roma", "東京", "7", "a,b", "Oslo"}
    assert (
        len(pd.read_parquet(tmp_path / "nodes")) == len(pl.read_parquet(nodes)) == len(trace.nodes)
    )
    query = f"SELECT value FROM '{tmp_path}/arrays/loss/*.parquet' WHERE iteration = 2 AND row = 9"
    assert duckdb.sql(query).fetchall() == [(trace.get("loss", 2)[9],)]


def test_a_trace_ignores_row_order_and_threads(tmp_path):
    (X, y), order = frame(), np.random.default_rng(0).permutation(300)
    evals = [(matrix(*frame(seed=1)), "valid")]
    one = record(tmp_path / "a", PLAIN, matrix(X, y), evals=evals)
    other = record(
        tmp_path / "b", PLAIN | {"nthread": 2}, matrix(X.iloc[order], y[order]), 3, evals
    )

    about_order = {"datasets": ["order_digest"], "worst_rows": ["row"]}
    for name in tables.LAYOUTS:
        ignored = about_order.get(name, [])
        assert rows_of(one, name, *ignored) == rows_of(other, name, *ignored), name


def test_workers_write_the_trace_of_one_process(tmp_path):
    X, y = base_data()
    params, shares = resolve(PLAIN | {"subsample": 0.8}), [slice(0, 130), slice(130, 200)]

    def job(collective):
        dtrain = gb.DMatrix(X[shares[collective.rank]], y[shares[collective.rank]])
        trainer = Trainer(params, dtrain, collective=collective)
        with trainer.watched_by([gb.Recorder(tmp_path / "many")]):
            for _ in range(3):
                trainer.boost()
                trainer.end_round({})

    on_workers(2, job)
    one = record(tmp_path / "one", PLAIN | {"subsample": 0.8}, gb.DMatrix(X, y))
    many = gb.open_trace(tmp_path / "many")
    for name in tables.LAYOUTS.keys() - {"rounds", "summaries"}:
        assert rows_of(one, name) == rows_of(many, name), name
    # Floating-point sums over the sample follow its order, which follows the workers.
    assert rows_of(one, "summaries", "label_correlation") == rows_of(
        many, "summaries", "label_correlation"
    )


def test_nodes_have_equal_row_digests_just_when_they_hold_the_same_rows(tmp_path):
    trace, _ = watched(tmp_path, "multiclass", "full")

    pairs = set()
    for tree in trace.table("trees").to_pylist():
        where = {"iteration": tree["iteration"], "tree": tree["tree"]}
        position, rows = trace.get("position", **where), {}
        for node in reversed(trace.select("nodes", **where).to_pylist()):
            own = frozenset(np.flatnonzero(position == node["node"]).tolist())
            rows[node["node"]] = (
                own if node["left"] < 0 else rows[node["left"]] | rows[node["right"]]
            )
            pairs.add((rows[node["node"]], node["row_digest"]))
    assert len(pairs) == len(dict(pairs)) == len({digest for _, digest in pairs}) > 50


def test_the_loss_by_round_calibration_and_worst_rows_equal_a_recount(tmp_path):
    X, y = frame(1000)
    y, weight = y > 0, np.linspace(0.5, 2, 1000, dtype=np.float32).astype(float)
    dtrain = matrix(X, y, weight=weight)
    trace = record(tmp_path, PLAIN | {"objective": "binary:logistic"}, dtrain, 5)
    booster = gb.Booster(model_file=tmp_path / "model.json")

    def losses(n_rounds):
        p = booster.predict(dtrain, iteration_range=(0, n_rounds)).astype(float)
        return p, -weight * np.log(np.where(y, p, 1 - p))

    # The tolerances are those of float32 probabilities.
    by_round = [losses(n)[1].sum() / weight.sum() for n in range(1, 5)]
    assert_allclose(trace.table("rounds")["loss"][1:], by_round, rtol=1e-6)
    p, loss = losses(5)
    worst, bins = trace.get("worst_rows"), trace.get("calibration")
    assert_allclose(worst["loss"], np.sort(loss)[::-1][:100], rtol=1e-5)
    assert_allclose(worst["loss"], loss[worst["row"]], rtol=1e-5)
    members = np.split(np.argsort(p), np.cumsum(bins["n_rows"])[:-1])
    for name, values in {"mean_output": p, "mean_label": y}.items():
        expected = [np.average(values[rows], weights=weight[rows]) for rows in members]
        assert_allclose(bins[name], expected, rtol=1e-9)


@pytest.mark.parametrize(("scale", "weighted"), [(1, True), (1, False), (-1, True), (10, True)])
def test_summaries_show_what_a_custom_objective_gets_wrong(tmp_path, scale, weighted):
    X, y = base_data()
    weight = np.linspace(0.1, 3, len(y))
    factor = weight if weighted else np.ones(len(y))

    def objective(margin, _):
        return scale * (margin - y) * factor, factor

    trace = record(tmp_path, PLAIN, gb.DMatrix(X, y, weight=weight), 2, obj=objective)
    gradient, hessian = trace.select("summaries", iteration=0).to_pylist()[1:]
    assert hessian["weight_response"] == pytest.approx(float(weighted), abs=1e-6)
    assert gradient["label_correlation"] * np.sign(scale) < -0.8
    assert trace.table("rounds")["curvature_ratio"][1].as_py() == pytest.approx(scale, rel=1e-4)


def test_a_private_trace_holds_no_value_of_a_single_row(tmp_path):
    X, y = base_data()
    y[17], weight, valid = 4321.875, np.ones(200), X + 0.01
    weight[3], valid[5, 1] = 77.625, -8765.25
    secrets = {4321.875, 77.625, -8765.25}
    dtrain, evals = gb.DMatrix(X, y, weight=weight), [(gb.DMatrix(valid, y), "valid")]

    def numbers(level):
        trace = record(
            tmp_path / level, PLAIN | {"min_child_weight": 99}, dtrain, 2, evals, (), level
        )
        found = set()
        for name in trace.manifest["parts"]:
            for column in trace.table(name).to_pydict().values():
                found.update(v for cell in column for v in np.ravel(cell).tolist())
        return trace, found

    assert secrets <= numbers("summary")[1]
    trace, found = numbers("private")
    assert not secrets & found
    assert not (tmp_path / "private" / "worst_rows").exists()
    assert gb.diff(trace, tmp_path / "summary").first is None
