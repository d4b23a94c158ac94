"""Parquet files. Their columns are converted to numbers or text, and then read like CSV."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from glassboost.data.files.cells import tidy
from glassboost.data.files.local_file import LocalFile
from glassboost.data.files.source import Batch, Source
from glassboost.data.schema import CategoryNames
from glassboost.foundation.errors import GlassboostError


class ParquetFile(Source):
    def __init__(self, file: LocalFile, keep: bool) -> None:
        self._file = file.uncompressed()
        try:
            self._parquet = pq.ParquetFile(pa.OSFile(bytes(self._file.path)))
        except (OSError, pa.ArrowException) as error:
            raise _damaged(file.title, error) from None
        super().__init__(file.title, self._parquet.schema_arrow.names, keep)
        self.index_names = [*map(tidy, index_names(self._parquet.schema_arrow))]

    def read(self) -> Iterator[Batch]:
        start = 0
        try:
            for cells in self._parquet.iter_batches(self.rows_a_batch):
                plain = pa.RecordBatch.from_arrays(list(map(_plain, cells.columns)), self.names)
                yield Batch(plain, np.arange(start, start + len(cells)))
                start += len(cells)
        except (OSError, pa.ArrowException) as error:
            raise _damaged(self.title, error) from None

    def declared_categories(self, column: int) -> CategoryNames:
        """Those of a pandas categorical. Parquet keeps their order only if they are text."""
        schema = self._parquet.schema_arrow
        name = schema.names[column]
        described = (schema.pandas_metadata or {}).get("columns", ())
        found = [each for each in described if each.get("field_name") == name]
        if not found or found[0].get("pandas_type") != "categorical":
            return ()
        n_categories = found[0]["metadata"]["num_categories"]
        cells = self._parquet.read([name])[0]
        if pa.types.is_dictionary(cells.type):
            orders = {tuple(chunk.dictionary.to_pylist()) for chunk in cells.chunks}
            if len(orders) == 1 and len(order := orders.pop()) == n_categories:
                return order
        elif set(cells.drop_null().unique().to_pylist()) == set(range(n_categories)):
            return ()  # They are their own codes.
        raise GlassboostError(
            f"{self.title}: the file does not keep the order of the categories in column {name!r}, "
            "and the model stores no names for them. Save the column's `cat.codes` instead, "
            "and pass --codes."
        )


def index_names(schema: pa.Schema) -> list[str]:
    """The columns that hold pandas' index. A range is described there, and has no column."""
    described = (schema.pandas_metadata or {}).get("index_columns", ())
    return [name for name in described if isinstance(name, str)]


def _plain(column: pa.Array) -> pa.Array:
    """Numbers stay numbers, and other scalar types become text, as in a CSV file."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_nested(kind):
        return column
    if pa.types.is_decimal(kind) and kind.scale > 0:  # As text, 1.234 could be taken for 1234.
        return column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_duration(kind):
        ticks_a_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit]
        return pc.divide(column.cast(pa.int64()).cast("f8", safe=False), ticks_a_second)
    if pa.types.is_timestamp(kind):
        column = column.cast(pa.timestamp(kind.unit))  # The instant in UTC.
    try:
        return column.cast(pa.string())
    except pa.ArrowException:
        return column  # Refused by name later, unless it is dropped.


def _damaged(title: str, error: Exception) -> GlassboostError:
    return GlassboostError(f"{title} is a damaged Parquet file: {str(error).splitlines()[0]}")
