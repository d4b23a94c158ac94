"""The edges of every feature's bins."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glassboost.arrays import Bools, Floats, Longs


@dataclass(frozen=True, eq=False)
class Cuts:
    """Feature j owns the bins `offsets[j]:offsets[j + 1]`, and always at least one.

    values : (bins,), a numeric bin's upper cut, or a categorical bin's code (0, 1, 2, ...)
    floors : (features,), a threshold that lies below all of a numeric feature's values
    """

    offsets: Longs
    values: Floats
    floors: Floats
    is_categorical: Bools

    @property
    def n_features(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def slot_offsets(self) -> Longs:
        """Where each feature starts in a histogram: its bins, then one slot for missing values."""
        return self.offsets + np.arange(len(self.offsets))
