import subprocess
import sys
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost as xgb
from numpy.testing import assert_array_equal
from scipy import sparse

from glassboost.data.adapters import read_table
from glassboost.data.dmatrix import DMatrix, QuantileDMatrix
from glassboost.data.external import ExtMemQuantileDMatrix
from glassboost.foundation.errors import GlassboostError, GlassboostWarning
from tests.data.naive import Batches, as_csr, cells, in_batches

TABLE = np.array([[1, 0, np.nan], [-0.0, np.nan, 2.5], [3, -4, 0], [np.nan, np.nan, np.nan]])


def columns_of(X):
    return {f"x{j}": pa.array(column, from_pandas=True) for j, column in enumerate(X.T)}


CONTAINERS = {
    "C order": np.ascontiguousarray,
    "Fortran order": np.asfortranarray,
    "strided": lambda X: np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
    "big-endian": lambda X: X.astype(">f8"),
    "long double": lambda X: X.astype(np.longdouble),
    "read-only": lambda X: np.broadcast_to(X, X.shape),
    "masked": lambda X: np.ma.array(np.where(np.isnan(X), 5, X), mask=np.isnan(X)),
    "lists": lambda X: np.where(np.isnan(X), None, X).tolist(),
    "objects": lambda X: pd.DataFrame(X, dtype="Float64").to_numpy(object),
    "pandas": pd.DataFrame,
    "pandas nullable": lambda X: pd.DataFrame(X, dtype="Float64"),
    "pandas objects": lambda X: pd.DataFrame(X, dtype=object),
    "pandas sparse": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float)),
    "pandas on Arrow": lambda X: pa.table(columns_of(X)).to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": lambda X: pl.DataFrame(columns_of(X)),
    "lazy Polars": lambda X: pl.LazyFrame(columns_of(X)),
    "Arrow": lambda X: pa.concat_tables([pa.table(columns_of(part)) for part in (X[:1], X[1:])]),
    "Arrow batch": lambda X: pa.record_batch(columns_of(X)),
    "CSR": as_csr,
    "CSR matrix": lambda X: sparse.csr_matrix(as_csr(X)),
    "CSC": lambda X: as_csr(X).tocsc(),
    "COO": lambda X: as_csr(X).tocoo(),
    "iterator": lambda X: Batches(in_batches(3, data=X)),
}
each_container = pytest.mark.parametrize("container", CONTAINERS.values(), ids=list(CONTAINERS))


@pytest.mark.versions
@each_container
def test_every_container_gives_the_same_bits(container):
    matrix = DMatrix(container(TABLE))

    assert_array_equal(cells(matrix), TABLE)
    assert not np.signbit(cells(matrix)[1, 0])
    assert (matrix.num_row(), matrix.num_col(), matrix.num_nonmissing()) == (4, 3, 7)
    for block in matrix.blocks():
        assert block.values.dtype == np.float32 and block.values.flags.carray


@each_container
@pytest.mark.parametrize("missing", [0, -4, 0.1, np.inf, -np.inf])
def test_any_value_can_mean_missing(container, missing):
    X = np.where(TABLE == 3, missing, TABLE)
    expected = np.where(missing == X, np.nan, X)
    assert_array_equal(cells(DMatrix(container(X), missing=missing)), expected)


@each_container
@pytest.mark.parametrize(("value", "missing"), [(np.inf, None), (-np.inf, np.inf), (1e300, np.inf)])
def test_an_infinite_value_is_refused_with_its_place(container, value, missing):
    X = np.where(TABLE == -4, value, TABLE)
    with pytest.raises(GlassboostError, match="row 2, column 1"):
        DMatrix(container(X), missing=missing)


@pytest.mark.parametrize("container", [np.asarray, lambda X: pd.DataFrame(X).astype({0: int})])
def test_the_place_of_an_infinite_value_counts_from_the_first_row(container):
    X = np.zeros((400_000, 3))
    X[333_333, 2] = 1e39
    with pytest.raises(GlassboostError, match=r"1e\+39 in row 333333, column 2 .* too large"):
        read_table(container(X), n_threads=2)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", ">i2", "u4", "i8", "u8", "f2", ">f4"])
def test_every_numeric_type_is_read(dtype):
    X = np.array([[1, 0], [0, 1]], dtype)
    assert_array_equal(cells(DMatrix(X, missing=-999)), np.eye(2))


def test_a_matrix_shares_nothing_with_the_users_arrays():
    X, y = TABLE.astype(np.float32), np.ones(4, np.float32)
    matrix = DMatrix(X, y, weight=y, missing=3)
    assert X.tobytes() == TABLE.astype(np.float32).tobytes()

    X[:], y[:], matrix.get_label()[:] = 9, 9, 9

    assert cells(matrix)[0, 0] == matrix.get_label()[0] == matrix.get_weight()[0] == 1


def test_unsorted_and_duplicate_entries_give_the_canonical_matrix_and_stay_as_they_were():
    X = sparse.csr_array(([1.0, 2, 4, 0], [2, 0, 2, 1], [0, 3, 4]), shape=(2, 3))

    for container in X, X.tocoo(), X.tocsc():
        assert_array_equal(cells(DMatrix(container)), [[2, np.nan, 5], [np.nan, 0, np.nan]])
    assert (X.indices.tolist(), X.data.tolist()) == ([2, 0, 2, 1], [1, 2, 4, 0])


