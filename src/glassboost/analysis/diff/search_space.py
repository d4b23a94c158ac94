"""The thresholds and columns that a trainer could choose from, as far as its model shows."""

import math
from collections import defaultdict
from functools import cached_property

import numpy as np

from glassboost.analysis.diff.parameters import COLUMN_SHARES, Changes
from glassboost.analysis.view import Node, RunView, numbers
from glassboost.model.tree import Tree
from glassboost.replaying.sources import OWN_FORMAT
from glassboost.replaying.sources.changes import bin_count

# A model that misses a better split at more than this share of its nodes likely samples columns.
_OFTEN_MISSED = 0.1
# That share is estimated from this many rows at the start of the `candidates` table.
_CANDIDATES_TO_READ = 3000


class SearchSpace:
    """What is known about the splits that one run was able to make."""

    def __init__(self, run: RunView) -> None:
        self.run, self.name, self.method = run, run.name, run.tree_method
        self.has_recorded_cuts = run.has_recorded_cuts and not run.moved_cuts

    @property
    def n_bins(self) -> float:
        if self.method == "exact":
            return math.inf
        max_bin: int = self.run.params()["max_bin"]
        return max_bin if self.run.replay is None else bin_count(self.run.replay, max_bin)

    @cached_property
    def thresholds(self) -> dict[int, dict[float, float]]:
        """For each numeric feature, the thresholds that the trainer is known to have had.

        Each is keyed by the share of the rows below it, so that two thresholds with no data value
        between them count as one.
        """
        if self.has_recorded_cuts:
            table = self.run.trace.table("cuts")
            features, values = numbers(table["feature"]), numbers(table["cut"])
        else:
            trees = self.run.trace.model.trees
            features = np.concatenate([tree.feature[tree.left >= 0] for tree in trees])
            values = np.concatenate([tree.threshold[tree.left >= 0] for tree in trees])
        found: dict[int, dict[float, float]] = defaultdict(dict)
        is_categorical = self.run.schema.is_categorical
        for feature, threshold in sorted(set(zip(features.tolist(), values.tolist(), strict=True))):
            if not is_categorical[feature]:
                found[feature][self.share_below(feature, threshold)] = threshold
        return found

    def share_below(self, feature: int, threshold: float) -> float:
        """Return the share of a column's present values that go left at one of this run's cuts."""
        cuts = self.run.trace.cuts
        first, stop = cuts.offsets[feature : feature + 2]
        lies_between_cuts = bool(self.run.moved_cuts)
        if self.method == "exact" and self.run.replay is None:
            lies_between_cuts = self.run.column_profile(feature)["n_distinct"] > stop - first
            if not lies_between_cuts and threshold > self.run.column_profile(feature)["min"]:
                # Each value is a cut, and the next one divides the rows as the midpoint does.
                above = cuts.values[first : stop - 1].searchsorted(threshold)
                return round(float(self._shares[first + above]), 10)
        if lies_between_cuts:
            edges = [cuts.floors[feature], *cuts.values[first:stop]]
            return round(float(np.interp(threshold, edges, [0, *self._shares[first:stop]])), 10)
        count = cuts.values[first:stop].searchsorted(np.float32(threshold), "right")
        return round(float(self._shares[first + count - 1]), 10) if count else 0.0

    @cached_property
    def _shares(self) -> list[float]:
        return list(self.run.trace.table("cuts")["share_below"].to_pylist())

    def evidence_of_threshold(
        self, other: "SearchSpace", split: Node, own_node: Node, iteration: int
    ) -> str:
        """Say how we know that this run had the threshold of `split`, or return "" if we do not.

        split : a split that the run `other` made
        own_node : this run's node with the same rows
        """
        feature = split.feature
        if split.categories:
            return "it could use any category"
        share = other.share_below(feature, split.threshold)
        if share in (0, 1):
            return "separating missing from present values needs no cut"
        if self.method == "exact":
            return "it tries every gap between values"
        if self.has_recorded_cuts:
            return "it has that cut" if share in self.thresholds[feature] else ""
        if self.may_have_moved_cuts(feature, iteration):
            splits = [node for node in own_node.tree.splits() if node.feature == feature]
            is_used = share in [self.share_below(feature, node.threshold) for node in splits]
        else:
            is_used = share in self.thresholds[feature]
        return "it uses that threshold elsewhere" if is_used else ""

    def reason_to_expect_threshold(self, other: "SearchSpace", feature: int) -> str:
        """Say why this run likely had a cut between any two values of a column, or return ""."""
        n_values = self.run.column_profile(feature)["n_distinct"]
        if self.has_recorded_cuts or n_values > self.n_bins or self.is_coarser_than(other):
            return ""
        bins = "the default max_bin" if self.run.is_unknown("max_bin") else "its max_bin"
        return f"the column's {n_values} values are within {bins}"

    def may_have_moved_cuts(self, feature: int, iteration: int) -> bool:
        """Whether a round's cuts may be its own: `approx` takes them under each tree's hessians."""
        if self.method is not None or self.run.library != OWN_FORMAT:
            return self.method == "approx"
        # A model file does not say which of the two binned methods made it. Even equal hessians
        # move some cuts, by rounding, unless they are 1.
        hessians = self.run.summary("hessian", iteration)
        is_binned = self.run.column_profile(feature)["n_distinct"] > 2
        return bool(is_binned and hessians and not hessians["min"] == hessians["max"] == 1)

    def is_coarser_than(self, other: "SearchSpace") -> bool:
        """Whether this run makes about as many splits as `other`, at far fewer thresholds."""
        own, theirs = (sum(map(len, space.thresholds.values())) for space in (self, other))
        n_own, n_theirs = (
            sum(int((tree.left >= 0).sum()) for tree in space.run.trace.model.trees)
            for space in (self, other)
        )
        # The last condition asks that each threshold is used more than 3 times on average.
        return own < 0.6 * theirs and n_own > max(0.8 * n_theirs, 3 * own)

    @cached_property
    def samples_columns(self) -> bool:
        """Whether the run samples columns.

        If `colsample_bytree` is unknown, guess from how often the model missed a better split.
        """
        run = self.run
        if min(run.params()[name] for name in COLUMN_SHARES) < 1:
            return True
        if not (run.is_unknown("colsample_bytree") and run.is_confirmed(0)):
            return False
        return self._share_of_missed_splits() > _OFTEN_MISSED

    def had_column(self, node: Node, feature: int) -> bool:
        """Whether `feature` is known to be in the column sample of `node`.

        It is if some node with the same sample splits on it.
        """
        params, peers = self.run.params(), list(node.tree.splits())
        if params["colsample_bylevel"] < 1:
            peers = [peer for peer in peers if peer.depth == node.depth]
        if params["colsample_bynode"] < 1 or self.run.is_unknown("colsample_bynode"):
            peers = [peer for peer in peers if peer.id == node.id]
        return any(peer.feature == feature for peer in peers)

    def _share_of_missed_splits(self) -> float:
        """Return the share of the splits for which the trainer had a clearly better candidate."""
        chosen_gains, missed = {}, set()
        for row in self.run.trace.candidates.slice(0, _CANDIDATES_TO_READ).to_pylist():
            node = row["iteration"], row["tree"], row["node"]
            if row["rejected_by"] or not self.run.is_confirmed(row["iteration"]):
                continue
            if row["place"] == 0:
                chosen_gains[node] = row["gain"]
            elif row["gain"] > 1.01 * chosen_gains.get(node, math.inf):
                share = self.share_below(row["feature"], row["threshold"])
                is_used = share in self.thresholds[row["feature"]]
                if is_used or row["categories"] or self.method == "exact":
                    missed.add(node)
        return len(missed) / max(len(chosen_gains), 1)


