"""The list of each node's rows, which is on the device. See `kernels/rows.cl`."""

import numpy as np

from glassboost.grow.gpu.device import Buffer, Device, Launcher
from glassboost.grow.gpu.pages import Pages
from glassboost.grow.gpu.source import tiles_in
from glassboost.grow.gpu.tables import Level, Tables


class RowList:
    """rows : uint32 (2, trees, rows), numbered within their page"""

    def __init__(self, device: Device, pages: Pages, n_rows: int) -> None:
        self._device, self._pages, self._n_rows = device, pages, n_rows
        self.rows = device.empty((2, 0, n_rows), np.uint32)
        self._root_starts = np.empty((0, len(pages.bounds), 1), np.int64)

    def reserve(self, n_trees: int) -> None:
        if self.rows.shape[1] < n_trees:
            self.rows = self._device.empty((2, n_trees, self._n_rows), np.uint32)
            starts = np.array([start for start, _ in self._pages.bounds], np.int64)
            self._root_starts = (np.arange(n_trees)[:, None] * self._n_rows + starts)[..., None]

    def empty_roots(self, tables: Tables, first: int) -> None:
        """Give each root an empty run in each page, which `fill_roots` extends."""
        n_trees = tables.layout.n_trees
        tables.runs[first : first + n_trees] = self._root_starts[:n_trees]
        tables.slots.places[:n_trees] = range(first, first + n_trees)

    def fill_roots(
        self, launcher: Launcher, tables: Tables, level: Level, fitted: Buffer | None
    ) -> None:
        runs, bounds = tables.on_device["runs"], self._pages.bounds
        for page, (start, stop) in enumerate(bounds):
            launcher.launch(
                "fill_roots", tables.layout.n_trees * tiles_in(stop - start), runs, level.first,
                len(bounds), page, self.rows, fitted, self._n_rows, start, stop - start,
            )  # fmt: skip

    def partition(self, launcher: Launcher, tables: Tables, level: Level) -> None:
        """Give the level's nodes their parents' rows."""
        on, bounds, n_parents = tables.on_device, self._pages.bounds, level.size // 2
        for page, (start, stop) in enumerate(bounds):
            plan = (on["runs"], level.first, len(bounds), page, tables.spans, n_parents)
            launcher.launch(
                "plan_partition", 1, *plan, on["routes"], on[level.parent_runs], level.first_parent,
                self.rows.size // 2,
            )  # fmt: skip
            launcher.launch(
                "partition", tiles_in(tables.layout.n_trees * (stop - start)) + n_parents, *plan,
                on["routes"], on["route_bits"], tables.route_bits.shape[1], self.rows,
                *self._pages.by_column(page),
            )  # fmt: skip
