"""`gblinear`: each round moves the weights of one linear model."""

import hashlib
from dataclasses import replace

import numpy as np

from glassboost.data.binned import BinnedMatrix
from glassboost.foundation.arrays import Floats
from glassboost.foundation.errors import GlassboostError, counted, listing, warn
from glassboost.foundation.params import Params
from glassboost.grow.backend import Held
from glassboost.grow.builder import BuiltRound, RoundInputs
from glassboost.grow.linear.columns import columns_of
from glassboost.grow.linear.descent import Descent
from glassboost.grow.linear.steps import LEAST_HESSIAN
from glassboost.model.ensemble import Model
from glassboost.model.weights import Weights
from glassboost.objectives import Task
from glassboost.training.builders import Builders
from glassboost.training.margins import add_trees, intercept_of


class LinearBoosting:
    """builders : the training's data. Only listeners need its bins, to profile the features."""

    def __init__(self, builders: Builders) -> None:
        state, dtrain, collective = builders.state, builders.dtrain, builders.collective
        schema = state.model.schema
        if categorical := [*map(schema.name, np.flatnonzero(schema.is_categorical).tolist())]:
            raise GlassboostError(
                f"gblinear does not support categorical features, such as {listing(categorical)}. "
                "Drop them, or one-hot encode them, for example with `pandas.get_dummies`."
            )
        self._state, self._dtrain, self._builders = state, dtrain, builders
        self._intercept = intercept_of(state.model, state.objective)
        self._task = Task(dtrain.meta, state.n_threads, collective)
        columns = columns_of(dtrain, schema, state.n_threads, collective)
        self._descent = Descent(columns, dtrain.num_row(), state.model.n_outputs, collective)

    @property
    def binned(self) -> BinnedMatrix:
        own, schema, n_threads = self._builders, self._state.model.schema, self._state.n_threads
        if own.cuts is None:
            return self._dtrain.binned(own.max_bin, n_threads, own.collective, schema)
        return self._dtrain.binned_with(own.cuts, n_threads, schema)

    def prepare(self) -> None:
        self._task.use_threads(self._state.n_threads)

    def margin_to_fit(self, margin: Held) -> Held:
        return margin

    def add_round(self, inputs: RoundInputs) -> BuiltRound:
        model, margin, params = self._state.model, np.asarray(inputs.margin), inputs.params
        if self._task.meta is not self._dtrain.meta:
            self._task = Task(self._dtrain.meta, self._state.n_threads, self._task.collective)
        old = model.linear
        assert old is not None
        if old.converged_on and old.converged_on == self._digest(old, margin, params):
            model.linear = new = replace(old, n_rounds=old.n_rounds + 1)
        else:
            model.linear = new = Weights(self._fit(old, inputs), old.n_rounds + 1)
            self._refresh(new, margin)
            tolerance = np.float32(params.tolerance)
            if tolerance and np.abs(new.values - old.values).max() <= tolerance:
                model.linear = replace(new, converged_on=self._digest(new, margin, params))
        inputs.dispatcher.emit("coefficients", new.to_records, inputs.iteration)
        return BuiltRound([], [], [], [])

    def _fit(self, weights: Weights, inputs: RoundInputs) -> Floats:
        task, pairs = self._task, np.asarray(inputs.pairs)
        values = self._descent.fit(
            weights.values, pairs, inputs.params, task.total_weight, inputs.iteration, task.team
        )
        if values is None:
            raise GlassboostError(
                f"In round {inputs.iteration}, a gradient, a hessian or a weight of the linear "
                "model is not finite. If the objective is built in, training has diverged: lower "
                "`eta`, raise `lambda`, or standardise the features and the labels."
            )
        if inputs.explain_roots and self._descent.largest_hess_sum < LEAST_HESSIAN:
            warn(
                "no-signal",
                "No weight of a feature moved in the first round. A weight moves only if its "
                f"feature's squares, times the hessians, add up to {LEAST_HESSIAN:.0e} or more, "
                f"and the largest such sum is {self._descent.largest_hess_sum:.3g}. Scale the "
                "features or the rows' weights up.",
            )
        return values

    def _refresh(self, weights: Weights, margin: Floats) -> None:
        """Predict afresh. Adding the round's steps would round otherwise than a loaded model."""
        model, data = self._state.model, self._dtrain
        offsets = data.meta.base_margin
        margin[:] = self._intercept if offsets is None else offsets.reshape(margin.shape)
        if data.is_sparse:
            add_trees(model, data, margin, range(0), self._state.n_threads)
        else:
            self._descent.add_dense_margin(weights.values, margin, self._task.team)

    def _digest(self, weights: Weights, margin: Floats, params: Params) -> str:
        """Identify the problem that these weights solve, in any row order and on any workers."""
        task = self._task

        def totals() -> tuple[float, ...]:
            label = np.zeros(0) if task.meta.label is None else task.meta.label
            return task.total_weight, task.total(label), task.total(margin), task.total(abs(margin))

        sums = task.remember(("converged", weights.values.tobytes()), totals)
        rules = params.objective, params.reg_alpha, params.reg_lambda, params.tolerance
        return hashlib.sha256(repr((sums, rules)).encode()).hexdigest()[:16]


def warn_if_past_best(model: Model) -> None:
    """Trees can predict up to the best round of early stopping, but weights cannot."""
    best = model.attributes.get("best_iteration", "")
    if model.linear and best.isdecimal() and int(best) + 1 < model.n_rounds:
        warn(
            "last-weights-only",
            f"Round {best} was the best, but a linear model (gblinear) holds only its latest "
            f"weights, and predicts with those of round {model.n_rounds - 1}, as in XGBoost. To "
            f"get the best ones, train again with {counted(int(best) + 1, 'round')}.",
        )
