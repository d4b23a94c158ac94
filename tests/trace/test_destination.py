"""An old run outlives every failure of a new one, and a folder has one writer."""

import itertools
import json
import os
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import pytest

import glassboost as gb
from glassboost.trace import writer
from tests.datasets import base_data
from tests.trace.runs import record
from tests.trace.test_durability import PLAIN, contents, in_child, needs_fork, wait_until

OTHER = PLAIN | {"eta": 0.1}


@pytest.fixture
def dtrain():
    return gb.DMatrix(*base_data())


def replace(path, dtrain, n_rounds=2, callbacks=(), **more):
    recorder = gb.Recorder(path, overwrite=True)
    return gb.train(OTHER, dtrain, n_rounds, callbacks=[recorder, *callbacks], **more)


def whole_run(path):
    """Return all that a run holds, which also checks every part and the model."""
    trace = gb.open_trace(path)
    assert trace.complete and trace.model.n_rounds == trace.n_iterations
    rows = {name: len(trace.table(name)) for name in trace.manifest["parts"]}
    return rows, trace.params, (Path(path) / "model.json").read_bytes()


def hidden_files(path):
    return list(path.rglob(".*"))


def raising(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize("error", [NameError, KeyboardInterrupt])
def test_a_run_that_breaks_off_leaves_the_old_one_as_it_was(tmp_path, dtrain, error):
    record(tmp_path, PLAIN, dtrain)
    before = contents(tmp_path)

    with pytest.raises(error, match="holds the earlier one"):
        replace(tmp_path, dtrain, obj=raising(error))
    assert contents(tmp_path) == before
    with pytest.raises(error):
        replace(tmp_path, dtrain, 9, [gb.Observer(raising(error), "tree", 4)])
    assert contents(tmp_path) == before
    assert not hidden_files(tmp_path)


def test_a_replay_that_breaks_off_leaves_the_old_run(tmp_path, dtrain, monkeypatch):
    record(tmp_path, PLAIN, dtrain)
    before, booster = contents(tmp_path), gb.train(OTHER, dtrain, 2)
    monkeypatch.setattr(gb.Recorder, "end_round", raising(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        gb.replay(booster, dtrain, tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_a_run_with_no_round_does_not_hide_why_the_next_one_failed(tmp_path, dtrain):
    for error in (NameError, KeyError):
        with pytest.raises(error):
            replace(tmp_path, dtrain, obj=raising(error))
        assert gb.open_trace(tmp_path).manifest["error"] == error.__name__


@pytest.mark.versions
def test_both_runs_can_be_read_while_one_replaces_the_other(tmp_path, dtrain):
    record(tmp_path, PLAIN, dtrain)
    old = whole_run(tmp_path)

    def look(_):
        wait_until(lambda: gb.open_trace(tmp_path / ".glassboost-next").n_iterations == 1)
        assert whole_run(tmp_path) == old

    booster = replace(tmp_path, dtrain, callbacks=[gb.Observer(look, "tree", 1)])
    assert gb.Booster(model_file=tmp_path / "model.json").get_dump() == booster.get_dump()


def stop_at_change(number, folder, stop):
    """Call `stop` just before this process changes `folder` for the `number`th time."""
    changes = itertools.count()

    def hook(event, arguments):
        is_write = event == "open" and arguments[2] & os.O_CREAT
        is_change = is_write or event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
        if is_change and str(folder) in str(arguments[0]) and next(changes) == number:
            stop()

    sys.addaudithook(hook)


@needs_fork
@pytest.mark.parametrize("stop", [lambda: os._exit(9), raising(KeyboardInterrupt)])
def test_stopped_before_any_one_change_the_folder_holds_a_whole_run(
    tmp_path, dtrain, monkeypatch, stop
):
    monkeypatch.setattr(writer, "_SECONDS_BETWEEN_PARTS", 1000)  # So that every try is alike.
    monkeypatch.setattr(os, "fsync", lambda _: None)
    record(tmp_path / "old", PLAIN, dtrain)
    (tmp_path / "old" / "nodes" / "notes.txt").write_text("mine")
    replace(tmp_path / "new", dtrain)
    runs, survivors = [whole_run(tmp_path / name) for name in ("old", "new")], []

    for number in itertools.count():
        path = shutil.copytree(tmp_path / "old", tmp_path / str(number))

        def job(number=number, path=path):
            stop_at_change(number, path, stop)
            try:
                replace(path, dtrain)
            except KeyboardInterrupt:
                os._exit(9)

        (child := in_child(job)).join()
        if number % 2:  # A writer may find what was left, before any reader has.
            with pytest.raises(NameError):
                replace(path, dtrain, obj=raising(NameError))
            assert not hidden_files(path)
        survivors.append(runs.index(whole_run(path)))
        assert (path / "nodes" / "notes.txt").read_text() == "mine"
        if child.exitcode != 9:
            break
    assert child.exitcode == 0
    assert survivors == sorted(survivors) and min(survivors.count(0), survivors.count(1)) > 10


@needs_fork
@pytest.mark.parametrize("number", range(1, 6))
def test_a_writer_killed_before_its_manifest_leaves_the_folder_free(tmp_path, dtrain, number):
    def job():
        stop_at_change(number, tmp_path, lambda: os._exit(9))
        record(tmp_path, PLAIN, dtrain)

    in_child(job).join()
    assert record(tmp_path, PLAIN, dtrain).complete
    assert not hidden_files(tmp_path)


def test_a_reader_sees_one_run_or_the_other_while_they_change_places(tmp_path, dtrain):
    record(tmp_path, PLAIN, dtrain)
    replacing = threading.Thread(target=lambda: [replace(tmp_path, dtrain, n) for n in range(15)])
    replacing.start()
    try:
        while replacing.is_alive():
            assert gb.open_trace(tmp_path).complete
    finally:
        replacing.join()
    assert gb.open_trace(tmp_path).n_iterations == 14


@pytest.mark.versions
@pytest.mark.parametrize("has_old_run", [False, True])
def test_a_folder_with_a_live_writer_is_refused_in_its_own_process(tmp_path, dtrain, has_old_run):
    def intrude(_):
        for overwrite in (False, True):
            with pytest.raises(gb.GlassboostError, match="Another run is recording"):
                gb.train(PLAIN, dtrain, 1, callbacks=[gb.Recorder(tmp_path, overwrite=overwrite)])

    if has_old_run:
        record(tmp_path, PLAIN, dtrain)
    replace(tmp_path, dtrain, callbacks=[gb.Observer(intrude, "tree", 1)])
    assert whole_run(tmp_path)[1]["eta"] == 0.1


@pytest.mark.versions
@needs_fork
def test_another_process_holds_the_folder_until_it_dies_even_if_its_child_lives(tmp_path, dtrain):
    path, note = tmp_path / "run", tmp_path / "pid"

    def fork_and_wait(_):
        if pid := os.fork():
            note.with_name("draft").write_text(str(pid))
            note.with_name("draft").rename(note)
        time.sleep(120)
        os._exit(0)

    child = in_child(lambda: replace(path, dtrain, 2, [gb.Observer(fork_and_wait, "tree", 1)]))
    wait_until(note.exists)
    try:
        with pytest.raises(gb.GlassboostError, match="Another run is recording"):
            replace(path, dtrain)
        child.kill()
        wait_until(lambda: not child.is_alive())
        replace(path, dtrain)
    finally:
        child.kill()
        os.kill(int(note.read_text()), signal.SIGKILL)
    assert whole_run(path) and not hidden_files(path)


def test_a_trace_with_a_damaged_manifest_can_be_replaced(tmp_path, dtrain):
    record(tmp_path, PLAIN, dtrain)
    (tmp_path / "manifest.json").write_text("<<<<<<< HEAD")
    (tmp_path / "spelling.json").write_text("{}")  # It would tell `predict` of the old run's file.
    replace(tmp_path, dtrain)
    assert whole_run(tmp_path) and not (tmp_path / "spelling.json").exists()


@pytest.fixture
def open_files(monkeypatch):
    """A set of paths that, as on Windows while they are open, cannot be replaced or deleted."""
    held = set()

    def refusing(function):
        def call(*paths, **options):
            if held & set(map(Path, paths)):
                raise PermissionError(13, "Access is denied", str(paths[-1]))
            return function(*paths, **options)

        return call

    monkeypatch.setattr(os, "replace", refusing(os.replace))
    monkeypatch.setattr(os, "unlink", refusing(os.unlink))
    monkeypatch.setattr(writer, "_SECONDS_BETWEEN_PARTS", 0.01)
    return held


@pytest.mark.parametrize("has_old_run", [False, True])
@pytest.mark.parametrize("name", ["manifest.json", "model.json"])
@pytest.mark.parametrize("lets_go", [False, True])
def test_a_reader_that_holds_a_file_neither_ends_training_nor_costs_the_ending(
    tmp_path, dtrain, open_files, has_old_run, name, lets_go
):
    def read(event):
        if event.iteration == 1:
            open_files.add(tmp_path / name)
        if event.iteration == 3:
            wait_until(lambda: list(tmp_path.rglob("rounds-*.parquet")))
            open_files.difference_update([tmp_path / name] * lets_go)

    if has_old_run:
        record(tmp_path, PLAIN, dtrain)
    booster = replace(tmp_path, dtrain, 5, [gb.Observer(read, "tree")])

    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert (manifest["state"], manifest["n_iterations"]) == ("complete", 5)
    assert gb.Booster(model_file=tmp_path / "model.json").get_dump() == booster.get_dump()
    assert whole_run(tmp_path) and not hidden_files(tmp_path)


def test_a_run_that_cannot_take_its_place_waits_until_it_can(tmp_path, dtrain, open_files):
    record(tmp_path, PLAIN, dtrain)
    open_files.update(tmp_path.glob("nodes/*"))
    with pytest.warns(gb.GlassboostWarning, match="trace-in-use"):
        replace(tmp_path, dtrain)
    with pytest.raises(gb.GlassboostError, match="A complete run waits"):
        gb.open_trace(tmp_path)
    open_files.clear()
    assert whole_run(tmp_path)[1]["eta"] == 0.1
