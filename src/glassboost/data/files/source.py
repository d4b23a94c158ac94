"""A table in a file, as batches of cells whose types are not known yet."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from glassboost.data.files.cells import column_key, tidy
from glassboost.data.schema import CategoryNames
from glassboost.foundation.arrays import Doubles, Longs
from glassboost.foundation.errors import GlassboostError, did_you_mean, listing

_CELLS_A_BATCH = 1_000_000
# What pandas calls an index with no name, in a CSV file that it read again and in Parquet.
_ROW_INDEX = re.compile(r"|Unnamed: 0(\.\d+)?|__index_level_\d+__")


@dataclass(frozen=True)
class Batch:
    """`cells` has a column for each of the source's names; `rows` is for `Source.place`.

    parsed : spares a second pass the work of the first
    repeats : how many of the file's rows each row stands for, if not one
    """

    cells: pa.RecordBatch
    rows: Longs
    parsed: dict[tuple[int, str], Doubles | None] = field(default_factory=dict)
    repeats: Longs | None = None


class Source(ABC):
    """The base of the formats that have columns. It can be read any number of times."""

    separator = ""
    why_empty = ""  # What a column with no values may have held.
    decimal_mark: str | None = None  # Set if the reader formatted the numbers itself.

    def __init__(self, title: str, names: Sequence[str], keep: bool) -> None:
        """`keep` holds the cells in memory after the first pass."""
        self.title = title
        self.names = [tidy(name) for name in names]
        self.rows_a_batch = max(1_000, _CELLS_A_BATCH // max(len(names), 1))
        self.missing: frozenset[str] = frozenset()  # The user's own markers.
        # By column, the row that states its unit, and that unit. Known after the first pass.
        self.stated_units: dict[int, tuple[int, str]] = {}
        self.index_names: Collection[str] = ()
        self._by_key: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            self._by_key.setdefault(column_key(name), []).append(column)
        self._keep = keep
        self._kept: list[Batch] = []
        self._said: set[str] = set()

    @abstractmethod
    def read(self) -> Iterator[Batch]:
        """Read the file again."""

    def place(self, row: int) -> str:
        """Say where a batch's row is in the file. This may be slow, so it is for errors."""
        return f"row {row + 1}"

    def declared_categories(self, column: int) -> CategoryNames:
        """A column's categories in the order of their codes, if the file stores that."""
        return ()

    def batches(self) -> Iterator[Batch]:
        if self._kept:
            yield from self._kept
            return
        seen: list[Batch] = []
        n_batches = 0
        for batch in self.read():
            if len(batch.rows):
                n_batches += 1
                seen = [*seen, batch] if self._keep else [batch]
                yield batch
        if not n_batches:
            raise GlassboostError(f"{self.title} has no data rows.")
        if len(seen) == n_batches:
            self._kept = seen

    def find_all(self, name: str) -> list[int]:
        """The columns called `name`, or failing that, those whose name is written differently."""
        alike = self._by_key.get(column_key(name), [])
        return [column for column in alike if self.names[column] == tidy(name)] or alike

    def find(self, name: str, purpose: str) -> int:
        columns = self.find_all(name)
        if not columns:
            hint = did_you_mean(name, self.names) or f" Its columns are {listed(self.names)}."
            if len(self.names) == 1 and self.separator:
                hint += " Only a comma, a tab, a semicolon or a bar can separate columns."
            raise GlassboostError(f"{self.title} has no column {name!r} {purpose}.{hint}")
        if len(columns) > 1:
            raise GlassboostError(
                f"{self.title} has a duplicate column name: columns {columns[0] + 1} and "
                f"{columns[1] + 1} are both called {name!r}. Rename one of them."
            )
        return columns[0]

    def note(self, message: str) -> None:
        """Tell the user, once, how something in the file was interpreted."""
        if message not in self._said:
            self._said.add(message)
            logging.getLogger("glassboost").info("%s: %s", self.title, message)

    def error(self, row: int, column: int, problem: str) -> GlassboostError:
        return GlassboostError(
            f"{self.title}, {self.place(row)}, column {self.names[column]!r}: {problem}"
        )


def is_row_index(name: str, index_names: Collection[str]) -> bool:
    """`index_names` are the columns that the file itself declares as pandas' index."""
    return name in index_names or _ROW_INDEX.fullmatch(name) is not None


def index_note(name: str, column: int) -> str:
    if _ROW_INDEX.fullmatch(name):
        return (
            f"left out column {column + 1}, which has no name, as a saved row index has. "
            "To use it, give it a name."
        )
    return (
        f"left out {name!r}, which is the index that pandas saved. "
        "To use it, call reset_index() before saving."
    )


def quoted(text: object) -> str:
    """Show a cell on one short line, with no control characters."""
    return repr(text[:57] + "..." if isinstance(text, str) and len(text) > 60 else text)


def listed(names: Sequence[object], limit: int = 12) -> str:
    return listing(names, limit, quoted)
