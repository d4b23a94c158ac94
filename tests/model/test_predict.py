import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glassboost.data.blocks import DenseBlock, SparseBlock
from glassboost.data.schema import Schema
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.threads import run_tasks
from glassboost.model.ensemble import Model
from glassboost.model.forest import forest_for
from glassboost.model.predict import add_margin, leaf_indices
from glassboost.model.tree import Tree
from tests.model.oracle import KINDS, all_trees, case, leaf_sum, sparse, table


def stump(threshold, default_left, feature=0, n_columns=1):
    zeros = np.zeros(3, np.float32)
    tree = Tree(
        left=np.int32([1, -1, -1]),
        right=np.int32([2, -1, -1]),
        feature=np.int32([feature, 0, 0]),
        threshold=np.float32([threshold, 0, 0]),
        default_left=np.array([default_left, False, False]),
        gain=zeros,
        value=np.float32([[0], [-1], [1]]),
        base_weight=zeros[:, None],
        cover=zeros,
    )
    model = Model(Schema(n_columns), {"name": "reg:squarederror"}, np.float32([0]))
    model.add_round([tree], [0])
    return model


@pytest.mark.parametrize("layout", [DenseBlock, sparse])
@pytest.mark.parametrize("kind", KINDS)
def test_margins_and_leaves_equal_xgboosts(kind, layout):
    _, model, X = trained = case(kind)
    expected = trained.predict(output_margin=True)
    # XGBoost's dart adds and subtracts the intercept for each tree.
    assert_allclose(leaf_sum(model, layout(X)), expected, rtol=0, atol=1e-6 * (kind == "dart"))
    leaves = trained.predict(pred_leaf=True).reshape(len(X), -1)
    assert_array_equal(leaf_indices(model, layout(X), all_trees(model), 1), leaves)


def test_the_deep_cases_go_past_the_levels_that_rows_take_in_step():
    for kind in ("deep", "deep_categorical"):
        assert "\t" * 11 in "".join(case(kind).booster.get_dump())


@pytest.mark.parametrize("default_left", [False, True])
@pytest.mark.parametrize("threshold", [0, 1e-45, -1e-45, 1, -3.4028235e38, np.inf, -np.inf])
def test_a_row_goes_left_exactly_when_it_is_below_the_threshold(threshold, default_left):
    x = np.float32([0, 1e-45, -1e-45, 1, 1 - 6e-8, 3.4028235e38, -3.4028235e38, np.nan])
    left = np.where(np.isnan(x), default_left, x < np.float32(threshold))
    assert_array_equal(leaf_sum(stump(threshold, default_left), x[:, None])[:, 0], 1 - 2 * left)


@pytest.mark.parametrize("layout", [DenseBlock, sparse])
def test_margins_do_not_depend_on_threads_or_on_how_trees_are_divided(layout):
    source, block = case("forest").model, layout(table(9000, seed=2)[0])
    expected = leaf_sum(source, block)
    assert_array_equal(leaf_sum(source, block, n_threads=3), expected)
    growing, margin = source.select_rounds(range(0)), np.zeros_like(expected)
    forest = forest_for(growing, block, range(0))
    for round_ in range(source.n_rounds):
        ids = source.tree_range(round_, round_ + 1)
        growing.add_round([source.trees[i] for i in ids], [source.tree_outputs[i] for i in ids])
        add_margin(growing, block, margin, ids, 2)
    assert_array_equal(margin, expected)
    assert forest_for(growing, block, all_trees(growing)) is forest


@pytest.mark.parametrize("layout", [DenseBlock, sparse])
def test_threads_may_share_a_model_that_has_never_predicted(layout):
    _, source, X = case("deep_categorical")
    model, ranges = source.copy(), [range(1 + i % 4) for i in range(16)]
    margins = run_tasks(lambda i: leaf_sum(model, layout(X), ranges[i]), 16, 4)
    assert_array_equal(margins, [leaf_sum(source, X, trees) for trees in ranges])


def test_a_replaced_tree_is_noticed_and_a_used_model_still_pickles():
    model, X = stump(0, True), np.float32([[-1], [1]])
    leaf_sum(model, X)
    model.trees[0] = replace(model.trees[0], weight=3.0)
    assert leaf_sum(model, X).tolist() == [[-3], [3]]
    assert leaf_sum(pickle.loads(pickle.dumps(model)), X).tolist() == [[-3], [3]]


