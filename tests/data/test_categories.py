import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import glassboost as gb
from glassboost.data.adapters import read_table
from glassboost.data.categories import recode
from glassboost.data.dmatrix import DMatrix, QuantileDMatrix
from glassboost.data.schema import Schema, check_features
from glassboost.foundation.errors import GlassboostError
from tests.data import naive
from tests.data.naive import Batches, as_csr, cells

TOWNS = ["東京", "Zürich", None, "Oslo", "東京"]
DECLARED = ["東京", "Oslo", "Zürich"]


def matrix_of(data, **options):
    return DMatrix(data, enable_categorical=True, **options)


def frame(values, categories=None):
    return pd.DataFrame({"town": pd.Categorical(values, categories)})


def dictionary(values, null_encoding="mask"):
    return pa.array(values).dictionary_encode(null_encoding)


def polars_categorical():
    unrelated = pl.Series(["Aachen", "Bern"], dtype=pl.Categorical)
    both = pl.concat([unrelated, pl.Series(TOWNS, dtype=pl.Categorical)])
    return pl.DataFrame({"town": both[2:]})


CONTAINERS = {
    "pandas category": lambda: frame(TOWNS, DECLARED),
    "pandas text": lambda: pd.DataFrame({"town": TOWNS}),
    "pandas objects": lambda: pd.DataFrame({"town": TOWNS}, dtype=object),
    "pandas on Arrow": lambda: pd.DataFrame(
        {"town": pd.arrays.ArrowExtensionArray(dictionary(TOWNS))}
    ),
    "Polars Categorical": polars_categorical,
    "Polars Enum": lambda: pl.DataFrame({"town": TOWNS}, {"town": pl.Enum(DECLARED)}),
    "Polars text": lambda: pl.DataFrame({"town": TOWNS}),
    "Arrow dictionaries": lambda: pa.table(
        {"town": pa.chunked_array([dictionary(TOWNS[:2]), dictionary(TOWNS[2:], "encode")])}
    ),
    "Arrow text": lambda: pa.table({"town": pa.chunked_array([TOWNS[:2], TOWNS[2:]])}),
    "batches": lambda: Batches([{"data": pd.DataFrame({"town": [town]})} for town in TOWNS]),
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=list(CONTAINERS))
def test_codes_follow_the_sorted_names_however_the_container_numbers_them(container):
    matrix = matrix_of(container(), missing=0)

    assert matrix.schema == Schema(1, ("town",), ("c",), {0: ("Oslo", "Zürich", "東京")})
    assert_array_equal(cells(matrix)[:, 0], [2, 1, np.nan, 0, 2])
    with pytest.raises(GlassboostError, match="enable_categorical"):
        DMatrix(container(), enable_categorical=False)


@pytest.mark.parametrize("kind", [DMatrix, QuantileDMatrix])
@pytest.mark.parametrize("name", CONTAINERS)
def test_text_needs_the_flag_and_a_categorical_type_does_not(name, kind):
    if name.endswith(("text", "objects", "batches")):
        with pytest.raises(GlassboostError, match="enable_categorical=True"):
            kind(CONTAINERS[name]())
    else:
        matrix, flagged = kind(CONTAINERS[name]()), matrix_of(CONTAINERS[name]())
        assert matrix.schema == flagged.schema
        assert_array_equal(cells(matrix), cells(flagged))


def test_text_beside_a_polars_categorical_still_needs_the_flag():
    with pytest.raises(GlassboostError, match="Column 'note'"):
        DMatrix(polars_categorical().with_columns(note=pl.lit("x")))


def test_batches_and_estimators_take_a_categorical_type_without_the_flag(tmp_path):
    table, y = frame(TOWNS * 8, DECLARED), np.arange(40) % 5
    expected = gb.XGBRegressor(n_estimators=2, enable_categorical=True).fit(table, y)
    batches = [{"data": table[at : at + 20], "label": y[at : at + 20]} for at in (0, 20)]

    fitted = gb.XGBRegressor(n_estimators=2).fit(table, y, eval_set=[(table[:9], y[:9])])

    assert_array_equal(fitted.predict(table), expected.predict(table))
    for matrix in (DMatrix(Batches(batches)), gb.ExtMemQuantileDMatrix(Batches(batches))):
        assert_array_equal(gb.train({}, matrix, 2).inplace_predict(table), expected.predict(table))
    with pytest.raises(GlassboostError, match="enable_categorical is False"):
        gb.XGBRegressor(enable_categorical=False).fit(table, y)
    gb.XGBRegressor(n_estimators=1).fit(y[:, None], y).save_model(tmp_path / "numeric.json")
    fitted.load_model(tmp_path / "numeric.json")
    assert fitted.enable_categorical is None


def test_declared_names_count_even_if_they_do_not_occur():
    matrix = matrix_of(frame([10, 2], [100, 10, 2, 1]))

    assert matrix.schema.categories == {0: (1, 2, 10, 100)}
    assert matrix.get_quantile_cut()[1].tolist() == [0, 1, 2]
    ((name, names),) = matrix.get_categories(export_to_arrow=True).to_arrow()
    assert (name, names.to_pylist()) == ("town", [1, 2, 10, 100])


