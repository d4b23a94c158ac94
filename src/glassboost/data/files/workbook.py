"""Spreadsheet workbooks. Calamine reads a sheet, whose cells are then spelt as in a CSV file."""

import decimal
from collections.abc import Iterator
from datetime import date, time, timedelta
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from glassboost.data.files.cells import column_key, folded, read_cell
from glassboost.data.files.grid import Expected, Grid
from glassboost.data.files.header import HEAD_ROWS, header_among
from glassboost.data.files.local_file import LocalFile
from glassboost.data.files.non_data_rows import names_a_total
from glassboost.data.files.source import Batch, listed
from glassboost.data.files.uncomputed_cells import UncomputedCell, uncomputed_cells
from glassboost.foundation.errors import GlassboostError, did_you_mean


class Sheet(Grid):
    why_empty = " If it holds formulas, save the workbook from a program that computes them."

    def __init__(self, file: LocalFile, name: str | None, expected: Expected, keep: bool) -> None:
        sheet = _read_sheet(file, name, expected)
        title = f"{file.title}, sheet {sheet.name!r}"
        if sheet.start is None:
            raise GlassboostError(f"{title} is empty.")
        self._first_row = sheet.start[0] + 1
        uncomputed = _uncomputed(file, sheet)
        self._rows = _cells_as_shown(sheet, uncomputed)
        # A cell of text such as "1,5" needs a decimal mark, which the stored numbers cannot show.
        texts = {cell for row in self._rows for cell in row if isinstance(cell, str)}
        self._avoids_marks = any(map(_needs_decimal_mark, texts))
        head = [[_as_text(cell, False) for cell in row] for row in self._rows[:HEAD_ROWS]]
        super().__init__(title, header_among(head, expected.names), expected, keep)
        self.decimal_mark = None if self._avoids_marks else "."
        self._refuse_formulas([cell for cell in uncomputed if cell.error is None])

    def place(self, row: int) -> str:
        return f"row {self._first_row + self._header.n_rows + row}"

    def _refuse_formulas(self, formulas: list[UncomputedCell]) -> None:
        """Without a result, a formula would be a missing value, and a row of them would be lost."""
        rows, is_scored = self._rows[self._header.n_rows :], self._expected.is_scored
        used = {*self._known.numeric, *self._known.categories, *self._known.labels}
        if is_scored and not self._expected.names:
            used = set(range(len(self.names)))
        elif formulas and not is_scored:
            used |= {at for row in rows for at, cell in enumerate(row) if cell != ""}
        for number, column, _ in formulas:
            if (row := number - self._header.n_rows) < 0:
                continue
            values = [cell for cell in rows[row] if cell != ""] if row < len(rows) else []
            if not is_scored and values and names_a_total(str(values[0])):
                continue
            if column in used or (is_scored and not values):
                raise GlassboostError(
                    f"{self.title}, {self.place(row)}: a formula has no saved result. Open the "
                    "workbook in a spreadsheet program and save it, which computes the results."
                )

    def _split(self) -> Iterator[Batch]:
        rows = self._rows[self._header.n_rows :]
        for start in range(0, len(rows), self.rows_a_batch):
            columns = [
                pa.array([_as_text(cell, self._avoids_marks) for cell in column], pa.string())
                for column in zip(*rows[start : start + self.rows_a_batch], strict=True)
            ]
            cells = pa.record_batch(columns, [f"c{column}" for column in range(len(columns))])
            yield Batch(cells, np.arange(start, start + len(cells)))


def _read_sheet(file: LocalFile, name: str | None, expected: Expected) -> CalamineSheet:
    try:
        with file.binary() as stream, CalamineWorkbook.from_filelike(stream) as book:
            if name is None:
                return _only_table(book, file.title, expected)
            alike = [other for other in book.sheet_names if folded(other) == folded(name)]
            if name not in book.sheet_names and len(alike) != 1:
                raise GlassboostError(
                    f"{file.title} has no sheet {name!r}. Its sheets are "
                    f"{listed(book.sheet_names)}.{did_you_mean(name, book.sheet_names)}"
                )
            return book.get_sheet_by_name(name if name in alike else alike[0])
    except PasswordError:
        raise GlassboostError(f"{file.title} has a password. Save a copy without it.") from None
    except CalamineError as error:
        raise GlassboostError(
            f"{file.title} is a damaged Excel workbook, or an archive of another kind: {error}"
        ) from None


def _only_table(book: CalamineWorkbook, title: str, expected: Expected) -> CalamineSheet:
    """The one visible sheet that has cells or, of several, the one that has the columns."""
    visible = [
        book.get_sheet_by_name(sheet.name)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    sheets = [sheet for sheet in visible if sheet.start is not None]
    if not sheets:
        raise GlassboostError(f"{title} is empty: no visible sheet has a value.")
    wanted = set(map(column_key, expected.names))
    fitting = [
        sheet
        for sheet in sheets
        if any(
            wanted <= {column_key(_as_text(cell, False)) for cell in row}
            for row in sheet.to_python(nrows=HEAD_ROWS)
        )
    ]
    only, *others = fitting or sheets
    if others:
        raise GlassboostError(
            f"{title} has several sheets that may hold the table: "
            f"{listed([sheet.name for sheet in fitting or sheets])}. Choose one with --sheet."
        )
    return only


def _uncomputed(file: LocalFile, sheet: CalamineSheet) -> list[UncomputedCell]:
    """Return them counted from the sheet's first cell, as Calamine's rows are."""
    top, left = sheet.start or (0, 0)
    try:
        with file.binary() as stream:
            found = uncomputed_cells(stream, sheet.name)
    except (BadZipFile, KeyError, ParseError, ValueError) as error:
        raise GlassboostError(f"{file.title} is a damaged Excel workbook: {error}") from None
    return [UncomputedCell(row - top, column - left, error) for row, column, error in found]


def _cells_as_shown(sheet: CalamineSheet, uncomputed: list[UncomputedCell]) -> list[list[Any]]:
    """A cell that is merged over several rows is stored in the first, and belongs to each."""
    rows: list[list[Any]] = sheet.to_python()
    for at, column, error in uncomputed:
        if error and 0 <= at < len(rows) and 0 <= column < sheet.width:
            rows[at][column] = error
    top, left = sheet.start or (0, 0)
    for (first, column), (last, _) in sheet.merged_cell_ranges or ():
        if 0 <= first - top < len(rows) and 0 <= column - left < sheet.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    return rows


def _needs_decimal_mark(text: str) -> bool:
    kind, values, _ = read_cell(text)
    return kind == "number" and len(set(values)) > 1


def _as_text(cell: Any, avoids_marks: bool) -> str:
    """With `avoids_marks`, 1.25 is "125e-2", which reads the same under either decimal mark."""
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")  # A workbook stores whole numbers as floats.
        if avoids_marks and "." in text:
            sign, digits, exponent = decimal.Decimal(text).as_tuple()
            return f"{'-' if sign else ''}{''.join(map(str, digits))}e{exponent}"
        return text
    if isinstance(cell, date | time):
        return cell.isoformat()
    return str(cell).lower() if isinstance(cell, bool) else str(cell)
