"""Recognise the rows that people put around their data: units above it, totals and notes below.

A row is certain not to be data only if it cannot be read as data. One that can be read both ways
is doubtful, and the user decides.
"""

import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glassboost.data.files.cells import folded, read_cell, tidy
from glassboost.data.files.header import filled
from glassboost.data.files.units import DASHES, looks_like_unit
from glassboost.data.files.whole_columns import flags
from glassboost.foundation.arrays import Longs

Row = Sequence[str | None]

# A total is often shown with fewer digits than it has.
_ROUNDING = 0.005
# This many of the nearest rows show what kind of cell a column holds.
_KIND_ROWS = 200
# With fewer rows, figures stand out or add up by chance.
_MIN_ROWS = 8
_MIN_WORDS_OF_PROSE = 4
# The total of a table too long to add up is at least this many times its largest value.
_TIMES_A_LONG_TOTAL = 100
_TOTAL = re.compile(
    r"((grand|sub|overall)[- ]?)?(totals?|sum|summe|gesamt|gesamtergebnis|totale|totaal|suma|somme"
    r"|итого|всего|合計|合计|总计|합계)( ?[:(].*)?"
)
_SUBTOTAL = r"(?i)\b(sub-?)?total\b|zwischensumme|小計|小计"
_STATISTICS: dict[str, Callable[[list[float]], float]] = {
    **dict.fromkeys(("average", "avg", "mean", "mittelwert", "moyenne"), statistics.fmean),
    "median": statistics.median,
    "min": min,
    "max": max,
    "count": len,
    "std": lambda terms: float(np.std(terms, ddof=1)),
}
_REMARK = re.compile(
    r"[#*©(\[]|```|~~~|//|--|[^\W\d][^:]*: |\d+ (rows|records)"
    r"|(sources?|notes?|generated|exported|printed|copyright|confidential|end of|page)\b"
)


class Verdict(NamedTuple):
    """What a non-data row is, such as "a row of totals", and whether that is certain."""

    what: str
    is_certain: bool


@dataclass(frozen=True)
class KnownColumns:
    """What the model or the user says of a file's columns, by their index.

    categories : the folded names that the model has for each column of names
    numeric : the columns that must hold numbers, dates or times
    """

    categories: Mapping[int, set[str]]
    numeric: set[int]
    labels: Sequence[int]


class Neighbours:
    """The rows to compare a row with, the nearest first. `are_all` if the table has no others."""

    def __init__(
        self, cells: pa.RecordBatch, indices: Longs, known: KnownColumns, are_all: bool
    ) -> None:
        self._cells, self._indices = cells, indices
        self.known, self.are_all = known, are_all

    def __len__(self) -> int:
        return len(self._indices)

    def column(self, column: int, limit: int | None = None) -> Row:
        return self._cells[column].take(self._indices[:limit]).to_pylist()

    def kind(self, column: int) -> str:
        """The commonest kind of value in a column, or "text" if most cells are text."""
        if column in self.known.categories:
            return "text"
        kinds = [read_cell(cell).kind for cell in filled(self.column(column, _KIND_ROWS))]
        values = [kind for kind in kinds if kind not in ("text", "missing")]
        if len(values) > kinds.count("text") or column in self.known.numeric:
            return statistics.mode(values or ["number"])
        return "text"

    def holds_values(self, column: int) -> bool:
        return self.kind(column) != "text"

    def is_full(self, column: int) -> bool:
        """Whether nearly every row has a value in this column."""
        kinds = [read_cell(cell or "").kind for cell in self.column(column, _KIND_ROWS)]
        return 10 * kinds.count("missing") <= len(kinds)

    def has_category(self, column: int, text: str) -> bool:
        if folded(text) in self.known.categories.get(column, ()):
            return True
        others = set(self.column(column))
        return not self.holds_values(column) and folded(text) in map(folded, filled(others))

    def without_summaries(self, column: int) -> "Neighbours":
        """Leave out the nearest rows if they are totals or averages too."""
        words = self.column(column, _KIND_ROWS)
        first = next((at for at, word in enumerate(words) if not _names_a_summary(word or "")), 0)
        return Neighbours(self._cells, self._indices[first:], self.known, self.are_all)


def names_a_total(text: str) -> bool:
    return _TOTAL.fullmatch(folded(text)) is not None


def is_comment(row: Row, others: Neighbours) -> bool:
    """A comment, a footnote or a code fence. An id such as "#12" among similar ids is not."""
    first = row[0] or ""
    if not _is_remark(first) or read_cell(first).kind not in ("text", "missing"):
        return False
    column = filled(others.column(0, _KIND_ROWS))
    return not others.has_category(0, first) and 2 * sum(map(_is_remark, column)) <= len(column)


