"""Absolute and quantile error. Their hessians are constant, so leaves are refitted as quantiles."""

from abc import abstractmethod
from typing import Any

import numpy as np

from glassboost.data.meta import Meta
from glassboost.foundation.arrays import Array, Bools, Floats, Ints, Longs
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.fixed_point import to_fixed
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import inline, kernel
from glassboost.foundation.params import Params
from glassboost.foundation.team import task_range, team_kernel
from glassboost.objectives.formulas import CELLS_A_TASK, ONE, ZERO, loss_formula, pair_formula
from glassboost.objectives.ordering import N_COUNTERS, sort_descending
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
    if not len(values) == len(node) == len(fitted):
        raise GlassboostError(f"Each of the {len(values)} rows needs a leaf and a sampling mark.")
    weight = np.empty(0, np.int64)
    if task.remember("has weights", task.anywhere, task.weight is not None):
        fitted = fitted & (task.weight_or_ones() > 0)
        weight = to_fixed(task.gather(task.weight_or_ones()[fitted]))[0]
    values, fitted = task.gather(values.ravel()), task.gather(fitted.ravel())
    node = task.gather(np.ascontiguousarray(node, np.int32))
    n_rows, start = len(values), np.zeros(n_nodes + 2, np.int64)
    grouped = np.empty(n_rows, np.float32), np.empty(len(weight), np.int64)
    if not _group_by_node(values, node, fitted, weight, start, *grouped):
        raise GlassboostError(f"A row lies in none of the tree's {n_nodes} nodes.")
    n_tasks, quantiles = task.team.n_tasks(4 * n_rows, CELLS_A_TASK), np.empty(n_nodes, np.float32)
    scratch = np.empty((2, n_rows), np.int64), np.empty((task.team.size, N_COUNTERS), np.uint32)
    _find_quantiles(task.team, n_tasks, n_tasks, start, *grouped, level, *scratch, quantiles)
    return quantiles


@kernel
def _group_by_node(
    values: Floats,
    node: Ints,
    fitted: Bools,
    weight: Longs,
    start: Longs,
    out_values: Floats,
    out_weight: Longs,
) -> bool:
    """Put the fitted rows in the order of their nodes. Say whether every node is known.

    weight : one for each fitted row, or empty
    start : (nodes + 2,) zeros, gets where each node's rows start, and where the last end
    """
    for row in range(len(values)):
        if not 0 <= node[row] < len(start) - 2:
            return False
        start[unsigned(node[row] + 2)] += fitted[row]
    for at in range(1, len(start)):
        start[at] += start[at - 1]
    n_seen = 0
    for row in range(len(values)):
        if fitted[row]:
            place = unsigned(start[unsigned(node[row] + 1)])
            out_values[place] = values[row] + ZERO  # Never -0.0.
            if len(weight):
                out_weight[place] = weight[n_seen]
            start[unsigned(node[row] + 1)], n_seen = place + unsigned(1), n_seen + 1
    return True


@team_kernel
def _find_quantiles(
    task: int,
    seat: int,
    n_tasks: int,
    start: Longs,
    values: Floats,
    weight: Longs,
    level: float,
    orders: Longs,
    counters: Array,
    out: Floats,
) -> None:
    for node in range(*task_range(task, n_tasks, len(out))):
        first, stop = start[node], start[node + 1]
        descending = orders[0, first:stop]
        sort_descending(values, first, descending, orders[1, first:stop], counters[seat])
        if first == stop:
            out[node] = np.nan
        elif len(weight):
            out[node] = values[_row_at_weight(weight, descending, level)]
        else:
            out[node] = _interpolate(values, descending, level)


@inline
def _interpolate(values: Floats, descending: Longs, level: float) -> Any:
    """Read the ascending values at place level * (count + 1), counting from 1."""
    last = len(descending) - 1
    place = min(max(level * (last + 2), 1.0), last + 1.0) - 1
    below = int(place)
    low, high = values[descending[last - below]], values[descending[max(last - below - 1, 0)]]
    return low + (place - below) * (high - low)


@inline
def _row_at_weight(weight: Longs, descending: Longs, level: float) -> int:
    """Return the row at which the weight from the lowest row up reaches `level` of the total."""
    total = running = 0
    for row in descending:
        total += weight[row]
    # The sums are exact, but are compared in float32 so that a tenth of ten rows is one row.
    goal = np.float32(np.float32(total) * level)
    for place in range(len(descending) - 1, 0, -1):
        running += weight[descending[place]]
        if np.float32(running) >= goal:
            return descending[place]
    return descending[0]
