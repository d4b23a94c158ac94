"""`replay`: a model and its data go in, and a trace comes out."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from glassboost.data.dmatrix import DMatrix
from glassboost.data.schema import check_features
from glassboost.events import Listener
from glassboost.foundation.collective import ALONE
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.foundation.params import RawParams
from glassboost.foundation.threads import thread_count
from glassboost.model.ensemble import Model
from glassboost.replaying import verdict
from glassboost.replaying.checks import CHECK, Measures
from glassboost.replaying.claims import Claims, Config, gather
from glassboost.replaying.fits import is_fair_sample, outgrow_their_sample
from glassboost.replaying.inference import Account, settle
from glassboost.replaying.matrices import holds_bins, own_matrix
from glassboost.replaying.recompute import open_trace
from glassboost.replaying.session import Session, trees_of
from glassboost.replaying.source import load_model, prepared
from glassboost.trace.reader import Trace
from glassboost.trace.recorder import Recorder
from glassboost.training.arguments import Evals, checked_evals, require_matrix
from glassboost.training.evaluation import Evaluator, metric_names
from glassboost.training.trainer import Trainer

# By evaluation set, then by metric.
Scores = Mapping[str, Mapping[str, float]]


def replay(
    model: Any,
    data: Any,
    out: str | os.PathLike[str],
    params: RawParams | Config | None = None,
    level: str = "summary",
    evals: Iterable[tuple[Any, str]] | None = None,
    *,
    config: Config | None = None,
    overwrite: bool = False,
) -> Trace:
    """Grow a model's trees again on the data that trained it, and record that in the folder `out`.

    Each stored cover, gain and leaf is checked. `Trace.provenance` tells what that established.

    model : a path, or a Booster or fitted estimator of glassboost or XGBoost
    data : the training rows, as a `DMatrix` of either library
    params : the parameters that it was trained with, as far as they are known; or a `config`
    evals : (matrix, name) pairs to score after each round
    config : what `save_config` gave in any release, as a path, text or dict; `params` prevail
    """
    recorder, sets = Recorder(out, level, overwrite=overwrite), checked_evals(_own_sets(evals))
    mark_input([recorder], data)
    data = own_matrix(data)
    require_matrix(data, "data")
    source = model.get_booster() if hasattr(model, "get_booster") else model
    claims = gather(source if hasattr(source, "save_config") else None, params, config)
    return record(load_model(source, claims.settings, data.schema), data, claims, recorder, sets)


def _own_sets(evals: Any) -> Any:
    """What is not a list of pairs is left for the usual check to refuse."""
    if not isinstance(evals, list | tuple):
        return evals
    return [tuple(map(own_matrix, pair)) if isinstance(pair, tuple) else pair for pair in evals]


def mark_input(listeners: Sequence[Listener], matrix: Any) -> None:
    """Tell the recorders whether `matrix` gives its values or only their bins."""
    for each in listeners:
        if isinstance(each, Recorder):
            each.annotate(provenance={"input": "inferred" if holds_bins(matrix) else "recorded"})


def record(model: Model, data: DMatrix, claims: Claims, recorder: Recorder, evals: Evals) -> Trace:
    account = settle(prepared(model, data.schema), data, claims)
    for matrix, _ in evals:
        check_features(data.schema, matrix.schema)
    play(account, data, [recorder], evals)
    return open_trace(recorder.path)


def play(
    account: Account,
    data: DMatrix,
    listeners: Sequence[Listener],
    evals: Evals,
    origin: str = "replay",
    first_round: int = 0,
    scored: Sequence[Scores] = (),
) -> None:
    """Deliver the events of the whole model. `scored` has the trainer's own scores, by round."""
    model = account.model
    session = Session(model, data, account.params, account.cuts, first_round, follows_schedule=True)
    trainer, scorer = session.trainer, _Scorer(session.trainer, evals)
    ledger, given = Ledger(account, listeners, origin), iter(scored)
    with session.watched_by(listeners, evals, tuple(scored[0]) if scored else ()):
        for iteration in range(first_round, model.n_rounds):
            if changes := account.later.get(iteration):
                trainer.reconfigure(replace(trainer.params, **changes))
            drop = account.drops[iteration] if account.drops else None
            ledger.add(session.follow(trees_of(model, iteration), drop))
            trainer.end_round({**next(given, {}), **scorer.scores()})
        ledger.close()


class _Scorer:
    """A config may name a metric that this release lacks, or that these labels do not suit."""

    def __init__(self, trainer: Trainer, evals: Evals) -> None:
        self._trainer, self._evals, self._evaluator = trainer, evals, Evaluator(ALONE)
        self._names = list(metric_names(trainer.params, trainer.objective))

    def scores(self) -> Scores:
        return {name: self._of(matrix) for matrix, name in self._evals}

    def _of(self, matrix: DMatrix) -> dict[str, float]:
        trainer, scores = self._trainer, dict[str, float]()
        n_threads = thread_count(trainer.params.nthread)
        margin = trainer.margins.margin(matrix, n_threads)
        for name in [*self._names]:
            params = replace(trainer.params, eval_metric=(name,))
            try:
                scores |= self._evaluator.built_in(
                    params, trainer.objective, matrix, margin, n_threads
                )
            except GlassboostError as error:
                warn("unused-parameter", f"The replay leaves out the metric {name!r}: {error}")
                self._names.remove(name)
        return scores


class Ledger:
    """Gathers a run's checks, and tells its recorders and the user what they come to."""

    _ROUNDS_KEPT_WHOLE = 3

    def __init__(
        self,
        account: Account,
        listeners: Sequence[Listener],
        origin: str,
        has_true_cuts: bool = False,
    ) -> None:
        self._account, self._origin, self._has_true_cuts = account, origin, has_true_cuts
        self._recorders = [each for each in listeners if isinstance(each, Recorder)]
        self._checks, self._first_rounds = [np.empty(0, CHECK)], list[Measures]()
        self._annotate()

    def add(self, measures: Measures) -> None:
        self._checks.append(measures.checks)
        if len(self._first_rounds) < (1 if self._account.drops_trees else self._ROUNDS_KEPT_WHOLE):
            self._first_rounds.append(measures)

    def close(self) -> None:
        self._checks = [np.concatenate(self._checks)]
        account, first = self._account, Measures.join(self._first_rounds)
        is_sampled = is_fair_sample(first, account.params)
        if is_sampled and "eta" in account.inferred | account.claims.settings:
            is_sampled = not outgrow_their_sample(first, account.params)
        self._annotate(is_sampled)
        verdict.warn_of_disagreement(self._account, self._checks[0], is_sampled)

    def _annotate(self, is_sampled: bool = False) -> None:
        for recorder in self._recorders:
            recorder.annotate(self._origin)
            verdict.annotate(
                recorder, self._account, self._checks[0], is_sampled, self._has_true_cuts
            )
