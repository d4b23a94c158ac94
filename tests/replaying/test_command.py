import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from typer.testing import CliRunner

import glassboost as gb
from glassboost.cli import app
from tests.datasets import ROOT
from tests.replaying.models import is_verified

PENGUINS = ROOT / "examples" / "penguins.csv"


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its columns are some of the file's, in another order, and its label and two columns text."""
    rows = pd.read_csv(PENGUINS).astype(dict.fromkeys(["species", "island", "sex"], "category"))
    X = rows[["sex", "body_mass_g", "island", "bill_length_mm"]]
    matrix = xgb.DMatrix(X, rows["species"].cat.codes, enable_categorical=True)
    path = tmp_path_factory.mktemp("model") / "model.ubj"
    xgb.train({"objective": "multi:softprob", "num_class": 3}, matrix, 3).save_model(path)
    return path


def test_columns_are_found_by_name_and_every_tool_reads_the_trace(model, tmp_path):
    out = tmp_path / "run"

    ran = run("replay", model, PENGUINS, "--label=species", "--valid", PENGUINS, "--out", out)

    assert ran.exit_code == 0, ran.output
    trace = gb.open_trace(out)
    assert is_verified(trace)
    assert np.diff(trace.select("metrics", dataset="valid")["value"]).max() < 0
    for command in (
        ["why", out, "--round=1", "--data", PENGUINS],
        ["report", out, "--out", tmp_path / "run.html"],
        ["export", out, "--format=csv", "--out", tmp_path / "csv"],
        ["predict", out, PENGUINS],
    ):
        assert run(*command).exit_code == 0, command


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--label=species", "--drop=sex", "--drop=year", "--param=eta=fast"], "`eta` must be"),
        (["--label=species", "--config", PENGUINS], "not one from `save_config`"),
        (["--label=sex", "--skip-unlabelled"], "'sex'"),
        ([], "--label"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing(options, message, model, tmp_path):
    ran = run("replay", model, PENGUINS, "--out", tmp_path / "run", *options)

    assert ran.exit_code == 2
    assert message in ran.stderr
    assert not (tmp_path / "run").exists()