def reads_as_data(row: Row, below: Neighbours) -> bool:
    """Whether most of a row is filled, and each column of values has a value of its own kind."""
    if 2 * len(filled(row)) <= len(row):
        return False
    pairs = [(read_cell(cell or "").kind, below.kind(column)) for column, cell in enumerate(row)]
    fits = [own == usual for own, usual in pairs if usual != "text" and own != "missing"]
    return bool(fits) and all(fits)


def judge_repeated_header(row: Row, others: Neighbours) -> Verdict | None:
    names = {column: cell for column, cell in enumerate(row) if cell}
    is_certain = any(
        read_cell(name).kind == "text" and others.holds_values(column)
        for column, name in names.items()
    )
    if not is_certain and all(others.has_category(*pair) for pair in names.items()):
        return None
    return Verdict("a repeat of the header", is_certain)


def judge_units(row: Row, below: Neighbours) -> Verdict | None:
    """A row right below a header that has no value, but words or dashes in their place."""
    kinds = [read_cell(cell or "").kind for cell in row]
    if not set(kinds) <= {"text", "missing"}:
        return None
    words = {column: cell for column, cell in enumerate(row) if cell and kinds[column] == "text"}
    if any(below.has_category(*pair) for pair in words.items()):
        return None
    if units := [word for column, word in words.items() if below.holds_values(column)]:
        if any(re.search(r"(?<![\w^/])[-+]?\d(?!/)", unit) for unit in units):
            return None  # "about 12" is a bad value, not a unit.
        n_known = sum(map(looks_like_unit, units))
        is_certain = 2 * n_known > len(units) and (n_known > 1 or len(words) == 1)
        return Verdict("a row of units", is_certain)
    dashes = {at: tidy(cell) for at, cell in enumerate(row) if cell and tidy(cell) in DASHES}
    if all(below.has_category(*pair) for pair in dashes.items()):
        return None
    if words and any(dash in filled(below.column(column)) for column, dash in dashes.items()):
        return None  # A record in a file that writes a missing value as a dash.
    return Verdict("a row of units", is_certain=False)


def judge_closing_row(row: Row, above: Neighbours, is_ragged: bool) -> Verdict | None:
    """The last row that is left. One that is ragged, or that lacks its label, cannot be data."""
    verdict = _judge_note(row, above, is_ragged) or _judge_total(row, above)
    lacks_label = any(not filled(row[label : label + 1]) for label in above.known.labels)
    if verdict and (is_ragged or lacks_label):
        return verdict._replace(is_certain=True)
    return verdict


def find_subtotals(cells: pa.RecordBatch, data: Longs, known: KnownColumns) -> Longs:
    """Rows among `data` such as "East total", if each adds up those since the one before it."""
    for column, texts in enumerate(cells.columns):
        places = np.flatnonzero(flags(pc.match_substring_regex(texts, _SUBTOTAL))[data])
        if not len(places) or places[0] == len(data) - 1:
            continue
        for start, place in zip([0, *(places[:-1] + 1)], places, strict=True):
            row = [each[data[place]].as_py() or "" for each in cells.columns]
            # A grand total follows a subtotal at once.
            group = data[start:place] if start < place else np.delete(data, places)
            terms = Neighbours(cells, group, known, are_all=True)
            figures = {at: cell for at, cell in enumerate(row) if read_cell(cell).kind == "number"}
            adds_up = any(_equals(cell, terms.column(at), sum, 1) for at, cell in figures.items())
            if not adds_up or folded(row[column]) in known.categories.get(column, ()):
                break
        else:
            if places[-1] >= 2 * len(places):  # Groups of one row would only repeat it.
                return data[places]
    return data[:0]


def _judge_note(row: Row, above: Neighbours, is_ragged: bool) -> Verdict | None:
    first = tidy(row[0] or "")
    is_alone = len(row) > 1 and filled(row) == [first]
    if not (is_alone or is_ragged) or read_cell(first).kind != "text":
        return None
    is_prose = len(first.split()) >= _MIN_WORDS_OF_PROSE or names_a_total(first)
    if is_comment(row, above) or (is_alone and is_prose and not above.has_category(0, first)):
        return Verdict("a note", is_certain=above.holds_values(0))
    return None


