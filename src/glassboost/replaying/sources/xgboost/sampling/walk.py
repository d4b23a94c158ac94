"""Follow a rule through a model's trees."""

from collections.abc import Iterator, Sequence

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.grow.builder import KnownDraws
from glassboost.model.ensemble import Model
from glassboost.model.tree import Tree
from glassboost.replaying.draws import DrawStream, Recipe
from glassboost.replaying.sources.xgboost.sampling.own_sampler import OwnSampler
from glassboost.replaying.sources.xgboost.sampling.rule import OWN, Rule, TreeDraw
from glassboost.replaying.sources.xgboost.sampling.sampler import XGBoostSampler
from glassboost.replaying.trees import trees_of

Sampler = OwnSampler | XGBoostSampler

_NO_WEIGHTS = np.empty(0, np.float32)


def sampler_for(rule: Rule, model: Model, data: DMatrix) -> Sampler:
    shape, weights = (data.meta.n_rows, model.schema.n_columns), data.meta.feature_weights
    if weights is None or len(weights) != shape[1]:
        weights = _NO_WEIGHTS
    else:
        weights = np.maximum(weights, np.float32(1e-6))
    if rule.method == OWN:
        return OwnSampler(rule, shape, weights)
    return XGBoostSampler(rule, shape, weights, model.num_parallel_tree)


def walk(rule: Rule, model: Model, data: DMatrix) -> Iterator[tuple[int, int, TreeDraw]]:
    """Yield each tree's round, its index in the model, and its samples."""
    sampler = sampler_for(rule, model, data)
    for iteration in range(model.n_rounds):
        sampler.begin_round()
        draws = sampler.draws(trees_of(model, iteration))
        for index, draw in enumerate(draws, model.iteration_indptr[iteration]):
            yield iteration, index, draw


def draw_stream(recipe: Recipe, model: Model, data: DMatrix) -> DrawStream:
    rule = Rule.from_json(recipe.rule, len(model.trees))
    if (recipe.has_rows and rule.subsample == 1) or (
        recipe.has_columns and not rule.samples_columns
    ):
        raise ValueError(f"{rule} does not sample what the recipe says.")
    sampler = sampler_for(rule, model, data)

    def next_round(trees: Sequence[Tree]) -> KnownDraws:
        sampler.begin_round()
        draws, known = list(sampler.draws(trees)), KnownDraws()
        if recipe.has_rows:
            rows = [draw.tickets.draw() < rule.threshold for draw in draws if draw.tickets]
            known = known._replace(rows=np.array(rows))
        if recipe.has_columns:
            of_nodes = [draw.node_columns for draw in draws if draw.node_columns is not None]
            of_trees = np.array([draw.columns for draw in draws])
            known = known._replace(tree_columns=of_trees, node_columns=of_nodes or None)
        return known

    return next_round
