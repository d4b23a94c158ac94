"""One of the two runs, with its tables cut up the way that a comparison reads them."""

import json
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from glassboost.analysis.diff.trees import TreeView
from glassboost.foundation.arrays import Array
from glassboost.foundation.errors import GlassboostError
from glassboost.trace.reader import Trace

Row = dict[str, Any]


class Side:
    """`name` is "A" or "B". Nothing is read before it is asked for."""

    def __init__(self, name: str, trace: Trace) -> None:
        self.name, self.trace, self.schema = name, trace, trace.schema
        self.is_custom: bool = trace.manifest["custom_objective"]
        self.is_redacted = trace.is_redacted
        self._rounds: dict[str, dict[int, pa.Table]] = {}

    @cached_property
    def datasets(self) -> dict[str | None, Row]:
        return {row["dataset"]: row for row in self.trace.table("datasets").to_pylist()}

    @property
    def dataset(self) -> Row:
        return self.datasets[None]

    @property
    def has_begun(self) -> bool:
        """Whether the run lived to record its data, cuts and intercept."""
        return self.trace.manifest["intercept"] is not None and None in self.datasets

    @cached_property
    def profiles(self) -> pa.Table:
        """A row for each column of the training data."""
        return self.trace.select("profiles", dataset=None)

    def profile(self, column: int) -> Row:
        return self.profiles.slice(column, 1).to_pylist()[0]

    def meta_profiles(self, role: str) -> list[Row]:
        rows = self.trace.table("meta_profiles").to_pylist()
        return [row for row in rows if row["dataset"] is None and row["role"] == role]

    @cached_property
    def cuts(self) -> list[bytes]:
        """Each column's cuts, as float32 bytes."""
        table = self.trace.table("cuts")
        starts = numbers(table["feature"]).searchsorted(np.arange(self.schema.n_columns + 1))
        values, edges = numbers(table["cut"]).tobytes(), (4 * starts).tolist()
        return [values[edges[at] : edges[at + 1]] for at in range(self.schema.n_columns)]

    def in_round(self, name: str, iteration: int) -> pa.Table:
        """Return one round's rows of a table."""
        table = self.trace.table(name)
        if name not in self._rounds:
            found = np.unique(numbers(table["iteration"]), return_index=True, return_counts=True)
            spans = zip(*(part.tolist() for part in found), strict=True)
            self._rounds[name] = {at: table.slice(start, count) for at, start, count in spans}
        return self._rounds[name].get(iteration, table.slice(0, 0))

    def trees(self, iteration: int) -> list[TreeView]:
        """Return a round's trees: as recorded, or else from the model that the run resumed."""
        if iteration not in self.trace.iterations:
            model = self.trace.model
            ids = model.tree_range(iteration, iteration + 1)
            return [TreeView.of_model(model.trees[i], self.schema) for i in ids]
        nodes = self.in_round("nodes", iteration)
        _, starts, counts = np.unique(numbers(nodes["tree"]), True, return_counts=True)
        spans = zip(starts.tolist(), counts.tolist(), strict=True)
        return [
            TreeView.of_table(nodes.slice(*span), self.schema, self.is_redacted) for span in spans
        ]

    @cached_property
    def schedule(self) -> dict[int, str]:
        """For each recorded round, the JSON of the parameters that have changed since the start."""
        rounds = self.trace.table("rounds")
        columns = (rounds[name].to_pylist() for name in ("iteration", "changed_params"))
        return dict(zip(*columns, strict=True))

    def params(self, iteration: int | None = None) -> dict[str, Any]:
        """Return a round's parameters, or those that the run began with."""
        changed = "{}" if iteration is None else self.schedule.get(iteration, "{}")
        custom = {"objective": "a custom objective"} if self.is_custom else {}
        return self.trace.params | json.loads(changed) | custom

    def array(self, keyword: str, iteration: int | None = None, tree: int = 0) -> Any:
        """Return an event's array, or None if the trace can neither read nor recompute it."""
        if self.trace.level != "full" and self.trace.data is None:
            return None
        try:
            return self.trace.get(keyword, iteration, tree)
        except GlassboostError:
            return None


def are_in_same_order(a: Side, b: Side) -> bool:
    return bool(a.dataset["order_digest"] == b.dataset["order_digest"])


def numbers(column: pa.ChunkedArray) -> Array:
    """Unlike `to_numpy`, this does not import pandas, which takes longer than a whole diff."""
    return np.from_dlpack(column.combine_chunks()) if len(column) else np.zeros(0, np.int32)
