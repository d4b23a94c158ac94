"""Store facts about a model's training data, and warn of new data that it may misread."""

from dataclasses import replace

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.data.schema import lie_in_runs
from glassboost.data.scoring import applied_markers, rules_to_apply
from glassboost.foundation.arrays import Bools
from glassboost.foundation.collective import Collective
from glassboost.foundation.errors import listing, warn
from glassboost.model.ensemble import Model
from glassboost.model.training_facts import ATTRIBUTE, TrainingFacts, read_facts


def remember(model: Model, dtrain: DMatrix, collective: Collective) -> None:
    """Note the data that `model` is about to be trained on, beside any that it has seen.

    The model reads `dtrain` after this as it did before.
    """
    earlier = read_facts(model.attributes, model.schema.n_columns)
    markers = applied_markers(dtrain.schema)
    if earlier is None and model.n_rounds:  # Nothing is known of what the first trees saw.
        if not markers:
            return
        earlier = TrainingFacts(False)
    complete = ~_on_any_worker(_has_missing(dtrain, model), collective)
    base_margin = bool(_on_any_worker(dtrain.meta.base_margin is not None, collective)[0])
    zero_free = not complete.all() and not _on_any_worker(_has_zero(dtrain), collective)[0]
    # A sparse matrix is the same table as a dense one if it stores every cell, or if 0 is missing.
    is_sparse = dtrain.is_sparse and not complete.all() and 0 not in markers
    container = "sparse" if is_sparse else "dense"
    facts = TrainingFacts(base_margin, markers, _runs_of(complete), zero_free, container)
    if earlier is not None:
        facts = _joined(earlier, facts, dtrain, model)
    model.attributes[ATTRIBUTE] = facts.to_attribute()
    model.schema = replace(model.schema, missing=facts.rules)


def _joined(
    earlier: TrainingFacts, new: TrainingFacts, dtrain: DMatrix, model: Model
) -> TrainingFacts:
    """The first training decides between dense and sparse. Later ones add their markers."""
    markers = tuple(sorted({*earlier.markers, *new.markers}))
    joined = earlier._replace(base_margin=new.base_margin, markers=markers)
    rules = rules_to_apply(dtrain.schema, model.schema)
    if rules.zero_edges or earlier.rules.zero_is_absent:  # `dtrain` is read by these facts.
        return joined
    complete = _complete_columns(earlier, model) & _complete_columns(new, model)
    return joined._replace(
        complete=_runs_of(complete), zero_free=earlier.zero_free and new.zero_free
    )


def warn_if_unlike(model: Model, data: DMatrix, subject: str, uses_margin: bool = True) -> None:
    """Warn where `data` would be scored in a way that training never saw."""
    facts = read_facts(model.attributes, model.schema.n_columns)
    if facts is None or not data.meta.n_rows:
        return
    is_settled = facts.rules.zero_is_absent or 0 in (*facts.markers, data.schema.marker)
    is_settled |= model.linear is not None  # For it, a missing value and a zero are the same.
    if data.is_sparse:
        if facts.complete and not (is_settled or facts.container == "dense"):
            _warn_of_absent_entries(model, data, _complete_columns(facts, model), subject)
    elif not is_settled and (facts.zero_free or facts.container == "sparse"):
        _warn_of_zeros(model, data, _complete_columns(facts, model), subject)
    if uses_margin and facts.base_margin and data.meta.base_margin is None:
        warn(
            "offset-mismatch",
            f"The model was trained with a base_margin, but {subject} has none, so its margins "
            "start from the intercept instead. Give it the same kind of base_margin.",
        )
    elif uses_margin and facts.base_margin is False and data.meta.base_margin is not None:
        warn(
            "offset-mismatch",
            f"The model was trained without a base_margin, but {subject} has one, which replaces "
            "the intercept rather than adding to it.",
        )


def _warn_of_absent_entries(model: Model, data: DMatrix, complete: Bools, subject: str) -> None:
    if columns := np.flatnonzero(_has_missing(data, model) & complete).tolist():
        warn(
            "sparse-zero-mismatch",
            f"Entries that are absent from a sparse matrix are missing, not 0. In {subject} some "
            f"are absent from {listing([model.schema.name(column) for column in columns])}, where "
            "training saw no missing value. If they mean 0, pass a dense array.",
        )


def _warn_of_zeros(model: Model, data: DMatrix, complete: Bools, subject: str) -> None:
    if data.has_missing_for(model.schema).any():
        return
    if any(block.count_zeros(data._n_threads)[~complete].any() for block in data.blocks()):
        warn(
            "sparse-zero-mismatch",
            f"Training saw missing values where {subject} has zeros and nothing missing, as if it "
            "were a sparse matrix made dense. A 0 and a missing value take different branches: "
            "pass the sparse matrix, or NaN for its absent entries.",
        )


def _on_any_worker(facts: object, collective: Collective) -> Bools:
    return collective.allreduce(np.array(facts, np.int64, ndmin=1), "max") > 0


def _complete_columns(facts: TrainingFacts, model: Model) -> Bools:
    return lie_in_runs(np.arange(model.schema.n_columns), facts.complete)


def _runs_of(columns: Bools) -> tuple[int, ...]:
    return tuple(np.flatnonzero(np.diff(columns, prepend=False, append=False)).tolist())


def _has_missing(data: DMatrix, model: Model) -> Bools:
    has_missing = np.ones(model.schema.n_columns, bool)  # A sparse matrix may be narrower.
    found = data.has_missing_for(model.schema)
    has_missing[: len(found)] = found
    return has_missing & (data.meta.n_rows > 0)


def _has_zero(data: DMatrix) -> bool:
    return any(block.count_zeros(data._n_threads).any() for block in data.blocks())
