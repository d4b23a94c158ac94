"""Objectives in which each output of each row has a loss of its own."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from glassboost.foundation.arrays import Bools, Doubles, Floats
from glassboost.foundation.errors import warn
from glassboost.foundation.kernel import inline
from glassboost.objectives.base import Objective
from glassboost.objectives.task import Task, read_only, run_chunks, weighted

# What a kernel gets for unweighted rows, in place of an array of ones to read.
_NO_WEIGHT = read_only(np.empty(0, np.float32))


def kernel_weight(weight: Floats | None) -> Floats:
    return _NO_WEIGHT if weight is None else weight


@inline
def weight_at(weight: Floats, row: int) -> Any:
    # LLVM lifts this test out of the loop, and vectorises both sides.
    return weight[row] if len(weight) else np.float32(1)


class Pointwise(Objective):
    """Subclasses give the formulas for a run of rows of one output, as flat float32 arrays."""

    label_domain: ClassVar[str] = "that are finite"
    # The warning for a label that never varies.
    constant_label_code: ClassVar[str] = "no-signal"

    @abstractmethod
    def _write_pairs(
        self, margin: Floats, label: Floats, weight: Floats | None, output: int, out: Floats
    ) -> None:
        """Write the weighted gradient and hessian to `out` (rows, 2)."""

    @abstractmethod
    def _losses(self, margin: Floats, label: Floats, output: int) -> Doubles:
        """Return the unweighted losses, as a new array."""

    def _allows(self, label: Floats) -> Bools:
        return np.isfinite(label)

    def gradient(self, margin: Floats, task: Task, iteration: int, out: Floats) -> None:
        self._check_buffers(margin, task, out)
        columns = self.columns(task)

        def fill(rows: slice) -> None:
            for output, (label, weight) in enumerate(columns):
                part = None if weight is None else weight[rows]
                column = read_only(margin[rows, output])
                self._write_pairs(column, label[rows], part, output, out[output, rows])

        run_chunks(fill, task.n_rows, task.n_threads, len(columns))

    def loss(self, margin: Floats, task: Task) -> Doubles:
        self._check_buffers(margin, task)
        columns, total = self.columns(task), np.empty(task.n_rows)

        def fill(rows: slice) -> None:
            for output, (label, weight) in enumerate(columns):
                losses = self._losses(read_only(margin[rows, output]), label[rows], output)
                if weight is not None:
                    losses *= weight[rows]
                total[rows] = total[rows] + losses if output else losses

        run_chunks(fill, task.n_rows, task.n_threads, len(columns))
        return total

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
        if not self._scales_positives:
            return [(label, task.weight) for label in task.label_columns]
        factor = np.float32(self.params.scale_pos_weight)

        def scale() -> list[tuple[Floats, Floats | None]]:
            weight = task.weight_or_ones()
            return [
                (label, read_only(np.where(label == 1, weight * factor, weight)))
                for label in task.label_columns
            ]

        return task.remember(("scale_pos_weight", factor), scale)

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
        for output, (label, weight) in enumerate(self.columns(task)):
            with np.errstate(all="ignore"):
                before, after = (
                    task.total(weighted(self._losses(margin, label, output), weight))
                    for margin in (read_only(np.full_like(label, m)) for m in (0, step[output]))
                )
            if not after <= before:
                base_score[output] = minimiser[output]
        return base_score

    def _check_labels(self, task: Task) -> None:
        self._refuse_classes()
        allowed = np.isfinite(task.label) & self._allows(task.label)
        task.require_labels(allowed, self.name, self.label_domain)

    def _warn_of_useless_labels(self, task: Task) -> None:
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
                self.constant_label_code,
                f"Every label{where} is {value:g}{rounded}, so the model can only learn to "
                f"predict that value.{others}",
            )
