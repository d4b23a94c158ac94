"""Whole event arrays as Parquet, for the `full` level: a table row for each row of an array."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glassboost.data.schema import Schema
from glassboost.events import Event
from glassboost.foundation.packed_records import PackedRecords
from glassboost.trace import tables

# Keeps Arrow's 32-bit offsets, and the memory that reading one part takes, far from their limits.
_CELLS_PER_PIECE = 1 << 22


@dataclass(frozen=True, eq=False)
class Piece:
    """A copy of an event's rows from `first_row` on."""

    keyword: str
    place: Mapping[str, Any]
    first_row: int
    array: Any

    @property
    def n_bytes(self) -> int:
        return self.array.nbytes if isinstance(self.array, np.ndarray) else self.array.nnz * 8


def describe(array: Any) -> dict[str, Any]:
    """Return the manifest entry that `array_of` needs to read this keyword's arrays back."""
    if isinstance(array, PackedRecords):
        array = np.empty(0, array.dtype)
    return {
        "dtype": tables.describe_dtype(array.dtype),
        "row_shape": list(array.shape[1:]) if array.ndim else None,
        "sparse": not isinstance(array, np.ndarray),
    }


def pieces_of(event: Event, first_row: int) -> Iterator[Piece]:
    place = {name: getattr(event, name) for name in tables.LAYOUTS["array_index"][0]}
    n_rows = event.array.shape[0]
    step = max(n_rows * _CELLS_PER_PIECE // max(event.array.size, 1), 1)
    for start in range(0, max(n_rows, 1), step):
        yield Piece(
            event.keyword, place, first_row + start, event.array[start : start + step].copy()
        )


def build_part(
    pieces: Sequence[Piece], number: int, schema: Schema
) -> tuple[pa.Table, list[tables.Rows]]:
    """Join pieces of one keyword. Return the part, and its rows of the `array_index` table."""
    keyword, lengths = pieces[0].keyword, [piece.array.shape[0] for piece in pieces]
    named = [name for name, value in pieces[0].place.items() if value is not None]
    named += ["dataset"] if keyword == "output" and "dataset" not in named else []
    places = [[piece.place[name] for name in named] for piece in pieces]
    stops = np.cumsum(lengths)
    shifts = stops - lengths - [piece.first_row for piece in pieces]
    columns = tables.place_columns(named, places, lengths)
    columns["row"] = pa.array(np.arange(stops[-1]) - np.repeat(shifts, lengths))
    columns |= _value_columns([piece.array for piece in pieces], schema)
    index = [
        tables.Rows("array_index", (*piece.place.values(),), [(keyword, number, stop - n, stop)])
        for piece, stop, n in zip(pieces, stops, lengths, strict=True)
    ]
    return pa.table(columns), index


def array_of(table: pa.Table, description: Mapping[str, Any], schema: Schema) -> Any:
    """Rebuild an event's array from its rows."""
    dtype, row_shape = tables.dtype_of(description["dtype"]), description["row_shape"]
    if description["sparse"]:
        from scipy.sparse import csr_array

        indptr = np.concatenate([[0], pc.list_value_length(table["value"]).to_numpy().cumsum()])
        values, indices = (pc.list_flatten(table[name]).to_numpy() for name in ("value", "feature"))
        matrix = csr_array(
            (values.copy(), indices.copy(), indptr), shape=(len(table), row_shape[0])
        )
        matrix.check_format()
        return matrix
    if dtype.names is None:
        return tables.values_of(table["value"], row_shape).astype(dtype)
    if not row_shape:
        return tables.records_of(table, dtype, schema)
    records = np.zeros((len(table), *row_shape), dtype)
    for name in dtype.names:
        records[name] = tables.values_of(table[name], row_shape)
    return records


def _value_columns(arrays: Sequence[Any], schema: Schema) -> dict[str, Any]:
    if not isinstance(arrays[0], np.ndarray):
        from scipy.sparse import vstack

        matrix = vstack(arrays, format="csr")
        offsets = matrix.indptr.astype(np.int32)
        cells = {"feature": matrix.indices.astype(np.int32), "value": matrix.data}
        return {name: pa.ListArray.from_arrays(offsets, flat) for name, flat in cells.items()}
    joined = np.concatenate(arrays, dtype=arrays[0].dtype)
    if math.prod(joined.shape[1:]) == 1:
        joined = joined.reshape(len(joined))
    if joined.dtype.names is None:
        return {"value": tables.value_column(joined)}
    return tables.record_columns(joined, schema)
