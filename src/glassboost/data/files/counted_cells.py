"""A column given as its distinct cells and their counts, as a cluster reports it."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from glassboost.data.files.categories import CategoryEncoder, choose_names, count_names
from glassboost.data.files.cells import read_cell
from glassboost.data.files.source import Batch, Source, quoted
from glassboost.data.files.whole_columns import distinct_texts
from glassboost.data.schema import CategoryNames
from glassboost.foundation.arrays import Bools, Ints, Longs
from glassboost.foundation.errors import GlassboostError


class CountedCells(Source):
    """Gives the names and codes that the whole column would get in a local file."""

    def __init__(self, title: str, name: str, cells: pa.Array, repeats: Longs) -> None:
        super().__init__(title, [name], keep=True)
        cells = pa.record_batch([cells.cast(pa.string())], [name])
        self._batch = Batch(cells, np.arange(len(cells)), repeats=repeats)

    def read(self) -> Iterator[Batch]:
        yield self._batch

    def are_missing(self) -> Bools:
        texts, indices = distinct_texts(self, self._batch, 0)
        return np.array([not text for text in texts], bool)[indices]

    def choose_names(self, exact: bool, is_label: bool) -> CategoryNames:
        """Unless `exact`, text that a local file would read as numbers or dates is refused."""
        counts = count_names(self, [0], [0] if exact else [])[0]
        kinds: Counter[str] = Counter()
        for text, count in counts.items():
            kinds[read_cell(text).kind] += count
        del kinds["missing"]
        kind, count = next(iter(kinds.most_common(1)), ("text", 0))
        is_named = exact or kind == "text" or (is_label and kind == "boolean")
        if not is_named and 2 * count > kinds.total():
            example = next(text for text in counts if read_cell(text).kind == kind)
            raise GlassboostError(
                f"{self.title}: column {self.names[0]!r} holds {kind}s as text, such as "
                f"{quoted(example)}, which --scheduler does not convert. Store them as numbers, "
                f"or pass --categorical {self.names[0]!r} if they are names."
            )
        return choose_names(self, 0, counts, exact, is_label)

    def codes(self, names: CategoryNames) -> Ints:
        """Each cell's place in `names`. It is negative for one that is missing or not there."""
        encoder = CategoryEncoder(self, 0, names)
        codes = encoder.codes(self._batch)
        encoder.report_changes()
        return codes
