"""What the tree builder draws random numbers for. Each purpose has a stream of its own."""

from enum import IntEnum
from typing import Any

from glassboost.foundation.hashing import combine
from glassboost.foundation.kernel import inline


class Draw(IntEnum):
    """These numbers are hashed into every draw, so changing one changes users' models."""

    ROWS = 1
    TREE_COLUMNS = 2
    LEVEL_COLUMNS = 3
    NODE_COLUMNS = 4
    DROPS = 5
    COORDINATES = 16


@inline
def draw_key(seed: int, draw: int, iteration: int, tree: int) -> Any:
    """Return what `hash_of` does for these four."""
    return combine(combine(combine(combine(0, seed), draw), iteration), tree)
