"""The nodes that the driver has a back end work on next."""

import numpy as np

from glassboost.data.cuts import Cuts
from glassboost.foundation.arrays import Array, Bools, Longs
from glassboost.foundation.structs import Struct, array
from glassboost.grow.nodes import Candidates, Nodes


class Batch(Struct):
    """`parents` are partitioned. Then the new nodes in the slots `first:stop` are evaluated.

    Children at `max_depth` are not evaluated, and lie from `stop` on.

    summed : the nodes whose histograms are summed from their rows
    siblings : for each of those, the node whose buffer holds their parent's histogram, which
        becomes its own by subtraction; or -1
    vetoes : (evaluated nodes, features), the verdict on a feature that a node may not use.
        It has no rows if all may use all.
    drawn : (trees, features), each tree's column sample. It has no rows if there is none.
    explained_depth : above this depth, find each feature's best split, admitted or refused
    explains : whether that holds for this batch
    keeps_histograms : whether every evaluated node's whole histogram may be read
    is_inspected : whether the driver stops once they are evaluated
    """

    nodes: Nodes
    candidates: Candidates
    n_parents: int
    first: int
    stop: int
    n_summed: int
    max_depth: int
    explained_depth: int
    explains: bool
    keeps_histograms: bool
    is_inspected: bool
    parents: Longs = array(np.int64)
    summed: Longs = array(np.int64)
    siblings: Longs = array(np.int64)
    vetoes: Array = array(np.uint8, 2)
    drawn: Bools = array(bool, 2)

    def __init__(self, cuts: Cuts, n_outputs: int, n_buffers: int) -> None:
        # The children take at most half of the buffers. Nodes in the queue keep the rest.
        most_parents = max(1, n_buffers // 4)
        super().__init__(
            nodes=Nodes(cuts, n_outputs),
            parents=np.empty(most_parents, np.int64),
            summed=np.empty(2 * most_parents, np.int64),
            siblings=np.empty(2 * most_parents, np.int64),
            vetoes=np.empty((0, cuts.n_features), np.uint8),
            drawn=np.empty((0, cuts.n_features), bool),
        )
        self.n_buffers = n_buffers

    @property
    def partitioned(self) -> Longs:
        return self.parents[: self.n_parents]

    @property
    def evaluated(self) -> Longs:
        return np.arange(self.first, self.stop)

    @property
    def summed_buffers(self) -> Longs:
        return self.nodes.table["buffer"][self.summed[: self.n_summed]]
