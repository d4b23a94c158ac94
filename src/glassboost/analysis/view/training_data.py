"""A run's training rows: those that the user gave, or those that a full trace stores."""

from typing import TYPE_CHECKING, Any

import numpy as np

from glassboost.analysis.view.run import RunView
from glassboost.foundation.errors import GlassboostError
from glassboost.replaying.opening import open_trace
from glassboost.trace.reader import Trace

if TYPE_CHECKING:
    from glassboost.data.dmatrix import DMatrix


def with_training_data(run: RunView) -> Trace | None:
    """Return the trace, opened with its training matrix, or None if there is none to be had."""
    trace = run.trace
    if run.is_redacted:  # It has no model to send the rows through.
        return None
    if trace.data is not None:
        return trace
    if "input" not in trace.stored_keywords:
        return None
    try:
        return open_trace(trace.path, _stored_matrix(trace))
    except GlassboostError:  # The recorder was told to store only some of the matrix.
        return None


def how_to_get_data(run: RunView) -> str:
    """Return the end of a sentence such as "To see the rows, ..."."""
    if run.is_redacted:
        return "record the run at level 'summary'"
    return "give the training data (--data FILE, or data=dtrain)"


def row_order_caveats(run: RunView) -> list[str]:
    if run.trace.is_data_reordered:
        return ["These are the run's rows in another order. They are numbered as given here."]
    return []


def _stored_matrix(trace: Trace) -> "DMatrix":
    from glassboost.data.dmatrix import DMatrix

    def stored(keyword: str) -> Any:
        return trace.get(keyword).copy() if keyword in trace.stored_keywords else None

    # Building a DMatrix of plain numbers first validates the stored arrays.
    weight, groups, bounds = stored("weight"), stored("group"), stored("label_bounds")
    plain = DMatrix(
        stored("input"),
        stored("label"),
        weight=weight if weight is None or groups is None else weight[groups[:-1]],
        base_margin=stored("offset"),
        group=None if groups is None else np.diff(groups),
        label_lower_bound=None if bounds is None else bounds[:, 0],
        label_upper_bound=None if bounds is None else bounds[:, 1],
        feature_types=trace.schema.types,
        enable_categorical=True,
    )
    return DMatrix.from_block(next(plain.blocks()), trace.schema, plain.meta)
