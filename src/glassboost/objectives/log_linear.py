"""Counts and amounts, whose mean is e^margin. Each loss leaves out terms without the margin."""

import numpy as np

from glassboost.foundation.arrays import Bools, Doubles, Floats
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import Params
from glassboost.foundation.portable_math import exp
from glassboost.objectives import links
from glassboost.objectives.base import store_pairs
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

    def _write_pairs(
        self, margin: Floats, label: Floats, weight: Floats | None, output: int, out: Floats
    ) -> None:
        hess = exp(margin + np.float32(self.params.max_delta_step))
        store_pairs(exp(margin) - label, hess, weight, out)

    def _losses(self, margin: Floats, label: Floats, output: int) -> Doubles:
        wide = margin.astype(np.float64)
        return exp(wide) - label * wide


class Gamma(LogLinear):
    """label / e^margin + margin, for labels above 0."""

    name = "reg:gamma"
    default_metric = "gamma-deviance"
    section = "reg_loss_param"
    label_domain = "above 0"

    def _allows(self, label: Floats) -> Bools:
        return label > 0

    def _write_pairs(
        self, margin: Floats, label: Floats, weight: Floats | None, output: int, out: Floats
    ) -> None:
        ratio = label / exp(margin)
        store_pairs(1 - ratio, ratio, weight, out)

    def _losses(self, margin: Floats, label: Floats, output: int) -> Doubles:
        wide = margin.astype(np.float64)
        return label * exp(-wide) + wide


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

    def _write_pairs(
        self, margin: Floats, label: Floats, weight: Floats | None, output: int, out: Floats
    ) -> None:
        low, high = 1 - self._power, 2 - self._power
        falling, rising = exp(low * margin), exp(high * margin)
        store_pairs(rising - label * falling, high * rising - label * low * falling, weight, out)

    def _losses(self, margin: Floats, label: Floats, output: int) -> Doubles:
        wide, power = margin.astype(np.float64), float(self._power)
        return power_term(wide, 2 - power) - label * power_term(wide, 1 - power)


def power_term(margin: Doubles, exponent: float) -> Doubles:
    """Return an integral of e^(exponent * margin), which at exponent 0 is the margin itself."""
    return exp(exponent * margin) / exponent if exponent else margin


def variance_power(power: float) -> np.float32:
    if not 1 <= power <= 2:
        raise GlassboostError(f"The Tweedie variance power must be from 1 to 2, but got {power}.")
    return np.float32(power)
