import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import glassboost as gb
from tests.data.naive import Batches, as_csr, in_batches
from tests.datasets import ROOT, base_data
from tests.parity import trees_of

X, y = base_data(1000)
X[::5, 0] = np.nan
WEIGHT = np.random.default_rng(1).lognormal(size=1000)
TOWNS = np.array(["東京", "Zürich", "Oslo", "Bern", "Lima"])[np.argsort(y).argsort() % 7 % 5]
FRAME = pd.DataFrame({"x": X[:, 0], "town": TOWNS})
ORDER = np.random.default_rng(2).permutation(1000)


def fit(matrix):
    return gb.train({"max_depth": 4, "nthread": 1}, matrix, 3)


def paged(batch_rows, **arrays):
    batches = Batches(in_batches(batch_rows, **arrays), min_cache_page_bytes=0)
    return gb.ExtMemQuantileDMatrix(batches, enable_categorical=True)


@pytest.mark.parametrize(
    "matrix",
    [
        lambda: gb.DMatrix(X[ORDER], y[ORDER], weight=WEIGHT[ORDER]),
        lambda: gb.DMatrix(as_csr(X[:, ::-1])[:, [2, 1, 0]], y, weight=WEIGHT),
        lambda: gb.QuantileDMatrix(pd.DataFrame(X), y, weight=WEIGHT),
        lambda: paged(333, data=X, label=y, weight=WEIGHT),
        lambda: paged(90, data=as_csr(X), label=y, weight=WEIGHT),
    ],
    ids=["shuffled", "unsorted CSR", "pandas", "dense pages", "sparse pages"],
)
def test_one_numeric_table_gives_one_model(matrix):
    assert trees_of(fit(matrix())) == trees_of(fit(gb.DMatrix(X, y, weight=WEIGHT)))


def test_one_categorical_table_gives_one_model():
    numbered_otherwise = FRAME.astype({"town": pd.CategoricalDtype(sorted(set(TOWNS))[::-1])})
    tables = numbered_otherwise, pl.from_pandas(FRAME), pa.table(FRAME)
    matrices = [gb.DMatrix(table, y, enable_categorical=True) for table in tables]
    by_town = np.argsort(TOWNS)  # No batch then holds all the names.
    matrices.append(paged(150, data=FRAME.iloc[by_town], label=y[by_town]))

    first, *others = (fit(matrix) for matrix in matrices)

    assert any(tree["categories"] for tree in trees_of(first))
    assert all(other.save_raw("json") == first.save_raw("json") for other in others)


def test_a_model_meets_new_frames_by_name():
    matrix = gb.DMatrix(FRAME, y + (TOWNS == "東京"), enable_categorical=True)
    booster = gb.Booster(model_file=fit(matrix).save_raw("json"))
    one_town = FRAME[TOWNS == "東京"]

    expected = booster.predict(matrix)[TOWNS == "東京"]

    assert_array_equal(booster.inplace_predict(one_town), expected)
    assert_array_equal(booster.predict(gb.DMatrix(one_town, enable_categorical=True)), expected)
    for frame, message in [
        (FRAME.assign(town="Genève"), "Genève"),
        (FRAME[["town", "x"]], "another order"),
        (FRAME.assign(x=1e300), "row 0, column 0"),
    ]:
        with pytest.raises(gb.GlassboostError, match=message):
            booster.inplace_predict(frame)


def test_the_examples_in_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual, names = (ROOT / "docs" / "data.md").read_text(encoding="utf-8"), {}

    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), names)

    assert names["booster"].num_boosted_rounds() == 10
    assert list(tmp_path.iterdir()) == []
