"""The points at which growing trees can be watched. Each does nothing unless someone wants it."""

import zlib
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from glassboost.data.schema import Schema
from glassboost.events import CANDIDATE, Dispatcher
from glassboost.foundation.arrays import Bools, Doubles, Ints, Longs, Records
from glassboost.foundation.params import Params
from glassboost.grow.backend import Backend
from glassboost.grow.columns import Columns
from glassboost.grow.grown_trees import GrownTrees
from glassboost.grow.nodes import LEFT, Candidates, Nodes
from glassboost.grow.records import candidate_records, node_records
from glassboost.grow.rules import COLUMN_SAMPLE
from glassboost.grow.shortlist import Shortlist


def follows_nodes(dispatcher: Dispatcher, iteration: int) -> bool:
    """Whether nodes must be evaluated tree after tree, and only once they have their ids."""
    return dispatcher.wants("histogram", iteration) or dispatcher.wants(
        "split_candidates", iteration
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
        explain_roots: bool,
    ) -> None:
        self._dispatcher, self._params, self._schema = dispatcher, params, schema
        self._iteration, self._trees, self._explain_roots = iteration, trees, explain_roots
        self.follow_nodes = follows_nodes(dispatcher, iteration)
        self._ranks = dispatcher.wants("best_candidates", iteration)
        self._explains_all = self._ranks or dispatcher.wants("tree", iteration)
        self._shortlist = Shortlist()
        shares = params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode
        self._notes_draws = min(shares) < 1 and any(
            dispatcher.wants(keyword, iteration) for keyword in ("node", "tree")
        )
        self._undrawn: dict[int, tuple[int, int]] = {}

    def want_refusals(self, nodes: Nodes, batch: Longs) -> bool:
        if self._explains_all or (self._explain_roots and batch[0] < nodes.n_trees):
            return True
        return bool(self._dispatcher) and any(
            self._dispatcher.wants(keyword, self._iteration, depth)
            for depth in set(nodes.table["depth"][batch].tolist())
            for keyword in ("node", "split_candidates")
        )

    def tree_begins(self, tree: int, fitted: Callable[[int], Bools], columns: Columns) -> None:
        where = (self._iteration, self._trees[tree])
        self._dispatcher.emit("sample", lambda: fitted(tree), *where)
        self._dispatcher.emit("columns", lambda: columns.of_tree(tree).astype(np.int32), *where)

    def evaluated(
        self, nodes: Nodes, batch: Longs, candidates: Candidates, backend: Backend
    ) -> None:
        if self._notes_draws:
            for slot, verdicts in zip(batch.tolist(), candidates.splits["verdict"], strict=False):
                features = np.flatnonzero(verdicts == COLUMN_SAMPLE).astype("<i4")
                self._undrawn[slot] = len(features), zlib.crc32(features.tobytes())
        if self._ranks:
            self._shortlist.note(nodes, batch, candidates)
        if self.follow_nodes:
            for index, node in enumerate(nodes.ids(batch).tolist()):
                self._node_evaluated(nodes, batch, index, node, candidates, backend)

    def finisher(
        self, grown: GrownTrees, positions: Callable[[int], Ints]
    ) -> Callable[[int], None]:
        """Return what emits a finished tree's events. The trees share the work behind them."""
        records = cache(lambda: self._node_records(grown))
        ranked = cache(lambda: self._shortlist.by_tree(grown.nodes, self._schema))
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
            emit("position", lambda: positions(tree), *where)

        return tree_ends

    def _node_records(self, grown: GrownTrees) -> Records:
        records = node_records(grown, self._params, self._schema)
        if self._undrawn:
            draws = [self._undrawn.get(slot, (0, 0)) for slot in grown.slots.tolist()]
            records["n_undrawn"], records["undrawn_digest"] = np.array(draws).T
        return records

    def _node_evaluated(
        self,
        nodes: Nodes,
        batch: Longs,
        index: int,
        node: int,
        candidates: Candidates,
        backend: Backend,
    ) -> None:
        tree, depth, buffer = nodes.table[["tree", "depth", "buffer"]][batch[index]].tolist()

        def histogram() -> Doubles:
            slots = backend.read_histograms(np.array([buffer]))[0, :, :-1].transpose(1, 0, 2)
            return np.delete(slots, nodes.cuts.slot_offsets[1:] - 1, axis=0) / nodes.scales[tree]

        def split_candidates() -> Records:
            splits, left_sums = candidates.splits[index], candidates.sums[index, :, LEFT]
            records = candidate_records(
                CANDIDATE, nodes, np.full(len(splits), batch[index]), splits, left_sums,
                partial(candidates.right_codes, index), self._schema,
            )  # fmt: skip
            records["feature"] = np.arange(len(splits))
            return records

        where = (self._iteration, self._trees[tree], node, depth)
        self._dispatcher.emit("histogram", histogram, *where)
        self._dispatcher.emit("split_candidates", split_candidates, *where)
