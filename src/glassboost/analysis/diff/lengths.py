"""Stage `length`: one run has more rounds than the other."""

from glassboost.analysis.diff.divergence import Divergence
from glassboost.analysis.view import RunView
from glassboost.foundation.errors import counted

_ENDINGS = {
    "running": "has not finished: it is still running, or was killed",
    "interrupted": "was interrupted",
    "failed": "failed",
}


def compare_lengths(a: RunView, b: RunView) -> Divergence | None:
    short, long = sorted((a, b), key=lambda run: run.iterations.stop)
    stop = short.iterations.stop
    if stop == long.iterations.stop:
        return None
    if not short.trace.complete:
        why = describe_ending(short)
    elif (best := short.trace.attributes.get("best_iteration")) not in (None, str(stop - 1)):
        why = f"Early stopping ended {short.name}, whose best round was {best}."
    elif len(short.iterations) == len(long.iterations):
        why = f"{long.name} continued a model that had {counted(long.iterations.start, 'round')}."
    else:
        why = f"{short.name} was asked for fewer rounds, or a callback stopped it."
    cause = (
        f"{short.name} ends after {counted(stop, 'round')}, and {long.name} goes on to "
        f"{long.iterations.stop:,}. {why}"
    )
    return Divergence("length", stop, cause=cause)


def describe_ending(run: RunView) -> str:
    """Say what happened to a run that is not complete."""
    error = f" ({run.trace.error})" if run.trace.error else ""
    return f"{run.name} {_ENDINGS.get(run.trace.state, 'is incomplete')}{error}."
