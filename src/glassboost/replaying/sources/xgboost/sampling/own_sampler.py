"""The samples that glassboost's trainer draws, each from a hash of what it is for."""

import copy
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from glassboost.foundation.arrays import Bools, Doubles, Floats, Hashes, Ints, Longs
from glassboost.foundation.hashing import combine, to_uniform
from glassboost.foundation.kernel import kernel
from glassboost.grow.columns import draw_share
from glassboost.grow.draws import Draw, draw_key
from glassboost.model.tree import Tree
from glassboost.replaying.sources.xgboost.sampling.rule import RowTickets, Rule, Start, TreeDraw

_ROWS, _TREE, _LEVEL, _NODE = map(
    int, (Draw.ROWS, Draw.TREE_COLUMNS, Draw.LEVEL_COLUMNS, Draw.NODE_COLUMNS)
)

# The seed, the round, and the tree's number within it.
Place = tuple[int, int, int]


class OwnSampler:
    """It is used like `XGBoostSampler`."""

    def __init__(self, rule: Rule, shape: tuple[int, int], weights: Floats) -> None:
        self._rule, (self._n_rows, self._n_features), self._weights = rule, shape, weights
        self._seeds = {start.iteration: start.seed for start in rule.starts}
        self._scratch = np.empty((2, self._n_features), np.int64)
        self._iteration, self._seed = -1, 0

    def copy(self) -> "OwnSampler":
        return copy.copy(self)

    def begin_round(self, start: Start | None = None) -> None:
        self._iteration += 1
        self._seed = start.seed if start else self._seeds.get(self._iteration, self._seed)

    def draws(self, trees: Sequence[Tree]) -> Iterator[TreeDraw]:
        for at, tree in enumerate(trees):
            place, tickets = (self._seed, self._iteration, at), None
            if self._rule.subsample < 1:
                tickets = RowTickets(place, partial(_tickets, place, self._n_rows))
            if self._rule.samples_columns:
                yield TreeDraw(tickets, *self._columns(tree, place))
            else:
                yield TreeDraw(tickets, None, None, True)

    def _columns(self, tree: Tree, place: Place) -> tuple[Bools, Bools | None, bool]:
        by_tree, by_level, by_node = self._rule.shares
        of_tree, splits = np.ones(self._n_features, bool), np.flatnonzero(tree.left >= 0)
        _draw_for_tree(place, by_tree, self._weights, self._scratch, of_tree)
        if min(by_level, by_node) == 1:
            return of_tree, None, bool(of_tree[tree.feature[splits]].all())
        of_nodes, walk = np.tile(of_tree, (tree.n_nodes, 1)), np.zeros((2, tree.n_nodes), np.uint64)
        shares = by_level, by_node
        _draw_for_nodes(place, shares, self._weights, self._scratch, tree.left, walk, of_nodes)
        return of_tree, of_nodes, bool(of_nodes[splits, tree.feature[splits]].all())


def _tickets(place: Place, n_rows: int) -> Doubles:
    tickets = np.empty(n_rows)
    _fill_tickets(place, tickets)
    return tickets


@kernel
def _fill_tickets(place: Place, out: Doubles) -> None:
    key = draw_key(place[0], _ROWS, place[1], place[2])
    for row in range(len(out)):
        out[row] = to_uniform(combine(key, row))


@kernel
def _draw_for_tree(place: Place, share: float, weights: Floats, scratch: Longs, out: Bools) -> None:
    key = draw_key(place[0], _TREE, place[1], place[2])
    draw_share(out, share, key, np.uint64(0), weights, scratch)


@kernel
def _draw_for_nodes(
    place: Place,
    shares: tuple[float, float],
    weights: Floats,
    scratch: Longs,
    left: Ints,
    walk: Hashes,
    out: Bools,
) -> None:
    """walk : (2, nodes), zeros, which become each node's depth and its path
    out : (nodes, features), the tree's sample, which is thinned
    """
    depths, paths = walk[0], walk[1]
    level_key = draw_key(place[0], _LEVEL, place[1], place[2])
    node_key = draw_key(place[0], _NODE, place[1], place[2])
    for node in range(len(left)):
        draw_share(out[node], shares[0], level_key, depths[node], weights, scratch)
        draw_share(out[node], shares[1], node_key, paths[node], weights, scratch)
        for side in range(2 if left[node] >= 0 else 0):
            depths[left[node] + side] = depths[node] + np.uint64(1)
            paths[left[node] + side] = combine(paths[node], side)
