"""LIBSVM files, whose lines hold their own label, weight and query, and no column names."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from glassboost.data.files.layout import Layout
from glassboost.data.files.local_file import LocalFile
from glassboost.data.files.parsed_file import ParsedFile
from glassboost.data.files.source import listed
from glassboost.data.files.whole_columns import numeric_markers
from glassboost.data.libsvm import LibsvmRows, libsvm_chunks
from glassboost.data.schema import Schema
from glassboost.foundation.arrays import Array
from glassboost.foundation.errors import GlassboostError


class SparseFeatures:
    """Pages of `n_columns` columns. Unless `stream`, those of the first pass are kept."""

    def __init__(self, file: LocalFile, stream: bool, missing: Sequence[str]) -> None:
        self._file, self._markers = file, np.array(numeric_markers(missing), np.float32)
        self._kept: list[Any] = []
        self.n_columns = 0
        fields: dict[str, list[Array]] = {}
        for chunk in self._chunks():
            self.n_columns = max(self.n_columns, chunk.features.shape[1])
            self._kept += [] if stream else [chunk.features]
            for name in ("label", "weight", "qid"):
                if (values := getattr(chunk, name)) is not None:
                    fields.setdefault(name, []).append(values)
        if not fields:
            raise GlassboostError(f"{file.title} has no data rows.")
        self.targets = {name: np.concatenate(parts) for name, parts in fields.items()}
        self.targets["label"] = self.targets["label"][:, None]

    def pages(self) -> Iterator[Any]:
        for page in self._kept or (chunk.features for chunk in self._chunks()):
            page.resize((page.shape[0], self.n_columns))
            page.data[np.isin(page.data, self._markers)] = np.nan
            yield page

    def whole(self) -> Any:
        from scipy import sparse

        return sparse.vstack(list(self.pages()), format="csr")

    def _chunks(self) -> Iterator[LibsvmRows]:
        try:
            yield from libsvm_chunks(self._file.path)
        except GlassboostError as error:
            message = str(error).replace(str(self._file.path), self._file.title)
            raise GlassboostError(message) from None


def read_table(file: LocalFile, stream: bool, missing: Sequence[str]) -> ParsedFile:
    features = SparseFeatures(file, stream, missing)
    layout = Layout(Schema(features.n_columns), missing=tuple(sorted(missing)))
    return ParsedFile(file.title, layout, features, features.targets)


def read_table_like(
    file: LocalFile, layout: Layout, labelled: bool, stream: bool, missing: Sequence[str]
) -> ParsedFile:
    """Index i is the model's column i."""
    if layout.schema.categories or layout.base_margin or (labelled and layout.labels):
        raise GlassboostError(
            f"{file.title} is a LIBSVM file, but the model needs columns with names: "
            "give CSV, .xlsx or Parquet, as in training."
        )
    features, n_columns = SparseFeatures(file, stream, missing), layout.schema.n_columns
    if features.n_columns > n_columns:
        beyond = f"{file.title} has feature indices up to {features.n_columns - 1}"
        if layout.schema.names:
            raise GlassboostError(f"{beyond}, but the model's go from 0 to {n_columns - 1}.")
        logging.getLogger("glassboost").info(
            "%s. Training saw none above %d, so those are ignored.", beyond, n_columns - 1
        )
    features.n_columns = n_columns
    table = ParsedFile(file.title, layout, features, features.targets if labelled else {})
    if not (labelled and layout.classes):
        return table
    if len(others := np.setdiff1d(table.targets["label"], layout.classes)):
        raise GlassboostError(
            f"{file.title} has the label {others[0]:g}, which is not among the classes of the "
            f"training file: {listed(layout.classes)}."
        )
    return table.with_classes(layout.classes)
