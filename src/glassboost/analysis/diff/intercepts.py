"""Stage `intercept`: the margin that training starts from."""

import math

import numpy as np

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.parameters import LOSS, Changes
from glassboost.analysis.diff.rounds import has_replay, tolerance_of
from glassboost.analysis.diff.wording import in_each, paragraph
from glassboost.analysis.view import RunView

# The parameters that decide how a given base_score is converted to a margin.
_LINK_PARAMETERS = ("objective", "num_class", "quantile_alpha", "expectile_alpha")


def compare_intercepts(a: RunView, b: RunView) -> Divergence | None:
    if not _intercepts_differ(a, b):
        return None
    changes = Changes(a, b)
    are_given = all(run.params()["base_score"] for run in (a, b))
    blamed = changes.among(("base_score", *(_LINK_PARAMETERS if are_given else LOSS)))
    why = changes.in_b(blamed)
    if not blamed and has_replay(a, b):  # A model file does not say whether base_score was set.
        blamed = ("base_score",)
    values = "differs" if a.is_redacted else f"is {in_each(a.intercept, b.intercept)}"
    origins = (_origin(run, "base_score" in blamed) for run in (a, b))
    cause = paragraph(f"The intercept, as a margin, {values}.", why, *origins)
    return Divergence("intercept", cause=cause, parameters=blamed)


def _intercepts_differ(a: RunView, b: RunView) -> bool:
    tolerance = tolerance_of(a, b, "intercept")
    if len(a.intercept or ()) != len(b.intercept or ()):
        return True
    if a.is_redacted:
        return a.trace.intercept_digest != b.trace.intercept_digest and math.isfinite(
            tolerance.absolute
        )
    x, y = np.array(a.intercept), np.array(b.intercept)
    if a.library != b.library and all(run.objective.startswith("multi:soft") for run in (a, b)):
        x, y = x - x.mean(), y - y.mean()  # Libraries centre them differently, to no effect.
    return bool(tolerance.differ(x, y).any())


def _origin(run: RunView, blames_base_score: bool) -> str:
    """Say where a run's intercept came from, unless it was simply given."""
    is_unset = not run.params()["base_score"]
    if run.iterations.start:
        return f"{run.name} took its intercept from the model that it resumed."
    if run.is_unknown("intercept"):
        return f"{run.name}'s is assumed, because its file holds none. Give `base_score`."
    if run.is_custom and is_unset:
        return f"With a custom objective, {run.name} starts from a base_score of 0.5."
    if run.replay is not None and not run.is_redacted:
        model = run.trace.model
        is_unset = model.boost_from_average and bool((model.base_score != 0.5).any())
    if blames_base_score and is_unset:
        return f"{run.name} estimated its own from the labels."
    return ""
