"""How well a quantity is known: its certainty and its tolerance."""

from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np


class Certainty(StrEnum):
    RECORDED = "recorded"  # Seen in training, or stored in the model file.
    VERIFIED = "verified"  # The numbers that the model stores agree with it.
    GIVEN = "given"  # Given by the user. The model neither confirms nor contradicts it.
    INFERRED = "inferred"  # Estimated from the model or the data.
    UNKNOWN = "unknown"  # Only a default, or contradicted by the model.

    @property
    def is_guess(self) -> bool:
        return self in (Certainty.INFERRED, Certainty.UNKNOWN)


class Tolerance(NamedTuple):
    """How far two values of a quantity can be apart through rounding alone."""

    relative: float = 0.0
    absolute: float = 0.0

    def widest(self, other: "Tolerance") -> "Tolerance":
        return Tolerance(max(self.relative, other.relative), max(self.absolute, other.absolute))

    def differ(self, x: Any, y: Any, scale: Any = None) -> Any:
        """Return, element by element, whether `x` and `y` differ by more than rounding.

        scale : the size that `relative` applies to. The default is that of `x`.
        """
        with np.errstate(invalid="ignore"):  # Infinite values are compared by `not_equal`.
            allowed = self.relative * np.abs(x if scale is None else scale) + self.absolute
            return np.not_equal(x, y) & ~(np.abs(np.subtract(x, y)) <= allowed)


EXACT = Tolerance()
