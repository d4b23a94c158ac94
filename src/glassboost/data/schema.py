"""What a table's columns are called and what they hold. A model keeps its training schema."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from glassboost.arrays import Bools

CategoryNames = tuple[str, ...] | tuple[int, ...]


@dataclass(frozen=True)
class Schema:
    """`types` uses XGBoost's words: "float", "int", "i" (bool), "q" and "c" (categorical).

    `categories` maps a column to its names in code order. A column of plain codes has none.
    """

    n_columns: int
    names: tuple[str, ...] | None = None
    types: tuple[str, ...] | None = None
    categories: Mapping[int, CategoryNames] = field(default_factory=dict)

    def name(self, column: int) -> str:
        return self.names[column] if self.names else f"f{column}"

    @property
    def is_categorical(self) -> Bools:
        if not self.types:
            return np.zeros(self.n_columns, bool)
        return np.array(self.types) == "c"
