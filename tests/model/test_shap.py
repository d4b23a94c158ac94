import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glassboost.data.blocks import DenseBlock
from glassboost.foundation.errors import GlassboostError
from glassboost.model.shap import contributions, interactions
from tests.model.oracle import KINDS, SCALAR_KINDS, all_trees, case, leaf_sum, sparse

CLOSE = {"rtol": 1e-5, "atol": 1e-5}  # XGBoost works in float32.


@pytest.mark.parametrize("approximate", [False, True])
@pytest.mark.parametrize("layout", [DenseBlock, sparse])
@pytest.mark.parametrize("kind", SCALAR_KINDS)
def test_values_and_interactions_equal_xgboosts(kind, layout, approximate):
    trained = case(kind)._replace(X=case(kind).X[:140])
    arguments = trained.model, layout(trained.X), all_trees(trained.model), 1, approximate
    expected = trained.predict(pred_contribs=True, approx_contribs=approximate)
    assert_allclose(contributions(*arguments), expected, **CLOSE)
    expected = trained.predict(pred_interactions=True, approx_contribs=approximate)
    assert_allclose(interactions(*arguments), expected, **CLOSE)


@pytest.mark.parametrize("approximate", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_values_add_up_to_the_margin_of_any_run_of_trees(kind, approximate):
    _, model, X = case(kind)
    trees = model.tree_range(1, 3)
    values = contributions(model, DenseBlock(X), trees, 1, approximate)
    assert_allclose(values.sum(axis=2), leaf_sum(model, X, trees), **CLOSE)
    assert_array_equal(contributions(model, DenseBlock(X), trees, 2, approximate), values)
    pairs = interactions(model, DenseBlock(X), trees, 2, approximate)
    assert_allclose(pairs.sum(axis=3), values, **CLOSE)


def expectation(tree, row, known, node=0):
    left, right = tree.left[node], tree.right[node]
    if left < 0:
        return tree.value[node].astype(float)
    if tree.feature[node] in known:
        value = row[tree.feature[node]]
        goes_left = tree.default_left[node] if np.isnan(value) else value < tree.threshold[node]
        return expectation(tree, row, known, left if goes_left else right)
    sides = [tree.cover[child] * expectation(tree, row, known, child) for child in (left, right)]
    return sum(sides) / tree.cover[node]


def test_vector_leaves_get_the_shapley_values_of_the_definition():
    _, model, X = case("vector")
    expected = np.zeros((3, model.n_outputs, 6))
    for row, feature, size in itertools.product(range(3), range(6), range(6)):
        for known in itertools.combinations(set(range(6)) - {feature}, size):
            without = expectation(model.trees[0], X[row], known)
            gain = expectation(model.trees[0], X[row], (*known, feature)) - without
            expected[row, :, feature] += gain / (6 * math.comb(5, size))
    values = contributions(model, DenseBlock(X[:3]), range(1), 1)
    assert_allclose(values[:, :, :6], expected, atol=1e-6)


def test_nodes_without_cover_give_finite_values_that_still_add_up():
    _, source, X = case("plain")
    model, tree = source.select_rounds(range(1)), source.trees[0]
    cover = tree.cover.copy()
    for node in range(1, tree.n_nodes):
        cover[node] *= node != 1 and cover[tree.parent[node]] != 0
    cover[0] = cover[2]
    model.trees[0] = replace(tree, cover=cover)
    values = contributions(model, DenseBlock(X), range(1), 1)
    assert_allclose(values.sum(axis=2), leaf_sum(model, X), **CLOSE)


def test_narrow_sparse_blocks_empty_blocks_and_empty_ranges_are_explained():
    _, model, X = case("plain")
    padded = np.c_[X[:, :2], np.full((len(X), 4), np.nan, np.float32)]
    expected = contributions(model, DenseBlock(padded), range(4), 1)
    assert_allclose(contributions(model, sparse(X[:, :2]), range(4), 1), expected, atol=1e-7)
    assert contributions(model, DenseBlock(X[:0]), range(4), 1).shape == (0, 1, 7)
    assert not interactions(model.copy(), sparse(X), range(0), 1).any()


def test_a_model_without_covers_is_refused():
    _, model, X = case("plain")
    with pytest.raises(GlassboostError, match="covers"):
        contributions(replace(model, lacks=frozenset({"cover"})), DenseBlock(X), range(1), 1)
