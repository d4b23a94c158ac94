"""Gives the recovered samples of each round, to a replay or to a trace that grows a round again."""

import math
from collections.abc import Sequence

from glassboost.data.dmatrix import DMatrix
from glassboost.grow.builder import KnownDraws
from glassboost.model.ensemble import Model
from glassboost.model.tree import Tree
from glassboost.replaying.draw_evidence import MAX_CHANCE, log_chance_of_splits
from glassboost.replaying.draws import Recipe
from glassboost.replaying.sources.protocol import Adapter
from glassboost.replaying.trees import trees_of


class RoundDraws:
    """Rounds are asked for in ascending order. Those that are skipped must be in `model`."""

    def __init__(
        self, adapter: Adapter, recipe: Recipe | None, model: Model, data: DMatrix
    ) -> None:
        self._stream = adapter.draw_stream(recipe, model, data) if recipe else None
        self._model, self._next_round = model, 0
        self._log_chance, self._holds_splits = 0.0, True

    @property
    def column_provenance(self) -> str:
        """The columns so far are verified if they hold every split, and not by chance."""
        if not self._holds_splits:
            return "unknown"
        return "verified" if self._log_chance < math.log(MAX_CHANCE) else "inferred"

    def of_round(self, iteration: int, trees: Sequence[Tree]) -> KnownDraws:
        if self._stream is None:
            return KnownDraws()
        for skipped in range(self._next_round, iteration):
            self._stream(trees_of(self._model, skipped))
        draws, self._next_round = self._stream(trees), iteration + 1
        log_chance = log_chance_of_splits(trees, draws)
        if log_chance is None:  # A split can only be forced on a column that is searched.
            self._holds_splits = False
            return KnownDraws(draws.rows)
        self._log_chance += log_chance
        return draws
