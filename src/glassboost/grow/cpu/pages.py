"""A page of bins, as compiled code gets it. Each kind has machine code of its own."""

import numpy as np

from glassboost.data.binned import Bins, DenseBins
from glassboost.foundation.arrays import Array, Longs
from glassboost.foundation.structs import Struct, array


class Dense8(Struct):
    by_row: Array = array(np.uint8, 2)
    by_column: Array = array(np.uint8, 2)


class Dense16(Struct):
    by_row: Array = array(np.uint16, 2)
    by_column: Array = array(np.uint16, 2)


class Dense32(Struct):
    by_row: Array = array(np.uint32, 2)
    by_column: Array = array(np.uint32, 2)


class Sparse(Struct):
    row_ptr: Longs = array(np.int64)
    slots: Array = array(np.uint32)
    column_ptr: Longs = array(np.int64)
    column_rows: Array = array(np.uint32)
    column_bins: Array = array(np.uint32)


Dense = Dense8 | Dense16 | Dense32
_DENSE_BY_WIDTH = {1: Dense8, 2: Dense16, 4: Dense32}


def as_struct(bins: Bins) -> Struct:
    kind = _DENSE_BY_WIDTH[bins.by_row.itemsize] if isinstance(bins, DenseBins) else Sparse
    return kind(**{name: getattr(bins, name) for name in kind.fields})
