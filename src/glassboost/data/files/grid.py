"""Rows of text cells from CSV or a sheet, with titles, units, totals and notes removed."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glassboost.data.files import non_data_rows
from glassboost.data.files.cells import folded, read_cell, tidy
from glassboost.data.files.header import Header, filled
from glassboost.data.files.non_data_rows import KnownColumns, Neighbours, Row, Verdict
from glassboost.data.files.source import Batch, Source, quoted
from glassboost.data.files.units import stated_unit, usual_spelling
from glassboost.data.files.whole_columns import flags
from glassboost.data.schema import CategoryNames
from glassboost.foundation.arrays import Bools, Longs
from glassboost.foundation.errors import GlassboostError, counted

DoubtfulRows = Literal["keep", "skip"] | None

# A row is compared with at most this many others, as Python reads each of their cells.
_MAX_NEIGHBOURS = 20_000
_MAX_UNIT_ROWS = 2


@dataclass(frozen=True)
class Expected:
    """What is known of a file before it is read.

    names : those that the header should hold
    categories : the columns of names, each with those that the model knows
    numeric : the columns of numbers, dates or times
    is_scored : whether a row with no values is a record, as it needs no label
    doubtful_rows : what the user chose to do with rows that may or may not be data
    """

    names: Collection[str] = ()
    categories: Mapping[str, CategoryNames] = field(default_factory=dict)
    numeric: Collection[str] = ()
    labels: Collection[str] = ()
    is_scored: bool = False
    doubtful_rows: DoubtfulRows = None


class Grid(Source):
    """Rows are numbered from the first below the header, so those above it are negative."""

    def __init__(self, title: str, header: Header, expected: Expected, keep: bool) -> None:
        if header.may_be_data and expected.doubtful_rows == "keep":
            header = header.as_data()
        self._header, self._expected = header, expected
        below = [row for row in header.below if filled(row)] or header.below
        names = header.names or [f"f{column}" for column in range(len(below[0]))]
        first_width = len(below[0]) if below else 0
        while len(names) > 1 and not any(
            filled(row[len(names) - 1 : len(names)]) for row in [header.names, *below]
        ):
            names = names[:-1]  # A separator at the end of each line.
        self._widths = [len(names), len(header.names), max(first_width, len(names))]
        super().__init__(title, names, keep)
        self._known = KnownColumns(
            {
                column: {folded(str(category)) for category in categories}
                for name, categories in expected.categories.items()
                for column in self.find_all(name)
            },
            {column for name in expected.numeric for column in self.find_all(name)},
            [column for name in expected.labels for column in self.find_all(name)],
        )
        if not header.names:
            self.note(f"has no header, so its columns are called f0 to f{len(names) - 1}.")

    @abstractmethod
    def _split(self) -> Iterator[Batch]:
        """Every row below the header, as text. A cell that is not there at all is null."""

    def read(self) -> Iterator[Batch]:
        batches = self._split()
        batch, is_first = next(batches, None), True
        while batch is not None:
            following = next(batches, None)
            while following is not None and (
                len(following.rows) < self.rows_a_batch or _are_empty(following.cells).all()
            ):
                # The last rows are judged by those before them, so they stay together.
                batch, following = _joined(batch, following), next(batches, None)
            yield self._data_rows(batch, is_first, is_last=following is None)
            batch, is_first = following, False

    def _data_rows(self, batch: Batch, is_first: bool, is_last: bool) -> Batch:
        cells, width = batch.cells, len(self.names)
        n_cells = np.sum([flags(column.is_valid()) for column in cells.columns], axis=0)
        is_ragged = ~np.isin(n_cells, [0, *self._widths])
        for spare in cells.columns[width:]:
            is_ragged |= ~_is_blank(spare)
        is_empty = _are_empty(cells)
        is_data, is_gap = ~is_empty, is_empty & ~is_ragged

        if is_first:
            self._check_top(batch, np.flatnonzero(is_data & ~is_ragged))
        repeats = self._skip_repeated_headers(batch, is_data)
        for header in [-1, *repeats] if is_first and self._header.names else repeats:
            is_gap[header + 1 : self._skip_units(batch, is_data, is_ragged, header)] = False
        if is_first and is_last and len(cells) <= _MAX_NEIGHBOURS:
            self._skip_subtotals(batch, is_data, is_ragged)
        if is_last:
            end = self._skip_closing_rows(batch, is_data, is_ragged, is_whole=is_first)
            if is_gap[end:].any() and not self._keeps_last_gaps(batch, is_empty, n_cells, end):
                is_gap[end:] = False
        for index in np.flatnonzero(is_ragged & is_data):
            self._skip_comment(batch, index, np.flatnonzero(is_data & ~is_ragged))
            is_data[index] = False

        if is_gap.any() and self._keeps_gaps(batch, int(is_gap.argmax())):
            self.note("a row with no values is scored as one in which every value is missing.")
            is_data |= is_gap
        if (is_empty & ~is_data & ~is_ragged & (n_cells > 1)).any():
            self.note("skipped rows that have no values.")
        cells = cells.select(range(width))
        if not is_data.all():
            cells = cells.filter(pa.array(is_data))
        return Batch(cells, batch.rows[is_data])

    def _check_top(self, batch: Batch, data: Longs) -> None:
        """Check that no data row is lost by being taken for the header, or for a title above it."""
        header, below = self._header, self._neighbours(batch, data)
        if header.may_be_data:
            self._skips(Verdict("the header", is_certain=False), header.names, -1)
        for row, cells in enumerate(header.above, -header.n_rows):
            is_record = len(cells) in self._widths and len(self.names) > 1
            is_record = is_record and non_data_rows.reads_as_data(cells[: len(self.names)], below)
            if is_record and self._expected.doubtful_rows != "skip":
                raise GlassboostError(
                    f"{self.title}, {self.place(row)}: {self._shown(cells)} reads as data, but "
                    f"stands above the header on {self.place(-1)}. Move the header to the top. "
                    "If the row is not data, delete it or pass --doubtful-rows skip."
                )
        if above := [cell for row in header.above for cell in filled(row)]:
            self.note(f"skipped what stands above the header, from {quoted(above[0])} on.")

    def _skip_repeated_headers(self, batch: Batch, is_data: Bools) -> list[int]:
        names, cells = self._header.names[: len(self.names)], batch.cells
        if not filled(names):
            return []
        last = max(column for column, name in enumerate(names) if filled([name]))
        alike = np.flatnonzero(flags(pc.ends_with(cells[last], names[last])))
        repeats = [int(index) for index in alike if filled(_row(cells, index)) == filled(names)]
        if not repeats:
            return []
        others = self._neighbours(batch, np.setdiff1d(np.flatnonzero(is_data), repeats))
        verdict = non_data_rows.judge_repeated_header(names, others)
        if not self._skips(verdict, names, batch.rows[repeats[0]]):
            return []
        is_data[repeats] = False
        return repeats

    def _skip_units(self, batch: Batch, is_data: Bools, is_ragged: Bools, header: int) -> int:
        """Return the index at which the data below this header starts."""
        start = header + 1
        indices = start + np.flatnonzero(is_data[start:] & ~is_ragged[start:])
        for position, index in enumerate(indices[:_MAX_UNIT_ROWS]):
            cells = _row(batch.cells, index)[: len(self.names)]
            row = ["" if tidy(cell or "") in self.missing else cell for cell in cells]
            below = self._neighbours(batch, indices[position + 1 :])
            if not self._skips(non_data_rows.judge_units(row, below), cells, batch.rows[index]):
                break
            is_data[index], start = False, index + 1
            if position == 0:
                self._keep_units(row, int(batch.rows[index]))
        return start

    def _keep_units(self, row: Row, number: int) -> None:
        for column, cell in enumerate(row):
            if read_cell(cell or "").kind == "text" and (unit := stated_unit(tidy(cell or ""))):
                _, first = self.stated_units.setdefault(column, (number, unit))
                if usual_spelling(first) != usual_spelling(unit):
                    problem = f"the unit changes from {first!r} to {unit!r}. Convert the values."
                    raise self.error(number, column, problem)

    def _skip_subtotals(self, batch: Batch, is_data: Bools, is_ragged: Bools) -> None:
        data = np.flatnonzero(is_data & ~is_ragged)
        found = non_data_rows.find_subtotals(batch.cells, data, self._known)
        if len(found):
            verdict = Verdict(f"a subtotal ({counted(len(found), 'such row')})", is_certain=False)
            if self._skips(verdict, _row(batch.cells, found[0]), batch.rows[found[0]]):
                is_data[found] = False

    def _skip_closing_rows(
        self, batch: Batch, is_data: Bools, is_ragged: Bools, is_whole: bool
    ) -> int:
        """Return the index at which the data ends."""
        indices = np.flatnonzero(is_data)[::-1]
        for position, index in enumerate(indices[:-1]):
            row = _row(batch.cells, index)[: len(self.names)]
            above = self._neighbours(batch, indices[position + 1 :], is_whole)
            verdict = non_data_rows.judge_closing_row(row, above, bool(is_ragged[index]))
            if not self._skips(verdict, row, batch.rows[index]):
                return int(index) + 1
            is_data[index] = False
        return int(indices[-1]) + 1 if len(indices) else 0

    def _keeps_last_gaps(self, batch: Batch, is_empty: Bools, n_cells: Longs, end: int) -> bool:
        """Whether the empty rows after the data are records, or what a spreadsheet left behind."""
        if not self._expected.is_scored or not is_empty[end:].all():
            return False
        if not n_cells[-1]:
            verdict = Verdict("a blank line after the data", is_certain=False)
            return not self._skips(verdict, [], batch.rows[-1])
        return not self._has_unused_columns

    def _keeps_gaps(self, batch: Batch, first: int) -> bool:
        """Whether empty rows among the data are records. A wrong guess would shift the rest."""
        if not self._expected.is_scored:
            return False
        verdict = Verdict("an empty row between records", is_certain=False)
        row, number = _row(batch.cells, first), batch.rows[first]
        return not (self._has_unused_columns and self._skips(verdict, row, number))

    @property
    def _has_unused_columns(self) -> bool:
        """If so, a record would have a value in one of them, such as its id."""
        return 0 < len(self._expected.names) < len(self.names)

    def _skip_comment(self, batch: Batch, index: np.intp, data: Longs) -> None:
        """Accept a row of the wrong width only if it is a comment."""
        row, number = _row(batch.cells, index), int(batch.rows[index])
        n_cells, width = sum(cell is not None for cell in row), len(self.names)
        if n_cells == 1 and non_data_rows.is_comment(row, self._neighbours(batch, data)):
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
            f"{counted(width, 'column')}: {self._shown(row)}.{advice if self.separator else ''}"
        )

    def _skips(self, verdict: Verdict | None, row: Row, number: int) -> bool:
        """Whether to leave a row out. Only the user can settle a doubtful one."""
        choice = self._expected.doubtful_rows
        if verdict is None or (not verdict.is_certain and choice == "keep"):
            return False
        if verdict.is_certain:
            self.note(f"skipped {verdict.what}: {self._shown(row)}.")
        elif choice == "skip":
            self.note(
                f"skipped what may be {verdict.what}: {self._shown(row)}. "
                "--doubtful-rows keep reads it as data."
            )
        else:
            raise GlassboostError(
                f"{self.title}, {self.place(int(number))}: {self._shown(row)} is ambiguous: it may "
                f"be {verdict.what}, or a row of data. Pass --doubtful-rows skip to leave it out, "
                "or --doubtful-rows keep to read it as data."
            )
        return True

    def _neighbours(self, batch: Batch, indices: Longs, is_whole: bool = False) -> Neighbours:
        are_all = is_whole and len(indices) <= _MAX_NEIGHBOURS
        return Neighbours(batch.cells, indices[:_MAX_NEIGHBOURS], self._known, are_all)

    def _shown(self, row: Row) -> str:
        return quoted((self.separator or ",").join(cell for cell in row if cell is not None))


def _joined(first: Batch, second: Batch) -> Batch:
    cells = pa.concat_batches([first.cells, second.cells])
    return Batch(cells, np.concatenate([first.rows, second.rows]))


def _is_blank(column: pa.Array) -> Bools:
    return ~flags(pc.not_equal(pc.utf8_trim(column, " \t\r\n\0\x1a\u00a0"), ""))


def _are_empty(cells: pa.RecordBatch) -> Bools:
    is_empty = np.ones(len(cells), bool)
    for column in cells.columns:
        is_empty &= _is_blank(column)
        if not is_empty.any():
            break
    return is_empty


def _row(cells: pa.RecordBatch, index: int | np.intp) -> Row:
    return [column[index].as_py() for column in cells.columns]
