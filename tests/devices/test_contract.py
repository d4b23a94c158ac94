"""The laws of every back end, checked by recounting the rows in NumPy."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glassboost as gb
from glassboost.foundation.collective import ALONE
from glassboost.foundation.params import resolve
from glassboost.grow.backend import Gradients
from glassboost.grow.loop import Attention, Growth
from glassboost.grow.processors import open_processor
from glassboost.grow.rules import ADMITTED, Rules
from glassboost.grow.sampling import RowSampler
from tests.watching import as_sparse, mixed_table

N_ROWS = 5000  # Several tiles, and a last one that is not full.
POLICIES = {
    "depthwise": {"max_depth": 4},
    "lossguide": {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 12},
    "sampled": {"max_depth": 3, "subsample": 0.6, "negative_hessian": "drop"},
}


class Bench:
    """One back end, on a table whose gradients have a few negative hessians."""

    def __init__(self, device, container, **raw):
        X, score = mixed_table(N_ROWS)
        hess = np.random.default_rng(1).uniform(-0.1, 2, N_ROWS)
        self.pairs = np.stack([score.mean() - score, hess], axis=1).astype(np.float32)[None]
        data = gb.DMatrix(container(X))
        self.params = resolve(raw, data.schema)
        binned = data.binned(32, 1, ALONE, data.schema)
        self.cuts, self.processor = binned.cuts, open_processor(device, 1)
        self.backend = self.processor.backend(binned, 1, 1)
        self.growth = Growth(self.backend, ALONE, most_trees=2)
        self.growth.configure(self.params, None)
        self.growth.nodes.rules = Rules.of(self.params)
        edges = np.split(self.cuts.values, self.cuts.offsets[1:-1])
        self.codes = [
            np.where(np.isnan(column), -1, np.searchsorted(own[:-1], column, "right"))
            for own, column in zip(edges, X.T, strict=True)
        ]

    def sample(self, iteration=0, n_trees=1):
        sampler = RowSampler(N_ROWS, self.processor, ALONE)
        pairs, planes = self.processor.hold(self.pairs), np.zeros(n_trees, np.int64)
        whole = Gradients(pairs, planes, sampler.scales(pairs, iteration)[planes, None], None)
        return sampler.sample(whole, self.params, iteration, range(n_trees))

    def grow(self):
        """Grow a tree, and keep each evaluated node's histogram as the loop had it."""
        gradients, self.histograms = self.sample(), {}
        self.scales = gradients.scales[0, 0]
        self.fixed = (self.pairs[0].astype(np.float64) * self.scales).astype(np.int64)
        everyone = np.ones(N_ROWS, bool)
        self.fitted = everyone if gradients.fitted is None else np.asarray(gradients.fitted)[0]

        def inspect():
            slots = self.backend.batch.evaluated
            found = self.backend.read_histograms(slots)
            self.histograms |= zip(slots.tolist(), found[:, 0], strict=True)

        self.growth.attend(Attention(inspects=True))
        self.trees = self.growth.run(gradients, inspect)
        self.nodes = self.trees.nodes
        assert self.nodes.size > 10
        return self

    def members(self, slot):
        parent = self.nodes.table["parent"][slot]
        if parent < 0:
            return np.ones(N_ROWS, bool)
        split = self.nodes.splits[parent]
        codes = self.codes[split["feature"]]
        goes_left = np.where(codes < 0, split["default_left"], codes <= split["bin"])
        return self.members(parent) & (goes_left == (slot == self.nodes.table["left"][parent]))

    def best_gain(self, rows):
        """Try every threshold of every feature, with missing values on either side."""
        pairs = self.pairs[0, rows].astype(np.float64)
        total, best = pairs.sum(axis=0), 0.0
        for codes in (codes[rows] for codes in self.codes):
            is_left = codes <= np.arange(-1, codes.max() + 1)[:, None]
            left = np.concatenate([is_left, is_left & (codes >= 0)]) @ pairs
            sides = np.stack([left, total - left])
            gains = (sides[..., 0] ** 2 / (sides[..., 1] + 1)).sum(axis=0)
            gains -= total[0] ** 2 / (total[1] + 1)
            best = gains[(sides[..., 1] >= 1).all(axis=0)].max(initial=best)
        return best, total[0] ** 2 / (total[1] + 1)


