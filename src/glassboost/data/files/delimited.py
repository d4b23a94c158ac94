"""CSV, TSV and other delimited text files. DuckDB splits them into cells."""

import csv
import glob
import itertools
import re
from collections.abc import Iterator

import duckdb
import numpy as np
import pyarrow as pa

from glassboost.data.files.grid import Expected, Grid
from glassboost.data.files.header import HEAD_ROWS, find_header, split_rows
from glassboost.data.files.local_file import LocalFile
from glassboost.data.files.source import Batch
from glassboost.foundation.errors import GlassboostError

_HEAD_CHARACTERS = 1 << 20
# Read beyond the header's width, so that a row with too many cells shows.
_SPARE_COLUMNS = 2
_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_READ = """
    FROM read_csv($path, columns=$columns, delim=$separator, skip=$skip, compression=$compression,
        auto_detect=false, header=false, quote='"', escape='"', parallel=false, strict_mode=false,
        nullstr=$null, allow_quoted_nulls=false, null_padding=$pad, hive_partitioning=false)
"""


class DelimitedFile(Grid):
    def __init__(self, file: LocalFile, expected: Expected, keep: bool) -> None:
        header = find_header(_first_lines(file), expected.names)
        super().__init__(file.title, header, expected, keep)
        self._file, self.separator = file, header.separator
        self._quotes_checked = False

    def place(self, row: int) -> str:
        lines = itertools.islice(self._row_lines(), self._header.n_rows + row, None)
        return f"line {next(lines, '?')}"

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
        """The line on which each row starts, the header and those above it included."""
        with self._file.text() as lines:
            reader = split_rows(lines, self.separator, strict)
            line = 1
            try:
                for index, row in enumerate(reader):
                    if index < self._header.n_rows or row or max(self._widths) == 1:
                        yield line
                    line = reader.line_num + 1  # type: ignore[attr-defined]
            except csv.Error:
                raise GlassboostError(
                    f"{self.title}, line {line}: a quote is opened and not properly closed. "
                    'Inside quotes, write a quote as "".'
                ) from None


def _first_lines(file: LocalFile) -> list[str]:
    with file.text() as text:
        lines = text.readlines(_HEAD_CHARACTERS)
    if not any(re.search(r"[^\s,;|]", line) for line in lines):
        raise GlassboostError(f"{file.title} is empty.")
    if lines[0].count("\0") > len(lines[0]) // 4:
        raise file.encoding_error()
    start = next(index for index, line in enumerate(lines) if line.strip())
    return lines[: start + HEAD_ROWS]