def column_samples_differ(a: RunView, b: RunView, iteration: int) -> bool | None:
    """Whether the two runs sampled different columns. None if their models do not show it."""
    if Changes(a, b).among((*COLUMN_SHARES, "seed")):
        return True
    params, first_trees = a.params(), a.trace.model.iteration_indptr
    if params["colsample_bytree"] < 1:
        n_sampled = max(1, int(params["colsample_bytree"] * a.schema.n_columns + 1e-6))
        used = [
            (_used_columns(x), _used_columns(y))
            for x, y in zip(a.trace.model.trees, b.trace.model.trees, strict=False)
        ]
        # Samples for levels and nodes depend on a tree's shape, so later ones differ anyway.
        is_only_by_tree = min(params["colsample_bylevel"], params["colsample_bynode"]) == 1
        if not is_only_by_tree:
            used = used[: first_trees[iteration + 1]]
        if any(len(x | y) > n_sampled for x, y in used):
            return True
        # If a typical tree uses all sampled columns, or all but one, different samples would have
        # been found above.
        uses_whole_sample = n_sampled <= np.median([len(x) + 1 for x, _ in used])
        if is_only_by_tree and len(used) >= 5 and uses_whole_sample:
            return False
    # If two or more earlier trees are equal in both runs, the samples are very likely equal too.
    return False if first_trees[iteration] >= 2 else None


def _used_columns(tree: Tree) -> set[int]:
    return set(tree.feature[tree.left >= 0].tolist())
