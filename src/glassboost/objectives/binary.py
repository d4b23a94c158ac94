"""Two classes, or a probability, in each label column."""

from typing import Any, ClassVar

import numpy as np

from glassboost.foundation.arrays import Bools, Floats
from glassboost.foundation.portable_math import scalar_sigmoid32, scalar_softplus
from glassboost.objectives import links
from glassboost.objectives.formulas import ONE, TWO, ZERO, loss_formula, pair_formula
from glassboost.objectives.pointwise import Pointwise
from glassboost.objectives.task import Task

# XGBoost's floor: in float32, p (1 - p) is exactly 0 on confident rows.
MIN_HESSIAN = np.float32(1e-16)
_TINY = np.finfo(np.float32).tiny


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

    @staticmethod
    @pair_formula
    def _write_pairs(margin: Any, label: Any, weight: Any, _: Any) -> Any:
        p = scalar_sigmoid32(margin)
        return (p - label) * weight, max(p * (ONE - p), MIN_HESSIAN) * weight

    @staticmethod
    @loss_formula
    def _write_losses(margin: Any, label: Any, _: Any) -> Any:
        # Written so that nothing cancels on a confident row.
        return scalar_softplus(-abs(margin)) + abs(margin) * (1.0 - label if margin > 0 else label)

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


class Hinge(Pointwise):
    """max(0, 1 - s * margin), where s is -1 for label 0 and 1 for label 1. Predicts 0 or 1."""

    name = "binary:hinge"
    default_metric = "error"
    label_domain = "that are 0 or 1"
    constant_label_code = "class-imbalance"

    def _allows(self, label: Floats) -> Bools:
        return (label == 0) | (label == 1)

    @staticmethod
    @pair_formula
    def _write_pairs(margin: Any, label: Any, weight: Any, _: Any) -> Any:
        sign = TWO * label - ONE
        return (-sign * weight, weight) if sign * margin < ONE else (ZERO * weight, _TINY)

    @staticmethod
    @loss_formula
    def _write_losses(margin: Any, label: Any, _: Any) -> Any:
        return np.maximum(1.0 - (2.0 * label - 1.0) * margin, 0.0)

    def estimate_base_score(self, task: Task) -> Floats:
        return self.transform(self._newton_step(task))

    def transform(self, margin: Floats, n_threads: int = 1) -> Floats:
        return (margin > 0).astype(np.float32)
