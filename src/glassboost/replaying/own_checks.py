"""What an adapter needs to check a round itself, if its library stores other numbers than ours."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.arrays import Bools, Floats, Ints
from glassboost.grow.builder import BuiltRound
from glassboost.model.predict import leaf_indices
from glassboost.replaying.checks import NodeStats
from glassboost.training.state import ModelState


class ReplayedRound(NamedTuple):
    """The round that was last added to the model of `state`.

    margin : (rows, outputs), from before the round
    fitted : (trees, rows), or None for all rows
    compare : the engine's own comparison of a round with its trees
    """

    built: BuiltRound
    state: ModelState
    data: DMatrix
    margin: Floats
    fitted: Bools | None
    compare: Callable[[BuiltRound], NodeStats]

    @property
    def iteration(self) -> int:
        return self.state.model.n_rounds - 1

    @property
    def margin_error(self) -> float:
        """About how far rounding to float32 has moved `margin` from a library's float64 one."""
        largest = max(self.margin.max(), -self.margin.min())
        return float(largest) * 2.0**-23 * (self.iteration + 1) ** 0.5

    def leaves(self) -> Ints:
        """Return each row's leaf in the round's first tree."""
        model = self.state.model
        trees = model.tree_range(self.iteration, self.iteration + 1)[:1]
        blocks = self.data.blocks(model.schema)
        return np.concatenate(
            [leaf_indices(model, block, trees, self.state.n_threads)[:, 0] for block in blocks]
        )


RoundCheck = Callable[[ReplayedRound], NodeStats]
