"""One decision tree, as arrays indexed by node id."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from glassboost.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Tree:
    """Node 0 is the root. A row goes left when its value is below `threshold`.

    left, right : child ids, -1 at a leaf
    feature, threshold, default_left, gain : the split, zero at a leaf
    value : (nodes, tree outputs), what a leaf adds to the margin; zero at a split
    base_weight : (nodes, tree outputs), XGBoost's `base_weights`
    cover : the sum of hessians, over all of the tree's outputs
    categories : for each categorical split, the ascending codes that go right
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

    @property
    def n_nodes(self) -> int:
        return len(self.left)
