"""Cox's proportional hazards. A label is a time: positive for an event, else censored."""

from typing import NamedTuple

import numpy as np

from glassboost.foundation.arrays import Bools, Doubles, Floats, Longs
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.foundation.portable_math import exp, log
from glassboost.objectives import links
from glassboost.objectives.base import Objective, store_pairs
from glassboost.objectives.ordering import sortable, stable_order
from glassboost.objectives.task import Task, weighted


class Timeline(NamedTuple):
    """The rows by ascending time. Tied times keep their row order."""

    order: Longs
    event: Bools
    first_tied: Longs  # The first place that has the same time.

    def at_risk(self, hazard: Doubles) -> Doubles:
        """Return, for each place, the sum of `hazard` over all places whose time is not earlier."""
        return np.cumsum(hazard[::-1])[::-1][self.first_tied]


def timeline_of(task: Task, user: str) -> Timeline:
    if task.collective.size > 1:
        raise GlassboostError(
            f"{user} cannot be shared among workers, since each row's risk set spans them all. "
            "Train in one process, or use survival:aft."
        )
    task.require_one_label(user)

    def build() -> Timeline:
        label = task.label_columns[0]
        order = stable_order(sortable(np.abs(label)))
        time = np.abs(label[order])
        return Timeline(order, label[order] > 0, np.searchsorted(time, time))

    return task.remember("timeline", build)


class Cox(Objective):
    """Breslow's partial likelihood: an event costs ln(sum of e^margin over its risk set) - margin.

    As in XGBoost, weights scale a row's gradient but not the risk sets, and a row sees only the
    tied events up to itself. So the derivatives are exact only without weights and ties.
    """

    name = "survival:cox"
    default_metric = "cox-nloglik"
    link_function = links.Log()

    def estimate_base_score(self, task: Task) -> Floats:
        # The loss ignores a shift of all margins, so any step that stays in range will do.
        step = self._newton_step(task)
        return exp(np.where(np.abs(step) < 10, step, 0))

    def gradient(self, margin: Floats, task: Task, iteration: int, out: Floats) -> None:
        self._check_buffers(margin, task, out)
        timeline = timeline_of(task, self.name)
        hazard = exp(_relative_margins(margin, timeline))
        at_risk = timeline.at_risk(hazard)
        expected = hazard * np.cumsum(timeline.event / at_risk)
        spread = hazard * hazard * np.cumsum(timeline.event / (at_risk * at_risk))
        grad, hess = np.empty((2, task.n_rows))
        grad[timeline.order], hess[timeline.order] = expected - timeline.event, expected - spread
        store_pairs(grad, hess, task.weight, out[0])

    def loss(self, margin: Floats, task: Task) -> Doubles:
        self._check_buffers(margin, task)
        timeline, losses = timeline_of(task, self.name), np.empty(task.n_rows)
        relative = _relative_margins(margin, timeline)
        cost = log(timeline.at_risk(exp(relative))) - relative
        losses[timeline.order] = np.where(timeline.event, cost, 0)
        return weighted(losses, task.weight)

    def _check_labels(self, task: Task) -> None:
        self._refuse_classes()
        task.require_labels(np.isfinite(task.label), self.name, "that are finite")
        timeline_of(task, self.name)

    def _warn_of_useless_labels(self, task: Task) -> None:
        if not timeline_of(task, self.name).event.any():
            warn(
                "no-signal",
                "No label is positive, so every row is censored and there is nothing to learn. "
                "survival:cox wants the time for an event, and minus the time for a censored row.",
            )


def _relative_margins(margin: Floats, timeline: Timeline) -> Doubles:
    """Return the margins in time order, less the highest, so that no hazard or square overflows."""
    ordered = margin[timeline.order, 0].astype(np.float64)
    return np.maximum(ordered - ordered.max(initial=-np.inf), -300)
