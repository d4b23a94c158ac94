"""A training matrix column by column, as coordinate descent reads it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from glassboost.data.blocks import Block, DenseBlock, offsets_of, rows_in_chunk
from glassboost.data.by_column import load_ahead
from glassboost.data.dmatrix import DMatrix
from glassboost.data.schema import Schema
from glassboost.foundation.arrays import Array, Floats, Ints, Longs
from glassboost.foundation.collective import Collective
from glassboost.foundation.intrinsics import bits_of_float, float_of_bits, unsigned
from glassboost.foundation.kernel import kernel
from glassboost.foundation.threads import run_row_blocks
from glassboost.model.linear import or_zero

_TILE_ROWS = 128


class Columns(NamedTuple):
    """The features, with 0 for a missing value, and last a column of ones for the bias.

    starts : (features + 2,), where each column starts in `values`
    rows : uint32, the row of each value, ascending in a column. Empty if columns hold all rows.
    largest : (features + 1,), each column's largest magnitude on any worker
    """

    starts: Longs
    rows: Array
    values: Floats
    largest: Floats


def columns_of(data: DMatrix, schema: Schema, n_threads: int, collective: Collective) -> Columns:
    """Read `data` as a model of `schema` does. The columns of a matrix on disk stay on disk."""
    n_rows, is_sparse = data.num_row(), data.is_sparse
    lengths = np.full(schema.n_columns + 1, n_rows)
    if is_sparse:
        lengths[:-1] = 0
        for block in data.blocks_to_score(schema):
            lengths[: block.n_columns] += block.to_sparse().count_present(n_threads)
    starts = offsets_of(lengths)
    zeros: Callable[[int, DTypeLike], Array] = np.zeros
    if data.out_of_core:
        zeros = data.new_spool().zeros
    rows, values = zeros(starts[-1] if is_sparse else 0, np.uint32), zeros(starts[-1], np.float32)
    cursors, first_row = starts.copy(), 0
    for block in data.blocks_to_score(schema):
        if is_sparse:
            part = block.to_sparse()
            _scatter(part.indptr, part.indices, part.values, first_row, cursors, rows, values)
        else:
            _copy_dense(block, values.reshape(len(lengths), n_rows), first_row, n_threads)
        first_row += block.n_rows
    values[starts[-2] :] = 1
    if is_sparse:
        rows[starts[-2] :] = np.arange(n_rows, dtype=np.uint32)
    largest = np.empty(len(lengths), np.float32)
    _find_largest(starts, values, largest)
    return Columns(starts, rows, values, collective.allreduce(largest, "max"))


def _copy_dense(block: Block, out: Floats, first_row: int, n_threads: int) -> None:
    assert isinstance(block, DenseBlock) and block.n_columns < len(out)

    def copy(start: int, stop: int) -> None:
        _transpose(block.values, start, stop, first_row, out)

    run_row_blocks(copy, block.n_rows, n_threads, rows_in_chunk(block.n_columns))


@kernel
def _transpose(values: Floats, start: int, stop: int, first_row: int, out: Floats) -> None:
    for first in range(start, stop, _TILE_ROWS):
        last = min(first + _TILE_ROWS, stop)
        for column in range(values.shape[1]):
            load_ahead(values, first, last, column)
            for row in range(first, last):
                out[column, unsigned(first_row + row)] = or_zero(values[unsigned(row), column])


@kernel
def _scatter(
    indptr: Longs,
    indices: Ints,
    values: Floats,
    first_row: int,
    cursors: Longs,
    out_rows: Array,
    out_values: Floats,
) -> None:
    for row in range(len(indptr) - 1):
        for entry in range(unsigned(indptr[row]), unsigned(indptr[row + 1])):
            column = unsigned(indices[entry])
            place = unsigned(cursors[column])
            out_rows[place], out_values[place] = first_row + row, or_zero(values[entry])
            cursors[column] += 1


@kernel
def _find_largest(starts: Longs, values: Floats, out: Floats) -> None:
    for column in range(len(out)):
        own, bits = values[starts[column] : starts[column + 1]], np.uint32(0)
        for i in range(len(own)):  # As integers, magnitudes keep their order, and this vectorises.
            bits = max(bits, np.uint32(bits_of_float(own[i]) & 0x7FFFFFFF))
        out[column] = float_of_bits(bits)
