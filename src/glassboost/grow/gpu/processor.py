"""The `Processor` whose arrays are on a device."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from glassboost.data.binned import BinnedMatrix, ColumnShare
from glassboost.data.blocks import Block
from glassboost.foundation.arrays import Hashes, Ints, Longs
from glassboost.foundation.errors import GlassboostError
from glassboost.grow.backend import Held
from glassboost.grow.gpu.backend import GpuBackend
from glassboost.grow.gpu.binning import GpuBinner
from glassboost.grow.gpu.device import Buffer, Device
from glassboost.grow.gpu.gradients import write_pairs
from glassboost.grow.gpu.prediction import walker_on
from glassboost.grow.gpu.scoring import Scorer
from glassboost.grow.gpu.source import tiles_in
from glassboost.metrics import Metric
from glassboost.model.ensemble import Model
from glassboost.objectives import Objective, Task


class GpuProcessor:
    def __init__(self, device: Device) -> None:
        self._device, self._walker = device, walker_on(device)
        self._scorer = Scorer(device)
        # The same memory serves each round, by its name and shape.
        self._scratch = cache(lambda _, shape, dtype: device.empty(shape, dtype))

    def binner(self) -> GpuBinner:
        return GpuBinner(self._device)

    def backend(self, binned: BinnedMatrix, n_tree_outputs: int, n_outputs: int) -> GpuBackend:
        if isinstance(binned, ColumnShare):
            raise GlassboostError("A split by column runs on the CPU only: use device='cpu'.")
        return GpuBackend(self._device, binned, n_tree_outputs, n_outputs)

    def hold(self, array: Held, into: Held | None = None) -> Held:
        return self._device.hold(array, into)

    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> Held:
        return self._device.empty(shape, dtype)

    def gradient(
        self, objective: Objective, margin: Held, task: Task, iteration: int, out: Held
    ) -> None:
        write_pairs(self._device, objective, margin, task, iteration, out)

    def magnitudes(self, pairs: Held) -> Longs:
        n_planes, n_rows, _ = pairs.shape
        device, tallies = self._device, self._scratch("magnitudes", (1, 3, n_planes, 2), np.int64)
        device.launch("clear_words", tiles_in(tallies.size), tallies, tallies.size)
        n_groups = n_planes * tiles_in(n_rows)
        device.launch("tally_magnitudes", n_groups, pairs, n_rows, n_planes, tallies)
        return np.asarray(tallies)

    def eligible(self, pairs: Held, planes: Longs, n_checked: int) -> Held:
        n_rows = pairs.shape[1]
        fitted = self._scratch("fitted", (len(planes), n_rows), bool)
        for tree, plane in enumerate(planes.tolist()):
            self._device.launch(
                "mark_eligible", tiles_in(n_rows), pairs, n_rows, plane, n_checked, fitted, tree
            )
        return fitted

    def subsample(self, keys: Hashes, first_row: int, chance: float, fitted: Held) -> None:
        n_rows, chance = fitted.shape[1], float(chance)
        for tree, key in enumerate(keys.view(np.int64)):
            self._device.launch(
                "flip_coins", tiles_in(n_rows), key, first_row, chance, fitted, n_rows, tree
            )

    def importance(self, pairs: Held, planes: range, fitted: Held, tree: int) -> "GpuImportance":
        values = self._scratch("importance", (pairs.shape[1],), np.float64)
        tallies = self._scratch("below", (tiles_in(len(values)), 3), np.int64)
        return GpuImportance(pairs, planes, fitted, tree, values, tallies)

    def add_margin(
        self, model: Model, block: Block, margin: Held, trees: range, first_row: int
    ) -> None:
        if first_row + block.n_rows > len(margin) or margin.shape[1] != model.n_outputs:
            raise GlassboostError(f"A margin of shape {margin.shape} does not fit these rows.")
        if isinstance(margin, Buffer):
            self._walker.add_to_held(model, block, margin, trees, first_row)
        else:
            own = margin[first_row : first_row + block.n_rows]
            self._walker.add_margin(model, block, own, trees)

    def scores(
        self, objective: Objective, metrics: Sequence[Metric], sets: Sequence[tuple[Held, Task]]
    ) -> list[dict[str, float]]:
        held = [(self._device.hold(margin), task) for margin, task in sets]
        return self._scorer.scores(objective, metrics, held)

    def leaf_indices(self, model: Model, block: Block, trees: range) -> Ints:
        return self._walker.leaf_indices(model, block, trees)


class GpuImportance:
    def __init__(
        self, pairs: Held, planes: range, fitted: Held, tree: int, values: Buffer, tallies: Buffer
    ) -> None:
        device, self._values, self._tallies = values.device, values, tallies
        self._device, self._n_rows, self._n_tiles = device, len(values), len(tallies)
        self._tree = (pairs, self._n_rows, planes.start, len(planes), fitted, tree, self._values)
        device.launch("weigh_importance", self._n_tiles, *self._tree)

    def extent_below(self, threshold: float) -> tuple[int, float]:
        counts, largest, _ = self._tally(threshold, 0.0)
        return int(counts.sum()), float(largest.view(np.float64).max(initial=0))

    def sum_below(self, threshold: float, scale: float) -> int:
        return int(self._tally(threshold, scale)[2].sum())

    def subsample(self, key: np.uint64, first_row: int, threshold: float, weighted: Held) -> None:
        draw = (threshold, key.view(np.int64), first_row, weighted)
        self._device.launch("flip_by_importance", self._n_tiles, *self._tree, *draw)

    def _tally(self, threshold: float, scale: float) -> Longs:
        tallies = self._tallies
        self._device.launch(
            "tally_importance", self._n_tiles, self._values, self._n_rows, threshold, scale, tallies
        )
        return np.asarray(tallies).T
