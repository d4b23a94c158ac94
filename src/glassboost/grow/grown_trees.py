"""Grown nodes, put in the order of their ids and given their values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from glassboost.foundation.arrays import Doubles, Floats, Longs, Records
from glassboost.foundation.errors import GlassboostError
from glassboost.grow.nodes import Nodes
from glassboost.grow.rules import Rules
from glassboost.model.tree import Tree


@dataclass(eq=False)
class GrownTrees:
    """The kept nodes of a group of trees: tree after tree, and by id within each.

    starts : (trees + 1,), where each tree starts in the other arrays
    weights, values : (nodes, tree outputs), before and after `eta`
    """

    nodes: Nodes
    slots: Longs
    starts: Longs
    weights: Floats
    values: Floats

    @classmethod
    def of(cls, nodes: Nodes, rules: Rules, eta: np.float32) -> "GrownTrees":
        ids = nodes.ids(np.arange(nodes.size))
        kept = np.flatnonzero(ids >= 0)
        trees = nodes.table["tree"][kept]
        starts = np.zeros(nodes.n_trees + 1, np.int64)
        np.cumsum(np.bincount(trees), out=starts[1:])
        slots = np.empty_like(kept)
        slots[starts[trees] + ids[kept]] = kept

        exact = nodes.weights(slots, rules)
        with np.errstate(over="ignore"):  # `trees` refuses an infinite leaf.
            weights = exact.astype(np.float32)
            values = weights * eta
            if exact.shape[1] > 1:  # XGBoost rounds only once in the children of a vector tree.
                below_root = slots >= nodes.n_trees
                values[below_root] = exact[below_root] * eta
        return cls(nodes, slots, starts, weights, values)

    @cached_property
    def table(self) -> Records:
        return self.nodes.table[self.slots]

    @cached_property
    def splits(self) -> Records:
        return self.nodes.splits[self.slots]

    @cached_property
    def scales(self) -> Doubles:
        return self.nodes.scales[self.table["tree"]]

    @cached_property
    def sums(self) -> Doubles:
        return self.nodes.sums[self.slots] / self.scales

    def span(self, tree: int) -> slice:
        return slice(self.starts[tree], self.starts[tree + 1])

    def leaves(self, span: slice = slice(None)) -> Longs:
        """Return the leaves' places within `span`, which for one tree's span are their ids."""
        return np.flatnonzero(self.table["left_id"][span] < 0)

    def trees(self, eta: np.float32) -> list[Tree]:
        is_split = self.table["left_id"] >= 0
        if not np.isfinite(self.values[~is_split]).all():  # No model file could hold it.
            raise GlassboostError(
                "A new leaf's value is too large for float32. The margins have exploded: lower "
                "`eta`, set `max_delta_step`, or rescale the labels and weights."
            )
        splits = np.zeros_like(self.splits)
        splits[is_split] = self.splits[is_split]
        left = self.table["left_id"].astype(np.int32)
        # XGBoost's `base_weights` hold `eta` at a leaf, unless that is a scalar tree's root.
        is_scalar_root = (self.table["parent"] < 0) & (self.weights.shape[1] == 1)
        arrays: dict[str, Any] = {
            "left": left,
            "right": left + is_split,
            "feature": splits["feature"].copy(),
            "threshold": np.where(is_split, self.nodes.thresholds_of(splits), 0),
            "default_left": splits["default_left"].copy(),
            "gain": splits["gain"].copy(),
            "value": np.where(is_split[:, None], 0, self.values),
            "base_weight": np.where(
                (is_split | is_scalar_root)[:, None], self.weights, self.weights * eta
            ),
            # Added in order: NumPy's own sum has another order on another CPU.
            "cover": np.cumsum(self.sums[:, :, 1], axis=1)[:, -1].astype(np.float32),
        }
        is_categorical = is_split & self.nodes.cuts.is_categorical[splits["feature"]]
        trees = []
        for span in map(self.span, range(self.nodes.n_trees)):
            categories = {
                node: self.nodes.right_codes(self.slots[span.start + node])
                for node in np.flatnonzero(is_categorical[span]).tolist()
            }
            trees.append(Tree(**{k: v[span] for k, v in arrays.items()}, categories=categories))
        return trees