def _judge_total(row: Row, above: Neighbours) -> Verdict | None:
    """Figures that add up may do so by chance, so it takes two more signs to be certain."""
    kinds = [read_cell(cell or "").kind for cell in row]
    words = {column: cell for column, cell in enumerate(row) if cell and kinds[column] == "text"}
    numbers = {column: row[column] or "" for column, kind in enumerate(kinds) if kind == "number"}
    if not numbers:
        return None
    doubtful, certain = Verdict("a row of totals", False), Verdict("a row of totals", True)
    has_gap = any(kind == "missing" and above.is_full(at) for at, kind in enumerate(kinds))
    # A file to score loses no row on arithmetic alone, as its user expects an answer for each.
    has_many_figures = len(numbers) > 1 and bool(above.known.labels)
    for column, word in words.items():
        if not _names_a_summary(word):
            continue
        data = above.without_summaries(column)
        if above.has_category(column, word):
            # A file to score gets an answer for the row. Training would learn from a total.
            may_be_total = names_a_total(word) and bool(above.known.labels)
            adds_up = may_be_total and any(_is_sum_of(numbers, rows) for rows in (above, data))
            return doubtful if adds_up else None
        statistic = sum if names_a_total(word) else _STATISTICS[folded(word).rstrip(":")]
        if above.holds_values(column):
            return certain if _summarizes(numbers, data, statistic) else doubtful
        if _all_equal(numbers, data, statistic, 3) and (has_gap or has_many_figures):
            return certain
        if statistic is sum:
            pairs = [(cell, data.column(at)) for at, cell in numbers.items()]
            fits = any(_equals(*pair, sum, 2) or _is_far_above(*pair) for pair in pairs)
        else:
            fits = _all_equal(numbers, data, statistic, 2) if data.are_all else has_gap
        return doubtful if fits or len(data) < len(above) else None

    is_striking = has_gap or (len(numbers) > 1 and (bool(words) or len(above) >= _MIN_ROWS))
    if not is_striking or not _all_equal(numbers, above, sum, 3):
        return None
    if any(above.has_category(*pair) for pair in words.items()):
        return None
    is_certain = any(map(above.holds_values, words)) or (has_gap and has_many_figures)
    return certain if is_certain and above.are_all else doubtful


def _is_sum_of(figures: dict[int, str], data: Neighbours) -> bool:
    """Whether all figures are their columns' sums, or one is and is far above its terms."""
    return _all_equal(figures, data, sum, 3) or any(
        _all_equal({at: cell}, data, sum, 3) and _is_far_above(cell, data.column(at))
        for at, cell in figures.items()
    )


def _summarizes(
    figures: dict[int, str], data: Neighbours, statistic: Callable[[list[float]], float]
) -> bool:
    """Whether any figure is the `statistic` of its column. In a file to score, all must be."""
    fits = [_all_equal({at: cell}, data, statistic, 1) for at, cell in figures.items()]
    return any(fits) if data.known.labels else all(fits)


def _all_equal(
    figures: dict[int, str],
    data: Neighbours,
    statistic: Callable[[list[float]], float],
    fewest_terms: int,
) -> bool:
    """Whether each figure is its column's `statistic`. For a long table, only sums are checked."""
    if data.are_all:
        return all(
            _equals(cell, data.column(at), statistic, fewest_terms) for at, cell in figures.items()
        )
    return statistic is sum and all(
        _is_far_above(cell, data.column(at), _TIMES_A_LONG_TOTAL) for at, cell in figures.items()
    )


def _equals(
    figure: str, column: Row, statistic: Callable[[list[float]], float], fewest_terms: int
) -> bool:
    for convention, shown in enumerate(read_cell(figure).values):
        terms = _numbers(column, convention)
        # A lone 1 in the last row of a sparse column is no sum, so ask for several terms.
        if shown is not None and sum(map(bool, terms)) >= fewest_terms:
            decimals = re.search(rf"[{'.,'[convention]}](\d+)", figure)
            last_digit = 10.0 ** -len(decimals[1]) if decimals and statistic is not sum else 0
            if abs(statistic(terms) - shown) <= max(_ROUNDING * abs(shown), last_digit / 2):
                return True
    return False


def _is_far_above(figure: str, column: Row, times: int = 3) -> bool:
    """Whether `figure` is `times` any value in `column`, as the total of a long table would be."""
    for convention, shown in enumerate(read_cell(figure).values):
        terms = _numbers(column, convention)
        if shown is not None and len(terms) >= _MIN_ROWS:
            return abs(shown) > times * max(map(abs, terms))
    return False


def _numbers(column: Row, convention: int) -> list[float]:
    values = (read_cell(cell).values[convention] for cell in filled(column))
    return [value for value in values if value is not None and np.isfinite(value)]


def _names_a_summary(text: str) -> bool:
    return names_a_total(text) or folded(text).rstrip(":") in _STATISTICS


def _is_remark(text: str) -> bool:
    return _REMARK.match(folded(text)) is not None
