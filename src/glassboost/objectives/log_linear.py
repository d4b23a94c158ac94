"""Counts and amounts, whose mean is e^margin. Each loss leaves out terms without the margin."""

from typing import Any

import numpy as np

from glassboost.foundation.arrays import Bools, Floats
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.kernel import inline
from glassboost.foundation.params import Params
from glassboost.foundation.portable_math import scalar_exp, scalar_exp32
from glassboost.objectives import links
from glassboost.objectives.formulas import ONE, TWO, loss_formula, pair_formula
from glassboost.objectives.pointwise import Pointwise
from glassboost.objectives.task import Task


class LogLinear(Pointwise):
    link_function = links.Log()
    label_domain = "of 0 or more"

    def _allows(self, label: Floats) -> Bools:
        return label >= 0

    def estimate_base_score(self, task: Task) -> Floats:
        base_score = super().estimate_base_score(task)
        return np.where(base_score > 0, base_score, links.EPSILON)  # All-zero labels have no log.


class Poisson(LogLinear):
    """e^margin - label * margin. The hessian is e^max_delta_step times too large, for safety."""

    name = "count:poisson"
    gains_follow_labels = True
    label_power = 1.0
    default_metric = "poisson-nloglik"
    section = "poisson_regression_param"

    def _constant(self, output: int) -> float:
        return float(self.params.max_delta_step)

    @staticmethod
    @pair_formula
    def _write_pairs(margin: Any, label: Any, weight: Any, step: Any) -> Any:
        return (scalar_exp32(margin) - label) * weight, scalar_exp32(margin + step) * weight

    @staticmethod
    @loss_formula
    def _write_losses(margin: Any, label: Any, _: Any) -> Any:
        return scalar_exp(margin) - label * margin


class Gamma(LogLinear):
    """label / e^margin + margin, for labels above 0."""

    name = "reg:gamma"
    default_metric = "gamma-deviance"
    section = "reg_loss_param"
    label_domain = "above 0"

    def _allows(self, label: Floats) -> Bools:
        return label > 0

    @staticmethod
    @pair_formula
    def _write_pairs(margin: Any, label: Any, weight: Any, _: Any) -> Any:
        ratio = label / scalar_exp32(margin)
        return (ONE - ratio) * weight, ratio * weight

    @staticmethod
    @loss_formula
    def _write_losses(margin: Any, label: Any, _: Any) -> Any:
        return label * scalar_exp(-margin) + margin


class Tweedie(LogLinear):
    """e^((2-r) margin) / (2-r) - label e^((1-r) margin) / (1-r), for variance power r."""

    name = "reg:tweedie"
    gains_follow_labels = True
    section = "tweedie_regression_param"

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self._power = variance_power(params.tweedie_variance_power)
        self.label_power = 2 - float(self._power)
        self.default_metric = f"tweedie-nloglik@{self._power:g}"

    def _constant(self, output: int) -> float:
        return float(self._power)

    @staticmethod
    @pair_formula
    def _write_pairs(margin: Any, label: Any, weight: Any, power: Any) -> Any:
        low, high = ONE - power, TWO - power
        falling, rising = scalar_exp32(low * margin), scalar_exp32(high * margin)
        return (rising - label * falling) * weight, (high * rising - label * low * falling) * weight

    @staticmethod
    @loss_formula
    def _write_losses(margin: Any, label: Any, power: Any) -> Any:
        return _power_term(margin, 2.0 - power) - label * _power_term(margin, 1.0 - power)


@inline
def _power_term(margin: Any, exponent: Any) -> Any:
    """Return an integral of e^(exponent * margin), which at exponent 0 is the margin itself."""
    return scalar_exp(exponent * margin) / exponent if exponent else margin


def variance_power(power: float) -> np.float32:
    if not 1 <= power <= 2:
        raise GlassboostError(f"The Tweedie variance power must be from 1 to 2, but got {power}.")
    return np.float32(power)
