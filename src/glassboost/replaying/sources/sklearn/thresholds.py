"""scikit-learn sends a row left if its float64 value is `<=` a float64 threshold.

A `Model` sends it left if its float32 value is `<` a float32 threshold.
"""

import numpy as np

from glassboost.data.cuts import NO_LIMIT
from glassboost.foundation.arrays import Doubles, Floats
from glassboost.replaying.sources.rounding import LARGEST_VALUE

# These bits are 0 in a float32, and in the midpoint of two that are near each other.
_LOW_BITS = 2**20 - 1


def as_float32(thresholds: Doubles) -> Floats:
    """Return the thresholds that divide data of the type that the model was fitted on.

    Only the float32 nearest to a threshold is in doubt. A threshold from float64 data is often one
    of its values, which goes left and rounds to that float32. So it goes left too. After float32
    data it is a value of its own, and is compared as it is.
    """
    limited = np.clip(thresholds, -LARGEST_VALUE, np.nextafter(LARGEST_VALUE, np.float32(0)))
    nearest = limited.astype(np.float32)
    goes_right = (nearest > limited) & (limited.view(np.int64) & _LOW_BITS == 0)
    converted = np.where(goes_right, nearest, np.nextafter(nearest, NO_LIMIT))
    return np.where(thresholds == np.inf, NO_LIMIT, converted)
