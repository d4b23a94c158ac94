"""`train`: rounds of boosting, evaluation and callbacks."""

from collections.abc import Iterable
from typing import Any

from glassboost.data.dmatrix import DMatrix
from glassboost.foundation.collective import ALONE, Collective
from glassboost.foundation.params import RawParams
from glassboost.training.arguments import (
    Evals,
    checked_evals,
    require_count,
    require_function,
    require_matrix,
)
from glassboost.training.autologging import warn_if_autologging_misses_this_run
from glassboost.training.best_round import BestRound
from glassboost.training.booster import Booster
from glassboost.training.callbacks import CallbackList, EvalsLog
from glassboost.training.evaluation import CustomMetric
from glassboost.training.linear import warn_if_past_best
from glassboost.training.trainer import CustomObjective


def train(
    params: RawParams,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    evals: Iterable[tuple[DMatrix, str]] | None = None,
    obj: CustomObjective | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: EvalsLog | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: Any = None,
    callbacks: Iterable[Any] | None = None,
    custom_metric: CustomMetric | None = None,
) -> Booster:
    """Train a booster, as `xgboost.train` does.

    evals : (matrix, name) pairs to score after each round
    obj : `obj(margin, dtrain) -> (gradient, hessian)`, in place of the built-in objective
    early_stopping_rounds : stop when the last metric of the last set has not improved for so
        long, in the direction of `maximize`. The model keeps its later rounds, and names the best
        in `best_iteration`.
    evals_result : a dict that receives every score, by set and by metric
    verbose_eval : print the scores every round, or every so many rounds
    xgb_model : a booster, a path or a model's bytes to go on from; it is left as it is
    callbacks : `TrainingCallback`s and observers
    custom_metric : `custom_metric(predictions, matrix) -> (name, value)`; with `obj` it is given
        margins
    """
    require_matrix(dtrain, "dtrain")
    require_function(obj, "obj")
    require_function(custom_metric, "custom_metric")
    n_rounds, sets = require_count(num_boost_round, "num_boost_round"), checked_evals(evals)
    warn_if_autologging_misses_this_run()
    watchers = CallbackList(callbacks)
    watchers.add_built_ins(verbose_eval, early_stopping_rounds, maximize)
    booster = Booster(params, [dtrain, *(data for data, _ in sets)], xgb_model)
    booster = run_rounds(booster, dtrain, n_rounds, sets, watchers, obj, custom_metric)
    if evals_result is not None:
        evals_result.update(watchers.history)
    return booster


def run_rounds(
    booster: Booster,
    dtrain: DMatrix,
    n_rounds: int,
    evals: Evals,
    callbacks: CallbackList,
    objective: CustomObjective | None = None,
    metric: CustomMetric | None = None,
    collective: Collective = ALONE,
) -> Booster:
    """Grow `booster` in place, on this worker's share of the rows, and return the final model."""
    best = {name: booster.attr(name) for name in ("best_iteration", "best_score")}
    if n_rounds:  # An earlier run's best round would hide the new trees from the estimators.
        booster.set_attr(best_iteration=None, best_score=None)
    booster.collective = collective
    if n_rounds and booster.given_params.get("process_type") == "update":
        booster.session(dtrain, evals, objective, metric, ()).begin_update(n_rounds)
        if int(best["best_iteration"] or n_rounds) < n_rounds:  # An update adds no trees.
            booster.set_attr(**best)
    booster = callbacks.call_with_model("before_training", booster)
    booster.collective = collective  # A callback may have returned another booster.
    best_round = BestRound()
    with booster.session(dtrain, evals, objective, metric, callbacks.listeners) as session:
        for epoch in range(n_rounds):
            if callbacks.asks_to_stop("before_iteration", booster, epoch):
                break
            callbacks.log(session.add_round())
            stops = callbacks.asks_to_stop("after_iteration", booster, epoch)
            best_round.follow(booster)
            if stops:
                break
        session.end_update()
        booster = best_round.restored(callbacks.call_with_model("after_training", booster))
    if n_rounds:
        session.warn_if_diverged()
        warn_if_past_best(booster.model)
    booster.collective = ALONE
    return booster.reset()
