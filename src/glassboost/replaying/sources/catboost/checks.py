"""Compare a replayed round with what a CatBoost model stores: its leaves' weights and values.

CatBoost chooses splits on a bootstrap sample, with noise. But it fits the leaves on all rows.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from glassboost.foundation.arrays import Array, Doubles, Floats, Ints
from glassboost.model.ensemble import Model
from glassboost.objectives import Task
from glassboost.replaying.checks import NodeStats, distance
from glassboost.replaying.own_checks import ReplayedRound
from glassboost.replaying.sources.converted import precise_objective

_WEIGHT_ERROR = 1e-5
# CatBoost's `exp` and `log` are approximate. This is a share of a step, and of a typical gradient.
_STEP_ERROR = 3e-4
_SMOOTH_LOSSES = (
    "RMSE",
    "MultiRMSE",
    "Logloss",
    "CrossEntropy",
    "MultiClass",
    "Poisson",
    "Tweedie",
)
# So it may see no fall of the loss that is below this share, and then takes no further step.
_LOSS_ERROR = 3e-6
_MOST_STEPS = 1000


def can_check_leaves(model: Model, held: Mapping[str, Any]) -> bool:
    """Whether the leaves are plain steps at the margins of the earlier trees."""
    return bool(
        held.get("loss_function", "").partition(":")[0] in _SMOOTH_LOSSES
        and held.get("leaf_estimation_method") in ("Newton", "Gradient")
        and held.get("leaf_estimation_iterations") in range(1, _MOST_STEPS)
        and held.get("task_type") == "CPU"
        and held.get("scale") == 1
        # More trees than iterations come from an `init_model`, whose parameters are lost.
        and held.get("iterations") in range(model.n_rounds, 2**32)
        and not any(map(held.get, ("model_shrink_rate", "langevin", "posterior_sampling")))
    )


class LeafCheck:
    """A `RoundCheck`."""

    def __init__(self, model: Model, library_params: Mapping[str, Any]) -> None:
        self._held, self._has_weights = library_params, any(tree.cover[0] for tree in model.trees)
        self._checks_values = can_check_leaves(model, library_params)

    def __call__(self, replayed: ReplayedRound) -> NodeStats:
        stats, (tree,) = replayed.compare(replayed.built), replayed.built.trees
        leaves, is_leaf, checks = replayed.leaves(), stats.is_leaf, stats.checks
        weights = np.bincount(leaves, replayed.data.meta.weight, tree.n_nodes).astype(np.float64)
        if self._has_weights:
            checks["cover"][is_leaf] = distance(tree.cover, weights, _WEIGHT_ERROR * weights)[
                is_leaf
            ]
        checks["leaf"] = np.nan
        if self._checks_values and not any(replayed.state.params.monotone_constraints):
            fit = _LeafFit(replayed, leaves, weights, self._held)
            distances = fit.distances(backtracks=False)  # It is quicker, and mostly the same.
            if distances.max() > 1 and fit.may_backtrack:
                distances = fit.distances(backtracks=True)
            checks["leaf"][is_leaf] = distances[is_leaf]
        stats.cover = np.zeros_like(stats.cover)  # The engine takes covers for hessian sums.
        return stats


class _LeafFit:
    """Takes `leaf_estimation_iterations` steps in each leaf, as CatBoost does."""

    def __init__(
        self, replayed: ReplayedRound, leaves: Ints, weights: Doubles, held: Mapping[str, Any]
    ) -> None:
        self._replayed, self._leaves, self._weights = replayed, leaves.astype(np.intp), weights
        params, meta = replayed.state.params, replayed.data.meta
        self._objective, self._task = (
            precise_objective(params),
            Task(meta, replayed.state.n_threads),
        )
        self._penalty = params.reg_lambda * weights.sum() / meta.n_rows
        self._pairs = np.empty((replayed.margin.shape[1], meta.n_rows, 2), np.float32)
        self._n_steps = held["leaf_estimation_iterations"]
        self._is_newton = held["leaf_estimation_method"] == "Newton"
        self.may_backtrack = self._n_steps > 1 and held.get("leaf_estimation_backtracking") != "No"

    def distances(self, backtracks: bool) -> Doubles:
        """Return how far each node's stored value is from the fitted one, in tolerances."""
        replayed, eta = self._replayed, self._replayed.state.params.eta
        stored = replayed.built.trees[0].value
        with np.errstate(all="ignore"):  # A step that overshoots may overflow.
            ends = np.array(self._walk(np.zeros(stored.shape), backtracks))
            if not np.isfinite(ends).all():
                return np.full(len(stored), 1e30)
            size = np.abs(ends[-1]).max(axis=1, keepdims=True) + np.abs(ends[-1]).max() / 10
            slack = eta * (_STEP_ERROR * size + 2 * replayed.margin_error)
            nearest = np.clip(stored, eta * ends.min(axis=0), eta * ends.max(axis=0))
            return distance(stored, nearest, slack).max(axis=1)

    def _walk(self, total: Doubles, backtracks: bool) -> list[Doubles]:
        """Return the sums of steps at which CatBoost may have ended.

        A step that does not lower the loss is halved, which also counts as an iteration.
        """
        start = margin = self._replayed.margin
        loss = self._loss(start) if self.may_backtrack else 0.0
        step: Array | None = None
        fall, ends = 0.0, []
        noise = _LOSS_ERROR * max(abs(loss), self._weights.sum())
        for n_left in range(self._n_steps, 0, -1):
            step, fall = self._step(margin) if step is None else (step / 2, fall / 2)
            if self.may_backtrack and fall < noise and total.any():
                ends.append(total)
            if n_left == 1 and not backtracks:
                return [*ends, total + step]
            moved = start + (total + step).astype(np.float32).take(self._leaves, 0)
            new_loss = self._loss(moved) if backtracks else loss
            if not backtracks or new_loss < loss + noise * (fall < noise):
                total, margin, step, loss = total + step, moved, None, new_loss
        return [*ends, total]

    def _loss(self, margin: Floats) -> float:
        return float(self._objective.loss(margin, self._task).sum())

    def _step(self, margin: Floats) -> tuple[Array, float]:
        """Return the step (nodes, outputs), and about how much it lowers the loss."""
        self._objective.gradient(margin, self._task, 0, self._pairs)
        grad = self._by_leaf(self._pairs[:, :, 0])
        if self._is_newton and self._objective.params.num_class:
            step = -np.linalg.solve(self._class_hessians(margin), grad[:, :, None])[:, :, 0]
        else:
            hess = (
                self._by_leaf(self._pairs[:, :, 1]) if self._is_newton else self._weights[:, None]
            )
            step = -grad / np.maximum(hess + self._penalty, 1e-30)
        return step, float(-(grad * step).sum())

    def _by_leaf(self, planes: Floats) -> Doubles:
        n_nodes = len(self._weights)
        return np.column_stack([np.bincount(self._leaves, plane, n_nodes) for plane in planes])

    def _class_hessians(self, margin: Floats) -> Doubles:
        """Return (nodes, classes, classes). CatBoost solves for all classes of a leaf at once."""
        n_nodes, identity = len(self._weights), np.eye(margin.shape[1])
        order = np.argsort(self._leaves.astype(np.min_scalar_type(n_nodes)), kind="stable")
        ends = np.cumsum(np.bincount(self._leaves, minlength=n_nodes))
        chances = self._objective.transform(margin)[order].astype(np.float64)
        weighted = chances * self._task.weight_or_ones()[order, None]
        hessians = np.zeros((n_nodes, *identity.shape))
        for node in np.flatnonzero(self._weights).tolist():
            own = slice(ends[node - 1] if node else 0, ends[node])
            hessians[node] = identity * weighted[own].sum(axis=0) - weighted[own].T @ chances[own]
        least = np.finfo(np.float32).eps * hessians.max(axis=(1, 2), keepdims=True)
        return hessians + identity * np.maximum(least, max(self._penalty, 1e-20))
