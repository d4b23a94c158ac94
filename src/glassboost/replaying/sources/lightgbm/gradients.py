"""LightGBM's gradients and intercepts, where they differ from those of glassboost's objectives."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Bools, Doubles, Floats, Ints
from glassboost.foundation.params import Params
from glassboost.foundation.portable_math import log
from glassboost.foundation.threads import thread_count
from glassboost.grow.cpu.processor import CpuProcessor
from glassboost.model.ensemble import Model
from glassboost.objectives import Objective, Task, make_objective
from glassboost.objectives.base import store_pairs
from glassboost.objectives.converted import PreciseLogistic, PreciseSoftprob
from glassboost.objectives.regression import SquaredError
from glassboost.replaying.sources.lightgbm import percentiles
from glassboost.replaying.sources.lightgbm.draws import Bags, bagging_rule
from glassboost.replaying.sources.lightgbm.facts import Facts
from glassboost.replaying.sources.lightgbm.parameters import DEFAULTS
from glassboost.training.margins import find_leaves

# The objectives whose gradients are signs, and whose leaves are percentiles.
REFITTED = ("regression_l1", "quantile")
_LOG_LINK = ("poisson", "gamma", "tweedie")
_LEAST_SHARE = 1e-15
_ROUNDING = 1e-7


def objective_for(
    model: Model, params: Params, library_params: Mapping[str, Any], data: DMatrix
) -> Objective:
    facts, known = Facts.of(model), DEFAULTS | dict(library_params)
    if facts.objective in REFITTED and not facts.is_sqrt:
        return _Percentile(params, model, facts, data)
    if facts.objective in ("binary", "multiclassova", "cross_entropy"):
        return _ClassWeighted(params, model.n_outputs, bool(known["is_unbalance"]), facts.sigmoid)
    if facts.objective == "multiclass":
        return PreciseSoftprob(params, params.num_class / (params.num_class - 1))
    if facts.objective == "poisson":
        params = replace(params, max_delta_step=float(known["poisson_max_delta_step"]))
    return make_objective(params)


class _ClassWeighted(PreciseLogistic):
    """Log loss of two classes, or of each class against the rest."""

    def __init__(self, params: Params, n_outputs: int, is_unbalance: bool, sigmoid: float) -> None:
        super().__init__(params)
        self._n_outputs, self._is_unbalance, self._sigmoid = n_outputs, is_unbalance, sigmoid

    def columns(self, task: Task) -> list[tuple[Floats, Floats | None]]:
        return task.remember(self, lambda: [self._column(task, k) for k in range(self._n_outputs)])

    def _column(self, task: Task, output: int) -> tuple[Floats, Floats | None]:
        label = task.label_columns[0]
        if self._n_outputs > 1:
            label = (label == output).astype(np.float32)
        # Margins are `sigmoid` times LightGBM's. This factor keeps its covers and its `lambda_l2`.
        factors = np.array([1, self.params.scale_pos_weight]) * self._sigmoid**2
        counts = np.bincount(label > 0, minlength=2)
        if self._is_unbalance and counts.all():
            factors *= counts.max() / counts
        if (factors == 1).all():
            return label, task.weight
        return label, (factors[(label > 0).astype(int)] * task.weight_or_ones()).astype(np.float32)


class _Percentile(SquaredError):
    """Absolute or quantile error. A sign can depend on a margin's last bit, so it keeps float64."""

    refits_leaves = True

    def __init__(self, params: Params, model: Model, facts: Facts, data: DMatrix) -> None:
        super().__init__(params)
        self._model, self._data, self._values = model, data, facts.values_by_tree(model)
        self._is_absolute, self._rule = facts.objective == "regression_l1", facts.percentiles
        self._level, self._n_rounds = _level(params), 0
        offset = data.meta.base_margin
        self._offset = (
            np.zeros(data.meta.n_rows) if offset is None else offset.ravel().astype(float)
        )
        self._margin = self._offset + (model.base_score[0] if offset is None else 0)

    def _add_tree(self, position: Ints) -> None:
        before = self._margin if self._n_rounds else self._offset
        self._margin = before + self._values[self._n_rounds][position]
        self._n_rounds += 1

    def gradient(self, margin: Floats, task: Task, iteration: int, out: Floats) -> None:
        while self._n_rounds < iteration:
            self._add_tree(_leaves(self._model, self._n_rounds, self._data, task.n_threads))
        error, level = self._margin - task.label_columns[0], np.float32(self._level)
        grad = np.sign(error) if self._is_absolute else (error >= 0) - level
        store_pairs(grad, 1.0, task.weight, out[0])

    def refit_leaves(
        self, margin: Floats, task: Task, output: int, position: Ints, fitted: Bools, n_nodes: int
    ) -> Floats:
        residual = task.label_columns[0] - self._margin
        self._add_tree(position)
        rows = slice(None) if fitted.all() else np.flatnonzero(fitted)
        weight = None if task.weight is None else task.weight[rows]
        given = residual[rows], weight, position[rows], n_nodes, self._level, self._rule
        return percentiles.by_leaf(*given).astype(np.float32)


