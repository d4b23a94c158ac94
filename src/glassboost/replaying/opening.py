"""Open a stored trace, optionally with the data that it was recorded on."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from glassboost.trace.reader import Trace

if TYPE_CHECKING:
    from glassboost.data.dmatrix import DMatrix


def open_trace(
    path: str | os.PathLike[str],
    data: "DMatrix | None" = None,
    evals: "Sequence[tuple[DMatrix, str]]" = (),
    obj: Callable[..., Any] | None = None,
) -> Trace:
    """Open the trace in the folder `path`, as it is now: the run may still be going on.

    data : the training matrix. With it, `get` recomputes the arrays that were not stored.
    evals, obj : as given to `train`; needed only to recompute what depends on them
    """
    trace = Trace(path)
    if data is None:
        trace.attach(None, evals, obj)
    else:
        trace.require_replay("Recomputing from the data")
        from glassboost.replaying.recompute import attach_data  # Only this needs Numba.

        attach_data(trace, data, evals, obj)
    return trace
