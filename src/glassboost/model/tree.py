"""One decision tree, as arrays indexed by node id."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from glassboost.foundation.arrays import Bools, Floats, Ints, Longs

_BY_NODE = ("feature", "threshold", "default_left", "gain", "value", "base_weight", "cover")


@dataclass(frozen=True, eq=False)
class Tree:
    """Node 0 is the root. A row goes left when its value is below `threshold`.

    Models share trees and prediction keeps a copy, so replace a tree instead of writing to it.

    left, right : child ids, -1 at a leaf
    feature, threshold, default_left, gain : the split, zero at a leaf
    value : (nodes, tree outputs), what a leaf adds to the margin; zero at a split
    base_weight : (nodes, columns of the gradient that was searched), XGBoost's `base_weights`
    cover : the sum of hessians, over all of the tree's outputs
    categories : for each categorical split, the ascending codes that go right
    weight : what dart multiplies `value` by
    pruned : ids of the nodes that no row reaches. They are leaves, and keep the other ids in place
    """

    left: Ints
    right: Ints
    feature: Ints
    threshold: Floats
    default_left: Bools
    gain: Floats
    value: Floats
    base_weight: Floats
    cover: Floats
    categories: Mapping[int, Ints] = field(default_factory=dict)
    weight: float = 1.0
    pruned: tuple[int, ...] = ()

    @property
    def n_nodes(self) -> int:
        return len(self.left)

    @property
    def n_outputs(self) -> int:
        return self.value.shape[1]

    @property
    def weighted_value(self) -> Floats:
        return self.value if self.weight == 1 else self.value * np.float32(self.weight)

    @property
    def parent(self) -> Ints:
        """Each node's parent: -1 for the root and for pruned nodes."""
        splits = np.flatnonzero(self.left >= 0)
        parent = np.full(self.n_nodes, -1, np.int32)
        parent[self.left[splits]] = parent[self.right[splits]] = splits
        return parent

    @property
    def compact_order(self) -> Longs:
        """The ids that are not pruned, in an order in which siblings are side by side."""
        splits = np.flatnonzero(self.left >= 0)
        splits = splits[np.argsort(self.left[splits])]
        return np.append(0, np.column_stack([self.left[splits], self.right[splits]]))

    def compacted(self) -> "Tree":
        """Close the gaps that pruning left among the ids, and put siblings side by side."""
        if not self.pruned and ((self.right == self.left + 1) | (self.left < 0)).all():
            return self
        return self.with_nodes(self.compact_order)

    def with_weight(self, weight: float) -> "Tree":
        """`replace` takes several times as long, and dart reweights many trees in each round."""
        tree = object.__new__(Tree)
        vars(tree).update(vars(self), weight=weight)
        return tree

    def with_nodes(self, order: Longs) -> "Tree":
        """Return the tree renumbered in `order`, which lists every node that is not pruned."""
        new_id = np.full(self.n_nodes + 1, -1, np.int32)  # The last entry keeps a leaf's -1.
        new_id[order] = np.arange(len(order))
        return replace(
            self,
            left=new_id[self.left[order]],
            right=new_id[self.right[order]],
            categories={int(new_id[node]): codes for node, codes in self.categories.items()},
            pruned=(),
            **{name: getattr(self, name)[order] for name in _BY_NODE},
        )
