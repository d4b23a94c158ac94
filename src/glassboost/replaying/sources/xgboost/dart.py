"""Draw dart's drops again from the seed, as a model file holds only the trees' final weights.

XGBoost draws them from one Mersenne Twister. Between rounds it also uses that stream for other
things, and how many numbers those take depends on the release. So each possible offset is tried.
"""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np

from glassboost.foundation.arrays import Floats
from glassboost.foundation.params import Params
from glassboost.model.ensemble import Model
from glassboost.replaying.drops import Drop, DropHistory
from glassboost.replaying.sources.xgboost.twister import Twister

# How many numbers the stream may skip for each tree, for each round, and at the start.
_POSSIBLE_SKIPS = (range(5), range(2), range(3))


def asks_for_drops(library_params: Mapping[str, Any]) -> bool:
    return bool(library_params.get("rate_drop") or library_params.get("one_drop"))


def drops_trees(model: Model, library_params: Mapping[str, Any]) -> bool:
    """Whether the model is dart. A dump has no tree weights, so then the parameters decide."""
    if "weight" in model.lacks:
        return asks_for_drops(library_params) and library_params.get("booster") == "dart"
    return model.has_weighted_trees


def drop_histories(
    model: Model, params: Params, library_params: Mapping[str, Any]
) -> Iterator[DropHistory]:
    """Yield each distinct history that ends in the model's weights, or any if it has none."""
    seen = set()
    for rate, per_tree, per_round, at_start in product(
        possible_rates(model, params), *_POSSIBLE_SKIPS
    ):
        stream, weights, drops = Twister(params.seed), np.empty(0, np.float32), []
        stream.skip(at_start)
        for n_trees in np.diff(model.iteration_indptr).tolist():
            drops.append(Drop(draw(stream, weights, library_params), weights))
            weights = normalized(drops[-1], n_trees, rate, library_params)
            stream.skip(per_tree * n_trees + per_round)
        key, history = (rate, *(drop.dropped for drop in drops)), DropHistory(drops, weights)
        if key not in seen and ends_in_weights(history, model):
            seen.add(key)
            yield history


def possible_rates(model: Model, params: Params) -> list[float]:
    """Depending on the release, `eta` is divided by the trees per round, per output, or by 1."""
    divisors = dict.fromkeys((model.iteration_indptr[1], model.num_parallel_tree, 1))
    return [params.eta / divisor for divisor in divisors]


def ends_in_weights(history: DropHistory, model: Model) -> bool:
    stored = model.tree_weights
    return "weight" in model.lacks or np.allclose(history.final_weights, stored, 1e-4, 0)


def draw(stream: Twister, weights: Floats, settings: Mapping[str, Any]) -> tuple[int, ...]:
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
        return (stream.word() * n_trees >> 32,)
    return (int(np.cumsum(shares)[:-1].searchsorted(stream.uniform(1)[0])) if n_trees > 1 else 0,)


def normalized(drop: Drop, n_new: int, rate: float, settings: Mapping[str, Any]) -> Floats:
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
