"""Stage `input` of two replays of one table, when a model was trained on something else."""

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.diff.wording import paragraph
from glassboost.analysis.view import RunView
from glassboost.analysis.view.mismatch import is_mismatch
from glassboost.replaying.slip import Slip


def input_slip(run: RunView) -> Slip | None:
    """Return the run's slip, unless other gradients would explain the evidence for it too."""
    slip = run.replay.slip if run.replay else None
    if slip is None or slip.kind == "float32":  # That is the replay's limit, not another input.
        return None
    return None if slip.is_guess and slip.kind == "weights" else slip


def compare_slips(a: RunView, b: RunView) -> Divergence | None:
    x, y = input_slip(a), input_slip(b)
    if (x and x.trained) == (y and y.trained):
        return None
    parts, is_guess = [], False
    for run, slip in sorted(((a, x), (b, y)), key=lambda each: each[1] is None):
        if slip:
            parts.append(slip.about(run.name))
        elif run.is_confirmed(0) or run.replay is None:
            parts += [] if is_mismatch(run) else [f"{run.name} fits the data as it was given."]
        is_unproven = slip.is_guess if slip else run.certainty("gradient").is_guess
        is_guess = is_guess or is_unproven
    return Divergence("input", cause=paragraph(*parts), is_guess=is_guess)
