"""Reading and replacing the columns of Arrow tables as NumPy arrays."""

from typing import Any

import numpy as np
import pyarrow as pa

from glassboost.foundation.arrays import Array
from glassboost.trace import tables


def read(table: pa.Table, name: str) -> Array:
    """Return (rows,), or (rows, width) for a column of lists. The table must have rows."""
    return tables.values_of(table[name], [-1] if pa.types.is_list(table[name].type) else [])


def replaced(table: pa.Table, **columns: Any) -> pa.Table:
    """Replace columns, keeping their types, or append new ones. A number fills its column."""
    for name, values in columns.items():
        if name not in table.column_names:
            table = table.append_column(name, pa.array(values))
            continue
        if not isinstance(values, pa.Array):
            old = read(table, name)
            values = (
                np.reshape(values, old.shape) if np.ndim(values) else np.full(old.shape, values)
            )
            with np.errstate(over="ignore"):
                values = tables.value_column(values.astype(old.dtype))
        at = table.column_names.index(name)
        table = table.set_column(at, table.field(at), values.cast(table.field(at).type))
    return table
