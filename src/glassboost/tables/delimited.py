"""CSV, TSV and their kin. DuckDB splits the cells; here the data rows are told from the rest."""

import csv
import functools
import glob
import itertools
import re
from collections.abc import Collection, Iterator

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glassboost.errors import GlassboostError, counted
from glassboost.tables import furniture
from glassboost.tables.cells import tidy
from glassboost.tables.files import LocalFile
from glassboost.tables.furniture import Row
from glassboost.tables.header import filled, find_header, split_rows
from glassboost.tables.plain import flags
from glassboost.tables.source import Batch, Source, quoted

_HEAD_LINES = 100
_HEAD_CHARACTERS = 1 << 20
# How many rows at each end of the table are looked at for units, totals and notes.
_EDGE_ROWS = 40
# Totals that no word announces are found by adding up, in tables of a spreadsheet's size.
_SUM_ROWS = 20_000
# Read beyond the header's width, so that a row with too many cells shows.
_SPARE_COLUMNS = 2
_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_READ = """
    FROM read_csv($path, columns=$columns, delim=$separator, skip=$skip, compression=$compression,
        auto_detect=false, header=false, quote='"', escape='"', parallel=false, strict_mode=false,
        nullstr=$null, allow_quoted_nulls=false, null_padding=$pad, hive_partitioning=false)
"""


class DelimitedFile(Source):
    """`wanted` are names that the header should hold.

    A row of bare separators is an empty row. But in a file to be scored that has the `wanted`
    columns and no other, it is how a record with every value missing is written.
    """

    def __init__(self, file: LocalFile, wanted: Collection[str], keep: bool, scored: bool) -> None:
        self._file = file
        self._header = header = find_header(_first_lines(file), wanted)
        self.separator = header.separator
        below = [row for row in header.below if filled(row)]
        names = header.names or [f"f{column}" for column in range(len(below[0]))]
        first_width = len(below[0]) if below else 0
        while len(names) > 1 and not any(
            filled(row[len(names) - 1 : len(names)]) for row in [header.names, *below]
        ):
            names = names[:-1]  # A separator at the end of each line.
        self._widths = [len(names), len(header.names), max(first_width, len(names))]
        super().__init__(file.title, names, keep)
        self._keeps_gaps = scored and len(names) <= (len(wanted) or len(names))
        self._quotes_checked = False
        if above := [cell for row in header.above for cell in filled(row)]:
            self.note(f"skipped what stands above the header, from {quoted(above[0])} on.")
        if not header.names:
            self.note(f"has no header, so its columns are called f0 to f{len(names) - 1}.")

    def read(self) -> Iterator[Batch]:
        batches = self._split()
        batch, is_first = next(batches, None), True
        while batch is not None:
            following = next(batches, None)
            if following is not None and len(following.rows) < self.rows_a_batch:
                # The last rows are judged by those before them, so they stay together.
                batch, following = _joined(batch, following), next(batches, None)
            yield self._data_rows(batch, is_first, is_last=following is None)
            batch, is_first = following, False

    def place(self, row: int) -> str:
        return f"line {next(itertools.islice(self._row_lines(), row, None), '?')}"

    def _split(self) -> Iterator[Batch]:
        is_one_column = max(self._widths) == 1  # Only there is a blank line a missing value.
        n_columns = 1 if is_one_column else max(self._widths) + _SPARE_COLUMNS
        options = {
            "path": glob.escape(str(self._file.path)),
            "columns": {f"c{column}": "VARCHAR" for column in range(n_columns)},
            "separator": "\x1f" if is_one_column else self.separator,
            "skip": self._header.n_rows,
            "compression": self._file.compression or "none",
            # NULL marks a cell that is not there: in a short row, or on a blank line.
            "null": "" if is_one_column else "\x01",
            "pad": not is_one_column,
        }
        start = 0
        try:
            with duckdb.connect(config={**_OFFLINE, "temp_directory": ""}) as connection:
                connection.execute("SET enable_progress_bar = false")
                table = connection.sql(_READ, params=options)
                for cells in table.to_arrow_reader(self.rows_a_batch):
                    self._check_quotes(cells)
                    yield Batch(cells, np.arange(start, start + len(cells)))
                    start += len(cells)
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            if re.search("invalid unicode", str(error), re.IGNORECASE):
                raise self._file.encoding_error() from None
            reason = re.split(r"Possible (?:fix|Solution)|LINE \d", str(error))[0]
            reason = " ".join(reason.split())[:300]
            raise GlassboostError(f"{self.title} cannot be read: {reason}") from None

    def _check_quotes(self, cells: pa.RecordBatch) -> None:
        """A quote that is never closed swallows rows, and shows only as a line break in a cell."""
        texts = (np.frombuffer(column.buffers()[2] or b"", np.uint8) for column in cells.columns)
        if not self._quotes_checked and any((text == ord("\n")).any() for text in texts):
            self._quotes_checked = True
            for _ in self._row_lines(strict=True):
                pass

    def _row_lines(self, strict: bool = False) -> Iterator[int]:
        """The line on which each row starts."""
        with self._file.text() as lines:
            reader = split_rows(lines, self.separator, strict)
            line = 1
            try:
                for index, row in enumerate(reader):
                    if index >= self._header.n_rows and (row or max(self._widths) == 1):
                        yield line
                    line = reader.line_num + 1  # type: ignore[attr-defined]
            except csv.Error:
                raise GlassboostError(
                    f"{self.title}, line {line}: a quote is opened and not properly closed. "
                    'Inside quotes, write a quote as "".'
                ) from None

    def _data_rows(self, batch: Batch, is_first: bool, is_last: bool) -> Batch:
        cells, width = batch.cells, len(self.names)
        is_data = np.ones(len(cells), bool)
        n_cells = np.sum([flags(column.is_valid()) for column in cells.columns], axis=0)
        is_odd = ~np.isin(n_cells, [0, *self._widths])
        for spare in cells.columns[width:]:
            is_odd |= ~_is_blank(spare)

        is_empty = np.ones(len(cells), bool)
        for column in cells.columns:
            is_empty &= _is_blank(column)
            if not is_empty.any():
                break
        is_data &= ~is_empty
        self._skip_repeated_headers(cells, is_data)
        if is_first:
            self._skip_units(cells, is_data, is_odd)
        if is_last:
            self._skip_closing_rows(cells, is_data, is_odd, is_first and len(cells) < _SUM_ROWS)
        for index in np.flatnonzero(is_odd & is_data):
            self._skip_remark(_row(cells, index), int(batch.rows[index]))
            is_data[index] = False

        is_gap = is_empty & ~is_odd
        if is_last and is_data.any():
            # At the end it is a spreadsheet's leftover, unless it is a lone "".
            end = np.flatnonzero(is_data)[-1]
            is_gap[end:] &= n_cells[end:] == 1
        if self._keeps_gaps and is_gap.any():
            self.note("a row with no values is scored as one in which every value is missing.")
            is_data |= is_gap
        elif (is_empty & ~is_odd & (n_cells > 1)).any():
            self.note("skipped rows that have separators and no values.")
        cells = cells.select(range(width))
        if not is_data.all():
            cells = cells.filter(pa.array(is_data))
        return Batch(cells, batch.rows[is_data])

    def _skip_repeated_headers(self, cells: pa.RecordBatch, is_data: np.ndarray) -> None:
        names = self._header.names[: len(self.names)]
        if len(names) > 1:
            for index in np.flatnonzero(flags(pc.equal(cells[len(names) - 1], names[-1]))):
                if filled(_row(cells, index)) == filled(names):
                    self.note("skipped a repeat of the header.")
                    is_data[index] = False

    def _skip_units(self, cells: pa.RecordBatch, is_data: np.ndarray, is_odd: np.ndarray) -> None:
        indices = np.flatnonzero(is_data & ~is_odd)[:_EDGE_ROWS]
        rows = [
            ["" if tidy(cell or "") in self.missing else cell for cell in row]
            for row in _rows(cells, indices, len(self.names))
        ]
        for position, row in enumerate(rows[:2] if self._header.names else []):
            if not furniture.is_units(row, rows[position + 1 :]):
                return
            self.note(f"skipped a row of units below the header: {self._shown(row)}.")
            is_data[indices[position]] = False

    def _skip_closing_rows(
        self, cells: pa.RecordBatch, is_data: np.ndarray, is_odd: np.ndarray, add_up: bool
    ) -> None:
        indices = np.flatnonzero(is_data)
        rows = _rows(cells, indices[-_EDGE_ROWS:], len(self.names))
        while len(rows) > 1:
            row, index, indices = rows.pop(), indices[-1], indices[:-1]
            column = functools.partial(_column, cells, indices) if add_up else None
            if furniture.is_footer(row, rows) or (is_odd[index] and furniture.is_remark(row)):
                self.note(f"skipped a note below the data: {self._shown(row)}.")
            elif furniture.is_total(row, rows, column):
                self.note(f"skipped a row of totals below the data: {self._shown(row)}.")
            else:
                return
            is_data[index] = False

    def _skip_remark(self, row: Row, number: int) -> None:
        """Accept a row of the wrong width only if it is a comment."""
        n_cells, width = sum(cell is not None for cell in row), len(self.names)
        if n_cells == 1 and furniture.is_remark(row):
            self.note("skipped comment lines among the data.")
            return
        count = counted(n_cells, "field") if n_cells < len(row) else f"{n_cells} or more fields"
        advice = f" Quote any cell that holds {self.separator!r}." if n_cells > width else ""
        if number == 0 and n_cells == width + 1:
            advice += (
                " If each row starts with its name, as from R's write.table, put a "
                f"{self.separator!r} before the header."
            )
        raise GlassboostError(
            f"{self.title}, {self.place(number)}: the row has {count}, but the table has "
            f"{counted(width, 'column')}: {self._shown(row)}.{advice}"
        )

    def _shown(self, row: Row) -> str:
        return quoted(self.separator.join(cell for cell in row if cell is not None))


