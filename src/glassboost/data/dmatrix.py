"""`DMatrix` and `QuantileDMatrix`: a private copy of a table, with its cuts and bins on demand."""

import os
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from glassboost.data import binary, scoring, sketch
from glassboost.data.adapters import read_table
from glassboost.data.binned import BinnedMatrix, Binner, CutsRequest, Quantized
from glassboost.data.binning import bin_blocks, bin_on_device
from glassboost.data.blocks import Block, DenseBlock, SparseBlock, concatenate, row_numbers
from glassboost.data.cuts import Cuts
from glassboost.data.info import DataSplitMode, MatrixInfo
from glassboost.data.iterator import Batches, DataIter
from glassboost.data.merges import FLOAT32_MERGE, MergeDetector, warn_of_merges
from glassboost.data.meta import Meta
from glassboost.data.paging import Pages, bin_pages, cuts_by_strips, is_worth_paging
from glassboost.data.schema import Schema, check_features
from glassboost.data.spool import Spool
from glassboost.foundation.arrays import Array, Bools, Floats, Longs, Records
from glassboost.foundation.collective import ALONE, Collective
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.foundation.threads import thread_count


class DMatrix(MatrixInfo):
    """Features, with their labels, weights and groups. The arguments are XGBoost's.

    data : an array, a list of rows, a pandas, Polars or Arrow table, a SciPy sparse matrix,
        a `DataIter`, a file from `save_binary`, or "path?format=libsvm" or "path?format=csv"
    missing : a value that counts as missing, as NaN always does
    enable_categorical : None takes columns of a categorical type, True text too, False neither
    cuts : (indptr, values) in the layout of `get_quantile_cut`, to use in place of our own
    """

    # The one `max_bin` that a quantile matrix serves.
    max_bin: int | None = None
    float32_merges: Records = np.empty(0, FLOAT32_MERGE)
    _block: Block | Pages
    _n_threads = 1
    _given_cuts: Cuts | None = None
    _ref: "DMatrix | None" = None
    _quantized: Quantized | None = None

    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Any = None,
        nthread: int | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool | None = None,
        data_split_mode: int = DataSplitMode.ROW,
        cuts: tuple[Any, Any] | None = None,
    ) -> None:
        if data_split_mode not in list(DataSplitMode):
            raise GlassboostError(f"data_split_mode must be 0 or 1, not {data_split_mode!r}.")
        self._split_mode = DataSplitMode(data_split_mode)
        self._n_threads = thread_count(nthread)
        self._read(data, missing, enable_categorical, feature_names, feature_types)
        self.set_info(
            label=label,
            weight=weight,
            base_margin=base_margin,
            group=group,
            qid=qid,
            label_lower_bound=label_lower_bound,
            label_upper_bound=label_upper_bound,
            feature_weights=feature_weights,
        )
        if len(self.schema.categories) < (self.schema.types or ()).count("c"):
            self._check_codes(self.schema)
        if cuts is not None:
            self._use_cuts(cuts)
        warn_of_merges(self.float32_merges, self.schema)

    def _use_cuts(self, cuts: tuple[Any, Any]) -> None:
        if not isinstance(cuts, tuple | list) or len(cuts) != 2:
            raise GlassboostError("cuts must be (indptr, values), as from get_quantile_cut().")
        self._given_cuts = Cuts.from_xgboost(cuts[0], cuts[1], self.schema.is_categorical)

    @staticmethod
    def from_block(block: Block | Pages, schema: Schema, meta: Meta | None = None) -> "DMatrix":
        """Wrap parts that are already canonical, with no copy and no check."""
        matrix = DMatrix.__new__(DMatrix)
        matrix._block, matrix.schema = block, schema
        matrix.meta = meta or Meta(sum(page.n_rows for page in matrix.blocks()))
        return matrix

    def _read(
        self,
        data: Any,
        missing: float | None,
        enable_categorical: bool | None,
        names: Any,
        types: Any,
    ) -> None:
        max_bin = self.max_bin or sketch.DEFAULT_MAX_BIN
        if isinstance(data, DataIter):
            batches = Batches(data, missing, enable_categorical, max_bin, self._n_threads)
            self.schema, self.meta = batches.schema, batches.meta
            self.float32_merges = batches.merges
            self._store(batches, data)
            self.set_info(feature_names=names, feature_types=types)
            return
        info: dict[str, Any] = {}
        if isinstance(data, str | os.PathLike):
            if "?" not in os.fspath(data) or Path(data).is_file():
                saved = binary.load(data)
                self._block, self.schema, self.meta, self._given_cuts, self.float32_merges = saved
                self.set_info(feature_names=names, feature_types=types)
                return
            from glassboost.data.uri import read_text_uri  # This loads Arrow and SciPy.

            data, info = read_text_uri(os.fspath(data))
        self._block, self.schema, originals = read_table(
            data,
            missing,
            enable_categorical=enable_categorical,
            feature_names=names,
            feature_types=types,
            n_threads=self._n_threads,
            may_stay_on_card=True,
        )
        self.meta = Meta(self._block.n_rows)
        self.set_info(**info)
        detector = MergeDetector(max_bin)
        detector.add(self._block, originals, is_whole=True)
        self.float32_merges = detector.merges()

    def _store(self, batches: Batches, iterator: DataIter) -> None:
        blocks: list[Block] = []
        batches.second_pass(blocks.append)
        self._block = concatenate(blocks)

    def _stored_blocks(self) -> Iterator[Block]:
        return iter(self._block if isinstance(self._block, Pages) else [self._block])

    def _check_codes(self, schema: Schema) -> None:
        sketch.global_code_counts(self._stored_blocks, schema, ALONE, self._n_threads)

    @property
    def out_of_core(self) -> bool:
        """Whether the values come in pages, each in memory only while it is used."""
        return isinstance(self._block, Pages)

    def new_spool(self) -> Spool:
        """Return a temporary file beside the pages."""
        pages = getattr(self, "_block", None)
        return pages.spool.inner() if isinstance(pages, Pages) else Spool(None)

    @property
    def is_sparse(self) -> bool:
        return self.schema.open_ended if self.out_of_core else isinstance(self._block, SparseBlock)

    @cached_property
    def _n_present(self) -> Longs:
        counts = np.zeros(self.num_col(), np.int64)
        for block in self._stored_blocks():
            counts += block.count_present(self._n_threads)
        return counts

    @property
    def has_missing(self) -> Bools:
        """Which columns lack a value in some row."""
        return self._n_present < self.num_row()

    def has_missing_for(self, schema: Schema | None) -> Bools:
        """`has_missing` of `blocks(schema)`."""
        return self._n_present_for(schema) < self.num_row()

    def _n_present_for(self, schema: Schema | None) -> Longs:
        if schema is None or not any(scoring.rules_to_apply(self.schema, schema)):
            return self._n_present
        none = np.zeros(schema.n_columns, np.int64)
        return sum((block.count_present() for block in self.blocks(schema)), none)

    def num_nonmissing(self) -> int:
        return int(self._n_present.sum())

    def blocks(self, schema: Schema | None = None) -> Iterator[Block]:
        """Yield the features, page by page. Given a model's schema, they are as it reads them."""
        if schema is None:
            return self._stored_blocks()
        return map(scoring.canonical, self.blocks_to_score(schema))

    def blocks_to_score(self, schema: Schema) -> Iterator[Block]:
        """Like `blocks`, for prediction alone: sparse rows always stay sparse."""
        for block in self._stored_blocks():
            yield scoring.as_model_reads(block, self.schema, schema)

    def get_data(self) -> Any:
        """Return the present values as a SciPy CSR matrix. Categories appear as their codes."""
        from scipy.sparse import csr_matrix

        return csr_matrix(concatenate(list(self.blocks())).to_sparse().to_scipy())

    def get_quantile_cut(self) -> tuple[Array, Floats]:
        """Return (indptr, values): the cuts of the last training, or else the default ones.

        Feature j has `values[indptr[j]:indptr[j + 1]]`: if numeric, a floor and then each bin's
        upper cut; if categorical, its codes.
        """
        cached = self._quantized
        if cached is None or not self._is_current(cached):
            schema = self.schema if self._ref is None else self._ref.schema
            cached = self._quantize(CutsRequest(None, self._n_threads), schema)
        return (cached.tree_cuts or cached.cuts).to_xgboost()

    def binned(
        self,
        max_bin: int | None,
        n_threads: int,
        collective: Collective = ALONE,
        schema: Schema | None = None,
        binner: Binner | None = None,
    ) -> BinnedMatrix:
        """Return the bins, which are kept until something that they depend on changes."""
        request = CutsRequest(max_bin, n_threads, collective, binner)
        quantized = self._quantize(request, schema or self.schema)
        if quantized.binned is None:
            quantized.binned = self.binned_with(quantized.cuts, n_threads, schema, binner)
        return quantized.binned

    def cuts(self, max_bin: int | None, n_threads: int, schema: Schema | None = None) -> Cuts:
        """Return the cuts of `binned`, without binning."""
        return self._quantize(CutsRequest(max_bin, n_threads), schema or self.schema).cuts

    def binned_with(
        self, cuts: Cuts, n_threads: int, schema: Schema | None = None, binner: Binner | None = None
    ) -> BinnedMatrix:
        """Bin by any cuts. Nothing is cached."""
        if isinstance(self._block, Pages):
            counts = self._n_present_for(schema), self.num_row()
            return bin_pages(self.blocks(schema), cuts, *counts, n_threads, self._block.spool)
        (block,) = self.blocks(schema)
        if binner and isinstance(block, DenseBlock) and block.n_rows:
            return bin_on_device(block, cuts, n_threads, binner)
        return bin_blocks([block], cuts, self.has_missing_for(schema), n_threads)

    def _is_current(self, cached: Quantized) -> bool:
        same_rows = cached.weight is self.meta.weight and cached.group_ptr is self.meta.group_ptr
        return same_rows and cached.key[0] == self.schema.types

    def _quantize(self, request: CutsRequest, schema: Schema) -> Quantized:
        max_bin, _, collective, _ = request
        if max_bin is not None and self.max_bin not in (None, max_bin):
            raise GlassboostError(
                f"Inconsistent max_bin: this {type(self).__name__} was made for {self.max_bin}, "
                f"but {max_bin} is asked for. Pass the same max_bin to both."
            )
        if max_bin is None:
            max_bin = self.max_bin or sketch.DEFAULT_MAX_BIN
        check_features(schema, self.schema, names=False)
        changes = scoring.changes_key(self.schema, schema)
        key = (self.schema.types, max_bin, collective, schema.is_categorical.tobytes(), changes)
        cached = self._quantized
        if cached is None or cached.key != key or not self._is_current(cached):
            cached = self._quantized = None  # Free the old bins before building the new ones.
            cuts = self._find_cuts(max_bin, request, schema)
            cached = self._quantized = Quantized(key, self.meta.weight, self.meta.group_ptr, cuts)
        return cached

    def _find_cuts(self, max_bin: int, request: CutsRequest, schema: Schema) -> Cuts:
        cuts = self._given_cuts
        if cuts is None and self._ref is not None:
            cuts = self._ref._reference_cuts(request._replace(max_bin=max_bin))
        if cuts is None:
            return self._own_cuts(max_bin, request, schema)
        if not np.array_equal(cuts.is_categorical, schema.is_categorical):
            raise GlassboostError("The given cuts were made for other columns or feature types.")
        read = partial(self.blocks, schema)
        counts = sketch.global_code_counts(read, schema, request.peers, request.n_threads)
        return cuts.with_code_counts(np.maximum(counts, np.diff(cuts.offsets)))

    def _own_cuts(self, max_bin: int, request: CutsRequest, schema: Schema) -> Cuts:
        read, (_, n_threads, peers, binner) = partial(self.blocks, schema), request
        blocks = read if self.out_of_core else next(read())
        return sketch.cuts_of(blocks, schema, self.meta, max_bin, n_threads, peers, binner)

    def _reference_cuts(self, request: CutsRequest) -> Cuts:
        cached = self._quantized
        if self.max_bin is None and cached is not None and self._is_current(cached):
            return cached.cuts  # Take the cuts that a DMatrix was trained with.
        return self._quantize(request, self.schema).cuts

    def slice(self, rindex: Any, allow_groups: bool = False) -> "DMatrix":
        """Return these rows, in this order and with repeats, and all that is known about them."""
        block = self._whole_block("slice")
        if self.meta.group_ptr is not None and not allow_groups:
            raise GlassboostError(
                "This matrix has query groups, which a slice may cut. Pass allow_groups=True."
            )
        rows = row_numbers(rindex, self.num_row())
        meta = self.meta.take_rows(rows)
        if self.meta.group_ptr is not None and meta.group_ptr is None:
            warn(
                "groups-dropped",
                "The slice divides the rows of a query, so it has no groups and no group weights.",
            )
        return self._derived(block.take_rows(rows), self.schema, meta, self._given_cuts)

    def slice_columns(self, n_slices: int, index: int) -> "DMatrix":
        """Return share `index` of `n_slices` equal ones. The last also takes the remainder."""
        block = self._whole_block("slice_columns")
        are_integers = isinstance(n_slices, Integral) and isinstance(index, Integral)
        if not are_integers or not 0 <= index < n_slices:
            raise GlassboostError(f"There is no slice {index!r} among {n_slices!r}.")
        width = self.num_col() // n_slices
        start = index * width
        stop = self.num_col() if index == n_slices - 1 else start + width
        matrix = self._of_columns(block.column_range(start, stop), np.arange(start, stop))
        matrix._split_mode = DataSplitMode.COL
        return matrix

    def take_columns(self, columns: Longs) -> "DMatrix":
        """Return these columns, in this order. They must be valid and distinct."""
        return self._of_columns(self._block.take_columns(columns), columns)

    def _of_columns(self, block: Block | Pages, columns: Longs) -> "DMatrix":
        meta, cuts = self.meta, self._given_cuts and self._given_cuts.take_columns(columns)
        if meta.feature_weights is not None:
            meta = replace(meta, feature_weights=meta.feature_weights[columns])
        matrix = self._derived(block, self.schema.take_columns(columns), meta, cuts)
        places, merges = np.nonzero(columns[:, None] == self.float32_merges["feature"])
        matrix.float32_merges = self.float32_merges[merges]
        matrix.float32_merges["feature"] = places
        return matrix

    def _derived(
        self, block: Block | Pages, schema: Schema, meta: Meta, cuts: Cuts | None
    ) -> "DMatrix":
        matrix = DMatrix.from_block(block, schema, meta)
        matrix._given_cuts, matrix.max_bin = cuts, self.max_bin
        matrix._n_threads, matrix._split_mode = self._n_threads, self._split_mode
        matrix.float32_merges = self.float32_merges
        return matrix

    def save_binary(self, fname: str | os.PathLike[str], silent: bool = True) -> None:
        """Write a file that `DMatrix(fname)` reads. The format is ours, not XGBoost's."""
        block = self._whole_block("save_binary")
        block = concatenate(list(block)) if isinstance(block, Pages) else block
        saved = binary.Saved(block, self.schema, self.meta, self._given_cuts, self.float32_merges)
        binary.save(saved, fname)

    def _whole_block(self, operation: str) -> Block | Pages:
        return self._block

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_quantized": None}


