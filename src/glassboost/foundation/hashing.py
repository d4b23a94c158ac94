"""One 64-bit hash, for digests and for counter-based randomness.

A random draw is a hash of what it is for, such as (seed, round, tree, row). There is no generator
state, so a draw does not depend on threads, workers or where a run was resumed.
"""

from typing import Any

import numpy as np

from glassboost.foundation.arrays import Hashes
from glassboost.foundation.kernel import inline


def _combine(key: Any, value: Any) -> Any:
    # The finaliser of SplitMix64 (Steele, Lea and Flood, 2014) on a stream that starts at `key`.
    bits = np.uint64(key) + (np.uint64(value) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def _to_uniform(bits: Any) -> Any:
    return (np.float64(bits >> np.uint64(12)) + 0.5) * 2.0**-52


# For kernels: hash `value` under `key`, and turn a hash into a float64 strictly inside (0, 1).
combine = inline(_combine)
to_uniform = inline(_to_uniform)


def hash_of(*parts: Any) -> Hashes:
    """Chain `combine` over integers or integer arrays, which broadcast against each other."""
    key = np.uint64(0)
    with np.errstate(over="ignore"):
        for part in parts:
            key = _combine(key, np.asarray(part).astype(np.uint64))
    return key  # type: ignore[return-value]
