"""XGBoost's training callbacks, and the order in which a run calls them."""

import math
import os
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from glassboost.events import Listener
from glassboost.foundation.errors import GlassboostError, WrongTypeError, did_you_mean, warn
from glassboost.metrics import is_maximized
from glassboost.model import files
from glassboost.training.arguments import require_count
from glassboost.training.booster import Booster
from glassboost.training.real_xgboost import XGBoostCallback, is_xgboost_callback

# By evaluation set, then by metric: a score for each round, or in `cv` a (mean, deviation).
EvalsLog: TypeAlias = dict[str, dict[str, list[Any]]]

_HOOKS = ("before_training", "after_training", "before_iteration", "after_iteration")
# XGBoost maximises every metric whose name begins with one of these.
_SUGGESTIVE_PREFIXES = ("auc", "map", "ndcg", "pre")


class TrainingCallback:
    """Override any of the four hooks. `epoch` counts this run's rounds from 0."""

    EvalsLog: TypeAlias = EvalsLog

    def before_training(self, model: Any) -> Any:
        """Return the model to train."""
        return model

    def after_training(self, model: Any) -> Any:
        """Return the model that training gives back."""
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Return True to stop."""
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Return True to stop."""
        return False


class LearningRateScheduler(TrainingCallback):
    """After round `epoch`, set the rate to `learning_rates(epoch)` or `learning_rates[epoch]`.

    As in XGBoost, the first round therefore uses the parameter `eta`.
    """

    def __init__(self, learning_rates: Callable[[int], float] | Sequence[float]) -> None:
        if not callable(learning_rates) and not hasattr(learning_rates, "__getitem__"):
            raise WrongTypeError(
                f"`learning_rates` must be a function or a sequence, not {learning_rates!r}."
            )
        self.learning_rates = learning_rates

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        rates = self.learning_rates
        if not callable(rates) and epoch >= len(rates):
            raise GlassboostError(f"There are {len(rates)} learning rates, but more rounds.")
        model.set_param("learning_rate", rates(epoch) if callable(rates) else rates[epoch])
        return False


class EarlyStopping(TrainingCallback):
    """Stop once a score has not improved by more than `min_delta` for `rounds` rounds.

    metric_name, data_name : the score to watch; by default the last metric of the last set
    maximize : by default, True only for those built-in metrics where more is better
    save_best : return the model cut at its best round, rather than the whole one. If dart has
        reweighted trees since then, the model of that round is returned in any case.
    """

    def __init__(
        self,
        rounds: int,
        metric_name: str | None = None,
        data_name: str | None = None,
        maximize: bool | None = None,
        save_best: bool | None = False,
        min_delta: float = 0.0,
    ) -> None:
        if not min_delta >= 0:
            raise GlassboostError(f"`min_delta` must be 0 or more, not {min_delta!r}.")
        self.rounds = require_count(rounds, "rounds")
        self.metric_name = metric_name
        self.data = data_name
        self.maximize = maximize
        self.save_best = save_best
        self.min_delta = min_delta
        self._begin(0)

    def _begin(self, starting_round: int) -> None:
        self.starting_round = starting_round
        self.current_rounds = 0
        self.stopping_history: EvalsLog = {}
        self.best_scores: EvalsLog = {}

    def before_training(self, model: Any) -> Any:
        if self.save_best and not isinstance(model, Booster):
            raise GlassboostError("`save_best` does not apply to `cv`, which returns no model.")
        if self.save_best and model.given_params.get("booster") == "gblinear":
            raise GlassboostError(
                "`save_best` is not applicable to gblinear, which keeps only its latest weights."
            )
        self._begin(model.num_boosted_rounds())
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if not evals_log:
            raise GlassboostError(
                "Early stopping needs at least 1 validation dataset, and a metric: pass `evals`, "
                "or `eval_set` to an estimator."
            )
        dataset = _chosen(self.data, evals_log, "dataset")
        metric = _chosen(self.metric_name, evals_log[dataset], "metric")
        entry = evals_log[dataset][metric][-1]
        self.stopping_history.setdefault(dataset, {}).setdefault(metric, []).append(entry)
        records = self.best_scores.setdefault(dataset, {}).setdefault(metric, [])
        if not records:
            self._sign = 1 if self._maximizes(metric) else -1
        if not records or self._improves(_mean(entry), _mean(records[-1])):
            records.append(entry)
            model.set_attr(best_score=_mean(entry), best_iteration=self.starting_round + epoch)
            self.current_rounds = 0
        else:
            self.current_rounds += 1
        return self.current_rounds >= self.rounds

    def after_training(self, model: Any) -> Any:
        if not self.save_best or not self.best_scores:
            return model
        best = model[: model.best_iteration + 1]
        best.set_attr(best_iteration=model.best_iteration, best_score=model.best_score)
        return best

    def _maximizes(self, metric: str) -> bool:
        known = is_maximized(metric) if self.maximize is None else self.maximize
        if known is None and metric.startswith(_SUGGESTIVE_PREFIXES):
            warn(
                "early-stopping-misdirected",
                f"Early stopping minimises {metric!r}, as it does every custom metric. XGBoost "
                "would maximise it because of how its name begins. Pass `maximize=` to be sure.",
            )
        return bool(known)

    def _improves(self, score: float, best: float) -> bool:
        if math.isnan(best):
            return not math.isnan(score)
        return self._sign * score - self.min_delta > self._sign * best