@pytest.mark.parametrize(("field", "value"), [("indices", 3), ("indices", -1), ("indptr", 9)])
def test_a_malformed_sparse_matrix_is_refused(field, value):
    X = sparse.csr_array(np.eye(3))
    getattr(X, field)[1] = value
    with pytest.raises(GlassboostError, match="malformed"):
        DMatrix(X)


@pytest.mark.versions
def test_mixed_frames_have_xgboosts_names_types_and_values():
    frame = pd.DataFrame(
        {
            "int": [1, 2, 3],
            7: [0.5, np.nan, 2],
            "bool": [True, False, True],
            "Int": pd.array([1, None, 3], "Int16"),
            "boolean": pd.array([None, False, True], "boolean"),
            "category": pd.Categorical(["a", None, "b"]),
        }
    )
    ours, theirs = (kind(frame, enable_categorical=True) for kind in (DMatrix, xgb.DMatrix))

    assert (ours.feature_names, ours.feature_types) == (theirs.feature_names, theirs.feature_types)
    for part in "indptr", "indices", "data":
        assert_array_equal(getattr(ours.get_data(), part), getattr(theirs.get_data(), part))


@pytest.mark.versions
def test_rare_column_types_are_numbers():
    table = pa.table({"a": [Decimal("1.5"), None], "b": [None, None], "c": np.float16([1, 2])})
    assert_array_equal(cells(DMatrix(table)), [[1.5, np.nan, 1], [np.nan, np.nan, 2]])
    assert cells(DMatrix(pl.Series("a", [3], pl.Int128))) == 3
    assert DMatrix(pd.Series([1, 2], name=("a", 1))).feature_names == ["a 1"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones(3), "2-dimensional"),
        (np.ones((2, 2, 2)), "2-dimensional"),
        ([[1, 2], [3]], "rectangle"),
        (np.ones((2, 2), complex), "not complex128"),
        ([["a"]], "real numbers"),
        ({"a": [1]}, "type dict"),
        (None, "type NoneType"),
        (pd.DataFrame({"when": pd.to_datetime(["2024-01-01"])}), "'when' has type datetime"),
        (pl.DataFrame({"many": [[1, 2]]}), "'many' has type"),
        (pd.DataFrame({"mixed": [1, "a"]}), "'mixed' holds values of no one type"),
        (pd.DataFrame({"town": ["a"]}), "'town' .* enable_categorical=True"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), r"Duplicates found: \['a'\]"),
        (np.broadcast_to(np.float32(0), (2**31, 1)), "rows are too many"),
        (sparse.coo_array((1, 2**31)), "columns are too many"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_table_is_refused(data, message):
    with pytest.raises(GlassboostError, match=message):
        DMatrix(data)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
@pytest.mark.parametrize("container", [np.asarray, as_csr, pd.DataFrame])
def test_a_worker_may_hold_no_rows_or_no_columns(container, shape):
    matrix = DMatrix(container(np.ones(shape)), np.ones(shape[0]))
    binned = matrix.binned(None, 1)
    assert (binned.n_rows, binned.cuts.n_features) == shape


@pytest.mark.parametrize("name", ["pandas", "Polars", "Arrow", "C order", "CSR", "iterator"])
@pytest.mark.parametrize(
    ("column", "before", "after"),
    [(np.repeat([20240131, 20240132], 21), 2, 1), (1_700_000_000 + 30 * np.arange(200), 200, 48)],
)
def test_values_that_float32_merges_are_named_in_a_warning(name, column, before, after):
    X = np.column_stack([np.arange(len(column)), column])
    # No one batch holds both dates.
    data = Batches(in_batches(21, data=X)) if name == "iterator" else CONTAINERS[name](X)

    with pytest.warns(GlassboostWarning, match="column '[fx]?1'.*float32-collapse"):
        matrix = QuantileDMatrix(data)

    ((feature, n_before, n_after, first, second),) = matrix.float32_merges.tolist()
    assert (feature, n_before, n_after) == (1, before, after)
    assert first != second and np.float32(first) == np.float32(second)


@pytest.mark.parametrize("digits", [1, 2, 5])
def test_decimals_are_warned_of_just_where_float32_merges_them(digits):
    for start in [0, *2.0 ** np.arange(2, 24), *-(2.0 ** np.arange(2, 24))]:
        column = np.tile((start + np.arange(50) / 10**digits).round(digits), 2)
        with warnings.catch_warnings(action="ignore"):
            merges = DMatrix(column[:, None]).float32_merges
        assert len(merges) == (len(np.unique(column.astype(np.float32))) < 50)


@pytest.mark.parametrize(
    "column",
    [
        np.full(6, 1e-320),
        np.random.default_rng(0).normal(1000, 1, 50_000),
        np.append(np.linspace(1, 2, 150), 1 + 1e-9),
        np.array([0.1 + 0.2, 0.3, 0.7]),
        np.arange(1000) * 1000 + 2**30,
    ],
    ids=["subnormal", "bins all filled", "by chance", "rounding noise", "rounded apart"],
)
def test_merges_that_cost_nothing_are_silent(column):
    X = column[:, None]
    with warnings.catch_warnings(action="error"):
        matrices = [DMatrix(X), DMatrix(as_csr(X))]
        matrices.append(ExtMemQuantileDMatrix(Batches(in_batches(len(X) // 3, data=X))))
    assert [len(matrix.float32_merges) for matrix in matrices] == [0, 0, 0]


def test_an_array_needs_no_table_library():
    script = (
        "import sys; from glassboost.data.external import DMatrix; DMatrix([[1.0]], [1]);"
        "print(*{'pandas', 'polars', 'pyarrow', 'scipy.sparse'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
