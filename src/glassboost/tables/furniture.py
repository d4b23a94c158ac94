"""Recognise the rows that people put around their data: units above it, totals and notes below.

Each test compares a row with its neighbours, and asks for enough that a data row does not pass.
"""

import re
from collections.abc import Callable, Sequence

from glassboost.tables.cells import folded, read_cell
from glassboost.tables.header import filled

Row = Sequence[str | None]

# A total is often shown with fewer digits than it has.
_ROUNDING = 0.005
_TOTAL = re.compile(
    r"((grand|sub|overall)[- ]?)?(totals?|sum|summe|gesamt|gesamtergebnis|totale|totaal|suma|somme"
    r"|итого|всего|合計|合计|总计|합계)( ?[:(].*)?"
)
_STATISTIC = re.compile(r"(average|avg|mean|median|min|max|count|std|mittelwert|moyenne):?")
_REMARK = re.compile(
    r"[#*©(\[]|```|~~~|//|--|[^\W\d][^:]*: |\d+ (rows|records)"
    r"|(sources?|notes?|generated|exported|printed|copyright|confidential|end of|page)\b"
)


def names_a_total(text: str) -> bool:
    return _TOTAL.fullmatch(folded(text)) is not None


def is_remark(row: Row) -> bool:
    """A comment, a footnote or a code fence."""
    return _REMARK.match(folded(row[0] or "")) is not None


def is_units(row: Row, below: Sequence[Row]) -> bool:
    """Words over the columns of numbers, and no value that the other columns hold."""
    n_units = n_other_words = 0
    for cell, column in zip(row, zip(*below, strict=True), strict=False):
        kind = read_cell(cell or "").kind
        if kind == "missing":
            continue
        assert cell is not None
        if kind != "text":
            return False
        if _holds_values(column):
            if re.search(r"(?<![\w^/])[-+]?\d(?!/)", cell):
                return False  # "about 12" is a bad value, not a unit.
            n_units += 1
        elif folded(cell) in map(folded, filled(column)):
            return False
        else:
            n_other_words += 1
    return n_units > 1 or (n_units == 1 and not n_other_words)


def is_footer(row: Row, above: Sequence[Row]) -> bool:
    """A note below the table: text in the first cell alone."""
    cells = filled(row)
    if len(cells) != 1 or len(row) == 1 or not filled(row[:1]):
        return False
    column = [other[0] for other in above]
    if read_cell(cells[0]).kind != "text" or cells[0] in filled(column):
        return False
    is_prose = " " in cells[0] and (row[-1] is None or _holds_values(column))
    return is_prose or is_remark(row)


def is_total(row: Row, above: Sequence[Row], whole_column: Callable[[int], Row] | None) -> bool:
    """A row that sums up the others. `whole_column` gives all cells above it, if at hand."""
    kinds = [read_cell(cell or "").kind for cell in row]
    words = [column for column, kind in enumerate(kinds) if kind == "text"]
    numbers = [column for column, kind in enumerate(kinds) if kind == "number"]
    if not numbers or not above:
        return False
    is_statistic = False
    for index in words:
        word, column = row[index] or "", [other[index] for other in above]
        if folded(word) in map(folded, filled(column)):
            return False
        if names_a_total(word):
            return True
        if _STATISTIC.fullmatch(folded(word)):
            # "Average" may be a grade, unless it stands among numbers or its row has gaps.
            if _holds_values(column) or "missing" in kinds or names_a_total(column[-1] or ""):
                return True
            is_statistic = True
    # Figures alone must be unlikely to add up by chance.
    stands_out = bool(words) or "missing" in kinds
    if whole_column is None or (not stands_out and (len(numbers) < 2 or len(above) < 8)):
        return False
    return all(_sums_up(row[at] or "", whole_column(at), is_statistic) for at in numbers)


def _holds_values(column: Row) -> bool:
    kinds = [read_cell(cell).kind for cell in filled(column)]
    return 2 * kinds.count("text") < len(kinds) - kinds.count("missing")


def _sums_up(total: str, column: Row, as_mean: bool) -> bool:
    for convention, shown in enumerate(read_cell(total).values):
        values = [read_cell(cell).values[convention] for cell in filled(column)]
        terms = [value for value in values if value is not None]
        # A lone 1 in the last row of a sparse column is no sum, so ask for several terms.
        if shown and sum(map(bool, terms)) > 2:
            exact = sum(terms) / (len(terms) if as_mean else 1)
            if abs(exact - shown) <= _ROUNDING * abs(shown):
                return True
    return False
