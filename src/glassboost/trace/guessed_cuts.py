"""Which splits of a replay lie at a cut that the model's trainer may never have had."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from glassboost.foundation.arrays import Array, Bools, Records
from glassboost.trace.reader import Trace

COLUMN = "is_cut_guessed"
# Thresholds this large lie beyond all values, and only separate the missing ones.
_BEYOND = 1e38


class GuessedCuts:
    """A replay searches on glassboost's own cuts, of which the model confirms those that it uses.

    may_exist : whether the trace has such cuts at all
    """

    def __init__(self, trace: Trace) -> None:
        self._trace, stored = trace, trace.details.get("replay") if trace.is_replayed else None
        of_library = [params for key, params in (stored or {}).items() if key.endswith("_params")]
        self._method = of_library[0].get("tree_method") if of_library else None
        is_inferred = trace.provenance("cuts") in ("inferred", "unknown")
        self.may_exist = bool(stored) and is_inferred and self._method != "exact"

    def has(self, iteration: int, tree: int, feature: int, threshold: float) -> bool:
        """Whether a split of this tree is at such a cut."""
        if not self.may_exist or feature < 0 or not abs(threshold) < _BEYOND:
            return False
        key = self._key(iteration, tree, feature, threshold)
        return bool(self._is_binned[feature]) and key not in self._used

    def marked_table(self, table: pa.Table) -> pa.Table:
        """Add `COLUMN` to a table of splits, such as `nodes` and `candidates`."""
        names = ("iteration", "tree", "feature", "threshold")
        if not (self.may_exist and {*names} <= {*table.column_names}):
            return table
        rows = zip(*(table[name].to_pylist() for name in names), strict=True)
        return table.append_column(COLUMN, pa.array([self.has(*row) for row in rows], pa.bool_()))

    def marked_records(self, records: Array, iteration: int | None, tree: int | None) -> Records:
        """Add `COLUMN` to an event's records, if they are splits."""
        names = records.dtype.names or ()
        if not self.may_exist or "threshold" not in names or iteration is None or tree is None:
            return records
        marked = np.empty(records.shape, [*((n, records.dtype[n]) for n in names), (COLUMN, bool)])
        for name in names:
            marked[name] = records[name]
        splits = zip(*(records[n].ravel().tolist() for n in ("feature", "threshold")), strict=True)
        marked[COLUMN] = np.reshape([self.has(iteration, tree, *s) for s in splits], records.shape)
        return marked

    def _key(self, iteration: int, tree: int, feature: int, threshold: float) -> tuple[Any, ...]:
        """With `approx`, each tree has cuts of its own."""
        place = (iteration, tree) if self._method == "approx" else ()
        return *place, feature, threshold

    @cached_property
    def _used(self) -> set[tuple[Any, ...]]:
        nodes = self._trace.nodes
        splits = nodes.filter(nodes["left"].to_numpy() >= 0)
        columns = (splits[n].to_pylist() for n in ("iteration", "tree", "feature", "threshold"))
        return {self._key(*split) for split in zip(*columns, strict=True)}

    @cached_property
    def _is_binned(self) -> Bools:
        """Every trainer can separate categories, and the values of a column that has only two."""
        n_distinct = self._trace.select("profiles", dataset=None)["n_distinct"].to_numpy()
        return ~self._trace.schema.is_categorical & ~((n_distinct > 0) & (n_distinct <= 2))
