"""The points at which growing trees can be watched. Each does nothing unless someone wants it."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from glassboost.events import Dispatcher
from glassboost.foundation.arrays import Bools, Doubles, Longs
from glassboost.foundation.packed_records import PackedSketch
from glassboost.foundation.params import Params
from glassboost.grow.backend import Backend
from glassboost.grow.loop import EVERY_DEPTH, Attention, Growth
from glassboost.grow.records import RecordPacker

_OF_EVALUATION = ("histogram", "split_candidates")


def attention_of(dispatcher: Dispatcher, iteration: int, samples_columns: bool) -> Attention:
    """Return what the listeners need of the driver in one round."""
    wants = partial(dispatcher.wants, iteration=iteration)
    ranks, wants_candidates = wants("best_candidates"), wants("split_candidates")
    wants_nodes = wants("tree") or wants("node")
    return Attention(
        EVERY_DEPTH if ranks or wants_nodes or wants_candidates else 0,
        ranks,
        notes_draws=wants_nodes and samples_columns,
        inspects=wants_candidates or wants("histogram"),
    )


class Probes:
    """Emits the events of one group of trees. `trees` are their numbers within the round."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        params: Params,
        packer: RecordPacker,
        iteration: int,
        trees: Sequence[int],
        growth: Growth,
        backend: Backend,
    ) -> None:
        self._dispatcher, self._params, self._packer = dispatcher, params, packer
        self._iteration, self._trees = iteration, trees
        self._growth, self._backend = growth, backend

    def tree_begins(self, tree: int, fitted: Callable[[int], Bools]) -> None:
        where = (self._iteration, self._trees[tree])
        self._dispatcher.emit("sample", lambda: fitted(tree), *where)
        self._dispatcher.emit("columns", lambda: self._growth.columns.of_tree(tree), *where)

    def cuts_taken(self, tree: int, sketch: PackedSketch) -> None:
        self._dispatcher.emit("quantile_sketch", lambda: sketch, self._iteration, self._trees[tree])

    def batch_evaluated(self) -> None:
        if not any(self._dispatcher.wants(keyword, self._iteration) for keyword in _OF_EVALUATION):
            return
        slots = self._growth.batch.evaluated
        for index, node in enumerate(self._growth.nodes.ids(slots).tolist()):
            self._node_evaluated(index, slots[index : index + 1], node)

    def tree_ends(self, tree: int) -> None:
        where, emit = (self._iteration, self._trees[tree]), self._dispatcher.emit
        packed = partial(self._packer.tree, tree, self._params)
        if self._dispatcher.wants("node", self._iteration):
            records = packed().unpacked()
            for node, depth in enumerate(records["depth"].tolist()):
                emit("node", records[node, ...].view, *where, node, depth)
        emit("tree", packed, *where)
        emit("best_candidates", partial(self._packer.best_candidates, tree), *where)
        positions = partial(self._backend.packed_positions, self._growth.grown, tree)
        emit("position", positions, *where)

    def _node_evaluated(self, index: int, slot: Longs, node: int) -> None:
        nodes = self._growth.nodes
        tree, depth = nodes.table[["tree", "depth"]][slot[0]].tolist()

        def histogram() -> Doubles:
            slots = self._backend.read_histograms(slot)[0, :, :-1].transpose(1, 0, 2)
            return np.delete(slots, nodes.cuts.slot_offsets[1:] - 1, axis=0) / nodes.scales[tree]

        where = (self._iteration, self._trees[tree], node, depth)
        self._dispatcher.emit("histogram", histogram, *where)
        candidates = partial(self._packer.split_candidates, index)
        self._dispatcher.emit("split_candidates", candidates, *where)
