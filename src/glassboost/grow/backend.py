"""What the grow loop asks of a device."""

from dataclasses import dataclass
from typing import Protocol

from glassboost.arrays import Array, Bools, Doubles, Floats, Ints, Longs
from glassboost.grow.nodes import Candidates, Nodes
from glassboost.grow.rules import Rules


@dataclass(frozen=True, eq=False)
class Gradients:
    """What a group of trees is fitted to.

    pairs : (planes, rows, 2), gradients and hessians
    planes : (trees,), each tree's plane. A vector tree reads one for each output from there on.
    scales : (trees, tree outputs, 2), the powers of two that make the pairs fixed point
    fitted : (trees, rows), or None for all rows. The others are routed, but not summed.
    """

    pairs: Floats
    planes: Longs
    scales: Doubles
    fitted: Bools | None


class Backend(Protocol):
    """Holds one worker's rows, which nodes they are in, and `n_buffers` histograms.

    A histogram is int64 (tree outputs, slots + 1, 2), laid out by `Cuts.slot_offsets`. Its last
    slot holds the sum over all of the node's rows. Each `batch` is an array of node slots.
    """

    n_buffers: int

    def start(self, gradients: Gradients) -> Longs:
        """Put every row in each root. Return the roots' counts of fitted rows."""

    def partition(self, nodes: Nodes, batch: Longs, goes_left: Bools) -> Longs:
        """Move each node's rows to its children. Return the counts of fitted rows, (nodes, 2)."""

    def build_histograms(self, nodes: Nodes, batch: Longs) -> None:
        """Sum each node's fitted rows into its buffer."""

    def subtract(self, buffers: Longs, taken: Longs) -> None:
        """Take each histogram in `taken` from its counterpart in `buffers`."""

    def read_histograms(self, buffers: Longs) -> Longs: ...

    def write_histograms(self, buffers: Longs, histograms: Longs) -> None: ...

    def evaluate(
        self,
        nodes: Nodes,
        batch: Longs,
        rules: Rules,
        monotone: Longs,
        vetoes: Array | None,
        explain: bool,
    ) -> Candidates:
        """Find each feature's best split.

        vetoes : uint8 (nodes, features), the verdict on a feature that the node may not use
        explain : also find the best refused split of each feature that has no admitted one
        """

    def add_leaves(
        self, nodes: Nodes, leaves: Longs, values: Floats, outputs: Longs, margin: Floats
    ) -> None:
        """Add each leaf's `values` to its rows' margins, from its tree's place in `outputs` on."""

    def positions(self, tree: int, leaves: Longs, ids: Ints) -> Ints:
        """Return each row's leaf, given the slots and ids of one tree's leaves."""
