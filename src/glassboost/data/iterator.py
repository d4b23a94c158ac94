"""Data that comes in batches: the user's `DataIter`, and our two passes over it."""

import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from glassboost.data import meta_input
from glassboost.data.adapters import Converted, read_table
from glassboost.data.blocks import Block
from glassboost.data.categories import recode, united_categories
from glassboost.data.limits import check_shape
from glassboost.data.merges import MergeDetector
from glassboost.data.meta import ROW_FIELDS, Meta
from glassboost.data.schema import Schema, check_features
from glassboost.foundation.arrays import Array
from glassboost.foundation.errors import GlassboostError, WrongTypeError, did_you_mean

_BATCH_ARGUMENTS = ("data", "feature_names", "feature_types", *meta_input.INFO_FIELDS)


class DataIter(ABC):
    """Feeds a matrix batch by batch. Every pass must give the same batches.

    cache_prefix : a path in the folder for the page files; by default the temporary folder
    min_cache_page_bytes : `ExtMemQuantileDMatrix` joins batches into pages of at least this size
    release_data, on_host : accepted for compatibility. A batch is copied at once, on the host.
    """

    cache_prefix: str | os.PathLike[str] | None = None
    min_cache_page_bytes: int | None = None

    def __init__(
        self,
        cache_prefix: str | os.PathLike[str] | None = None,
        release_data: bool = True,
        *,
        on_host: bool = True,
        min_cache_page_bytes: int | None = None,
    ) -> None:
        self.cache_prefix = cache_prefix
        self.on_host = on_host
        self.min_cache_page_bytes = min_cache_page_bytes

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        """An iterator that derives from real XGBoost's `DataIter` serves too."""
        bases = {(base.__module__, base.__name__) for base in other.__mro__}
        return (cls is DataIter and ("xgboost.core", "DataIter") in bases) or NotImplemented

    @abstractmethod
    def reset(self) -> None:
        """Go back to the first batch."""

    @abstractmethod
    def next(self, input_data: Callable[..., None]) -> bool:
        """Call `input_data(data=..., label=..., ...)` and return True, or False at the end."""


class _Batch(NamedTuple):
    table: Converted
    info: dict[str, Array]

    def digest(self) -> tuple[int, int, int]:
        block, schema = self.table.block, self.table.schema
        checksum = zlib.crc32(ascii(schema).encode())
        for part in (*vars(block).values(), *self.info.values()):
            checksum = zlib.crc32(
                np.ascontiguousarray(part).reshape(-1).view(np.uint8).data, checksum
            )
        return block.n_rows, block.n_columns, checksum


