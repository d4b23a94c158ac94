"""Sorting, and what is computed in sorted order, against slow twins."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glassboost.data.meta import Meta
from glassboost.foundation.errors import GlassboostError
from glassboost.objectives import Task
from glassboost.objectives.quantile import node_quantiles
from glassboost.objectives.queries import queries_of
from tests.objectives.cases import objective_of, pairs_at

# On both sides of each size at which the method of sorting, or a batch of pairs, changes.
SIZES = [0, 1, 2, 7, 8, 9, 63, 64, 65, 128, 129, 0, 1023, 1025, 4096, 4097]


def queries_task(sizes, n_threads=1):
    label = np.random.default_rng(0).integers(0, 3, (sum(sizes), 1)).astype(np.float32)
    return Task(Meta(len(label), label, group_ptr=np.cumsum([0, *sizes])), n_threads)


@pytest.mark.parametrize("n_threads", [1, 3])
def test_each_query_is_sorted_from_the_top_and_ties_keep_their_order(n_threads):
    rng, queries = np.random.default_rng(1), queries_of(queries_task(SIZES, n_threads), "test")
    pool = np.float32([0.0, -0.0, np.inf, -np.inf, 1e-45, -1e-45, *rng.standard_normal(900)])
    score = rng.choice(pool, sum(SIZES))
    expected = np.lexsort((-score, np.repeat(np.arange(len(SIZES)), SIZES)))
    assert_array_equal(queries.order_by(score), expected)


@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.parametrize("depth", [1, 32, 5000])
def test_each_of_the_top_rows_is_paired_once_with_each_row_below(depth, n_threads):
    task = queries_task(SIZES[:-2], n_threads)
    margin = np.random.default_rng(1).standard_normal((task.n_rows, 1)).astype(np.float32)
    objective = objective_of(
        {
            "objective": "rank:pairwise",
            "lambdarank_num_pair_per_sample": depth,
            "lambdarank_normalization": False,
            "lambdarank_score_normalization": False,
        }
    )
    pairs, losses = pairs_at(objective, margin, task)[0], objective.loss(margin, task)
    for rows in np.split(np.arange(task.n_rows), task.meta.group_ptr[1:-1]):
        rows = rows[np.argsort(-margin[rows, 0], kind="stable")]
        score, label, rank = (
            margin[rows, 0].astype(float),
            task.label[rows, 0],
            np.arange(len(rows)),
        )
        sign = np.sign(label[:, None] - label) * (np.minimum.outer(rank, rank) < depth)
        p = 1 / (1 + np.exp(-sign * (score[:, None] - score)))
        # Up to a thousand terms below 1 are added in float32.
        assert_allclose(pairs[rows, 0], (sign * (p - 1)).sum(axis=1), rtol=1e-4, atol=1e-3)
        assert_allclose(pairs[rows, 1], (abs(sign) * 2 * p * (1 - p)).sum(axis=1), rtol=1e-4)
        assert_allclose(losses[rows], (abs(sign) * -np.log(p) / 2).sum(axis=1), rtol=1e-6)


@pytest.mark.parametrize("level", [0.0, 0.25, 0.5, 1.0])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_nodes_quantile_is_numpys(level, is_weighted):
    rng = np.random.default_rng(2)
    node = rng.permutation(np.repeat(np.arange(len(SIZES), dtype=np.int32), SIZES))
    values, fitted = rng.standard_normal(len(node), np.float32), rng.random(len(node)) < 0.9
    weight = rng.integers(1, 4, len(node)).astype(np.float32)
    task = Task(Meta(len(node), weight=weight if is_weighted else None), 2)
    found = node_quantiles(values, level, node, fitted, len(SIZES), task)
    for index, quantile in enumerate(found):
        rows = fitted & (node == index)
        how = (
            {"method": "inverted_cdf", "weights": weight[rows]}
            if is_weighted
            else {"method": "weibull"}
        )
        expected = np.quantile(values[rows], level, **how) if rows.any() else np.nan
        assert_allclose(quantile, expected, rtol=0, atol=1e-6)  # Rounded to float32.
    with pytest.raises(GlassboostError, match="none of the tree's 3 nodes"):
        node_quantiles(values, level, node, fitted, 3, task)
