"""One run as its model testifies to it, with the replay's word on what could be confirmed."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from glassboost.analysis.diff.sides import Side
from glassboost.analysis.diff.trees import TreeView
from glassboost.foundation.arrays import Doubles
from glassboost.model import versions
from glassboost.model.tree import Tree

# Two releases that do the same sums in another order or precision differ by less than this share.
ROUNDING = 3e-5


class Witness(Side):
    """Its trees give the stored `gain` and `hess`, and also `cover` and `stored_weight`."""

    @cached_property
    def notes(self) -> dict[str, Any]:
        """What the replay wrote in the manifest. Empty for a run of our own."""
        return dict(self.trace.manifest["details"].get("replay", {}))

    @cached_property
    def lacks(self) -> frozenset[str]:
        return frozenset(self.notes.get("lacks", ()))

    @property
    def method(self) -> str | None:
        return self.notes["xgboost_params"].get("tree_method") if self.notes else "hist"

    @property
    def has_true_cuts(self) -> bool:
        return self.trace.provenance("cuts") == "recorded"

    @property
    def holds_bins(self) -> bool:
        return self.trace.provenance("input") == "inferred"

    @property
    def drops_trees(self) -> bool:
        return bool(self.notes.get("drops_trees"))

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(self.notes.get("writer_version") or versions.WRITTEN)

    @cached_property
    def thresholds(self) -> dict[int, dict[float, float]]:
        """For each feature, the thresholds that the trainer is known to have had.

        They are keyed by the share of the rows below them, since two that no value separates are
        the same.
        """
        if self.has_true_cuts:
            table = self.trace.table("cuts")
            pairs = zip(table["feature"].to_pylist(), table["cut"].to_pylist(), strict=True)
        else:
            trees = self.trace.model.trees
            is_split = np.concatenate([tree.left >= 0 for tree in trees])
            features = np.concatenate([tree.feature for tree in trees])[is_split]
            values = np.concatenate([tree.threshold for tree in trees])[is_split]
            pairs = zip(features.tolist(), values.tolist(), strict=True)
        found: dict[int, dict[float, float]] = defaultdict(dict)
        is_categorical = self.schema.is_categorical
        for feature, threshold in sorted(set(pairs)):
            if not is_categorical[feature]:
                found[feature][self.share_below(feature, threshold)] = threshold
        return found

    def share_below(self, feature: int, threshold: float) -> float:
        """Return the share of a column's present values that go left at one of this run's cuts."""
        cuts = self.trace.cuts
        first, stop = cuts.offsets[feature : feature + 2]
        count = cuts.values[first:stop].searchsorted(np.float32(threshold), "right")
        return round(float(self._shares[first + count - 1]), 10) if count else 0.0

    @cached_property
    def _shares(self) -> Doubles:
        return self.trace.table("cuts")["share_below"].to_numpy()

    def dropped(self, iteration: int) -> list[int] | None:
        """Return the trees that dart left out of a round, if that is known."""
        if not self.drops_trees:
            return []
        is_known = self.notes["drops"] is not None and self.is_confirmed(iteration)
        return self.notes["drops"][iteration] if is_known else None

    def is_confirmed(self, iteration: int) -> bool:
        """Whether the round's trees were fitted to the trace's gradients, on every row."""
        if not self.notes:
            return bool(self.params(iteration)["subsample"] == 1)
        return any(start <= iteration < stop for start, stop in self.notes["confirmed_rounds"])

    def summary(self, iteration: int, quantity: str) -> dict[str, Any]:
        rows = self.in_round("summaries", iteration).to_pylist()
        own = [row for row in rows if row["quantity"] == quantity]
        return {name: np.array([row[name] for row in own]) for name in own[0]} if own else {}

    def margin_noise(self, iteration: int) -> float:
        """Return how far rounding to float32 may have moved a margin, and so a residual."""
        margins = self.summary(iteration, "prediction")
        return float(np.abs([margins["min"], margins["max"]]).max()) * 2**-23

    def model_trees(self, iteration: int) -> list[Tree]:
        model = self.trace.model
        return [model.trees[index] for index in model.tree_range(iteration, iteration + 1)]

    def trees(self, iteration: int) -> list[TreeView]:
        views = zip(super().trees(iteration), self.model_trees(iteration), strict=True)
        return [self._as_stored(view, tree) for view, tree in views]

    def _as_stored(self, view: TreeView, tree: Tree) -> TreeView:
        @cache
        def column(name: str) -> Sequence[Any]:
            if name == "gain" and "gain" not in self.lacks:
                return np.where(tree.left < 0, view.column(name), tree.gain).tolist()
            if name == "row_digest" and self.holds_bins:  # Without one, a node's sums tell.
                return [0] * tree.n_nodes
            if name == "cover" or (name == "hess" and tree.n_outputs == 1):
                own = [np.sum(hess) for hess in view.column("hess")]
                return own if "cover" in self.lacks else tree.cover.tolist()
            return tree.base_weight.tolist() if name == "stored_weight" else view.column(name)

        return TreeView(column, view.schema, True)
