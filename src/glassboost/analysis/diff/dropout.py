"""Dart's part of a round: which trees it drops, and the weights that it gives."""

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.parameters import DROPOUT
from glassboost.analysis.diff.rounds import RoundPair
from glassboost.analysis.diff.wording import in_each, joined, paragraph


def compare_drops(rounds: RoundPair) -> Divergence | None:
    """Trees are dropped before the gradients are taken, so this comes first in a round."""
    if not rounds.is_exact:
        return None
    x, y = (run.dropped_trees(rounds.iteration) for run in rounds.runs)
    if x == y:
        return None
    blamed = rounds.changes.among([*DROPOUT, "seed"])
    cause = paragraph(
        f"Dart drops other trees before it takes the gradients: {_listed(x)} in A, "
        f"and {_listed(y)} in B.",
        rounds.changes.explain(blamed),
    )
    verified = ("input", "intercept", "cuts", "earlier trees")
    return Divergence(
        "sampling", rounds.iteration, cause=cause, parameters=blamed, verified=verified
    )


def compare_new_weights(rounds: RoundPair) -> Divergence | None:
    """The rounds have the same drops and the same new trees."""
    if not (rounds.is_exact and rounds.a.dropped_trees(rounds.iteration)):
        return None
    x, y = (run.in_round("dropout", rounds.iteration).to_pylist() for run in rounds.runs)
    for one, other in zip(reversed(x), reversed(y), strict=False):
        if one["weight"] != other["weight"]:
            blamed = rounds.changes.among(["normalize_type", "eta"])
            cause = paragraph(
                "The round's drops and trees are equal, but dart's new weight of tree "
                f"{one['model_tree']} is {in_each(one['weight'], other['weight'])}.",
                rounds.changes.explain(blamed),
            )
            return Divergence("leaf", rounds.iteration, cause=cause, parameters=blamed)
    return None


def _listed(trees: tuple[int, ...] | None) -> str:
    return joined(list(map(str, trees))) if trees else "none"
