"""`glassboost train --scheduler` gives the run that the command gives on one machine."""

import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import glassboost as gb
from tests.cluster.cases import frame
from tests.trace.payroll import cells, leaks, payroll


def command(folder, *words):
    full = [sys.executable, "-m", "glassboost", *map(str, words)]
    return subprocess.run(full, cwd=folder, capture_output=True, text=True)


def test_a_private_run_on_a_cluster_holds_no_secret_and_keeps_its_model_apart(client, tmp_path):
    X, y = payroll()
    X.assign(pay=y).astype({"email": str, "team": str}).to_parquet(tmp_path / "pay.parquet")
    words = ["train", "pay.parquet", "--label", "pay", "--categorical", "email", "--rounds", 3]
    words += ["--objective", "reg:squarederror", "--level", "private"]
    here = command(tmp_path, *words, "--out", "one")
    there = command(tmp_path, *words, "--out", "many", "--scheduler", client.scheduler.address)

    assert (here.returncode, there.returncode) == (0, 0), here.stderr + there.stderr
    assert leaks(tmp_path / "many", cells(X, y)) == []
    assert gb.diff(tmp_path / "one", tmp_path / "many").first is None
    models = [gb.Booster(model_file=tmp_path / f"{run}.model.json") for run in ("one", "many")]
    assert models[0].get_dump() == models[1].get_dump()


def test_a_tls_scheduler_needs_a_certificate(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"tls://127.0.0.1:{listener.getsockname()[1]}"
        words = ["train", "rows.parquet", "--label", "y", "--out", "run", "--scheduler", address]
        result = command(tmp_path, *words)
    assert result.returncode == 2
    assert "needs a certificate" in result.stderr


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


def both_ways(client, folder, rows, *options):
    rows.to_parquet(folder / "rows.parquet")
    shared = ["train", "rows.parquet", "--rounds", 2, *options]
    here = command(folder, *shared, "--out", "one")
    return here, command(folder, *shared, "--out", "many", "--scheduler", client.scheduler.address)


@pytest.mark.parametrize("index", [["id"], ["id", "y"], []])
def test_an_index_and_untidy_text_mean_the_same_on_a_cluster(client, tmp_path, index):
    rng = np.random.default_rng(0)
    colours = ["red"] * 9 + ["blue"] * 9 + ["Red", " blue ", "", "NA", None]
    rows = pd.DataFrame({"id": rng.permutation(300), "colour": rng.choice(colours, 300)})
    rows = rows.assign(ok=rng.choice([True, False, None], 300), none="", x=rng.random(300))
    rows = rows.assign(y=np.where(rows.id % 9, np.where(rows.colour == "red", "a", "b"), "NA"))
    rows = rows.set_index(index) if index else rows.drop(columns="id").rename_axis("id")

    here, there = both_ways(client, tmp_path, rows, "--label", "y", "--skip-unlabelled")

    assert (here.returncode, there.returncode) == (0, 0), there.stderr
    assert gb.open_trace(tmp_path / "many").schema.names == ("colour", "ok", "none", "x")
    assert (tmp_path / "many/model.json").read_text() == (tmp_path / "one/model.json").read_text()


def test_counts_need_an_objective_on_a_cluster_too(client, tmp_path):
    rows = pd.DataFrame({"x": np.arange(1_300), "y": np.repeat([0, 1, 2], [1_000, 200, 100])})

    here, there = both_ways(client, tmp_path, rows, "--label", "y")

    assert (here.returncode, there.returncode) == (2, 2)
    assert "from 1,000 rows of 0 to 100 of 2" in here.stderr
    assert here.stderr.splitlines()[-1] == there.stderr.splitlines()[-1]


def test_numbers_stored_as_text_do_not_become_categories_on_a_cluster(client, tmp_path):
    rows = pd.DataFrame({"price": [f"${n}" for n in range(20)], "y": np.arange(20) + 0.5})

    _, there = both_ways(client, tmp_path, rows, "--label", "y")

    assert there.returncode == 2
    assert "'price' holds numbers as text" in there.stderr
