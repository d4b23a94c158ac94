"""The common metrics on the device. One copy brings back the sums of all sets and metrics.

Whatever is unusual is left to the host, which knows the errors, warnings and special values:
labels that do not suit a metric, a term that is not finite, a curve of one class, or a set that
the device has no room for.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.fixed_point import scale_for, to_fixed
from glassboost.grow.gpu.bundle import Bundle
from glassboost.grow.gpu.device import Buffer, Device
from glassboost.grow.gpu.sorting import Sorter
from glassboost.grow.gpu.source import Link, Term, tiles_in
from glassboost.metrics import Metric
from glassboost.metrics.base import ratio
from glassboost.metrics.curves import Area
from glassboost.metrics.pointwise import CellMean, ClassMean
from glassboost.objectives import Objective, Task, links
from glassboost.objectives.multiclass import Softprob

# What a set takes on the device for each label: for any metric, and for a curve.
_MEAN_BYTES, _CURVE_BYTES = 20, 48
_TALLY = np.dtype(
    [("n_terms", "i8"), ("sum", "i8"), ("positive", "f8"), ("negative", "f8"), ("top", "u4")],
    align=True,
)
_TERMS = {
    "rmse": Term.RMSE_TERM,
    "rmsle": Term.RMSLE_TERM,
    "mae": Term.MAE_TERM,
    "mape": Term.MAPE_TERM,
    "mphe": Term.MPHE_TERM,
    "logloss": Term.LOGLOSS_TERM,
    "error": Term.ERROR_TERM,
    "poisson-nloglik": Term.POISSON_TERM,
    "gamma-nloglik": Term.GAMMA_TERM,
    "gamma-deviance": Term.DEVIANCE_TERM,
    "tweedie-nloglik": Term.TWEEDIE_TERM,
    "mlogloss": Term.MLOGLOSS_TERM,
    "merror": Term.MERROR_TERM,
}
_LINKS = {links.Identity: Link.NO_LINK, links.Logit: Link.LOGIT_LINK, links.Log: Link.LOG_LINK}


class Scorer:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._tallies: Bundle | None = None

    def scores(
        self, objective: Objective, metrics: Sequence[Metric], sets: Sequence[tuple[Buffer, Task]]
    ) -> list[dict[str, float]]:
        """See `Processor.scores`."""
        scores: list[dict[str, float]] = [{} for _ in sets]
        link, n_tallies = _link_of(objective), len(sets) * len(metrics)
        if link is None or not n_tallies:
            return scores
        if self._tallies is None or len(self._tallies.host["all"]) < n_tallies:
            self._tallies = Bundle(self._device, all=((n_tallies,), _TALLY))
        tallies = self._tallies.on_device["all"]
        self._device.launch("clear_tallies", tiles_in(n_tallies), tallies, n_tallies)
        begun: list[tuple[Metric, Task, dict[str, float]]] = []
        for (margin, task), own in zip(sets, scores, strict=True):
            for metric in metrics:
                if _has_kernel(metric, link, margin, task) and self._has_room(metric, task):
                    held = task.remember((self._device, "scored"), _HeldSet, self._device, task)
                    held.tally(metric, link, margin, task, (tallies, len(begun)))
                    begun.append((metric, task, own))
        if begun:
            self._tallies.fetch()
        for (metric, task, own), tally in zip(begun, self._tallies.host["all"], strict=False):
            if (score := _score_of(tally, metric, task)) is not None:
                own[metric.name] = score
        return scores

    def _has_room(self, metric: Metric, task: Task) -> bool:
        """Decide once, since the metric's own arrays are then among the memory in use."""
        n_bytes = task.label.size * (_CURVE_BYTES if isinstance(metric, Area) else _MEAN_BYTES)
        key = self._device, "has room", n_bytes
        return task.remember(key, lambda: n_bytes <= self._device.free_bytes() / 2)


