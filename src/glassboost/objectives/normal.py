"""Regression of a normal distribution: its mean, and the logarithm of its variance."""

from typing import Any

import numpy as np

from glassboost.data.meta import Meta
from glassboost.foundation.arrays import Doubles, Floats
from glassboost.foundation.kernel import inline
from glassboost.foundation.portable_math import exp, log, scalar_exp
from glassboost.foundation.team import task_range, team_kernel
from glassboost.objectives.formulas import CELLS_A_TASK, kernel_weight, weight_at
from glassboost.objectives.single_label import SingleLabel, is_too_flat, label_moments
from glassboost.objectives.task import Task, weighted

_LOG_TWO_PI = 1.8378770664093453
# XGBoost's constants. Without the first, the log variance of a row that is fitted exactly would
# fall for ever. The others keep an exponential, and the square of a gradient, within float32.
_LEAST_VARIANCE = 2.0**-23
_LARGEST_EXPONENT = 88.72283905206835
_LARGEST_PAIR = 2.0**63


class Normal(SingleLabel):
    """The negative log-likelihood. The log variance's hessian keeps its steps from -3 to 1.5."""

    name = "reg:normal"
    default_metric = "normal-nloglik"

    def n_outputs(self, meta: Meta) -> int:
        return 2

    def estimate_base_score(self, task: Task) -> Floats:
        mean, variance = label_moments(task)
        return np.array([mean, log(np.array([variance + _LEAST_VARIANCE]))[0]], np.float32)

    def gradient(self, margin: Floats, task: Task, iteration: int, out: Floats) -> None:
        self._check_buffers(margin, task, out)
        n_tasks = task.team.n_tasks(margin.size, CELLS_A_TASK, 2)
        rows = np.ascontiguousarray(margin), task.label_columns[0], kernel_weight(task.weight)
        _write_pairs(task.team, n_tasks, n_tasks, *rows, out)

    def loss(self, margin: Floats, task: Task) -> Doubles:
        self._check_buffers(margin, task)
        return weighted(negative_log_likelihood(margin, task, _LEAST_VARIANCE), task.weight)

    def label_estimates(self, prediction: Floats) -> Floats:
        return prediction[:, :1]

    def pair_factors(self, task: Task) -> Doubles | None:
        """The mean's hessian is one over the variance."""
        variance = label_moments(task)[1]
        return np.array([variance, 1]) if is_too_flat(1 / max(variance, 1), task) else None


def negative_log_likelihood(prediction: Floats, task: Task, noise: float = 0.0) -> Doubles:
    """Return it for each row, without weights. `noise` is added to each squared error."""
    mean, log_variance = prediction.T.astype(np.float64, order="C")
    with np.errstate(all="ignore"):  # As in a kernel, an overflow shows in the result.
        squared = np.square(mean - task.label_columns[0]) + noise
        precision = exp(np.minimum(-log_variance, _LARGEST_EXPONENT))
        return (_LOG_TWO_PI + log_variance + squared * precision) / 2


@inline
def _limited(grad: Any, hess: Any) -> Any:
    """Scale a huge pair down as a whole, which keeps its Newton step."""
    size = max(abs(grad), hess)
    factor = _LARGEST_PAIR / size if size > _LARGEST_PAIR else 1.0
    return grad * factor, hess * factor


@team_kernel
def _write_pairs(
    task: int, _seat: int, n_tasks: int, margin: Floats, label: Floats, weight: Floats, out: Floats
) -> None:
    """margin : (rows, 2). out : (2, rows, 2)"""
    for row in range(*task_range(task, n_tasks, len(label))):
        error, own = np.float64(margin[row, 0]) - label[row], np.float64(weight_at(weight, row))
        exponent = min(max(-np.float64(margin[row, 1]), -_LARGEST_EXPONENT), _LARGEST_EXPONENT)
        precision = scalar_exp(exponent)
        standardized = (error * error + _LEAST_VARIANCE) * precision
        out[0, row, 0], out[0, row, 1] = _limited(own * error * precision, own * precision)
        grad, hess = (1 - standardized) / 2, (1 + 2 * standardized) / 6
        out[1, row, 0], out[1, row, 1] = _limited(own * grad, own * hess)
