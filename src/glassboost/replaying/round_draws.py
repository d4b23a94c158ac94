"""Gives the recovered samples of each round, to a replay or to a trace that grows a round again."""

import math
from collections.abc import Sequence
from dataclasses import replace

from glassboost.data.dmatrix import DMatrix
from glassboost.grow.builder import KnownDraws
from glassboost.model.ensemble import Model
from glassboost.model.tree import Tree
from glassboost.replaying.draw_evidence import MAX_CHANCE, holds_splits, log_chance_of_splits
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
        self.recipe = recipe

    @property
    def column_provenance(self) -> str:
        """The columns so far are verified if they hold every split, and not by chance."""
        if self.is_stopped or not (self.recipe and self._holds_splits):
            return "unknown"
        is_certain = self._log_chance < math.log(MAX_CHANCE) and not self.recipe.is_loose
        return "verified" if is_certain else "inferred"

    @property
    def is_stopped(self) -> bool:
        return self.recipe is not None and self.recipe.n_rounds is not None

    def stop(self, iteration: int) -> None:
        if self.recipe and not self.is_stopped:
            self.recipe = replace(self.recipe, n_rounds=iteration)

    def of_round(self, iteration: int, trees: Sequence[Tree]) -> KnownDraws:
        n_rounds = self.recipe.n_rounds if self.recipe else 0
        if self._stream is None or (n_rounds is not None and iteration >= n_rounds):
            return KnownDraws()
        for skipped in range(self._next_round, iteration):
            self._stream(trees_of(self._model, skipped))
        draws, self._next_round = self._stream(trees), iteration + 1
        # A split can only be forced on a column that is searched.
        if not holds_splits(trees, draws):
            self._holds_splits = False
            return KnownDraws(draws.rows)
        if self._log_chance >= math.log(MAX_CHANCE):
            self._log_chance += log_chance_of_splits(trees, draws) or 0.0
        return draws
