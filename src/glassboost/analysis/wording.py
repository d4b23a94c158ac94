"""How cells read in every analysis."""

import numpy as np


def exact(value: float) -> str:
    """Write a float32 with the fewest digits that tell it from its neighbours."""
    return "missing" if value != value else str(np.float32(value)).removesuffix(".0")
