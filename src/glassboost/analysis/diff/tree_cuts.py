"""Stage `cuts` within a round: with `approx`, each tree has cuts of its own."""

import numpy as np

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.rounds import RoundPair
from glassboost.analysis.diff.wording import paragraph
from glassboost.analysis.text import exact
from glassboost.foundation.errors import GlassboostError, counted
from glassboost.trace.tree_cuts import cuts_of_tree

_EQUAL_BEFORE = ("input", "intercept", "gradients", "samples")


def compare_tree_cuts(rounds: RoundPair) -> Divergence | None:
    """A tree's cuts follow from its hessians and its sample, so compare those first."""
    (a, b), iteration = rounds.runs, rounds.iteration
    if not rounds.is_exact or not (a.moved_cuts or b.moved_cuts):
        return None
    # Identical rounds have no matches, but may have had other cuts to choose from.
    alike = [(tree, tree) for tree in range(len(a.in_round("trees", iteration)))]
    for x, y in [match.indices for match in rounds.matches] or alike:
        if a.moved_cuts.get((iteration, x)) != b.moved_cuts.get((iteration, y)):
            return _different_cuts(rounds, (x, y))
    return None


def _different_cuts(rounds: RoundPair, trees: tuple[int, int]) -> Divergence:
    changes = rounds.changes
    blamed = changes.among(["tree_method"]) or changes.among(["subsample", "sampling_method"])
    how = "Both runs take each tree's cuts under its hessians, and the cuts differ."
    if blamed == ("tree_method",):
        fixed, weighted = sorted(
            rounds.runs, key=lambda run: changes.value("tree_method", run) == "approx"
        )
        how = f"{weighted.name} takes this tree's cuts under its hessians. {fixed.name} does not."
    feature, detail = _first_different_cut(rounds, trees)
    return Divergence(
        "cuts",
        rounds.iteration,
        trees[0],
        feature=feature,
        cause=paragraph(how, detail, changes.explain(blamed)),
        parameters=blamed,
        verified=_EQUAL_BEFORE,
    )


def _first_different_cut(rounds: RoundPair, trees: tuple[int, int]) -> tuple[str | None, str]:
    """Return its column's name and a sentence, if both traces hold or can recompute the cuts."""
    try:
        x, y = (
            cuts_of_tree(run.trace, rounds.iteration, tree)
            for run, tree in zip(rounds.runs, trees, strict=True)
        )
    except GlassboostError:
        return None, ""
    places = np.flatnonzero(x.values != y.values)
    if not len(places):
        return None, ""
    features = x.offsets.searchsorted(places, "right") - 1
    at, name = places[0], rounds.a.schema.name(features[0])
    return name, (
        f"The cuts of {counted(len(set(features)), 'column')} differ: cut "
        f"{at - x.offsets[features[0]]} of {name} is {exact(x.values[at])} in A and "
        f"{exact(y.values[at])} in B."
    )
