import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from glassboost.data import profile
from glassboost.data.dmatrix import DMatrix
from glassboost.data.profile import Profiler
from glassboost.foundation.collective import ALONE
from tests.workers import on_workers


def table(n_rows=500, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 5)).astype(np.float32)
    X[:, 1] = rng.choice([0, 1, 7], n_rows, p=[0.6, 0.3, 0.1])
    X[rng.random(n_rows) < 0.3, 2] = np.nan
    X[:, 4] = np.nan
    return X, rng.integers(0, 3, n_rows), rng.random(n_rows) + 0.5


def as_sparse(X):
    rows, columns = np.nonzero(~np.isnan(X))
    return scipy.sparse.csr_array((X[rows, columns], (rows, columns)), X.shape)


def profiler(X, y=None, page=None, n_threads=1, collective=ALONE, **info):
    data = DMatrix(X, y, **info)
    (block,) = data.blocks()
    pages = [block]
    if page:
        pages = [block.row_range(i, min(i + page, len(y))) for i in range(0, len(y), page)]
    return Profiler(lambda: pages, data.num_col(), data.meta, n_threads, collective)


def portrait(subject, binned):
    """All that a profiler says, as bytes, apart from the one digest that is about order."""
    dataset = subject.dataset(False)
    dataset["order_digest"] = 0
    features = subject.features(binned.cuts, profile.bin_totals(binned, None, 1))
    return dataset.item(), features.tobytes(), subject.meta_columns().tobytes()


