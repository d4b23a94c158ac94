"""Feature values in canonical form: float32, finite, with no -0.0, and categories as codes."""

from dataclasses import dataclass

from glassboost.arrays import Floats, Ints, Longs


@dataclass(frozen=True, eq=False)
class DenseBlock:
    """Consecutive rows. `values` is C-contiguous (rows, columns), with NaN for missing."""

    values: Floats

    @property
    def n_rows(self) -> int:
        return self.values.shape[0]

    @property
    def n_columns(self) -> int:
        return self.values.shape[1]


@dataclass(frozen=True, eq=False)
class SparseBlock:
    """Consecutive rows as CSR. A row's `indices` ascend strictly, and only absence is missing."""

    indptr: Longs
    indices: Ints
    values: Floats
    n_columns: int

    @property
    def n_rows(self) -> int:
        return len(self.indptr) - 1


Block = DenseBlock | SparseBlock
