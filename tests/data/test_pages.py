"""Values on disk: they give the matrix in memory, take little memory, and leave nothing behind."""

import copy
import gc
import pickle
import signal
import subprocess
import sys
import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import glassboost as gb
from glassboost.data import paging
from tests.data.naive import Batches, as_csr, cells, in_batches
from tests.datasets import ROOT
from tests.trace.runs import frame

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
# The share of missing cells, and the container. Each gives another layout of the bins.
KINDS = {
    "complete": (0, np.asarray),
    "missing": (0.1, np.asarray),
    "mostly missing": (0.85, np.asarray),
    "sparse": (0.5, as_csr),
}


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(paging, "PAGE_BYTES", 2**14)


def rows_of(kind, n_rows=3000, n_columns=6):
    (share, container), rng = KINDS[kind], np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns), np.float32)
    label = X[:, 0] * X[:, 1]
    X[rng.random(X.shape) < share] = np.nan
    return {"data": container(X), "label": label, "weight": 1 + np.arange(n_rows) % 3}


def batches_of(rows, folder, batch_rows=700):
    return Batches(in_batches(batch_rows, **rows), cache_prefix=folder / "cache")


def open_files(folder):
    """Count this process's open files in `folder`, with or without a name."""
    count = 0
    for link in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            count += link.readlink().parent == folder
    return count


@pytest.mark.parametrize("kind", KINDS)
def test_a_quantile_matrix_on_disk_does_all_that_one_in_memory_does(tmp_path, kind):
    rows = rows_of(kind)
    whole, paged = gb.QuantileDMatrix(**rows), gb.QuantileDMatrix(batches_of(rows, tmp_path))
    assert paged.out_of_core and not whole.out_of_core

    def trained(matrix, name):
        return gb.train({"subsample": 0.8}, matrix, 3, callbacks=[gb.Recorder(tmp_path / name)])

    booster = trained(paged, "paged")
    assert booster.save_raw() == trained(whole, "whole").save_raw()
    assert gb.diff(tmp_path / "paged", tmp_path / "whole").first is None
    assert_array_equal(booster.predict(paged), booster.predict(whole))
    assert (paged.get_data() != whole.get_data()).nnz == 0
    for chosen in ([2999, 0, 1500, 0], np.arange(3000) % 2 == 0, []):
        assert_array_equal(cells(paged.slice(chosen)), cells(whole.slice(chosen)))
    assert_array_equal(cells(paged.slice_columns(2, 1)), cells(whole.slice_columns(2, 1)))
    paged.save_binary(tmp_path / "saved")
    copies = pickle.loads(pickle.dumps(paged)), copy.deepcopy(paged), gb.DMatrix(tmp_path / "saved")
    for other in copies:
        assert gb.train({"subsample": 0.8}, other, 3).save_raw() == booster.save_raw()


@pytest.mark.parametrize("kind", KINDS)
def test_a_quantile_matrix_from_an_iterator_holds_about_two_bytes_a_cell(tmp_path, kind):
    rows = rows_of(kind, 60_000, 20)
    for _ in range(2):  # The first time loads the kernels.
        batches = batches_of(rows, tmp_path, 200)
        tracemalloc.start()
        matrix = gb.QuantileDMatrix(batches, nthread=1)
        matrix.binned(None, 1)
        held, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()

    n_cells = matrix.num_row() * matrix.num_col()
    assert held < 3.5 * n_cells and peak < 6 * n_cells  # The values alone take 4.


def test_a_paged_frame_has_the_cuts_of_the_whole_and_lends_them():
    X, y = frame(6000)
    X["age"] = X["age"].where(X["age"] > 50, 0)
    batches = [{"data": X[at : at + 500], "label": y[at : at + 500]} for at in range(0, 6000, 500)]
    whole = gb.QuantileDMatrix(X, y, enable_categorical=True)
    paged = gb.QuantileDMatrix(Batches(batches), enable_categorical=True)
    valid = gb.QuantileDMatrix(Batches(batches[::2] * 2), enable_categorical=True, ref=paged)

    assert paged.out_of_core and valid.out_of_core
    for matrix in (paged, valid):
        np.testing.assert_equal(matrix.get_quantile_cut(), whole.get_quantile_cut())
    assert gb.train({}, paged, 2).save_raw() == gb.train({}, whole, 2).save_raw()


