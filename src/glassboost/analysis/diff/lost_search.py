"""Stages `cuts` to `split`, if a model's splits were chosen on samples and scores that are lost.

The replay's gains are then not the trainer's, and prove nothing. The changed parameters give the
stage, as a guess.
"""

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.matching import NodePair
from glassboost.analysis.diff.parameters import COLUMN_SHARES, GRADIENTS, REGULARISERS
from glassboost.analysis.diff.rounds import RoundPair
from glassboost.analysis.diff.wording import paragraph
from glassboost.analysis.view import Node, RunView
from glassboost.replaying.sources.vocabulary import SPLIT_SCORE

# In the order of the stages.
_SUSPECTS = {
    "cuts": ("max_bin",),
    "sampling": ("subsample", *COLUMN_SHARES, "seed"),
    "split": (SPLIT_SCORE, *REGULARISERS, "max_depth", "max_leaves", "grow_policy"),
}


def has_lost_search(a: RunView, b: RunView) -> bool:
    return not (a.stores("search") and b.stores("search"))


def compare_losses(rounds: RoundPair) -> Divergence | None:
    if not (blamed := rounds.changes.among(GRADIENTS)):
        return None
    cause = f"The trees are fitted to different losses. {rounds.changes.in_b(blamed)}"
    return Divergence("gradient", rounds.iteration, cause=cause, parameters=blamed)


def compare_shapes(rounds: RoundPair) -> Divergence | None:
    changes = rounds.changes
    if not rounds.has_same_layout:
        n_a, n_b = map(len, rounds.trees)
        cause = f"A round has {n_a:,} tree(s) in A, and {n_b:,} in B."
        return Divergence("split", rounds.iteration, 0, 0, cause=cause, is_guess=True)
    match = next((match for match in rounds.matches if match.mismatches), None)
    if match is None:
        return None
    (x, y), blamed = match.mismatches[0], changes.among(["max_depth"])
    is_limit = bool(blamed) and all(map(_ends_at_max_depth, match.mismatches))
    stage = "split"
    if not is_limit:
        found = ((name, changes.among(names)) for name, names in _SUSPECTS.items())
        stage, blamed = next((each for each in found if each[1]), (stage, ()))
    why = changes.explain(blamed)
    if not is_limit and rounds.a.library != rounds.b.library:
        stage, blamed, why = (
            "cuts",
            (),
            "Each library finds its own cuts, and scores splits its own way.",
        )
    cause = paragraph(
        f"A {_choice(x)}, and B {_choice(y)}.",
        why,
        "" if is_limit else "The samples and scores that chose the split are not in the model.",
    )
    place = rounds.iteration, match.indices[0], x.id
    feature = (y if x.is_leaf else x).feature_name
    return Divergence(stage, *place, feature, cause, x.path, blamed, is_guess=not is_limit)


def _ends_at_max_depth(pair: NodePair) -> bool:
    return any(node.is_leaf and node.stop_reason == "max_depth" for node in pair)


def _choice(node: Node) -> str:
    return "does not split the node" if node.is_leaf else f"splits on {node.condition()}"
