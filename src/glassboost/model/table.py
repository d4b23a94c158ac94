"""Many objects of a model file, stored by field, so that all trees are read and written at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from glassboost.foundation.arrays import Array, Longs


@dataclass(frozen=True, eq=False)
class Lists:
    """One list of numbers for each object. List i is `values[offsets[i]:offsets[i + 1]]`."""

    values: Array
    offsets: Longs

    def __getitem__(self, row: int) -> Array:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> Longs:
        return self.offsets[1:] - self.offsets[:-1]

    def split(self) -> list[Array]:
        values = self.values
        return [values[start:stop] for start, stop in pairwise(self.offsets.tolist())]


@dataclass(frozen=True, eq=False)
class Table:
    """Objects that have the same keys. In a document's list, it stands for all of its rows.

    columns : by key, a `Table` of objects, the `Lists` of arrays, or a list of any values
    """

    n_rows: int
    columns: dict[str, Any]

    @classmethod
    def of(cls, objects: Sequence[dict[str, Any]]) -> "Table":
        return cls(len(objects), {key: [each[key] for each in objects] for key in objects[0]})

    def __getitem__(self, row: int) -> dict[str, Any]:
        return {key: column[row] for key, column in self.columns.items()}


def interleave(pieces: Sequence[bytes | list[bytes]], n_rows: int) -> list[bytes]:
    """Return the pieces of each row in turn. A list has one for each row; other pieces repeat."""
    parts = [b""] * (n_rows * len(pieces))
    for place, piece in enumerate(pieces):
        parts[place :: len(pieces)] = piece if isinstance(piece, list) else [piece] * n_rows
    return parts
