"""A CSV file for each table of a trace, beside the model."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from typing import IO

import pyarrow as pa
import pyarrow.csv

from glassboost.foundation.csv_escaping import escape_formula
from glassboost.model import files
from glassboost.trace import folder, tables
from glassboost.trace.guessed_cuts import GuessedCuts
from glassboost.trace.reader import Trace


def csv_files(trace: Trace) -> dict[str, Callable[[IO[bytes]], object]]:
    """Return, for each file name, the function that writes that file."""
    writers: dict[str, Callable[[IO[bytes]], object]] = {}
    if not trace.is_redacted:
        writers[folder.MODEL] = lambda file: file.write(files.dumps(trace.model, "json"))
    writers["parameters.csv"] = partial(_write, lambda: [_parameters(trace)])
    for name in sorted({*tables.LAYOUTS, *trace.manifest["parts"]} - {"array_index"}):
        writers[f"{name.replace('/', '-')}.csv"] = partial(_write, partial(_pieces, trace, name))
    return writers


def _parameters(trace: Trace) -> pa.Table:
    values = [v if isinstance(v, str) else json.dumps(v) for v in trace.params.values()]
    return pa.table({"name": list(trace.params), "value": values})


def _pieces(trace: Trace, name: str) -> Iterable[pa.Table]:
    if not name.startswith("arrays/"):
        return [GuessedCuts(trace).marked_table(trace.table(name))]
    # Whole arrays may not fit in memory together.
    return map(folder.read_part, folder.find_parts(trace.path, name, trace.manifest["parts"][name]))


def _write(pieces: Callable[[], Iterable[pa.Table]], file: IO[bytes]) -> None:
    for number, piece in enumerate(pieces()):
        flat = pa.table(
            list(map(_cells, piece.columns)), list(map(escape_formula, piece.column_names))
        )
        pyarrow.csv.write_csv(flat, file, pyarrow.csv.WriteOptions(include_header=number == 0))


def _cells(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """Put a list into one cell as JSON, and escape formulas in text."""
    if pa.types.is_nested(column.type):
        if column.type == pa.list_(pa.float32()):  # Through text, for the shortest digits.
            column = column.cast(pa.list_(pa.string())).cast(pa.list_(pa.float64()))
        cells = (
            None if cell is None else json.dumps(cell, ensure_ascii=False)
            for cell in column.to_pylist()
        )
        return pa.array(cells, pa.string())
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type in (pa.string(), pa.large_string(), pa.string_view()):
        return pa.array((cell and escape_formula(cell) for cell in column.to_pylist()), pa.string())
    return column
