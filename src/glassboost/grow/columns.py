"""Which features a node may split on: column sampling and interaction constraints."""

from collections.abc import Sequence

import numpy as np

from glassboost.data.blocks import offsets_of
from glassboost.foundation.arrays import Array, Bools, Doubles, Floats, Ints, Longs
from glassboost.foundation.hashing import combine, to_uniform
from glassboost.foundation.intrinsics import bits_of_double
from glassboost.foundation.kernel import inline, subroutine
from glassboost.foundation.params import Params
from glassboost.foundation.portable_math import scalar_log
from glassboost.foundation.sorting import nth_largest
from glassboost.foundation.structs import Struct, array, step
from glassboost.grow.batch import Batch
from glassboost.grow.draws import Draw, draw_key
from glassboost.grow.nodes import id_of
from glassboost.grow.rules import ADMITTED, COLUMN_SAMPLE, CONSTRAINT

_TREE, _LEVEL, _NODE = map(int, (Draw.TREE_COLUMNS, Draw.LEVEL_COLUMNS, Draw.NODE_COLUMNS))


class Columns(Struct):
    """The column draws of a group of trees. Levels draw from trees, and nodes from levels.

    first_tree : the number within the round of the group's first tree
    fractions : by `Draw`
    weights : by feature, or empty
    group_starts, group_features : the groups of features that may interact
    given, given_starts : (nodes, features) if their samples are given, and where each tree starts
    """

    batch: Batch
    seed: int
    iteration: int
    first_tree: int
    fractions: Doubles = array(np.float64)
    weights: Floats = array(np.float32)
    group_starts: Longs = array(np.int64)
    group_features: Longs = array(np.int64)
    given: Bools = array(bool, 2)
    given_starts: Longs = array(np.int64)
    tickets: Longs = array(np.int64, 2)
    of_level: Bools = array(bool)
    of_node: Bools = array(bool)
    is_above: Bools = array(bool)

    def __init__(
        self, batch: Batch, params: Params, weights: Floats | None, most_trees: int, is_given: bool
    ) -> None:
        n_features = batch.nodes.cuts.n_features
        groups = [sorted(set(group)) for group in params.interaction_constraints]
        fractions = np.ones(max(Draw) + 1)
        fractions[_TREE], fractions[_LEVEL] = params.colsample_bytree, params.colsample_bylevel
        fractions[_NODE] = params.colsample_bynode
        super().__init__(
            batch=batch,
            seed=params.seed,
            fractions=fractions,
            weights=np.maximum(np.empty(0, "f4") if weights is None else weights, np.float32(1e-6)),
            group_starts=offsets_of(np.array([len(group) for group in groups], np.int64)),
            group_features=np.array([feature for group in groups for feature in group], np.int64),
            tickets=np.empty((2, n_features), np.int64),
            **{name: np.empty(n_features, bool) for name in ("of_level", "of_node", "is_above")},
        )
        self.samples, self._samples_trees = (
            fractions.min() < 1,
            params.colsample_bytree < 1 or is_given,
        )
        self._features = np.arange(n_features, dtype=np.int32)
        self.has_vetoes = bool(self.samples or groups or is_given)
        batch.drawn = np.empty((most_trees * self._samples_trees, n_features), bool)
        batch.vetoes = np.empty((len(batch.summed) * self.has_vetoes, n_features), np.uint8)

    @staticmethod
    def settings(params: Params, weights: Floats | None) -> tuple[object, ...]:
        """Return all that the draws and constraints depend on."""
        shares = params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode
        weight_bytes = None if weights is None else weights.tobytes()
        return params.seed, shares, weight_bytes, params.interaction_constraints

    def start(self, iteration: int, trees: range) -> None:
        if self.samples:
            _draw_for_trees(self, iteration, trees.start, len(trees))

    def take(self, of_trees: Bools, of_nodes: Sequence[Bools] | None) -> None:
        """Use another trainer's samples for the next group. See `KnownDraws`."""
        self.batch.drawn[: len(of_trees)] = of_trees
        self.given = np.concatenate(of_nodes or [of_trees[:0]])
        self.given_starts = offsets_of(np.array([len(each) for each in of_nodes or ()], np.int64))

    def of_tree(self, tree: int) -> Ints:
        if self._samples_trees:
            return self._features[self.batch.drawn[tree]]
        return self._features


@inline
def n_kept(share: float, n_features: int) -> int:
    return max(1, int(np.float32(share) * np.float32(n_features)))


