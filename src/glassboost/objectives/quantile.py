"""Absolute and quantile error. Their hessians are constant, so leaves are refitted as quantiles."""

from abc import abstractmethod
from typing import Any

import numpy as np

from glassboost.data.meta import Meta
from glassboost.foundation.arrays import Array, Bools, Floats, Ints, Longs
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.fixed_point import to_fixed
from glassboost.foundation.kernel import inline
from glassboost.foundation.params import Params
from glassboost.objectives.formulas import ONE, ZERO, loss_formula, pair_formula
from glassboost.objectives.ordering import from_sortable, pack, sortable, stable_order
from glassboost.objectives.pointwise import Pointwise
from glassboost.objectives.task import Task


class _Refitted(Pointwise):
    refits_leaves = True

    @abstractmethod
    def _level(self, output: int) -> float:
        """Return the quantile that `output` estimates."""

    def estimate_base_score(self, task: Task) -> Floats:
        root, everything = np.zeros(task.n_rows, np.int32), np.ones(task.n_rows, np.bool_)
        return np.concatenate(
            [
                node_quantiles(label, self._level(output), root, everything, 1, task)
                for output, (label, _) in enumerate(self.columns(task))
            ]
        )

    def refit_leaves(
        self, margin: Floats, task: Task, output: int, position: Ints, fitted: Bools, n_nodes: int
    ) -> Floats:
        residual = self.columns(task)[output][0] - margin[:, output]
        return node_quantiles(residual, self._level(output), position, fitted, n_nodes, task)


class AbsoluteError(_Refitted):
    """|margin - label|."""

    name = "reg:absoluteerror"
    default_metric = "mae"

    def _level(self, output: int) -> float:
        return 0.5

    @staticmethod
    @pair_formula
    def _write_pairs(margin: Any, label: Any, weight: Any, _: Any) -> Any:
        error = margin - label
        sign = ONE if error > 0 else -ONE if error < 0 else abs(error)  # Keeps 0 and NaN.
        return sign * weight, weight

    @staticmethod
    @loss_formula
    def _write_losses(margin: Any, label: Any, _: Any) -> Any:
        return abs(margin - label)

    def estimate_base_score(self, task: Task) -> Floats:
        # XGBoost's round trip through a weighted total can move the last bit. That bit sets the
        # sign of the gradient on rows at the median, so the trees depend on it.
        median, mass = super().estimate_base_score(task), task.total_weight
        with np.errstate(over="ignore"):
            total = (median.astype(np.float64) * mass).astype(np.float32)
        rounded = (total.astype(np.float64) * (1 / mass)).astype(np.float32)
        return np.where(np.isfinite(rounded), rounded, median)


class QuantileError(_Refitted):
    """The pinball loss, with one output for each `quantile_alpha`."""

    name = "reg:quantileerror"
    default_metric = "quantile"
    section = "quantile_loss_param"

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self._levels = quantile_levels(params, self.name)

    def n_outputs(self, meta: Meta) -> int:
        return len(self._levels)

    def _level(self, output: int) -> float:
        return float(self._levels[output])

    def transform(self, margin: Floats, n_threads: int = 1) -> Floats:
        """Sort each row's quantiles: the lowest level gets the lowest value, wherever it is."""
        if margin.shape[1] != len(self._levels):  # A custom objective may have other outputs.
            return margin.copy()
        ranks = np.argsort(np.argsort(self._levels, kind="stable"))
        return np.sort(margin, axis=1).take(ranks, axis=1)

    def columns(self, task: Task) -> list[tuple[Floats, Floats | None]]:
        task.require_one_label(self.name)
        return super().columns(task) * len(self._levels)

    def _check_labels(self, task: Task) -> None:
        task.require_one_label(self.name)
        super()._check_labels(task)

    def _constant(self, output: int) -> float:
        return self._level(output)

    @staticmethod
    @pair_formula
    def _write_pairs(margin: Any, label: Any, weight: Any, level: Any) -> Any:
        return ((ONE if margin >= label else ZERO) - level) * weight, weight

    @staticmethod
    @loss_formula
    def _write_losses(margin: Any, label: Any, level: Any) -> Any:
        return pinball(label - margin, level)


@inline
def pinball(residual: Any, level: Any) -> Any:
    return np.maximum(level * residual, (level - ONE) * residual)


def quantile_levels(params: Params, user: str) -> Floats:
    levels = np.array(params.quantile_alpha, np.float32).reshape(-1)
    if not len(levels) or not ((levels >= 0) & (levels <= 1)).all():
        raise GlassboostError(
            f"{user} needs quantile_alpha: one or more values from 0 to 1. "
            f"Got {list(params.quantile_alpha)}."
        )
    return levels


def node_quantiles(
    values: Floats, level: float, node: Ints, fitted: Bools, n_nodes: int, task: Task
) -> Floats:
    """Return the `level` quantile (n_nodes,) of each node's fitted `values`, over all workers.

    As in XGBoost, it interpolates only if the data has no weights. An empty node gets NaN.
    """
    has_weights = task.anywhere(task.weight is not None)
    if task.weight is not None:
        fitted = fitted & (task.weight > 0)
    rows = slice(None) if fitted.all() else fitted
    keys = task.gather(pack(node[rows], sortable(values[rows])))
    if has_weights:
        order = stable_order(keys.astype(np.uint32), keys >> np.uint64(32))
        keys, weight = keys[order], task.gather(task.weight_or_ones()[rows])[order]
    else:
        keys.sort()

    bounds = np.searchsorted(keys, np.arange(n_nodes + 1, dtype=np.uint64) << np.uint64(32))
    filled = np.diff(bounds) > 0
    first, count = bounds[:-1][filled], np.diff(bounds)[filled]
    quantiles = np.full(n_nodes, np.nan, np.float32)
    if has_weights:
        quantiles[filled] = _value_at(keys, first + _weighted_rank(weight, first, count, level))
    else:
        quantiles[filled] = _interpolate(keys, first, count, level)
    return quantiles


def _value_at(keys: Array, index: Longs) -> Floats:
    return from_sortable(keys[index].astype(np.uint32))


def _interpolate(keys: Array, first: Longs, count: Longs, level: float) -> Array:
    """Read each run of sorted keys at place level * (count + 1), counting from 1."""
    place = np.clip(level * (count + 1), 1, count) - 1
    below = place.astype(np.int64)
    low = _value_at(keys, first + below)
    high = _value_at(keys, first + np.minimum(below + 1, count - 1))
    return low + (place - below) * (high - low)


def _weighted_rank(weight: Floats, first: Longs, count: Longs, level: float) -> Longs:
    """Return where in each run the running weight first reaches `level` of the run's total."""
    running = np.concatenate([[0], np.cumsum(to_fixed(weight)[0])])
    # The sums are exact, but are compared in float32 so that a tenth of ten rows is one row.
    total = (running[first + count] - running[first]).astype(np.float32)
    goal = (total.astype(np.float64) * level).astype(np.float32)
    low, high = np.zeros_like(count), count - 1
    while (low < high).any():
        middle = (low + high) // 2
        reached = (running[first + middle + 1] - running[first]).astype(np.float32) >= goal
        low, high = np.where(reached, low, middle + 1), np.where(reached, middle, high)
    return low