class QuantileDMatrix(DMatrix):
    """A `DMatrix` for one `max_bin`. It keeps its values, so it predicts and slices like one.

    From a large `DataIter`, the values go to a temporary file, and only bins stay in memory.

    ref : a matrix whose cuts to use
    max_quantile_batches : accepted for compatibility. Our cuts are exact for any batches.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Any = None,
        nthread: int | None = None,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool | None = None,
        max_quantile_batches: int | None = None,
        data_split_mode: int = DataSplitMode.ROW,
        cuts: tuple[Any, Any] | None = None,
    ) -> None:
        self._set_max_bin(max_bin, ref, cuts is not None)
        super().__init__(
            data,
            label,
            weight=weight,
            base_margin=base_margin,
            missing=missing,
            feature_names=feature_names,
            feature_types=feature_types,
            nthread=nthread,
            group=group,
            qid=qid,
            label_lower_bound=label_lower_bound,
            label_upper_bound=label_upper_bound,
            feature_weights=feature_weights,
            enable_categorical=enable_categorical,
            data_split_mode=data_split_mode,
            cuts=cuts,
        )
        if ref is not None:
            both_named = bool(ref.schema.names and self.schema.names)
            check_features(ref.schema, self.schema, names=both_named)
            self._ref = ref

    @property
    def ref(self) -> weakref.ref[DMatrix] | None:
        """The matrix whose cuts this one uses, as a weak reference like XGBoost's."""
        return None if self._ref is None else weakref.ref(self._ref)

    def _store(self, batches: Batches, iterator: DataIter) -> None:
        if is_worth_paging(batches.n_bytes):
            self._block = Pages(batches.second_pass, Spool(iterator.cache_prefix))
        else:
            super()._store(batches, iterator)

    def _own_cuts(self, max_bin: int, request: CutsRequest, schema: Schema) -> Cuts:
        if not self.out_of_core or request.peers.size > 1:
            return super()._own_cuts(max_bin, request, schema)
        read, n_present = partial(self.blocks, schema), self._n_present_for(schema)
        return cuts_by_strips(read, n_present, schema, self.meta, max_bin, request.n_threads)

    def _set_max_bin(self, max_bin: int | None, ref: DMatrix | None, has_cuts: bool) -> None:
        if ref is not None and not isinstance(ref, DMatrix):
            raise GlassboostError(f"ref must be a DMatrix, not a {type(ref).__name__}.")
        if ref is not None and has_cuts:
            raise GlassboostError("Give either ref or cuts, not both.")
        inherited = None if ref is None else ref.max_bin
        if max_bin is None:
            self.max_bin = inherited or (None if has_cuts else sketch.DEFAULT_MAX_BIN)
            return
        self.max_bin = sketch.checked_max_bin(max_bin)
        if inherited not in (None, self.max_bin):
            raise GlassboostError(f"Inconsistent max_bin: {max_bin}, but ref has {inherited}.")
