"""Decide what each column of a file holds, from all of its cells, and then read it that way."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glassboost.data.files.cells import Cell, column_key, lacks_century, read_cell
from glassboost.data.files.source import Batch, Source, quoted
from glassboost.data.files.units import changes_scale, may_be_omitted, usual_spelling
from glassboost.data.files.whole_columns import (
    Form,
    distinct_texts,
    flags,
    plain_values,
    without_markers,
)
from glassboost.foundation.arrays import Doubles

# The ways to write a number or a date, in the order of `Cell.values`.
CONVENTIONS = {"number": (".", ","), "date": ("day-first", "month-first", "year-first")}
_NOUNS = {"number": "a number", "date": "a date", "time": "a time of day"}


@dataclass(frozen=True)
class ColumnType:
    """What a column holds: "number", "date", "time", "text" or, with no values, "missing"."""

    kind: str = "number"
    unit: str = ""


@dataclass(frozen=True)
class Spelling:
    """How a file writes its values. `conventions` is keyed like CONVENTIONS, where known.

    units : by column name, what a row of units states
    """

    conventions: dict[str, str] = field(default_factory=dict)
    separator: str = ""
    units: dict[str, str] = field(default_factory=dict)


class _Example(NamedTuple):
    row: int
    text: str


class _ColumnStats:
    """How many cells of each kind a column has, and the first example of each kind and unit.

    clues : by kind, the cells whose value depends on the convention. Cells under one key fit the
        same conventions and are ambiguous between the same ones, so only the first is kept.
    """

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.n_booleans = self.n_with_unit = 0
        self.has_unmarked = False  # A number with neither a point nor a comma.
        self.lacks_century: _Example | None = None
        self.examples: dict[str, _Example] = {}
        self.units: dict[str, _Example] = {}
        self.clues: dict[str, dict[tuple[int | None, ...], _Example]] = defaultdict(dict)

    def add(self, source: Source, batch: Batch, column: int) -> None:
        forms: Sequence[Form] = (".", ",", "iso")
        for form in forms:
            if (values := plain_values(source, batch, column, form)) is not None:
                self._add_plain(values, batch, column, form)
                return
        texts, indices = distinct_texts(source, batch, column)
        _, firsts, counts = np.unique(indices, return_index=True, return_counts=True)
        rows = batch.rows[firsts].tolist()
        for text, row, count in zip(texts, rows, counts.tolist(), strict=True):
            if text:
                self._add_cell(_Example(row, text), count)

    def _add_plain(self, values: Doubles, batch: Batch, column: int, form: Form) -> None:
        """Count the cells, and parse only the few that may show the column's decimal mark."""
        cells, is_present = batch.cells[column], ~np.isnan(values)
        if not is_present.any():
            return
        self.counts["date" if form == "iso" else "number"] += int(is_present.sum())
        tests = [is_present, is_present & (values != 0)]
        is_text = cells.type == pa.string()
        if is_text and form != "iso" and self.fitting("number") != {form}:
            is_marked = is_present & flags(pc.match_substring(cells, form))
            if is_marked.any():
                grouped = rf"^\s*[-+]?[1-9][0-9]{{0,2}}[{form}][0-9]{{3}}\s*$"
                tests += [is_marked, is_marked & ~flags(pc.match_substring_regex(cells, grouped))]
            tests.append(is_present & ~is_marked)
        for index in sorted({int(test.argmax()) for test in tests if test.any()}):
            example = _Example(int(batch.rows[index]), str(cells[index].as_py()).strip())
            if is_text:
                self._add_cell(example, 0)
            else:
                self.examples.setdefault("number", example)

    def _add_cell(self, example: _Example, count: int) -> None:
        kind, values, unit = read_cell(example.text)
        if kind == "boolean":
            kind, self.n_booleans = "number", self.n_booleans + count
        self.counts[kind] += count
        self.examples.setdefault(kind, example)
        if kind == "number" and (unit or any(values)):  # Zero is zero in any unit.
            self.units.setdefault(usual_spelling(unit), example)
            self.n_with_unit += count if unit else 0
        if kind == "number" and not {".", ","} & set(example.text):
            self.has_unmarked = True
        if kind == "date" and not self.lacks_century and lacks_century(example.text):
            self.lacks_century = example
        if len(set(values)) > 1:
            key = tuple(None if value is None else values.index(value) for value in values)
            self.clues[kind].setdefault(key, example)

    def fitting(self, kind: str) -> set[str]:
        """The conventions under which every cell of this kind can be read."""
        fits = [_values_by_convention(clue.text) for clue in self.clues[kind].values()]
        return set(CONVENTIONS[kind]).intersection(*fits)

    @property
    def n_present(self) -> int:
        return self.counts.total() - self.counts["missing"]

    @property
    def commonest_values(self) -> str:
        return max(_NOUNS, key=lambda kind: self.counts[kind])

    @property
    def kind(self) -> str:
        if not self.n_present:
            return "missing"
        kind = self.commonest_values
        return kind if 2 * self.counts[kind] > self.n_present else "text"


