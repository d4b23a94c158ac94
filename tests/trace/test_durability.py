import json
import multiprocessing
import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import glassboost as gb
from glassboost.trace import writer
from tests.datasets import base_data
from tests.trace.runs import record

PLAIN = {"max_depth": 2, "nthread": 1}
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and POSIX limits")


@pytest.fixture
def dtrain():
    return gb.DMatrix(*base_data())


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def assert_whole_rounds(trace):
    assert not trace.complete
    for name in ("nodes", "candidates", "trees", "rounds"):
        assert set(trace.table(name)["iteration"].to_pylist()) == set(trace.iterations)
    for iteration in trace.iterations[-1:]:
        assert trace.get("tree", iteration)["n_rows"][0] == 200


def in_child(job):
    """A forked child starts at once, with the kernels that this process has loaded."""
    child = multiprocessing.get_context("fork").Process(target=job, daemon=True)
    child.start()
    return child


@needs_fork
def test_a_run_killed_at_any_moment_leaves_a_trace_of_whole_rounds(tmp_path, dtrain, monkeypatch):
    monkeypatch.setattr(writer, "_SECONDS_BETWEEN_PARTS", 0.001)  # So most kills land in a write.
    reference = record(tmp_path / "reference", PLAIN, dtrain, 1, level="full")

    for attempt, delay in enumerate(np.random.default_rng(0).uniform(0, 0.15, 20)):
        path = tmp_path / str(attempt)
        child = in_child(lambda path=path: record(path, PLAIN, dtrain, 10**6, level="full"))
        try:
            wait_until((path / "manifest.json").exists)
            if attempt % 2:
                wait_until(lambda path=path: gb.open_trace(path).n_iterations)
            time.sleep(delay)
        finally:
            child.kill()
            child.join()
        trace = gb.open_trace(path)
        assert_whole_rounds(trace)
        if trace.n_iterations:
            assert (trace.get("gradient", 0) == reference.get("gradient", 0)).all()
            assert trace.get("position", trace.n_iterations - 1).shape == (200,)
        assert record_again(path, dtrain).n_iterations == 1


def record_again(path, dtrain):
    gb.train(PLAIN, dtrain, 1, callbacks=[gb.Recorder(path, overwrite=True)])
    return gb.open_trace(path)


@needs_fork
def test_when_the_disk_takes_no_more_the_run_stops_and_the_trace_stays(
    tmp_path, dtrain, monkeypatch
):
    import resource

    monkeypatch.setattr(writer, "_SECONDS_BETWEEN_PARTS", 0.01)
    record(tmp_path / "warm", PLAIN, dtrain, 1)
    path = tmp_path / "run"

    def fill_disk(_):
        wait_until(lambda: gb.open_trace(path).n_iterations == 3)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    def job():
        with pytest.raises(gb.GlassboostError, match=r"Cannot write the trace in .*run: File too"):
            record(path, PLAIN, dtrain, 10**6, callbacks=[gb.Observer(fill_disk, "tree", 3)])
        os._exit(42)

    child = in_child(job)
    child.join(120)
    assert child.exitcode == 42
    assert_whole_rounds(gb.open_trace(path))
    assert gb.open_trace(path).n_iterations == 3
    assert not list(path.rglob("*.draft"))


@pytest.mark.parametrize(
    ("disturb", "error", "state"),
    [
        (lambda _: signal.raise_signal(signal.SIGINT), KeyboardInterrupt, "interrupted"),
        (lambda _: 1 / 0, ZeroDivisionError, "failed"),
    ],
)
def test_a_run_that_breaks_off_keeps_its_finished_rounds(tmp_path, dtrain, disturb, error, state):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(error):
        record(tmp_path, PLAIN, dtrain, 9, callbacks=[gb.Observer(disturb, "position", 4)])
    signal.signal(signal.SIGINT, usual)

    trace = gb.open_trace(tmp_path, dtrain)
    assert_whole_rounds(trace)
    assert (trace.n_iterations, trace.model.n_rounds, trace.manifest["state"]) == (4, 4, state)
    assert trace.get("gradient", 3).shape == (200, 1)


@pytest.mark.parametrize(("level", "names_row"), [("summary", True), ("private", False)])
def test_a_gradient_that_ends_the_run_is_on_record(tmp_path, dtrain, level, names_row):
    def objective(margin, _):
        return np.where(np.arange(200) == 17, np.nan, margin), np.ones(200)

    with pytest.raises(gb.GlassboostError):
        record(tmp_path, PLAIN, dtrain, level=level, obj=objective)
    trace = gb.open_trace(tmp_path)
    assert trace.select("summaries", quantity="gradient")["n_non_finite"].to_pylist() == [1]
    assert ("17" in trace.manifest["error"]) == names_row


def test_finished_rounds_appear_while_a_slow_round_runs(tmp_path, dtrain):
    def stall(_):
        wait_until(lambda: gb.open_trace(tmp_path).n_iterations == 2)
        assert_whole_rounds(gb.open_trace(tmp_path))

    assert record(tmp_path, PLAIN, dtrain, 3, callbacks=[gb.Observer(stall, "tree", 2)]).complete


