"""Grown nodes, put in the order of their ids and given their values."""

from typing import NamedTuple

import numpy as np

from glassboost.foundation.arrays import Doubles, Floats, Longs, Records
from glassboost.foundation.structs import Struct, array, step
from glassboost.grow.nodes import Nodes, id_of
from glassboost.grow.rules import free_weight


class Measured(NamedTuple):
    """A copy of the properties of `GrownTrees` that have these names."""

    table: Records
    splits: Records
    sums: Doubles
    scales: Doubles
    weights: Floats
    values: Floats


class GrownTrees(Struct):
    """The kept nodes of a group of trees: tree after tree, and by id within each.

    The fields have room to spare, and the next group overwrites them. The properties cut them to
    the `size` nodes.

    starts : (trees + 1,), where each tree starts in the other arrays
    weights, values : (nodes, tree outputs), before and after `eta`
    outputs : (trees,), the first of the model's outputs that each tree adds to
    """

    nodes: Nodes
    size: int
    eta: float
    outputs: Longs = array(np.int64)
    tree_starts: Longs = array(np.int64)
    node_slots: Longs = array(np.int64)
    node_weights: Floats = array(np.float32, 2)
    node_values: Floats = array(np.float32, 2)

    def __init__(self, nodes: Nodes, most_trees: int) -> None:
        super().__init__(nodes=nodes, tree_starts=np.empty(most_trees + 1, np.int64))

    def reserve(self, n_slots: int) -> None:
        self.node_slots = np.empty(n_slots, np.int64)
        shape = (2, n_slots, self.nodes.sums.shape[1])
        self.node_weights, self.node_values = np.empty(shape, np.float32)

    @property
    def starts(self) -> Longs:
        return self.tree_starts[: self.nodes.n_trees + 1]

    @property
    def slots(self) -> Longs:
        return self.node_slots[: self.size]

    @property
    def weights(self) -> Floats:
        return self.node_weights[: self.size]

    @property
    def values(self) -> Floats:
        return self.node_values[: self.size]

    @property
    def table(self) -> Records:
        return self.nodes.table.take(self.slots)

    @property
    def splits(self) -> Records:
        return self.nodes.splits.take(self.slots)

    @property
    def scales(self) -> Doubles:
        return self.nodes.scales[self.nodes.table["tree"][self.slots]]

    @property
    def sums(self) -> Doubles:
        return self.nodes.sums[self.slots] / self.scales

    def span(self, tree: int) -> slice:
        return slice(self.tree_starts[tree], self.tree_starts[tree + 1])

    def leaves(self, span: slice = slice(None)) -> Longs:
        """Return the leaves' places within `span`, which for one tree's span are their ids."""
        return np.flatnonzero(self.nodes.table["left_id"][self.slots[span]] < 0)

    def measured(self) -> Measured:
        return Measured(*(getattr(self, name).copy() for name in Measured._fields))


@step
def number_nodes(grown: GrownTrees) -> int:
    nodes, starts = grown.nodes, grown.tree_starts
    for tree in range(nodes.n_trees + 1):
        starts[tree] = 0
    for slot in range(nodes.size):
        starts[nodes.table[slot].tree + 1] += id_of(nodes, slot) >= 0
    for tree in range(nodes.n_trees):
        starts[tree + 1] += starts[tree]
    grown.size = starts[nodes.n_trees]

    rules, n_outputs = nodes.rules, nodes.sums.shape[1]
    for slot in range(nodes.size):
        node, node_id = nodes.table[slot], id_of(nodes, slot)
        if node_id < 0:
            continue
        at = starts[node.tree] + node_id
        grown.node_slots[at] = slot
        for output in range(n_outputs):
            grad = nodes.sums[slot, output, 0] / nodes.scales[node.tree, output, 0]
            hess = nodes.sums[slot, output, 1] / nodes.scales[node.tree, output, 1]
            weight = free_weight(grad, hess, rules.min_child_weight, rules)
            weight = min(max(weight, node.lower), node.upper)
            if nodes.bounds_vectors:
                lower, upper = nodes.bounds[slot, output, 0], nodes.bounds[slot, output, 1]
                weight = min(max(weight, lower), upper)
            grown.node_weights[at, output] = weight
            if n_outputs > 1 and node_id:  # XGBoost rounds only once in a vector tree's children.
                grown.node_values[at, output] = weight * grown.eta
            else:
                grown.node_values[at, output] = np.float32(weight) * np.float32(grown.eta)
    return 0