@dataclass(frozen=True)
class Column:
    """A column of one file whose cells have all been checked, and how to read them."""

    source: Source
    index: int
    reading: ColumnType
    convention: int = 0

    def values(self, batch: Batch) -> Doubles:
        """(rows,), with NaN for missing."""
        kind = self.reading.kind
        if kind == "missing":
            return np.full(len(batch.rows), np.nan)
        if kind != "time":
            form: Form = "iso" if kind == "date" else "," if self.convention else "."
            if (values := plain_values(self.source, batch, self.index, form)) is not None:
                return values
        texts, indices = distinct_texts(self.source, batch, self.index)
        values = np.array([read_cell(text).values[self.convention] for text in texts], float)
        return (without_markers(self.source, values) if kind == "number" else values)[indices]

    def refuse_first(self, batch: Batch, is_bad: np.ndarray, problem: str) -> None:
        if is_bad.any():
            index = int(is_bad.argmax())
            cell = batch.cells[self.index][index].as_py()
            shown = "the empty cell" if cell in ("", None) else quoted(cell)
            raise self.source.error(int(batch.rows[index]), self.index, f"{shown} {problem}")


class ColumnScan:
    """Reads `columns` once, and then tells each one's type and how its values are written.

    given : what the user's options say
    usual : how the training file was written
    """

    def __init__(
        self, source: Source, columns: Iterable[int], given: Spelling, usual: Spelling
    ) -> None:
        self._source, self._given, self._usual = source, given, usual
        self._stats = {column: _ColumnStats() for column in columns}
        for batch in source.batches() if self._stats else ():
            for column, stats in self._stats.items():
                stats.add(source, batch, column)

    @property
    def spelling(self) -> Spelling:
        source = self._source
        kinds = ["date"] if source.decimal_mark else CONVENTIONS
        shown = {kind: self._file_convention(kind) for kind in kinds}
        known = {kind: convention for kind, convention in shown.items() if convention}
        stated = source.stated_units
        units = {source.names[at]: stated[at][1] for at in self._stats if at in stated}
        return Spelling(known, source.separator, units)

    def unit(self, column: int) -> str:
        """The unit that a column's cells are written with, if any."""
        return next(filter(None, self._stats[column].units), "")

    def is_boolean(self, column: int) -> bool:
        stats = self._stats[column]
        return 0 < stats.n_booleans == stats.n_present

    def is_text(self, column: int) -> bool:
        """Whether a column is mostly text. Notes it if the column has many numbers or dates too."""
        stats = self._stats[column]
        kind = stats.commonest_values
        if stats.kind == "text" and 4 * stats.counts[kind] >= stats.n_present:
            self._source.note(
                f"column {self._source.names[column]!r} is read as categories, although it holds "
                f"values such as {quoted(stats.examples[kind].text)}: at least half of its cells "
                "are something else."
            )
        return stats.kind == "text"

    def refuse_names(self, column: int, is_categorical: bool) -> None:
        """Refuse names in a column for which a trained model knows only numbers."""
        stats = self._stats[column]
        if "text" not in stats.examples or not (is_categorical or stats.kind == "text"):
            return
        row, text = stats.examples["text"]
        if is_categorical:
            problem = "the model stores only the codes of this column's categories, and no names"
            remedy = "Replace each name with the code that it had in training (pandas' `cat.codes`)"
        else:
            problem = "the model was trained on numbers in this column, and has no category names"
            remedy = "If names were turned into codes for training, write the same codes here"
        raise self._source.error(
            row,
            column,
            f"{quoted(text)} is not a number, but {problem}. {remedy}. "
            f"If it marks a missing value, pass --missing {quoted(text)}.",
        )

    def column(self, column: int, expected: ColumnType | None = None, advice: str = "") -> Column:
        """Read a column as its own cells suggest or, for a trained model, as `expected`."""
        stats, name = self._stats[column], self._source.names[column]
        kind = expected.kind if expected else stats.kind
        if stats.kind == "missing" and (not expected or kind != "missing"):
            self._source.note(f"column {name!r} has no values.{self._source.why_empty}")
        if kind == "missing":
            return Column(self._source, column, ColumnType(kind))
        odd = [found for other, found in stats.examples.items() if other not in (kind, "missing")]
        if odd:
            row, text = min(odd)
            rule = "as the column must be" if expected else "as most of the column is"
            raise self._source.error(
                row,
                column,
                f"{quoted(text)} is not {_NOUNS[kind]}, {rule}. Correct it, or pass --missing "
                f"{quoted(text)} if it marks a missing value.{advice}",
            )
        if placeholder := stats.examples.get("missing"):
            self._source.note(f"{quoted(placeholder.text)} in column {name!r} is read as missing.")
        if kind == "number":
            self._check_unit(column, expected, advice)
        if short := stats.lacks_century:
            problem = "is ambiguous: its century is not clear. Write the year with four digits."
            raise self._source.error(short.row, column, f"{quoted(short.text)} {problem}")
        convention = self._convention(column, kind, advice)
        if kind != "number" and not expected:
            scale = "days since 1970" if kind == "date" else "seconds since midnight"
            text = stats.examples[kind].text
            self._source.note(
                f"column {name!r} holds {kind}s, which are read as {scale}: {quoted(text)} is "
                f"{_shown(read_cell(text), convention)}."
            )
        return Column(self._source, column, ColumnType(kind, self.unit(column)), convention)

    def _check_unit(self, column: int, expected: ColumnType | None, advice: str) -> None:
        """Refuse a column that mixes units, or has another unit than in training."""
        source, stats, name = self._source, self._stats[column], self._source.names[column]
        written, found = self.unit(column), dict(stats.units)
        stated = ""
        if column in source.stated_units:
            stated = usual_spelling(source.stated_units[column][1])
            found.setdefault(stated, _Example(*source.stated_units[column]))
        usual = {column_key(other): unit for other, unit in self._usual.units.items()}
        in_cells = usual_spelling(expected.unit) if expected else ""
        trained = in_cells or usual_spelling(usual.get(column_key(name), ""))

        named = [unit for unit in found if unit]
        # If only a few cells name a unit, the other cells may be in a different one.
        is_usual = written in (stated, trained) or 2 * stats.n_with_unit > stats.counts["number"]
        if named[1:] or (written and "" in found and not (is_usual and may_be_omitted(written))):
            first, second = sorted(found[each] for each in [*named, ""][:2])
            raise source.error(
                second.row,
                column,
                f"{quoted(second.text)} and {quoted(first.text)} are not in one unit. "
                f"Convert them to one.{advice}",
            )
        unit = written or stated
        if unit and trained:
            differs = unit != trained
        else:
            differs = bool(written and not may_be_omitted(written)) or changes_scale(in_cells)
        if expected and found and differs:
            raise source.error(
                found[unit].row,
                column,
                f"{quoted(found[unit].text)} may be on another scale than in training, where the "
                f"column had {f'the unit {trained!r}' if trained else 'no unit'}. Convert the "
                "values, and write them as in training.",
            )
        if written:
            source.note(
                f"column {name!r} is read as numbers without their unit, "
                f"as in {quoted(found[written].text)}."
            )

    def _convention(self, column: int, kind: str, advice: str) -> int:
        """Return the index of the column's convention, which is one that fits all of its cells."""
        stats = self._stats[column]
        clues = sorted(stats.clues[kind].values())
        if not clues:
            return 0
        fitting = [name for name in CONVENTIONS[kind] if name in stats.fitting(kind)]
        if not fitting:
            raise self._conflict(column, kind, clues, advice)
        unclear = [
            clue
            for clue in clues
            if len({_values_by_convention(clue.text)[name] for name in fitting}) > 1
        ]
        if not unclear or (kind == "number" and self._source.decimal_mark):
            return CONVENTIONS[kind].index(fitting[0])
        return CONVENTIONS[kind].index(self._choose(column, kind, fitting, unclear[0]))

    def _conflict(self, column: int, kind: str, clues: list[_Example], advice: str) -> Exception:
        """The error for a column whose cells fit no single convention."""

        def n_shared(pair: tuple[_Example, _Example]) -> int:
            first, second = (_values_by_convention(clue.text).keys() for clue in pair)
            return len(first & second)

        first, second = min(combinations(clues, 2), key=n_shared)
        what = "decimal mark" if kind == "number" else "order of day and month, or of the year"
        return self._source.error(
            second.row,
            column,
            f"{quoted(second.text)} and {quoted(first.text)} differ in their {what}. "
            f"Write them in the same way.{advice}",
        )

    def _choose(self, column: int, kind: str, fitting: list[str], unclear: _Example) -> str:
        """Choose among several conventions that fit, by what is known from outside the column."""
        hints = [self._file_convention(kind)]
        if kind == "date" or self._usual.separator == self._source.separator:
            hints.append(self._usual.conventions.get(kind))
        has_point = kind == "number" and "." in unclear.text
        if has_point and self._takes_point(column):
            hints.append(".")
        convention = next((hint for hint in hints if hint and hint in fitting), None)
        if convention is None:
            raise self._source.error(unclear.row, column, _ambiguity(unclear.text, fitting))
        if not (has_point and convention == ".") and kind not in self._given.conventions:
            value = _shown(read_cell(unclear.text), CONVENTIONS[kind].index(convention))
            self._source.note(
                f"{quoted(unclear.text)} in column {self._source.names[column]!r} is read as "
                f"{value}, by the way that other {kind}s are written."
            )
        return convention

    def _takes_point(self, column: int) -> bool:
        """Whether 1.234 has a decimal point where no cell of the file proves it."""
        if self._source.separator in (",", ";"):
            return self._source.separator == ","
        # Beside 950, points that always have three digits after them may group thousands.
        usual = self._usual.conventions.get("number")
        return usual == "." if usual else not self._stats[column].has_unmarked

    def _file_convention(self, kind: str) -> str | None:
        """The convention that the user gave, or else the only one that fits every column."""
        fits = [stats.fitting(kind) for stats in self._stats.values() if stats.kind == kind]
        fitting = set(CONVENTIONS[kind]).intersection(*fits)
        return self._given.conventions.get(kind) or (fitting.pop() if len(fitting) == 1 else None)


def refuse_infinite(column: Column, batch: Batch, values: Doubles) -> None:
    with np.errstate(over="ignore"):
        is_infinite = np.isinf(values.astype(np.float32))
    column.refuse_first(
        batch,
        is_infinite,
        "is infinite, or too large for float32. Correct it, or name it with --missing.",
    )


def _values_by_convention(text: str) -> dict[str, float]:
    """A number's or date's value under each convention that fits it."""
    cell = read_cell(text)
    pairs = zip(CONVENTIONS[cell.kind], cell.values, strict=True)
    return {name: value for name, value in pairs if value is not None}


def _ambiguity(text: str, conventions: list[str]) -> str:
    cell = read_cell(text)
    option = "--decimal" if cell.kind == "number" else "--dates"
    choices = (
        f"{_shown(cell, CONVENTIONS[cell.kind].index(name))} (pass {option} {name!r})"
        for name in conventions
    )
    return f"{quoted(text)} is ambiguous: it may be {' or '.join(choices)}."


def _shown(cell: Cell, convention: int) -> str:
    value = cell.values[convention] or 0.0
    return f"{value:g}" if cell.kind != "date" else str(np.datetime64(int(value // 1), "D"))
