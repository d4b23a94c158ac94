"""The patch cannot be undone, so each program that uses it runs in a process of its own."""

import os
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest

import glassboost
from tests.datasets import ROOT

os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_ALLOW_FILE_STORE="true")


@pytest.fixture(scope="session")
def python_without_xgboost(tmp_path_factory):
    """A virtual environment that links to every package of this one, except XGBoost."""
    folder = tmp_path_factory.mktemp("without_xgboost")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith("xgboost"):
            (packages / entry.name).symlink_to(entry)
    return str(folder / "bin" / "python")


@pytest.fixture(params=["with XGBoost", "without XGBoost"])
def either_python(request, python_without_xgboost):
    return sys.executable if request.param == "with XGBoost" else python_without_xgboost


@pytest.fixture(scope="session")
def environment():
    paths = [Path(glassboost.__file__).parents[1], ROOT]
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths)), "MPLBACKEND": "agg"}


@pytest.fixture
def run(tmp_path, environment):
    """Run a program in `tmp_path`, and return what it prints."""

    def run(code, python=sys.executable):
        (tmp_path / "program.py").write_text(textwrap.dedent(code))
        done = subprocess.run(
            [python, "program.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
