import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file

from glassboost.data import binary, text
from glassboost.data.blocks import DenseBlock, SparseBlock
from glassboost.data.dmatrix import DMatrix
from glassboost.data.libsvm import read_libsvm
from glassboost.data.meta import Meta
from glassboost.data.schema import Schema
from glassboost.foundation.errors import GlassboostError
from tests.data.naive import as_csr, assert_same_cuts, awkward_table, cells

FIXTURES = Path(__file__).parent / "fixtures"


def dense_example():
    frame = pd.DataFrame({'年齢 "<[x]>"\t,': [1.5, np.nan, -2], "town": ["Zürich", "Oslo", None]})
    return DMatrix(
        frame,
        [[1, 2], [3, 4], [5, 6]],
        weight=[2, 3],
        group=[1, 2],
        base_margin=[0.5, 0, 1],
        label_lower_bound=[0, 1, 2],
        label_upper_bound=[1, np.inf, 2],
        feature_weights=[1, 2],
        enable_categorical=True,
        cuts=([0, 3, 5], [-9, 0, 9, 0, 1]),
    )


def sparse_example():
    return DMatrix(as_csr(np.array([[0, np.nan, 2, np.nan], [np.nan] * 4])), [1, 0])


def assert_same_matrix(first, second):
    assert (first.schema, first.is_sparse) == (second.schema, second.is_sparse)
    assert_array_equal(cells(first), cells(second))
    assert_same_cuts(first.get_quantile_cut(), second.get_quantile_cut())
    for field, expected in vars(second.meta).items():
        assert_array_equal(getattr(first.meta, field), expected)


@pytest.fixture(params=[30, 2**22], ids=["many chunks", "one chunk"])
def write(request, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_CHARACTERS", request.param)

    def write(content):
        (tmp_path / "rows").write_bytes(content.encode())
        return tmp_path / "rows"

    return write


@pytest.mark.parametrize("example", [dense_example, sparse_example])
def test_a_saved_matrix_loads_as_it_was_today_and_from_version_1(example, tmp_path):
    example().save_binary(tmp_path / "matrix")

    assert_same_matrix(DMatrix(str(tmp_path / "matrix")), example())
    assert_same_matrix(DMatrix(FIXTURES / f"{example.__name__}_v1.matrix"), example())
    assert [path.name for path in tmp_path.iterdir()] == ["matrix"]


def test_any_cut_and_any_changed_byte_is_noticed(tmp_path):
    good, path = (FIXTURES / "sparse_example_v1.matrix").read_bytes(), tmp_path / "matrix"
    for at in [*range(50), *range(50, len(good), 13), len(good) - 1]:
        for damaged in good[:at], good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :]:
            path.write_bytes(damaged)
            with pytest.raises(GlassboostError, match=r"truncated|corrupt"):
                DMatrix(path)


@pytest.mark.parametrize(
    "fault",
    [
        {"block": SparseBlock(np.array([0, 1]), np.int32([5]), np.float32([1]), 1)},
        {"block": DenseBlock(np.float32([[np.inf]]))},
        {"schema": Schema(1, None, ("c",), {0: ("only",)})},
        {"meta": Meta(1, label=np.ones((2, 1), np.float32))},
        {"meta": Meta(1, label=np.array([[None]]))},
    ],
    ids=["index", "value", "code", "length", "pickle"],
)
def test_a_file_with_a_true_checksum_is_still_validated(fault, tmp_path):
    block, merges = DenseBlock(np.float32([[1]])), DMatrix.float32_merges
    binary.save(
        binary.Saved(block, Schema(1), Meta(1), None, merges)._replace(**fault), tmp_path / "m"
    )
    with pytest.raises(GlassboostError, match="corrupt"):
        DMatrix(tmp_path / "m")


def test_other_files_are_refused_with_advice(tmp_path):
    xgb.DMatrix(np.ones((2, 2))).save_binary(tmp_path / "theirs")
    (tmp_path / "text").write_text("1 0:1\n")

    with pytest.raises(GlassboostError, match=r"XGBoost's private .* get_data"):
        DMatrix(tmp_path / "theirs")
    with pytest.raises(GlassboostError, match=r"\?format=libsvm"):
        DMatrix(tmp_path / "text")
    with pytest.raises(GlassboostError, match="No such file"):
        DMatrix(tmp_path / "absent")
    with pytest.raises(GlassboostError, match="Cannot write"):
        sparse_example().save_binary(tmp_path / "absent" / "matrix")


