import inspect
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost as xgb
from numpy.testing import assert_array_equal

from glassboost.data.dmatrix import DMatrix, QuantileDMatrix
from glassboost.data.external import ExtMemQuantileDMatrix
from glassboost.data.iterator import DataIter
from glassboost.foundation.errors import GlassboostError, GlassboostWarning
from tests.data.naive import as_csr, awkward_table, cells

X = awkward_table(6)[:, 2:7]
INFO = {
    "label": np.arange(12).reshape(6, 2),
    "weight": np.arange(6) / 4,
    "base_margin": -np.arange(12).reshape(6, 2),
    "label_lower_bound": np.arange(6),
    "label_upper_bound": np.array([1, 2, np.inf, 4, 5, np.inf]),
    "feature_weights": np.arange(5),
}
NAMES = ['say "hi"', "tab\there", "a,b", "x[0]<1", "年齢"]


@pytest.mark.parametrize("kind", [DMatrix, QuantileDMatrix, ExtMemQuantileDMatrix, DataIter])
def test_constructors_take_xgboosts_arguments_and_defaults(kind):
    ours = inspect.signature(kind).parameters
    for name, theirs in inspect.signature(getattr(xgb, kind.__name__)).parameters.items():
        # Left unset, the flag takes categorical types, as from XGBoost 3.3, but not text.
        default = None if name == "enable_categorical" else theirs.default
        assert (ours[name].default, ours[name].kind) == (default, theirs.kind)


def test_a_matrix_has_every_public_method_of_xgboosts():
    for name, theirs in inspect.getmembers(xgb.DMatrix, inspect.isfunction):
        if not name.startswith("_"):
            ours = getattr(DMatrix, name)
            assert list(inspect.signature(ours).parameters) == list(
                inspect.signature(theirs).parameters
            )


@pytest.mark.parametrize(
    "info", [{}, INFO, {"label": np.ones(6), "qid": [3, 3, 5, 8, 8, 8], "weight": [1, 2, 3]}]
)
def test_getters_return_what_xgboosts_do(info):
    ours, theirs = DMatrix(X, **info), xgb.DMatrix(X, **info)

    for getter in "get_label", "get_weight", "get_base_margin", "get_group", "num_nonmissing":
        assert_array_equal(getattr(ours, getter)(), getattr(theirs, getter)(), strict=True)
    for field in "label_lower_bound", "label_upper_bound", "feature_weights":
        assert_array_equal(ours.get_float_info(field), theirs.get_float_info(field), strict=True)
    assert_array_equal(ours.get_uint_info("group_ptr"), theirs.get_uint_info("group_ptr"))


@pytest.mark.parametrize(
    "container", [list, np.array, pd.Series, pd.DataFrame, pl.Series, pl.DataFrame, pa.array]
)
def test_a_label_may_come_in_any_container(container):
    label = [True, False, True, True, False, False]
    assert_array_equal(DMatrix(X, container(label)).get_label(), label)


def test_setters_replace_the_meta_and_an_empty_array_clears_a_field():
    matrix = DMatrix(X, weight=np.ones(6))
    before = matrix.meta

    matrix.set_base_margin(np.arange(12))
    matrix.set_weight([])
    matrix.set_uint_info("group_ptr", [0, 2, 6])

    assert before.base_margin is None and matrix.meta.weight is None
    assert_array_equal(matrix.meta.base_margin, np.arange(12).reshape(6, 2))
    assert matrix.get_group().tolist() == [2, 4]


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"label": np.ones(12)}, "label has length 12, but the data has 6 rows"),
        ({"label": [0, 0, 0, np.nan, 0, 0]}, "row 3 holds NaN"),
        ({"label": pd.array([0, None, 0, 0, 0, 0], "Int8")}, "row 1 holds NaN"),
        ({"label": list("abcdef")}, "label must hold real numbers"),
        ({"base_margin": [0, 1e300, 0, 0, 0, 0]}, r"row 1 holds 1e\+300"),
        ({"base_margin": np.ones(7)}, "length 7"),
        ({"weight": [1, 1, -1, 1, 1, 1]}, "not be negative, but row 2"),
        ({"weight": np.ones(7)}, "weight has length 7"),
        ({"weight": np.ones((6, 2))}, "one column"),
        ({"weight": np.arange(6), "group": [3, 3]}, "2 groups and 6 rows"),
        ({"label_lower_bound": np.full(6, np.nan)}, "must not be NaN"),
        ({"group": [2, 2]}, "add up to 4"),
        ({"group": [7, -1]}, "entry 1 holds -1"),
        ({"group": [6], "qid": np.ones(6)}, "not both"),
        ({"qid": [1, 2, 1, 2, 1, 2]}, "qid 1 comes back at row 2"),
        ({"qid": [1, 1, 1, np.nan, 2, 2]}, "row 3 holds NaN"),
        ({"feature_weights": [1, 1]}, "5 columns"),
        ({"feature_names": ["a"]}, "1 entries, but the data has 5 columns"),
        ({"feature_names": range(5)}, "must hold strings"),
        ({"feature_types": "text"}, "Unknown feature type 'text'"),
    ],
)
def test_bad_information_is_refused_and_changes_nothing(info, message):
    matrix = DMatrix(X)
    before = matrix.meta, matrix.schema

    with pytest.raises(GlassboostError, match=message):
        matrix.set_info(**{"feature_names": NAMES, "label": np.ones(6), **info})

    assert (matrix.meta, matrix.schema) == before


