"""The checks of objectives whose outputs all describe one real label."""

import numpy as np

from glassboost.objectives.base import Objective
from glassboost.objectives.pointwise import warn_of_constant_labels
from glassboost.objectives.task import Task


class SingleLabel(Objective):
    def _check_labels(self, task: Task) -> None:
        self._refuse_classes()
        task.require_one_label(self.name)
        task.require_labels(np.isfinite(task.label), self.name, "that are finite")

    def _warn_of_useless_labels(self, task: Task) -> None:
        warn_of_constant_labels(task, "no-signal")
