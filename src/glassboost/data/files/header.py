"""Find the header among a file's first lines: it is the row that holds the names asked for."""

import csv
import re
import statistics
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from glassboost.data.files.cells import column_key, read_cell, tidy

HEAD_ROWS = 100
_SEPARATORS = (",", "\t", ";", "|")
# A first row that counts from 0 over so many columns of fractions is no coincidence.
_MIN_NUMBERED_COLUMNS = 4


@dataclass(frozen=True)
class Header:
    """`above` are the rows before it and `below` the first after it. Without a header, no names.

    may_be_data : whether the names could as well be the first record
    """

    separator: str
    names: list[str]
    above: list[list[str]]
    below: list[list[str]]
    may_be_data: bool = False

    @property
    def n_rows(self) -> int:
        """The rows to skip to reach the data."""
        return len(self.above) + bool(self.names)

    def as_data(self) -> "Header":
        """The same rows with no header. Only words in a row of another width are then a title."""
        titles = [
            index
            for index, row in enumerate(self.above)
            if len(row) != len(self.names) and "text" in _kinds(row)
        ]
        start = titles[-1] + 1 if titles else 0
        rows = [*self.above, self.names, *self.below]
        while titles and not filled(rows[start]):
            start += 1
        return Header(self.separator, [], rows[:start], rows[start:])


def split_rows(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    csv.field_size_limit(2**31 - 1)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def filled(row: Iterable[str | None]) -> list[str]:
    return [text for cell in row if cell and (text := tidy(cell))]


def find_header(lines: Sequence[str], wanted: Collection[str]) -> Header:
    """Choose the separator and the row together, as a title or a ragged row misleads a sniffer."""
    names = {column_key(name) for name in wanted}
    choices = [_best_row(list(split_rows(lines, mark)), names, mark) for mark in _SEPARATORS]
    return _checked(max(choices, key=lambda choice: choice[0])[1], names)


def header_among(rows: list[list[str]], wanted: Collection[str]) -> Header:
    """Like `find_header`, for rows that are already split into cells."""
    names = {column_key(name) for name in wanted}
    return _checked(_best_row(rows, names, "")[1], names)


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


def _checked(header: Header, wanted: set[str]) -> Header:
    """The likeliest row for a header may be the first record of a file that has none."""
    if wanted.intersection(map(column_key, header.names)):
        return header
    kinds, cells = _kinds(header.names), filled(header.names)
    if len(header.names) > 1 and cells == [str(number) for number in range(len(cells))]:
        # pandas numbers the columns that have no names.
        has_fractions = any(re.search(r"\d[.,]\d", cell) for row in header.below for cell in row)
        is_plain = len(cells) >= _MIN_NUMBERED_COLUMNS and has_fractions
        return replace(header, may_be_data=not is_plain)
    if "text" not in kinds:
        return header.as_data()
    if kinds <= {"text", "missing"}:
        return header
    if wanted and all(re.fullmatch(r"f\d+", name) for name in wanted):
        return header.as_data()
    return replace(header, may_be_data=True)


def _kinds(row: list[str]) -> set[str]:
    return {read_cell(cell).kind for cell in row}
