"""The `Processor` whose arrays are NumPy's own."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from glassboost.data.binned import BinnedMatrix, ColumnShare
from glassboost.data.blocks import Block
from glassboost.foundation.arrays import Array, Bools, Doubles, Floats, Hashes, Ints, Longs
from glassboost.foundation.fixed_point import scaled_sum
from glassboost.foundation.hashing import combine, to_uniform
from glassboost.foundation.team import Team, task_range, team_kernel
from glassboost.grow.backend import HESSIAN_SHARE, Held
from glassboost.grow.cpu.backend import CpuBackend
from glassboost.grow.cpu.column_split import ColumnSplitBackend
from glassboost.metrics import Metric
from glassboost.model import predict
from glassboost.model.ensemble import Model
from glassboost.objectives import Objective, Task


class CpuProcessor:
    def __init__(self, n_threads: int) -> None:
        self.n_threads, self._team = n_threads, Team(n_threads)

    def binner(self) -> None:
        return None

    def backend(self, binned: BinnedMatrix, n_tree_outputs: int, n_outputs: int) -> CpuBackend:
        if isinstance(binned, ColumnShare):
            return ColumnSplitBackend(binned, n_tree_outputs, self.n_threads)
        return CpuBackend(binned, n_tree_outputs, self.n_threads)

    def hold(self, array: Held, into: Held | None = None) -> Array:
        return np.asarray(array)

    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> Array:
        return np.empty(shape, dtype)

    def gradient(
        self, objective: Objective, margin: Floats, task: Task, iteration: int, out: Floats
    ) -> None:
        objective.gradient(margin, task, iteration, out)

    def magnitudes(self, pairs: Floats) -> Longs:
        n_tasks = self._team.n_tasks(pairs.size, 30_000, 2)
        by_task = np.empty((n_tasks, 3, len(pairs), 2), np.int64)
        _tally_magnitudes(self._team, n_tasks, pairs.view(np.uint64), by_task)
        return by_task

    def eligible(self, pairs: Floats, planes: Longs, n_checked: int) -> Bools:
        fitted = np.empty((len(planes), pairs.shape[1]), bool)
        fitted.fill(True)
        for output in range(n_checked):
            fitted &= pairs[planes + output, :, 1] >= 0
        return fitted

    def subsample(self, keys: Hashes, first_row: int, chance: float, fitted: Bools) -> None:
        _subsample(self._team, keys, first_row, np.array([chance]), fitted)

    def importance(self, pairs: Floats, planes: range, fitted: Bools, tree: int) -> "CpuImportance":
        return CpuImportance(pairs[planes.start : planes.stop], fitted[tree], tree, self._team)

    def add_margin(
        self, model: Model, block: Block, margin: Floats, trees: range, first_row: int
    ) -> None:
        own = margin[first_row : first_row + block.n_rows]
        predict.add_margin(model, block, own, trees, self.n_threads)

    def scores(
        self, objective: Objective, metrics: Sequence[Metric], sets: Sequence[tuple[Floats, Task]]
    ) -> list[dict[str, float]]:
        return [{} for _ in sets]

    def leaf_indices(self, model: Model, block: Block, trees: range) -> Ints:
        return predict.leaf_indices(model, block, trees, self.n_threads)


class CpuImportance:
    def __init__(self, pairs: Floats, mask: Bools, tree: int, team: Team) -> None:
        self._pairs, self._mask, self._tree, self._team = pairs, mask, tree, team
        squares = np.zeros(len(mask))
        for plane in pairs.astype(np.float64):
            squares += plane[:, 0] * plane[:, 0] + HESSIAN_SHARE * plane[:, 1] * plane[:, 1]
        self._values = self._below = np.sqrt(squares) * mask

    def extent_below(self, threshold: float) -> tuple[int, float]:
        self._below = self._below[self._below < threshold]
        return len(self._below), float(self._below.max(initial=0))

    def sum_below(self, threshold: float, scale: float) -> int:
        return int(scaled_sum(self._below, scale))

    def subsample(self, key: np.uint64, first_row: int, threshold: float, weighted: Floats) -> None:
        chances, mask = np.minimum(self._values / threshold, 1.0), self._mask
        _subsample(self._team, np.array([key]), first_row, chances, mask[None])
        own = weighted[self._tree * len(self._pairs) :][: len(self._pairs)]
        own[:] = self._pairs
        own[:, mask] /= chances[mask, None]


@team_kernel
def _tally_magnitudes(task: int, _seat: int, pairs: Array, out: Array) -> None:
    """Compare as integers, which vectorises, and ranks NaN above all numbers.

    pairs : uint64 (planes, rows, 1), a float32 gradient and hessian each
    out : (tasks, 3, planes, 2), as `Processor.magnitudes` returns
    """
    start, stop = task_range(task, len(out), pairs.shape[1])
    magnitude, zero = np.uint64(0x7FFFFFFF), np.uint64(0)
    for plane in range(len(pairs)):
        top_grad = top_hess = n_grads = n_hessians = grad_exponents = hess_exponents = zero
        block = pairs[plane, start:stop]
        for row in range(len(block)):
            grad, hess = block[row, 0] & magnitude, (block[row, 0] >> np.uint64(32)) & magnitude
            top_grad, top_hess = max(top_grad, grad), max(top_hess, hess)
            n_grads += np.uint64(grad != zero)
            n_hessians += np.uint64(hess != zero)
            grad_exponents += grad >> np.uint64(23)
            hess_exponents += hess >> np.uint64(23)
        out[task, 0, plane, 0], out[task, 0, plane, 1] = top_grad, top_hess
        out[task, 1, plane, 0], out[task, 1, plane, 1] = n_grads, n_hessians
        out[task, 2, plane, 0], out[task, 2, plane, 1] = grad_exponents, hess_exponents


def _subsample(team: Team, keys: Hashes, first_row: int, chances: Doubles, masks: Bools) -> None:
    n_tasks = team.n_tasks(masks.size, 15_000, 2)
    _flip_coins(team, n_tasks, n_tasks, keys, first_row, chances, masks)


@team_kernel
def _flip_coins(
    task: int,
    _seat: int,
    n_tasks: int,
    keys: Hashes,
    first_row: int,
    chances: Doubles,
    masks: Bools,
) -> None:
    """Clear `masks` where a row's draw is not below its chance, or the one chance of all rows."""
    start, stop = task_range(task, n_tasks, masks.shape[1])
    for tree in range(len(keys)):
        key, block, is_shared = keys[tree], masks[tree, start:stop], len(chances) == 1
        own, shared = chances[start:], chances[0] if is_shared else 0.0
        for i in range(len(block)):
            chance = shared if is_shared else own[i]
            block[i] &= to_uniform(combine(key, first_row + start + i)) < chance