class Batches:
    """Reads a `DataIter` twice: first for the schema and labels, then for the features."""

    def __init__(
        self,
        iterator: DataIter,
        missing: float | None,
        enable_categorical: bool | None,
        max_bin: int,
        n_threads: int,
    ) -> None:
        self._iterator = iterator
        self._read = lambda data, **columns: read_table(
            data, missing, enable_categorical=enable_categorical, n_threads=n_threads, **columns
        )
        self._digests: list[tuple[int, int, int]] = []
        self.schema = Schema(0)
        self.n_rows = self.n_bytes = 0
        detector, infos = MergeDetector(max_bin), []

        def first_pass(index: int, batch: _Batch) -> None:
            table = batch.table
            self.schema = united(self.schema, table.schema) if index else table.schema
            self.n_rows += table.block.n_rows
            self.n_bytes += table.block.n_bytes
            check_shape(self.n_rows, self.schema.n_columns)
            self._digests.append(batch.digest())
            detector.add(table.block, table.originals)
            if table.block.n_rows:
                infos.append(batch.info)

        if self._run(first_pass) == 0:
            raise GlassboostError(
                "The iterator gave no batch. Its next() must call input_data for at least 1 batch."
            )
        self.merges = detector.merges()
        self.meta = meta_input.updated(Meta(self.n_rows), self.schema.n_columns, _joined(infos))

    def second_pass(self, consume: Callable[[Block], None]) -> None:
        """Pass on each batch's features, in the category codes and layout of the whole table."""

        def check_and_consume(index: int, batch: _Batch) -> None:
            if index >= len(self._digests):
                raise _changed(f"the first pass ended after {len(self._digests)} batches")
            if batch.digest() != self._digests[index]:
                raise _changed("this batch held other data in the first pass")
            block = batch.table.block
            block = block.to_sparse_with_gaps() if self.schema.open_ended else block
            consume(recode(block, batch.table.schema, self.schema))

        if (n_batches := self._run(check_and_consume)) < len(self._digests):
            raise _changed(f"it gave {len(self._digests)} batches, and then {n_batches}")

    def _run(self, visit: Callable[[int, _Batch], None]) -> int:
        n_batches = 0

        def input_data(*positional: Any, **arguments: Any) -> None:
            nonlocal n_batches
            if positional or "data" not in arguments:
                raise WrongTypeError("Keyword arguments are needed: input_data(data=X, label=y).")
            try:
                visit(n_batches, self._batch(arguments))
            except GlassboostError as error:
                raise type(error)(f"Batch {n_batches}: {error}") from error
            n_batches += 1

        self._iterator.reset()
        n_before = 0
        while self._iterator.next(input_data):
            if n_batches == n_before:
                raise GlassboostError("The iterator's next() returned True without input_data.")
            n_before = n_batches
        if n_batches > n_before:
            raise GlassboostError("The iterator's next() must return True after input_data.")
        self._iterator.reset()
        return n_batches

    def _batch(self, arguments: dict[str, Any]) -> _Batch:
        for name in arguments.keys() - _BATCH_ARGUMENTS:
            advice = did_you_mean(name, _BATCH_ARGUMENTS)
            raise WrongTypeError(f"input_data has no argument {name!r}.{advice}")
        columns = {name: arguments.get(name) for name in ("feature_names", "feature_types")}
        table = self._read(arguments["data"], **columns)
        given = [name for name in meta_input.INFO_FIELDS if arguments.get(name) is not None]
        n_rows = table.block.n_rows
        if n_rows == 0:
            return _Batch(table, {})
        info = {name: _batch_field(name, arguments[name], n_rows) for name in given}
        is_grouped = "group" in info or "qid" in info
        if "weight" in info and not is_grouped and len(info["weight"]) != n_rows:
            raise meta_input.length_error("weight", len(info["weight"]), n_rows)
        return _Batch(table, info)


def _batch_field(name: str, data: Any, n_rows: int) -> Array:
    if name in ROW_FIELDS:
        values = meta_input.row_field(name, data, n_rows)
        if values is None:
            raise meta_input.length_error(name, 0, n_rows)
        return values
    if name == "qid":
        return meta_input.query_ids(data, n_rows)
    if name == "group":
        return meta_input.group_sizes(data, n_rows)
    return meta_input.weights(name, data)


def _joined(infos: list[dict[str, Array]]) -> dict[str, Array]:
    """Concatenate the batches' labels, weights and so on."""
    joined = {}
    for name in meta_input.INFO_FIELDS:
        parts = [info[name] for info in infos if name in info]
        if not parts:
            continue
        if name == "feature_weights":
            joined[name] = parts[-1]
        elif len(parts) < len(infos) or len({part.shape[1:] for part in parts}) > 1:
            raise GlassboostError(f"Every batch must give {name}, with equal columns, or none may.")
        else:
            joined[name] = np.concatenate(parts)
    return joined


def united(earlier: Schema, batch: Schema) -> Schema:
    """Return the schema of both tables together: the wider, with all category names."""
    if earlier.open_ended and batch.n_columns > earlier.n_columns:
        earlier, batch = batch, earlier
    if earlier.types and batch.types and earlier.n_columns == batch.n_columns:
        # A column with no value so far takes the batch's type.
        types = [
            new if at in earlier.blank or (old, new) == ("int", "float") else old
            for at, (old, new) in enumerate(zip(earlier.types, batch.types, strict=True))
        ]
        types = [
            "c" if at in batch.blank and at in earlier.categories else kind
            for at, kind in enumerate(types)
        ]
        earlier = earlier.with_types(types)
    try:
        # Names may come with the first batch alone.
        check_features(earlier, replace(batch, names=batch.names or earlier.names))
    except GlassboostError as error:
        raise GlassboostError(f"its columns differ from the earlier batches'. {error}") from None
    return replace(
        united_categories(earlier, batch),
        open_ended=earlier.open_ended or batch.open_ended,
        blank=earlier.blank & batch.blank,
    )


def _changed(how: str) -> GlassboostError:
    return GlassboostError(
        f"The iterator changed between passes: {how}. After reset() it must give the same "
        "batches in the same order."
    )
