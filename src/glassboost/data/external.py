"""`ExtMemQuantileDMatrix`: features and bins in pages on disk, for data larger than memory."""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self

from glassboost.data.binned import BinnedMatrix
from glassboost.data.binning import bin_blocks
from glassboost.data.blocks import Block, concatenate
from glassboost.data.cuts import Cuts
from glassboost.data.dmatrix import DMatrix, QuantileDMatrix
from glassboost.data.iterator import Batches, DataIter
from glassboost.data.schema import Schema
from glassboost.data.spool import Spool
from glassboost.errors import GlassboostError

# Large enough to hide the cost of a page in the grower, and small enough to hold a few at once.
PAGE_BYTES = 32 * 2**20


class ExtMemQuantileDMatrix(QuantileDMatrix):
    """Reads a `DataIter` twice, and from then on only its own pages. Labels stay in memory.

    The pages go on `close()`, at the end of a `with` block, on collection, or at exit.
    `max_quantile_batches` and `cache_host_ratio` are accepted for XGBoost's sake: cuts are exact,
    and pages are on the host's disk.
    """

    out_of_core = True

    def __init__(
        self,
        data: DataIter,
        *,
        missing: float | None = None,
        nthread: int | None = None,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        enable_categorical: bool = False,
        max_quantile_batches: int | None = None,
        cache_host_ratio: float | None = None,
        cuts: tuple[Any, Any] | None = None,
    ) -> None:
        if not isinstance(data, DataIter):
            raise GlassboostError(
                f"ExtMemQuantileDMatrix takes a DataIter, not a {type(data).__name__}."
            )
        self._spool = Spool(data.cache_prefix)
        self._pages: list[Callable[[], Block]] = []
        try:
            super().__init__(
                data,
                missing=missing,
                nthread=nthread,
                max_bin=max_bin,
                ref=ref,
                enable_categorical=enable_categorical,
                cuts=cuts,
            )
        except BaseException:
            self.close()
            raise

    def _store(self, batches: Batches, iterator: DataIter) -> None:
        fewest_bytes = iterator.min_cache_page_bytes
        pager = _Pager(self._spool, PAGE_BYTES if fewest_bytes is None else fewest_bytes)
        batches.replay(pager.add)
        self._pages = pager.finish()

    def _stored_blocks(self) -> Iterator[Block]:
        for load in self._pages:
            yield load()

    @property
    def is_sparse(self) -> bool:
        return self.schema.open_ended

    def binned_with(self, cuts: Cuts, n_threads: int, schema: Schema | None = None) -> BinnedMatrix:
        spool = self._spool.inner("bins")
        return bin_blocks(
            self.blocks(schema), cuts, self.has_missing_for(schema), n_threads, spool.keep
        )

    def close(self) -> None:
        """Remove the pages now."""
        self._quantized = None
        self._spool.remove()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _whole_block(self, operation: str) -> NoReturn:
        raise GlassboostError(
            f"An ExtMemQuantileDMatrix has no {operation}: its rows are not in memory. "
            "Use a DMatrix, or select the data in the iterator."
        )

    def __getstate__(self) -> NoReturn:
        raise GlassboostError("An ExtMemQuantileDMatrix owns its pages, so it cannot be copied.")


class _Pager:
    """Joins small batches and divides large ones into pages on disk."""

    def __init__(self, spool: Spool, fewest_bytes: int) -> None:
        self._spool, self._fewest_bytes = spool, fewest_bytes
        self._pages: list[Callable[[], Block]] = []
        self._waiting: list[Block] = []
        self._waiting_bytes = 0

    def add(self, block: Block) -> None:
        n_pieces = max(1, min(block.n_rows, block.n_bytes // max(PAGE_BYTES, self._fewest_bytes)))
        for piece in range(n_pieces):
            start, stop = block.n_rows * piece // n_pieces, block.n_rows * (piece + 1) // n_pieces
            self._waiting.append(block.row_range(start, stop))
            self._waiting_bytes += self._waiting[-1].n_bytes
            if stop > start and self._waiting_bytes >= self._fewest_bytes:
                self._flush()

    def finish(self) -> list[Callable[[], Block]]:
        # A matrix with no rows has one empty block, as it does in memory.
        if any(block.n_rows for block in self._waiting) or not self._pages:
            self._flush()
        return self._pages

    def _flush(self) -> None:
        self._pages.append(self._spool.keep(concatenate(self._waiting)))
        self._waiting, self._waiting_bytes = [], 0
