"""Which undeclared limit or constraint could have refused a split that a model did not make.

A rule is excluded if the model's own trees break it elsewhere.
"""

import numpy as np

from glassboost.analysis.view import Node, RunView
from glassboost.model.tree import Tree


def may_be_refused(run: RunView, missed: Node, own: Node) -> bool:
    """Whether any rule can explain why `run` has `own` in place of the better split `missed`."""
    trees = run.trace.model.trees
    if own.is_leaf:  # A cut nearby would also have split it, unless the node is tiny.
        return True
    if run.is_unknown("gradient") or not run.stores("cover") or _is_lightest(trees, missed):
        return True
    if not _has_direction(run, missed):
        return True
    together = {missed.feature, *(node.feature for node in missed.ancestors)}
    return own.feature != missed.feature and not any(_has_path(t, together) for t in trees)


def _is_lightest(trees: list[Tree], missed: Node) -> bool:
    least = min(tree.cover.min() for tree in trees)
    return bool(min(child.cover for child in missed.children) < least)


def _has_direction(run: RunView, missed: Node) -> bool:
    """Whether some split of the run on this feature rises or falls as `missed` does."""
    if missed.categories or missed.tree.is_vector:
        return True
    left, right = (child.weight for child in missed.children)
    nodes = run.trace.nodes
    lefts, weights = nodes["left"].to_numpy(), nodes["weight"].to_numpy()
    own = np.flatnonzero((nodes["feature"].to_numpy() == missed.feature) & (lefts >= 0))
    children = own - nodes["node"].to_numpy()[own] + lefts[own]
    return bool(((weights[children + 1] - weights[children]) * (right - left) > 0).any())


def _has_path(tree: Tree, features: set[int]) -> bool:
    """Whether one path from the root splits on all of `features`."""
    lacking = {0: features}
    for node in np.flatnonzero(tree.left >= 0).tolist():  # A parent comes before its children.
        rest = lacking.get(node, features) - {int(tree.feature[node])}
        if not rest:
            return True
        lacking[int(tree.left[node])] = lacking[int(tree.right[node])] = rest
    return False