@pytest.mark.filterwarnings("ignore:.*Text file input")
@pytest.mark.parametrize(
    ("content", "query"),
    [
        ("+1 1:2.5 3:0\n-1\n\n0.5 4:-1e2 2:.25 # note: 5:5\n", "format=libsvm"),
        ("1 1:2 3:4\r\n0\t2:1 \r\n", "format=libsvm&indexing_mode=1"),
        ("1 1:2 3:4\n0 2:1", "format=libsvm&indexing_mode=-1"),
        ("1:2 0:1\n0:0.5 1:1\n", "format=libsvm"),
        ("2 qid:7 0:1\n1 qid:7 1:1\n0 qid:9 0:3\n", "format=libsvm"),
        ("1,2,3\n4,,6\n7,nan,0\n", "format=csv"),
        ("1;2;3;4\n5;6;7;8\n", "format=csv&label_column=2&weight_column=0&delimiter=;"),
    ],
)
def test_a_text_uri_reads_as_in_xgboost(write, content, query):
    uri = f"{write(content)}?{query}"

    ours, theirs = DMatrix(uri), xgb.DMatrix(uri, nthread=1)

    assert_array_equal(cells(ours), cells(DMatrix(theirs.get_data())))
    for getter in "get_label", "get_weight", "get_group":
        assert_array_equal(getattr(ours, getter)(), getattr(theirs, getter)())


def test_one_index_0_makes_the_whole_file_zero_based(write):
    # XGBoost is no oracle here: it shifts the first row of this file, and not the second.
    features = read_libsvm(write("1 1:2 3:4\n0 0:1"), indexing_mode=-1).features
    assert features.toarray().tolist() == [[0, 2, 0, 4], [1, 0, 0, 0]]


def test_text_plain_or_gzipped_gives_the_bits_of_the_array(write, tmp_path):
    X, y = awkward_table(60)[:, :8].astype(np.float64), np.arange(60.0)
    X[X == 0] = np.nan
    stored = as_csr(X)
    stored.indices, stored.indptr = stored.indices.astype("i4"), stored.indptr.astype("i4")
    dump_svmlight_file(stored, y, str(tmp_path / "libsvm"))
    pd.DataFrame(np.column_stack([X, y])).to_csv(tmp_path / "csv", header=False, index=False)

    for kind, options in ("libsvm", ""), ("csv", "&label_column=8"):
        (tmp_path / f"{kind}.gz").write_bytes(gzip.compress((tmp_path / kind).read_bytes()))
        for name in kind, f"{kind}.gz":
            matrix = DMatrix(f"{tmp_path / name}?format={kind}{options}")
            assert_array_equal(cells(matrix), X)
            assert_array_equal(matrix.get_label(), y)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x 0:1", "'x' is not a numeric label"),
        ("nan 0:1", "'nan' is not a numeric label"),
        ("1 0:1 2", "'2' is not of the form index:value"),
        ("1 0:", "'' is not a number"),
        ("1 -1:2", "'-1' is not a feature index"),
        ("1 9999999999:2", "'9999999999' is not a feature index"),
        ("1 0.5:2", "'0.5' is not a feature index"),
        ("1 0:1e39", "'1e39' is not finite"),
        ("1 qid:3 0:1", ".* has a qid"),
        ("1:2 0:1", ".* has a weight"),
    ],
)
def test_a_bad_libsvm_line_is_named(write, line, message):
    path = write("# comment\n\n" + "1 0:1 1:2\n" * 9 + f"{line}\n1 0:1\n")
    with pytest.raises(GlassboostError, match=f"line 12: {message}"):
        read_libsvm(path)


@pytest.mark.parametrize(
    ("content", "query", "message"),
    [
        ("1,2\n" * 20 + "3\n", "format=csv", "line 21: '3' has 1 fields, but the first row has 2"),
        ("a,b\n1,2\n", "format=csv", "line 1: 'a' is not a number .* no header"),
        ("1,2\n3,inf\n", "format=csv", "row 1, column 1"),
        ("1,2\n", "format=csv&label_column=2", "only 2 columns"),
        ("1,2\n", "format=csv&label_column=x", "must be an integer"),
        ("1,2\n", "format=csv&label_col=0", "Did you mean 'label_column'"),
        ("1,2\n", "format=json", "must say format="),
        ("1 0:1\n", "format=libsvm#cache", "ExtMemQuantileDMatrix"),
        ("\n", "format=csv", "no rows"),
        ("# nothing\n", "format=libsvm", "no rows"),
    ],
)
def test_a_bad_file_or_uri_is_refused(write, content, query, message):
    with pytest.raises(GlassboostError, match=message):
        DMatrix(f"{write(content)}?{query}")


def test_a_truncated_gzip_is_refused(tmp_path):
    (tmp_path / "rows.gz").write_bytes(gzip.compress(b"1 0:1\n" * 100)[:-9])
    with pytest.raises(GlassboostError, match="Cannot read"):
        read_libsvm(tmp_path / "rows.gz")
