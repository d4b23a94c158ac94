"""A linear model's weights, round by round, as a trace holds them."""

import numpy as np

from glassboost.events import coefficients_dtype
from glassboost.foundation.errors import GlassboostError
from glassboost.model.weights import Weights
from glassboost.trace import tables
from glassboost.trace.reader import Trace


def weights_after(trace: Trace, n_rounds: int) -> Weights:
    """`n_rounds` runs from the trace's first round to just beyond its last."""
    n_features = trace.schema.n_columns
    if n_rounds == trace.iterations.start:
        rows = trace.table("first_coefficients")
    else:
        rows = trace.select("coefficients", iteration=n_rounds - 1)
    try:
        records = tables.records_of(rows, coefficients_dtype(n_features), trace.schema)
    except ValueError:
        records = np.empty(0)
    # Kernels have no bounds checks.
    if len(records) != trace.n_outputs:
        raise GlassboostError(
            f"The trace in {trace.path} does not hold the weights after {n_rounds} rounds."
        )
    return Weights.of_records(records, n_rounds)
