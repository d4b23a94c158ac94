"""A trace as the rules read it. Asking for what it lacks raises `NoEvidenceError`."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from glassboost.analysis.doctor.findings import NoEvidenceError
from glassboost.foundation.arrays import Array, Doubles
from glassboost.trace.privacy import FEWEST_ROWS
from glassboost.trace.reader import Trace

Columns = dict[str, Array]
Row = dict[str, Any]

BINARY = ("binary:logistic", "binary:logitraw", "binary:hinge")
MULTICLASS = ("multi:softprob", "multi:softmax")
LOGIT_LINK = ("binary:logistic", "binary:logitraw", "reg:logistic", *MULTICLASS)
LOG_LINK = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")

_NODE_COLUMNS = ("iteration", "tree", "node", "left", "right", "depth", "n_rows", "feature")
_SPLIT_COLUMNS = ("threshold", "gain", "left_hess", "right_hess", "stop_reason", "admitted_at")
_NO_ROUND = "the run finished no round"
_UNSEEN = "the trace has only the scores of its evaluation sets, and not their rows"
_WITHHELD = f"a private trace withholds what describes fewer than {FEWEST_ROWS} rows"
_DOMINATED = (
    "a few extreme labels, weights or offsets dominate the totals, so a private trace has none"
)


class Case:
    """A `dataset` of None means the training rows."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.params, self.schema = trace, trace.params, trace.schema
        self.is_custom: bool = trace.manifest["custom_objective"]
        self.objective: str = "custom" if self.is_custom else self.params["objective"]
        self.is_ranking = self.objective.startswith("rank:")
        self.is_resumed = trace.iterations.start > 0
        self.is_private = trace.is_redacted
        self._withheld = trace.manifest["private"]["withheld_sets"] if self.is_private else ()

    def columns(self, table: str, **values: Any) -> Columns:
        rows = self.trace.select(table, **values)
        return {name: _as_array(rows[name]) for name in rows.column_names}

    def dataset(self, dataset: str | None = None) -> Row:
        if dataset in self.unseen:
            raise NoEvidenceError(_UNSEEN)
        self._require_shown(dataset)
        rows = self.trace.select("datasets", dataset=dataset).to_pylist()
        if not rows:
            raise NoEvidenceError("the run ended before its data was described")
        return dict(rows[0])

    def profile(self, dataset: str | None = None) -> Columns:
        profile = self.columns("profiles", dataset=dataset)
        if len(profile["feature"]) != self.schema.n_columns:
            raise NoEvidenceError("the run ended before its data was described")
        return profile

    def role(self, role: str, dataset: str | None = None) -> list[Row]:
        """Return the profile of each column of "label", "weight" or "offset"."""
        self.dataset(dataset)
        rows = self.trace.select("meta_profiles", dataset=dataset, role=role).to_pylist()
        if self.is_private and any(math.isnan(row["std"]) for row in rows):
            raise NoEvidenceError(_DOMINATED)
        return list(rows)

    def require_totals(self, dataset: str | None) -> None:
        """Refuse if a private trace withholds the set's sums and scores."""
        self._require_shown(dataset)
        for name in (None, dataset) if self.is_private else ():
            if np.isnan(self.columns("meta_profiles", dataset=name)["std"]).any():
                raise NoEvidenceError(_WITHHELD if name in self._withheld else _DOMINATED)

    @cached_property
    def n_rows(self) -> int:
        return int(self.dataset()["n_rows"])

    @cached_property
    def mean_weight(self) -> float:
        """Ranking objectives scale their weights to average 1."""
        weight = self.role("weight")
        return float(weight[0]["mean"]) if weight and not self.is_ranking else 1.0

    @cached_property
    def is_classification(self) -> bool:
        if self.is_custom:
            return self.params["num_class"] > 1 or len(self.dataset()["class_counts"]) == 2
        return self.objective in BINARY + MULTICLASS

    @cached_property
    def unseen(self) -> list[str]:
        """The evaluation sets that were scored but not described, as when XGBoost trains."""
        described = self.trace.table("datasets")["dataset"].to_pylist()
        return [name for name in self.trace.manifest["eval_names"] if name not in described]

    def is_training_data(self, name: str) -> bool:
        """Whether every row of an evaluation set, with its label, is a training row."""
        if name in self.unseen:
            return "train" in name.lower()
        own, overlap = self.dataset(name), self.trace.select("overlaps", dataset=name).to_pylist()
        if own["row_digest"] == self.dataset()["row_digest"]:
            return True
        return "train" in name.lower() and any(
            row["n_same_rows"] == own["n_rows"] for row in overlap
        )

    @cached_property
    def validation_sets(self) -> list[str]:
        """The evaluation sets that are meant to be new to the model, the last one first."""
        names = [n for n in reversed(self.trace.manifest["eval_names"]) if n not in self._withheld]
        filled = [name for name in names if name in self.unseen or self.dataset(name)["n_rows"]]
        return [name for name in filled if not self.is_training_data(name)]

    @cached_property
    def held_out(self) -> list[str]:
        """Those validation sets whose rows are described."""
        return [name for name in self.validation_sets if name not in self.unseen]

    def require_held_out(self) -> list[str]:
        if self.validation_sets and not self.held_out:
            raise NoEvidenceError(_UNSEEN)
        if not self.held_out and self._withheld:
            raise NoEvidenceError(_WITHHELD)
        if not self.held_out:
            raise NoEvidenceError("the run had no evaluation set apart from its training rows")
        return self.held_out

    def calibration(self, dataset: str | None) -> Columns:
        bins = self.columns("calibration", dataset=dataset)
        if not len(bins["bin"]):
            self.require_totals(dataset)
            raise NoEvidenceError("the trace does not compare the final outputs with labels")
        return bins

    def summary(self, quantity: str) -> Columns:
        """Return a summary of each round, also of one that broke off."""
        self.require_totals(None)
        if quantity in ("gradient", "hessian"):
            self._require_true_gradients()
        rows = self.columns("summaries", quantity=quantity)
        if not len(rows["iteration"]):
            raise NoEvidenceError(f"the trace has no summary of the {quantity}")
        return rows

    @cached_property
    def rounds(self) -> Columns:
        if not self.trace.n_iterations:
            raise NoEvidenceError(_NO_ROUND)
        self.require_totals(None)
        return self.columns("rounds")

    def early_values(self, column: str) -> Doubles:
        """Return a column of `rounds` that only the first rounds have."""
        self._require_true_gradients()
        values = self.rounds.get(column, np.zeros(0))
        if not (len(values) and values[0] > 0):
            raise NoEvidenceError("the trace does not say how far the gradients scatter")
        return values[np.isfinite(values)]

    @cached_property
    def dispersion(self) -> float:
        """What a split of the first round gains on average by chance; 0 if that is not known."""
        first = self.rounds.get("dispersion", [math.nan])[0]
        return float(first) if 0 < first < math.inf else 0.0

    @cached_property
    def nodes(self) -> Columns:
        """In the order round, tree, node. Of a vector, `hess` is the sum, `step` the largest."""
        table = self.trace.nodes
        if not len(table):
            raise NoEvidenceError(_NO_ROUND)
        nodes = {name: _as_array(table[name]) for name in _NODE_COLUMNS + _SPLIT_COLUMNS}
        nodes["hess"] = _as_array(table["hess"]).reshape(len(table), -1).sum(axis=1)
        nodes["step"] = np.abs(_as_array(table["leaf_value"])).reshape(len(table), -1).max(axis=1)
        nodes["gain"] = nodes["gain"].astype(np.float64)
        # A gain that is withheld counts for nothing in a sum.
        nodes["is_withheld"] = np.isnan(nodes["gain"]) & self.is_private
        nodes["gain"][nodes["is_withheld"]] = 0
        nodes["is_split"], nodes["is_root"] = nodes["left"] >= 0, nodes["depth"] == 0
        return nodes

    @cached_property
    def gain_shares(self) -> Doubles:
        """(features,): each one's share of the gain of all splits."""
        nodes = self.nodes
        taken = nodes["is_split"] & np.isfinite(nodes["gain"])
        gains = np.maximum(nodes["gain"][taken], 0)
        totals = np.bincount(nodes["feature"][taken], gains, self.schema.n_columns)
        return totals / max(totals.sum(), 1e-300)

    def _require_shown(self, dataset: str | None) -> None:
        if dataset in self._withheld:
            raise NoEvidenceError(_WITHHELD)

    def require_root_gains(self) -> None:
        """Refuse if a private trace withholds the gains of most of the first rounds' roots."""
        nodes = self.nodes
        roots = nodes["is_root"] & (nodes["iteration"] < self.trace.iterations.start + 3)
        if nodes["is_withheld"][roots].mean() > 0.5:
            self.require_totals(None)
            raise NoEvidenceError(_WITHHELD)

    def _require_true_gradients(self) -> None:
        if self.trace.provenance("gradient") == "unknown":
            raise NoEvidenceError("the replay's gradients do not give the model's trees")

    def names(self, features: Any) -> list[str]:
        return [self.schema.name(int(feature)) for feature in features]


def _as_array(column: pa.ChunkedArray) -> Array:
    values: Array = column.to_numpy()
    if pa.types.is_list(column.type) and pa.types.is_floating(column.type.value_type):
        return (
            column.combine_chunks()
            .flatten()
            .to_numpy()
            .reshape(len(column), -1 if len(column) else 0)
        )
    return values
