import csv
import json
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import glassboost as gb
from glassboost.cli import main
from glassboost.events import KEYWORDS
from tests.trace.runs import CASES, case, matrix, record


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    params, data = case("binary")
    return record(tmp_path_factory.mktemp("run"), params, data, 3, [(data, "valid")], level="full")


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def read_events(folder):
    # Here, since the environments for `versions` lack it.
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(folder), size_guidance={"histograms": 0}).Reload()


@pytest.mark.parametrize("name", CASES)
def test_the_text_of_a_full_trace_is_the_log_of_its_run(name, tmp_path):
    params, data = case(name)
    observer = gb.TextObserver(tmp_path / "live", set(KEYWORDS) - {"node"}, limit=7)
    callbacks = [observer, gb.callback.LearningRateScheduler([0.5, 0.1])]
    evals = [(data, "z"), (data, "a")]
    trace = record(tmp_path / "run", params, data, 2, evals, callbacks, "full")
    gb.export(trace, tmp_path / "exported", "text", limit=7)
    assert (tmp_path / "exported").read_bytes() == (tmp_path / "live").read_bytes()


@pytest.mark.versions
@pytest.mark.parametrize("level", ["summary", "private"])
@pytest.mark.parametrize("format", ["csv", "text", "tensorboard"])
def test_equal_runs_export_equal_bytes_and_unequal_runs_do_not(format, level, tmp_path):
    contents = []
    for number, seed in enumerate([0, 0, 1]):
        trace = record(tmp_path / f"run{number}", *case("vector", seed), 2, level=level)
        paths = gb.export(trace.path, tmp_path / f"out{number}", format)
        contents.append([path.read_bytes() for path in paths])
    assert contents[0] == contents[1] != contents[2]


def test_csv_files_hold_the_tables_and_the_model(trace, tmp_path):
    gb.export(trace, tmp_path)
    assert (tmp_path / "model.json").read_bytes() == (trace.path / "model.json").read_bytes()
    nodes = rows_of(tmp_path / "nodes.csv")
    assert [json.loads(row["categories"]) for row in nodes] == trace.nodes["categories"].to_pylist()
    assert [np.float32(row["gain"]) for row in nodes] == trace.nodes["gain"].to_pylist()
    values = [float(row["value"]) for row in rows_of(tmp_path / "metrics.csv")]
    assert values == trace.metrics["value"].to_pylist()
    gradients = pd.read_csv(tmp_path / "arrays-gradient.csv").query("iteration == 2")["value"]
    assert np.array_equal(gradients.to_numpy("f4"), trace.get("gradient", 2)[:, 0])
    assert {"name": "max_depth", "value": "3"} in rows_of(tmp_path / "parameters.csv")


def test_names_that_look_like_formulas_stay_text(tmp_path):
    names = ["=1+1", "@SUM(A1)", " -A1", "+x", 'a,"b"\r\n=c']
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 5)), columns=names)
    data = matrix(X, X.sum(axis=1))
    gb.export(record(tmp_path / "run", {}, data, 1, [(data, "=cmd")]), tmp_path / "out")
    profiles = rows_of(tmp_path / "out" / "profiles.csv")
    guarded = [f"'{name}" for name in names[:4]] + names[4:]
    assert [row["feature_name"] for row in profiles[:5]] == guarded
    assert rows_of(tmp_path / "out" / "metrics.csv")[0]["dataset"] == "'=cmd"
    assert float(profiles[0]["min"]) < 0


def test_tensorboard_reads_the_scalars_and_histograms(trace, tmp_path):

    gb.export(trace, tmp_path, "tensorboard")
    events = read_events(tmp_path)
    scores = [(point.step, point.value) for point in events.Scalars("valid/logloss")]
    assert scores == list(enumerate(trace.metrics["value"].to_numpy().astype("f4")))

    gradients, found = trace.get("gradient", 2), events.Histograms("rows/gradient")[2]
    found = found.histogram_value
    assert (found.min, found.max) == (gradients.min(), gradients.max())
    below = [(gradients <= limit).sum() for limit in found.bucket_limit]
    assert np.abs(np.cumsum(found.bucket) - below).max() <= 1  # A percentile is a whole row.

    nodes = trace.get("tree", 1)
    leaves = nodes["leaf_value"][nodes["left"] < 0]
    found = events.Histograms("trees/leaf_value")[1].histogram_value
    assert (found.min, found.max, sum(found.bucket)) == (leaves.min(), leaves.max(), len(leaves))


@pytest.mark.parametrize("n_rounds", [0, 1])
def test_a_run_that_broke_off_or_has_no_round_exports(n_rounds, tmp_path):
    def objective(margin, data):
        return margin * np.nan, np.ones_like(margin)

    with pytest.raises(gb.GlassboostError) if n_rounds else nullcontext():
        record(tmp_path / "run", *case("binary"), n_rounds, obj=objective)
    for format in ("csv", "text", "tensorboard"):
        gb.export(tmp_path / "run", tmp_path / format, format)
    assert (tmp_path / "text").read_text("utf-8").endswith("failed\n" if n_rounds else "complete\n")
    assert rows_of(tmp_path / "csv" / "nodes.csv") == []
    # The round that broke keeps its summaries, and NaN gradients have no histogram.
    assert ('"n_non_finite": 300' in (tmp_path / "text").read_text("utf-8")) == bool(n_rounds)
    histograms = read_events(tmp_path / "tensorboard").Tags()["histograms"]
    assert histograms == ["rows/prediction", "rows/hessian"] * n_rounds


def test_nothing_is_replaced_unasked_and_a_run_never_is(trace, tmp_path):
    (tmp_path / "nodes.csv").write_text("mine")
    with pytest.raises(gb.GlassboostError, match=r"nodes\.csv already exists"):
        gb.export(trace, tmp_path)
    assert files_in(tmp_path) == {tmp_path / "nodes.csv": b"mine"}
    gb.export(trace, tmp_path, overwrite=True)
    assert len(rows_of(tmp_path / "nodes.csv")) == len(trace.nodes)

    before = files_in(trace.path)
    for path in before:
        with pytest.raises(gb.GlassboostError, match="part of a run"):
            gb.export(trace, path, "text", overwrite=True)
    gb.export(trace, trace.path)
    assert before.items() < files_in(trace.path).items()


def test_a_damaged_trace_leaves_no_file(tmp_path):
    record(tmp_path / "run", *case("binary"))
    next((tmp_path / "run" / "trees").glob("*.parquet")).write_bytes(b"")
    with pytest.raises(gb.GlassboostError, match="damaged"):
        gb.export(tmp_path / "run", tmp_path / "out")
    assert files_in(tmp_path / "out") == {}


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--format", "text", "--limit", "2"], 0, "Wrote"),
        (["--format", "tensorbord"], 2, "Did you mean 'tensorboard'"),
        (["--format", "csv", "--limit", "2"], 2, "applies to the format 'text'"),
    ],
)
def test_the_command(options, status, message, trace, tmp_path, capsys):
    with pytest.raises(SystemExit) as ending:
        main(["export", str(trace.path), "--out", str(tmp_path / "out"), *options])
    assert ending.value.code == status
    assert message in capsys.readouterr().err
    assert (tmp_path / "out").exists() == (status == 0)
