"""Dart fits each round's trees with some of the earlier trees dropped."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Floats
from glassboost.foundation.params import LEARNER_PARAMETERS, Params
from glassboost.model.ensemble import Model
from glassboost.objectives import Objective
from glassboost.training.dart import next_drops, weight_factors
from glassboost.training.margins import add_trees, starting_margin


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


class DropHistory(NamedTuple):
    """One `Drop` for each round, and the weights that the trees have after the last."""

    drops: list[Drop]
    final_weights: Floats


def own_histories(
    model: Model, params: Params, library_params: Mapping[str, Any]
) -> Iterator[DropHistory]:
    """Yield the history that glassboost's own dart draws, if it ends in the model's weights."""
    given = {name: library_params[name] for name in LEARNER_PARAMETERS if name in library_params}
    params, so_far, drops = replace(params, **given), model.select_rounds(range(0)), []
    for iteration in range(model.n_rounds):
        ids, dropped = model.tree_range(iteration, iteration + 1), next_drops(so_far, params)
        drops.append(drop := Drop(tuple(dropped.tolist()), so_far.tree_weights))
        factor, weight = weight_factors(len(dropped), len(ids), params)
        so_far.reweight({at: float(drop.weights[at] * factor) for at in drop.dropped})
        trees = [model.trees[at].with_weight(float(weight)) for at in ids]
        so_far.add_round(trees, model.tree_outputs[ids.start : ids.stop])
    if "weight" not in model.lacks and np.array_equal(so_far.tree_weights, model.tree_weights):
        yield DropHistory(drops, so_far.tree_weights)
