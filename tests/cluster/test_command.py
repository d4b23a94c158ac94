"""`glassboost train --scheduler` gives the run that the command gives on one machine."""

import subprocess
import sys

import numpy as np
import pytest

import glassboost as gb
from tests.cluster.cases import frame


def command(folder, *words):
    full = [sys.executable, "-m", "glassboost", *map(str, words)]
    return subprocess.run(full, cwd=folder, capture_output=True, text=True)


@pytest.fixture
def folder(tmp_path):
    X, y = frame()
    rows = X.assign(kind=np.array(["low", "mid", "top"])[np.digitize(y, [-1, 2])], y=y)
    rows = rows.assign(floor=rows["floor"].astype(int), wet=y > 1, won=y > 0, w=1.0 + (y > 2))
    rows.to_parquet(tmp_path / "whole.parquet")
    (tmp_path / "parts").mkdir()
    for index, start in enumerate(range(0, len(rows), 50)):
        rows[start : start + 50].to_parquet(tmp_path / "parts" / f"part.{index}.parquet")
    return tmp_path


@pytest.mark.parametrize(
    "options",
    [
        "--label kind --drop y --categorical floor --valid whole.parquet --param subsample=0.6",
        "--label won --drop y --drop wet --weight w",
    ],
)
def test_a_folder_on_a_cluster_trains_as_its_rows_do_here(client, folder, options):
    shared = [*options.split(), "--rounds", 3]
    here = command(folder, "train", "whole.parquet", "--out", "one", *shared)
    remote = ["--scheduler", client.scheduler.address]
    there = command(folder, "train", "parts", "--out", "many", *shared, *remote)
    assert (here.returncode, there.returncode) == (0, 0), there.stderr
    assert (folder / "many/model.json").read_text() == (folder / "one/model.json").read_text()
    assert gb.diff(folder / "one", folder / "many").first is None
    assert there.stdout.replace("many", "one") == here.stdout


def test_a_wrong_column_is_named_without_a_traceback(client, folder):
    remote = ["--scheduler", client.scheduler.address]
    done = command(folder, "train", "parts", "--out", "run", "--label", "knd", *remote)
    assert done.returncode == 2
    assert "Did you mean 'kind'" in done.stderr
    assert "Traceback" not in done.stderr
