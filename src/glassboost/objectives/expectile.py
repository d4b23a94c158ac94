"""Expectile regression: squared error with one weight above the label and another below."""

import numpy as np

from glassboost.data.meta import Meta
from glassboost.foundation.arrays import Doubles, Floats
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import Params
from glassboost.foundation.portable_math import scalar_sigmoid32
from glassboost.foundation.team import task_range, team_kernel
from glassboost.objectives import links
from glassboost.objectives.formulas import CELLS_A_TASK, ONE, kernel_weight, weight_at
from glassboost.objectives.single_label import SingleLabel, is_too_flat, label_moments
from glassboost.objectives.task import Task, weighted


class ExpectileError(SingleLabel):
    """Half the squared error, times the level below the label and 1 - level above it.

    There is one output for each `expectile_alpha`. A margin after the first sets the gap to the
    expectile before it, so it also moves all later ones. Its hessian is that of Gauss-Newton.
    """

    name = "reg:expectileerror"
    default_metric = "expectile"
    section = "expectile_loss_param"
    link_function = links.Ascending()
    gains_follow_labels = True

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self._levels = expectile_levels(params, self.name)

    def n_outputs(self, meta: Meta) -> int:
        return len(self._levels)

    def estimate_base_score(self, task: Task) -> Floats:
        """Take one Newton step from the mean label, as XGBoost does."""
        label = task.label_columns[0]
        mean = np.float32(label_moments(task)[0])
        error, steps = mean - label, []
        for level in self._levels:
            share = np.where(error >= 0, ONE - level, level)
            curvature = max(task.weighted_total(share), 1e-6)
            steps.append(-task.weighted_total(share * error) / curvature)
        return np.maximum.accumulate(np.array(steps, np.float32) + mean)

    def gradient(self, margin: Floats, task: Task, iteration: int, out: Floats) -> None:
        self._check_buffers(margin, task, out)
        n_tasks, margin = (
            task.team.n_tasks(margin.size, CELLS_A_TASK, 2),
            np.ascontiguousarray(margin),
        )
        rows = self.transform(margin, task.n_threads), task.label_columns[0]
        weight = kernel_weight(task.weight)
        _write_pairs(task.team, n_tasks, n_tasks, margin, *rows, weight, self._levels, out)

    def pair_factors(self, task: Task) -> Doubles | None:
        """A later output's hessian is about the square of its gap, if that is below 1."""
        variance, n_later = label_moments(task)[1], len(self._levels) - 1
        is_flat = n_later and is_too_flat(variance, task)
        return np.array([1] + [1 / variance] * n_later) if is_flat else None

    def loss(self, margin: Floats, task: Task) -> Doubles:
        self._check_buffers(margin, task)
        total = np.zeros(task.n_rows)
        with np.errstate(all="ignore"):  # As in a kernel, an overflow shows in the result.
            errors = self.transform(margin, task.n_threads).astype(np.float64) - task.label
            for error, level in zip(errors.T, self._levels, strict=True):
                total += np.where(error >= 0, ONE - level, level) * error * error / 2
            return weighted(total, task.weight)


def expectile_levels(params: Params, user: str) -> Floats:
    levels = np.array(params.expectile_alpha, np.float32).reshape(-1)
    if not len(levels) or (np.diff(levels) < 0).any():
        raise GlassboostError(
            f"{user} needs expectile_alpha: one or more values from 0 to 1, in ascending order. "
            f"Got {list(params.expectile_alpha)}."
        )
    return levels


@team_kernel
def _write_pairs(
    task: int,
    _seat: int,
    n_tasks: int,
    margin: Floats,
    expectiles: Floats,
    label: Floats,
    weight: Floats,
    levels: Floats,
    out: Floats,
) -> None:
    """margin, expectiles : (rows, levels). out : (levels, rows, 2)"""
    start, stop = task_range(task, n_tasks, len(label))
    for output in range(len(levels)):
        for row in range(start, stop):
            grad = hess = np.float32(0)
            for moved in range(output, len(levels)):
                error = expectiles[row, moved] - label[row]
                share = ONE - levels[moved] if error >= 0 else levels[moved]
                grad += share * error * weight_at(weight, row)
                hess += share * weight_at(weight, row)
            slope = scalar_sigmoid32(margin[row, output]) if output else ONE
            out[output, row, 0], out[output, row, 1] = slope * grad, slope * slope * hess
