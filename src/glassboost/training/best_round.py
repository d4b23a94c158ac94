"""Returning dart's model to the round that early stopping chose, whichever callback chose it."""

from glassboost.model.tree import Tree
from glassboost.training.booster import Booster


class BestRound:
    """Later rounds reweight the best round's trees, so cutting them off is not enough."""

    def __init__(self) -> None:
        self._iteration: str | None = None
        self._trees: list[Tree] = []

    def follow(self, booster: Booster) -> None:
        """Call this after each round's callbacks."""
        model = booster.model
        best = model.attributes.get("best_iteration")
        if best != self._iteration and best == str(model.n_rounds - 1):
            self._iteration, self._trees = best, model.trees  # This list keeps its weights.

    def restored(self, booster: Booster) -> Booster:
        """Return `booster`, or its best round's model if those trees have been reweighted."""
        model = booster.model
        if not self._trees or self._iteration != model.attributes.get("best_iteration"):
            return booster
        n_rounds = min(booster.best_iteration + 1, model.n_rounds)
        then = self._trees[: model.iteration_indptr[n_rounds]]
        weights = {index: tree.weight for index, tree in enumerate(then)}
        if all(model.trees[index].weight == weight for index, weight in weights.items()):
            return booster
        best = booster[:n_rounds]
        best.model.reweight(weights)
        best.model.attributes = dict(model.attributes)
        return best
