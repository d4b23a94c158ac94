"""Pruning a finished tree by the statistics that it stores."""

from dataclasses import replace

import numpy as np

from glassboost.model.tree import Tree


def prune(tree: Tree, gamma: float, max_depth: int, eta: float) -> Tree:
    """From the bottom up, undo each split of two leaves that gains less than `gamma`.

    A split whose children lie below `max_depth` goes too, unless that is 0. The new leaf's value is
    `eta` times its `base_weight`. As in XGBoost, the other nodes keep their ids.
    """
    is_weak = (tree.gain < np.float32(gamma)).tolist()
    left, right = tree.left.tolist(), tree.right.tolist()
    from_the_top, undone = [(0, 0)], []
    for node, depth in from_the_top:
        if left[node] >= 0:
            from_the_top += (left[node], depth + 1), (right[node], depth + 1)
    for node, depth in reversed(from_the_top):
        is_lowest_split = left[node] >= 0 and left[left[node]] < 0 and left[right[node]] < 0
        if is_lowest_split and (is_weak[node] or 0 < max_depth <= depth):
            left[node] = -1
            undone.append(node)
    if not undone:
        return tree

    removed = np.concatenate([tree.left[undone], tree.right[undone]])
    value, is_split = tree.value.copy(), np.array(left) >= 0
    value[undone] = np.float32(eta) * tree.base_weight[undone]
    value[removed] = 0
    return replace(
        tree,
        left=np.array(left, np.int32),
        right=np.where(is_split, tree.right, np.int32(-1)),
        feature=tree.feature * is_split,
        threshold=np.where(is_split, tree.threshold, np.float32(0)),
        default_left=tree.default_left & is_split,
        gain=np.where(is_split, tree.gain, np.float32(0)),
        value=value,
        categories={node: codes for node, codes in tree.categories.items() if is_split[node]},
        pruned=tuple(sorted([*tree.pruned, *removed.tolist()])),
    )
