"""Stage `sampling` of models that were boosted in a way that a replay does not follow."""

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.parameters import Changes
from glassboost.analysis.diff.wording import paragraph
from glassboost.analysis.view import RunView


def with_ways_of_boosting(found: list[Divergence], a: RunView, b: RunView) -> list[Divergence]:
    """Replace the divergences that such a way of boosting may have caused."""
    x, y = a.ways_of_boosting, b.ways_of_boosting
    if not (found and (x or y)) or found[0].stage == "input":
        return found
    first, is_same = found[0], {*x.values()} == {*y.values()}
    if _has_own_cause(first, a, b, is_same):
        return found
    settings = [
        f"{run.name} has {name}={run.params()[name]}, which {effect}."
        for run in (a, b)
        for name, effect in run.ways_of_boosting.items()
    ]
    cause = paragraph(
        *settings,
        "" if x and y else f"{b.name if x else a.name} does not.",
        "A replay does not follow that, so it cannot say which rows or trees were drawn.",
        f"The saved models first differ in round {first.iteration}.",
    )
    blamed = () if is_same else tuple(x | y)
    return [
        Divergence(
            "sampling",
            first.iteration,
            cause=cause,
            parameters=blamed,
            verified=("input",),
            is_guess=is_same,
        )
    ]


def _has_own_cause(first: Divergence, a: RunView, b: RunView, is_same: bool) -> bool:
    """Whether other parameters, which the models hold, explain the divergence."""
    others = {*first.parameters} - {*a.ways_of_boosting, *b.ways_of_boosting}
    if not others & {*Changes(a, b).names}:
        return False
    return is_same or all(run.is_confirmed(first.iteration) for run in (a, b) if run.replay)
