"""The columns that are not features: labels, weights, offsets and queries."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from glassboost.data.files.categories import MISSING_CODE, UNSEEN_CODE, CategoryEncoder
from glassboost.data.files.column_types import Column, ColumnScan, ColumnType, refuse_infinite
from glassboost.data.files.layout import Layout
from glassboost.data.files.source import Batch, Source, listed
from glassboost.data.files.whole_columns import distinct_texts, plain_values
from glassboost.data.schema import CategoryNames
from glassboost.foundation.arrays import Array, Bools
from glassboost.foundation.errors import counted

_NO_LABEL = "is a missing label. Fill it in, or leave such rows out with --skip-unlabelled."
_Reader = Callable[[Batch], Array]


def read_targets(
    source: Source, layout: Layout, scan: ColumnScan, labelled: bool
) -> dict[str, Array]:
    """Each as the argument of `DMatrix` that takes it. Unless `labelled`, only the offset."""
    readers: dict[str, _Reader] = {}
    if layout.base_margin:
        index = source.find(layout.base_margin, "for the offset")
        column = scan.column(index, layout.reading(layout.base_margin))
        readers["base_margin"] = lambda batch: _complete(column, batch, "offset")
    if labelled:
        readers["label"] = _label_reader(source, layout, scan)
    if labelled and layout.weight:
        index = source.find(layout.weight, "for the weights")
        weights = scan.column(index, layout.reading(layout.weight))
        readers["weight"] = lambda batch: _weights(weights, batch)
    if labelled and layout.qid:
        readers["qid"] = _query_reader(source, source.find(layout.qid, "for the queries"))
    parts = [
        {name: read(batch) for name, read in readers.items()}
        for batch in (source.batches() if readers else ())
    ]
    return {name: np.concatenate([part[name] for part in parts]) for name in readers}


class LabelledRows(Source):
    """A source without the rows that lack a label."""

    def __init__(self, whole: Source, labels: Sequence[int], keep: bool) -> None:
        super().__init__(whole.title, whole.names, keep)
        self.separator, self.missing = whole.separator, whole.missing
        self.decimal_mark, self.stated_units = whole.decimal_mark, whole.stated_units
        self.why_empty = whole.why_empty
        self._whole, self._labels = whole, labels

    def place(self, row: int) -> str:
        return self._whole.place(row)

    def declared_categories(self, column: int) -> CategoryNames:
        return self._whole.declared_categories(column)

    def read(self) -> Iterator[Batch]:
        n_skipped = 0
        for batch in self._whole.read():
            has_label = np.all([self._is_present(batch, label) for label in self._labels], axis=0)
            n_skipped += int((~has_label).sum())
            yield Batch(batch.cells.filter(pa.array(has_label)), batch.rows[has_label])
        if n_skipped:
            self.note(f"skipped {counted(n_skipped, 'row')} with no label.")

    def _is_present(self, batch: Batch, column: int) -> Bools:
        if (values := plain_values(self, batch, column, ".")) is not None:
            return ~np.isnan(values)
        texts, indices = distinct_texts(self, batch, column)
        return np.array([bool(text) for text in texts], bool)[indices]


def _label_reader(source: Source, layout: Layout, scan: ColumnScan) -> _Reader:
    indices = [source.find(label, "for the label") for label in layout.labels]
    if layout.classes:
        encoder = CategoryEncoder(source, indices[0], layout.classes)
        return lambda batch: _classes(encoder, batch)[:, None]
    columns = [
        scan.column(index, layout.reading(label))
        for index, label in zip(indices, layout.labels, strict=True)
    ]

    def read(batch: Batch) -> Array:
        labels = [column.values(batch) for column in columns]
        for column, values in zip(columns, labels, strict=True):
            column.refuse_first(batch, np.isnan(values), _NO_LABEL)
        # The upper bound of a survival time may be infinite, and it is the second label.
        refuse_infinite(columns[0], batch, labels[0])
        return np.column_stack(labels)

    return read


def _classes(encoder: CategoryEncoder, batch: Batch) -> Array:
    codes, cells = encoder.codes(batch), Column(encoder.source, encoder.index, ColumnType("text"))
    cells.refuse_first(batch, codes == MISSING_CODE, _NO_LABEL)
    known = f"is not among the classes of the training file: {listed(encoder.names)}."
    cells.refuse_first(batch, codes == UNSEEN_CODE, known)
    encoder.report_changes()
    return codes


def _complete(column: Column, batch: Batch, noun: str) -> Array:
    values = column.values(batch)
    column.refuse_first(batch, np.isnan(values), f"is a missing {noun}, and every row needs one.")
    refuse_infinite(column, batch, values)
    return values


def _weights(column: Column, batch: Batch) -> Array:
    weights = _complete(column, batch, "weight")
    column.refuse_first(batch, weights < 0, "is a negative weight.")
    return weights


def _query_reader(source: Source, index: int) -> _Reader:
    """An id may be any text, and too long for a float, so each is given a number."""
    numbers = {"": MISSING_CODE}

    def read(batch: Batch) -> Array:
        texts, indices = distinct_texts(source, batch, index)
        codes = np.array([numbers.setdefault(text, len(numbers)) for text in texts])[indices]
        cells = Column(source, index, ColumnType("text"))
        cells.refuse_first(batch, codes == MISSING_CODE, "is a missing query id.")
        return codes

    return read
