"""`replay`: a model and its data go in, and a trace comes out."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from glassboost.collective import ALONE
from glassboost.data.dmatrix import DMatrix
from glassboost.data.schema import check_features
from glassboost.events import Listener
from glassboost.params import RawParams
from glassboost.replaying import claims as claiming
from glassboost.replaying import verdict
from glassboost.replaying.checks import CHECK, Measures
from glassboost.replaying.claims import Claims, Config
from glassboost.replaying.fits import sampled_share
from glassboost.replaying.inference import Account, settle
from glassboost.replaying.session import Session, trees_of
from glassboost.replaying.source import load_model, prepared
from glassboost.runtime.threads import thread_count
from glassboost.trace.reader import Trace, open_trace
from glassboost.trace.recorder import Recorder
from glassboost.training.arguments import Evals, checked_evals, require_matrix
from glassboost.training.evaluation import Evaluator


def replay(
    model: Any,
    data: DMatrix,
    out: str | os.PathLike[str],
    params: RawParams | Config | None = None,
    level: str = "summary",
    evals: Iterable[tuple[DMatrix, str]] | None = None,
    *,
    config: Config | None = None,
    overwrite: bool = False,
) -> Trace:
    """Grow a model's trees again on the data that trained it, and record that in the folder `out`.

    Each stored cover, gain and leaf is checked. `Trace.provenance` tells what that established.

    model : a path, or a Booster or fitted estimator of glassboost or XGBoost
    params : the parameters that it was trained with, as far as they are known; or a `config`
    evals : (matrix, name) pairs to score after each round
    config : what `save_config` gave in any release, as a path, text or dict; `params` prevail
    """
    require_matrix(data, "data")
    recorder, sets = Recorder(out, level, overwrite=overwrite), checked_evals(evals)
    source = model.get_booster() if hasattr(model, "get_booster") else model
    claims = claiming.of_booster(source) if hasattr(source, "save_config") else Claims()
    if config is not None:
        claims |= claiming.of_config(config)
    if isinstance(params, str | os.PathLike) or (
        isinstance(params, Mapping) and "learner" in params
    ):
        claims |= claiming.of_config(params)
    elif params is not None:
        claims |= claiming.of_params(params)
    loaded = prepared(load_model(source, claims.settings, data.schema), data.schema)
    play(settle(loaded, data, claims), data, [recorder], sets)
    return open_trace(out)


def play(account: Account, data: DMatrix, listeners: Sequence[Listener], evals: Evals) -> None:
    """Deliver the events of the whole model."""
    model, params = account.model, account.params
    for matrix, _ in evals:
        check_features(model.schema, matrix.schema, names=False)
    session, evaluator = Session(model, data, params, account.cuts), Evaluator(ALONE)
    trainer, n_threads = session.trainer, thread_count(params.nthread)
    ledger = Ledger(account, listeners)
    with session.watched_by(listeners, evals):
        for iteration in range(model.n_rounds):
            ledger.add(session.follow(trees_of(model, iteration)))
            scores = {}
            for matrix, name in evals:
                margin = trainer.margins.margin(matrix, n_threads)
                scores[name] = evaluator.built_in(
                    params, trainer.objective, matrix, margin, n_threads
                )
            trainer.end_round(scores)
        ledger.close()


class Ledger:
    """Gathers a run's checks, and tells its recorders and the user what they come to."""

    _ROUNDS_KEPT_WHOLE = 3

    def __init__(
        self, account: Account, listeners: Sequence[Listener], is_watched: bool = False
    ) -> None:
        self._account, self._is_watched = account, is_watched
        self._recorders = [each for each in listeners if isinstance(each, Recorder)]
        self._checks, self._first_rounds = [np.empty(0, CHECK)], list[Measures]()
        self._annotate()

    def add(self, measures: Measures) -> None:
        self._checks.append(measures.checks)
        if len(self._first_rounds) < (1 if self._account.drops_trees else self._ROUNDS_KEPT_WHOLE):
            self._first_rounds.append(measures)

    def close(self) -> None:
        self._checks = [np.concatenate(self._checks)]
        self._annotate()
        params = self._account.params
        is_fair_sample = params.subsample < 1 and (
            params.sampling_method != "uniform"
            or sampled_share(Measures.join(self._first_rounds)) is not None
        )
        verdict.warn_of_disagreement(self._account, self._checks[0], is_fair_sample)

    def _annotate(self) -> None:
        origin = "xgboost" if self._is_watched else "replay"
        for recorder in self._recorders:
            verdict.annotate(recorder, self._account, self._checks[0], origin, self._is_watched)
