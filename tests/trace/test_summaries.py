import numpy as np
import pytest
from numpy.testing import assert_allclose

from glassboost.data.fingerprint import spread_sample
from glassboost.foundation.hashing import hash_of
from glassboost.foundation.record_types import PERCENTS
from glassboost.trace.summaries import Summarizer
from tests.workers import on_workers


def quantity(n_rows, n_outputs=3):
    values = np.random.default_rng(0).standard_t(3, (n_rows, n_outputs)).astype(np.float32)
    return hash_of(np.arange(n_rows)), values


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_a_summary_equals_numpys(scale):
    keys, values = quantity(1000)
    values *= np.float32(scale)
    (found,) = Summarizer(keys).summarize("gradient", values)

    exact = values.astype(float)
    assert_allclose(found["mean"], exact.mean(), rtol=1e-9)  # Fixed point keeps 46 bits of the max.
    assert_allclose(found["mean_abs"], np.abs(exact).mean(), rtol=1e-9)
    assert (found["min"], found["max"]) == (values.min(), values.max())
    assert (found["n_negative"], found["n_non_finite"]) == ((values < 0).sum(), 0)
    assert (found["percentiles"] == np.percentile(values, PERCENTS, method="lower")).all()


def awkward_values():
    normal = np.random.default_rng(0).normal(size=3000)
    with_specials = np.concatenate([normal, [np.nan, -np.nan, np.inf, -np.inf] * 200])
    yield from (normal, normal[:1], normal[:2], normal**9, -np.abs(normal), normal.round())
    yield from (normal * 0, normal * 1e-44, 1 + normal * 1e-7, np.sign(normal) * 3.4e38)
    yield from (np.append(normal, 1e38), with_specials, np.append(normal, [np.inf] * 100))


@pytest.mark.parametrize("values", list(awkward_values()))
def test_percentiles_are_those_of_a_sort(values):
    values = values.astype(np.float32)
    (found,) = Summarizer(hash_of(np.arange(len(values)))).summarize("loss", values)

    # -0.0 comes before 0.0, and NaN last.
    ascending = values[np.lexsort((~np.signbit(values), values))]
    expected = ascending[(len(values) - 1) * PERCENTS // 100]
    assert repr(found["percentiles"].tolist()) == repr(expected.tolist())


@pytest.mark.parametrize("n_classes", [0, 3])
def test_the_correlation_with_the_label_is_numpys(n_classes):
    keys, values = quantity(1000)
    label = values.argmax(axis=1).astype(np.float32)
    summarizer = Summarizer(keys)
    summarizer.relate_to_label(label[:, None], n_classes)
    (found,) = summarizer.summarize("gradient", values)

    each = [np.corrcoef(values[:, k], label == k if n_classes else label)[0, 1] for k in range(3)]
    assert found["label_correlation"] == np.float32(np.mean(each))


def test_the_digest_is_the_one_that_the_format_specifies():
    keys, values = quantity(50)
    expected = 0
    for (row, output), bits in np.ndenumerate(values.view(np.uint32)):
        tag = ((int(keys[row]) >> 32) + output * 0x85EBCA6B) % 2**32
        expected += (int(bits) + tag) % 2**32 * ((int(bits) ^ tag) * 0x9E3779B1 % 2**32)

    assert Summarizer(keys).summarize("loss", values)["digest"] == expected % 2**64


def test_a_summary_ignores_row_order_threads_memory_layout_and_earlier_rounds():
    keys, values = quantity(210_001)
    expected = Summarizer(keys).summarize("gradient", values).tobytes()
    order = np.random.default_rng(1).permutation(len(keys))
    pairs = np.zeros((3, len(keys), 2), np.float32)
    pairs[:, :, 1] = values[order].T

    summarizer = Summarizer(keys[order], n_threads=2)
    summarizer.summarize("gradient", values * 1e9)
    for layout in (values[order], np.asfortranarray(values[order]), pairs[:, :, 1].T):
        assert summarizer.summarize("gradient", layout).tobytes() == expected


def test_quantities_of_one_pass_get_the_summaries_that_each_gets_alone():
    keys, values = quantity(60_001)
    both = np.stack([values, np.abs(values[::-1]) * np.float32(1e-6)], axis=2)
    together = Summarizer(keys, 2).summarize("gradient", both)
    for half, name in enumerate(("gradient", "hessian")):
        alone = Summarizer(keys).summarize(name, both[:, :, half])
        assert together[half].tobytes() == alone.tobytes()


def test_workers_add_up_to_one_process():
    keys, values = quantity(1000)
    shares = [slice(0, 0), slice(0, 300), slice(300, 1000)]

    def job(collective):
        rows = shares[collective.rank]
        return Summarizer(keys[rows], 1, collective).summarize("loss", values[rows]).tobytes()

    assert on_workers(3, job) == [Summarizer(keys).summarize("loss", values).tobytes()] * 3


def test_the_digest_notices_a_last_bit_and_values_in_other_rows_or_outputs():
    keys, values = quantity(1000)
    nudged, swapped = values.copy(), values.copy()
    nudged[5, 1] = np.nextafter(values[5, 1], np.float32(99))
    swapped[[5, 6]] = values[[6, 5]]

    variants = values, nudged, swapped, values[:, ::-1]
    assert len({Summarizer(keys).summarize("loss", v)["digest"][0] for v in variants}) == 4


def test_percentiles_hold_when_nearly_all_rows_are_repeats():
    values = np.repeat(np.arange(4, dtype=np.float32), [10_000, 70_000, 10_000, 10_000])
    (found,) = Summarizer(hash_of(values.astype(int))).summarize("loss", values)
    assert found["percentiles"][np.isin(PERCENTS, [5, 15, 75, 85, 95])].tolist() == [0, 1, 1, 2, 3]


@pytest.mark.parametrize("n_rows", [0, 1, 2, 9, 5000, 70_000])
@pytest.mark.parametrize("n_distinct", [1, 7, 10**6])
@pytest.mark.parametrize("step", [1, 2, 53])
def test_a_spread_sample_is_every_few_rows_of_a_sort(n_rows, n_distinct, step):
    keys = hash_of(np.arange(n_rows) % n_distinct)

    expected = np.argsort(keys, kind="stable")[step // 2 :: step]
    assert spread_sample(keys, step).tolist() == expected.tolist()


def test_values_that_are_not_finite_are_counted():
    keys, values = quantity(100)
    values[3, 0], values[9, 2] = np.nan, -np.inf
    (found,) = Summarizer(keys).summarize("gradient", values)
    assert found["n_non_finite"] == 2
    assert np.isnan(found["mean"])
