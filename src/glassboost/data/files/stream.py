"""Hand a file's pages to an out-of-core matrix."""

from collections.abc import Callable, Iterator
from typing import Any

from glassboost.data.iterator import DataIter
from glassboost.foundation.arrays import Array


class PageIterator(DataIter):
    """`targets` cover all rows, and are cut to fit each page."""

    def __init__(
        self,
        pages: Callable[[], Iterator[Any]],
        targets: dict[str, Array],
        naming: dict[str, Any],
    ) -> None:
        super().__init__()
        self._open, self._targets, self._naming = pages, targets, naming
        self.reset()

    def reset(self) -> None:
        self._pages, self._start = self._open(), 0

    def next(self, input_data: Callable[..., None]) -> bool:
        page = next(self._pages, None)
        if page is None:
            return False
        rows = slice(self._start, self._start + page.shape[0])
        targets = {name: array[rows] for name, array in self._targets.items()}
        input_data(data=page, **targets, **self._naming)
        self._start = rows.stop
        return True
