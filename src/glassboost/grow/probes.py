"""The points at which growing trees can be watched. Each does nothing unless someone wants it."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from glassboost.data.schema import Schema
from glassboost.events import CANDIDATE, Dispatcher
from glassboost.foundation.arrays import Bools, Doubles, Longs, Records
from glassboost.foundation.params import Params
from glassboost.grow.backend import Backend
from glassboost.grow.grown_trees import GrownTrees
from glassboost.grow.loop import EVERY_DEPTH, Attention, Growth
from glassboost.grow.nodes import LEFT
from glassboost.grow.records import candidate_records, node_records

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
        schema: Schema,
        iteration: int,
        trees: Sequence[int],
        growth: Growth,
        backend: Backend,
    ) -> None:
        self._dispatcher, self._params, self._schema = dispatcher, params, schema
        self._iteration, self._trees = iteration, trees
        self._growth, self._backend = growth, backend

    def tree_begins(self, tree: int, fitted: Callable[[int], Bools]) -> None:
        where = (self._iteration, self._trees[tree])
        self._dispatcher.emit("sample", lambda: fitted(tree), *where)
        self._dispatcher.emit("columns", lambda: self._growth.columns.of_tree(tree), *where)

    def batch_evaluated(self) -> None:
        if not any(self._dispatcher.wants(keyword, self._iteration) for keyword in _OF_EVALUATION):
            return
        slots = self._growth.batch.evaluated
        for index, node in enumerate(self._growth.nodes.ids(slots).tolist()):
            self._node_evaluated(index, slots[index : index + 1], node)

    def finisher(self, grown: GrownTrees) -> Callable[[int], None]:
        """Return what emits a finished tree's events. The trees share the work behind them."""
        records = cache(lambda: self._node_records(grown))
        ranked = cache(lambda: self._growth.shortlist.by_tree(grown, self._schema))
        emit = self._dispatcher.emit

        def record(at: int) -> Records:
            return records()[at, ...]

        def tree_ends(tree: int) -> None:
            where, span = (self._iteration, self._trees[tree]), grown.span(tree)
            if self._dispatcher.wants("node", self._iteration):
                for node, depth in enumerate(grown.table["depth"][span].tolist()):
                    emit("node", partial(record, span.start + node), *where, node, depth)
            emit("tree", lambda: records()[span], *where)
            emit("best_candidates", lambda: ranked()[tree], *where)
            emit("position", lambda: self._backend.positions(grown, tree), *where)

        return tree_ends

    def _node_records(self, grown: GrownTrees) -> Records:
        records = node_records(grown, self._params, self._schema)
        if (shortlist := self._growth.shortlist).notes_draws:
            records["n_undrawn"], records["undrawn_digest"] = shortlist.undrawn[grown.slots].T
        return records

    def _node_evaluated(self, index: int, slot: Longs, node: int) -> None:
        nodes, candidates = self._growth.nodes, self._growth.batch.candidates
        tree, depth = nodes.table[["tree", "depth"]][slot[0]].tolist()

        def histogram() -> Doubles:
            slots = self._backend.read_histograms(slot)[0, :, :-1].transpose(1, 0, 2)
            return np.delete(slots, nodes.cuts.slot_offsets[1:] - 1, axis=0) / nodes.scales[tree]

        def split_candidates() -> Records:
            splits, left_sums = candidates.splits[index], candidates.sums[index, :, LEFT]
            records = candidate_records(
                CANDIDATE, nodes, slot.repeat(len(splits)), splits, left_sums,
                partial(candidates.right_codes, index), self._schema,
            )  # fmt: skip
            records["feature"] = np.arange(len(splits))
            return records

        where = (self._iteration, self._trees[tree], node, depth)
        self._dispatcher.emit("histogram", histogram, *where)
        self._dispatcher.emit("split_candidates", split_candidates, *where)
