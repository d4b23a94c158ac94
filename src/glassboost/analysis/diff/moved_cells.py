"""Two replays of one table, in which each gave some cells the next float32 for its own model."""

from dataclasses import replace

import numpy as np

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.wording import joined
from glassboost.analysis.view import RunView
from glassboost.analysis.view.precision import Tolerance
from glassboost.replaying.sources import OWN_FORMAT

_STATISTICS = ("n_missing", "n_zero", "min", "max", "p1", "p25", "p50", "p75", "p99")
_TWO_STEPS = Tolerance(2.0**-22)


def nearly_equal_columns(found: list[Divergence], a: RunView, b: RunView) -> list[str]:
    """Return the columns that differ, if such cells can be the only difference of the inputs."""
    if a.is_redacted or a.library == b.library == OWN_FORMAT or len(found) > 1:
        return []
    if (a.n_rows, a.schema.n_columns) != (b.n_rows, b.schema.n_columns):
        return []
    x, y = (run.profiles.to_pylist() for run in (a, b))
    changed = [at for at in range(len(x)) if x[at]["digest"] != y[at]["digest"]]
    for at in changed:
        one, other = (np.array([row[at][name] for name in _STATISTICS], float) for row in (x, y))
        if a.schema.is_categorical[at] or _TWO_STEPS.differ(one, other).any():
            return []
    names = [a.schema.name(at) for at in changed]
    return names if found[0].feature in names else []


def as_doubtful(found: Divergence, names: list[str]) -> Divergence:
    """The later stages know rows by their values, so they cannot be compared instead."""
    cause = (
        f"The traces have other values of {joined(names)}, with the same range and quartiles up to "
        "rounding. The training data may well be equal: a replay moves a value to the next float32 "
        "where that keeps its row in its leaf. To compare further, train with them cast to float32."
    )
    return replace(found, cause=cause, is_guess=True)
