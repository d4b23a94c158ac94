"""What a model remembers of its training data, so that it can warn of data that is unlike it.

The memory is one model attribute, so it survives saving, slicing and a trip through XGBoost. It
depends on the values alone, not on their container or order:

    {"version":1,"base_margin":false,"complete":[[0,3],[5,9]],"zero_free":false}

complete : half-open ranges of the columns that had no missing value
zero_free : values were missing and none was 0, as in a typical sparse matrix
"""

import json
from typing import NamedTuple

import numpy as np

from glassboost.arrays import Bools
from glassboost.collective import Collective
from glassboost.data.dmatrix import DMatrix
from glassboost.data.schema import listing
from glassboost.errors import warn
from glassboost.model.ensemble import Model

ATTRIBUTE = "glassboost"
_VERSION = 1


class _Memory(NamedTuple):
    base_margin: bool
    complete: Bools
    zero_free: bool


def remember(model: Model, dtrain: DMatrix, collective: Collective) -> None:
    """Note the data that `model` is about to be trained on, beside any that it has seen."""

    def on_any_worker(facts: object) -> Bools:
        return collective.allreduce(np.array(facts, np.int64, ndmin=1), "max") > 0

    complete = ~on_any_worker(_has_missing(dtrain, model))
    base_margin = on_any_worker(dtrain.meta.base_margin is not None)[0]
    zero_free = not complete.all() and not on_any_worker(_has_zero(dtrain))[0]
    if model.n_rounds:
        earlier = _recall(model)
        if earlier is None:  # Nothing is known of what the first trees saw.
            return
        complete, zero_free = complete & earlier.complete, zero_free and earlier.zero_free
    edges = np.flatnonzero(np.diff(complete, prepend=False, append=False))
    memory = {
        "version": _VERSION,
        "base_margin": bool(base_margin),
        "complete": edges.reshape(-1, 2).tolist(),
        "zero_free": zero_free,
    }
    model.attributes[ATTRIBUTE] = json.dumps(memory, separators=(",", ":"))


def warn_if_unlike(model: Model, data: DMatrix, subject: str, uses_margin: bool = True) -> None:
    """Warn where `data` would be scored in a way that training never saw."""
    memory = _recall(model)
    if memory is None or not data.meta.n_rows:
        return
    if data.is_sparse:
        _warn_of_absent_entries(model, data, memory.complete, subject)
    elif memory.zero_free and not data.has_missing.any():
        _warn_of_zeros(data, memory.complete, subject)
    if uses_margin and memory.base_margin and data.meta.base_margin is None:
        warn(
            "offset-mismatch",
            f"The model was trained with a base_margin, but {subject} has none, so its margins "
            "start from the intercept instead. Give it the same kind of base_margin.",
        )
    elif uses_margin and not memory.base_margin and data.meta.base_margin is not None:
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


def _warn_of_zeros(data: DMatrix, complete: Bools, subject: str) -> None:
    if any((~block.values.all(axis=0) & ~complete).any() for block in data.blocks()):
        warn(
            "sparse-zero-mismatch",
            f"Training saw missing values but never a 0, as in a sparse matrix, while {subject} "
            "is dense, with zeros and nothing missing. A 0 and a missing value take different "
            "branches: pass a sparse matrix, or missing=0.",
        )


def _has_missing(data: DMatrix, model: Model) -> Bools:
    has_missing = np.ones(model.schema.n_columns, bool)  # A sparse matrix may be narrower.
    has_missing[: data.schema.n_columns] = data.has_missing
    return has_missing & (data.meta.n_rows > 0)


def _has_zero(data: DMatrix) -> bool:
    return any(not block.values.all() for block in data.blocks())


def _recall(model: Model) -> _Memory | None:
    try:
        stored = json.loads(model.attributes[ATTRIBUTE])
        complete = np.zeros(model.schema.n_columns, bool)
        for start, stop in stored["complete"]:
            complete[start:stop] = True
        memory = _Memory(bool(stored["base_margin"]), complete, bool(stored["zero_free"]))
        return memory if stored["version"] == _VERSION else None
    except (KeyError, TypeError, ValueError):  # Another library trained it.
        return None
