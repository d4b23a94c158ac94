"""Splits that divide the training rows alike, by rules that may divide new rows differently."""

from dataclasses import dataclass, field

from glassboost.analysis.diff.cuts import describe_methods
from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.matching import NodePair, has_same_threshold
from glassboost.analysis.diff.rounds import RoundPair, has_replay
from glassboost.analysis.diff.wording import paragraph
from glassboost.analysis.view import RunView
from glassboost.foundation.errors import counted


@dataclass
class EquivalentSplits:
    """Such splits in the rounds compared so far, each with its round and tree."""

    a: RunView
    b: RunView
    found: list[tuple[int, int, NodePair]] = field(default_factory=list)

    def add(self, rounds: RoundPair) -> None:
        for match in rounds.matches:
            self.found += [(rounds.iteration, match.indices[0], p) for p in match.equivalents]

    def as_cuts(self) -> Divergence | None:
        """Thresholds that two methods or libraries place differently come from different cuts."""
        a, b = self.a, self.b
        has_one_exact = (a.tree_method == "exact") != (b.tree_method == "exact")
        moved = [each for each in self.found if _has_moved(each[2])]
        if not (moved and has_replay(a, b) and (has_one_exact or a.library != b.library)):
            return None
        cause = paragraph(
            describe_methods(a, b) if has_one_exact else "",
            f"The trees divide the training rows alike, but {counted(len(moved), 'split')} have "
            "another threshold, so the models predict differently for values in between.",
            _example(*moved[0]),
        )
        feature, verified = moved[0][2][0].feature_name, ("input", "intercept")
        return Divergence("cuts", feature=feature, cause=cause, verified=verified)

    def note(self) -> str:
        return (
            f"In {counted(len(self.found), 'node')}, another threshold, column or side for missing "
            "values parts the same training rows, so the models may differ on new rows. "
            f"{_example(*self.found[0])}"
        )


def _has_moved(pair: NodePair) -> bool:
    x, y = pair
    return x.feature == y.feature and not x.categories and not has_same_threshold(x, y)


def _example(iteration: int, tree: int, pair: NodePair) -> str:
    x, y = pair
    place = f"The first is at round {iteration}, tree {tree}, node {x.id}"
    if x.feature == y.feature and x.categories == y.categories and not _has_moved(pair):
        in_a, in_b = ("left", "right") if x.default_left else ("right", "left")
        return f"{place}: a missing {x.feature_name} goes {in_a} in A, and {in_b} in B."
    return f"{place}: A splits on {x.condition()}, and B on {y.condition()}."
