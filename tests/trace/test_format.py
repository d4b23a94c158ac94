"""Every release must read the committed trace of format version 1. Never record it again."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import glassboost as gb
from glassboost.trace import tables
from tests.datasets import ROOT
from tests.trace.runs import assert_same_bits

pytestmark = pytest.mark.versions

FIXTURE = Path(__file__).parent / "fixtures" / "version-1"


def matrix(rows):
    size = np.where(rows % 5 == 0, np.nan, rows * 0.25)
    colour = pd.Categorical(np.array(["blue", "green", "red"])[rows % 3])
    frame, label = pd.DataFrame({"size": size, "colour": colour}), rows // 8 + 4.0 * (rows % 3 == 1)
    return gb.DMatrix(frame, label, weight=1 + rows % 2, enable_categorical=True)


def record_like_the_fixture(path):
    recorder = gb.Recorder(path, "full", ["gradient"], [1])
    params, evals = {"max_depth": 2, "max_bin": 4}, [(matrix(np.arange(20, 30)), "valid")]
    gb.train(
        params, matrix(np.arange(24)), 2, evals=evals, callbacks=[recorder], verbose_eval=False
    )
    return gb.open_trace(path)


def test_version_1_opens():
    trace = gb.open_trace(FIXTURE)

    assert (trace.complete, trace.n_iterations, trace.model.n_rounds) == (True, 2, 2)
    assert trace.nodes["feature_name"][0].as_py() == "colour"
    assert trace.get("node", 0)["categories"].item() == ("green",)
    assert trace.get("overlap", dataset="valid")["n_same_rows"] >= 4
    assert trace.metrics["name"].to_pylist() == ["rmse", "rmse"]


def test_the_analyses_read_version_1():
    assert gb.diff(FIXTURE, FIXTURE).first is None
    assert not [finding for finding in gb.doctor(FIXTURE) if finding.severity == "error"]
    assert "colour" in gb.report(FIXTURE).html


def test_version_1_digests_still_verify_recomputed_arrays():
    trace = gb.open_trace(FIXTURE, matrix(np.arange(24)))

    assert_same_bits(trace.get("gradient_pair", 1)["grad"], trace.get("gradient", 1))
    assert trace.get("histogram", 1)[:, 0, 0].any()


@pytest.mark.parametrize("name", tables.LAYOUTS)
def test_todays_tables_keep_version_1s_columns_and_the_docs_name_each(tmp_path, name):
    today, then = record_like_the_fixture(tmp_path).table(name), gb.open_trace(FIXTURE).table(name)
    page = (ROOT / "docs" / "trace-format.md").read_text(encoding="utf-8")

    assert today.select(then.column_names).schema.equals(then.schema)
    assert {name, *today.column_names} <= set(re.findall(r"`(\w+)`", page))
