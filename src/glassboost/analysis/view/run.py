"""A trace as the analyses read it, whether glassboost trained the run or replayed it."""

import json
import math
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from glassboost.analysis.view.arrays import Columns, NodeArrays, as_array
from glassboost.analysis.view.precision import EXACT, Certainty, Tolerance
from glassboost.analysis.view.trees import TreeView
from glassboost.foundation.arrays import Array
from glassboost.foundation.errors import GlassboostError
from glassboost.model.tree import Tree
from glassboost.replaying.record import ReplayRecord
from glassboost.replaying.sources import OWN_FORMAT
from glassboost.replaying.sources.vocabulary import Wording, vocabulary_of
from glassboost.trace.guessed_cuts import GuessedCuts
from glassboost.trace.reader import Trace
from glassboost.trace.tree_cuts import moved_cuts

Row = dict[str, Any]

# Two trainers that compute the same sums in another order or precision differ by less than this.
_ROUNDING = 3e-5
# Some model files store the intercept with only six decimals.
_INTERCEPT_TOLERANCE = Tolerance(3e-6, 3e-6)
_FLOAT32_EPSILON = 2**-23
_FROM_RESIDUALS = ("gradient", "hessian", "weight", "leaf_value")


class RunView:
    """Tables are read on first use. A `dataset` of None means the training rows.

    name : the run's name in messages, such as "A"
    replay : what the replay found out, or None if glassboost trained the run
    asked_rounds : how many rounds a finished model was asked for, or 0 if that is not known
    """

    def __init__(self, trace: Trace, name: str = "the run") -> None:
        self.trace, self.name, self.schema = trace, name, trace.schema
        self.iterations, self.is_redacted = trace.iterations, trace.is_redacted
        self.is_custom, self.is_linear = trace.has_custom_objective, trace.is_linear
        self.has_trees = not (self.is_linear or trace.why_only_predictions)
        self.objective: str = "custom" if self.is_custom else trace.params["objective"]
        self.is_ranking = self.objective.startswith("rank:")
        self.is_resumed = trace.iterations.start > 0
        self.intercept = trace.intercept
        self.replay = ReplayRecord.of(trace.manifest)
        facts = trace.manifest["details"]["predictions"] if trace.why_only_predictions else {}
        self.vocabulary = vocabulary_of(
            self.replay.library if self.replay else facts.get("library")
        )
        self.asked_rounds = (
            self.replay.asked_rounds if self.replay else facts.get("asked_rounds", 0)
        )
        self._by_round: dict[str, dict[int, pa.Table]] = {}

    # How well each quantity is known

    def certainty(self, quantity: str) -> Certainty:
        """Return how well a parameter, or a kind of event (keyword), is known."""
        known = Certainty(self.trace.provenance(quantity))
        is_given = self.replay is not None and quantity in self.replay.given
        return Certainty.GIVEN if known is Certainty.INFERRED and is_given else known

    def is_unknown(self, quantity: str) -> bool:
        return self.certainty(quantity) is Certainty.UNKNOWN

    def tolerance(self, quantity: str, iteration: int = 0) -> Tolerance:
        """Return how far rounding may have moved a quantity. It is zero for a recorded run."""
        if self.replay is None:
            return EXACT
        if quantity == "intercept":
            # Offsets replace the intercept in training, and a private trace has only its digest.
            is_comparable = not (self.is_redacted or self.meta_profiles("offset"))
            return _INTERCEPT_TOLERANCE if is_comparable else Tolerance(absolute=math.inf)
        if quantity in _FROM_RESIDUALS and (margins := self.summary("prediction", iteration)):
            # A residual is only as precise as the float32 margin that it is computed from.
            largest = float(np.abs([margins["min"], margins["max"]]).max())
            return Tolerance(_ROUNDING, largest * _FLOAT32_EPSILON)
        return Tolerance(_ROUNDING)

    def stores(self, field: str) -> bool:
        """Whether the model file holds a field of `Model` or `Tree`, such as "cover"."""
        return self.replay is None or field not in self.replay.lacks

    def was_inferred(self, parameter: str) -> bool:
        """Whether a replay worked the parameter out from the model, verified or not."""
        return self.replay is not None and parameter in self.replay.inferred

    def is_confirmed(self, iteration: int) -> bool:
        """Whether the round's trees were fitted to the trace's gradients, on all rows."""
        if self.replay is None:
            return bool(self.params(iteration)["subsample"] == 1)
        return self.replay.is_confirmed(iteration)

    # Parameters

    def params(self, iteration: int | None = None) -> dict[str, Any]:
        """Return a round's parameters, or those that the run began with."""
        changed = "{}" if iteration is None else self.schedule.get(iteration, "{}")
        custom = {"objective": self.objective} if self.is_custom else {}
        return self.trace.params | json.loads(changed) | custom | self.library_params

    @cached_property
    def library_params(self) -> dict[str, Any]:
        """The parameters that shape a replayed model, and that only its library has."""
        held = self.replay.library_params if self.replay else {}
        return {name: held[name] for name in self.vocabulary.acts_like if name in held}

    @cached_property
    def ways_of_boosting(self) -> dict[str, str]:
        """By parameter, what the library did to the trees that a replay does not follow."""
        known = self.vocabulary.ways_of_boosting.items()
        return {name: does for (name, way), does in known if self.library_params.get(name) == way}

    @cached_property
    def wording(self) -> Wording:
        """Puts a message in the names of the library that trained the model."""
        categories = chain.from_iterable(self.schema.categories.values())
        words = chain(self.schema.names or (), categories, self.trace.eval_names)
        return Wording(self.vocabulary, tuple(words) if self.vocabulary.names else ())

    @cached_property
    def schedule(self) -> dict[int, str]:
        """For each recorded round, the JSON of the parameters that have changed since the start."""
        rounds = self.trace.table("rounds")
        columns = (rounds[name].to_pylist() for name in ("iteration", "changed_params"))
        return dict(zip(*columns, strict=True))

    @property
    def tree_method(self) -> str | None:
        """None if a replay could not tell "hist" from "approx"."""
        return self.params()["tree_method"] if self.replay is None else self.replay.tree_method

    @property
    def library(self) -> str:
        """The library whose parameters the run has."""
        return OWN_FORMAT if self.replay is None else self.replay.library

    @property
    def has_recorded_cuts(self) -> bool:
        """Whether the trace's cuts are the trainer's. With `exact` they only describe the data."""
        is_binned = self.replay is not None or self.tree_method != "exact"
        return is_binned and not self.certainty("cuts").is_guess

    @cached_property
    def guessed_cuts(self) -> GuessedCuts:
        return GuessedCuts(self.trace)

    @property
    def has_updated_trees(self) -> bool:
        """Whether the trees were recorded after `refresh` or `prune`, and not as they grew."""
        params = self.trace.params
        return params["process_type"] == "update" or "refresh" in params["updater"]

    @property
    def is_dart(self) -> bool:
        if self.replay is None:
            return "dropout" in self.trace.stored_keywords
        return self.replay.drops_trees

    def dropped_trees(self, iteration: int) -> tuple[int, ...] | None:
        """Return the trees that dart left out of a round, or None if that is not known."""
        if not self.is_dart:
            return ()
        if self.replay is None:
            rows = self.in_round("dropout", iteration).to_pylist()
            return tuple(row["model_tree"] for row in rows if row["is_dropped"])
        drops = self.replay.drops
        return drops[iteration] if drops is not None and self.is_confirmed(iteration) else None

    # Data

    @property
    def has_begun(self) -> bool:
        """Whether the run got far enough to record its data, cuts and intercept."""
        return self.intercept is not None and None in self.datasets

    @property
    def has_binned_input(self) -> bool:
        """Whether the trace has each value's bin edge in place of the value."""
        return self.certainty("input") is Certainty.INFERRED

    @cached_property
    def datasets(self) -> dict[str | None, Row]:
        return {row["dataset"]: row for row in self.trace.table("datasets").to_pylist()}

    def dataset(self, dataset: str | None = None) -> Row:
        return self.datasets[dataset]

    @cached_property
    def n_rows(self) -> int:
        return int(self.dataset()["n_rows"])

    @cached_property
    def profiles(self) -> pa.Table:
        """A row for each column of the training data."""
        return self.trace.select("profiles", dataset=None)

    def column_profile(self, column: int) -> Row:
        return dict(self.profiles.slice(column, 1).to_pylist()[0])

    def meta_profiles(self, role: str, dataset: str | None = None) -> list[Row]:
        """Return the profile of each column of "label", "label_bounds", "weight" or "offset"."""
        rows = self.trace.table("meta_profiles").to_pylist()
        return [row for row in rows if row["dataset"] == dataset and row["role"] == role]

    @cached_property
    def cuts(self) -> list[bytes]:
        """Each column's cuts, as float32 bytes, which are quick to compare and to hash."""
        table = self.trace.table("cuts")
        starts = numbers(table["feature"]).searchsorted(np.arange(self.schema.n_columns + 1))
        values, edges = numbers(table["cut"]).tobytes(), (4 * starts).tolist()
        return [values[edges[at] : edges[at + 1]] for at in range(self.schema.n_columns)]

    @cached_property
    def moved_cuts(self) -> dict[tuple[int, int], int]:
        """By round and tree, a digest of the cuts of each tree that does not have `cuts`."""
        return moved_cuts(self.trace)

    def array(self, keyword: str, iteration: int | None = None, tree: int = 0) -> Any:
        """Return an event's array, or None if the trace can neither read nor recompute it."""
        if self.trace.level != "full" and self.trace.data is None:
            return None
        try:
            return self.trace.get(keyword, iteration, tree)
        except GlassboostError:
            return None

    # Rounds

    def columns(self, table: str, **values: Any) -> Columns:
        """Return the rows of a table that have these values, as an array for each column."""
        rows = self.trace.select(table, **values)
        return {name: as_array(rows[name]) for name in rows.column_names}

    @cached_property
    def nodes(self) -> NodeArrays:
        """The run must have finished a round."""
        return NodeArrays.of(self.trace.nodes, self.is_redacted)

    def in_round(self, name: str, iteration: int) -> pa.Table:
        """Return one round's rows of a table."""
        table = self.trace.table(name)
        if name not in self._by_round:
            self._by_round[name] = _grouped(table, "iteration")
        return self._by_round[name].get(iteration, table.slice(0, 0))

    def summary(self, quantity: str, iteration: int) -> Row:
        """Return a round's summary of "prediction", "gradient" or "hessian". It may be empty."""
        rows = self.in_round("summaries", iteration).to_pylist()
        return next((row for row in rows if row["quantity"] == quantity), {})

    def trees(self, iteration: int) -> list[TreeView]:
        """Return a round's trees: as recorded, or else from the model that the run resumed."""
        if iteration not in self.iterations:
            ids = self.trace.model.tree_range(iteration, iteration + 1)
            return [TreeView.of_model(self.trace.model.trees[i], self.schema) for i in ids]
        tables = _grouped(self.in_round("nodes", iteration), "tree").values()
        views = [TreeView.of_table(nodes, self.schema, self.is_redacted) for nodes in tables]
        if self.is_redacted:
            return views
        return [self._with_stored_stats(view, iteration, at) for at, view in enumerate(views)]

    def _with_stored_stats(self, view: TreeView, iteration: int, index: int) -> TreeView:
        """Add the node statistics of the model file, which is loaded only if they are read.

        In a replay, the sums that the original trainer stored replace the recomputed ones.
        """

        def stored() -> Tree:
            model = self.trace.model
            return model.trees[model.tree_range(iteration, iteration + 1)[index]]

        def cover() -> list[float]:
            if self.stores("cover"):
                return stored().cover.tolist()
            return [np.sum(hess) for hess in view.column("hess")]

        def gain() -> list[float]:
            # A leaf keeps the gain of its best refused split.
            return np.where(stored().left < 0, view.column("gain"), stored().gain).tolist()

        readers = {"cover": cover, "base_weight": lambda: stored().base_weight.tolist()}
        if self.replay is not None and self.stores("gain"):
            readers["gain"] = gain
        if self.replay is not None and not view.is_vector:
            readers["hess"] = cover
        if self.has_binned_input:  # Its row digests hash bin edges, so they match no other run's.
            readers["row_digest"] = lambda: [0] * stored().n_nodes
        return view.with_columns(readers)


def numbers(column: pa.ChunkedArray) -> Array:
    """Like `to_numpy`, but without importing pandas, which takes longer than a whole diff."""
    return np.from_dlpack(column.combine_chunks()) if len(column) else np.zeros(0, np.int32)


def _grouped(table: pa.Table, column: str) -> dict[int, pa.Table]:
    """Split a table that is sorted by `column` into one slice for each value."""
    found = np.unique(numbers(table[column]), return_index=True, return_counts=True)
    spans = zip(*(part.tolist() for part in found), strict=True)
    return {value: table.slice(start, count) for value, start, count in spans}
