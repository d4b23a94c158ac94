"""Turns a run's events into the rows of a summary trace's tables."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from glassboost.events import Run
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
        self._own_cuts: Floats
        self._label: Floats | None = None
        self._weight: Floats | None = None
        self._mean_weight = 1.0
        self._summarized_round: int | None = None
        self._rows: list[Rows] = []
        self._scatter = math.nan, math.nan
        self._last_round_with_drops = -2
        # What is known of each tree that has begun, by its number and the keyword.
        self._of_tree: dict[tuple[int | None, str], Any] = {}

    def wants_loss(self, iteration: int) -> bool:
        is_large = self._summarizer.n_rows * self._run.model.n_outputs >= _MANY_MARGINS
        return not is_large or iteration % _ROUNDS_BETWEEN_LOSSES == 0

    def reconfigure(self, params: Mapping[str, Any]) -> None:
        first = self._run.params
        changes = {key: new for key, new in params.items() if new != first.get(key)}
        self._changed_params = json.dumps(changes)

    def rows_of_data(self, keyword: str, array: Any, dataset: str | None) -> list[Rows]:
        """Return the rows that an event before the first round or after the last completes."""
        match keyword:
            case "label":
                self._label = array.copy()
            case "weight":
                self._weight = array.copy()
            case "row_key":
                self._start_summarizer(array)
            case "quantile_sketch":
                self._own_cuts = array[:, 1].astype(np.float32)
                return [Rows("cuts", (), np.asarray(np.rec.fromarrays(array.T, dtype=tables.CUT)))]
            case _:
                if keyword == "meta_profile" and dataset is None:
                    self._mean_weight = next(iter(array["mean"][array["role"] == "weight"]), 1.0)
                table = tables.TABLE_OF[keyword]
                place = (dataset,) if tables.LAYOUTS[table][0] else ()
                return [Rows(table, place, array.reshape(-1))]
        return []

    def add(
        self, keyword: str, payload: Any, iteration: int, tree: int | None, dataset: str | None
    ) -> None:
        """Take an event of a round. Nothing is kept that the trainer reuses."""
        match keyword:
            case "prediction":
                self._summarizer.add(keyword, payload)
                self._summarized_round = iteration
            case "loss" if self.wants_loss(iteration):
                self._summarizer.add(keyword, payload)
            case "gradient_pair":
                if iteration - self._run.first_iteration < _ROUNDS_WITH_SCATTER:
                    self._scatter = self._summarizer.scatter(payload["grad"], payload["hess"])
                self._summarizer.add("gradient", payload[:, :, None].view(np.float32))
            case "dropout":
                self._rows.append(Rows("dropout", (iteration,), payload))
                if payload["is_dropped"].any():
                    self._last_round_with_drops = iteration
            case "sample":
                self._of_tree[tree, keyword] = self._summarizer.sample_digest(payload)
            case "columns":
                listed = payload.tolist() if len(payload) <= _MAX_LISTED_COLUMNS else None
                digest = summaries.columns_digest(payload)
                self._of_tree[tree, keyword] = len(payload), digest, listed
            case "quantile_sketch":
                digest = summaries.cuts_digest(payload.cuts, self._own_cuts)
                self._rows.append(Rows("tree_cuts", (iteration, tree), [(digest,)]))
            case "tree":
                self._of_tree[tree, keyword] = payload
            case "best_candidates":
                self._rows.append(Rows("candidates", (iteration, tree), payload))
            case "position":
                self._finish_tree(payload, iteration, tree)
            case "coefficients":
                self._rows.append(Rows(keyword, (iteration,), payload))
            case "metric":
                self._rows.append(Rows("metrics", (iteration, dataset), payload.tolist()))

    def collect_summaries(self) -> list[Rows]:
        """Return the summaries of the round that is under way, if there is one."""
        iteration, self._summarized_round = self._summarized_round, None
        if iteration is None:
            return []
        return [Rows("summaries", (iteration,), self._summarizer.collect())]

    def end_round(self, iteration: int) -> list[Rows]:
        """Return all rows of the round."""
        rows, self._rows = self._rows + self.collect_summaries(), []
        loss = self._summarizer.mean_loss / self._mean_weight if self._mean_weight > 0 else math.nan
        ratio = self._summarizer.curvature_ratio()
        if self._last_round_with_drops >= iteration - 1:
            ratio = math.nan  # Those gradients were not taken at the recorded margins.
        record = loss, ratio, *self._scatter, self._changed_params
        self._scatter = math.nan, math.nan
        return [*rows, Rows("rounds", (iteration,), [record])]

    def _start_summarizer(self, row_keys: Array) -> None:
        self._summarizer = Summarizer(row_keys, self._run.n_threads, self._run.collective)
        with np.errstate(all="ignore"):
            if self._label is not None:
                self._summarizer.relate_to_label(self._label, self._run.model.num_class)
            if self._weight is not None:
                self._summarizer.relate_to_weight(self._weight)
        self._label = self._weight = None

    def _finish_tree(self, position: Any, iteration: int, tree: int | None) -> None:
        nodes = self._of_tree.pop((tree, "tree"))
        sums = self._summarizer.sums_by_leaf(position, len(nodes.numbers))
        # A replay may not know which rows and columns were drawn.
        sample = self._of_tree.pop((tree, "sample"), (-1, 0))
        columns = self._of_tree.pop((tree, "columns"), (-1, 0, None))
        record = *sample, *columns, summaries.position_digest(sums)
        digests = summaries.row_digests(nodes.numbers["parent"], sums)
        self._rows.append(Rows("trees", (iteration, tree), [record]))
        self._rows.append(Rows("nodes", (iteration, tree), nodes, digests))
