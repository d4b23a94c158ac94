"""Scores of built-in and custom metrics on evaluation sets."""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Floats
from glassboost.foundation.collective import Collective
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import Params
from glassboost.grow.backend import Held
from glassboost.metrics import Metric, make_metric
from glassboost.objectives import Objective, Task
from glassboost.training.prediction import squeezed
from glassboost.training.state import ModelState

# (predictions, DMatrix) -> (name, value), or a list of such pairs.
CustomMetric = Callable[[Floats, DMatrix], Any]
# By (evaluation set, metric), in XGBoost's order: custom metrics follow all built-in ones.
Scores = dict[tuple[str, str], float]


class Evaluator:
    """Keeps each matrix's `Task` from round to round, as metrics cache their sorting there."""

    def __init__(self, collective: Collective) -> None:
        self._collective = collective
        self._tasks: WeakKeyDictionary[DMatrix, Task] = WeakKeyDictionary()
        self._params: Params | None = None
        self._metrics: list[Metric] = []

    def on_processor(
        self, state: ModelState, sets: Sequence[tuple[DMatrix, Held]]
    ) -> list[dict[str, float]]:
        """Return, for each matrix and its margin, the scores that a device finds by itself."""
        metrics = self._metrics_of(state.params, state.objective)
        given = [(margin, self._task_of(data, state.n_threads)) for data, margin in sets]
        return state.processor_to_predict().scores(state.objective, metrics, given)

    def built_in(
        self,
        params: Params,
        objective: Objective,
        data: DMatrix,
        margin: Held,
        n_threads: int,
        known: dict[str, float] | None = None,
    ) -> dict[str, float]:
        """Return every metric's score. The host computes those that are not `known`."""
        metrics, scores = self._metrics_of(params, objective), dict(known or {})
        if others := [metric for metric in metrics if metric.name not in scores]:
            task = self._task_of(data, n_threads)
            predictions = objective.metric_input(np.asarray(margin), n_threads)
            scores |= {metric.name: float(metric(predictions, task)) for metric in others}
        return {metric.name: scores[metric.name] for metric in metrics}

    def _metrics_of(self, params: Params, objective: Objective) -> list[Metric]:
        if params is not self._params:
            self._metrics = [make_metric(name, params) for name in metric_names(params, objective)]
            self._params = params
        return self._metrics

    def _task_of(self, data: DMatrix, n_threads: int) -> Task:
        task = self._tasks.get(data)
        if task is None or task.meta is not data.meta:
            task = self._tasks[data] = Task(data.meta, n_threads, self._collective)
        task.use_threads(n_threads)
        return task


def metric_names(params: Params, objective: Objective) -> tuple[str, ...]:
    if params.eval_metric or params.disable_default_eval_metric:
        return params.eval_metric
    return (objective.default_metric,)


def custom_scores(metric: CustomMetric, predictions: Floats, data: DMatrix) -> dict[str, float]:
    returned = metric(squeezed(predictions), data)
    try:
        pairs = returned if isinstance(returned, list) else [returned]
        return {str(name): float(value) for name, value in pairs}
    except (TypeError, ValueError):
        raise GlassboostError(
            f"A custom metric must return (name, number) or a list of such, not {returned!r}."
        ) from None


def by_dataset(scores: Scores) -> dict[str, dict[str, float]]:
    nested: dict[str, dict[str, float]] = {}
    for (dataset, metric), value in scores.items():
        nested.setdefault(dataset, {})[metric] = value
    return nested


def format_scores(scores: Scores, iteration: int) -> str:
    """Write the line that XGBoost's `eval_set` returns."""
    cells = [f"{dataset}-{metric}:{value:.17f}" for (dataset, metric), value in scores.items()]
    return "\t".join([f"[{iteration}]", *cells])
