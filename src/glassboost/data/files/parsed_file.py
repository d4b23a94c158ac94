"""A file whose columns have been checked and typed, ready to become a matrix.

The matrix classes load Numba, so they are imported last: a bad file is refused without that wait.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pyarrow as pa

from glassboost.data.files.categories import CategoryEncoder
from glassboost.data.files.column_types import Column, Spelling, refuse_infinite
from glassboost.data.files.layout import Layout
from glassboost.data.files.source import Batch, Source
from glassboost.data.files.whole_columns import numeric_markers
from glassboost.data.schema import CategoryNames, MissingRules
from glassboost.foundation.arrays import Array, Longs
from glassboost.foundation.errors import GlassboostError

if TYPE_CHECKING:
    from glassboost.data.dmatrix import DMatrix
    from glassboost.data.external import ExtMemQuantileDMatrix


class Features(Protocol):
    """A file's features, in containers that `DMatrix` takes."""

    def pages(self) -> Iterator[Any]: ...

    def whole(self) -> Any: ...


@dataclass(frozen=True)
class ColumnFeatures:
    """The features of a file that has columns, with one reader for each of the layout's columns."""

    source: Source
    readers: Sequence[Column | CategoryEncoder]

    def pages(self) -> Iterator[pa.Table]:
        names = [f"f{column}" for column in range(len(self.readers))]
        for batch in self.source.batches():
            yield pa.table([_read(reader, batch) for reader in self.readers], names)
        for reader in self.readers:
            if isinstance(reader, CategoryEncoder):
                reader.report_changes()

    def whole(self) -> pa.Table:
        return pa.concat_tables(self.pages())


def _read(reader: Column | CategoryEncoder, batch: Batch) -> pa.Array:
    if isinstance(reader, Column):
        values = reader.values(batch)
        refuse_infinite(reader, batch, values)
        return pa.array(values)
    codes = reader.codes(batch)
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), pa.array(reader.names))


@dataclass(frozen=True)
class ParsedFile:
    """`title` is the user's name for the file.

    targets : by the name of `DMatrix`'s argument, in the file's order. `label` is (rows, columns).
    """

    title: str
    layout: Layout
    features: Features
    targets: dict[str, Array]
    spelling: Spelling = field(default_factory=Spelling)

    def declared_categories(self, name: str) -> CategoryNames:
        """A column's categories in the order of their codes, if the file stores that."""
        if not isinstance(self.features, ColumnFeatures):
            return ()
        source = self.features.source
        return source.declared_categories(source.find(name, "that the model needs"))

    def with_classes(self, classes: CategoryNames) -> "ParsedFile":
        """Take the label's sorted whole numbers as the names of classes."""
        codes = np.searchsorted(classes, self.targets["label"])
        layout = replace(self.layout, classes=classes)
        return replace(self, layout=layout, targets=self.targets | {"label": codes})

    def with_label_bounds(self) -> "ParsedFile":
        """Take the first and last label column as the bounds of a survival time."""
        label = self.targets["label"]
        if label.shape[1] > 2:
            raise GlassboostError("survival:aft takes a lower and an upper bound as its labels.")
        lower, upper = label[:, 0], label[:, -1]
        bounds = {"label": label[:, :1], "label_lower_bound": lower, "label_upper_bound": upper}
        return replace(self, targets=self.targets | bounds)

    def matrix(self, n_threads: int = 0) -> "DMatrix":
        """The rows of each query are brought together. Otherwise they keep the file's order."""
        data = self.features.whole()
        order, targets = self._by_query()
        if order is not None:
            data = data.take(order) if isinstance(data, pa.Table) else data[order]

        from glassboost.data.dmatrix import DMatrix

        matrix = DMatrix(
            data, **targets, **self._naming(), nthread=n_threads, enable_categorical=True
        )
        self._note_markers(matrix)
        return matrix

    def streamed_matrix(self, max_bin: int | None, n_threads: int = 0) -> "ExtMemQuantileDMatrix":
        """A matrix whose pages lie in a temporary folder until it is closed."""
        order, targets = self._by_query()
        if order is not None:
            raise GlassboostError(
                f"--stream needs the rows of each query together. Sort {self.title} by query."
            )

        from glassboost.data.external import ExtMemQuantileDMatrix
        from glassboost.data.files.stream import PageIterator

        pages = PageIterator(self.features.pages, targets, self._naming())
        matrix = ExtMemQuantileDMatrix(
            pages, max_bin=max_bin, nthread=n_threads, enable_categorical=True
        )
        self._note_markers(matrix)
        return matrix

    def _note_markers(self, matrix: "DMatrix") -> None:
        """Record the markers that reading has applied, so that a model remembers them."""
        if markers := numeric_markers(self.layout.missing):
            matrix.schema = replace(matrix.schema, missing=MissingRules(markers))

    def _naming(self) -> dict[str, Any]:
        schema = self.layout.schema
        return {"feature_names": schema.names, "feature_types": schema.types}

    def _by_query(self) -> tuple[Longs | None, dict[str, Any]]:
        """The order that groups the queries, if they need it, and the targets in that order."""
        if "qid" not in self.targets:
            return None, self.targets
        _, firsts, codes = np.unique(self.targets["qid"], return_index=True, return_inverse=True)
        qid = np.argsort(np.argsort(firsts))[codes]  # Numbered as they first appear.
        order = np.argsort(qid, kind="stable")
        targets = {name: array[order] for name, array in (self.targets | {"qid": qid}).items()}
        return (order if (np.diff(qid) < 0).any() else None), targets
