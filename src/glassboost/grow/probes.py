"""The points at which growing trees can be watched. Each does nothing unless someone wants it."""

import zlib
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from glassboost.arrays import Bools, Doubles, Ints, Longs, Records
from glassboost.data.schema import Schema
from glassboost.events import CANDIDATE, RANKED_CANDIDATE, Audience
from glassboost.grow.backend import Backend
from glassboost.grow.columns import Columns
from glassboost.grow.forest import Forest
from glassboost.grow.nodes import Candidates, Nodes
from glassboost.grow.records import candidate_records, node_records
from glassboost.grow.rules import COLUMN_SAMPLE
from glassboost.params import Params

N_BEST_CANDIDATES = 3


def follows_nodes(audience: Audience, iteration: int) -> bool:
    """Whether nodes must be evaluated tree after tree, and only once they have their ids."""
    return audience.wants("histogram", iteration) or audience.wants("split_candidates", iteration)


class Probes:
    """Emits the events of one group of trees. `trees` are their numbers within the round."""

    def __init__(
        self,
        audience: Audience,
        params: Params,
        schema: Schema,
        iteration: int,
        trees: Sequence[int],
        explain_roots: bool,
    ) -> None:
        self._audience, self._params, self._schema = audience, params, schema
        self._iteration, self._trees, self._explain_roots = iteration, trees, explain_roots
        self.follow_nodes = follows_nodes(audience, iteration)
        self._ranks = audience.wants("best_candidates", iteration)
        self._ranked: list[tuple[Longs, Records]] = []
        shares = params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode
        self._notes_draws = min(shares) < 1 and any(
            audience.wants(keyword, iteration) for keyword in ("node", "tree")
        )
        self._undrawn: dict[int, tuple[int, int]] = {}

    def want_refusals(self, nodes: Nodes, batch: Longs) -> bool:
        if self._explain_roots and batch[0] < nodes.n_trees:
            return True
        return bool(self._audience) and any(
            self._audience.wants(keyword, self._iteration, depth)
            for depth in set(nodes.table["depth"][batch].tolist())
            for keyword, depth in (
                ("best_candidates", None),
                ("tree", None),
                ("node", depth),
                ("split_candidates", depth),
            )
        )

    def tree_begins(self, tree: int, fitted: Callable[[int], Bools], columns: Columns) -> None:
        where = (self._iteration, self._trees[tree])
        self._audience.emit("sample", lambda: fitted(tree), *where)
        self._audience.emit("columns", lambda: columns.of_tree(tree).astype(np.int32), *where)

    def evaluated(
        self, nodes: Nodes, batch: Longs, candidates: Candidates, backend: Backend
    ) -> None:
        if self._notes_draws:
            for slot, verdicts in zip(batch.tolist(), candidates.splits["verdict"], strict=False):
                features = np.flatnonzero(verdicts == COLUMN_SAMPLE).astype("<i4")
                self._undrawn[slot] = len(features), zlib.crc32(features.tobytes())
        if self._ranks:
            self._ranked.append(self._best_of(nodes, batch, candidates))
        if self.follow_nodes:
            for index, node in enumerate(nodes.ids(batch).tolist()):
                self._node_evaluated(nodes, batch, index, node, candidates, backend)

    def finisher(self, forest: Forest, positions: Callable[[int], Ints]) -> Callable[[int], None]:
        """Return what emits a finished tree's events. The trees share the work behind them."""
        records = cache(lambda: self._node_records(forest))
        ranked = cache(lambda: self._ranked_by_tree(forest.nodes))
        emit = self._audience.emit

        def tree_ends(tree: int) -> None:
            where, span = (self._iteration, self._trees[tree]), forest.span(tree)
            if self._audience.wants("node", self._iteration):
                for node, depth in enumerate(forest.table["depth"][span].tolist()):
                    at = span.start + node
                    emit("node", lambda at=at: records()[at, ...], *where, node, depth)  # type: ignore[misc]
            emit("tree", lambda: records()[span], *where)
            emit("best_candidates", lambda: ranked()[tree], *where)
            emit("position", lambda: positions(tree), *where)

        return tree_ends

    def _node_records(self, forest: Forest) -> Records:
        records = node_records(forest, self._params, self._schema)
        if self._undrawn:
            draws = [self._undrawn.get(slot, (0, 0)) for slot in forest.slots.tolist()]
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
            features = np.arange(nodes.cuts.n_features)
            indices = np.full_like(features, index)
            return candidate_records(nodes, batch, candidates, indices, features, self._schema)

        where = (self._iteration, self._trees[tree], node, depth)
        self._audience.emit("histogram", histogram, *where)
        self._audience.emit("split_candidates", split_candidates, *where)

    def _best_of(self, nodes: Nodes, batch: Longs, candidates: Candidates) -> tuple[Longs, Records]:
        """Return slots and records: a node's own split first, then the others by gain."""
        gains = np.where(candidates.splits["feature"] >= 0, candidates.splits["gain"], -np.inf)
        every, chosen = np.arange(len(batch)), nodes.splits["feature"][batch]
        gains[every[chosen >= 0], chosen[chosen >= 0]] = np.inf
        best = np.empty((len(batch), N_BEST_CANDIDATES), np.int64)
        for place in range(N_BEST_CANDIDATES):
            features = gains.argmax(axis=1)
            best[:, place] = np.where(gains[every, features] > -np.inf, features, -1)
            gains[every, features] = -np.inf
        indices, places = np.nonzero(best >= 0)
        found = candidate_records(
            nodes, batch, candidates, indices, best[indices, places], self._schema
        )
        records = np.zeros(len(found), RANKED_CANDIDATE)
        records["place"] = places
        for name in CANDIDATE.names or ():
            records[name] = found[name]
        return batch[indices], records

    def _ranked_by_tree(self, nodes: Nodes) -> list[Records]:
        slots = np.concatenate([slots for slots, _ in self._ranked])
        records = np.concatenate([records for _, records in self._ranked], dtype=RANKED_CANDIDATE)
        records["node"], trees = nodes.ids(slots), nodes.table["tree"][slots]
        order = np.lexsort((records["node"], trees))
        order = order[records["node"][order] >= 0]
        return np.split(records[order], np.searchsorted(trees[order], nodes.roots[1:]))
