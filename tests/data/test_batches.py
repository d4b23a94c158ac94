import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from glassboost.data import paging, selection
from glassboost.data.dmatrix import DMatrix, QuantileDMatrix
from glassboost.data.external import ExtMemQuantileDMatrix
from glassboost.foundation.errors import GlassboostError
from tests.data import naive
from tests.data.naive import Batches, as_csr, awkward_table, cells, in_batches

X = awkward_table(600)
INFO = {
    "label": np.arange(1200).reshape(600, 2),
    "base_margin": np.arange(600),
    "qid": np.arange(600) // 45,
    "weight": np.arange(600) // 45 % 3,
}
each_kind = pytest.mark.parametrize("kind", [QuantileDMatrix, ExtMemQuantileDMatrix])


@each_kind
@pytest.mark.parametrize("container", [np.asarray, as_csr])
@pytest.mark.parametrize(("batch_rows", "page_bytes"), [(7, 3000), (250, 0), (600, None)])
def test_batches_give_the_matrix_of_the_whole(kind, container, batch_rows, page_bytes):
    whole = DMatrix(container(X), **INFO)
    batches = in_batches(batch_rows, data=container(X), **INFO)
    batches.insert(1, {"data": container(X[:0])})

    matrix = kind(Batches(batches, min_cache_page_bytes=page_bytes))

    assert_array_equal(cells(matrix), X)
    assert_array_equal(naive.unpack(matrix.binned(None, 2)), naive.unpack(whole.binned(None, 1)))
    assert_array_equal(matrix.has_missing, np.isnan(X).any(axis=0))
    assert matrix.is_sparse == whole.is_sparse
    assert (matrix.get_data() != whole.get_data()).nnz == 0
    for field, expected in vars(whole.meta).items():
        assert_array_equal(getattr(matrix.meta, field), expected)


@each_kind
def test_sparse_batches_may_be_narrow_empty_or_mixed_with_dense_ones(kind):
    narrow, empty = as_csr(np.ones((1, 1))), as_csr(np.full((1, 2), np.nan))
    batches = [{"data": data} for data in (narrow, [[0, 2, 3]], empty)]

    matrix = kind(Batches(batches, min_cache_page_bytes=0))

    assert naive.unpack(matrix.binned(None, 1)).tolist() == [[1, 1, 1], [0, 0, 0], [2, 1, 1]]


def test_batches_of_a_frame_give_the_schema_of_the_whole():
    parts = [{"n": [1], "c": [None]}, {"n": [0.5], "c": ["z"]}, {"n": [None], "c": ["a"]}]
    batches = Batches([{"data": pd.DataFrame(part)} for part in parts])

    matrix = ExtMemQuantileDMatrix(batches, enable_categorical=True)

    assert (matrix.feature_types, matrix.schema.categories) == (["float", "c"], {1: ("a", "z")})
    assert_array_equal(cells(matrix), [[1, np.nan], [0.5, 1], [np.nan, 0]])


@pytest.mark.parametrize("batch_rows", [1, 600])
def test_pages_have_a_sensible_size_whatever_the_batches(batch_rows, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_BYTES", X[:100].nbytes)
    matrix = ExtMemQuantileDMatrix(Batches(in_batches(batch_rows, data=X)))
    assert [page.start for page in matrix.binned(None, 1).pages] == list(range(0, 600, 100))


def test_memory_follows_the_page_and_not_the_matrix(monkeypatch):
    batch = np.random.default_rng(0).standard_normal((2000, 10), np.float32)
    monkeypatch.setattr(selection, "COUNTER_BUDGET", 2**12)

    def peak_bytes(n_batches):
        tracemalloc.start()
        batches = Batches([{"data": batch}] * n_batches, min_cache_page_bytes=0)
        ExtMemQuantileDMatrix(batches, max_bin=16, nthread=1).binned(None, 1)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    peak_bytes(1)  # This loads the kernels.
    assert peak_bytes(100) < 10 * batch.nbytes


def test_all_pages_have_one_code_width_and_the_type_of_arrays_in_memory():
    column = np.append(np.arange(299.0), np.nan)[:, None]
    matrix = ExtMemQuantileDMatrix(Batches(in_batches(100, data=column), min_cache_page_bytes=0))

    for page in matrix.binned(None, 1).pages:
        for codes in vars(page.load()).values():
            assert type(codes) is np.ndarray and codes.flags.carray and codes.dtype == np.uint16


A, B = ({"data": X[rows], "label": np.arange(600)[rows]} for rows in (np.s_[:300], np.s_[300:]))


@each_kind
@pytest.mark.parametrize(
    "second_pass",
    [
        [A],
        [],
        [A, B, B],
        [B, A],
        [A, {**B, "data": B["data"] / 2}],
        [A, {**B, "label": A["label"]}],
    ],
    ids=["shorter", "spent", "longer", "shuffled", "other features", "other labels"],
)
def test_an_iterator_that_changes_is_refused(kind, second_pass):
    batches = Batches([A, B], second_pass, min_cache_page_bytes=0)

    with pytest.raises(GlassboostError, match="iterator changed between passes"):
        kind(batches)


@each_kind
@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([], "gave no batch"),
        ([A, {"data": X[:5]}], "Every batch must give label"),
        ([A, {**B, "data": X[300:, :4]}], "Batch 1: its columns differ"),
        ([{**A, "label": np.ones(301)}, {**B, "label": np.ones(299)}], "Batch 0: label has length"),
        ([{**A, "weight": np.ones(301)}], "Batch 0: weight has length"),
        ([{**A, "lable": 1}], "Did you mean 'label'"),
        ([{"data": [[-1]], "feature_types": ["c"]}], "not a category code"),
        ([{"data": X[:2], "qid": [1, 2]}] * 2, "qid 1 comes back at row 2"),
        ([{"data": X[:4], "group": [3]}, {"data": X[:2], "group": [3]}], "Batch 0: .* add up to 3"),
    ],
)
def test_batches_that_do_not_fit_together_are_refused(kind, batches, message):
    with pytest.raises(GlassboostError, match=message):
        kind(Batches(batches))


def test_what_needs_all_rows_in_memory_is_refused():
    with pytest.raises(GlassboostError, match="has no slice"):
        ExtMemQuantileDMatrix(Batches([A])).slice([0])
    with pytest.raises(GlassboostError, match="takes a DataIter"):
        ExtMemQuantileDMatrix(X)