@pytest.fixture(params=[np.asarray, as_sparse], ids=["dense", "sparse"])
def bench(device, request):
    return partial(Bench, device, request.param)


@pytest.fixture(params=POLICIES)
def grown(bench, request):
    return bench(**POLICIES[request.param]).grow()


@pytest.mark.parametrize("method", ["uniform", "gradient_based"])
def test_sampling_keeps_its_share_repeats_for_a_seed_and_differs_by_tree(bench, method):
    def draw(seed, iteration):
        own = bench(subsample=0.3, sampling_method=method, seed=seed)
        gradients = own.sample(iteration, n_trees=2)
        masks = np.asarray(gradients.fitted)
        assert_array_equal(own.growth.run(gradients).nodes.table["n_rows"][:2], masks.sum(axis=1))
        return masks

    masks = np.concatenate([draw(1, 0), draw(1, 1), draw(2, 0)])
    # Four standard deviations of a binomial count.
    assert_allclose(masks.sum(axis=1), 0.3 * N_ROWS, atol=4 * np.sqrt(0.21 * N_ROWS))
    assert_array_equal(draw(1, 0), masks[:2])
    assert len({mask.tobytes() for mask in masks}) == 6


@pytest.mark.parametrize("policy", ["keep", "drop"])
def test_the_root_holds_every_row_or_those_without_a_negative_hessian(bench, policy):
    own = bench(negative_hessian=policy, max_depth=3).grow()
    expected = (own.pairs[0, :, 1] >= 0) | (policy == "keep")
    assert (own.pairs[0, :, 1] < 0).any()
    assert_array_equal(own.fitted, expected)
    assert own.nodes.table["n_rows"][0] == expected.sum()
    assert_array_equal(own.nodes.sums[0, 0], own.fixed[expected].sum(axis=0))


def test_a_histogram_by_subtraction_equals_one_summed_directly(grown):
    for slot, histogram in grown.histograms.items():
        rows = grown.members(slot) & grown.fitted
        assert_array_equal(histogram[-1], grown.fixed[rows].sum(axis=0))
        for feature, codes in enumerate(grown.codes):
            first, stop = grown.cuts.slot_offsets[feature : feature + 2]
            expected, present = np.zeros((stop - first - 1, 2), np.int64), rows & (codes >= 0)
            np.add.at(expected, codes[present], grown.fixed[present])
            assert_array_equal(histogram[first : stop - 1], expected)


def test_a_nodes_sums_equal_the_sums_over_its_rows(grown):
    for slot in range(grown.nodes.size):
        rows = grown.members(slot) & grown.fitted
        assert grown.nodes.table["n_rows"][slot] == rows.sum()
        assert_array_equal(grown.nodes.sums[slot, 0], grown.fixed[rows].sum(axis=0))


def test_the_chosen_gain_equals_a_brute_force_searchs(grown):
    for slot in grown.histograms:
        split = grown.nodes.splits[slot]
        best, score = grown.best_gain(grown.members(slot) & grown.fitted)
        chosen = split["gain"] if split["verdict"] == ADMITTED else 0
        # A gain is a difference of float32 scores, so it is as exact as the largest of them.
        assert chosen == pytest.approx(best, abs=1e-6 * (1 + best + score))


def test_every_row_gets_the_value_of_its_leaf_fitted_or_not(grown):
    nodes, trees = grown.nodes, grown.trees
    slots = np.arange(nodes.size)
    leaves = slots[(nodes.ids(slots) >= 0) & (nodes.table["left_id"][slots] < 0)]
    expected = sum(
        i * grown.members(slot) for i, slot in zip(nodes.ids(leaves), leaves, strict=True)
    )
    assert_array_equal(grown.backend.positions(trees, 0), expected)

    margin = grown.processor.hold(np.ones((N_ROWS, 2), np.float32))
    trees.values[:, 0], trees.outputs = np.arange(trees.size), np.array([1])
    grown.backend.add_leaves(trees, margin)
    assert_array_equal(np.asarray(margin).T, [np.ones(N_ROWS), 1 + expected])
