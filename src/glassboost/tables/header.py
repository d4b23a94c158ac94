"""Find the header among a file's first lines: it is the row that holds the names asked for."""

import csv
import statistics
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from glassboost.tables.cells import column_key, read_cell, tidy

_SEPARATORS = (",", "\t", ";", "|")


@dataclass(frozen=True)
class Header:
    """`above` are the rows before it and `below` the first after it. Without a header, no names."""

    separator: str
    names: list[str]
    above: list[list[str]]
    below: list[list[str]]

    @property
    def n_rows(self) -> int:
        """The rows to skip to reach the data."""
        return len(self.above) + bool(self.names)


def split_rows(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    csv.field_size_limit(2**31 - 1)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def filled(row: Iterable[str | None]) -> list[str]:
    return [text for cell in row if cell and (text := tidy(cell))]


def find_header(lines: Sequence[str], wanted: Collection[str]) -> Header:
    """Choose the separator and the row together, as a title or a ragged row misleads a sniffer."""
    names = {column_key(name) for name in wanted}
    choices = [_best_row(list(split_rows(lines, mark)), names, mark) for mark in _SEPARATORS]
    (n_found, *_), header = max(choices, key=lambda choice: choice[0])
    if n_found or not _is_data(header.names):
        return header
    return Header(header.separator, [], header.above, [header.names, *header.below])


def _best_row(
    rows: list[list[str]], names: set[str], separator: str
) -> tuple[tuple[int, ...], Header]:
    widths = [len(row) for row in rows if filled(row)]
    usual_width = statistics.mode(reversed(widths or [0]))
    fullest = min(usual_width, max(len(filled(row)) for row in rows))

    def score(row: list[str]) -> tuple[int, bool, bool]:
        cells = filled(row)
        # Next to a title that repeats the label's name, the header is the wide one.
        is_wide = 2 * len(cells) > fullest or (len(row) == 2 and not row[0] and bool(cells))
        return len(names.intersection(map(column_key, cells))), is_wide, len(row) >= usual_width

    best = max(range(len(rows)), key=lambda index: score(rows[index]))
    width = len(rows[best])
    n_alike = sum(len(row) == width for row in rows[best:])
    # Any separator that a file lacks gives rows of one cell, all alike.
    rank = (score(rows[best])[0], width > 1 and usual_width > 1, n_alike * (width > 1), width)
    return rank, Header(separator, rows[best], rows[:best], rows[best + 1 :])


def _is_data(row: list[str]) -> bool:
    """pandas numbers the columns that have no names, so 0, 1, 2 is a header."""
    if len(row) > 1 and filled(row) == [str(number) for number in range(len(filled(row)))]:
        return False
    kinds = [read_cell(cell).kind for cell in row]
    return "number" in kinds and "text" not in kinds
