"""What objectives share whose outputs all describe one real label."""

import numpy as np

from glassboost.objectives.base import Objective
from glassboost.objectives.pointwise import warn_of_constant_labels
from glassboost.objectives.task import Task

# Below both, the default `min_child_weight` and `lambda` outweigh the hessians of most leaves.
_FLAT_ROW, _FLAT_TOTAL = 0.01, 100.0
# A factor that made up for a smaller hessian would not fit float32.
_LEAST_HESSIAN = 1e-30


class SingleLabel(Objective):
    def _check_labels(self, task: Task) -> None:
        self._refuse_classes()
        task.require_one_label(self.name)
        task.require_labels(np.isfinite(task.label), self.name, "that are finite")

    def _warn_of_useless_labels(self, task: Task) -> None:
        warn_of_constant_labels(task, "no-signal")


def label_moments(task: Task) -> tuple[float, float]:
    """Return the weighted mean, rounded to float32, and the variance around it."""
    label = task.label_columns[0].astype(np.float64)
    mean = float(np.float32(task.weighted_total(label) / task.total_weight))
    return mean, task.weighted_total(np.square(label - mean)) / task.total_weight


def is_too_flat(hessian: float, task: Task) -> bool:
    """Judge an output by its `hessian` for a row of weight 1."""
    return _LEAST_HESSIAN < hessian < min(_FLAT_ROW, _FLAT_TOTAL / task.total_weight)