def test_a_small_quantile_matrix_needs_no_disk(tmp_path):
    rows = rows_of("missing", 100)
    assert gb.QuantileDMatrix(batches_of(rows, tmp_path / "absent")).num_row() == 100
    with pytest.raises(gb.GlassboostError, match=r"Cannot write .*absent.*cache_prefix"):
        gb.QuantileDMatrix(batches_of(rows_of("missing"), tmp_path / "absent"))


@on_linux
@pytest.mark.parametrize("matrix", ["QuantileDMatrix", "ExtMemQuantileDMatrix"])
@pytest.mark.parametrize("ending", [signal.SIGTERM, getattr(signal, "SIGKILL", None)])
def test_a_killed_process_leaves_no_page(tmp_path, matrix, ending):
    program = f"""
import os, pathlib, sys, glassboost as gb
from tests.data.test_pages import batches_of, open_files, paging, rows_of
paging.PAGE_BYTES, folder = 2**14, pathlib.Path(sys.argv[1])
matrix = gb.{matrix}(batches_of(rows_of("missing"), folder))
matrix.binned(None, 1)
print(open_files(folder), flush=True)
os.kill(os.getpid(), {int(ending)})
"""
    ended = subprocess.run([sys.executable, "-c", program, tmp_path], cwd=ROOT, capture_output=True)
    assert (ended.returncode, ended.stdout) == (-ending, b"2\n")
    assert list(tmp_path.iterdir()) == []


@on_linux
@pytest.mark.parametrize("matrix", [gb.QuantileDMatrix, gb.ExtMemQuantileDMatrix])
def test_pages_last_as_long_as_their_last_user(tmp_path, matrix):
    binned = matrix(batches_of(rows_of("missing"), tmp_path)).binned(None, 1)
    gc.collect()
    assert sum(page.load().by_column.shape[1] for page in binned.pages) == 3000
    assert open_files(tmp_path) == 1
    del binned
    assert open_files(tmp_path) == 0


@on_linux
@pytest.mark.parametrize("matrix", [gb.QuantileDMatrix, gb.ExtMemQuantileDMatrix])
def test_the_iterators_own_error_comes_through_and_frees_the_disk(tmp_path, matrix):
    class Failing(Batches):
        def next(self, input_data):
            if len(self.passes) == 1 and self.at == 3:
                raise KeyError("mine")
            return super().next(input_data)

    batches = in_batches(700, **rows_of("missing"))
    with pytest.raises(KeyError, match="mine") as held:
        matrix(Failing(batches, batches, cache_prefix=tmp_path / "cache"))
    assert held.traceback and open_files(tmp_path) == 0


@on_linux
def test_closing_removes_the_pages_at_once(tmp_path):
    with gb.ExtMemQuantileDMatrix(batches_of(rows_of("missing"), tmp_path)) as matrix:
        binned = matrix.binned(None, 1)
        assert open_files(tmp_path) == 2

    assert open_files(tmp_path) == 0
    for use in (binned.pages[0].load, lambda: matrix.binned(None, 1)):
        with pytest.raises(gb.GlassboostError, match="closed"):
            use()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("on_disk", [False, True])
def test_taken_columns_are_the_matrix_of_those_columns(kind, on_disk, tmp_path):
    rows, columns = rows_of(kind), np.array([4, 0, 5, 2])
    whole = gb.ExtMemQuantileDMatrix(batches_of(rows, tmp_path)) if on_disk else gb.DMatrix(**rows)
    expected = gb.DMatrix(**rows | {"data": rows["data"][:, columns]})

    taken = whole.take_columns(columns)

    assert taken.out_of_core == on_disk
    assert_array_equal(cells(taken), cells(expected))
    assert gb.train({}, taken, 2).save_raw() == gb.train({}, expected, 2).save_raw()
