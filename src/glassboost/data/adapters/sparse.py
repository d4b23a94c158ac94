"""SciPy's sparse matrices and arrays. An absent entry is missing; a stored zero is a value."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from glassboost.data.adapters.base import (
    Converted,
    Options,
    infinity_error,
    may_round,
    to_canonical,
)
from glassboost.data.adapters.dense import as_numbers
from glassboost.data.blocks import SparseBlock
from glassboost.data.limits import check_shape
from glassboost.data.merges import sparse_suspects
from glassboost.data.schema import Schema
from glassboost.foundation.arrays import Array, Bools
from glassboost.foundation.errors import GlassboostError


def read_sparse(data: Any, options: Options) -> Converted:
    if data.ndim != 2:
        raise GlassboostError(f"The data must be 2-dimensional, but has shape {data.shape}.")
    check_shape(*data.shape)
    schema = options.named(Schema(int(data.shape[1]), open_ended=True))
    matrix = _canonical_csr(data)
    source = as_numbers(matrix.data, "The data")
    block = SparseBlock(
        matrix.indptr.astype(np.int64),
        np.require(matrix.indices, np.int32, ["C", "W"]),
        np.empty(len(source), np.float32),
        schema.n_columns,
    )
    if (entry := to_canonical(source, options.missing, block.values)) is not None:
        raise infinity_error(source[entry], block.row_of(entry), block.indices[entry], schema)
    present = ~np.isnan(block.values)
    if not present.all():
        block, source = block.without_nan(), source[present]

    def originals(wanted: Bools) -> Iterator[tuple[int, Array]]:
        if may_round(source.dtype):
            yield from sparse_suspects(block, source, wanted)

    return Converted(block, schema, originals)


def _canonical_csr(data: Any) -> Any:
    """Return a copy with sorted indices, in which duplicates are added up."""
    try:
        # SciPy's own routines trust the indices too, so they are checked before any runs.
        matrix = data.copy()
        if matrix.format in ("csr", "csc", "bsr"):
            matrix.check_format(full_check=True)
            if (np.diff(matrix.indptr) < 0).any():
                raise ValueError("indptr must not decrease")
        matrix = matrix.tocsr()
    except ValueError as error:
        raise GlassboostError(f"The sparse matrix is malformed: {error}.") from error
    matrix.sum_duplicates()
    return matrix
