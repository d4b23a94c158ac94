"""Gives a matrix's cuts and bins under new row weights, wherever its rows are."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np

from glassboost.data import quantiles
from glassboost.data.binned import BinnedMatrix, ColumnShare, DenseBins, Page
from glassboost.data.binning import in_memory
from glassboost.data.blocks import Block, concatenate, offsets_of
from glassboost.data.cuts import Cuts
from glassboost.data.dmatrix import DMatrix
from glassboost.data.meta import runs_of
from glassboost.data.paging import Pages
from glassboost.data.schema import Schema
from glassboost.data.selection import select_bin_starts
from glassboost.data.spread import SpreadMatrix
from glassboost.data.tree_cuts import strips
from glassboost.data.tree_cuts.rebinning import DenseRebinner, SparseRebinner
from glassboost.data.tree_cuts.strips import Strip, StripCutter
from glassboost.foundation.arrays import Floats, Longs
from glassboost.foundation.collective import ALONE, Collective, require_sound
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.packed_sums import allgather_packed

# Strips are of about this size, unless all columns are sorted in one process's memory.
STRIP_CELLS = 2**21
# Workers share the sorted columns out, and each gets all rows' weights for each tree. Beyond these
# sizes that would take more memory and traffic than selection from counts does.
MOST_SHARED_ROWS, _MOST_SHARED_CELLS = 2**23, 2**28


class Recutter(Protocol):
    def binned(self, weights: Longs) -> BinnedMatrix:
        """Return the bins under `weights`, (this worker's rows,). The next call may change them."""


def columns_to_recut(cuts: Cuts, max_bin: int) -> Longs:
    return np.flatnonzero((np.diff(cuts.offsets) == max_bin) & ~cuts.is_categorical)


def refuse_given_cuts(data: DMatrix) -> None:
    data = data.own if isinstance(data, SpreadMatrix) else data
    if data._given_cuts is not None or data._ref is not None:
        raise GlassboostError(
            "tree_method='approx' takes new cuts for each tree, but the training matrix was given "
            "its cuts with `cuts=` or `ref=`. Leave that out, or use tree_method='hist'."
        )


def recutter_of(
    data: DMatrix,
    schema: Schema,
    own: BinnedMatrix,
    max_bin: int,
    n_threads: int,
    peers: Collective,
) -> Recutter:
    """`own` is `data` under its own cuts, as a model of this `schema` reads it."""
    if isinstance(own, ColumnShare):
        return _ColumnShareRecutter(data, schema, own, max_bin, n_threads)
    return _RowsRecutter(data, schema, own, max_bin, n_threads, peers)


def _in_memory(strip: Strip) -> Callable[[], Strip]:
    return lambda: strip


def _in_pieces(blocks: Iterable[Block]) -> Iterator[Block]:
    """Listing a block's cells by column takes several times its memory."""
    for block in blocks:
        n_pieces = 1 + block.values.size // STRIP_CELLS
        for start, stop in pairwise(block.n_rows * np.arange(n_pieces + 1) // n_pieces):
            yield block.row_range(int(start), int(stop))


class _RowsRecutter:
    def __init__(
        self,
        data: DMatrix,
        schema: Schema,
        own: BinnedMatrix,
        max_bin: int,
        n_threads: int,
        peers: Collective,
    ) -> None:
        self._data, self._schema, self._own, self._peers = data, schema, own, peers
        self._max_bin, self._n_threads = max_bin, n_threads
        self._columns = columns_to_recut(own.cuts, max_bin)
        self._n_present = peers.allreduce(data._n_present_for(schema)[self._columns])
        row_starts = offsets_of(np.concatenate(peers.allgather(np.array([own.n_rows]))))
        self._first_row, self._n_rows = int(row_starts[peers.rank]), int(row_starts[-1])
        is_small = (
            row_starts[-1] <= MOST_SHARED_ROWS and self._n_present.sum() <= _MOST_SHARED_CELLS
        )
        self._selects = peers.size > 1 and not is_small
        self._is_in_memory = peers.size == 1 and not data.out_of_core
        self._cutter: StripCutter | None = None

    def binned(self, weights: Longs) -> BinnedMatrix:
        if not len(self._columns):
            return self._own
        if self._is_in_memory:
            ((strip, starts, inner),) = self._cut(weights)
            page = Page(0, self._own.n_rows, in_memory(self._rebinner.rebin(strip, starts)))
            return BinnedMatrix(self._with_inner(strip.columns, inner), [page])
        cuts = self._select(weights) if self._selects else self._cut_strips(weights)
        return self._data.binned_with(cuts, self._n_threads, self._schema)

    def _cut_strips(self, weights: Longs) -> Cuts:
        gather = self._peers.allgather
        columns, inner = [self._columns[:0]], [np.empty((0, self._max_bin - 1), np.float32)]
        weights = allgather_packed(weights, self._peers)
        require_sound(len(weights) == self._n_rows)
        for strip, _, of_strip in self._cut(weights):
            columns.append(strip.columns.copy())
            inner.append(of_strip)
        all_columns, all_inner = (
            np.concatenate(gather(np.concatenate(own))) for own in (columns, inner)
        )
        return self._with_inner(all_columns, all_inner)

    def _select(self, weights: Longs) -> Cuts:
        columns, max_bin = self._columns, self._max_bin

        def weighted_blocks() -> Iterator[tuple[Block, Longs]]:
            start = 0
            for block in self._data.blocks(self._schema):
                yield block.take_columns(columns), weights[start : start + block.n_rows]
                start += block.n_rows

        found = select_bin_starts(
            weighted_blocks, len(columns), max_bin, self._n_threads, self._peers
        )
        is_full = found.counts == max_bin  # Any other column would not fit the histograms.
        keys = found.keys[np.repeat(is_full, found.counts)].reshape(-1, max_bin)
        return self._with_inner(columns[is_full], quantiles.values_of(keys)[:, 1:])

    def _with_inner(self, columns: Longs, inner: Floats) -> Cuts:
        """inner : (columns, max_bin - 1), all of their cuts but the last"""
        own = self._own.cuts
        values = own.values.copy()
        values[own.offsets[columns, None] + np.arange(self._max_bin - 1)] = inner
        return Cuts(own.offsets, values, own.floors, own.is_categorical)

    def _cut(self, weights: Longs) -> Iterable[tuple[Strip, Longs, Floats]]:
        # In Python 3.11 a `cached_property` has one lock for all workers that are threads.
        self._cutter = self._cutter or self._sort_columns()
        return self._cutter.cut(weights)

    def _sort_columns(self) -> StripCutter:
        peers, n_threads, blocks = self._peers, self._n_threads, self._data.blocks(self._schema)
        if not self._is_in_memory:
            blocks = _in_pieces(blocks)
        by_block = strips.unsorted_strips(blocks, self._columns, self._first_row, n_threads)
        if self._is_in_memory:
            load_strips = [_in_memory(strips.sort_in_place(next(by_block), n_threads))]
        else:
            # Each page is read once, and each strip then reads only its own part of each.
            load_blocks, keep, load_strips = list(map(self._keeper(), by_block)), self._keeper(), []
            spans = self._spans_of_strips()
            for first in range(0, len(spans), peers.size):
                own = [
                    strips.joined([load().part(span) for load in load_blocks])
                    for span in spans[first : first + peers.size]
                ]
                if strip := strips.sent_to_owners(own, self._n_rows, peers):
                    require_sound(np.diff(strip.offsets).max() <= self._n_present.max())
                    load_strips.append(keep(strips.sort_in_place(strip, n_threads)))
        return StripCutter(load_strips, int(self._n_present.max()), self._max_bin, n_threads)

    def _keeper(self) -> Callable[[Strip], Callable[[], Strip]]:
        """Return a function that stores strips where the matrix has its values."""
        if isinstance(pages := self._data._block, Pages):
            return pages.spool.inner().keep
        return _in_memory

    def _spans_of_strips(self) -> list[slice]:
        size, n_cells = self._peers.size, int(self._n_present.sum())
        n_strips = size * (1 + n_cells // (size * STRIP_CELLS))
        strip_of = offsets_of(self._n_present)[:-1] * n_strips // n_cells
        return [slice(*edges) for edges in pairwise(runs_of(strip_of).tolist())]

    @cached_property
    def _rebinner(self) -> DenseRebinner | SparseRebinner:
        bins = self._own.pages[0].load()
        if isinstance(bins, DenseBins):
            return DenseRebinner(bins, self._n_threads)
        block, slot_offsets = next(self._data.blocks(self._schema)), self._own.cuts.slot_offsets
        return SparseRebinner(bins, block, slot_offsets, self._n_threads)


class _ColumnShareRecutter:
    """Each worker has all rows' weights, and cuts its own columns."""

    def __init__(
        self, data: DMatrix, schema: Schema, share: ColumnShare, max_bin: int, n_threads: int
    ) -> None:
        self._data, self._schema, self._share, self._n_threads = data, schema, share, n_threads
        start, stop = share.first_column, share.first_column + share.own.cuts.n_features
        block = concatenate([page.column_range(start, stop) for page in data.blocks(schema)])
        own = DMatrix.from_block(block, Schema(stop - start))
        self._of_own = _RowsRecutter(own, own.schema, share.own, max_bin, n_threads, ALONE)

    def binned(self, weights: Longs) -> BinnedMatrix:
        share, own = self._share, self._of_own.binned(weights)
        cuts = replace(share.cuts, values=np.concatenate(share.peers.allgather(own.cuts.values)))
        pages = self._data.binned_with(cuts, self._n_threads, self._schema).pages
        return replace(share, cuts=cuts, pages=pages, own=own)