def test_the_model_on_disk_is_never_ahead_of_the_finished_rounds(tmp_path, dtrain):
    def stall(_):  # The model has its third round, but that round has not ended.
        wait_until(lambda: gb.open_trace(tmp_path).n_iterations == 2)
        assert gb.Booster(model_file=tmp_path / "model.json").num_boosted_rounds() in (1, 2)

    assert record(tmp_path, PLAIN, dtrain, 3, callbacks=[gb.Observer(stall, "output", 2)]).complete


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_run_or_any_other_folder_with_files_is_not_overwritten(tmp_path, dtrain):
    record(tmp_path / "run", PLAIN, dtrain)
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)

    for name, message in {"run": "holds a run", ".": "not empty", "notes.txt": "is a file"}.items():
        with pytest.raises(gb.GlassboostError, match=message):
            record(tmp_path / name, PLAIN, dtrain)
    assert contents(tmp_path) == before


def test_overwriting_deletes_the_old_trace_and_nothing_else(tmp_path, dtrain):
    path = tmp_path / "run"
    record(path, PLAIN, dtrain, 3, [(dtrain, "train")], level="full")
    record(path / "inner", PLAIN, dtrain)
    for name in ("report.html", "nodes/mine.parquet", "arrays/loss/notes.txt"):
        (path / name).write_text("mine")
    others = {k: v for k, v in contents(path).items() if v == b"mine" or k.startswith("inner")}

    record_again(path, dtrain)
    record(tmp_path / "fresh", PLAIN, dtrain, 1)
    left, fresh = contents(path), contents(tmp_path / "fresh")
    assert {name: left[name] for name in others} == others
    assert {Path(name).parent for name in left.keys() - others} == {Path(n).parent for n in fresh}
    assert len(list(path.glob("nodes/nodes-*"))) == 1


@pytest.mark.parametrize("name", ["model.json", "manifest.json"])
def test_overwriting_spares_a_file_that_only_has_a_traces_name(tmp_path, dtrain, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(gb.GlassboostError, match="is not part of a trace"):
        record_again(tmp_path, dtrain)
    assert contents(tmp_path) == {name: b"{}"}


@pytest.mark.parametrize("damage", ["flip", "cut", "empty", "delete"])
def test_a_damaged_part_is_named(tmp_path, dtrain, damage):
    record(tmp_path, PLAIN, dtrain)
    part = next(tmp_path.glob("nodes/*.parquet"))
    content = bytearray(part.read_bytes())
    content[40] ^= 1
    part.write_bytes({"flip": content, "cut": content[:-9]}.get(damage, b""))
    if damage == "delete":
        part.unlink()

    with pytest.raises(gb.GlassboostError, match=r"damaged.*nodes|nodes.*damaged"):
        gb.open_trace(tmp_path).table("nodes")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: json.dumps(m | {"format_version": 2}), "version 2, which is newer"),
        (lambda m: json.dumps(m | {"n_iterations": "3"}), "damaged: 'n_iterations'"),
        (lambda m: json.dumps(m | {"schema": {}}), "damaged: 'schema'"),
        (lambda m: json.dumps(m | {"parts": {"../nodes": 1}}), "damaged: 'parts'"),
        (lambda m: json.dumps(m)[:99], "damaged"),
        (lambda m: "[]", "is not a trace"),
    ],
)
def test_a_manifest_that_cannot_be_read_is_explained(tmp_path, dtrain, edit, message):
    manifest = record(tmp_path, PLAIN, dtrain, 1).manifest
    (tmp_path / "manifest.json").write_text(edit(manifest))
    with pytest.raises(gb.GlassboostError, match=message):
        gb.open_trace(tmp_path)


def test_what_is_no_trace_is_explained(tmp_path):
    with pytest.raises(gb.GlassboostError, match=r"has no manifest\.json"):
        gb.open_trace(tmp_path)
    with pytest.raises(gb.GlassboostError, match="There is no trace at"):
        gb.open_trace(tmp_path / "absent")


@pytest.mark.parametrize("taken", ["nodes", "candidates", "manifest.json", "."])
def test_a_trace_mixed_with_another_run_is_refused(tmp_path, dtrain, taken):
    own = record(tmp_path / "own", PLAIN, dtrain).path
    other = record(tmp_path / "other", PLAIN | {"eta": 0.1}, dtrain).path
    if taken == ".":
        shutil.copytree(other, own, dirs_exist_ok=True)
    else:
        (own / taken).rename(tmp_path / "aside")
        (other / taken).rename(own / taken)

    with pytest.raises(gb.GlassboostError, match=r"damaged.*(parts of another run|lost part)"):
        gb.open_trace(own)


def test_the_model_may_be_saved_again_but_not_swapped(tmp_path, dtrain):
    record(tmp_path, PLAIN, dtrain)
    same = gb.train(PLAIN, dtrain, 3)
    same.set_attr(owner="me")
    same.save_model(tmp_path / "model.json")
    assert gb.open_trace(tmp_path).model.attributes["owner"] == "me"

    gb.train(PLAIN | {"eta": 0.1}, dtrain, 5).save_model(tmp_path / "model.json")
    with pytest.raises(gb.GlassboostError, match=r"model\.json has been replaced"):
        gb.why(tmp_path, row=0, data=dtrain)


def test_a_selection_that_cannot_match_is_explained(tmp_path, dtrain):
    trace = record(tmp_path, PLAIN, dtrain, 1)
    with pytest.raises(gb.GlassboostError, match=r"no column 'dept'\. Did you mean 'depth'"):
        trace.select("nodes", dept=1)
    for value in ("1", [1, 2], object()):
        with pytest.raises(gb.GlassboostError, match="'node' holds int32"):
            trace.select("nodes", node=value)
