"""What lies behind a `Booster`: its model, the parameters as given, and its trainer."""

import dataclasses
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from weakref import WeakSet

import numpy as np

from glassboost.config import get_config
from glassboost.data.dmatrix import DMatrix
from glassboost.data.meta import Meta
from glassboost.data.schema import Schema, check_features
from glassboost.foundation.collective import ALONE, Collective
from glassboost.foundation.errors import GlassboostError, warn
from glassboost.foundation.params import UPDATERS, Params, Settings, resolve
from glassboost.metrics import make_metric
from glassboost.model import files
from glassboost.model.ensemble import Model
from glassboost.model.weights import Weights
from glassboost.objectives import make_objective, params_of_block
from glassboost.objectives.position_bias import stored_biases, with_biases_of
from glassboost.training import data_facts
from glassboost.training.arguments import Evals
from glassboost.training.configuration import (
    has_default_max_delta_step,
    settings_of_model,
    warn_of_unused,
)
from glassboost.training.dart import drops_trees, next_drops
from glassboost.training.environment import ManualRun, environment_listeners
from glassboost.training.evaluation import (
    CustomMetric,
    Evaluator,
    Scores,
    custom_scores,
    metric_names,
)
from glassboost.training.linear_params import settings_for_model, warn_of_other_booster
from glassboost.training.prediction import Predictor, check_linear_rounds, chosen_rounds
from glassboost.training.state import ModelState
from glassboost.training.trainer import Trainer
from glassboost.training.updating import check_can_update

_PICKLE_VERSION = 1
_GROWERS = [names[:1] for names in UPDATERS.values()]
_OF_ONE_MODEL = ("base_score", "boost_from_average", "num_target", "num_feature")


