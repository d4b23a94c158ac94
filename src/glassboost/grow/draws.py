"""What the tree builder draws random numbers for. Each purpose has a stream of its own."""

from enum import IntEnum


class Draw(IntEnum):
    """These numbers are hashed into every draw, so changing one changes users' models."""

    ROWS = 1
    TREE_COLUMNS = 2
    LEVEL_COLUMNS = 3
    NODE_COLUMNS = 4
