"""The weights that dart's trees had during a run. The trace's model has only the last ones."""

import numpy as np

from glassboost.foundation.arrays import Floats
from glassboost.foundation.errors import GlassboostError
from glassboost.model.ensemble import Model
from glassboost.trace.reader import Trace


def weights_after(trace: Trace, final: Model, n_rounds: int) -> Floats:
    """Return the weights of the trees of `final`'s first rounds, when those were all it had."""
    weights = final.tree_weights[: final.iteration_indptr[n_rounds]]
    trees, iterations, is_dropped, old_weights = (
        trace.table("dropout")[name].to_numpy()
        for name in ("model_tree", "iteration", "is_dropped", "old_weight")
    )
    if trees.min(initial=0) < 0:
        raise GlassboostError(f"The table 'dropout' of the trace in {trace.path} is damaged.")
    is_later = is_dropped & (iterations >= n_rounds) & (trees < len(weights))
    # A tree keeps its weight until it is next dropped.
    trees, next_drop = np.unique(trees[is_later], return_index=True)
    weights[trees] = old_weights[is_later][next_drop]
    return weights


def restore_weights(trace: Trace, model: Model) -> None:
    """Give `model`, which has the first rounds of the trace's, the weights that it then had."""
    if "dropout" not in trace.stored_keywords or model.n_rounds > trace.model.n_rounds:
        return
    weights = weights_after(trace, trace.model, model.n_rounds)
    if changed := np.flatnonzero(weights != model.tree_weights).tolist():
        model.reweight({index: float(weights[index]) for index in changed})


def model_after(trace: Trace, n_rounds: int) -> Model:
    """Return the trace's model as it was after so many rounds."""
    model = trace.model.select_rounds(range(n_rounds))
    restore_weights(trace, model)
    return model
