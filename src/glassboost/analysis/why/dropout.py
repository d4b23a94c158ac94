"""What dart did to a tree."""

from collections.abc import Iterator

from glassboost.analysis.text import amount
from glassboost.analysis.view import RunView
from glassboost.foundation.errors import counted, listing


def dropout_notes(run: RunView, iteration: int, tree: int) -> Iterator[str]:
    """Say what dart did to one tree of a run that glassboost trained."""
    if not run.is_dart or run.replay:
        return
    if dropped := run.dropped_trees(iteration):
        yield f"Dart fitted it without these trees of the model: {listing(dropped, quote=str)}."
    new = [row for row in run.in_round("dropout", iteration).to_pylist() if not row["is_dropped"]]
    if tree < len(new):
        _, *later = run.trace.select("dropout", model_tree=new[tree]["model_tree"]).to_pylist()
        weights = f"{amount(new[tree]['weight'])} when it was added"
        if later:
            weights += f", and {amount(later[-1]['weight'])} after {counted(len(later), 'drop')}"
        yield f"Its leaf values are multiplied by its weight: {weights}."
