"""What the weights of a linear model (`gblinear`) predict."""

import numpy as np

from glassboost.data.blocks import Block, DenseBlock, rows_in_chunk
from glassboost.foundation.arrays import Floats, Ints, Longs
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.intrinsics import unsigned
from glassboost.foundation.kernel import inline, kernel
from glassboost.foundation.threads import run_row_blocks
from glassboost.model.ensemble import Model
from glassboost.model.weights import Weights


def add_margin(weights: Weights, block: Block, margin: Floats, n_threads: int) -> None:
    """Add to `margin` (rows, outputs) the bias, and then each feature's term in turn.

    That order is XGBoost's, so the float32 sums are too. A missing value counts as 0.
    """
    _check_width(weights, block)
    by_output, biases = np.ascontiguousarray(weights.of_features.T), weights.biases

    def add(start: int, stop: int) -> None:
        if isinstance(block, DenseBlock):
            _add_dense(block.values[start:stop], by_output, biases, margin[start:stop])
        else:
            rows = block.indptr[start : stop + 1], block.indices, block.values
            _add_sparse(*rows, by_output, biases, margin[start:stop])

    row_length = block.values.size // max(block.n_rows, 1) + 1
    run_row_blocks(add, block.n_rows, n_threads, rows_in_chunk(row_length * len(biases)))


def contributions(model: Model, block: Block, *_options: object) -> Floats:
    """Return (rows, outputs, features + 1): each value times its weight, and then the bias.

    This takes the arguments of `shap.contributions`. The options there do not apply.
    """
    weights = model.linear
    assert weights is not None
    _check_width(weights, block)
    values = np.zeros((block.n_rows, len(weights.values)), np.float32)
    if isinstance(block, DenseBlock):
        values[:, : block.n_columns] = block.values
    else:
        values[block.entry_rows(), block.indices] = block.values
    values[np.isnan(values)], values[:, -1] = 0, 1
    with np.errstate(over="ignore"):
        return values[:, None, :] * weights.values.T


def interactions(model: Model, block: Block, *_options: object) -> Floats:
    """Return (rows, outputs, features + 1, features + 1), which is 0 off the diagonal."""
    own = contributions(model, block)
    matrices, diagonal = np.zeros((*own.shape, own.shape[-1]), np.float32), np.arange(own.shape[-1])
    matrices[:, :, diagonal, diagonal] = own
    return matrices


def _check_width(weights: Weights, block: Block) -> None:
    if block.n_columns > len(weights.of_features):
        raise GlassboostError(
            f"The data has {block.n_columns} columns, but the model has weights for "
            f"{len(weights.of_features)}."
        )


@inline
def or_zero(value: np.float32) -> np.float32:
    return value if value == value else np.float32(0)


@kernel
def _add_dense(values: Floats, weights: Floats, biases: Floats, margin: Floats) -> None:
    """weights : (outputs, features)"""
    last = len(values) - 1
    # Four rows at a time, as each addition must wait for the one before it in its row.
    for i in range(0, len(values), 4):
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        row_i, row_j, row_k, row_m = values[i], values[j], values[k], values[m]
        for output in range(len(biases)):
            own, bias = weights[output], biases[output]
            sum_i, sum_j = margin[i, output] + bias, margin[j, output] + bias
            sum_k, sum_m = margin[k, output] + bias, margin[m, output] + bias
            for column in range(len(row_i)):
                sum_i += or_zero(row_i[column]) * own[column]
                sum_j += or_zero(row_j[column]) * own[column]
                sum_k += or_zero(row_k[column]) * own[column]
                sum_m += or_zero(row_m[column]) * own[column]
            margin[i, output], margin[j, output] = sum_i, sum_j
            margin[k, output], margin[m, output] = sum_k, sum_m


@kernel
def _add_sparse(
    indptr: Longs, indices: Ints, values: Floats, weights: Floats, biases: Floats, margin: Floats
) -> None:
    for row in range(len(margin)):
        for output in range(len(biases)):
            own, total = weights[output], margin[row, output] + biases[output]
            for entry in range(unsigned(indptr[row]), unsigned(indptr[row + 1])):
                total += or_zero(values[entry]) * own[unsigned(indices[entry])]
            margin[row, output] = total