@pytest.mark.parametrize("n_rows", [8, 200])  # Few rows walk, and many are swept.
@pytest.mark.parametrize("default_left", [False, True])
@pytest.mark.parametrize("highest", [0, 7, 62, 63, 64, 5000])
def test_a_row_goes_right_exactly_when_its_code_is_in_the_set(highest, default_left, n_rows):
    model, codes = stump(0, default_left), np.unique(np.int32([highest // 3, highest]))
    model.trees[0] = replace(model.trees[0], categories={0: codes})
    x = np.resize(
        np.float32([highest // 3, highest, highest + 1, 1, -1, -0.5, 3e9, np.nan]), n_rows
    )
    right = np.where(np.isnan(x), not default_left, np.isin(x, codes))
    assert_array_equal(leaf_sum(model, x[:, None])[:, 0], 2 * right - 1)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"left": np.int32([0, -1, -1])}, "cycle"),
        ({"right": np.int32([3, -1, -1])}, "node"),
        ({"cover": np.float32([0])}, "node"),
        ({"categories": {3: np.int32([0])}}, "node"),
        ({"categories": {0: np.int32([-1])}}, "node"),
        ({"value": np.zeros((3, 2), np.float32)}, "output"),
    ],
)
def test_a_refused_tree_leaves_the_cached_forest_usable(fault, message):
    model, X = stump(0, True), np.float32([[-1], [1]])
    sound = model.trees[0]
    leaf_sum(model, X)
    model.add_round([replace(sound, weight=2.0), replace(sound, **fault)], [0, 0])
    with pytest.raises(GlassboostError, match=message):
        leaf_sum(model, X)
    model.trees[1:] = sound, sound
    assert leaf_sum(model, X).tolist() == [[-3], [3]]


def test_columns_past_the_end_of_a_sparse_block_are_missing():
    _, model, X = case("plain")
    padded = np.c_[X[:, :2], np.full((len(X), 4), np.nan, np.float32)]
    assert_array_equal(leaf_sum(model, sparse(X[:, :2])), leaf_sum(model, padded))


def test_sparse_rows_are_never_made_as_wide_as_the_model():
    n_rows, n_columns = 100_000, 10_000_000
    model = stump(0, True, feature=n_columns - 1, n_columns=n_columns)
    indices = np.int32([5, n_columns - 1] * (n_rows // 2))
    block = SparseBlock(np.arange(n_rows + 1), indices, np.ones(n_rows, np.float32), n_columns)
    assert_array_equal(leaf_sum(model, block)[:, 0], [-1, 1] * (n_rows // 2))
    assert len(forest_for(model, block, range(1)).columns) <= 3


def test_no_rows_and_no_trees_are_fine():
    _, model, X = case("classes")
    assert leaf_sum(model, X[:0]).shape == (0, 3)
    assert not leaf_sum(model, X, range(0)).any()
    assert leaf_indices(model, DenseBlock(X), range(0), 1).shape == (len(X), 0)


def test_what_would_lead_a_kernel_astray_is_refused():
    _, model, X = case("plain")
    with pytest.raises(GlassboostError, match="expects 6 features"):
        leaf_sum(model, X[:, :5])
    with pytest.raises(GlassboostError, match="4 trees"):
        leaf_sum(model, X, range(5))
    with pytest.raises(GlassboostError, match="shape"):
        add_margin(model, DenseBlock(X), np.zeros((2, 1), np.float32), range(1), 1)
    with pytest.raises(GlassboostError, match="feature"):
        leaf_sum(stump(0, True, feature=1), X)


def test_selected_rounds_predict_as_xgboosts_slice():
    trained = case("forest")
    model = trained.model.copy()
    model.attributes |= {"best_iteration": "2", "owner": "me"}
    selected = model.select_rounds(range(0, 4, 2))
    expected = trained.predict(trained.booster[0:4:2], output_margin=True)
    assert_array_equal(leaf_sum(selected, trained.X), expected)
    assert selected.attributes == {"owner": "me"}
    assert (model.n_rounds, trained.model.attributes) == (4, {})
    with pytest.raises(GlassboostError, match="4 rounds"):
        model.select_rounds(range(5))
