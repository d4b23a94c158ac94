"""Compare a replayed round with what the estimator stores: row counts, gains and node values."""

from typing import Any

import numpy as np

from glassboost.foundation.arrays import Array, Doubles, Floats
from glassboost.foundation.params import Params
from glassboost.grow.grown_trees import Measured
from glassboost.objectives import Objective, Task
from glassboost.objectives.base import store_pairs
from glassboost.objectives.quantile import AbsoluteError, QuantileError
from glassboost.replaying.checks import NodeStats, distance
from glassboost.replaying.own_checks import ReplayedRound
from glassboost.replaying.sources.converted import precise_objective
from glassboost.replaying.trees import joined_left, sums_of_leaves

_LEAF_ERROR = 1e-5


class _SignOfError(Objective):
    """At its label, a row's gradient is that of a row below it. `check_round` refits the leaves."""

    def gradient(self, margin: Floats, task: Task, iteration: int, out: Floats) -> None:
        level = np.float32(_level(self.params))
        slopes = (1, -1) if isinstance(self, AbsoluteError) else (1 - level, -level)
        is_above = margin[:, 0] > task.label_columns[0]
        store_pairs(np.where(is_above, *slopes), np.float32(1), task.weight, out[0])


class _AbsoluteError(_SignOfError, AbsoluteError):
    refits_leaves = False


class _QuantileError(_SignOfError, QuantileError):
    refits_leaves = False


_OWN_OBJECTIVES = {kind.name: kind for kind in (_AbsoluteError, _QuantileError)}


def objective_of(params: Params) -> Objective:
    """Return the objective that gives scikit-learn's gradients."""
    kind: Any = _OWN_OBJECTIVES.get(params.objective, precise_objective)
    objective: Objective = kind(params)
    return objective


def check_round(replayed: ReplayedRound) -> NodeStats:
    built = replayed.built
    measured = Measured(*map(np.concatenate, zip(*built.measured, strict=True)))
    _use_stored_formula(measured, joined_left(built.trees))
    leaf_distances = None
    if replayed.state.objective.refits_leaves:
        leaf_distances = _refit_leaves(replayed, measured)
    stats = replayed.compare(built._replace(measured=[measured]))
    checks = stats.checks
    if leaf_distances is not None:
        checks["leaf"][stats.is_leaf] = leaf_distances[stats.is_leaf]
    # Half a row is allowed, and the rounding of a count above 2^24 to float32.
    checks["cover"] = distance(stats.cover, stats.n_rows, 0.5 + 2.0**-23 * stats.n_rows)
    # A root stores no step. Its gain is made of its children's, so it serves in that place.
    is_root = checks["node"] == 0
    checks["weight"][is_root] = checks["gain"][is_root]
    stats.cover = np.zeros_like(stats.cover)  # The engine takes covers for hessian sums.
    return stats


def _use_stored_formula(measured: Measured, left: Array) -> None:
    """scikit-learn scores a node as -G times its step, even a clipped one. A root scores 0."""
    scores = -measured.sums[:, 0, 0] * measured.weights[:, 0] * (measured.table["depth"] > 0)
    splits = np.flatnonzero(left >= 0)
    gains = scores[left[splits]] + scores[left[splits] + 1] - scores[splits]
    measured.splits["gain"][splits] = gains


def _refit_leaves(replayed: ReplayedRound, measured: Measured) -> Doubles:
    """Give each leaf its quantile of the residuals, and return the distances from the stored."""
    (tree,), meta, params = replayed.built.trees, replayed.data.meta, replayed.state.params
    rows = slice(None) if replayed.fitted is None else replayed.fitted[0]
    residual = (replayed.data.get_label().astype(np.float64) - replayed.margin[:, 0])[rows]
    leaves, weight = replayed.leaves()[rows], None if meta.weight is None else meta.weight[rows]
    order = np.argsort(leaves.astype(np.min_scalar_type(tree.n_nodes)), kind="stable")
    ends = np.cumsum(np.bincount(leaves, minlength=tree.n_nodes))
    values = np.zeros(tree.n_nodes)
    for node, own in enumerate(np.split(order, ends[:-1])):
        if len(own):
            own_weight = None if weight is None else weight[own]
            values[node] = params.eta * _quantile(residual[own], own_weight, _level(params))
    measured.values[:, 0] = values

    # At the first round, a margin that equals its label does so in float64 too.
    error = replayed.margin_error
    is_doubtful = (np.abs(residual) <= error) & ((residual != 0) | (replayed.iteration > 0))
    if is_doubtful.any():
        own_weight = None if weight is None else weight[is_doubtful]
        doubtful = np.bincount(leaves[is_doubtful], own_weight, tree.n_nodes)
        _allow_other_signs(replayed, measured, 2 * sums_of_leaves(tree.left, doubtful))
    slack = _LEAF_ERROR * np.abs(values) + 2 * params.eta * error
    return distance(tree.value[:, 0], values, slack)


def _allow_other_signs(replayed: ReplayedRound, measured: Measured, error: Doubles) -> None:
    """Move steps and gains towards the stored ones, as far as each node's `error` of G allows.

    Where float32 cannot tell a margin from its label, the sign of the gradient is not known.
    """
    (tree,), steps = replayed.built.trees, measured.weights[:, 0]
    curvature = np.maximum(measured.sums[:, 0, 1] + replayed.state.params.reg_lambda, 1e-16)
    of_step = error / curvature
    of_score = error * (2 * np.abs(steps) + of_step)
    of_gain = of_score + of_score[tree.left] + of_score[tree.right]
    gains = measured.splits["gain"]
    gains[:] = np.clip(tree.gain, gains - of_gain, gains + of_gain)
    is_split = tree.left >= 0
    steps[is_split] = np.clip(tree.base_weight[:, 0], steps - of_step, steps + of_step)[is_split]


def _quantile(values: Doubles, weight: Floats | None, level: float) -> float:
    """With weights, scikit-learn takes the lowest value that has `level` of them at or below it."""
    if weight is None:
        return float(np.quantile(values, level))
    order = np.argsort(values)
    running = np.cumsum(weight[order], dtype=np.float64)
    place = running.searchsorted(100 * level / 100 * running[-1])
    return float(values[order[min(place, len(order) - 1)]])


def _level(params: Params) -> float:
    return params.quantile_alpha[0] if params.objective == QuantileError.name else 0.5
