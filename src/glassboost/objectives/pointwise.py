"""Objectives in which each output of each row has a loss of its own."""

from typing import ClassVar

import numpy as np

from glassboost.foundation.arrays import Bools, Doubles, Floats
from glassboost.foundation.errors import warn
from glassboost.objectives.base import Objective
from glassboost.objectives.formulas import Loop, kernel_weight
from glassboost.objectives.task import Task, weighted


class Pointwise(Objective):
    """Subclasses give a `@pair_formula` and a `@loss_formula` for one output of one row."""

    label_domain: ClassVar[str] = "that are finite"
    # The warning for a label that never varies.
    constant_label_code: ClassVar[str] = "no-signal"
    _write_pairs: Loop
    _write_losses: Loop

    def _constant(self, output: int) -> float:
        """Return the parameter that the formulas are given, if they need one."""
        return 0.0

    def _allows(self, label: Floats) -> Bools:
        return np.isfinite(label)

    def gradient(self, margin: Floats, task: Task, iteration: int, out: Floats) -> None:
        self._check_buffers(margin, task, out)
        for output, (label, weight) in enumerate(self.columns(task)):
            given = np.ascontiguousarray(margin[:, output]), label, kernel_weight(weight)
            self._write_pairs(task.team, *given, self._constant(output), out[output].ravel())

    def loss(self, margin: Floats, task: Task) -> Doubles:
        self._check_buffers(margin, task)
        total = self._losses(margin[:, 0], task, 0)
        for output in range(1, margin.shape[1]):
            with np.errstate(all="ignore"):  # As in a kernel, an overflow shows in the result.
                total += self._losses(margin[:, output], task, output)
        return total

    def _losses(self, margin: Floats, task: Task, output: int) -> Doubles:
        """Return the weighted losses (rows,) of one output, given its `margin` (rows,)."""
        (label, weight), losses = self.columns(task)[output], np.empty(task.n_rows)
        given = np.ascontiguousarray(margin), label, kernel_weight(weight)
        self._write_losses(task.team, *given, self._constant(output), losses)
        return losses

    def estimate_base_score(self, task: Task) -> Floats:
        if self._scales_positives:
            return self._newton_unless_worse(task, self._mean_label(task))
        return self._mean_label(task)

    @property
    def _scales_positives(self) -> bool:
        return self.section == "reg_loss_param" and self.params.scale_pos_weight != 1

    def columns(self, task: Task) -> list[tuple[Floats, Floats | None]]:
        """Return the label and the weight of each output."""
        self._refuse_classes()
        factor = self.params.scale_pos_weight if self._scales_positives else 1.0
        return task.remember(("columns", factor), _columns, task, factor)

    def _mean_label(self, task: Task) -> Floats:
        means = []
        for label, weight in self.columns(task):
            mass = task.total_weight
            if self._scales_positives and weight is not None:
                mass = task.total(weight) or 1.0  # Zero if scale_pos_weight=0 cancels all weights.
            means.append(task.total(weighted(label, weight)) / mass)
        return np.array(means, np.float32)

    def _newton_unless_worse(self, task: Task, minimiser: Floats) -> Floats:
        """Return XGBoost's intercept, or `minimiser` where its Newton step overshoots.

        A step has overshot if the loss is higher after it than before it.
        """
        step = self._newton_step(task)
        base_score = self.link_function.from_margin(step)
        for output in range(len(step)):
            before, after = (
                task.total(self._losses(np.full(task.n_rows, margin, np.float32), task, output))
                for margin in (0, step[output])
            )
            if not after <= before:
                base_score[output] = minimiser[output]
        return base_score

    def _check_labels(self, task: Task) -> None:
        self._refuse_classes()
        allowed = np.isfinite(task.label) & self._allows(task.label)
        task.require_labels(allowed, self.name, self.label_domain)

    def _warn_of_useless_labels(self, task: Task) -> None:
        warn_of_constant_labels(task, self.constant_label_code)


def warn_of_constant_labels(task: Task, code: str) -> None:
    label = task.label if task.weight is None else task.label[task.weight > 0]
    lowest = task.collective.allreduce(label.min(axis=0, initial=np.inf), "min")
    highest = task.collective.allreduce(label.max(axis=0, initial=-np.inf), "max")
    constant = np.flatnonzero(lowest == highest)
    if len(constant):
        where = f" in column {constant[0]}" if len(lowest) > 1 else ""
        n_others = len(constant) - 1
        others = f" {n_others} more columns are constant." if n_others else ""
        value = lowest[constant[0]]
        rounded = " in float32, which holds about 7 digits" if abs(value) >= 2**24 else ""
        warn(
            code,
            f"Every label{where} is {value:g}{rounded}, so the model can only learn to "
            f"predict that value.{others}",
        )


def _columns(task: Task, positive_factor: float) -> list[tuple[Floats, Floats | None]]:
    if positive_factor == 1:
        return [(label, task.weight) for label in task.label_columns]
    weight, factor = task.weight_or_ones(), np.float32(positive_factor)
    return [(label, np.where(label == 1, weight * factor, weight)) for label in task.label_columns]
