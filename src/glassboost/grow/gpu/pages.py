"""A matrix's bins on the device: kept there if they fit, and else sent over for each pass."""

from typing import Any

from glassboost.data.binned import BinnedMatrix, DenseBins, Page
from glassboost.grow.gpu.device import Buffer, Device, in_gibibytes
from glassboost.grow.gpu.source import THREADS

# Of the free memory that is not set aside. The rest is for the driver and scratch space.
KEPT_SHARE = 0.6
# The buffers that may take a page's two arrays.
_Reused = tuple[Buffer | None, ...]
_NOTHING = (None, None)


def _arrays_of(page: Page) -> tuple[Any, ...]:
    """Return dense codes by column, or sparse ones as `row_ptr` and `slots`."""
    if page.held is not None:
        return (page.held,)
    bins = page.load()
    return (bins.by_column,) if isinstance(bins, DenseBins) else (bins.row_ptr, bins.slots)


class Pages:
    """Dense codes are there twice: by column, and in rows that are padded to whole blocks.

    set_aside : the bytes of the arrays that must be on the device beside the bins
    """

    def __init__(self, device: Device, binned: BinnedMatrix, set_aside: int) -> None:
        self._device, self._pages = device, binned.pages
        self.bounds = [(page.start, page.stop) for page in binned.pages]
        self.slot_offsets = device.hold(binned.cuts.slot_offsets)
        self._row_length = -(-binned.cuts.n_features // (block := device.local_sizes.block)) * block
        first = _arrays_of(binned.pages[0]) if binned.pages else ()
        self.is_dense = len(first) == 1
        self.code_width = first[0].dtype.itemsize if self.is_dense else 0
        sizes = [self._bytes_of(page) for page in binned.pages]
        room = device.description.memory_bytes - set_aside
        if max(sizes, default=0) > room:
            needed = set_aside + max(sizes, default=0)
            raise device.out_of_memory(f"this training needs {in_gibibytes(needed)} at once")

        spare = device.free_bytes() - set_aside - max(sizes, default=0)
        budget = room if len(sizes) == 1 else spare * KEPT_SHARE
        self._kept: dict[int, tuple[Buffer, ...]] = {}
        for number, size in enumerate(sizes):
            if (budget := budget - size) >= 0:
                self._kept[number] = self._layouts(number)
        self.are_all_kept = len(self._kept) == len(sizes)

    def refill(self, binned: BinnedMatrix) -> None:
        """Take other bins of the same shapes."""
        before, self._pages = self._pages, binned.pages
        for page, old in self._kept.items():
            # Codes that a matrix holds are not ours to overwrite.
            self._kept[page] = self._layouts(
                page, old if before[page].held is None else (None, old[1])
            )

    def by_column(self, page: int) -> tuple[Any, ...]:
        """Return the kernels' `PAGE`."""
        start, stop = self.bounds[page]
        if not self.is_dense:
            return None, 0, stop - start, *self.sparse(page), self.slot_offsets
        codes = (self._kept.get(page) or self._send(page))[0]
        return codes, self.code_width, stop - start, None, None, self.slot_offsets

    def by_row(self, page: int) -> Buffer:
        return (self._kept.get(page) or self._layouts(page))[1]

    def sparse(self, page: int) -> tuple[Buffer, ...]:
        return self._kept.get(page) or self._send(page)

    def _bytes_of(self, page: Page) -> int:
        by_row = (page.stop - page.start) * self._row_length * self.code_width
        return by_row + sum(each.size * each.dtype.itemsize for each in _arrays_of(page))

    def _send(self, page: int, into: _Reused = _NOTHING) -> tuple[Buffer, ...]:
        return tuple(map(self._device.hold, _arrays_of(self._pages[page]), into))

    def _layouts(self, page: int, into: _Reused = _NOTHING) -> tuple[Buffer, ...]:
        if not self.is_dense:
            return self._send(page, into)
        device, (codes,), length = self._device, self._send(page, into), self._row_length
        n_features, n_rows = codes.shape
        by_row = device.empty((n_rows, length), codes.dtype) if into[1] is None else into[1]
        n_groups = -(-n_rows // THREADS) * (length // device.local_sizes.block)
        device.launch(
            "lay_out_rows", n_groups, codes, self.code_width, n_rows, n_features, by_row, length
        )
        return codes, by_row