class _HeldSet:
    """One set's labels and weights on the device, and room for the terms of a metric."""

    def __init__(self, device: Device, task: Task) -> None:
        self._device, self._n_rows = device, task.n_rows
        self._truth = (
            device.hold(task.label),
            None if task.weight is None else device.hold(task.weight),
        )
        self._terms = device.empty((task.label.size,), np.float64)

    def tally(
        self, metric: Metric, link: Link, margin: Buffer, task: Task, tally: tuple[Buffer, int]
    ) -> None:
        """tally : the tallies, and the place of the one that is to get the metric's sum"""
        launch, n_tiles = self._device.launch, tiles_in(self._terms.size)
        given = *tally, self._terms, margin, link, *margin.shape, *self._truth
        if isinstance(metric, Area):
            self._write_steps(metric, link, margin, task, tally)
        elif isinstance(metric, CellMean):
            by_cell = None
            if len(constants := metric.constants(task)):
                by_cell = task.remember((self._device, metric.family), self._device.hold, constants)
            formula = _TERMS[metric.family], metric.constant(), by_cell
            launch("cell_terms", n_tiles, *given, *formula)
        else:
            launch("class_terms", n_tiles, *given, _TERMS[metric.family])
        launch("sum_terms", n_tiles, *tally, self._terms, self._terms.size)

    def _write_steps(
        self, metric: Area, link: Link, margin: Buffer, task: Task, tally: tuple[Buffer, int]
    ) -> None:
        launch, n_rows, n_tiles = self._device.launch, self._n_rows, tiles_in(self._n_rows)
        sorter, running, by_tile, totals = self._curve_scratch
        scale = task.remember("weight scale", lambda: to_fixed(task.weight_or_ones())[1])
        launch("curve_keys", n_tiles, margin, link, n_rows, sorter.keys)
        sorter.sort()
        launch("curve_masses", n_tiles, sorter.order, n_rows, *self._truth, scale, running, by_tile)
        launch("scan_rows", 2, by_tile, n_tiles, totals)
        curve = sorter.keys, n_rows, running, by_tile, metric.is_of_precision
        launch("curve_terms", n_tiles, *tally, self._terms, *curve)

    @cached_property
    def _curve_scratch(self) -> tuple[Sorter, Buffer, Buffer, Buffer]:
        device, n_rows = self._device, self._n_rows
        return (
            Sorter(device, 1, n_rows, with_order=True),
            device.empty((n_rows, 2), np.int64),
            device.empty((2, tiles_in(n_rows)), np.int64),
            device.empty((2,), np.int64),
        )


def _link_of(objective: Objective) -> Link | None:
    """Return what does the work of `objective.metric_input`, if a kernel has it."""
    kind = type(objective)
    if kind.metric_input is Softprob.metric_input:
        return Link.SOFTMAX_LINK
    if kind.metric_input is Objective.metric_input and kind.transform is Objective.transform:
        return _LINKS.get(type(objective.link_function))
    return None


def _has_kernel(metric: Metric, link: Link, margin: Buffer, task: Task) -> bool:
    """Workers must agree on a scale in the middle of a sum, so they score on the host."""
    if task.collective.size > 1 or not task.n_rows or len(margin) != task.n_rows:
        return False
    try:
        task.total_weight  # noqa: B018  # It checks the count of the weights.
        if isinstance(metric, ClassMean):
            task.require_classes(margin.shape[1], metric.name)
            return margin.shape[1] > 1
        if link == Link.SOFTMAX_LINK or margin.shape != task.label.shape:
            return False
        if isinstance(metric, CellMean) and metric.family in _TERMS:
            metric.constant(), metric.constants(task)  # They check parameters and labels.
            return True
        if isinstance(metric, Area) and margin.shape[1] == 1 and task.meta.group_ptr is None:
            metric.require_shares(task)
            return True
    except GlassboostError:  # The host raises it again, with the name of the set.
        pass
    return False


def _score_of(tally: np.void, metric: Metric, task: Task) -> float | None:
    n_terms, fixed_sum, positive, negative, top = tally.item()
    largest = np.int64(top << 32).view(np.float64)
    if not np.isfinite(largest):
        return None
    total = fixed_sum / float(scale_for(float(largest), n_terms))
    if isinstance(metric, Area):
        return metric.scaled_area(total, positive, negative) if positive and negative else None
    mean = ratio(total, task.total_weight * task.label.shape[1])
    return metric.score_of_mean(mean) if isinstance(metric, CellMean) else mean
