"""Dart's drops, drawn again from the seed. A file holds only the weights that they ended in.

XGBoost draws them from one Mersenne Twister, which each release also spends on other things between
rounds. So each plausible expense is tried, and counts only if the model bears it out.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Array, Doubles, Floats
from glassboost.foundation.params import Params
from glassboost.model.ensemble import Model
from glassboost.objectives import Objective
from glassboost.training.margins import add_trees, starting_margin

_MOST_SPENT_A_TREE = 4


@dataclass(frozen=True, eq=False)
class Drop:
    """The trees that one round left out, and the weights that all earlier trees then had."""

    dropped: tuple[int, ...]
    weights: Floats

    def margin(self, model: Model, objective: Objective, data: DMatrix, n_threads: int) -> Floats:
        """Return the margin (rows, outputs) that the round's gradients were taken at."""
        kept = sorted({*range(len(self.weights))} - {*self.dropped})
        trees = [replace(model.trees[at], weight=float(self.weights[at])) for at in kept]
        outputs = [model.tree_outputs[at] for at in kept]
        thinned = replace(model, trees=trees, tree_outputs=outputs, iteration_indptr=[0, len(kept)])
        margin = starting_margin(model, objective, data.meta)
        add_trees(thinned, data, margin, range(len(kept)), n_threads)
        return margin


def histories(
    model: Model, params: Params, settings: Mapping[str, Any]
) -> Iterator[tuple[list[Drop], Floats]]:
    """Yield each plausible history of drops, with the weights that it ends in."""
    stored, seen = np.array([tree.weight for tree in model.trees]), set()
    # Releases share `eta` out among all of a round's trees, those of one output, or not at all.
    sharers = dict.fromkeys((model.iteration_indptr[1], model.num_parallel_tree, 1))
    expenses = range(_MOST_SPENT_A_TREE + 1), (0, 1), (0, 1, 2)
    for n_sharers, a_tree, a_round, at_first in product(sharers, *expenses):
        stream, weights, drops = _Stream(params.seed), np.empty(0, np.float32), []
        stream.words(at_first)
        for n_trees in np.diff(model.iteration_indptr).tolist():
            drops.append(Drop(_draw(stream, weights, settings), weights))
            weights = _normalized(drops[-1], n_trees, params.eta / n_sharers, settings)
            stream.words(a_tree * n_trees + a_round)
        history = n_sharers, *(drop.dropped for drop in drops)
        if history not in seen and (
            "weight" in model.lacks or np.allclose(weights, stored, 1e-4, 0)
        ):
            seen.add(history)
            yield drops, weights


class _Stream:
    """C++'s `mt19937`, and GNU's distributions over it."""

    def __init__(self, seed: int) -> None:
        self._twister = np.random.RandomState(seed % 2**32)

    def words(self, count: int) -> Array:
        return self._twister.randint(0, 2**32, count, np.uint32)

    def uniform(self, count: int) -> Doubles:
        words = self.words(2 * count).astype(np.float64)
        return (words[::2] + words[1::2] * 2**32) / 2**64


def _draw(stream: _Stream, weights: Floats, settings: Mapping[str, Any]) -> tuple[int, ...]:
    skip, n_trees = settings.get("skip_drop", 0), len(weights)
    if (skip > 0 and stream.uniform(1)[0] < skip) or not n_trees:
        return ()
    is_weighted = settings.get("sample_type") == "weighted"
    shares = weights / weights.sum() if is_weighted else np.full(n_trees, 1 / n_trees)
    dropped = np.flatnonzero(
        stream.uniform(n_trees) < settings.get("rate_drop", 0) * n_trees * shares
    )
    if len(dropped) or not settings.get("one_drop"):
        return tuple(dropped.tolist())
    if not is_weighted:
        return (int(stream.words(1)[0]) * n_trees >> 32,)
    return (int(np.cumsum(shares)[:-1].searchsorted(stream.uniform(1)[0])) if n_trees > 1 else 0,)


def _normalized(drop: Drop, n_new: int, rate: float, settings: Mapping[str, Any]) -> Floats:
    """Return all weights after a round: the new trees take a share from those that were dropped."""
    weights, count = drop.weights.copy(), len(drop.dropped)
    if not count:
        kept = new = 1.0
    elif settings.get("normalize_type") == "forest":
        kept = new = 1 / (1 + rate)
    else:
        kept, new = count / (count + rate), 1 / (count + rate)
    weights[list(drop.dropped)] *= np.float32(kept)
    return np.append(weights, np.full(n_new, new, np.float32))