class Learner:
    """Keeps a model and its parameters in step.

    Parameters may arrive one by one, so they are only checked against each other on use. Until
    it is trained or loaded, the learner is `blank` and its model is a placeholder without trees.

    to_update : while process_type="update" is under way, the model as it was. `model` has only the
        rounds that have been updated.
    """

    def __init__(self, settings: Settings | None = None, model: Model | None = None) -> None:
        self.settings = dict(settings or {})
        self.blank = model is None
        self.model = model or Model(Schema(0), {"name": Params.objective}, np.full(1, 0.5, "f4"))
        self.collective: Collective = ALONE
        # The metrics of the last training or evaluation, which a metric that is set later joins.
        self.metrics_in_use: tuple[str, ...] = ()
        self.to_update: Model | None = None
        self._manual_run: ManualRun | None = None
        self._round_shown_with_drops: int | None = None
        self.release()

    def release(self) -> None:
        """Let go of the training data and of every cache."""
        self.end_manual_run()
        self._state: ModelState | None = None
        self._is_resolved = False
        self._trainer: Trainer | None = None
        self._evaluator: Evaluator | None = None
        self._evaluated: WeakSet[DMatrix] = WeakSet()

    def with_model(self, model: Model) -> "Learner":
        twin = Learner(self.settings, model)
        twin.blank, twin.metrics_in_use = self.blank, self.metrics_in_use
        if model.trees == self.model.trees:  # A slice cannot go on with an update.
            twin.to_update = self.to_update
        return twin

    def to_state(self) -> dict[str, Any]:
        """Return what a pickle holds. Models are in their file format, which outlives any class."""
        if not self.blank:
            self.state()
        state = {
            "version": _PICKLE_VERSION,
            "settings": self.settings,
            "model": None if self.blank else files.dumps(self.model, "ubj"),
            "attributes": self.model.attributes,
            "metrics_in_use": self.metrics_in_use,
        }
        return state | ({"to_update": files.dumps(self.to_update, "ubj")} if self.to_update else {})

    @classmethod
    def from_state(cls, saved: dict[str, Any]) -> "Learner":
        if saved["version"] > _PICKLE_VERSION:
            raise GlassboostError("This booster was pickled by a newer glassboost. Upgrade.")
        learner = cls(saved["settings"], saved["model"] and files.loads(saved["model"]))
        learner.model.attributes = dict(saved["attributes"])
        learner.metrics_in_use = saved.get("metrics_in_use", ())
        learner.to_update = files.loads(saved["to_update"]) if "to_update" in saved else None
        return learner

    def load(self, model: Model) -> None:
        kept = {name: value for name, value in self.settings.items() if name not in _OF_ONE_MODEL}
        self.settings = settings_for_model(kept, model) | settings_of_model(model)
        if model.is_dart:
            self.settings["booster"] = "dart"
        if has_default_max_delta_step(model):
            del self.settings["max_delta_step"]
        self.model, self.blank, self.to_update = model, False, None
        self.release()

    def configure(self, changes: Settings) -> None:
        """Apply parsed parameters. As in XGBoost, metrics add up and the rest is replaced."""
        if not self.blank:
            _check_shape(self.model, changes)
            if "base_score" in changes:
                self._replace_base_score(changes["base_score"])
            self.model.unknown = tuple(name for name in self.model.unknown if name not in changes)
        if "tree_method" in changes and self.settings.get("updater", ())[:1] in _GROWERS:
            del self.settings["updater"]  # It would override the later choice.
        metrics, added = self.settings.get("eval_metric", ()), changes.get("eval_metric", ())
        if added and not (self.settings | changes).get("disable_default_eval_metric"):
            metrics = metrics or self.metrics_in_use
        metrics += added
        self.settings |= changes | {"eval_metric": tuple(dict.fromkeys(metrics))}
        self._is_resolved = False

    def load_biases(self, block: dict[str, Any]) -> None:
        """Take the position biases of a configuration's `objective` block, if it has any."""
        if block.get("ti+") and not self.blank:
            self.state()
            self.model.objective = with_biases_of(stored_biases(block), self.model.objective)

    def state(self) -> ModelState:
        """Resolve the parameters, and hand any change of objective on to the model."""
        if self._state and self._is_resolved:
            return self._state
        schema = self.model.schema if self.model.schema.n_columns else None
        params = resolve({"nthread": get_config()["nthread"]} | self.settings, schema)
        block = make_objective(params).block()
        for name in params.eval_metric:
            make_metric(name, params)  # A misspelt name fails now, even with nothing to score.
        if self.blank:
            self._shape_placeholder(params)
        stored = self.model.objective
        if block != stored and params_of_block(block) != params_of_block(stored):
            self.model.objective = with_biases_of(stored, block)
            if self._trainer is None:
                self._state = None  # Cached margins start from the old objective's intercept.
        self.model.formulas, self.model.is_dart = params.formulas, params.booster == "dart"
        self._state = state = self._state or ModelState(self.model, params)
        state.configure(params)
        self._is_resolved = True
        return state

    def expect(self, data: DMatrix) -> None:
        """Check the columns of `data`. A blank learner takes them from the first that it sees."""
        if self.blank and not self.model.schema.n_columns:
            self.model.schema, self._is_resolved = data.schema, False
        check_features(self.model.schema, data.schema)

    def trainer(self, dtrain: DMatrix, custom_objective: bool) -> Trainer:
        """Return the trainer of `dtrain`, with the present parameters."""
        if self._updates != (self.to_update is not None):
            self.release()
        trainer = self._trainer
        if trainer and trainer.dtrain is dtrain and trainer.custom_objective == custom_objective:
            trainer.reconfigure(self.state().params)
            return trainer
        self._trainer = None
        self.model.require_complete("be trained further")
        self.expect(dtrain)
        if dtrain.max_bin not in (None, Params.max_bin) and "max_bin" not in self.settings:
            self.configure({"max_bin": dtrain.max_bin})
        data_facts.warn_if_unlike(self.model, dtrain, "the new training data")
        params, objective = self.state().params, self.state().objective
        block = None if custom_objective else objective.block()
        self.metrics_in_use = metric_names(params, objective)
        warn_of_unused(params, block, self.metrics_in_use)
        warn_of_other_booster(params)
        # A custom objective may have more outputs than labels, and as the placeholder has.
        is_shaped = not self.blank or (custom_objective and self.settings.get("num_target", 1) > 1)
        model, to_update = self.model, None
        if self._updates:
            check_can_update(to_update := self.to_update or model, params)
            model = model if self.to_update else model.select_rounds(range(0))
        trainer = Trainer(
            params,
            dtrain,
            model if is_shaped else None,
            max_bin=self.settings.get("max_bin"),
            custom_objective=custom_objective,
            collective=self.collective,
            to_update=to_update,
        )
        _check_shape(trainer.model, self.settings)
        trainer.model.attributes |= model.attributes
        self.model, self.blank, self.to_update = trainer.model, False, to_update
        if not self.model.schema.names and dtrain.schema.n_columns == self.model.schema.n_columns:
            self.model.schema = dataclasses.replace(self.model.schema, names=dtrain.schema.names)
        if to_update is None:  # Updated trees still send rows the ways that they first learned.
            data_facts.remember(self.model, dtrain, self.collective)
        self._trainer, self._state = trainer, trainer.state
        return trainer

    @property
    def _updates(self) -> bool:
        """A linear model warns that it does not read `process_type`."""
        return self.settings.get("process_type") == "update" and not self.model.linear

    def end_update(self) -> None:
        """Let go of the rounds that were not updated. Further rounds grow new trees."""
        if self._updates:
            self.to_update, self._is_resolved = None, False
            del self.settings["process_type"], self.settings["updater"]

    def manual_round(
        self, dtrain: DMatrix, custom_objective: bool
    ) -> AbstractContextManager[Trainer]:
        """Wrap a round of the user's own loop, so that the environment's listeners see it."""
        trainer = self.trainer(dtrain, custom_objective)
        if self._manual_run and not self._manual_run.continues_with(trainer):
            self.end_manual_run()
        if not trainer.is_watched and (listeners := environment_listeners(self.collective)):
            self._manual_run = ManualRun(self, trainer, listeners)
        return self._manual_run.round() if self._manual_run else nullcontext(trainer)

    def boost(self, dtrain: DMatrix, gradients: tuple[Any, Any]) -> None:
        """Add a round. As in XGBoost, dart drops trees only if the caller has left them out too."""
        with self.manual_round(dtrain, custom_objective=True) as trainer:
            is_shown = self.model.n_rounds in (0, self._round_shown_with_drops)
            if drops_trees(trainer.params) and not is_shown:
                warn(
                    "unused-parameter",
                    "This round drops no trees, in spite of `rate_drop` or `one_drop`. Compute the "
                    "gradients for `boost` from `predict(..., training=True)`.",
                )
                trainer.reconfigure(dataclasses.replace(trainer.params, skip_drop=1.0))
                self._is_resolved = False
            trainer.boost(gradients)

    def end_manual_run(self) -> None:
        run, self._manual_run = self._manual_run, None
        if run:
            run.end()

    def predictor(self, iteration_range: Any = (0, 0), training: bool = False) -> Predictor:
        """Only training and evaluation keep margins, so threads may predict side by side."""
        if not self.model.schema.n_columns:
            raise GlassboostError("This booster has no model yet. Train it, or load one.")
        state = self.state()
        cache = state.margins if self._trainer else None
        rounds = chosen_rounds(iteration_range, self.model.n_rounds)
        if self.model.linear:
            check_linear_rounds(rounds, self.model.n_rounds)
        processor, dropped = state.processor_to_predict(), None
        if training and drops_trees(state.params):
            dropped = next_drops(self.model, state.params)
            self._round_shown_with_drops = self.model.n_rounds
        return Predictor(
            self.model, state.objective, rounds, state.n_threads, cache, processor, dropped
        )

    def check_evals(self, evals: Evals) -> None:
        """Check evaluation sets, and warn once of each that is unlike the training data."""
        for data, name in evals:
            if data not in self._evaluated:
                self.expect(data)
                data_facts.warn_if_unlike(self.model, data, f"evaluation set {name!r}")
                self._evaluated.add(data)

    def evaluate(self, evals: Evals, metric: CustomMetric | None, on_margin: bool) -> Scores:
        """Score each set. A custom `metric` sees margins if `on_margin`, else predictions."""
        if not evals:
            return {}
        self.check_evals(evals)
        self._evaluator = self._evaluator or Evaluator(self.collective)
        evaluator, state = self._evaluator, self.state()
        params, objective, n_threads = state.params, state.objective, state.n_threads
        self.model.require_complete("predict")
        margin_of = self.predictor().margin if self.blank else state.held_margin
        sets = [(data, margin_of(data)) for data, _ in evals]
        found = evaluator.on_processor(state, sets)
        scores: Scores = {}
        custom: Scores = {}
        for (_, name), (data, held), known in zip(evals, sets, found, strict=True):
            margin = held if metric is None else np.asarray(held)
            try:
                values = evaluator.built_in(params, objective, data, margin, n_threads, known)
            except GlassboostError as error:
                raise GlassboostError(f"Evaluation set {name!r}: {error}") from None
            for key, value in values.items():
                scores[name, key] = value
            if metric is not None:
                seen = margin.copy() if on_margin else objective.transform(margin, n_threads)
                values = custom_scores(metric, seen, data)
                custom |= {(name, key): value for key, value in values.items()}
        return scores | custom

    def _shape_placeholder(self, params: Params) -> None:
        base_score = np.array(params.base_score or (0.5,), np.float32)
        n_outputs = max(params.num_class, self.settings.get("num_target", 1), len(base_score))
        n_outputs = max(n_outputs, make_objective(params).n_outputs(Meta(0)))
        self.model.base_score = np.resize(base_score, n_outputs)
        self.model.num_class = params.num_class
        self.model.num_parallel_tree = params.num_parallel_tree
        self.model.boost_from_average = params.base_score is None
        self.model.linear = None
        if params.booster == "gblinear":
            self.model.linear = Weights.zeros(self.model.schema.n_columns, self.model.n_outputs)

    def _replace_base_score(self, values: tuple[float, ...]) -> None:
        if len(values) not in (1, self.model.n_outputs):
            raise GlassboostError(
                f"`base_score` has {len(values)} values for {self.model.n_outputs} outputs."
            )
        base_score = np.resize(np.array(values, np.float32), self.model.n_outputs)
        if not np.array_equal(base_score, self.model.base_score):
            self.model.base_score, self.model.boost_from_average = base_score, False
            self.release()  # Every cached margin starts from the old intercept.


def _check_shape(model: Model, settings: Settings) -> None:
    if "booster" in settings and (settings["booster"] == "gblinear") != bool(model.linear):
        kind = "is linear (gblinear)" if model.linear else "has trees"
        raise GlassboostError(f"`booster` is {settings['booster']!r}, but the model {kind}.")
    actual = {
        "num_class": model.num_class,
        "num_target": 1 if model.num_class else model.n_outputs,
        "num_feature": model.schema.n_columns,
    }
    for name in ("quantile_alpha", "expectile_alpha"):
        if model.unknown and len(settings.get(name, ())) > model.n_outputs:
            raise GlassboostError(f"Give `{name}` when a dump is loaded: it sets the outputs.")
    for name, value in actual.items():
        if max(settings.get(name) or value, 1) != max(value, 1):
            raise GlassboostError(
                f"`{name}` is {settings[name]}, but the model and its data have {value}."
            )
