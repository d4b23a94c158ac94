"""Which features a node may split on: column sampling and interaction constraints."""

from collections.abc import Sequence

import numpy as np

from glassboost.foundation import portable_math
from glassboost.foundation.arrays import Array, Floats, Longs
from glassboost.foundation.hashing import hash_of, uniform_of
from glassboost.foundation.params import Params
from glassboost.grow.draws import Draw
from glassboost.grow.nodes import Nodes
from glassboost.grow.rules import ADMITTED, COLUMN_SAMPLE, CONSTRAINT


class Columns:
    """The column draws of a group of trees. Levels draw from trees, and nodes from levels."""

    def __init__(
        self,
        params: Params,
        n_features: int,
        weights: Floats | None,
        iteration: int,
        trees: Sequence[int],
    ) -> None:
        self._params, self._n_features, self._weights = params, n_features, weights
        self._iteration, self._trees = iteration, trees
        self._of_level: dict[tuple[int, int], Longs] = {}
        self._groups = [set(group) for group in params.interaction_constraints]
        fractions = (params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode)
        self._samples = min(fractions) < 1

    def of_tree(self, tree: int) -> Longs:
        every = np.arange(self._n_features)
        return self._draw(every, self._params.colsample_bytree, Draw.TREE_COLUMNS, tree, 0)

    def vetoes(self, nodes: Nodes, batch: Longs) -> Array | None:
        """Return uint8 (nodes, features): why a feature is out. None if all are always in."""
        if not self._samples and not self._groups:
            return None
        vetoes = np.full((len(batch), self._n_features), COLUMN_SAMPLE, np.uint8)
        places = nodes.table[["tree", "depth", "path"]][batch].tolist()
        for row, slot, (tree, depth, path) in zip(vetoes, batch, places, strict=True):
            level = self._level(tree, depth)
            drawn = self._draw(level, self._params.colsample_bynode, Draw.NODE_COLUMNS, tree, path)
            if self._groups and depth:
                row[drawn] = CONSTRAINT
                drawn = np.intersect1d(drawn, self._companions(nodes, slot), assume_unique=True)
            row[drawn] = ADMITTED
        return vetoes

    def _level(self, tree: int, depth: int) -> Longs:
        if (tree, depth) not in self._of_level:
            self._of_level[tree, depth] = self._draw(
                self.of_tree(tree), self._params.colsample_bylevel, Draw.LEVEL_COLUMNS, tree, depth
            )
        return self._of_level[tree, depth]

    def _companions(self, nodes: Nodes, slot: int) -> list[int]:
        """The features above a node, and every group that holds them all."""
        above = set()
        while (slot := nodes.table["parent"][slot]) >= 0:
            above.add(int(nodes.splits["feature"][slot]))
        return list(above.union(*[group for group in self._groups if above <= group]))

    def _draw(self, features: Longs, fraction: float, draw: Draw, tree: int, place: int) -> Longs:
        if fraction >= 1:
            return features
        count = max(1, int(np.float32(fraction) * np.float32(len(features))))
        key = hash_of(self._params.seed, draw, self._iteration, self._trees[tree], place)
        tickets = uniform_of(key, features)
        if self._weights is not None:
            # Efraimidis and Spirakis: the largest log(u) / weight are a weighted sample.
            weights = np.maximum(self._weights[features], np.float32(1e-6))
            tickets = portable_math.log(tickets) / weights
        return np.sort(features[np.argsort(-tickets, kind="stable")[:count]])
