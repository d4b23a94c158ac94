"""cuDF's tables give what pandas' do. cuDF needs an NVIDIA card, so a stand-in takes its place."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import glassboost as gb
from tests.data import naive
from tests.on_card import as_cudf

N_ROWS = 120


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)

    def some_of(*values, dtype):
        return pd.array([values[at] for at in rng.integers(0, len(values), N_ROWS)], dtype)

    columns = {
        "size": rng.standard_normal(N_ROWS),
        "rooms": rng.integers(0, 9, N_ROWS),
        "sold": rng.random(N_ROWS) < 0.5,
        # Through float64, the last would be rounded twice, and to another float32.
        "serial": some_of(3, None, 2**60 + 2**36 + 1, dtype="Int64"),
        "share": some_of(0.5, None, 2, dtype="Float32"),
        "lift": some_of(True, None, False, dtype="boolean"),
        "town": some_of("Oslo", None, "Bern", dtype=pd.CategoricalDtype(["Roma", "Oslo", "Bern"])),
        "floor": some_of(3, 25, dtype="category"),
        "street": some_of("b", None, "a", dtype="str"),
    }
    return pd.DataFrame(columns, index=rng.permutation(N_ROWS))


@pytest.mark.parametrize("kind", [gb.DMatrix, gb.QuantileDMatrix])
@pytest.mark.parametrize("columns", [slice(None), 0, 3, 6])
def test_a_frame_or_a_series_has_the_values_names_and_types_of_pandas(frame, kind, columns):
    data = frame.iloc[:, columns]
    found, expected = (kind(each, enable_categorical=True) for each in (as_cudf(data), data))
    assert found.schema == expected.schema
    assert_array_equal(naive.cells(found), naive.cells(expected))


def test_every_field_of_the_rows_may_be_a_series(frame):
    query = pd.Series(np.arange(N_ROWS) // 10)
    fields = {"label": frame["sold"], "qid": "q" + query.astype(str), "weight": query + 1.0}
    fields["base_margin"] = frame[["size", "rooms"]]
    found = gb.DMatrix(frame[["size"]], **{name: as_cudf(each) for name, each in fields.items()})
    expected = gb.DMatrix(frame[["size"]], **fields)
    for name in ("label", "group_ptr", "weight", "base_margin"):
        assert_array_equal(getattr(found.meta, name), getattr(expected.meta, name), strict=True)


def test_a_null_label_is_refused_with_its_row():
    label = as_cudf(pd.Series([1, None, 0], dtype="Int32"))
    with pytest.raises(gb.GlassboostError, match="row 1 holds NaN"):
        gb.DMatrix(np.zeros((3, 1)), label)


@pytest.mark.parametrize("kind", [gb.XGBRegressor, gb.XGBClassifier, gb.XGBRanker])
def test_estimators_fit_predict_and_score_as_on_pandas(frame, kind):
    y = frame.pop("rooms") % 3
    if kind is gb.XGBClassifier:
        y = y.map(dict(enumerate("xyz"))).astype("category")
    if kind is gb.XGBRanker:
        frame["qid"] = np.arange(N_ROWS) // 10

    def results(X, y):
        fitted = kind(n_estimators=3, enable_categorical=True)
        fitted.fit(X, y, eval_set=[(X, y)], verbose=False)
        return fitted.get_booster().save_raw(), fitted.predict(X).tolist(), fitted.score(X, y)

    assert results(as_cudf(frame), as_cudf(y)) == results(frame, y)


def test_a_booster_predicts_in_place(frame):
    booster = gb.train({}, data := gb.DMatrix(frame, frame["size"], enable_categorical=True), 2)
    assert_array_equal(booster.inplace_predict(as_cudf(frame)), booster.predict(data))
