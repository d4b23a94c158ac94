"""Dart fits each round's trees with some of the earlier trees dropped."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Floats
from glassboost.model.ensemble import Model
from glassboost.objectives import Objective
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
