"""A trace's tables as NumPy arrays, for questions about all trees or all rounds at once."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from glassboost.foundation.arrays import Array, Bools, Doubles, Floats, Ints, Longs

Columns = dict[str, Array]


@dataclass(frozen=True)
class NodeArrays:
    """Every node of a run, ordered by round, tree and node. Each array is (nodes,).

    hess : summed over the outputs of a vector tree
    step : the absolute leaf value; in a vector tree, the largest
    gain : 0 where a private trace withholds it, so that it can be summed
    """

    iteration: Ints
    tree: Ints
    depth: Ints
    n_rows: Longs
    feature: Ints
    threshold: Floats
    left_hess: Doubles
    right_hess: Doubles
    stop_reason: Array
    admitted_at: Doubles
    hess: Doubles
    step: Floats
    gain: Doubles
    is_gain_withheld: Bools
    is_split: Bools
    is_root: Bools

    @classmethod
    def of(cls, table: pa.Table, is_redacted: bool) -> "NodeArrays":
        """`table` is a `nodes` table that has at least one row."""

        def column(name: str) -> Array:
            return as_array(table[name])

        as_stored = ["iteration", "tree", "depth", "n_rows", "feature", "threshold"]
        as_stored += ["left_hess", "right_hess", "stop_reason", "admitted_at"]
        gain = column("gain").astype(np.float64)
        is_withheld = np.isnan(gain) & is_redacted
        return cls(
            **{name: column(name) for name in as_stored},
            hess=column("hess").reshape(len(table), -1).sum(axis=1),
            step=np.abs(column("leaf_value")).reshape(len(table), -1).max(axis=1),
            gain=np.where(is_withheld, 0, gain),
            is_gain_withheld=is_withheld,
            is_split=column("left") >= 0,
            is_root=column("depth") == 0,
        )


def as_array(column: pa.ChunkedArray) -> Array:
    """Return (rows,), or (rows, length) for a column whose cells are lists of floats."""
    if pa.types.is_list(column.type) and pa.types.is_floating(column.type.value_type):
        flat: Array = column.combine_chunks().flatten().to_numpy()
        return flat.reshape(len(column), -1 if len(column) else 0)
    values: Array = column.to_numpy()
    return values
