"""Unbiased LambdaMART (Hu et al., 2019): how much a row's place in its query sways its label.

A *position* is a row's place within its query in the data, which must be the order in which the
rows were shown. Each pair's derivatives are divided by the bias ti+ of its better row's position
and by the bias tj- of the other's. After each round, both are estimated again from the pairs'
costs. A model keeps them in its `objective` block.
"""

from typing import Any, NamedTuple

import numpy as np

from glassboost.foundation.arrays import Doubles, Longs
from glassboost.foundation.collective import Collective
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.fixed_point import to_fixed
from glassboost.foundation.kernel import inline, kernel
from glassboost.foundation.portable_math import exp, log, scalar_softplus

BIAS_KEYS = ("ti+", "tj-")
# A bias below this has no evidence behind it, and is not divided by. XGBoost's choice.
_LEAST = 1e-16


class Biases(NamedTuple):
    """values : (2, positions), ti+ and tj-
    costs : (rows, 2), gets each row's cost as the better and as the worse row of its pairs
    """

    values: Doubles
    costs: Doubles


NO_BIASES = Biases(np.empty((2, 0)), np.empty((0, 2)))


def stored_biases(block: dict[str, Any]) -> dict[str, list[float]]:
    """Return the entries of an `objective` block that hold biases, once they are checked."""
    try:
        values = np.array([block.get(key, []) for key in BIAS_KEYS], np.float32)
    except (TypeError, ValueError):
        values = np.empty(0, np.float32)
    if values.ndim != 2 or not ((values >= 0) & (values < np.inf)).all():
        raise GlassboostError(
            "The position biases ti+ and tj- must be equally long lists of finite numbers, none "
            "of them negative."
        )
    return dict(zip(BIAS_KEYS, values.tolist(), strict=True))


def with_biases_of(earlier: dict[str, Any], block: dict[str, Any]) -> dict[str, Any]:
    """Return `block` with the biases of an `earlier` block, if it is one that has biases."""
    return block | {key: earlier[key] for key in BIAS_KEYS if key in block and key in earlier}


def starting_biases(block: dict[str, Any], n_positions: int, n_rows: int) -> Biases:
    """A position that `block` does not list starts without a bias."""
    values = np.ones((2, n_positions))
    for own, stored in zip(values, stored_biases(block).values(), strict=True):
        own[: len(stored)] = stored[:n_positions]
    return Biases(values, np.zeros((n_rows, 2)))


def next_biases(
    biases: Biases, start: Longs, norm: float, collective: Collective
) -> dict[str, list[float]]:
    """Return the entries of the block. They are rounded as a file rounds them, for resuming.

    start : (queries + 1,), where each query starts
    """
    costs, scale = to_fixed(biases.costs, collective)
    sums = np.zeros(biases.values.shape, np.int64)
    _add_by_position(start, costs, sums)
    values = biases.values.copy()
    for own, totals in zip(values, collective.allreduce(sums) / scale, strict=True):
        if totals[0] >= _LEAST:
            own[:], is_seen = 0, totals > 0
            own[is_seen] = exp(log(totals[is_seen] / totals[0]) / (1 + norm))
    return dict(zip(BIAS_KEYS, values.astype(np.float32).tolist(), strict=True))


@kernel
def _add_by_position(start: Longs, costs: Longs, sums: Longs) -> None:
    for query in range(len(start) - 1):
        for position in range(min(start[query + 1] - start[query], sums.shape[1])):
            sums[0, position] += costs[start[query] + position, 0]
            sums[1, position] += costs[start[query] + position, 1]


@inline
def debias(biases: Biases, first_row: int, better: int, worse: int, lead: Any, worth: Any) -> Any:
    """Note the cost of a pair of rows, and return what its derivatives are to be divided by."""
    if max(better, worse) - first_row >= biases.values.shape[1]:
        return 1.0
    plus, minus = biases.values[0, better - first_row], biases.values[1, worse - first_row]
    cost = scalar_softplus(np.float64(lead)) * abs(worth)
    if minus >= _LEAST:
        biases.costs[better, 0] += cost / minus
    if plus >= _LEAST:
        biases.costs[worse, 1] += cost / plus
    return plus * minus if min(plus, minus) >= _LEAST else 1.0
