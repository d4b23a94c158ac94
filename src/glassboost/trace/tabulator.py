"""Turns a run's events into the rows of a summary trace's tables."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from glassboost.events import Event, Run
from glassboost.foundation.arrays import Array, Floats
from glassboost.trace import summaries, tables
from glassboost.trace.summaries import Summarizer
from glassboost.trace.tables import Rows

KEYWORDS = frozenset(
    {"label", "weight", "row_key", "quantile_sketch", "prediction", "loss", "gradient_pair"}
    | {"sample", "columns", "position", *tables.TABLE_OF}
)

# If a tree sampled more columns than this, only their digest is stored.
_MAX_LISTED_COLUMNS = 1024
# Training never computes the loss, which costs about as much as all else that is recorded.
# From this many margins on, it is taken only every few rounds.
_MANY_MARGINS = 500_000
_ROUNDS_BETWEEN_LOSSES = 5
# `Summarizer.scatter` takes several passes, and the doctor reads it for the first rounds only.
_ROUNDS_WITH_SCATTER = 3


class Tabulator:
    """On a cluster every worker has one, and they all produce the same rows."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._changed_params = "{}"
        self._summarizer: Summarizer
        self._label: Floats | None = None
        self._weight: Floats | None = None
        self._mean_weight, self._loss = 1.0, math.nan
        self._scatter = math.nan, math.nan
        # What is known of each tree that has begun, by its number and the keyword.
        self._of_tree: dict[tuple[int | None, str], Any] = {}

    def wants_loss(self, iteration: int) -> bool:
        is_large = self._summarizer.n_rows * self._run.model.n_outputs >= _MANY_MARGINS
        return not is_large or iteration % _ROUNDS_BETWEEN_LOSSES == 0

    def reconfigure(self, params: Mapping[str, Any]) -> None:
        first = self._run.params
        changes = {key: new for key, new in params.items() if new != first.get(key)}
        self._changed_params = json.dumps(changes)

    def rows_of_data(self, event: Event) -> list[Rows]:
        """Return the rows that an event before the first round or after the last completes."""
        keyword, array = event.keyword, event.array
        match keyword:
            case "label":
                self._label = array.copy()
            case "weight":
                self._weight = array.copy()
            case "row_key":
                self._start_summarizer(array)
            case "quantile_sketch":
                return [Rows("cuts", (), np.asarray(np.rec.fromarrays(array.T, dtype=tables.CUT)))]
            case _:
                if keyword == "meta_profile" and event.dataset is None:
                    self._mean_weight = next(iter(array["mean"][array["role"] == "weight"]), 1.0)
                table = tables.TABLE_OF[keyword]
                place = (event.dataset,) if tables.LAYOUTS[table][0] else ()
                return [Rows(table, place, array.reshape(-1))]
        return []

    def rows_of_round(self, event: Event) -> list[Rows]:
        """Return the rows that `event` completes. They share no memory that the trainer reuses."""
        keyword, array, iteration = event.keyword, event.array, event.iteration
        match keyword:
            case "prediction" | "loss":
                summary = self._summarizer.summarize(keyword, array)
                if keyword == "loss" and self._mean_weight > 0:
                    self._loss = summary["mean"][0] / self._mean_weight
                return [Rows("summaries", (iteration,), summary)]
            case "gradient_pair":
                if (iteration or 0) - self._run.first_iteration < _ROUNDS_WITH_SCATTER:
                    self._scatter = self._summarizer.scatter(array["grad"], array["hess"])
                pairs = array[:, :, None].view(np.float32)
                both = self._summarizer.summarize_together(("gradient", "hessian"), pairs)
                return [Rows("summaries", (iteration,), both)]
            case "sample":
                self._of_tree[event.tree, keyword] = self._summarizer.sample_digest(array)
            case "columns":
                listed = array.tolist() if len(array) <= _MAX_LISTED_COLUMNS else None
                digest = summaries.columns_digest(array)
                self._of_tree[event.tree, keyword] = len(array), digest, listed
            case "tree":
                self._of_tree[event.tree, keyword] = array
            case "best_candidates":
                return [Rows("candidates", (iteration, event.tree), array)]
            case "position":
                return self._finish_tree(event)
            case "metric":
                return [Rows("metrics", (iteration, event.dataset), array.tolist())]
        return []

    def end_round(self, iteration: int) -> Rows:
        record = self._loss, self._summarizer.end_round(), *self._scatter, self._changed_params
        self._loss, self._scatter = math.nan, (math.nan, math.nan)
        return Rows("rounds", (iteration,), [record])

    def _start_summarizer(self, row_keys: Array) -> None:
        self._summarizer = Summarizer(row_keys, self._run.n_threads, self._run.collective)
        with np.errstate(all="ignore"):
            if self._label is not None:
                self._summarizer.relate_to_label(self._label, self._run.model.num_class)
            if self._weight is not None:
                self._summarizer.relate_to_weight(self._weight)
        self._label = self._weight = None

    def _finish_tree(self, position: Event) -> list[Rows]:
        place, nodes = (
            (position.iteration, position.tree),
            self._of_tree.pop((position.tree, "tree")),
        )
        parents = nodes.numbers["parent"]
        sums = self._summarizer.sums_by_leaf(position.array, len(parents))
        # A replay may not know which rows and columns were drawn.
        sample = self._of_tree.pop((position.tree, "sample"), (-1, 0))
        columns = self._of_tree.pop((position.tree, "columns"), (-1, 0, None))
        return [
            Rows("trees", place, [(*sample, *columns, summaries.position_digest(sums))]),
            Rows("nodes", place, nodes, summaries.row_digests(parents, sums)),
        ]
