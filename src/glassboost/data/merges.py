"""Finds the columns in which float32 merges values that would have had bins of their own."""

import io
import math
from collections.abc import Callable, Iterator

import numpy as np

from glassboost.data.blocks import Block, DenseBlock, SparseBlock
from glassboost.data.schema import Schema
from glassboost.foundation.arrays import Array, Bools, Records
from glassboost.foundation.collective import Collective, allgather_bytes
from glassboost.foundation.errors import listing, warn

FLOAT32_MERGE = np.dtype(
    [
        ("feature", "i4"),
        ("distinct_before", "i8"),
        ("distinct_after", "i8"),
        ("example_a", "f8"),
        ("example_b", "f8"),
    ]
)

# Fractions this close, relative to their size, differ by float64's rounding, as 0.1 + 0.2 and 0.3.
_ROUNDING_NOISE = 1e-14
# Two of a few hundred continuous values can merge by chance, but not one in fifty.
_CHANCE_SHARE = 0.02


class MergeDetector:
    """Collects each column's distinct values, until float32 leaves enough to fill every bin."""

    def __init__(self, max_bin: int) -> None:
        self._max_bin = max_bin
        self._distinct: dict[int, Array] = {}
        self._full = np.zeros(0, bool)

    def add(
        self,
        block: Block,
        originals: Callable[[Bools], Iterator[tuple[int, Array]]],
        is_whole: bool = False,
    ) -> None:
        """Add a batch. `is_whole` says that it is the only one, which allows short cuts."""
        n_new = max(0, block.n_columns - len(self._full))
        self._full = np.concatenate([self._full, np.zeros(n_new, bool)])
        wanted = ~self._full[: block.n_columns]
        if isinstance(block, DenseBlock) and block.n_rows:
            head = np.sort(block.row_range(0, 4 * self._max_bin).values.T, axis=1)
            filled = (head[:, 1:] > head[:, :-1]).sum(axis=1) + 1 >= self._max_bin
            self._full[: block.n_columns] |= filled
            wanted &= ~filled
            if is_whole and head.shape[1] == block.n_rows:
                wanted &= (head[:, 1:] == head[:, :-1]).any(axis=1)
        for column, values in originals(wanted):
            if is_whole and (_fits_float32(values) or _are_short_decimals(values)):
                continue
            self._add_distinct(column, np.unique(values))

    def add_other_workers(self, n_columns: int, collective: Collective) -> None:
        """Add the distinct values that the other workers have collected."""
        self._full = np.pad(self._full, (0, n_columns - len(self._full)))
        self._full = collective.allreduce(self._full.view(np.uint8), "max").view(bool)
        own, file = self._distinct, io.BytesIO()
        arrays = {str(column): values for column, values in own.items() if not self._full[column]}
        np.savez(file, **arrays)  # type: ignore[arg-type]
        self._distinct = {}
        for content in allgather_bytes(file.getvalue(), collective):
            for column, distinct in np.load(io.BytesIO(content), allow_pickle=False).items():
                self._add_distinct(int(column), distinct)

    def _add_distinct(self, column: int, distinct: Array) -> None:
        if column in self._distinct:
            distinct = np.union1d(self._distinct.pop(column), distinct)
        if len(np.unique(distinct.astype(np.float32))) >= self._max_bin:
            self._full[column] = True
        else:
            self._distinct[column] = distinct

    def merges(self) -> Records:
        found = [
            (column, *merge)
            for column, distinct in sorted(self._distinct.items())
            if not self._full[column] and (merge := _costly_merge(distinct))
        ]
        return np.array(found, FLOAT32_MERGE)


def _fits_float32(values: Array) -> bool:
    if values.dtype.kind == "f":
        return bool((values.astype(np.float32) == values).all())
    return max(-int(values.min(initial=0)), int(values.max(initial=0))) <= 2**24


def _are_short_decimals(values: Array) -> bool:
    """Whether all are multiples of a power of ten that is above float32's step at the largest."""
    if values.dtype != np.float64:
        return False
    step = 2.0 ** (math.frexp(max(values.max(), -values.min(), 1e-8))[1] - 24)
    scale = 10.0 ** math.floor(-math.log10(1.01 * step))
    return scale > 1 and bool((np.rint(values * scale) / scale == values).all())


def _merged(first: Array, second: Array) -> Bools:
    """Say which pairs differ by more than float64's rounding, but are equal in float32."""
    merged = (first != second) & (first.astype(np.float32) == second.astype(np.float32))
    if first.dtype.kind == "f":
        gap = np.abs(first - second)
        merged &= gap >= np.minimum(_ROUNDING_NOISE * np.abs(first), 1)
    return merged


def _costly_merge(distinct: Array) -> tuple[int, int, float, float] | None:
    merged = np.flatnonzero(_merged(distinct[:-1], distinct[1:]))
    if len(merged) == 0:
        return None
    whole_numbers = ((distinct[merged] % 1 == 0) & (distinct[merged + 1] % 1 == 0)).any()
    if len(merged) < _CHANCE_SHARE * len(distinct) and not whole_numbers:
        return None
    n_after = len(np.unique(distinct.astype(np.float32)))
    return len(distinct), n_after, distinct[merged[0]], distinct[merged[0] + 1]


def sparse_suspects(
    block: SparseBlock, source: Array, wanted: Bools
) -> Iterator[tuple[int, Array]]:
    """Yield the wanted columns in which some entries merge, with no loop over all the others."""
    if _fits_float32(source):
        return
    keys = (block.indices.astype(np.int64) << 32) | block.values.view(np.uint32)
    order = np.argsort(keys)
    columns, source = block.indices[order], source[order]
    merged = (columns[:-1] == columns[1:]) & _merged(source[:-1], source[1:])
    suspects = np.unique(columns[:-1][merged])
    suspects = suspects[wanted[suspects]]
    starts, stops = np.searchsorted(columns, suspects), np.searchsorted(columns, suspects, "right")
    for column, start, stop in zip(suspects.tolist(), starts, stops, strict=True):
        yield column, source[start:stop]


def warn_of_merges(merges: Records, schema: Schema) -> None:
    if len(merges) == 0:
        return
    feature, before, after, first, second = merges[0].tolist()
    others = [schema.name(column) for column in merges["feature"][1:].tolist()]
    remedy = "Subtract an offset, such as the column's minimum."
    if max(abs(first), abs(second)) < float(np.finfo(np.float32).tiny):
        remedy = "They are too near 0 for float32, so multiply the column by a large factor."
    warn(
        "float32-collapse",
        f"Features are stored as float32, which merges the {before:,} distinct values of column "
        f"{schema.name(feature)!r} into {after:,}: no split can separate {first!r} from "
        f"{second!r}. {remedy}" + (f" The same holds for {listing(others)}." if others else ""),
    )
