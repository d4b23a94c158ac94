"""A matrix's values as pages on disk, and the cuts and bins of such a matrix."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np

from glassboost.data.binned import BinnedMatrix, Bins, DenseBins, Page
from glassboost.data.binning import bin_blocks, code_type_for, in_memory
from glassboost.data.blocks import Block, DenseBlock, SparseBlock, concatenate, offsets_of
from glassboost.data.cuts import Cuts
from glassboost.data.limits import MAX_BINS, check_limit
from glassboost.data.meta import Meta
from glassboost.data.schema import Schema
from glassboost.data.sketch import cuts_of
from glassboost.data.spool import Spool
from glassboost.foundation.arrays import Bools, Longs

# Large enough to hide the cost of a page in the trainer, and small enough to hold a few at once.
PAGE_BYTES = 32 * 2**20
# With fewer of its cells present, a dense table's bins are smaller in the sparse layout.
_SPARSE_SHARE = 0.25
# Sorting a strip takes several times its values' memory, and gathering it a pass over the pages.
_N_STRIPS = 12
# What histograms read. A partition reads only its own feature's column.
_BY_ROW = ("by_row", "row_ptr", "slots")


def is_worth_paging(n_bytes: int) -> bool:
    return n_bytes > 2 * PAGE_BYTES


class Pages:
    """Blocks on disk, where small ones are joined and large ones divided.

    produce : calls its argument with each block. If it fails, `spool` is closed.
    fewest_bytes : the size up to which blocks are joined
    """

    def __init__(
        self,
        produce: Callable[[Callable[[Block], None]], None],
        spool: Spool,
        fewest_bytes: int | None = None,
    ) -> None:
        self.spool = spool
        self._fewest_bytes = PAGE_BYTES if fewest_bytes is None else fewest_bytes
        self._loaders: list[Callable[[], Block]] = []
        self._waiting: list[Block] = []
        self._waiting_bytes = 0
        try:
            produce(self._add)
            # A matrix with no rows has one empty block, as it does in memory.
            if any(block.n_rows for block in self._waiting) or not self._loaders:
                self._flush()
        except BaseException:
            spool.close()
            raise

    def _add(self, block: Block) -> None:
        n_pieces = max(1, min(block.n_rows, block.n_bytes // max(PAGE_BYTES, self._fewest_bytes)))
        for piece in range(n_pieces):
            start, stop = block.n_rows * piece // n_pieces, block.n_rows * (piece + 1) // n_pieces
            self._waiting.append(block.row_range(start, stop))
            self._waiting_bytes += self._waiting[-1].n_bytes
            if stop > start and self._waiting_bytes >= self._fewest_bytes:
                self._flush()

    def _flush(self) -> None:
        self._loaders.append(self.spool.keep(concatenate(self._waiting)))
        self._waiting, self._waiting_bytes = [], 0

    def __iter__(self) -> Iterator[Block]:
        return (load() for load in self._loaders)

    def take_rows(self, rows: Longs) -> Block:
        order = np.argsort(rows, kind="stable")
        ascending, taken, start = rows[order], [], 0
        for block in self:
            first, last = ascending.searchsorted([start, start + block.n_rows])
            taken.append(block.take_rows(ascending[first:last] - start))
            start += block.n_rows
        joined, taken = concatenate(taken), []
        return joined if np.array_equal(rows, ascending) else joined.take_rows(np.argsort(order))

    def column_range(self, start: int, stop: int) -> Block:
        return concatenate([block.column_range(start, stop) for block in self])

    def take_columns(self, columns: Longs) -> "Pages":
        """The new pages are on disk too, until these are closed."""

        def produce(add: Callable[[Block], None]) -> None:
            for block in self:
                add(block.take_columns(columns))

        return Pages(produce, self.spool.inner(), self._fewest_bytes)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is one block in memory."""
        return concatenate, (list(self),)


def cuts_by_strips(
    read: Callable[[], Iterable[Block]],
    n_present: Longs,
    schema: Schema,
    meta: Meta,
    max_bin: int,
    n_threads: int,
) -> Cuts:
    """Sort a few columns at a time, in the memory that the bins will use later.

    This gives the cuts of selection from the pages, in a fifth of the time.
    """
    is_dense = isinstance(next(iter(read())), DenseBlock)
    sizes = np.cumsum(np.ones_like(n_present) if is_dense else n_present + 1)
    edges = np.unique(sizes.searchsorted(np.linspace(0, sizes[-1], _N_STRIPS + 1), "right"))
    strips = []
    for start, stop in pairwise(edges.tolist()):
        values = concatenate([block.column_range(start, stop) for block in read()])
        of_strip = schema.take_columns(np.arange(start, stop))
        strips.append(cuts_of(values, of_strip, meta, max_bin, n_threads))
        del values
    offsets = offsets_of(np.concatenate([np.diff(cuts.offsets) for cuts in strips]))
    check_limit(int(offsets[-1]) + schema.n_columns, MAX_BINS, "bins in all")
    upper = np.concatenate([cuts.values for cuts in strips])
    floors = np.concatenate([cuts.floors for cuts in strips])
    return Cuts(offsets, upper, floors, schema.is_categorical)


def bin_pages(
    blocks: Iterable[Block],
    cuts: Cuts,
    n_present: Longs,
    n_rows: int,
    n_threads: int,
    spool: Spool,
) -> BinnedMatrix:
    """Return bins of which memory holds two bytes a cell, or four for each present one.

    Codes of one byte fit that in both layouts, and make one page, which trains fastest. Of other
    bins, the layout by column goes to a spool within `spool`.

    n_present : (columns,), the number of values in each
    """
    has_missing: Bools = n_present < n_rows
    blocks = iter(blocks)
    first = next(blocks)
    is_sparse, blocks = isinstance(first, SparseBlock), chain([first], blocks)
    if is_sparse or n_present.sum() < _SPARSE_SHARE * n_rows * len(n_present):
        blocks = (block.to_sparse() for block in blocks)
    elif code_type_for(cuts, has_missing) == np.uint8:
        return _as_one_page(blocks, cuts, has_missing, n_rows, n_threads)
    keep: Callable[[Bins], Callable[[], Bins]] = partial(spool.inner().keep, in_memory=_BY_ROW)
    return bin_blocks(blocks, cuts, has_missing, n_threads, keep)


def _as_one_page(
    blocks: Iterable[Block], cuts: Cuts, has_missing: Bools, n_rows: int, n_threads: int
) -> BinnedMatrix:
    shape, start = (n_rows, cuts.n_features), 0
    whole = DenseBins(np.empty(shape, np.uint8), np.empty(shape[::-1], np.uint8))
    for block in blocks:
        for page in bin_blocks([block], cuts, has_missing, n_threads).pages:
            bins, rows = page.load(), slice(start, start + block.n_rows)
            assert isinstance(bins, DenseBins)
            whole.by_row[rows], whole.by_column[:, rows] = bins.by_row, bins.by_column
        start += block.n_rows
    return BinnedMatrix(cuts, [Page(0, n_rows, in_memory(whole))])
