"""Forces the grow loop to make the splits of a finished model.

Rows are still partitioned, summed and searched, so every event is there. But each node gets the
model's split and id, and each leaf the model's value.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from glassboost.data.blocks import offsets_of
from glassboost.data.cuts import Cuts
from glassboost.foundation.arrays import Bools, Doubles, Floats, Longs, Records
from glassboost.foundation.kernel import inline, kernel
from glassboost.foundation.params import Params
from glassboost.grow.backend import Backend
from glassboost.grow.grown_trees import GrownTrees, number_nodes
from glassboost.grow.nodes import LEFT, MISSING, Nodes
from glassboost.grow.rules import (
    ADMITTED,
    UNKNOWN,
    Limits,
    Rules,
    bounded_score,
    bounded_weight,
    ordered_weights,
    output_score,
    plain_score,
    score_at,
)
from glassboost.model.tree import Tree


def without_sampling(params: Params) -> Params:
    """What another trainer sampled is not known, so forced trees see every row and column."""
    return replace(
        params, subsample=1.0, colsample_bytree=1.0, colsample_bylevel=1.0, colsample_bynode=1.0
    )


class ForcedSplits:
    """Tells the grow loop the splits of one group of trees. Each threshold must be a cut."""

    def __init__(self, trees: Sequence[Tree], cuts: Cuts, params: Params) -> None:
        self.trees, self._cuts, self._rules = list(trees), cuts, Rules.of(params)
        sizes = np.array([tree.n_nodes for tree in trees])
        self._starts, self._is_full = offsets_of(sizes), (sizes + 1) // 2 == params.max_leaves
        self._left, self._feature, self._default_left, thresholds = (
            np.concatenate([getattr(tree, name) for tree in trees])
            for name in ("left", "feature", "default_left", "threshold")
        )
        self._bin = cuts.n_cuts_up_to(self._feature, thresholds) - 1

    def replace_choices(self, backend: Backend) -> None:
        """Replace each evaluated node's choice, and its candidate, by what the model did."""
        nodes, batch = backend.batch.nodes, backend.batch.evaluated
        places, splits = self._places(nodes, batch), nodes.splits
        is_split = self._left[places] >= 0
        stopped = batch[~is_split & (splits["verdict"][batch] == ADMITTED)]
        splits["verdict"][stopped[~self._is_full[nodes.table["tree"][stopped]]]] = UNKNOWN
        indices = np.flatnonzero(is_split)
        if not len(indices):
            return
        slots, places = batch[indices], places[indices]
        features = splits["feature"][slots] = self._feature[places]
        splits["bin"][slots], splits["verdict"][slots] = self._bin[places], ADMITTED
        splits["default_left"][slots] = self._default_left[places]
        nodes.table["left_id"][slots] = self._left[places]
        candidates = backend.batch.candidates
        for at in np.flatnonzero(self._cuts.is_categorical[features]).tolist():
            slot, feature, tree = int(slots[at]), features[at], nodes.table["tree"][slots[at]]
            codes = self.trees[tree].categories[places[at] - self._starts[tree]]
            codes = codes[codes < self._cuts.offsets[feature + 1] - self._cuts.offsets[feature]]
            nodes.set_right_codes(slot, codes)
            start = candidates.order_offsets[feature]
            candidates.orders[indices[at], start : start + len(codes)] = codes
        _measure(
            backend.read_histograms(slots), nodes.routes(slots), slots,
            nodes.table, nodes.scales, self._cuts.slot_offsets, self._rules,
            nodes.bounds[: None if nodes.bounds_vectors else 0], nodes.monotone,
            splits, nodes.split_sums,
        )  # fmt: skip
        candidates.splits[indices, features] = splits[slots]
        candidates.sums[indices, features] = nodes.split_sums[slots]

    def restore_stump_steps(self, grown: GrownTrees) -> None:
        """Some trainers give a root its step even if it is lighter than `min_child_weight`."""
        stumps = grown.starts[:-1][np.diff(grown.starts) == 1]
        stepped = stumps[self.values()[stumps].any(axis=1) & ~grown.values[stumps].any(axis=1)]
        if len(stepped):
            rules, weights, values = grown.nodes.rules, grown.weights.copy(), grown.values.copy()
            grown.nodes.rules = rules._replace(min_child_weight=0.0)
            number_nodes(grown)
            weights[stepped], values[stepped] = grown.weights[stepped], grown.values[stepped]
            grown.nodes.rules, grown.weights[:], grown.values[:] = rules, weights, values

    def values(self) -> Floats:
        """Return the model's leaf values, (nodes, tree outputs)."""
        return np.concatenate([tree.value for tree in self.trees])

    def weighted_values(self) -> Floats:
        """Return what each leaf adds to the margin. Dart weights its trees."""
        return np.concatenate([tree.weighted_value for tree in self.trees])

    def _places(self, nodes: Nodes, slots: Longs) -> Longs:
        return self._starts[nodes.table["tree"][slots]] + nodes.ids(slots)