def _chosen(name: str | None, known: dict[str, Any], kind: str) -> str:
    if name and name not in known:
        hint = did_you_mean(name, known) or f" There are: {', '.join(known)}."
        raise GlassboostError(f"No {kind} named {name!r} for early stopping.{hint}")
    return name or next(reversed(known))


def _mean(entry: float | tuple[float, float]) -> float:
    return entry[0] if isinstance(entry, tuple) else entry


def _print(line: str) -> None:
    print(line, end="", flush=True)


class EvaluationMonitor(TrainingCallback):
    """Pass a line of scores to `logger` every `period` rounds and after the last round.

    rank : the worker that reports
    show_stdv : in `cv`, add the deviation over the folds
    """

    def __init__(
        self,
        rank: int = 0,
        period: int = 1,
        show_stdv: bool = False,
        logger: Callable[[str], object] = _print,
    ) -> None:
        self.printer_rank = rank
        self.period = require_count(period, "period", least=1)
        self.show_stdv = show_stdv
        self._logger = logger
        self._unreported = ""

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if evals_log and _rank(model) == self.printer_rank:
            cells = [
                f"{dataset}-{metric}:{self._format(log[-1])}"
                for dataset, logs in evals_log.items()
                for metric, log in logs.items()
            ]
            self._unreported = "\t".join([f"[{epoch}]", *cells]) + "\n"
            if epoch % self.period == 0:
                self._report()
        return False

    def after_training(self, model: Any) -> Any:
        self._report()
        return model

    def _format(self, entry: Any) -> str:
        has_deviation = self.show_stdv and isinstance(entry, tuple)
        return f"{_mean(entry):.5f}" + (f"+{entry[1]:.5f}" if has_deviation else "")

    def _report(self) -> None:
        line, self._unreported = self._unreported, ""
        if line:
            self._logger(line)


class TrainingCheckPoint(TrainingCallback):
    """Every `interval` rounds, save `directory/name_ROUND.ubj`, or `.pkl` with `as_pickle`.

    A pickle holds the parameters too.
    """

    default_format = "ubj"

    def __init__(
        self,
        directory: str | os.PathLike[str],
        name: str = "model",
        as_pickle: bool = False,
        interval: int = 100,
    ) -> None:
        self._directory = Path(directory).expanduser()
        self._name = name
        self._as_pickle = as_pickle
        self._interval = require_count(interval, "interval", least=1)

    def before_training(self, model: Any) -> Any:
        if not isinstance(model, Booster):
            raise GlassboostError("Checkpoints do not apply to `cv`, which has no single model.")
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            message = f"Cannot make the folder {str(self._directory)!r}: {error.strerror}."
            raise GlassboostError(message) from error
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if epoch and epoch % self._interval == 0 and _rank(model) == 0:
            stem = f"{self._name}_{model.num_boosted_rounds() - 1}"
            if self._as_pickle:
                files.write(pickle.dumps(model), self._directory / f"{stem}.pkl", "the checkpoint")
            else:
                model.save_model(self._directory / f"{stem}.{self.default_format}")
        return False


