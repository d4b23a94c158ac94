"""Scores of built-in and custom metrics on evaluation sets."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Floats
from glassboost.foundation.collective import Collective
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import Params
from glassboost.metrics import Metric, make_metric
from glassboost.objectives import Objective, Task
from glassboost.training.prediction import squeezed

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

    def built_in(
        self, params: Params, objective: Objective, data: DMatrix, margin: Floats, n_threads: int
    ) -> dict[str, float]:
        if params is not self._params:
            self._metrics = [make_metric(name, params) for name in metric_names(params, objective)]
            self._params = params
        if not self._metrics:
            return {}
        task = self._tasks.get(data)
        if task is None or task.meta is not data.meta:
            task = self._tasks[data] = Task(data.meta, n_threads, self._collective)
        task.use_threads(n_threads)
        predictions = objective.metric_input(margin, n_threads)
        return {metric.name: float(metric(predictions, task)) for metric in self._metrics}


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
