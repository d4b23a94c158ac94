"""What labels on a small scale change about gains, which grow with the square of the labels."""

from dataclasses import dataclass

import numpy as np

from glassboost.foundation.arrays import Doubles
from glassboost.grow.rules import MIN_GAIN

# Labels that deviate by less are small. It is just under 0.01, which float32 labels may round to.
SMALL_DEVIATION = 0.0099
# In a vector tree, a target with a hundredth of another's deviation has no say in the splits.
_OUTWEIGHED = 0.01


@dataclass(frozen=True, eq=False)
class GainScale:
    """floors : (outputs,), what a split of that output's trees must gain more than
    factors : (outputs,), by which a vector tree's search multiplies its gradients
    pair_factors : (outputs,), by which built-in gradients and hessians are multiplied, or None
    """

    floors: Doubles
    factors: Doubles
    pair_factors: Doubles | None = None

    @classmethod
    def plain(cls, n_outputs: int) -> "GainScale":
        """XGBoost's, which takes no notice of the labels."""
        return cls(np.full(n_outputs, float(MIN_GAIN)), np.ones(n_outputs))

    @classmethod
    def of(cls, deviations: Doubles) -> "GainScale":
        """deviations : (outputs,), the standard deviation of each one's labels"""
        is_small = (deviations > 0) & (deviations < SMALL_DEVIATION)
        is_outweighed = is_small & (deviations < _OUTWEIGHED * deviations.max())
        ratios = deviations.max() / np.where(is_outweighed, deviations, np.inf)
        # Large labels never meet the floor. Without it, small ones grow the same trees.
        floors = np.where(is_small, 0, float(MIN_GAIN))
        return cls(floors, np.where(is_outweighed, ratios, 1))