def _rank(model: Any) -> int:
    return model.collective.rank if isinstance(model, Booster) else 0


class ObserverGroup:
    """Several observers as one entry of `callbacks=`."""

    def __init__(self, observers: Iterable[Listener]) -> None:
        self.observers = list(observers)

    def __deepcopy__(self, _: dict[int, Any]) -> "ObserverGroup":
        """scikit-learn copies an estimator's callbacks, and the user could not read a copy."""
        return self


def listed_callbacks(callbacks: Iterable[Any] | None) -> list[Any]:
    if not isinstance(callbacks, Iterable | None):
        raise WrongTypeError(f"`callbacks` must be a list, not {callbacks!r}.")
    groups = [c.observers if isinstance(c, ObserverGroup) else [c] for c in callbacks or ()]
    return [callback for group in groups for callback in group]


class CallbackList:
    """A run's `callbacks=`, sorted into listeners and hooks, with the log that the hooks read.

    Anything with the four hooks counts as a callback, so XGBoost's own classes do. The first
    callback that asks to stop ends the round's calls.
    """

    def __init__(self, callbacks: Iterable[Any] | None) -> None:
        self.listeners: list[Listener] = []
        self.hooks: list[Any] = []
        self.history: EvalsLog = {}
        for callback in {id(each): each for each in listed_callbacks(callbacks)}.values():
            has_hooks = all(hasattr(callback, hook) for hook in _HOOKS)
            if isinstance(callback, type) or not (has_hooks or isinstance(callback, Listener)):
                raise WrongTypeError(
                    f"A callback must be an instance of `TrainingCallback` or an observer, such "
                    f"as `Observer(handler)`, not {callback!r}."
                )
            if isinstance(callback, Listener):
                self.listeners.append(callback)
            if has_hooks:
                is_real = is_xgboost_callback(callback)
                self.hooks.append(XGBoostCallback(callback) if is_real else callback)

    def add_built_ins(
        self,
        verbose_eval: bool | int | None,
        early_stopping_rounds: int | None,
        maximize: bool | None,
        show_stdv: bool = False,
    ) -> None:
        if verbose_eval:
            is_number = isinstance(verbose_eval, Real | np.bool_)
            period = require_count(int(verbose_eval) if is_number else verbose_eval, "verbose_eval")
            self.hooks.append(EvaluationMonitor(period=period, show_stdv=show_stdv))
        if early_stopping_rounds:
            rounds = require_count(early_stopping_rounds, "early_stopping_rounds")
            self.hooks.append(EarlyStopping(rounds, maximize=maximize))

    def log(self, scores: Mapping[tuple[str, str], Any]) -> None:
        for (dataset, metric), score in scores.items():
            self.history.setdefault(dataset, {}).setdefault(metric, []).append(score)

    def call_with_model(self, hook: str, model: Any) -> Any:
        """Call `before_training` or `after_training`, each on what the last one returned."""
        expected = Booster if isinstance(model, Booster) else type(model)
        for callback in self.hooks:
            model = getattr(callback, hook)(model)
            if not isinstance(model, expected):
                given = callback.callback if isinstance(callback, XGBoostCallback) else callback
                raise GlassboostError(f"{type(given).__name__}.{hook} must return the model.")
        return model

    def asks_to_stop(self, hook: str, model: Any, epoch: int) -> bool:
        """Call `before_iteration` or `after_iteration`."""
        return any(getattr(callback, hook)(model, epoch, self.history) for callback in self.hooks)
