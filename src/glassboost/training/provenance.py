"""What a model remembers of its training data, so that it can warn of data that is unlike it.

The memory is one model attribute, so it survives saving, slicing and a trip through XGBoost:

    {"version":1,"base_margin":false,"complete":[[0,3],[5,9]]}

`complete` lists half-open ranges of the columns that had no missing value.
"""

import json

import numpy as np

from glassboost.arrays import Bools
from glassboost.collective import Collective
from glassboost.data.dmatrix import DMatrix
from glassboost.errors import warn
from glassboost.model.ensemble import Model

ATTRIBUTE = "glassboost"
_VERSION = 1


def remember(model: Model, dtrain: DMatrix, collective: Collective) -> None:
    """Note the data that `model` is about to be trained on, beside any that it has seen."""
    facts = np.zeros(model.schema.n_columns + 1, np.int64)
    facts[: dtrain.schema.n_columns] = dtrain.has_missing
    facts[dtrain.schema.n_columns : -1] = True  # A narrower sparse matrix.
    facts[-1] = dtrain.meta.base_margin is not None
    facts = collective.allreduce(facts, "max")
    complete, had_margin = facts[:-1] == 0, bool(facts[-1])
    if model.n_rounds:
        earlier = _recall(model)
        if earlier is None:  # Nothing is known of what the first trees saw.
            return
        complete &= earlier[0]
    ranges = np.flatnonzero(np.diff(complete, prepend=False, append=False)).reshape(-1, 2)
    memory = {"version": _VERSION, "base_margin": had_margin, "complete": ranges.tolist()}
    model.attributes[ATTRIBUTE] = json.dumps(memory, separators=(",", ":"))


def warn_if_unlike(model: Model, data: DMatrix, subject: str, uses_margin: bool = True) -> None:
    """Warn where `data` would be scored in a way that training never saw."""
    memory = _recall(model)
    if memory is None:
        return
    complete, had_margin = memory
    if data.is_sparse:
        _warn_of_absent_entries(model, data, complete, subject)
    if uses_margin and had_margin and data.meta.base_margin is None:
        warn(
            "offset-mismatch",
            f"The model was trained with a base_margin, but {subject} has none, so its margins "
            "start from the intercept instead. Give it the same kind of base_margin.",
        )
    elif uses_margin and not had_margin and data.meta.base_margin is not None:
        warn(
            "offset-mismatch",
            f"The model was trained without a base_margin, but {subject} has one, which replaces "
            "the intercept rather than adding to it.",
        )


def _warn_of_absent_entries(model: Model, data: DMatrix, complete: Bools, subject: str) -> None:
    absent = np.ones_like(complete)
    absent[: data.schema.n_columns] = data.has_missing
    columns = np.flatnonzero(absent & complete)
    if len(columns):
        names = ", ".join(repr(model.schema.name(int(column))) for column in columns[:5])
        more = f" and {len(columns) - 5} more" if len(columns) > 5 else ""
        warn(
            "sparse-zero-mismatch",
            f"Entries that are absent from a sparse matrix are missing, not 0. In {subject} some "
            f"are absent from {names}{more}, where training saw no missing value. If they mean 0, "
            "pass a dense array.",
        )


def _recall(model: Model) -> tuple[Bools, bool] | None:
    """Return (complete columns, had a base_margin), or None if the model holds no such memory."""
    try:
        memory = json.loads(model.attributes[ATTRIBUTE])
        complete = np.zeros(model.schema.n_columns, bool)
        for start, stop in memory["complete"]:
            complete[start:stop] = True
        return (complete, bool(memory["base_margin"])) if memory["version"] == _VERSION else None
    except (KeyError, TypeError, ValueError):
        return None
