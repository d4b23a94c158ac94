"""`ExtMemQuantileDMatrix`: features and bins in pages on disk, for data larger than memory."""

from typing import Any, NoReturn, Self

from glassboost.data.binned import BinnedMatrix, Binner
from glassboost.data.binning import bin_blocks
from glassboost.data.cuts import Cuts
from glassboost.data.dmatrix import DMatrix, QuantileDMatrix
from glassboost.data.iterator import Batches, DataIter
from glassboost.data.paging import Pages
from glassboost.data.schema import Schema
from glassboost.data.spool import Spool
from glassboost.foundation.errors import GlassboostError


class ExtMemQuantileDMatrix(QuantileDMatrix):
    """Reads a `DataIter` twice, and from then on only its own pages. Labels stay in memory.

    The pages are deleted on `close()`, at the end of a `with` block, on garbage collection, or when
    the process ends. `max_quantile_batches` and `cache_host_ratio` are accepted for compatibility:
    cuts are exact, and pages are on the host's disk.
    """

    def __init__(
        self,
        data: DataIter,
        *,
        missing: float | None = None,
        nthread: int | None = None,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        enable_categorical: bool | None = None,
        max_quantile_batches: int | None = None,
        cache_host_ratio: float | None = None,
        cuts: tuple[Any, Any] | None = None,
    ) -> None:
        if not isinstance(data, DataIter):
            raise GlassboostError(
                f"ExtMemQuantileDMatrix takes a DataIter, not a {type(data).__name__}."
            )
        self._spool = Spool(data.cache_prefix)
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
        self._block = Pages(batches.second_pass, self._spool, iterator.min_cache_page_bytes)

    # A whole column may not fit in memory, so the cuts come from passes over the pages.
    _own_cuts = DMatrix._own_cuts

    def binned_with(
        self, cuts: Cuts, n_threads: int, schema: Schema | None = None, binner: Binner | None = None
    ) -> BinnedMatrix:
        spool = self._spool.inner()
        return bin_blocks(
            self.blocks(schema), cuts, self.has_missing_for(schema), n_threads, spool.keep
        )

    def close(self) -> None:
        """Remove the pages now."""
        self._quantized = None
        self._spool.close()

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
