"""The search for splits. See `kernels/search.cl`."""

import numpy as np

from glassboost.data.blocks import offsets_of
from glassboost.data.cuts import Cuts
from glassboost.grow.gpu.device import Buffer, Device, Launcher
from glassboost.grow.gpu.tables import Level, Tables, category_counts


class Search:
    """offsets : each feature's first slot, and its start among the categorical bins
    running : scratch, with a histogram's room for each node of a level
    sorted : the features whose categories are sorted
    """

    def __init__(self, device: Device, cuts: Cuts, slot_offsets: Buffer) -> None:
        self._device, self._n_codes = device, category_counts(cuts)
        self.offsets = (slot_offsets, device.hold(offsets_of(self._n_codes)))
        self.running = self.sorted = device.empty((0,), np.int64)
        self._fewest_sorted = 0

    def reserve(self, n_nodes: int, buffers: Buffer, max_cat_to_onehot: int) -> None:
        if len(self.running) < n_nodes:
            self.running = self._device.empty((n_nodes, *buffers.shape[1:]), np.int64)
        if (fewest := max(1, max_cat_to_onehot)) != self._fewest_sorted:
            self.sorted = self._device.hold(np.flatnonzero(self._n_codes >= fewest))
            self._fewest_sorted = fewest

    def run(self, launcher: Launcher, tables: Tables, level: Level, buffers: Buffer) -> None:
        on, n_features, n_sorted = tables.on_device, len(self._n_codes), len(self.sorted)
        common = (
            on["nodes"], level.first, on["rules"], buffers, on["search_scales"], *self.offsets,
            n_features, buffers.shape[1], self.running, on["orders"],
        )  # fmt: skip
        launcher.launch("sort_codes", level.size * n_sorted, *common, self.sorted, n_sorted)
        launcher.launch(
            "search", level.size * n_features, *common, on["monotone"], on["bounds"],
            on["factors"], on["vetoes"], level.explains, on["splits"], on["sums"],
        )  # fmt: skip
        launcher.launch(
            "choose", level.size, *common, on["splits"], on["sums"], on["totals"],
            on["best_splits"], on["best_sums"], on["best_orders"], tables.best_orders.shape[1],
        )  # fmt: skip