@pytest.mark.parametrize("ids", [[9, 4, 1], ["b", "a", "c"], [2**60, 2**60 + 1, 2**60 + 2]])
def test_queries_may_come_in_any_order_and_take_their_rows_common_weight(ids):
    qid = pd.Series(np.repeat(ids, [1, 3, 2]))
    matrix = DMatrix(X, qid=qid, weight=[5, 2, 2, 2, 7, 7])
    assert (matrix.get_group().tolist(), matrix.get_weight().tolist()) == ([1, 3, 2], [5, 2, 7])


@pytest.mark.parametrize("container", [np.asarray, as_csr])
@pytest.mark.parametrize("rows", [[5, 0, 0, 3], [], np.arange(6) % 2 == 0])
def test_a_slice_carries_its_rows_and_all_that_is_known_of_them(container, rows):
    part = DMatrix(container(X), feature_names=NAMES, **INFO).slice(rows)

    assert_array_equal(cells(part), X[rows])
    assert part.feature_names == NAMES
    for field, values in INFO.items():
        expected = values if field == "feature_weights" else values[rows]
        assert_array_equal(part.get_float_info(field), expected)


@pytest.mark.parametrize("rows", [[6], [-1], [0.5], [[0]], [True]])
def test_a_slice_of_rows_that_do_not_exist_is_refused(rows):
    with pytest.raises(GlassboostError, match="row"):
        DMatrix(X).slice(rows)


def test_a_slice_keeps_the_queries_whose_rows_stay_together():
    matrix = DMatrix(X, group=[2, 1, 3], weight=[1, 2, 3])

    part = matrix.slice([3, 5, 0, 1], allow_groups=True)

    assert (part.get_group().tolist(), part.get_weight().tolist()) == ([2, 2], [3, 1])
    with pytest.raises(GlassboostError, match="allow_groups"):
        matrix.slice([0])
    with pytest.warns(GlassboostWarning, match="divides the rows of a query"):
        assert matrix.slice([0, 2, 1], allow_groups=True).meta.group_ptr is None


@pytest.mark.parametrize("container", [np.asarray, as_csr])
@pytest.mark.parametrize(("n_slices", "widths"), [(1, [5]), (2, [2, 3]), (6, [0] * 5 + [5])])
def test_column_slices_add_up_to_the_whole(container, n_slices, widths):
    whole = DMatrix(container(X), feature_names=NAMES, **INFO)

    parts = [whole.slice_columns(n_slices, index) for index in range(n_slices)]

    assert [part.num_col() for part in parts] == widths
    assert_array_equal(np.hstack([cells(part) for part in parts]), X)
    assert [name for part in parts for name in part.feature_names or []] == NAMES
    assert_array_equal(np.concatenate([part.meta.feature_weights for part in parts]), range(5))
    assert_array_equal(parts[-1].get_label(), INFO["label"])
    cuts = np.concatenate([part.get_quantile_cut()[1] for part in parts])
    assert_array_equal(cuts, whole.get_quantile_cut()[1])
    with pytest.raises(GlassboostError, match="no slice"):
        whole.slice_columns(n_slices, n_slices)


def test_a_column_slice_keeps_its_categories_and_given_cuts():
    frame = pd.DataFrame({"a": [1.0, 2], "b": [1.0, 2], "c": ["y", "x"]})
    cuts = [0, 2, 5, 7], [0, 9, 0, 1.5, 9, 0, 1]

    part = DMatrix(frame, enable_categorical=True, cuts=cuts).slice_columns(2, 1)

    assert part.schema.categories == {1: ("x", "y")}
    assert part.get_quantile_cut()[1].tolist() == cuts[1][2:]


def test_a_binned_matrix_can_be_sent_to_another_process():
    matrix = QuantileDMatrix(X, **INFO)
    matrix.binned(None, 1)
    assert_array_equal(cells(pickle.loads(pickle.dumps(matrix))), X)