@inline
def _score(grad: float, hess: float, limits: Limits, rules: Rules) -> np.float32:
    if rules.is_monotone or rules.max_delta_step > 0:
        return score_at(bounded_weight(grad, hess, limits, rules), grad, hess, rules)
    return plain_score(grad, hess, rules)


@inline
def _gain(
    left: Longs, total: Longs, scales: Doubles, limits: Limits, rules: Rules, bounds: Floats
) -> float:
    """bounds : (1, outputs, 2) for a vector node under monotone constraints, and else empty"""
    gain = 0.0
    for output in range(len(total)):
        grad, hess = total[output, 0] / scales[output, 0], total[output, 1] / scales[output, 1]
        left_grad = left[output, 0] / scales[output, 0]
        left_hess = left[output, 1] / scales[output, 1]
        right_grad = (total[output, 0] - left[output, 0]) / scales[output, 0]
        right_hess = (total[output, 1] - left[output, 1]) / scales[output, 1]
        if len(total) == 1:
            after = _score(left_grad, left_hess, limits, rules)
            after += _score(right_grad, right_hess, limits, rules)
            return float(after - _score(grad, hess, limits, rules))
        if len(bounds):
            lower, upper = bounds[0, output, 0], bounds[0, output, 1]
            own = Limits(limits.min_hess, lower, upper, limits.direction)
            weights = ordered_weights((left_grad, left_hess, right_grad, right_hess), own, rules)
            gain += bounded_score(weights[0], left_grad, left_hess, rules)
            gain += bounded_score(weights[1], right_grad, right_hess, rules)
            gain -= bounded_score(bounded_weight(grad, hess, own, rules), grad, hess, rules)
        else:
            gain += output_score(left_grad, left_hess, limits.min_hess, rules)
            gain += output_score(right_grad, right_hess, limits.min_hess, rules)
            gain -= output_score(grad, hess, limits.min_hess, rules)
    return gain


@kernel
def _measure(
    histograms: Longs,
    goes_left: Bools,
    slots: Longs,
    table: Records,
    scales: Doubles,
    slot_offsets: Longs,
    rules: Rules,
    bounds: Floats,
    monotone: Longs,
    splits: Records,
    split_sums: Longs,
) -> None:
    """Write the sums and the gain of each split. `histograms` and `goes_left` follow `slots`."""
    for index in range(len(slots)):
        node, split, sums = table[slots[index]], splits[slots[index]], split_sums[slots[index]]
        first, total = slot_offsets[split.feature], histograms[index, :, -1]
        for output in range(len(total)):
            for half in range(2):
                left, missing = 0, total[output, half]
                for code in range(slot_offsets[split.feature + 1] - first - 1):
                    cell = histograms[index, output, first + code, half]
                    left, missing = left + cell * goes_left[index, code], missing - cell
                sums[LEFT, output, half] = left + missing * split.default_left
                sums[MISSING, output, half] = missing
        limits = Limits(rules.min_child_weight, node.lower, node.upper, monotone[split.feature])
        own = bounds[slots[index] : slots[index] + 1]
        split.gain = _gain(sums[LEFT], total, scales[node.tree], limits, rules, own)
