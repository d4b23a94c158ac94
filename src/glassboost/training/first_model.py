"""The model that training starts from: its outputs and intercept, and no trees."""

import numpy as np

from glassboost.data.schema import Schema
from glassboost.foundation.arrays import Floats
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.foundation.params import Params
from glassboost.model.ensemble import Model
from glassboost.model.weights import Weights
from glassboost.objectives import Objective, Task

# XGBoost's, where there is no loss to estimate one from.
_DEFAULT_BASE_SCORE = (0.5,)
# Their later margins are a log variance or gaps. From the first one's intercept they may diverge.
_UNLIKE_OUTPUTS = ("reg:normal", "reg:expectileerror")


def first_model(
    params: Params, schema: Schema, objective: Objective, task: Task, custom_objective: bool
) -> Model:
    n_outputs = objective.n_outputs(task.meta)
    given = params.base_score or (_DEFAULT_BASE_SCORE if custom_objective else None)
    if given is None:
        base_score = objective.estimate_base_score(task)
    elif len(given) in (1, n_outputs):
        base_score = np.broadcast_to(np.array(given, np.float32), n_outputs).copy()
    else:
        raise GlassboostError(
            f"`base_score` has {len(given)} values, but the model has {n_outputs} outputs."
        )
    if params.base_score and not custom_objective:
        _refuse_equal_expectiles(params, base_score)
    model = Model(
        schema,
        objective.block(),
        base_score,
        num_class=params.num_class,
        boost_from_average=params.base_score is None,
        num_parallel_tree=params.num_parallel_tree,
        formulas=params.formulas,
        is_dart=params.booster == "dart",
    )
    if params.booster == "gblinear":
        model.linear, model.num_parallel_tree = _first_weights(model, objective, task), 1
    return model


def _refuse_equal_expectiles(params: Params, base_score: Floats) -> None:
    """The gap between two levels has no hessian where it is 0, so it would never open."""
    if params.objective != "reg:expectileerror":
        return
    if ((np.diff(base_score) <= 0) & (np.diff(params.expectile_alpha) > 0)).any():
        raise GlassboostError(
            "Expectiles that start from the same `base_score` stay equal. Leave it out, or give "
            "one ascending value for each level in `expectile_alpha`."
        )


def _first_weights(model: Model, objective: Objective, task: Task) -> Weights:
    """All of a linear model's outputs start from the first intercept, plus their own biases."""
    weights = Weights.zeros(model.schema.n_columns, model.n_outputs)
    if objective.name in _UNLIKE_OUTPUTS:
        if not task.anywhere(task.meta.base_margin is not None):
            intercepts = objective.link(model.base_score)
            weights.biases[:] = intercepts - intercepts[0]
    elif len(set(objective.params.base_score or ())) > 1:
        warn(
            "unused-parameter",
            "gblinear starts every output from the first value of `base_score`, as XGBoost does, "
            "and fits a bias for each. The other values are not used.",
        )
    return weights


def tree_outputs(params: Params, model: Model) -> int:
    """Return how many outputs each new tree has."""
    return model.n_outputs if params.multi_strategy == "multi_output_tree" else 1