def test_whole_floats_and_intervals_are_names_but_fractions_and_mixtures_are_not():
    assert matrix_of(frame([3.0, np.nan, 1.0])).schema.categories == {0: (1, 3)}
    assert matrix_of(frame(pd.cut([1], [0, 5]))).schema.categories == {0: ("(0, 5]",)}
    with pytest.raises(GlassboostError, match=r"'town' has the category 0\.5"):
        matrix_of(frame([0.5]))
    with pytest.raises(GlassboostError, match="mixes text and numbers"):
        matrix_of(frame([1, "a"]))


@pytest.mark.parametrize("names", [DECLARED, [-5, 2**40, 7]])
def test_a_category_gets_the_models_code_whatever_else_the_table_holds(names):
    trained = Schema(1, ("town",), ("c",), {0: tuple(names)})  # Unsorted, as XGBoost's may be.

    for code, name in enumerate(names):
        alone = matrix_of(frame([name, None]))
        assert_array_equal(cells(alone, trained)[:, 0], [code, np.nan])
        assert cells(matrix_of(frame(names)).slice([code]), trained) == code
        assert naive.unpack(alone.binned(None, 1, schema=trained))[0] == code
        assert cells(alone)[0] == 0


def test_an_unseen_category_is_named_or_else_missing():
    trained = matrix_of(frame(TOWNS)).schema
    block, given, _ = read_table(frame(["Oslo", "Genève"]), enable_categorical=True)

    with pytest.raises(GlassboostError, match=r"not in the training data, .* 'town': 'Genève'"):
        recode(block, given, trained)
    assert_array_equal(
        recode(block, given, trained, unseen_is_missing=True).values, [[0], [np.nan]]
    )
    assert cells(matrix_of(frame(["Zürich"], ["Genève", "Zürich"])), trained) == 1


def test_categories_as_feature_types_or_through_ref_lend_their_codes():
    train = QuantileDMatrix(frame(TOWNS), enable_categorical=True)

    typed = matrix_of(frame(["東京"]), feature_types=train.get_categories())
    valid = QuantileDMatrix(frame(["東京"]), ref=train, enable_categorical=True)

    assert (typed.schema, cells(typed)) == (train.schema, 2)
    naive.assert_same_cuts(valid.get_quantile_cut(), train.get_quantile_cut())


@pytest.mark.parametrize("container", [np.asarray, as_csr])
@pytest.mark.parametrize("code", [-1, 0.5, 2**24])
def test_what_is_no_plain_code_is_refused_with_its_place(container, code):
    X = container(np.array([[-0.5, 1], [np.nan, np.nan], [2.5, code]]))

    with pytest.raises(GlassboostError, match=r"Row 2, column 'f1' holds .* not a category code"):
        DMatrix(X, feature_types=["q", "c"])
    matrix = DMatrix(X)
    with pytest.raises(GlassboostError, match="not a category code"):
        matrix.feature_types = ["q", "c"]
    assert matrix.feature_types is None


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (Schema(2, ("b", "a")), "another order. Column 0 is 'b', but was 'a'"),
        (Schema(2, ("a", "c")), "lacks 'b', and the training data did not have 'c'"),
        (Schema(1), "had 2 columns, but this data has 1"),
        (Schema(3, open_ended=True), "had 2 columns, but this data has 3"),
        (Schema(2), "did not contain feature names"),
        (Schema(2, ("a", "b"), ("int", "int")), "'b' was categorical"),
        (Schema(2, ("a", "b"), ("c", "c"), {0: ("x",)}), "'a' was numeric"),
    ],
)
def test_other_columns_than_the_models_are_refused_by_name(given, message):
    with pytest.raises(GlassboostError, match=message):
        check_features(Schema(2, ("a", "b"), ("float", "c"), {1: ("x",)}), given)


def test_a_column_with_no_value_fits_either_kind():
    trained = matrix_of(frame(TOWNS)).schema
    for blank in None, np.nan:
        given = matrix_of(pd.DataFrame({"town": [blank]}))
        check_features(trained, given.schema)
        assert np.isnan(cells(given, trained))


def test_a_sparse_matrix_may_be_narrower_than_the_model():
    matrix = DMatrix(as_csr(np.ones((1, 1))))
    check_features(Schema(3), matrix.schema)
    assert_array_equal(cells(matrix, Schema(3)), [[1, np.nan, np.nan]])
    assert naive.unpack(matrix.binned(None, 1, schema=Schema(3))).tolist() == [[0, 1, 1]]


@pytest.mark.parametrize("nthread", [1, 3])
def test_codes_are_counted_and_checked_in_every_part_of_a_long_table(nthread):
    X, types = np.zeros((800_000, 3), np.float32), ["c", "q", "c"]
    X[:, 1], X[:300_000, 2], X[400_000, 0], X[-1, 2] = -0.5, np.nan, 6, 2
    cuts = DMatrix(X, feature_types=types, nthread=nthread).cuts(None, nthread)
    assert np.diff(cuts.offsets).tolist() == [7, 1, 3]
    X[5, 2], X[700_000, 0] = -1, 1.5
    with pytest.raises(GlassboostError, match=r"Row 700000, column 'f0' holds 1\.5"):
        DMatrix(X, feature_types=types, nthread=nthread)
