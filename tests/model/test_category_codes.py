"""Categories mean the same here and in XGBoost, whether a model has their names or not."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose, assert_array_equal

import glassboost as gb
from glassboost.model import files
from tests.data.naive import Batches, in_batches

PARAMS = {"nthread": 1}
LEVELS = ["low", "medium", "high"]
CODES = np.random.default_rng(0).integers(0, 3, 90)
Y = np.array([0.0, 5, 9])[CODES]
FRAME = pd.DataFrame({"level": pd.Categorical.from_codes(CODES, LEVELS)})


def fit(library, frame, **options):
    return library.train(PARAMS, library.DMatrix(frame, Y, enable_categorical=True), 3, **options)


@pytest.fixture(scope="module")
def nameless():
    """A model as XGBoost saved it before 3.1."""
    document = json.loads(fit(xgb, FRAME).save_raw("json"))
    del document["learner"]["gradient_booster"]["model"]["cats"]
    return bytearray(json.dumps(document | {"version": [3, 0, 0]}).encode())


@pytest.mark.parametrize(
    "table",
    [
        FRAME,
        pl.DataFrame({"level": FRAME["level"].tolist()}, {"level": pl.Enum(LEVELS)}),
        pa.concat_tables([pa.table(FRAME[:40]), pa.table(FRAME[40:].reset_index(drop=True))]),
    ],
    ids=["pandas", "polars", "arrow"],
)
def test_a_model_without_names_takes_the_containers_own_codes(nameless, table, tmp_path):
    booster, theirs = gb.Booster(model_file=nameless), xgb.Booster(model_file=nameless)
    assert_array_equal(booster.inplace_predict(table), theirs.inplace_predict(FRAME))
    gb.DMatrix(table, enable_categorical=True).save_binary(tmp_path / "matrix")
    pages = Batches(in_batches(20, data=FRAME), min_cache_page_bytes=0)
    matrices = [
        gb.QuantileDMatrix(table, enable_categorical=True),
        gb.DMatrix(tmp_path / "matrix"),
        gb.ExtMemQuantileDMatrix(pages, enable_categorical=True),
    ]
    for kind in ("output_margin", "pred_leaf", "pred_contribs"):
        expected = theirs.predict(xgb.DMatrix(FRAME, enable_categorical=True), **{kind: True})
        for matrix in matrices:  # SHAP values are summed in another order.
            assert_allclose(booster.predict(matrix, **{kind: True}), expected, atol=1e-5)


def test_a_dump_takes_the_containers_own_codes_too():
    theirs = fit(xgb, FRAME)
    dump = json.dumps(theirs.get_dump(dump_format="json")).encode()
    supplied = {"objective": "reg:squarederror", "base_score": Y.mean(), "feature_types": ["c"]}
    model = files.loads(dump, supplied | {"feature_names": ["level"]})
    booster = gb.Booster(model_file=files.dumps(model, "ubj"))
    assert_allclose(booster.inplace_predict(FRAME), theirs.inplace_predict(FRAME), rtol=1e-5)


def test_a_model_without_names_is_trained_further_on_those_codes(nameless):
    ours, theirs = (fit(library, FRAME, xgb_model=nameless) for library in (gb, xgb))
    assert_allclose(ours.inplace_predict(FRAME), theirs.inplace_predict(FRAME), rtol=1e-6)


@pytest.mark.parametrize(
    "table",
    [
        FRAME.astype(str),
        pl.DataFrame({"level": LEVELS}, {"level": pl.Categorical}),
        pa.table({"level": pa.chunked_array([pa.array([n]).dictionary_encode() for n in LEVELS])}),
    ],
    ids=["text", "codes by first appearance", "chunks that disagree"],
)
def test_a_column_with_no_codes_of_its_own_is_refused_by_such_a_model(nameless, table):
    with pytest.raises(gb.GlassboostError, match="no category names for column 'level'"):
        gb.Booster(model_file=nameless).inplace_predict(table)


@pytest.mark.filterwarnings("ignore:.*category-names-lost")
@pytest.mark.parametrize("names", [["低い", "中くらい", "高い"], ["très bas", "moyen", "haut"]])
def test_names_that_xgboost_cut_short_give_way_to_the_containers_codes(names):
    frame = pd.DataFrame({"level": pd.Categorical.from_codes(CODES, names)})
    booster = gb.Booster(model_file=fit(xgb, frame).save_raw())
    assert_array_equal(booster.inplace_predict(frame), fit(xgb, FRAME).inplace_predict(FRAME))


def of_integers(kind):
    names = np.array([np.iinfo(kind).min, 7, np.iinfo(kind).max], kind)
    return pd.DataFrame({"month": pd.Series(names[CODES]).astype("category")})


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
@pytest.mark.parametrize("kind", [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)])
def test_xgboost_takes_our_model_of_integer_categories(kind, raw_format):
    frame = of_integers(kind)
    pages = gb.DMatrix(Batches(in_batches(20, data=frame, label=Y)), enable_categorical=True)
    for booster in (fit(gb, frame), fit(gb, pa.table(frame)), gb.train(PARAMS, pages, 3)):
        saved = gb.Booster(model_file=booster.save_raw(raw_format)).save_raw(raw_format)
        theirs = xgb.Booster(model_file=saved)
        assert_array_equal(theirs.inplace_predict(frame), booster.inplace_predict(frame))


@pytest.mark.parametrize("kind", ["int8", "uint8", "int16", "int32"])
def test_xgboosts_model_of_integer_categories_survives_being_saved_here(kind):
    frame = of_integers(kind)
    theirs = fit(xgb, frame)
    again = xgb.Booster(model_file=gb.Booster(model_file=theirs.save_raw()).save_raw())
    assert_array_equal(again.inplace_predict(frame), theirs.inplace_predict(frame))


def test_an_unseen_category_is_refused_with_a_way_out_that_works():
    booster, new = fit(gb, FRAME), pd.DataFrame({"level": pd.Categorical(["low", "extreme"])})
    with pytest.raises(gb.GlassboostError, match=r"'level'.*'extreme'.*missing.*set_categories"):
        booster.inplace_predict(new)
    known = dict(booster.get_categories().to_arrow())["level"].to_pylist()
    new["level"] = new["level"].cat.set_categories(known)
    expected = booster.inplace_predict(np.array([[known.index("low")], [np.nan]]))
    assert_array_equal(booster.inplace_predict(new), expected)
