"""Test an adapter's candidate draws against the numbers that the model stores."""

import math
from dataclasses import replace
from itertools import chain

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.errors import warn
from glassboost.replaying.checks import gradients_agree
from glassboost.replaying.draw_evidence import MAX_CHANCE, DrawEvidence, log_chance_of_splits
from glassboost.replaying.draws import Recipe
from glassboost.replaying.plan import ReplayPlan
from glassboost.replaying.session import Session
from glassboost.replaying.trees import trees_of

# Columns are tested until chance is ruled out this firmly, or for this many rounds.
_DECISIVE, _MOST_ROUNDS = math.log(MAX_CHANCE**3), 200


def with_draws(plan: ReplayPlan, data: DMatrix) -> ReplayPlan:
    """Return the plan with the first candidate that fits, or unchanged if none does.

    Rows fit if they give the first round's covers, whatever the labels. Columns fit if they hold
    the features of the splits.
    """
    given = frozenset({*plan.given.settings, *plan.given.library_params})
    evidence = DrawEvidence(plan.model, data, plan.params, plan.library_params, given)
    earlier = [plan.given.draws] if plan.given.draws else []
    for recipe in chain(earlier, plan.adapter.draw_candidates(evidence)):
        other = with_recipe(plan, recipe)
        if recipe.is_tested:
            return other
        if (not recipe.has_columns or _columns_fit(other, recipe, data)) and (
            not recipe.has_rows or recipe.has_checked_rows or _rows_fit(other, data)
        ):
            return other
    return plan


def with_recipe(plan: ReplayPlan, recipe: Recipe) -> ReplayPlan:
    given = plan.given.settings | plan.given.library_params
    new = {name: value for name, value in recipe.params.items() if given.get(name) != value}
    return replace(plan.with_inferred(new), draws=recipe)


def warn_of_unknown_draws(plan: ReplayPlan, is_sampled: bool) -> None:
    """Say if the parameters ask for samples that were not recovered."""
    lacks_rows = plan.lacks_rows and is_sampled and "subsample" not in plan.inferred
    lacking = [
        name for name, lacks in (("rows", lacks_rows), ("columns", plan.lacks_columns)) if lacks
    ]
    if lacking and plan.adapter.unknown_draws:
        warn(
            "draws-unknown",
            f"The {' and '.join(lacking)} that each tree sampled could not be drawn again, as "
            f"happens with {plan.adapter.unknown_draws}, so the replay uses all of them.",
        )


def _columns_fit(plan: ReplayPlan, recipe: Recipe, data: DMatrix) -> bool:
    stream, total = plan.adapter.draw_stream(recipe, plan.model, data), 0.0
    for iteration in range(min(plan.model.n_rounds, _MOST_ROUNDS)):
        trees = trees_of(plan.model, iteration)
        log_chance = log_chance_of_splits(trees, stream(trees))
        if log_chance is None:
            return False
        if (total := total + log_chance) < _DECISIVE:
            break
    return True


def _rows_fit(plan: ReplayPlan, data: DMatrix) -> bool:
    stats = Session(plan, data).replay_round(trees_of(plan.model, 0))
    if "cover" in plan.model.lacks:
        return gradients_agree(stats.checks)
    return stats.agrees("cover")
