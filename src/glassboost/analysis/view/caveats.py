"""What a reader must know about a run before trusting an answer about it."""

from glassboost.analysis.view.mismatch import mismatch_note
from glassboost.analysis.view.run import RunView
from glassboost.trace.privacy import READING_NOTE

# What to say if any of these quantities is a guess.
_GUESSES = {
    ("node",): "Node sums and gains are computed over all rows, and may differ from the trainer's.",
    ("cuts",): "The splits that lost were searched on cuts that may differ from the trainer's.",
    ("gamma", "min_child_weight", "max_depth"): "Stop reasons use inferred or default parameters.",
}
_LOST_SEARCH = (
    "The trainer chose the splits by scores of its own, on samples that the model does not hold. "
    "The gains, the other candidates and the stop reasons here are glassboost's, over all rows. "
    "They do not show why a split was chosen."
)


def caveats(run: RunView) -> list[str]:
    if cause := run.trace.why_only_predictions:
        return [f"This run is known from its predictions alone, because the model has {cause}."]
    if run.replay is not None and run.is_unknown("gradient"):
        unverified = (
            "Where the gradients are not verified, gains and hessian sums are the model's own, and "
            "the splits that lost are not known. Losses are those of the data that was given."
        )
        return [*filter(None, [mismatch_note(run)]), unverified, *_limits_of_trace(run)]
    if not run.stores("search"):
        return [_LOST_SEARCH, *_limits_of_trace(run)]
    guesses = [
        text
        for quantities, text in _GUESSES.items()
        if any(run.certainty(quantity).is_guess for quantity in quantities)
    ]
    found = [" ".join(["glassboost did not train this model.", *guesses])] if guesses else []
    return found + _limits_of_trace(run)


def _limits_of_trace(run: RunView) -> list[str]:
    found = []
    if run.has_updated_trees:
        found.append("The trace has the trees as the updaters left them, and no splits that lost.")
    if run.is_redacted:
        found.append(READING_NOTE)
    if not run.trace.complete:
        found.append(f"The run is not complete: it is {run.trace.state}.")
    return found
