"""One booster's rounds within a call of `train` or `cv`."""

from collections.abc import Sequence
from contextlib import ExitStack
from types import TracebackType
from typing import Self

from glassboost.data.dmatrix import DMatrix
from glassboost.events import Listener
from glassboost.foundation.errors import GlassboostError
from glassboost.training.arguments import Evals
from glassboost.training.environment import environment_listeners
from glassboost.training.evaluation import CustomMetric, Scores, by_dataset
from glassboost.training.learner import Learner
from glassboost.training.overflow import warn_if_diverged
from glassboost.training.trainer import CustomObjective
from glassboost.training.updating import warn_if_rounds_are_left


class TrainingSession:
    """A context in which `listeners`, and those that the environment asks for, watch the rounds."""

    def __init__(
        self,
        learner: Learner,
        dtrain: DMatrix,
        evals: Evals,
        objective: CustomObjective | None,
        metric: CustomMetric | None,
        listeners: Sequence[Listener],
    ) -> None:
        self._learner, self._dtrain, self._evals = learner, dtrain, evals
        self._objective, self._metric, self._listeners = objective, metric, listeners
        self._watching = ExitStack()

    def __enter__(self) -> Self:
        self._learner.end_manual_run()
        self._watch()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._watching.__exit__(kind, error, traceback)

    def add_round(self) -> Scores:
        """Train one round, and return its scores."""
        learner, is_custom = self._learner, self._objective is not None
        if learner.trainer(self._dtrain, is_custom) is not self._trainer:
            if self._listeners:
                raise GlassboostError("A callback reset or replaced a model that is being watched.")
            # An environment variable must not break a working script, so the rest is a new run.
            self._watching.close()
            self._watch()
        self._trainer.add_round(self._objective)
        scores = learner.evaluate(self._evals, self._metric, on_margin=is_custom)
        if self._trainer.is_watched:
            self._trainer.end_round(by_dataset(scores))
        return scores

    def begin_update(self, n_rounds: int) -> None:
        """Set the model's trees aside, so that callbacks count the updated rounds from 0."""
        learner = self._learner
        learner.trainer(self._dtrain, self._objective is not None)
        if learner.to_update is not None:
            warn_if_rounds_are_left(learner.to_update.n_rounds - learner.model.n_rounds, n_rounds)

    def end_update(self) -> None:
        self._learner.end_update()

    def warn_if_diverged(self) -> None:
        warn_if_diverged(self._learner.predictor(), self._dtrain, self._learner.collective)

    def _watch(self) -> None:
        self._trainer = self._learner.trainer(self._dtrain, self._objective is not None)
        self._learner.check_evals(self._evals)
        listeners = [*self._listeners, *environment_listeners(self._learner.collective)]
        self._watching.enter_context(self._trainer.watched_by(listeners, self._evals))
