"""Watch real XGBoost train, with glassboost's observers."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from glassboost.data.dmatrix import DMatrix
from glassboost.events import Listener
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.model.ensemble import Model
from glassboost.replaying.draw_search import with_draws
from glassboost.replaying.inference import infer_plan
from glassboost.replaying.plan import ReplayPlan
from glassboost.replaying.run import Scores, annotate_input, replay_rounds
from glassboost.replaying.session import Session
from glassboost.replaying.sources.protocol import GivenParams
from glassboost.replaying.sources.xgboost.adapter import ADAPTER
from glassboost.replaying.sources.xgboost.matrices import training_cuts
from glassboost.replaying.sources.xgboost.parameters import from_config, has_fixed_trees_and_cuts
from glassboost.replaying.sources.xgboost.sampling.guesses import changes_draws
from glassboost.replaying.thresholds import splits_only_at
from glassboost.replaying.trees import replayable, trees_of
from glassboost.replaying.verification import Verification
from glassboost.training.callbacks import ObserverGroup
from glassboost.training.real_xgboost import import_xgboost, is_patched

__all__ = ["watch"]

_ORIGIN = "xgboost"


def watch(dtrain: Any, *observers: Listener) -> Any:
    """Return a callback for `xgboost.train` and XGBoost's estimators, which feeds `observers`.

    After each of XGBoost's rounds, its trees are replayed on its own cuts. With `exact`, `approx`
    or dart, which have no fixed cuts or tree weights, all events come when training ends. Under
    `patch_xgboost` it is glassboost that trains, and the observers watch it directly.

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
    return ObserverGroup(observers) if is_patched() else _callback_type()(dtrain, observers)


@cache
def _callback_type() -> type:
    """XGBoost accepts only subclasses of its own callback. It is imported only when needed."""
    return type("Watch", (_Watch, import_xgboost("watch").callback.TrainingCallback), {})


def _without_matrix() -> Any:
    return _callback_type()(None, ())


class _Watch:
    def __init__(self, dtrain: Any, observers: Sequence[Listener]) -> None:
        self._dtrain, self._observers = dtrain, observers
        self._run: _Run | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A fitted estimator must stay picklable, although XGBoost's matrices are not."""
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
        self._run = None  # If XGBoost broke off an earlier run, dropping it ends its observers.
        self._run = _Run(self._dtrain, self._observers, model.num_boosted_rounds())
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: Mapping[str, Any]) -> bool:
        if self._run:
            self._run.note_params(model)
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


class _Live(NamedTuple):
    plan: ReplayPlan
    session: Session
    verification: Verification


class _Run:
    """One training. Its rounds are replayed as they come if possible, or else at the end."""

    def __init__(self, dtrain: Any, observers: Sequence[Listener], first_round: int) -> None:
        self._dtrain, self._observers, self._first_round = dtrain, observers, first_round
        self._data = ADAPTER.read_data(dtrain)
        annotate_input(observers, ADAPTER.holds_bins(dtrain))
        self._round_params = GivenParams()
        self._scores: list[Scores] = []
        self._live: _Live | None = None
        self._is_deferred = self._is_abandoned = False
        self._watching = ExitStack()

    def note_params(self, booster: Any) -> None:
        """Call this before a round: by its end, a schedule may have set the next round's."""
        self._round_params = GivenParams(from_config(booster.save_config()).settings)

    def note_scores(self, log: Mapping[str, Any]) -> None:
        self._scores.append(
            {name: {m: float(v[-1]) for m, v in scores.items()} for name, scores in log.items()}
        )

    def catch_up(self, booster: Any) -> None:
        n_rounds = booster.num_boosted_rounds()
        if self._is_deferred or self._is_abandoned or n_rounds <= self._first_round:
            return
        with self._watching:  # An error ends the observers' run.
            self._live = self._live or self._begin(booster)
            self._is_deferred = self._live is None
            if self._live:
                self._replay_until(n_rounds, booster, self._live)
            self._watching = self._watching.pop_all()

    def finish(self, booster: Any) -> None:
        self.catch_up(booster)
        with self._watching:
            if self._live and not self._is_abandoned:
                self._live.session.trainer.model.attributes |= booster.attributes()
                self._live.verification.finish(self._live.session.draws)
        if self._is_deferred:
            given, data = from_config(booster.save_config()), self._data
            plan = infer_plan(ADAPTER, self._model_of(booster), given, data)
            replay_rounds(plan, data, self._observers, [], _ORIGIN, self._first_round, self._scores)

    def _begin(self, booster: Any) -> _Live | None:
        given = from_config(booster.save_config()) | self._round_params
        if not has_fixed_trees_and_cuts(given):
            return None
        model = self._model_of(booster)
        cuts = training_cuts(self._dtrain, self._data, model.schema, given.settings["max_bin"])
        if not splits_only_at(cuts, trees_of(model, self._first_round)):
            return None
        plan = with_draws(ReplayPlan(ADAPTER, model, cuts, given), self._data)
        if plan.draws and plan.draws.rule["dart_words"]:  # These are known only for its rounds.
            return None
        session = Session(plan, self._data, self._first_round)
        verification = Verification(plan, self._observers, _ORIGIN, has_true_cuts=True)
        scored = tuple(self._scores[0]) if self._scores else ()
        self._watching.enter_context(session.watched_by(self._observers, [], scored))
        return _Live(plan, session, verification)

    def _replay_until(self, n_rounds: int, booster: Any, live: _Live) -> None:
        plan, trainer = live.plan, live.session.trainer
        for iteration in range(trainer.model.n_rounds, n_rounds):
            trees = self._model_of(booster[iteration : iteration + 1]).trees
            if not splits_only_at(plan.cuts, trees):
                self._abandon(iteration)
                return
            params = replace(plan, given=plan.given | self._round_params).params
            if plan.draws and changes_draws(plan.params, params):
                live.session.stop_draws()
            trainer.reconfigure(params)
            live.verification.add_round(live.session.replay_round(trees))
            place = iteration - self._first_round
            trainer.end_round(self._scores[place] if place < len(self._scores) else {})

    def _abandon(self, iteration: int) -> None:
        """End the observers' run. Nothing is raised, because the training itself is sound."""
        message = (
            "XGBoost is training on another matrix than the one given to `watch`: in round "
            f"{iteration} it split at a threshold that is not one of that matrix's cuts. Watching "
            "ends here. Give the finished model to `gb.replay`."
        )
        warn("data-mismatch", message)
        self._is_abandoned = True
        self._watching.__exit__(GlassboostError, GlassboostError(message), None)

    def _model_of(self, booster: Any) -> Model:
        schema = self._data.schema
        return replayable(ADAPTER.read_model(booster, GivenParams(), schema), schema)
