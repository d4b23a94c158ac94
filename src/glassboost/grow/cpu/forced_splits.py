"""Forces the grow loop to make the splits of a finished model.

Rows are still partitioned, summed and searched, so every event is there. But each node gets the
model's split and id, and each leaf the model's value.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from glassboost.data.blocks import offsets_of
from glassboost.foundation.arrays import Array, Bools, Doubles, Floats, Ints, Longs, Record
from glassboost.foundation.kernel import inline
from glassboost.foundation.pairs import minus, or_zero, plus, read_pair, write_pair, zero_pair
from glassboost.foundation.params import Params
from glassboost.foundation.structs import Struct, array, step
from glassboost.grow.cpu.runs import Runs, buffer_start
from glassboost.grow.grown_trees import GrownTrees, number_nodes
from glassboost.grow.nodes import LEFT, MISSING, id_of, write_routes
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

_FIELDS = {"left": np.int32, "feature": np.int32, "default_left": bool, "threshold": np.float32}


def without_sampling(params: Params) -> Params:
    """Forced trees draw nothing. They see all rows and columns, or those that they are given."""
    return replace(
        params, subsample=1.0, colsample_bytree=1.0, colsample_bylevel=1.0, colsample_bynode=1.0
    )


class ForcedSplits(Struct):
    """The splits of one group of trees, by node and tree after tree. Each threshold must be a cut.

    starts, is_full : by tree, where its nodes start, and whether it has `max_leaves`
    code_starts : where each node's `codes` start, which are those that go right
    goes_left : scratch
    """

    runs: Runs
    starts: Longs = array(np.int64)
    is_full: Bools = array(bool)
    left: Ints = array(np.int32)
    feature: Ints = array(np.int32)
    bin: Longs = array(np.int64)
    default_left: Bools = array(bool)
    code_starts: Longs = array(np.int64)
    codes: Ints = array(np.int32)
    goes_left: Array = array(np.uint8)

    def __init__(self, runs: Runs) -> None:
        super().__init__(runs=runs, goes_left=np.empty(np.diff(runs.slot_offsets).max(), np.uint8))

    def take(self, trees: Sequence[Tree], max_leaves: int) -> None:
        self.trees, sizes = list(trees), np.array([tree.n_nodes for tree in trees])
        self.starts, self.is_full = offsets_of(sizes), (sizes + 1) // 2 == max_leaves
        self.left, self.feature, self.default_left, thresholds = (
            np.concatenate([getattr(tree, name) for tree in trees], dtype=dtype)
            for name, dtype in _FIELDS.items()
        )
        self.bin = self.runs.batch.nodes.cuts.n_cuts_up_to(self.feature, thresholds) - 1
        counts, codes = np.zeros(len(self.left), np.int64), [np.empty(0, np.int32)]
        for start, tree in zip(self.starts.tolist(), trees, strict=False):
            for node, own in sorted(tree.categories.items()):
                counts[start + node] = len(own)
                codes.append(own)
        self.code_starts, self.codes = offsets_of(counts), np.concatenate(codes, dtype=np.int32)

    def restore_stump_steps(self, grown: GrownTrees) -> None:
        """Some trainers give a root its step even if it is lighter than `min_child_weight`."""
        if all(tree.n_nodes > 1 for tree in self.trees):
            return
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


@inline
def _take_codes(forced: ForcedSplits, slot: int, place: int, split: Record) -> None:
    """Keep a categorical split's codes, but for those that the data lacks."""
    batch, nodes = forced.runs.batch, forced.runs.batch.nodes
    order = batch.candidates.orders[
        slot - batch.first, batch.candidates.order_offsets[split.feature] :
    ]
    n_bins = nodes.bin_offsets[split.feature + 1] - nodes.bin_offsets[split.feature]
    nodes.code_starts[slot], split.bin = nodes.n_codes, 0
    for code in forced.codes[forced.code_starts[place] : forced.code_starts[place + 1]]:
        if code < n_bins:
            nodes.codes[nodes.n_codes] = order[split.bin] = code
            nodes.n_codes += 1
            split.bin += 1


@inline
def _measure(forced: ForcedSplits, slot: int, split: Record) -> None:
    """Write the sums and the gain of a node's split."""
    runs, nodes = forced.runs, forced.runs.batch.nodes
    node, total, found = nodes.table[slot], nodes.sums[slot], nodes.split_sums[slot]
    run = buffer_start(runs, slot) + runs.slot_offsets[split.feature]
    write_routes(nodes, slot, forced.goes_left)
    for output in range(len(total)):
        sums, left = runs.sums[output], zero_pair()
        for cell in range(run + 1, run + 1 + runs.bins[run]):
            own = minus(read_pair(sums, cell), read_pair(sums, cell - 1))
            left = plus(left, or_zero(own, forced.goes_left[runs.bins[cell]] != 0))
        missing = minus(read_pair(total, output), read_pair(sums, run + runs.bins[run]))
        write_pair(found[LEFT], output, plus(left, or_zero(missing, split.default_left)))
        write_pair(found[MISSING], output, missing)
    rules, bounds = nodes.rules, nodes.bounds[slot : slot + nodes.bounds_vectors]
    limits = Limits(rules.min_child_weight, node.lower, node.upper, nodes.monotone[split.feature])
    split.gain = _gain(found[LEFT], total, nodes.scales[node.tree], limits, rules, bounds)


@step
def force_splits(forced: ForcedSplits) -> int:
    """Replace each evaluated node's choice, and its candidate, by what the model did."""
    batch, nodes = forced.runs.batch, forced.runs.batch.nodes
    for slot in range(batch.first, batch.stop):
        node, split = nodes.table[slot], nodes.splits[slot]
        place = forced.starts[node.tree] + id_of(nodes, slot)
        if forced.left[place] < 0:
            if split.verdict == ADMITTED and not forced.is_full[node.tree]:
                split.verdict = UNKNOWN
            continue
        node.left_id, split.verdict = forced.left[place], ADMITTED
        split.feature, split.bin = forced.feature[place], forced.bin[place]
        split.default_left = forced.default_left[place]
        if nodes.is_categorical[split.feature]:
            _take_codes(forced, slot, place, split)
        _measure(forced, slot, split)
        batch.candidates.splits[slot - batch.first, split.feature] = split
        sums = batch.candidates.sums[slot - batch.first, split.feature]
        for output in range(sums.shape[1]):
            for part in (LEFT, MISSING):
                write_pair(sums[part], output, read_pair(nodes.split_sums[slot, part], output))
    return 0
