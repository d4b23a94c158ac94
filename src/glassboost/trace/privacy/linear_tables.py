"""The private form of a linear model's weights: a digest of each output's, and a count."""

import numpy as np
import pyarrow as pa

from glassboost.trace import tables
from glassboost.trace.privacy import digests


def coefficient_digests(coefficients: pa.Table, key: bytes) -> pa.Table:
    """The weights are the model, and a rare feature's weight would describe a few rows."""
    weights = tables.values_of(coefficients["weights"], [-1])
    biases = tables.values_of(coefficients["bias"])
    return (
        coefficients.select(["iteration", "output"])
        .append_column("digest", pa.array(digests.of_rows(biases, weights, key=key)))
        .append_column("n_nonzero", pa.array(np.count_nonzero(weights, axis=1), pa.int32()))
    )
