"""The package works outside the checkout, read-only, from a wheel and from a git URL."""

import os
import subprocess
import sys

import duckdb
import pytest

from tests.datasets import ROOT, require, shared_path


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def wheel(folder):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT)
    (built,) = folder.glob("glassboost-*-py3-none-any.whl")
    return built


def git_url(_):
    require((ROOT / ".git").exists(), "needs a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_trains_and_duckdb_reads_the_nodes(source, tmp_path):
    data, site = shared_path("data", "higgs.csv.gz"), tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, source(tmp_path))
    installed = sorted(site.rglob("*"))
    for path in installed:
        path.chmod(path.stat().st_mode & ~0o222)
    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    where = run(sys.executable, "-c", "import glassboost; print(glassboost.__file__)", **there)
    assert where.startswith(str(site))

    run(site / "bin/glassboost", "train", data, "--label", "label", "--out", "run", **there)

    query = "SELECT count(*), min(n_rows) FROM read_parquet(?) WHERE node = 0"
    assert duckdb.execute(query, [f"{tmp_path}/run/nodes/*.parquet"]).fetchone() == (100, 10_984)
    assert sorted(site.rglob("*")) == installed
