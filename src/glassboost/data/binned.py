"""Features as bin numbers, in the layouts that the trainer reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from glassboost.data.blocks import DenseBlock
from glassboost.data.cuts import Cuts
from glassboost.data.quantiles import BinStarts
from glassboost.foundation.arrays import Array, Floats, Longs
from glassboost.foundation.collective import ALONE, Collective


@dataclass(frozen=True, eq=False)
class DenseBins:
    """Each cell's bin within its feature. A missing cell holds the feature's bin count.

    Both arrays are C-contiguous, in the narrowest of uint8, uint16 and uint32 that fits.

    by_row : (rows, features), for histograms
    by_column : (features, rows), for partitions and the histograms of crowded nodes
    """

    by_row: Array
    by_column: Array


@dataclass(frozen=True, eq=False)
class SparseBins:
    """The present cells, once by row for histograms and once by column for partitions.

    row_ptr, slots : CSR. A cell's slot is `Cuts.slot_offsets[feature]` plus its bin.
    column_ptr, column_rows, column_bins : CSC. A column's rows ascend, and count within the page.
    """

    row_ptr: Longs
    slots: NDArray[np.uint32]
    column_ptr: Longs
    column_rows: NDArray[np.uint32]
    column_bins: NDArray[np.uint32]


Bins = DenseBins | SparseBins


@dataclass(frozen=True, eq=False)
class Page:
    """The rows `start:stop`. A page on disk occupies memory only while its `load()` is held.

    held : `DenseBins.by_column` in a device's memory, if that binned the page. It is read only.
    """

    start: int
    stop: int
    load: Callable[[], Bins]
    held: Any = None


class Binner(Protocol):
    """A device's passes over a block that has rows and columns. Its results are the host's."""

    def bin_starts(
        self, block: DenseBlock, columns: Longs, weight: Longs, max_bin: int
    ) -> list[BinStarts]:
        """Return those of the ascending `columns`, in parts. `weight` is fixed point, or empty."""

    def by_column(self, block: DenseBlock, cuts: Cuts) -> Any:
        """Return `Page.held`, which is None if there is no room."""


@dataclass(frozen=True, eq=False)
class BinnedMatrix:
    """Pages of one kind and one code width, none empty. A matrix in memory is a single page."""

    cuts: Cuts
    pages: Sequence[Page]

    @property
    def n_rows(self) -> int:
        return self.pages[-1].stop if self.pages else 0


@dataclass(frozen=True, eq=False)
class ColumnShare(BinnedMatrix):
    """Bins that are split by column among `peers`. Loading a page fetches it from all of them.

    own : all rows of this worker's columns, which start at `first_column`, as one page
    """

    own: BinnedMatrix
    first_column: int
    peers: Collective


class CutsRequest(NamedTuple):
    """max_bin : None leaves the choice to the matrix
    binner : a device, which does the work if the values are dense and in memory
    """

    max_bin: int | None
    n_threads: int
    peers: Collective = ALONE
    binner: Binner | None = None


@dataclass
class Quantized:
    """Cuts and, once asked for, their bins. `key` is all that they depend on.

    tree_cuts : those of the last tree, if `approx` grew it
    """

    key: tuple[Any, ...]
    weight: Floats | None
    group_ptr: Longs | None
    cuts: Cuts
    binned: BinnedMatrix | None = None
    tree_cuts: Cuts | None = None
