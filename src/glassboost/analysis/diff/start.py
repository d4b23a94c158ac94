"""Stages `intercept` and `cuts`: what a run derives from its input before the first round."""

import numpy as np

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.parameters import LOSS, Changes
from glassboost.analysis.diff.sides import Side
from glassboost.analysis.diff.wording import in_each
from glassboost.analysis.text import exact
from glassboost.foundation.errors import counted


def compare_intercepts(a: Side, b: Side) -> Divergence | None:
    x, y = a.trace.manifest["intercept"], b.trace.manifest["intercept"]
    if a.is_redacted:
        x, y = (side.trace.manifest["private"]["intercept_digest"] for side in (a, b))
    if x == y:
        return None
    changes = Changes(a, b)
    blamed = changes.among(("base_score", *LOSS))
    if all(side.params()["base_score"] for side in (a, b)):  # Then only the link is left.
        blamed = changes.among(("base_score", "objective", "num_class", "quantile_alpha"))
    values = "differs" if a.is_redacted else f"is {in_each(x, y)}"
    parts = [f"The intercept, as a margin, {values}.", changes.in_b(blamed)]
    for side in (a, b):
        if side.trace.iterations.start:
            parts.append(f"{side.name} took its intercept from the model that it resumed.")
        elif side.is_custom and not side.params()["base_score"]:
            parts.append(f"With a custom objective, {side.name} starts from a base_score of 0.5.")
        elif "base_score" in blamed and not side.params()["base_score"]:
            parts.append(f"{side.name} estimated its own from the labels.")
    return Divergence("intercept", cause=" ".join(filter(None, parts)), parameters=blamed)


def compare_cuts(a: Side, b: Side) -> Divergence | None:
    """The runs must have equally many columns."""
    known = (s.profiles["cuts_digest"].to_pylist() if s.is_redacted else s.cuts for s in (a, b))
    changed = [at for at, (x, y) in enumerate(zip(*known, strict=True)) if x != y]
    if not changed:
        return None
    at, name = changed[0], a.schema.name(changed[0])
    x, y = (np.frombuffer(side.cuts[at], np.float32) for side in (a, b))
    if len(x) != len(y):
        detail = f"{name} has {counted(len(x), 'bin')} in A and {len(y):,} in B"
    elif a.is_redacted:
        detail = f"{name} has as many bins in both, but other edges"
    else:
        cut = int((x != y).argmax())
        detail = f"cut {cut} of {name} is {exact(x[cut])} in A and {exact(y[cut])} in B"
    changes = Changes(a, b)
    blamed = changes.among(["max_bin"])
    if a.schema.categories.get(at) != b.schema.categories.get(at):
        blamed, why = (), "The column declares other categories."
    else:
        why = changes.in_b(blamed) or _cause_of_other_cuts(a, b)
    cause = f"The cuts of {counted(len(changed), 'column')} differ: {detail}. {why}"
    return Divergence("cuts", feature=name, cause=cause, parameters=blamed)


def _cause_of_other_cuts(a: Side, b: Side) -> str:
    own_cuts = "brought cuts of its own: through `cuts=`, `ref=` or its own `max_bin`."
    old, new = sorted((a, b), key=lambda side: side.trace.manifest["rules_version"])
    are_trained = all(side.trace.manifest["origin"] == "training" for side in (a, b))
    if are_trained and old.trace.manifest["rules_version"] < new.trace.manifest["rules_version"]:
        return (
            f"{old.name} was trained by glassboost 0.1, which cut a column with a heavy value "
            f"otherwise. That is the likely cause, unless a matrix {own_cuts}"
        )
    return f"A matrix {own_cuts}"
