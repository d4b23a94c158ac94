"""Match the nodes of two trees by the rows that they hold, not by their ids."""

import math
from dataclasses import dataclass, field

import numpy as np

from glassboost.analysis.view import Node, Tolerance, TreeView

NodePair = tuple[Node, Node]


@dataclass
class TreeMatch:
    """Pairs of nodes that hold the same rows. Nothing below a mismatch is paired.

    indices : the trees' numbers within their round, in A and in B
    pairs : all of them, level by level from the roots
    mismatches : those that are split differently, or split in only one tree, in order of growth
    leaves : those that are leaves in both trees
    equivalents : those that divide their rows in the same way, but by different rules
    """

    indices: tuple[int, int]
    pairs: list[NodePair]
    mismatches: list[NodePair] = field(default_factory=list)
    leaves: list[NodePair] = field(default_factory=list)
    equivalents: list[NodePair] = field(default_factory=list)

    @property
    def roots(self) -> NodePair:
        return self.pairs[0]


def match_trees(
    a: TreeView, b: TreeView, indices: tuple[int, int], gain_tolerance: Tolerance
) -> TreeMatch:
    match = TreeMatch(indices, [(a.root, b.root)])
    for x, y in match.pairs:  # The list grows during the loop.
        if x.is_leaf and y.is_leaf:
            match.leaves.append((x, y))
        elif children := _matched_children(x, y, gain_tolerance):
            match.pairs += children
            if not _has_same_rule(x, y):
                match.equivalents.append((x, y))
        else:
            match.mismatches.append((x, y))
    match.mismatches.sort(key=_order_of_growth)
    return match


def has_same_threshold(x: Node, y: Node) -> bool:
    """A dump's decimals, or a conversion from doubles, may move a threshold by a last digit."""
    return x.threshold == y.threshold or math.isclose(x.threshold, y.threshold, rel_tol=2e-7)


def _has_same_rule(x: Node, y: Node) -> bool:
    if (x.feature, x.categories, x.default_left) != (y.feature, y.categories, y.default_left):
        return False
    return bool(x.categories) or has_same_threshold(x, y)


def _order_of_growth(pair: NodePair) -> tuple[int, bool, int]:
    first_child = min(node.left for node in pair if not node.is_leaf)
    # A leaf that `max_leaves` stopped is only the result of a different split elsewhere.
    ran_out_of_leaves = any(node.stop_reason == "max_leaves" for node in pair)
    return first_child, ran_out_of_leaves, pair[0].id


def _matched_children(x: Node, y: Node, gain_tolerance: Tolerance) -> list[NodePair]:
    """Return nothing unless both nodes divide their rows in the same way. Sides may be swapped."""
    if x.is_leaf or y.is_leaf:
        return []
    (x_left, x_right), (y_left, y_right) = x.children, y.children
    straight = [(x_left, y_left), (x_right, y_right)]
    if not (x.tree.is_recorded and y.tree.is_recorded):
        # A model does not say which rows a node held, but other rows would give another gain.
        same_gain = not gain_tolerance.differ(x.gain, y.gain) and np.allclose(
            np.sum(x_left.hess), np.sum(y_left.hess), rtol=1e-6, atol=0
        )
        return straight if x.rule == y.rule or same_gain else []
    for pairs in (straight, [(x_left, y_right), (x_right, y_left)]):
        if all(_hold_same_rows(*pair) for pair in pairs):
            return pairs
    return []


def _hold_same_rows(x: Node, y: Node) -> bool:
    if x.row_digest and y.row_digest:
        return x.row_digest == y.row_digest
    # Binned input has no usable digests. Nor has a one-row node in a private trace of version 1.
    return (x.n_rows, x.grad, x.hess) == (y.n_rows, y.grad, y.hess)
