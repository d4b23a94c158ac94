"""A matrix whose rows are on many workers, but which each worker can read in full."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from glassboost.data.binned import BinnedMatrix, Binner, Bins, ColumnShare, CutsRequest, Page
from glassboost.data.binning import bin_blocks
from glassboost.data.blocks import Block, DenseBlock, SparseBlock, concatenate, offsets_of
from glassboost.data.cuts import Cuts
from glassboost.data.dmatrix import DMatrix
from glassboost.data.info import DataSplitMode
from glassboost.data.meta import ROW_FIELDS
from glassboost.data.schema import Schema
from glassboost.data.scoring import as_model_reads, canonical
from glassboost.foundation.arrays import Array
from glassboost.foundation.collective import ALONE, Collective

_PAGE_CELLS = 2**22


class SpreadMatrix(DMatrix):
    """Each worker has all labels, weights and groups. Features come a page at a time, on demand.

    All workers must make the same calls. Its bins are a `ColumnShare`, so training splits columns.

    own : this worker's rows, which are `own_rows` of the whole
    """

    out_of_core = True
    _split_mode = DataSplitMode.COL

    def __init__(self, own: DMatrix, peers: Collective) -> None:
        self.own, self.peers = own, peers
        self.schema, self.max_bin, self.float32_merges = own.schema, own.max_bin, own.float32_merges
        starts = offsets_of(self.gather(np.array([own.num_row()]))).tolist()
        self.own_rows = slice(*starts[peers.rank : peers.rank + 2])
        gathered: dict[str, Any] = {
            name: self.gather(array)
            for name in (*ROW_FIELDS, "weight")
            if (array := getattr(own.meta, name)) is not None
        }
        if own.meta.group_ptr is not None:
            gathered["group_ptr"] = offsets_of(self.gather(np.diff(own.meta.group_ptr)))
        self.meta = replace(own.meta, n_rows=starts[-1], **gathered)
        self._n_present = peers.allreduce(own._n_present)

    def gather(self, rows: Array) -> Array:
        """Join each worker's part of an array."""
        return np.concatenate(self.peers.allgather(rows))

    @property
    def is_sparse(self) -> bool:
        return self.own.is_sparse

    def binned(
        self,
        max_bin: int | None,
        n_threads: int,
        collective: Collective = ALONE,
        schema: Schema | None = None,
        binner: Binner | None = None,
    ) -> ColumnShare:
        request = CutsRequest(max_bin, n_threads, self.peers)
        cuts = self.own._quantize(request, schema or self.schema).cuts
        rank, size = self.peers.rank, self.peers.size
        start, stop = cuts.n_features * rank // size, cuts.n_features * (rank + 1) // size
        block = concatenate([page.column_range(start, stop) for page in self.blocks(schema)])
        has_missing = block.count_present() < block.n_rows
        own = bin_blocks([block], cuts.take_columns(np.arange(start, stop)), has_missing, n_threads)
        pages = self.binned_with(cuts, n_threads, schema).pages
        return ColumnShare(cuts, pages, own, start, self.peers)

    def binned_with(
        self, cuts: Cuts, n_threads: int, schema: Schema | None = None, binner: Binner | None = None
    ) -> BinnedMatrix:
        has_missing = self.has_missing_for(schema)

        def load(start: int, stop: int) -> Bins:
            block = as_model_reads(self._rows(start, stop), self.schema, schema or self.schema)
            return bin_blocks([canonical(block)], cuts, has_missing, n_threads).pages[0].load()

        return BinnedMatrix(cuts, [Page(*span, partial(load, *span)) for span in self._spans()])

    def _stored_blocks(self) -> Iterator[Block]:
        return (self._rows(*span) for span in self._spans())

    def _whole_block(self, operation: str) -> Block:
        return self._rows(0, self.num_row())

    def _spans(self) -> list[tuple[int, int]]:
        n_rows = self.num_row()
        n_cells = self.num_nonmissing() if self.is_sparse else n_rows * self.num_col()
        step = max(1, _PAGE_CELLS * n_rows // max(n_cells, 1))
        return [(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]

    def _rows(self, start: int, stop: int) -> Block:
        span = np.clip(np.array([start, stop]) - self.own_rows.start, 0, self.own.num_row())
        mine = next(self.own.blocks()).row_range(*span.tolist())
        if isinstance(mine, DenseBlock):
            return DenseBlock(self.gather(mine.values))
        indptr = offsets_of(self.gather(np.diff(mine.indptr)))
        entries = self.gather(mine.indices), self.gather(mine.values)
        first_row = np.array([max(self.own_rows.start - start, 0), 0], np.int32)
        return SparseBlock(indptr, *entries, mine.n_columns, self.gather(mine.gaps + first_row))
