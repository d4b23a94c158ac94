"""The same round of two runs, and the kinds of evidence that both have for it."""

from functools import cached_property

from glassboost.analysis.diff.matching import TreeMatch, match_trees
from glassboost.analysis.diff.parameters import Changes
from glassboost.analysis.view import Row, RunView, Tolerance, TreeView

# If these columns of two recorded rounds are equal, so are their trees.
_TREE_COLUMNS = ["tree", "n_sampled_rows", "sample_digest", "columns_digest", "position_digest"]
_NODE_COLUMNS = ["left", "feature", "threshold", "default_left", "undrawn_digest"]


def has_replay(a: RunView, b: RunView) -> bool:
    return a.replay is not None or b.replay is not None


def tolerance_of(a: RunView, b: RunView, quantity: str, iteration: int = 0) -> Tolerance:
    return a.tolerance(quantity, iteration).widest(b.tolerance(quantity, iteration))


class RoundPair:
    """One round of run A and the same round of run B.

    is_recorded : both traces have the round. If not, one has it only in the model that it resumed.
    is_exact : glassboost trained the round in both runs, so their digests can be compared
    has_stored_stats : a run is a replay, and the models' node statistics can be compared
    """

    def __init__(self, a: RunView, b: RunView, iteration: int) -> None:
        self.a, self.b, self.runs, self.iteration = a, b, (a, b), iteration
        self.is_recorded = iteration in a.iterations and iteration in b.iterations
        self.is_exact = self.is_recorded and not has_replay(a, b)
        self.has_stored_stats = self.is_recorded and has_replay(a, b) and not a.is_redacted

    def tolerance(self, quantity: str) -> Tolerance:
        return tolerance_of(self.a, self.b, quantity, self.iteration)

    @cached_property
    def changes(self) -> Changes:
        return Changes(self.a, self.b, self.iteration)

    @cached_property
    def trees(self) -> tuple[list[TreeView], list[TreeView]]:
        """A's trees and B's. Both lists are empty if the tables show that they are identical."""
        if self.is_exact and self._has_identical_tables():
            return [], []
        return self.a.trees(self.iteration), self.b.trees(self.iteration)

    @property
    def has_same_kind_of_leaves(self) -> bool:
        return len({tree.is_vector for trees in self.trees for tree in trees}) < 2

    @property
    def has_same_layout(self) -> bool:
        """Whether the runs grow equally many trees, with the same kind of leaves."""
        return len(self.trees[0]) == len(self.trees[1]) and self.has_same_kind_of_leaves

    @cached_property
    def matches(self) -> list[TreeMatch]:
        """Match the trees that have the same output and the same index among its trees."""
        x, y = self.trees
        in_a, in_b = _places(self.a, x), _places(self.b, y)
        indices = [(in_a[place], in_b[place]) for place in in_a if place in in_b]
        return [match_trees(x[i], y[j], (i, j), self.tolerance("gain")) for i, j in indices]

    @property
    def knows_rows(self) -> bool:
        """Whether both traces have the rows that each tree was fitted on."""
        replays = (run for run in self.runs if run.replay)
        return self.is_recorded and all(run.is_confirmed(self.iteration) for run in replays)

    def tree_rows(self, match: TreeMatch) -> tuple[Row, Row]:
        """Return the two trees' rows of the table `trees`."""
        x, y = (
            run.in_round("trees", self.iteration).slice(tree, 1).to_pylist()[0]
            for run, tree in zip(self.runs, match.indices, strict=True)
        )
        return x, y

    def sampled_other_rows(self, match: TreeMatch) -> bool:
        x, y = self.tree_rows(match)
        if x["n_sampled_rows"] != y["n_sampled_rows"]:
            return True
        # The digest of bin edges matches no other run's.
        is_comparable = not any(run.has_binned_input for run in self.runs)
        return is_comparable and x["sample_digest"] != y["sample_digest"]

    def _has_identical_tables(self) -> bool:
        leaves = "leaf_digest" if self.a.is_redacted else "leaf_value"
        for name, columns in (("trees", _TREE_COLUMNS), ("nodes", [*_NODE_COLUMNS, leaves])):
            x, y = (run.in_round(name, self.iteration).select(columns) for run in self.runs)
            if not x.equals(y):
                return False
        return True


def _places(run: RunView, trees: list[TreeView]) -> dict[tuple[int, int], int]:
    """Return each tree's index, by its output and its place among that output's trees."""
    n_outputs = 1 if trees and trees[0].is_vector else len(run.intercept or [0])
    per_output = max(len(trees) // n_outputs, 1)
    return {divmod(index, per_output): index for index in range(len(trees))}