def _level(params: Params) -> float:
    return float(np.float32(params.quantile_alpha[0])) if params.quantile_alpha else 0.5


def _leaves(model: Model, tree: int, data: DMatrix, n_threads: int) -> Ints:
    return find_leaves(model, data, range(tree, tree + 1), CpuProcessor(n_threads))[:, 0]


def with_true_intercept(
    model: Model, params: Params, library_params: Mapping[str, Any], data: DMatrix
) -> Model:
    """LightGBM adds its intercept to the first trees. Find it as LightGBM does, and take it out."""
    facts, objective = Facts.of(model), make_objective(params)
    task = Task(data.meta, thread_count(params.nthread))
    objective.validate(task)
    has_intercept = model.boost_from_average and data.meta.base_margin is None
    if facts.objective in REFITTED and not facts.is_sqrt:
        return _with_percentiles(model, params, library_params, data, has_intercept)
    margin = _intercept(facts.objective, objective, task) if has_intercept else None
    if margin is None or facts.is_averaged:
        return model
    shifts, first = objective.link(model.base_score) - margin, model.trees[: model.n_outputs]
    values = [tree.value[:, 0] + shift for tree, shift in zip(first, shifts, strict=True)]
    for value, start in zip(values, margin, strict=True):
        if len(value) == 1 and abs(value[0]) < _ROUNDING * abs(start):  # It is only the intercept.
            value[0] = 0
    return _with_first_round(
        model, objective.link_function.from_margin(margin.astype(np.float32)), values
    )


def _intercept(name: str, objective: Any, task: Task) -> Doubles | None:
    """Return the margin (outputs,), or None if the trees give it as well as we can."""
    if name in ("binary", "multiclass", "multiclassova", "cross_entropy"):
        label, n_classes = task.label_columns[0], objective.params.num_class
        if n_classes:
            shares = np.bincount(label.astype(int), task.weight, n_classes) / task.total_weight
        else:
            shares = np.array([task.weighted_total(label) / task.total_weight])
        shares = np.clip(shares, _LEAST_SHARE, 1 - _LEAST_SHARE)
        return log(shares if name == "multiclass" else shares / (1 - shares))
    if name not in ("regression", "huber", *_LOG_LINK):
        return None
    mean = np.array([task.weighted_total(objective.columns(task)[0][0]) / task.total_weight])
    return log(np.maximum(mean, _LEAST_SHARE)) if name in _LOG_LINK else mean


def _with_percentiles(
    model: Model,
    params: Params,
    library_params: Mapping[str, Any],
    data: DMatrix,
    has_intercept: bool,
) -> Model:
    """Take the rule of interpolation that comes nearest to the first tree's leaves."""
    facts, task, level = Facts.of(model), Task(data.meta), _level(params)
    label, stored = task.label_columns[0], facts.values_by_tree(model)[0]
    bagging = bagging_rule(params, library_params)
    rows = Bags(bagging, data).next() if bagging else slice(None)
    leaf = _leaves(model, 0, data, thread_count(params.nthread))[rows]
    residual = label - (0.0 if data.meta.base_margin is None else data.meta.base_margin.ravel())
    weight, found = None if task.weight is None else task.weight[rows], []
    for rule in percentiles.RULES:
        start = percentiles.percentile(label, task.weight, level, rule) if has_intercept else 0.0
        own = residual[rows].astype(float) - start
        steps = percentiles.by_leaf(own, weight, leaf, len(stored), level, rule)
        found.append((np.nansum(np.abs(start + params.eta * steps - stored)), rule, start))
    _, rule, start = min(found, key=lambda each: each[0])
    model = _with_first_round(model, np.array([start], np.float32), [stored - start])
    return replace(
        model, attributes=model.attributes | facts._replace(percentiles=rule).to_attributes()
    )


def _with_first_round(model: Model, base_score: Floats, values: list[Doubles]) -> Model:
    first = [
        replace(tree, value=np.where(tree.left < 0, own, 0).astype(np.float32)[:, None])
        for tree, own in zip(model.trees, values, strict=False)
    ]
    return replace(model, base_score=base_score, trees=first + model.trees[len(first) :])
