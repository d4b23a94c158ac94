"""Watch real XGBoost train, with glassboost's observers."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np

from glassboost.data.cuts import Cuts
from glassboost.data.dmatrix import DMatrix
from glassboost.events import Listener
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.model import files
from glassboost.model.ensemble import Model
from glassboost.replaying import claims as claiming
from glassboost.replaying.inference import Account, params_of, settle
from glassboost.replaying.matrices import own_matrix
from glassboost.replaying.run import Ledger, mark_input, play
from glassboost.replaying.session import Session, trees_of
from glassboost.replaying.source import prepared
from glassboost.replaying.thresholds import are_cuts, used_thresholds

__all__ = ["watch"]


def watch(dtrain: Any, *observers: Listener) -> Any:
    """Return a callback for `xgboost.train` and XGBoost's estimators, which feeds `observers`.

    After each of XGBoost's rounds, its trees are replayed on its own cuts. With `exact`, `approx`
    or dart, which have no fixed cuts or tree weights, all events come when training ends.

    dtrain : the training rows, as a `DMatrix` of either library
    observers : `Observer`, `Recorder`, `debug_logging_callback` and the like
    """
    for observer in observers:
        if not isinstance(observer, Listener):
            raise GlassboostError(
                f"`watch` takes observers, such as gb.Observer or gb.Recorder, not {observer!r}."
            )
    if not hasattr(dtrain, "get_quantile_cut"):
        raise GlassboostError(
            "`watch` needs the training rows as a DMatrix of glassboost or of XGBoost 2.0 or "
            f"later, not {type(dtrain).__name__}. For an estimator, pass `xgboost.DMatrix(X, y)`."
        )
    return _callback_type()(dtrain, observers)


@cache
def _callback_type() -> type:
    """XGBoost accepts only its own base class, and need not be installed until now."""
    try:
        from xgboost.callback import TrainingCallback
    except ImportError:
        raise GlassboostError("`watch` needs XGBoost: pip install xgboost") from None
    return type("Watch", (_Watch, TrainingCallback), {})


def _without_matrix() -> Any:
    return _callback_type()(None, ())


class _Watch:
    def __init__(self, dtrain: Any, observers: Sequence[Listener]) -> None:
        self._dtrain, self._observers = dtrain, observers
        self._run: _Run | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """XGBoost's matrices cannot be pickled, which must not stop a fitted estimator's being."""
        if isinstance(self._dtrain, DMatrix):
            return watch, (self._dtrain, *self._observers)
        return _without_matrix, ()

    def __deepcopy__(self, _: dict[int, Any]) -> Any:
        """scikit-learn copies an estimator's callbacks, and XGBoost's matrices cannot be copied."""
        return watch(self._dtrain, *self._observers)

    def before_training(self, model: Any) -> Any:
        if self._dtrain is None:
            raise GlassboostError(
                "This `watch` was pickled, and XGBoost's DMatrix could not go with it. Make a new "
                "one, from a glassboost.DMatrix if it must travel."
            )
        if not hasattr(model, "save_config"):
            raise GlassboostError(
                "`watch` follows one training, and `xgboost.cv` runs several. Watch "
                "`xgboost.train` on one fold's rows instead."
            )
        self._run = None  # One that XGBoost broke off ends as it is let go.
        self._run = _Run(self._dtrain, self._observers, model.num_boosted_rounds())
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: Mapping[str, Any]) -> bool:
        if self._run:
            self._run.note_settings(model)
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: Mapping[str, Any]) -> bool:
        if self._run:
            self._run.note_scores(evals_log)
            self._run.catch_up(model)
        return False

    def after_training(self, model: Any) -> Any:
        run, self._run = self._run, None
        if run:
            run.finish(model)
        return model


class _Run:
    """One training. It has a session only while its rounds can be followed as they come."""

    def __init__(self, dtrain: Any, observers: Sequence[Listener], first_round: int) -> None:
        self._source, self._observers, self._first_round = dtrain, observers, first_round
        self._data = own_matrix(dtrain)
        mark_input(observers, dtrain)
        self._scores: list[dict[str, dict[str, float]]] = []
        self._live: tuple[Session, Ledger, Account] | None = None
        self._settings: dict[str, Any] = {}
        self._is_deferred = self._is_lost = False
        self._watching = ExitStack()

    def note_settings(self, booster: Any) -> None:
        """By the end of a round, a schedule may have set the next one's."""
        self._settings = claiming.of_config(booster.save_config()).settings

    def note_scores(self, log: Mapping[str, Any]) -> None:
        self._scores.append(
            {name: {m: float(v[-1]) for m, v in scores.items()} for name, scores in log.items()}
        )

    def catch_up(self, booster: Any) -> None:
        n_rounds = booster.num_boosted_rounds()
        if self._is_deferred or self._is_lost or n_rounds <= self._first_round:
            return
        with self._watching:  # An error ends the observers' run.
            self._live = self._live or self._begin(booster)
            self._is_deferred = self._live is None
            while (
                self._live and not self._is_lost and self._live[0].trainer.model.n_rounds < n_rounds
            ):
                self._follow(booster, *self._live)
            self._watching = self._watching.pop_all()

    def finish(self, booster: Any) -> None:
        self.catch_up(booster)
        with self._watching:
            if self._live and not self._is_lost:
                self._live[0].trainer.model.attributes |= booster.attributes()
                self._live[1].close()
        if self._is_deferred:
            claims = claiming.of_config(booster.save_config())
            account = settle(self._model_of(booster), self._data, claims)
            play(
                account, self._data, self._observers, [], "xgboost", self._first_round, self._scores
            )

    def _begin(self, booster: Any) -> tuple[Session, Ledger, Account] | None:
        claims = claiming.of_config(booster.save_config())
        claims.settings |= self._settings
        is_dart = any(claims.foreign.get(name) for name in ("rate_drop", "one_drop"))
        if is_dart or claims.foreign.get("tree_method") != "hist":
            return None
        model = self._model_of(booster)
        cuts = self._xgboost_cuts(model, claims.settings["max_bin"])
        if not _lie_on(cuts, model, self._first_round):
            return None
        account = Account(model, cuts, claims)
        session = Session(model, self._data, account.params, cuts, self._first_round)
        ledger = Ledger(account, self._observers, "xgboost", has_true_cuts=True)
        scored = self._scores[0] if self._scores else ()
        self._watching.enter_context(session.watched_by(self._observers, [], tuple(scored)))
        return session, ledger, account

    def _follow(self, booster: Any, session: Session, ledger: Ledger, account: Account) -> None:
        trainer = session.trainer
        iteration = trainer.model.n_rounds
        latest = self._model_of(booster[iteration : iteration + 1])
        if not _lie_on(account.cuts, latest, 0):
            self._abandon(iteration)
            return
        trainer.reconfigure(params_of(account.model, account.claims.settings | self._settings))
        ledger.add(session.follow(latest.trees))
        place = iteration - self._first_round
        trainer.end_round(self._scores[place] if place < len(self._scores) else {})

    def _abandon(self, iteration: int) -> None:
        """The training itself is sound, so it goes on."""
        message = (
            f"In round {iteration} XGBoost split off the cuts of the matrix given to `watch`, so "
            "it is training on another. Watching ends here; `gb.replay` takes the finished model."
        )
        warn("data-mismatch", message)
        self._is_lost, error = True, GlassboostError(message)
        self._watching.__exit__(GlassboostError, error, None)

    def _model_of(self, booster: Any) -> Model:
        return prepared(files.loads(booster.save_raw("ubj")), self._data.schema)

    def _xgboost_cuts(self, model: Model, max_bin: int) -> Cuts:
        import xgboost

        found = None
        if not isinstance(self._source, DMatrix):
            try:
                found = self._source.get_quantile_cut()
            except xgboost.core.XGBoostError:  # An estimator trains on a matrix of its own.
                found = None
        if found is None:
            found = xgboost.QuantileDMatrix(
                self._data.get_data(),
                weight=self._data.meta.row_weight(),
                feature_types=model.schema.types,
                enable_categorical=True,
                max_bin=max_bin,
            ).get_quantile_cut()
        own = self._data.cuts(None, 1, model.schema) if model.schema.is_categorical.any() else None
        cuts = Cuts.from_xgboost(found[0], found[1], model.schema.is_categorical)
        return cuts.with_code_counts(np.diff(own.offsets)) if own else cuts


def _lie_on(cuts: Cuts, model: Model, iteration: int) -> bool:
    return bool(are_cuts(*used_thresholds(trees_of(model, iteration), cuts), cuts).all())
