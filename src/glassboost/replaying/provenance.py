"""Decide how well each kind of event (keyword) and each parameter of a replay is known.

The levels are those of `Trace.provenance`: "recorded", "verified", "inferred" and "unknown".
"""

from typing import NamedTuple

import numpy as np

from glassboost.foundation.arrays import Records
from glassboost.foundation.params import LEARNER_PARAMETERS, Params
from glassboost.replaying.plan import ReplayPlan
from glassboost.replaying.trees import max_depth_of
from glassboost.training.configuration import settings_of_model

_FROM_MARGINS = ("prediction", "loss", "output", "metric")
_FROM_GRADIENTS = ("gradient", "hessian", "gradient_pair")
_FROM_SUMS = ("node", "tree")
_FROM_CUTS = ("cuts", "quantile_sketch", "bin_counts")
_FROM_SEARCH = ("histogram", "split_candidates", "best_candidates")
# For each parameter, a stored quantity that depends on it. If that agrees, it is verified.
_VERIFIED_BY = {
    "eta": "leaf",
    **dict.fromkeys(("subsample", "formulas"), "cover"),
    **dict.fromkeys(("objective", "reg_lambda", "reg_alpha", "max_delta_step"), "gain"),
}


class Fit(NamedTuple):
    """How well the data reproduces the node statistics that a model stores.

    confirmed_rounds : the rounds whose trees were fitted to the replay's gradients
    is_complete : all rounds are confirmed, and there is no sign that some rows differ
    is_sampled : the sums differ as they would if each tree had a random sample of the rows
    columns : how well the samples of columns are known, if the plan draws any
    has_disagreement : some stored number differs from the replayed one
    """

    confirmed_rounds: tuple[range, ...]
    is_complete: bool
    is_sampled: bool
    columns: str = "unknown"
    has_disagreement: bool = False


def of_keywords(plan: ReplayPlan, fit: Fit, has_true_cuts: bool) -> dict[str, str]:
    model, params = plan.model, plan.params
    cuts = "recorded" if has_true_cuts else "verified" if plan.has_rebuilt_cuts else "inferred"
    sums = "verified" if fit.is_complete else "unknown"
    is_sampled = fit.is_sampled and bool(plan.drops or not plan.drops_trees)
    # A margin here sums the trees so far at their final weights. Dart had other weights then.
    if plan.drops_trees or (not fit.is_complete and "base_score" in model.lacks):
        margins = "unknown" if "weight" in model.lacks else "inferred"
    else:
        margins = "verified" if fit.is_complete else "inferred"
    if fit.confirmed_rounds and fit.confirmed_rounds[0].start == 0:
        intercept = "inferred" if "base_score" in plan.inferred else "verified"
    elif "base_score" in model.lacks and not params.base_score:
        intercept = "unknown"
    else:
        intercept = "inferred"
    if plan.draws_columns:
        columns = fit.columns
    else:
        columns = "unknown" if plan.lacks_columns or not plan.given.settings else "inferred"
    known = {
        "intercept": intercept,
        **dict.fromkeys(_FROM_MARGINS, margins),
        **dict.fromkeys(
            _FROM_GRADIENTS, "inferred" if is_sampled and not fit.is_complete else sums
        ),
        **dict.fromkeys(_FROM_SUMS, sums),
        **dict.fromkeys(_FROM_CUTS, cuts),
        **dict.fromkeys(
            _FROM_SEARCH, "inferred" if fit.is_complete and cuts == "inferred" else sums
        ),
        "position": "verified" if fit.is_complete else "inferred",
        "sample": sums,
        "columns": columns,
    }
    if "search" in model.lacks:  # Only the leaves were fitted to these sums.
        known |= dict.fromkeys((*_FROM_SEARCH, "sample", "columns"), "unknown")
        known |= dict.fromkeys(_FROM_SUMS, "inferred" if fit.is_complete else "unknown")
        if "objective" in model.lacks:  # It has a loss that glassboost lacks.
            known |= dict.fromkeys(("loss", "metric"), "unknown")
        elif not (fit.is_complete or fit.has_disagreement):  # Its leaves could not be checked.
            known |= dict.fromkeys(_FROM_GRADIENTS, "inferred")
    return known


def of_parameters(plan: ReplayPlan, fit: Fit, checks: Records) -> dict[str, str]:
    """Return how well each parameter is known.

    Most parameters only forbid some splits, so no stored statistic can verify them.
    """
    model, settings = plan.model, plan.settings
    # If the user gave any parameters, assume that the others had their default values.
    known = {
        name: "inferred" if plan.given.settings or name in plan.inferred else "unknown"
        for name in Params.__annotations__
    }
    known |= dict.fromkeys(LEARNER_PARAMETERS, "unknown")  # The replay's record has the library's.
    if "objective" not in model.lacks:
        known |= dict.fromkeys(settings_of_model(model).keys() - model.lacks, "recorded")
    if "min_child_weight" in plan.inferred:  # All that is known is that it was below the default.
        known["min_child_weight"] = "unknown"
    if "max_depth" in plan.inferred:  # A depth that few trees reach was probably not their limit.
        some = model.trees[:: max(1, len(model.trees) // 20)]
        if np.mean([max_depth_of([tree]) == plan.inferred["max_depth"] for tree in some]) < 0.5:
            known["max_depth"] = "unknown"
    if "base_score" not in settings:
        known["base_score"] = "unknown"
    hessians_fit = fit.confirmed_rounds or (fit.is_sampled and "objective" not in model.lacks)
    known["formulas"] = "inferred" if hessians_fit or "formulas" in settings else "unknown"
    if fit.is_complete:
        for name, quantity in _VERIFIED_BY.items():
            distances = checks["leaf" if quantity in model.lacks else quantity]
            if (distances <= 1).any() and not (distances > 1).any():
                known[name] = "verified"
    if "seed" in settings and (fit.columns == "verified" or (plan.draws_rows and fit.is_complete)):
        known["seed"] = "verified"
    return known
