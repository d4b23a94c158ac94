"""A matrix's bins on the device: kept there if they fit, and else sent over for each pass."""

from glassboost.data.binned import BinnedMatrix, DenseBins
from glassboost.grow.gpu.device import Buffer, Device, in_gibibytes

# Of the free memory that is not set aside. The rest is for the driver and scratch space.
KEPT_SHARE = 0.6

_DENSE, _SPARSE = ("by_row", "by_column"), ("row_ptr", "slots")


class Pages:
    """set_aside : the bytes of the arrays that must be on the device beside the bins"""

    def __init__(self, device: Device, binned: BinnedMatrix, set_aside: int) -> None:
        self._device, self._pages = device, binned.pages
        self.bounds = [(page.start, page.stop) for page in binned.pages]
        self.is_dense = not binned.pages or isinstance(binned.pages[0].load(), DenseBins)
        self.slot_offsets = device.hold(binned.cuts.slot_offsets)
        names = _DENSE if self.is_dense else _SPARSE
        sizes = [sum(getattr(page.load(), name).nbytes for name in names) for page in self._pages]
        room = device.description.memory_bytes - set_aside
        if max(sizes, default=0) > room:
            needed = set_aside + max(sizes, default=0)
            raise device.out_of_memory(f"this training needs {in_gibibytes(needed)} at once")

        spare = device.free_bytes() - set_aside - max(sizes, default=0)
        budget = room if len(sizes) == 1 else spare * KEPT_SHARE
        self._kept: dict[tuple[int, str], Buffer] = {}
        for number, size in enumerate(sizes):
            if (budget := budget - size) >= 0:
                self._kept |= {(number, name): self.array(number, name) for name in names}

    def refill(self, binned: BinnedMatrix) -> None:
        """Take other bins of the same shapes."""
        self._pages = binned.pages
        for (page, name), buffer in self._kept.items():
            self._device.send(buffer, getattr(self._pages[page].load(), name))

    def array(self, page: int, name: str) -> Buffer:
        """Return a field of the page's `DenseBins` or `SparseBins`."""
        if (page, name) in self._kept:
            return self._kept[page, name]
        return self._device.hold(getattr(self._pages[page].load(), name))