def _first_lines(file: LocalFile) -> list[str]:
    with file.text() as text:
        lines = text.readlines(_HEAD_CHARACTERS)
    if not any(re.search(r"[^\s,;|]", line) for line in lines):
        raise GlassboostError(f"{file.title} is empty.")
    if lines[0].count("\0") > len(lines[0]) // 4:
        raise file.encoding_error()
    start = next(index for index, line in enumerate(lines) if line.strip())
    return lines[: start + _HEAD_LINES]


def _joined(first: Batch, second: Batch) -> Batch:
    cells = pa.concat_batches([first.cells, second.cells])
    return Batch(cells, np.concatenate([first.rows, second.rows]))


def _is_blank(column: pa.Array) -> np.ndarray:
    return ~flags(pc.not_equal(pc.utf8_trim(column, " \t\r\n\0\x1a\u00a0"), ""))


def _rows(cells: pa.RecordBatch, indices: np.ndarray, width: int) -> list[Row]:
    columns = cells.take(indices).columns[:width]
    return list(zip(*(column.to_pylist() for column in columns), strict=True))


def _row(cells: pa.RecordBatch, index: np.intp) -> Row:
    return [column[index].as_py() for column in cells.columns]


def _column(cells: pa.RecordBatch, indices: np.ndarray, column: int) -> Row:
    return cells[column].take(indices).to_pylist()
