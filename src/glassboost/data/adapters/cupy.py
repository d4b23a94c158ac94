"""CuPy arrays, whose private copy stays on their card until the host needs the values."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from glassboost.data.adapters.base import Converted, Options, may_round
from glassboost.data.blocks import DenseBlock
from glassboost.data.limits import check_shape
from glassboost.data.schema import Schema
from glassboost.foundation.arrays import Array, Bools, Floats, Longs, is_cupy, on_host

# The copy may take this much of the card's free memory.
MEMORY_SHARE = 0.25
_CHUNK_CELLS, _TALLY_CELLS = 2**24, 2**20
# The bits of float32 magnitudes.
_LEAST_NORMAL, _INFINITY, _NAN = 0x00800000, 0x7F800000, 0x7FC00000


class CardBlock(DenseBlock):
    """Reading `values` moves the cells to the host for good."""

    def __init__(self, values: Any) -> None:
        self._cells = values

    @property
    def cells(self) -> Any:
        return self._cells

    @property
    def values(self) -> Floats:
        self._cells = on_host(self._cells)
        return np.asarray(self._cells)

    def row_range(self, start: int, stop: int) -> "CardBlock":
        return CardBlock(self._cells[start:stop])

    def _count(self, value: float, n_threads: int) -> Longs:
        """Add up runs of rows cell by cell, which keeps a card busy however few the columns are."""
        if not is_cupy(cells := self._cells):
            return super()._count(value, n_threads)
        wanted = int(np.float32(value).view(np.int32)) if value == value else _NAN
        bits, step = cells.view(np.int32), max(1, _TALLY_CELLS // self.n_columns)
        with cells.device:
            tally = (bits[:step] == wanted).astype(np.int32)
            for start in range(step, len(bits), step):
                own = tally[: len(bits) - start]
                own += bits[start : start + step] == wanted
            return np.asarray(tally.get().sum(axis=0, dtype=np.int64))

    def __reduce__(self) -> tuple[Any, ...]:
        return DenseBlock, (self.values,)


def read_on_card(data: Any, options: Options) -> Converted | None:
    """Return None to leave `data` to the host, which also words every error about its values."""
    if hasattr(data, "tocsr") or data.ndim != 2 or data.dtype.kind not in "biuf" or not data.size:
        return None
    check_shape(*data.shape)
    with np.errstate(over="ignore"):
        marker = np.float32(options.missing) + np.float32(0)
    with data.device as card:
        if np.isinf(marker) or 4 * data.size > MEMORY_SHARE * card.mem_info[0]:
            return None
        cells, step = data.astype(np.float32, order="C"), max(1, _CHUNK_CELLS // data.shape[1])
        for start in range(0, len(data), step):
            if not _make_canonical(data[start : start + step], marker, cells[start : start + step]):
                return None

    def originals(wanted: Bools) -> Iterator[tuple[int, Array]]:
        if may_round(data.dtype):
            for column in np.flatnonzero(wanted).tolist():
                yield column, on_host(data[:, column])[~np.isnan(on_host(cells[:, column]))]

    return Converted(CardBlock(cells), options.named(Schema(data.shape[1])), originals)


def _make_canonical(source: Any, marker: np.float32, cells: Any) -> bool:
    """Do what `to_canonical` does, to `source` as float32. Return whether that could be done.

    CuPy's float32 arithmetic flushes subnormal numbers to zero, so this works on the bits. The
    answer is fetched last, which waits for the caller's stream.
    """
    bits = cells.view(np.int32)
    magnitudes = bits & 0x7FFFFFFF
    is_doubtful = magnitudes == _INFINITY
    if source.dtype == np.float64:  # The conversion may have flushed.
        is_doubtful |= (magnitudes <= _LEAST_NORMAL) & (source != 0)
    bits *= magnitudes != 0
    bits[(magnitudes > _INFINITY) | (bits == int(marker.view(np.int32)))] = _NAN
    return not is_doubtful.any()
