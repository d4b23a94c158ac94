"""Draw dart's drops again from the seed, as a model file holds only the trees' final weights.

XGBoost draws them from one Mersenne Twister. Between rounds it also uses that stream for other
things, and how many numbers those take depends on the release. So each possible offset is tried.
"""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np

from glassboost.foundation.arrays import Array, Doubles, Floats
from glassboost.foundation.params import Params
from glassboost.model.ensemble import Model
from glassboost.replaying.drops import Drop, DropHistory

# How many numbers the stream may skip for each tree, for each round, and at the start.
_POSSIBLE_SKIPS = (range(5), range(2), range(3))


def asks_for_drops(library_params: Mapping[str, Any]) -> bool:
    return bool(library_params.get("rate_drop") or library_params.get("one_drop"))


def drops_trees(model: Model, library_params: Mapping[str, Any]) -> bool:
    """Whether the model is dart. A dump has no tree weights, so then the parameters decide."""
    if "weight" in model.lacks:
        return asks_for_drops(library_params) and library_params.get("booster") == "dart"
    return any(tree.weight != 1 for tree in model.trees)


def drop_histories(
    model: Model, params: Params, library_params: Mapping[str, Any]
) -> Iterator[DropHistory]:
    """Yield each distinct history that ends in the model's weights, or any if it has none."""
    stored, seen = np.array([tree.weight for tree in model.trees]), set()
    # Depending on the release, `eta` is divided by the trees per round, per output, or by 1.
    divisors = dict.fromkeys((model.iteration_indptr[1], model.num_parallel_tree, 1))
    for divisor, per_tree, per_round, at_start in product(divisors, *_POSSIBLE_SKIPS):
        stream, weights, drops = _Stream(params.seed), np.empty(0, np.float32), []
        stream.words(at_start)
        for n_trees in np.diff(model.iteration_indptr).tolist():
            drops.append(Drop(_draw(stream, weights, library_params), weights))
            weights = _normalized(drops[-1], n_trees, params.eta / divisor, library_params)
            stream.words(per_tree * n_trees + per_round)
        key = divisor, *(drop.dropped for drop in drops)
        if key not in seen and ("weight" in model.lacks or np.allclose(weights, stored, 1e-4, 0)):
            seen.add(key)
            yield DropHistory(drops, weights)


class _Stream:
    """C++'s `mt19937` generator, with the distributions of GNU's standard library."""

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
