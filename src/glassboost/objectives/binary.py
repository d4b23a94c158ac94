"""Two classes, or a probability, in each label column."""

from typing import ClassVar

import numpy as np

from glassboost.foundation.arrays import Bools, Doubles, Floats
from glassboost.foundation.kernel import kernel
from glassboost.foundation.portable_math import scalar_sigmoid32, scalar_softplus
from glassboost.objectives import links
from glassboost.objectives.base import store_pairs
from glassboost.objectives.pointwise import Pointwise, kernel_weight, weight_at
from glassboost.objectives.task import Task

# XGBoost's floor: in float32, p (1 - p) is exactly 0 on confident rows.
MIN_HESSIAN = np.float32(1e-16)


class Logistic(Pointwise):
    """Log loss for labels in [0, 1]: ln(1 + e^margin) - label * margin."""

    name = "binary:logistic"
    default_metric = "logloss"
    section = "reg_loss_param"
    link_function: ClassVar[links.Link] = links.Logit()
    label_domain = "from 0 to 1"
    constant_label_code = "class-imbalance"

    def _allows(self, label: Floats) -> Bools:
        return (label >= 0) & (label <= 1)

    def _write_pairs(
        self, margin: Floats, label: Floats, weight: Floats | None, output: int, out: Floats
    ) -> None:
        _logistic_pairs(margin, label, kernel_weight(weight), out.reshape(-1))

    def _losses(self, margin: Floats, label: Floats, output: int) -> Doubles:
        losses = np.empty(len(margin))
        _logistic_losses(margin, label, losses)
        return losses

    def estimate_base_score(self, task: Task) -> Floats:
        base_score = super().estimate_base_score(task)
        if self._scales_positives and isinstance(self.link_function, links.Logit):
            # A Newton step from zero never gets nearer to a lone class than 0.12.
            mean = self._mean_label(task)
            return np.where((mean == 0) | (mean == 1), mean, base_score)
        return base_score


class LogisticRegression(Logistic):
    name = "reg:logistic"
    default_metric = "rmse"


class LogitRaw(Logistic):
    """Predicts the margin. As in XGBoost, the mean label serves as the first margin unchanged."""

    name = "binary:logitraw"
    link_function = links.Identity()


@kernel
def _logistic_pairs(margin: Floats, label: Floats, weight: Floats, out: Floats) -> None:
    for row in range(len(margin)):
        row_weight = weight_at(weight, row)
        p = scalar_sigmoid32(margin[row])
        hess = p * (np.float32(1) - p)
        out[2 * row] = (p - label[row]) * row_weight
        out[2 * row + 1] = max(hess, MIN_HESSIAN) * row_weight


@kernel
def _logistic_losses(margin: Floats, label: Floats, out: Doubles) -> None:
    for row in range(len(margin)):
        m, y = np.float64(margin[row]), np.float64(label[row])
        # Written so that nothing cancels on a confident row.
        out[row] = scalar_softplus(-abs(m)) + abs(m) * (1.0 - y if m > 0 else y)


class Hinge(Pointwise):
    """max(0, 1 - s * margin), where s is -1 for label 0 and 1 for label 1. Predicts 0 or 1."""

    name = "binary:hinge"
    default_metric = "error"
    label_domain = "that are 0 or 1"
    constant_label_code = "class-imbalance"

    def _allows(self, label: Floats) -> Bools:
        return (label == 0) | (label == 1)

    def _write_pairs(
        self, margin: Floats, label: Floats, weight: Floats | None, output: int, out: Floats
    ) -> None:
        sign = 2 * label - 1
        active = sign * margin < 1
        store_pairs(np.where(active, -sign, 0), np.float32(1), weight, out)
        out[:, 1] = np.where(active, out[:, 1], np.finfo(np.float32).tiny)

    def _losses(self, margin: Floats, label: Floats, output: int) -> Doubles:
        return np.maximum(1 - np.multiply(2 * label - 1, margin, dtype=np.float64), 0)

    def estimate_base_score(self, task: Task) -> Floats:
        return self.transform(self._newton_step(task))

    def transform(self, margin: Floats, n_threads: int = 1) -> Floats:
        return (margin > 0).astype(np.float32)
