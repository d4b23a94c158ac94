"""What an adapter may look at to choose its candidate draws, without replaying a round."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Floats, Ints
from glassboost.foundation.params import Params
from glassboost.foundation.threads import thread_count
from glassboost.grow.builder import KnownDraws
from glassboost.model.ensemble import Model
from glassboost.model.predict import leaf_indices
from glassboost.model.tree import Tree
from glassboost.objectives import Task, make_objective
from glassboost.replaying.trees import joined
from glassboost.training.margins import add_trees, starting_margin

# Samples of columns are borne out if wrong ones would hold the model's splits this rarely.
MAX_CHANCE = 1e-3


class DrawEvidence:
    """A model with its data. The arrays are computed on request.

    params, library_params : as given or inferred so far
    given : the names of those that were given
    """

    def __init__(
        self,
        model: Model,
        data: DMatrix,
        params: Params,
        library_params: Mapping[str, Any],
        given: frozenset[str],
    ) -> None:
        self.model, self.data, self.params = model, data, params
        self.library_params, self.given = library_params, given
        self._n_threads = thread_count(params.nthread)
        self._objective, self._task = make_objective(params), Task(data.meta, self._n_threads)
        self._margin: Floats | None = None
        self._n_rounds = 0

    def pairs(self, iteration: int) -> Floats:
        """Return a round's gradients and hessians, (outputs, rows, 2). Dart's drops are ignored.

        Asking for rounds in ascending order is fastest.
        """
        model, objective = self.model, self._objective
        if self._margin is None or iteration < self._n_rounds:
            objective.validate(self._task)
            self._margin, self._n_rounds = starting_margin(model, objective, self.data.meta), 0
        if trees := model.tree_range(self._n_rounds, iteration):
            add_trees(model, self.data, self._margin, trees, self._n_threads)
        self._n_rounds = iteration
        pairs = np.empty((model.n_outputs, self.data.meta.n_rows, 2), np.float32)
        objective.gradient(self._margin, self._task, iteration, pairs)
        return pairs

    def leaves(self, index: int) -> Ints:
        """Return each row's leaf in the model's tree `index`."""
        blocks, trees = self.data.blocks(self.model.schema), range(index, index + 1)
        return np.concatenate(
            [leaf_indices(self.model, block, trees, self._n_threads)[:, 0] for block in blocks]
        )


def holds_splits(trees: Sequence[Tree], draws: KnownDraws) -> bool:
    """Whether each split's feature is among the columns that its node drew."""
    if draws.tree_columns is None:
        return True
    features, is_split = joined(trees, "feature"), joined(trees, "left") >= 0
    if draws.node_columns is None:
        owners = np.repeat(np.arange(len(trees)), [tree.n_nodes for tree in trees])
        return bool(draws.tree_columns[owners, features][is_split].all())
    of_nodes = np.concatenate(draws.node_columns)
    return bool(of_nodes[np.arange(len(features)), features][is_split].all())


def log_chance_of_splits(trees: Sequence[Tree], draws: KnownDraws) -> float | None:
    """Return the log of the chance that random samples of these sizes hold the trees' features.

    Return None if a tree splits on a feature that its sample lacks.
    """
    if draws.tree_columns is None:
        return 0.0
    if not holds_splits(trees, draws):
        return None
    log_chance = 0.0
    for at, (tree, of_tree) in enumerate(zip(trees, draws.tree_columns, strict=True)):
        splits = np.flatnonzero(tree.left >= 0)
        used, n_drawn = set(tree.feature[splits].tolist()), int(of_tree.sum())
        log_chance += sum(math.log((n_drawn - k) / (len(of_tree) - k)) for k in range(len(used)))
        if draws.node_columns is not None and len(splits):
            of_nodes = draws.node_columns[at][splits]
            # Nodes of one level may share a sample, so each sample counts once.
            distinct = {columns.tobytes(): int(columns.sum()) for columns in of_nodes}
            log_chance += sum(math.log(count / n_drawn) for count in distinct.values())
    return log_chance