@pytest.mark.parametrize("n_rows", [500, 140_000])  # The larger set is described from a sample.
def test_a_profile_ignores_row_order_pages_threads_and_sparsity(n_rows):
    X, y, w = table(n_rows)
    binned, order = DMatrix(X).binned(None, 1), np.random.default_rng(1).permutation(n_rows)
    expected = portrait(profiler(X, y, weight=w), binned)

    shuffled = profiler(X[order], y[order], weight=w[order], n_threads=2)
    assert portrait(shuffled, binned) == expected
    assert portrait(profiler(X, y, weight=w, page=n_rows // 7), binned) == expected
    assert portrait(profiler(as_sparse(X), y, weight=w, page=n_rows // 3), binned) == expected
    assert_array_equal(shuffled.row_keys, profiler(X, y, weight=w).row_keys[order])


def test_workers_together_give_the_profile_of_one_process():
    X, y, w = table()
    binned, shares = DMatrix(X).binned(None, 1), [slice(0, 320), slice(320, 320), slice(320, 500)]
    whole = profiler(X, y, weight=w)

    def job(collective):
        rows = shares[collective.rank]
        share = profiler(X[rows], y[rows], weight=w[rows], collective=collective)
        return portrait(share, binned), share.dataset(False)["order_digest"]

    assert (
        on_workers(3, job) == [(portrait(whole, binned), whole.dataset(False)["order_digest"])] * 3
    )


def test_column_statistics_equal_numpys():
    X, y, _ = table()
    binned = DMatrix(X).binned(16, 1)
    found = profiler(X, y).features(binned.cuts, profile.bin_totals(binned, None, 1))

    for record, column in zip(found[:4], X.T, strict=False):
        present = column[~np.isnan(column)]
        values, counts = np.unique(present, return_counts=True)
        assert record["n_missing"] == len(column) - len(present)
        assert record["n_zero"] == (present == 0).sum()
        assert (record["min"], record["max"]) == (values[0], values[-1])
        assert record["n_distinct"] == len(values)
        assert record["mode_share"] == np.float32(counts.max() / len(present))
        for percent in profile.PERCENTILES:
            assert record[f"p{percent}"] == np.percentile(present, percent, method="lower")
    assert found[1]["mode"] == 0
    assert found[1]["heaviest_bin_share"] == found[1]["mode_share"]
    assert found[4]["n_missing"] == len(X)
    assert np.isnan(found[4][["min", "p50", "max", "mode"]].tolist()).all()


def test_label_statistics_equal_numpys():
    X, y, _ = table()
    subject = profiler(X, y)

    (label,) = subject.meta_columns()
    assert_allclose([label["mean"], label["std"]], [y.mean(), y.std()], rtol=1e-12)
    assert subject.dataset(False)["class_counts"].item() == tuple(np.bincount(y))
    assert profiler(X, y + 0.5).dataset(False)["class_counts"].item() == ()


def test_hashes_are_those_that_the_format_specifies():
    def combine(key, value):
        bits = (key + (value + 1) * 0x9E3779B97F4A7C15) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        return bits ^ bits >> 31

    def cell(role, column, value):
        return combine(role, column << 32 | int(np.float32(value).view(np.uint32)))

    features = (cell(0, 0, 1.5) + cell(0, 2, -3)) % 2**64
    key = combine(combine(features, features), (cell(1, 0, 1) + cell(2, 0, 2)) % 2**64)

    assert profiler(np.array([[1.5, np.nan, -3]]), [1], weight=[2]).row_keys.tolist() == [key]


def test_a_changed_cell_changes_only_its_columns_digest():
    X, y, _ = table()
    changed = X.copy()
    changed[17, 3] = np.nextafter(X[17, 3], np.float32(9))

    differs = profiler(X, y).feature_scan.digest != profiler(changed, y).feature_scan.digest
    assert differs.tolist() == [False, False, False, True, False]


def test_labels_on_the_wrong_rows_change_the_row_digest_but_no_digest_of_values():
    X, y, _ = table()
    right, wrong = profiler(X, y), profiler(X, np.roll(y, 1))

    assert_array_equal(right.feature_scan.digest, wrong.feature_scan.digest)
    assert right.meta_scans["label"].digest == wrong.meta_scans["label"].digest
    assert right.meta_scans["label"].paired_digest != wrong.meta_scans["label"].paired_digest
    assert right.dataset(False)["row_digest"] != wrong.dataset(False)["row_digest"]


def test_weights_of_one_are_no_weights_and_minus_zero_is_zero():
    X, y, _ = table()
    signed = np.where(y == 0, -0.0, y)
    assert_array_equal(profiler(X, y).row_keys, profiler(X, signed, weight=np.ones(500)).row_keys)


def test_the_group_digest_minds_the_order_within_queries_but_not_among_them():
    X, y, _ = table(6)
    y[:] = [0, 1, 2, 1, 1, 1]

    def described(rows, group):
        return profiler(X[rows], y[rows], group=group).dataset(False)

    first = described([0, 1, 2, 3, 4, 5], [3, 3])
    assert (first["n_groups"], first["n_mixed_groups"]) == (2, 1)
    assert described([3, 4, 5, 0, 1, 2], [3, 3])["group_digest"] == first["group_digest"]
    assert described([1, 0, 2, 3, 4, 5], [3, 3])["group_digest"] != first["group_digest"]
    assert described([0, 1, 2, 3, 4, 5], [2, 4])["group_digest"] != first["group_digest"]


def test_overlap_counts_rows_seen_in_training_with_and_without_their_label():
    X, y, _ = table(400)
    X[1] = X[0]
    label = y[270:].copy()
    label[:10] += 1

    overlap = profiler(X[270:], label).overlap(profiler(X[:300], y[:300]))
    assert overlap.item() == (30, 20, 2 / 300)


@pytest.mark.parametrize("container", [np.asarray, as_sparse])
def test_a_cuts_share_is_the_present_weight_below_it(container):
    X, y, w = table()
    w = w.astype(np.float32)
    binned = DMatrix(container(X), y, weight=w).binned(16, 1)

    for feature, cut, share in profile.sketch_table(binned.cuts, profile.bin_totals(binned, w, 1)):
        column, exact = X[:, int(feature)], w.astype(float)
        expected = exact[column < cut].sum() / max(exact[~np.isnan(column)].sum(), 1e-300)
        assert share == pytest.approx(expected, abs=1e-12)
