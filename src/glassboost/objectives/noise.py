"""The standard distributions that `survival:aft` offers for the noise in ln(time)."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from glassboost.foundation.arrays import Doubles
from glassboost.foundation.portable_math import HALF_LOG_TWO_PI, erfc, exp, log1p


class Density(NamedTuple):
    """A density and its first two derivatives. Far out they may be NaN, which stands for 0."""

    value: Doubles
    slope: Doubles
    curvature: Doubles


class Noise(ABC):
    # Where -ln(density) heads as z goes to (-inf, +inf): its slope and its curvature.
    far_slopes: tuple[float, float]
    far_curvatures: tuple[float, float]

    @abstractmethod
    def density(self, z: Doubles) -> Density: ...

    @abstractmethod
    def log_density(self, z: Doubles) -> Doubles: ...

    @abstractmethod
    def cdf(self, z: Doubles) -> Doubles:
        """Return P(Z <= z) with XGBoost's rounding, which decides where derivatives underflow."""

    @abstractmethod
    def tails(self, z: Doubles) -> tuple[Doubles, Doubles]:
        """Return P(Z <= z) and P(Z > z), each accurate however small."""


class Normal(Noise):
    far_slopes = (-np.inf, np.inf)
    far_curvatures = (1.0, 1.0)

    def density(self, z: Doubles) -> Density:
        value = exp(-z * z / 2) / math.sqrt(2 * math.pi)
        return Density(value, -z * value, (z * z - 1) * value)

    def log_density(self, z: Doubles) -> Doubles:
        return -z * z / 2 - HALF_LOG_TWO_PI

    def cdf(self, z: Doubles) -> Doubles:
        return 0.5 * (1 + np.copysign(1 - erfc(np.abs(z) / math.sqrt(2)), z))

    def tails(self, z: Doubles) -> tuple[Doubles, Doubles]:
        small = 0.5 * erfc(np.abs(z) / math.sqrt(2))
        return np.where(z < 0, small, 1 - small), np.where(z < 0, 1 - small, small)


class Logistic(Noise):
    far_slopes = (-1.0, 1.0)
    far_curvatures = (0.0, 0.0)

    def density(self, z: Doubles) -> Density:
        odds = exp(z)
        square = (1 + odds) * (1 + odds)
        value = odds / square
        curvature = value * (odds * odds - 4 * odds + 1) / square
        return Density(value, value * (1 - odds) / (1 + odds), curvature)

    def log_density(self, z: Doubles) -> Doubles:
        return -np.abs(z) - 2 * log1p(exp(-np.abs(z)))

    def cdf(self, z: Doubles) -> Doubles:
        odds = exp(np.minimum(z, 700))
        return odds / (1 + odds)

    def tails(self, z: Doubles) -> tuple[Doubles, Doubles]:
        return self.cdf(z), self.cdf(-z)


class Extreme(Noise):
    """The smallest extreme value, which makes the time itself Weibull."""

    far_slopes = (-1.0, np.inf)
    far_curvatures = (0.0, np.inf)

    def density(self, z: Doubles) -> Density:
        hazard = exp(z)
        value = hazard * exp(-hazard)
        return Density(value, (1 - hazard) * value, (hazard * hazard - 3 * hazard + 1) * value)

    def log_density(self, z: Doubles) -> Doubles:
        return z - exp(np.minimum(z, 80))  # Keeps the loss within float32.

    def cdf(self, z: Doubles) -> Doubles:
        return 1 - exp(-exp(z))

    def tails(self, z: Doubles) -> tuple[Doubles, Doubles]:
        hazard = exp(z)
        above = exp(-hazard)
        return np.where(hazard < 1e-5, hazard * (1 - hazard / 2), 1 - above), above


NOISES: dict[str, Noise] = {"normal": Normal(), "logistic": Logistic(), "extreme": Extreme()}
