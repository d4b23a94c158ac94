"""Maps between what a model predicts and the margin that its trees add up to."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from glassboost.foundation.arrays import Bools, Floats
from glassboost.foundation.portable_math import (
    exp,
    log,
    log1p,
    scalar_exp,
    scalar_exp32,
    scalar_sigmoid32,
    scalar_softplus,
)
from glassboost.foundation.team import Team
from glassboost.objectives.formulas import Loop, link_formula

# How near an intercept may come to a value whose margin is infinite. XGBoost's choice.
EPSILON = np.float32(1e-6)


class Link(ABC):
    domain: str
    _invert: Loop

    @abstractmethod
    def allows(self, prediction: Floats) -> Bools:
        """Say which predictions lie in the `domain`."""

    @abstractmethod
    def to_margin(self, prediction: Floats) -> Floats:
        """Return the margins that give these predictions."""

    def from_margin(self, margin: Floats, n_threads: int = 1) -> Floats:
        """Return the predictions for margins of any shape, as a new array."""
        out = np.empty(margin.shape, np.float32)
        self._invert(Team(n_threads), np.asarray(margin, np.float32).ravel(), out.ravel())
        return out


class Identity(Link):
    domain = "that is finite"

    def allows(self, prediction: Floats) -> Bools:
        return np.isfinite(prediction)

    def to_margin(self, prediction: Floats) -> Floats:
        return prediction.copy()

    def from_margin(self, margin: Floats, n_threads: int = 1) -> Floats:
        return np.array(margin, np.float32, order="C")


class Logit(Link):
    domain = "from 0 to 1"

    def allows(self, prediction: Floats) -> Bools:
        return (prediction >= 0) & (prediction <= 1)

    def to_margin(self, prediction: Floats) -> Floats:
        return 0 - log(1 / np.clip(prediction, EPSILON, 1 - EPSILON) - 1)

    @staticmethod
    @link_formula
    def _invert(margin: Any) -> Any:
        return scalar_sigmoid32(margin)


class Log(Link):
    domain = "above 0"

    def allows(self, prediction: Floats) -> Bools:
        return prediction > 0

    def to_margin(self, prediction: Floats) -> Floats:
        return log(prediction)

    @staticmethod
    @link_formula
    def _invert(margin: Any) -> Any:
        return scalar_exp32(margin)


class LogOfOnePlus(Link):
    domain = "above -1"

    def allows(self, prediction: Floats) -> Bools:
        return prediction > -1

    def to_margin(self, prediction: Floats) -> Floats:
        return log1p(prediction)

    @staticmethod
    @link_formula
    def _invert(margin: Any) -> Any:
        wide = np.float64(margin)
        return wide if abs(wide) < 1e-8 else scalar_exp(wide) - 1.0


class Ascending(Link):
    """Outputs that cannot cross. The first is its margin, and each other adds a softplus."""

    domain = "that is finite"

    def allows(self, prediction: Floats) -> Bools:
        return np.isfinite(prediction)

    def to_margin(self, prediction: Floats) -> Floats:
        gaps = np.maximum(np.diff(prediction) - EPSILON, EPSILON).astype(np.float64)
        return np.r_[prediction[:1], gaps + log(1 - exp(-gaps))].astype(np.float32)

    def from_margin(self, margin: Floats, n_threads: int = 1) -> Floats:
        """The outputs are the last axis."""
        out = np.array(margin, np.float32, order="C")
        if out.shape[-1] > 1:
            gaps = super().from_margin(out[..., 1:], n_threads)
            for output in range(1, out.shape[-1]):
                with np.errstate(all="ignore"):  # As in a kernel, an overflow shows in the result.
                    np.add(out[..., output - 1], gaps[..., output - 1], out=out[..., output])
        return out

    @staticmethod
    @link_formula
    def _invert(margin: Any) -> Any:
        return EPSILON + np.float32(scalar_softplus(np.float64(margin)))
