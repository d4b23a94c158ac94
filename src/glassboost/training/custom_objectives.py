"""Calls a user's objective, which is a function or an `objective.Objective`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Floats, on_host
from glassboost.foundation.collective import Collective
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import Params
from glassboost.objective import Objective, TreeObjective

# A gradient and a hessian, as the user gave them. A reduced gradient and hessian may follow.
GivenGradients = tuple[Any, ...]


def refuse_class(objective: Callable[..., Any]) -> None:
    if isinstance(objective, type) and issubclass(objective, Objective):
        raise GlassboostError(f"The objective is a class. Pass `{objective.__name__}()`.")


def call_objective(
    objective: Callable[..., Any],
    iteration: int,
    margin: Floats,
    dtrain: DMatrix,
    collective: Collective,
) -> GivenGradients:
    """A worker that has no rows does not call it, and learns from the others what it returns."""
    refuse_class(objective)
    gradients: GivenGradients = (margin, margin)
    if len(margin):
        before = (iteration,) if isinstance(objective, Objective) else ()
        gradients = _pair(objective(*before, margin, dtrain), "A custom objective")
    if not isinstance(objective, TreeObjective):
        return gradients
    reduced = objective.split_grad(iteration, *gradients) if len(margin) else None
    reduced = () if reduced is None else _pair(reduced, "`split_grad`")
    own_width = split_width(reduced, len(margin)) if reduced else 0
    width = int(collective.allreduce(np.array([own_width]), "max")[0])
    if width and not len(margin):
        reduced = (np.empty((0, width)),) * 2
    elif width != own_width:
        raise GlassboostError(
            f"In round {iteration}, `split_grad` returned {own_width} columns on one worker and "
            f"{width} on another. All workers must return the same number."
        )
    return *gradients, *reduced


def split_width(reduced: GivenGradients, n_rows: int) -> int:
    """Return the number of columns of a reduced gradient. Its shape is checked later."""
    shape = np.shape(on_host(reduced[0]))
    return max(int(np.prod(shape)) // n_rows, 1) if n_rows else shape[1]


def check_reduced_gradient(width: int, n_outputs: int, params: Params) -> None:
    is_hist = params.tree_method in ("hist", "auto") and params.booster != "gblinear"
    grows_trees = is_hist and params.process_type == "default"
    if n_outputs == 1 or params.multi_strategy != "multi_output_tree" or not grows_trees:
        raise GlassboostError(
            "A reduced gradient from `split_grad` needs new trees with vector leaves: several "
            "outputs, multi_strategy='multi_output_tree' and tree_method='hist'."
        )
    if width > n_outputs:
        raise GlassboostError(
            f"`split_grad` returned {width} columns, but the model has only {n_outputs} outputs."
        )
    if any(params.monotone_constraints):
        raise GlassboostError(
            "`monotone_constraints` do not work with a reduced gradient, because the search for "
            "splits does not see the leaves' values. Let `split_grad` return None."
        )


def _pair(result: Any, source: str) -> GivenGradients:
    try:
        grad, hess = result
    except (TypeError, ValueError):
        raise GlassboostError(
            f"{source} must return the pair (gradient, hessian), not a {type(result).__name__}."
        ) from None
    return grad, hess
