"""The rows that an objective or a metric works on."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from glassboost.data.meta import Meta
from glassboost.foundation.arrays import Array, Bools, Floats
from glassboost.foundation.collective import ALONE, Collective
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.fixed_point import exact_sum
from glassboost.foundation.team import Team
from glassboost.foundation.threads import run_tasks

Value = TypeVar("Value")

# Temporaries of this many cells stay in cache, and a chunk still dwarfs the cost of a call.
_CHUNK_CELLS = 2**17
_MIN_CELLS_PER_THREAD = 20_000


def run_chunks(job: Callable[[slice], object], n_rows: int, n_threads: int, width: int = 1) -> None:
    """Run `job(rows)` on threads, over slices that cover `n_rows` rows of `width` cells each."""
    n_cells = n_rows * width
    n_chunks = max(-(-n_cells // _CHUNK_CELLS), min(n_threads, n_cells // _MIN_CELLS_PER_THREAD))
    n_chunks = min(n_chunks, n_rows)

    def run(index: int) -> None:
        with np.errstate(all="ignore"):  # As in a kernel, an overflow shows in the result.
            job(slice(n_rows * index // n_chunks, n_rows * (index + 1) // n_chunks))

    run_tasks(run, n_chunks, n_threads)


class Task:
    """One worker's labels, weights and groups, with what has been derived from them.

    Keep a task for as long as its `meta` lasts: it remembers sort orders and totals.
    """

    def __init__(self, meta: Meta, n_threads: int = 1, collective: Collective = ALONE) -> None:
        self.meta = meta
        self.n_rows = meta.n_rows
        self.team = Team(n_threads)
        self.collective = collective
        self._memory: dict[Hashable, Any] = {}

    @property
    def n_threads(self) -> int:
        return self.team.size

    def use_threads(self, n_threads: int) -> None:
        if n_threads != self.team.size:
            self.team = Team(n_threads)

    def remember(self, key: Hashable, compute: Callable[..., Value], *arguments: Any) -> Value:
        """Return `compute(*arguments)`, which runs once for each `key`."""
        if key not in self._memory:
            self._memory[key] = compute(*arguments)
        value: Value = self._memory[key]
        return value

    @cached_property
    def label(self) -> Floats:
        """(rows, label columns)"""
        if self.meta.label is not None:
            return np.ascontiguousarray(self.meta.label)
        if self.n_rows:
            raise GlassboostError("The data has no label. Pass label= when you make the DMatrix.")
        return np.empty((0, 1), np.float32)

    @cached_property
    def label_columns(self) -> Floats:
        """(label columns, rows)"""
        return np.ascontiguousarray(self.label.T)

    @cached_property
    def weight(self) -> Floats | None:
        """(rows,): each row's weight, which in grouped data is that of its group."""
        weight, group_ptr = self.meta.weight, self.meta.group_ptr
        if weight is None:
            return None
        if group_ptr is not None and len(weight) == len(group_ptr) - 1:
            weight = np.repeat(weight, np.diff(group_ptr))
        if len(weight) != self.n_rows:
            raise GlassboostError(f"There are {len(weight)} weights for {self.n_rows} rows.")
        return np.ascontiguousarray(weight)

    def weight_or_ones(self) -> Floats:
        return np.ones(self.n_rows, np.float32) if self.weight is None else self.weight

    @property
    def total_weight(self) -> float:
        """The weight of all rows on all workers."""
        if self.weight is None and self.collective.size == 1:
            return float(self.n_rows)
        # Python 3.11's cached_property has one lock for all tasks: workers in threads would hang.
        return self.remember("total weight", lambda: self.total(self.weight_or_ones()))

    def total(self, values: Array) -> float:
        """Add `values` over all workers. The result does not depend on their order."""
        return exact_sum(values, self.collective)

    def weighted_total(self, values: Array) -> float:
        """Add `values` (rows,) times the weights over all workers, as `total` does."""
        return self.total(weighted(values, self.weight))

    def anywhere(self, condition: object) -> bool:
        """Say whether `condition` holds on any worker."""
        return bool(self.collective.allreduce(np.array([int(bool(condition))]))[0])

    def gather(self, values: Array) -> Array:
        """Join the rows of all workers."""
        parts = self.collective.allgather(values)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def require_labels(self, allowed: Bools, user: str, domain: str) -> None:
        """Refuse the first label that is not `allowed` (rows, label columns), by its row."""
        if not allowed.all():
            row, column = np.unravel_index(np.argmin(allowed), allowed.shape)
            place = f"row {row}" + (f", column {column}" if allowed.shape[1] > 1 else "")
            raise GlassboostError(
                f"{user} needs labels {domain}, but {place} has {self.label[row, column]!s}."
            )

    def require_one_label(self, user: str) -> None:
        if (n_columns := self.label.shape[1]) != 1:
            raise GlassboostError(f"{user} needs one label column, but the data has {n_columns}.")

    def require_classes(self, n_classes: int, user: str) -> None:
        """Refuse labels that are not one column of class numbers, since they index arrays."""

        def check() -> None:
            self.require_one_label(user)
            label = self.label
            allowed = (label >= 0) & (label < n_classes) & (label == np.floor(label))
            domain = f"that are whole numbers from 0 to {n_classes - 1} (num_class={n_classes})"
            self.require_labels(allowed, user, domain)

        self.remember(("classes", n_classes), check)

    def require_shape(self, scores: Array, n_columns: int, user: str) -> None:
        if scores.shape != (self.n_rows, n_columns):
            raise GlassboostError(
                f"{user} needs predictions of shape {(self.n_rows, n_columns)} for this data, "
                f"but the model gives {scores.shape}. Check the objective, num_class and the "
                "number of label columns."
            )


def weighted(values: Array, weight: Floats | None) -> Array:
    """Return `values` times `weight` in float64, where a product of two float32 is exact."""
    return values if weight is None else np.multiply(values, weight, dtype=np.float64)
