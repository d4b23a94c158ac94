"""The losses that training minimises, by XGBoost's names."""

from glassboost.foundation.errors import GlassboostError, did_you_mean
from glassboost.foundation.params import Params
from glassboost.objectives import converted, revised
from glassboost.objectives.aft import AcceleratedFailureTime
from glassboost.objectives.base import Objective
from glassboost.objectives.binary import Hinge, Logistic, LogisticRegression, LogitRaw
from glassboost.objectives.block import ALIASES, params_of_block
from glassboost.objectives.cox import Cox
from glassboost.objectives.expectile import ExpectileError
from glassboost.objectives.log_linear import Gamma, Poisson, Tweedie
from glassboost.objectives.multiclass import Softmax, Softprob
from glassboost.objectives.normal import Normal
from glassboost.objectives.quantile import AbsoluteError, QuantileError
from glassboost.objectives.ranking import RankMAP, RankNDCG, RankPairwise
from glassboost.objectives.regression import (
    PseudoHuber,
    SquaredError,
    SquaredLog1pError,
    SquaredLogError,
)
from glassboost.objectives.task import Task

__all__ = ["OBJECTIVES", "Objective", "Task", "make_objective", "params_of_block"]

_KINDS: tuple[type[Objective], ...] = (
    SquaredError,
    SquaredLogError,
    SquaredLog1pError,
    PseudoHuber,
    AbsoluteError,
    QuantileError,
    ExpectileError,
    Normal,
    Logistic,
    LogisticRegression,
    LogitRaw,
    Hinge,
    Softprob,
    Softmax,
    Poisson,
    Gamma,
    Tweedie,
    Cox,
    AcceleratedFailureTime,
    RankPairwise,
    RankNDCG,
    RankMAP,
)
OBJECTIVES = {kind.name: kind for kind in _KINDS}
# Only the models of other libraries have these.
_CONVERTED = {kind.name: kind for kind in converted.KINDS}
_REVISED = {kind.name: kind for kind in revised.KINDS}


def make_objective(params: Params) -> Objective:
    """Return the objective that `params.objective` names."""
    name = ALIASES.get(params.objective, params.objective)
    if name in _CONVERTED:
        return _CONVERTED[name](params)
    if name not in OBJECTIVES:
        hint = did_you_mean(name, OBJECTIVES) or f" Choose from {', '.join(OBJECTIVES)}."
        raise GlassboostError(f"Unknown objective {name!r}.{hint}")
    return (OBJECTIVES if params.formulas == Params.formulas else _REVISED)[name](params)
