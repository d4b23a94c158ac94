"""Maps between what a model predicts and the margin that its trees add up to."""

from abc import ABC, abstractmethod

import numpy as np

from glassboost.foundation.arrays import Bools, Floats
from glassboost.foundation.kernel import kernel
from glassboost.foundation.portable_math import exp, log, log1p, scalar_sigmoid32
from glassboost.objectives.task import read_only, run_chunks

# How near an intercept may come to a value whose margin is infinite. XGBoost's choice.
EPSILON = np.float32(1e-6)


class Link(ABC):
    domain: str

    @abstractmethod
    def allows(self, prediction: Floats) -> Bools:
        """Say which predictions lie in the `domain`."""

    @abstractmethod
    def to_margin(self, prediction: Floats) -> Floats:
        """Return the margins that give these predictions."""

    def from_margin(self, margin: Floats, n_threads: int = 1) -> Floats:
        """Return the predictions for margins of any shape, as a new array."""
        cells = read_only(np.asarray(margin, np.float32)).reshape(-1)
        out = np.empty(len(cells), np.float32)
        run_chunks(lambda part: self._invert(cells[part], out[part]), len(cells), n_threads)
        return out.reshape(margin.shape)

    @abstractmethod
    def _invert(self, margin: Floats, out: Floats) -> None:
        """Write the predictions for a flat run of margins."""


class Identity(Link):
    domain = "that is finite"

    def allows(self, prediction: Floats) -> Bools:
        return np.isfinite(prediction)

    def to_margin(self, prediction: Floats) -> Floats:
        return prediction.copy()

    def _invert(self, margin: Floats, out: Floats) -> None:
        out[:] = margin


class Logit(Link):
    domain = "from 0 to 1"

    def allows(self, prediction: Floats) -> Bools:
        return (prediction >= 0) & (prediction <= 1)

    def to_margin(self, prediction: Floats) -> Floats:
        return 0 - log(1 / np.clip(prediction, EPSILON, 1 - EPSILON) - 1)

    def _invert(self, margin: Floats, out: Floats) -> None:
        _sigmoid_each(margin, out)


class Log(Link):
    domain = "above 0"

    def allows(self, prediction: Floats) -> Bools:
        return prediction > 0

    def to_margin(self, prediction: Floats) -> Floats:
        return log(prediction)

    def _invert(self, margin: Floats, out: Floats) -> None:
        out[:] = exp(margin)


class LogOfOnePlus(Link):
    domain = "above -1"

    def allows(self, prediction: Floats) -> Bools:
        return prediction > -1

    def to_margin(self, prediction: Floats) -> Floats:
        return log1p(prediction)

    def _invert(self, margin: Floats, out: Floats) -> None:
        wide = margin.astype(np.float64)
        out[:] = np.where(np.abs(wide) < 1e-8, wide, exp(wide) - 1)


@kernel
def _sigmoid_each(margin: Floats, out: Floats) -> None:
    for i in range(len(margin)):
        out[i] = scalar_sigmoid32(margin[i])
