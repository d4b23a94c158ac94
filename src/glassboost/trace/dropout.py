"""The weights that dart's trees had during a run. The trace's model has only the last ones."""

import numpy as np

from glassboost.foundation.errors import GlassboostError
from glassboost.model.ensemble import Model
from glassboost.trace.reader import Trace


def restore_weights(trace: Trace, model: Model) -> None:
    """Give `model`, which has the first rounds of the trace's, the weights that it then had."""
    table = trace.table("dropout")
    if not len(table) or model.n_rounds > trace.model.n_rounds:
        return
    trees, iterations, is_dropped, old_weights = (
        table[name].to_numpy() for name in ("model_tree", "iteration", "is_dropped", "old_weight")
    )
    if trees.min() < 0:
        raise GlassboostError(f"The table 'dropout' of the trace in {trace.path} is damaged.")
    is_later = is_dropped & (iterations >= model.n_rounds) & (trees < len(model.trees))
    # A tree keeps its weight until it is next dropped.
    trees, next_drop = np.unique(trees[is_later], return_index=True)
    weights = trace.model.tree_weights[: len(model.trees)]
    weights[trees] = old_weights[is_later][next_drop]
    if changed := np.flatnonzero(weights != model.tree_weights).tolist():
        model.reweight({index: float(weights[index]) for index in changed})


def model_after(trace: Trace, n_rounds: int) -> Model:
    """Return the trace's model as it was after so many rounds."""
    model = trace.model.select_rounds(range(n_rounds))
    restore_weights(trace, model)
    return model
