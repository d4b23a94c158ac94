"""The fast path: parse a whole column with Arrow, if it has only plain numbers or ISO dates."""

from collections.abc import Container, Iterable
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glassboost.data.files.cells import MISSING, SECONDS_A_DAY, read_cell, tidy
from glassboost.data.files.source import Batch, Source
from glassboost.foundation.arrays import Bools, Doubles, Ints
from glassboost.foundation.errors import GlassboostError

# Numbers with a decimal point or a decimal comma and no grouping, and ISO 8601 dates.
Form = Literal[".", ",", "iso"]


def plain_values(source: Source, batch: Batch, column: int, form: Form) -> Doubles | None:
    """The column's values, NaN for missing, if every cell has this form."""
    if (column, form) not in batch.parsed:
        batch.parsed[column, form] = _parse(source, _cells(source, batch, column), form)
    return batch.parsed[column, form]


def distinct_texts(
    source: Source, batch: Batch, column: int, names: Container[str] = ()
) -> tuple[list[str], Ints]:
    """The distinct cells in order of appearance, tidied, with "" for missing; and each row's.

    names : texts to keep although they look like a missing value
    """
    encoded = _cells(source, batch, column).cast(pa.string()).fill_null("").dictionary_encode()
    missing = {marker for marker in MISSING if marker not in names} | source.missing
    texts = (tidy(text) for text in encoded.dictionary.to_pylist())
    return ["" if text in missing else text for text in texts], encoded.indices.to_numpy()


def numeric_markers(texts: Iterable[str]) -> tuple[float, ...]:
    """Return the numbers among the user's markers of a missing value."""
    cells = [cell for cell in map(read_cell, texts) if cell.kind == "number"]
    numbers = {comma if point is None else point for _, (point, comma), _ in cells}
    return tuple(sorted(float(n) for n in numbers if n is not None and not np.isnan(n)))


def without_markers(source: Source, values: Doubles) -> Doubles:
    """A marker of the user's that is a number is missing however it is spelt: -999 or -999,0."""
    markers = numeric_markers(source.missing)
    return np.where(np.isin(values, np.array(markers)), np.nan, values) if markers else values


def flags(answers: pa.Array) -> Bools:
    """Convert Arrow booleans to NumPy's, with False for null."""
    return answers.fill_null(False).to_numpy(zero_copy_only=False)


def _cells(source: Source, batch: Batch, column: int) -> pa.Array:
    cells = batch.cells[column]
    if cells.type == pa.string() or _is_numeric(cells):
        return cells
    raise GlassboostError(
        f"{source.title}: column {source.names[column]!r} holds {cells.type} values, which are "
        "neither numbers nor text. Leave it out with --drop."
    )


def _is_numeric(cells: pa.Array) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))


def _parse(source: Source, cells: pa.Array, form: Form) -> Doubles | None:
    if _is_numeric(cells):
        values = None if form == "iso" else _doubles(cells.cast(pa.float64(), safe=False))
    elif _from_text(cells[:16], form, source) is None:
        return None  # A cast that fails is slow, so try a few cells first.
    else:
        values = _from_text(cells, form, source)
    return values if values is None or form == "iso" else without_markers(source, values)


def _from_text(cells: pa.Array, form: Form, source: Source) -> Doubles | None:
    if form == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    if not _are_bare(cells):  # Most columns need no cleaning, which costs more than the cast.
        cells = pc.ascii_trim_whitespace(cells)
        is_missing = pc.is_in(cells, pa.array(MISSING | source.missing))
        cells = pc.if_else(is_missing, pa.scalar(None, pa.string()), cells)
    try:
        if form != "iso":
            return _doubles(cells.cast(pa.float64()))
        microseconds = cells.cast(pa.timestamp("us")).cast(pa.int64())
        return _doubles(microseconds.cast(pa.float64(), safe=False)) / 1e6 / SECONDS_A_DAY
    except pa.ArrowInvalid:
        return None


def _are_bare(cells: pa.Array) -> bool:
    """Whether no cell is empty, starts with a space or ends with anything but a digit."""
    _, offsets, text = cells.buffers()
    ends = np.frombuffer(offsets, np.int32)[cells.offset : cells.offset + len(cells) + 1]
    if text is None or not (ends[1:] > ends[:-1]).all():
        return False
    codes = np.frombuffer(text, np.uint8)
    return bool((codes[ends[1:] - 1] - ord("0") < 10).all() and (codes[ends[:-1]] > 32).all())


def _doubles(values: pa.Array) -> Doubles:
    return values.to_numpy(zero_copy_only=False)