@subroutine
def keep_highest(chosen: Bools, share: float, scratch: Longs) -> None:
    """Keep a share of the `chosen` features: those with the highest tickets, and the first.

    scratch : (2, features). Its first row has the bits of the tickets, which are doubles.
    """
    tickets, ranked, n_chosen = scratch[0], scratch[1], 0
    for feature in range(len(chosen)):
        if chosen[feature]:
            bits = tickets[feature]
            tickets[feature] = ranked[n_chosen] = bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)
            n_chosen += 1
    n_tied = n_kept(share, n_chosen)
    lowest = nth_largest(ranked[:n_chosen], n_tied)
    for i in range(n_chosen):
        n_tied -= ranked[i] > lowest
    for feature in range(len(chosen)):
        if chosen[feature] and tickets[feature] <= lowest:
            chosen[feature] = tickets[feature] == lowest and n_tied > 0
            n_tied -= chosen[feature]


@subroutine
def draw_share(
    chosen: Bools, share: float, key: np.uint64, place: np.uint64, weights: Floats, scratch: Longs
) -> None:
    """Keep a random share of the `chosen` features. `place` is a level's depth or a node's path."""
    if share >= 1:
        return
    key = combine(0, combine(key, place))
    for feature in range(len(chosen)):
        if chosen[feature]:
            ticket = to_uniform(combine(key, feature))
            if len(weights):
                # Efraimidis and Spirakis: the largest log(u) / weight are a weighted sample.
                ticket = scalar_log(ticket) / weights[feature]
            scratch[0, feature] = bits_of_double(ticket)
    keep_highest(chosen, share, scratch)


@inline
def _thin(columns: Columns, chosen: Bools, draw: int, tree: int, place: np.uint64) -> None:
    key = draw_key(columns.seed, draw, columns.iteration, columns.first_tree + tree)
    draw_share(chosen, columns.fractions[draw], key, place, columns.weights, columns.tickets)


@step
def _draw_for_trees(columns: Columns, iteration: int, first_tree: int, n_trees: int) -> int:
    columns.iteration, columns.first_tree = iteration, first_tree
    for tree in range(min(n_trees, len(columns.batch.drawn))):
        drawn = columns.batch.drawn[tree]
        for feature in range(len(drawn)):
            drawn[feature] = True
        _thin(columns, drawn, _TREE, tree, np.uint64(0))
    return 0


@inline
def _constrain(columns: Columns, slot: int, vetoes: Array) -> None:
    """Allow only the features above a node, and those of every group that holds them all."""
    nodes, is_above, n_above = columns.batch.nodes, columns.is_above, 0
    for feature in range(len(vetoes)):
        is_above[feature] = False
    for _ in range(nodes.table[slot].depth):
        slot = nodes.table[slot].parent
        n_above += not is_above[nodes.splits[slot].feature]
        is_above[nodes.splits[slot].feature] = True
    for feature in range(len(vetoes)):
        if vetoes[feature] == ADMITTED and not is_above[feature]:
            vetoes[feature] = CONSTRAINT
    for group in range(len(columns.group_starts) - 1):
        members = columns.group_features[
            columns.group_starts[group] : columns.group_starts[group + 1]
        ]
        n_held = 0
        for feature in members:
            n_held += is_above[feature]
        for feature in members:
            if n_held == n_above and vetoes[feature] == CONSTRAINT:
                vetoes[feature] = ADMITTED


@inline
def draw_for_level(columns: Columns, tree: int, depth: int) -> None:
    """Fill `of_level`."""
    drawn, of_level = columns.batch.drawn, columns.of_level
    for feature in range(len(of_level)):
        of_level[feature] = drawn[tree, feature] if len(drawn) else True
    _thin(columns, of_level, _LEVEL, tree, np.uint64(depth))


@inline
def veto_undrawn(
    columns: Columns, offered: Bools, tree: int, path: np.uint64, vetoes: Array
) -> None:
    """Draw a node's features from those `offered`."""
    of_node = columns.of_node
    for feature in range(len(vetoes)):
        of_node[feature] = offered[feature]
    _thin(columns, of_node, _NODE, tree, path)
    for feature in range(len(vetoes)):
        vetoes[feature] = ADMITTED if of_node[feature] else COLUMN_SAMPLE


@step
def write_vetoes(columns: Columns) -> int:
    batch, level = columns.batch, (-1, -1)
    for slot in range(batch.first, batch.stop):
        node, vetoes = batch.nodes.table[slot], batch.vetoes[slot - batch.first]
        if level != (node.tree, node.depth):
            level = (node.tree, node.depth)
            draw_for_level(columns, node.tree, node.depth)
        offered = columns.of_level
        if len(columns.given):
            offered = columns.given[columns.given_starts[node.tree] + id_of(batch.nodes, slot)]
        veto_undrawn(columns, offered, node.tree, node.path, vetoes)
        if node.depth and len(columns.group_starts) > 1:
            _constrain(columns, slot, vetoes)
    return 0
