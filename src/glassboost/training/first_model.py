"""The model that training starts from: its outputs and intercept, and no trees."""

import numpy as np

from glassboost.data.schema import Schema
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import Params
from glassboost.model.ensemble import Model
from glassboost.model.weights import Weights, shared_intercept
from glassboost.objectives import Objective, Task

# XGBoost's, where there is no loss to estimate one from.
_DEFAULT_BASE_SCORE = (0.5,)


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
        model.linear = Weights.zeros(schema.n_columns, n_outputs)
        model.base_score, model.num_parallel_tree = shared_intercept(base_score), 1
    return model


def tree_outputs(params: Params, model: Model) -> int:
    """Return how many outputs each new tree has."""
    return model.n_outputs if params.multi_strategy == "multi_output_tree" else 1
