"""Pruning a finished tree by the statistics that it stores."""

from dataclasses import replace

import numpy as np

from glassboost.foundation.arrays import Bools, Ints
from glassboost.foundation.kernel import kernel
from glassboost.model.tree import Tree


def prune(tree: Tree, gamma: float, max_depth: int, eta: float) -> Tree:
    """From the bottom up, undo each split of two leaves that gains less than `gamma`.

    A split whose children lie below `max_depth` goes too, unless that is 0. The new leaf's value is
    `eta` times its `base_weight`. As in XGBoost, the other nodes keep their ids.
    """
    survivors = _survivors(tree, gamma, max_depth)
    is_removed = survivors != np.arange(tree.n_nodes)
    if not is_removed.any():
        return tree
    undone, value, is_split = survivors[is_removed], tree.value.copy(), tree.left >= 0
    value[undone] = np.float32(eta) * tree.base_weight[undone]
    value[is_removed] = is_split[is_removed] = is_split[undone] = 0
    return replace(
        tree,
        left=np.where(is_split, tree.left, np.int32(-1)),
        right=np.where(is_split, tree.right, np.int32(-1)),
        feature=tree.feature * is_split,
        threshold=np.where(is_split, tree.threshold, np.float32(0)),
        default_left=tree.default_left & is_split,
        gain=np.where(is_split, tree.gain, np.float32(0)),
        value=value,
        categories={node: codes for node, codes in tree.categories.items() if is_split[node]},
        pruned=tuple(sorted([*tree.pruned, *is_removed.nonzero()[0].tolist()])),
    )


def surviving_nodes(before: Tree, after: Tree) -> Ints:
    """Return, for each node of a tree before it was pruned, itself or the leaf that replaced it."""
    survivors = np.empty(before.n_nodes, np.int32)
    _follow_down(top_down(before), before.left, before.right, after.left, survivors)
    return survivors


def top_down(tree: Tree) -> Ints:
    """Return the ids of the nodes that are not pruned, each after its parent."""
    order = np.empty(tree.n_nodes, np.int32)
    return order[: _list_nodes(tree.left, tree.right, order)]


def _survivors(tree: Tree, gamma: float, max_depth: int) -> Ints:
    order, left, survivors = top_down(tree), tree.left.copy(), np.empty(tree.n_nodes, np.int32)
    is_weak = tree.gain < np.float32(gamma)
    _undo_splits(order, left, tree.right, is_weak, max_depth, survivors)
    _follow_down(order, tree.left, tree.right, left, survivors)
    return survivors


@kernel
def _list_nodes(left: Ints, right: Ints, order: Ints) -> int:
    order[0], at, count = 0, 0, 1
    while at < count:
        if left[order[at]] >= 0:
            order[count], order[count + 1] = left[order[at]], right[order[at]]
            count += 2
        at += 1
    return count


@kernel
def _undo_splits(
    order: Ints, left: Ints, right: Ints, is_weak: Bools, max_depth: int, depths: Ints
) -> None:
    """Write -1 to `left` for each split that goes. `depths` is scratch."""
    depths[0] = 0
    for node in order:
        if left[node] >= 0:
            depths[left[node]] = depths[right[node]] = depths[node] + 1
    for at in range(len(order) - 1, -1, -1):
        node = order[at]
        is_lowest_split = left[node] >= 0 and left[left[node]] < 0 and left[right[node]] < 0
        if is_lowest_split and (is_weak[node] or 0 < max_depth <= depths[node]):
            left[node] = -1


@kernel
def _follow_down(order: Ints, left: Ints, right: Ints, new_left: Ints, survivors: Ints) -> None:
    for node in range(len(survivors)):
        survivors[node] = node
    for node in order:
        if left[node] >= 0 and new_left[node] < 0:
            survivors[left[node]] = survivors[right[node]] = survivors[node]
