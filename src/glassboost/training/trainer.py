"""Boosting, one round at a time: gradients in, trees out, and events to whoever listens."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from glassboost.config import get_config
from glassboost.data.cuts import Cuts
from glassboost.data.dmatrix import DMatrix
from glassboost.data.spread import SpreadMatrix
from glassboost.events import Dispatcher, Listener
from glassboost.foundation.arrays import Array, Floats, on_host
from glassboost.foundation.collective import ALONE, Collective
from glassboost.foundation.errors import GlassboostError
from glassboost.foundation.params import Params
from glassboost.foundation.threads import thread_count
from glassboost.grow.backend import Held, Processor
from glassboost.grow.builder import RULES_VERSION, BuiltRound, ForcedTrees, Refit, RoundInputs
from glassboost.grow.gain_scale import GainScale
from glassboost.model.ensemble import Model
from glassboost.objectives import Task, make_objective
from glassboost.training.builders import Builders
from glassboost.training.custom_objectives import (
    GivenGradients,
    call_objective,
    check_reduced_gradient,
    split_width,
)
from glassboost.training.first_model import first_model
from glassboost.training.magnitudes import gain_scale_of, refuse_huge_input, refuse_huge_pairs
from glassboost.training.prediction import squeezed
from glassboost.training.run_events import RunEvents
from glassboost.training.state import ModelState
from glassboost.training.stopwatch import Stopwatch
from glassboost.training.strategies import make_boosting, strategy_of
from glassboost.training.stumps import warn_of_stumps

# (margin, DMatrix) -> (gradient, hessian), or an `objective.Objective`
CustomObjective = Callable[..., tuple[Any, Any]]

_NO_LISTENERS = Dispatcher()


class Trainer:
    """Grows `model` in place on `dtrain`, or else a new model that starts from its intercept.

    max_bin : None leaves the choice to the matrix
    cuts : grow on these, whatever the matrix's own are
    custom_objective : the caller brings the gradients, so labels are not checked
    rules_version : that of the trace whose rounds are to be grown again
    to_update : with process_type="update", the model whose next trees each round takes
    """

    def __init__(
        self,
        params: Params,
        dtrain: DMatrix,
        model: Model | None = None,
        *,
        max_bin: int | None = None,
        cuts: Cuts | None = None,
        custom_objective: bool = False,
        collective: Collective = ALONE,
        rules_version: int = RULES_VERSION,
        to_update: Model | None = None,
    ) -> None:
        self.dtrain, self.custom_objective = dtrain, custom_objective
        self._collective, self._rules_version = collective, rules_version
        self._stopwatch = Stopwatch(is_on=3 in (params.verbosity, get_config()["verbosity"]))
        self._to_update = to_update
        self._events: RunEvents | None = None
        self._pair_buffer: tuple[Processor, Held] | None = None

        _refuse_empty(dtrain, collective)
        objective = make_objective(params)
        self._task = Task(dtrain.meta, thread_count(params.nthread), collective)
        if not custom_objective:
            objective.validate(self._task)
        model = model or first_model(params, dtrain.schema, objective, self._task, custom_objective)
        self.state = ModelState(model, params, self._stopwatch)
        self.state.processor()  # An absent device is refused before the slow steps.
        self._refuse_other_outputs()
        self.state.margin(dtrain)
        self._builders = Builders(
            self.state, dtrain, max_bin, cuts, collective, rules_version, self._stopwatch
        )
        self._boosting = make_boosting(self._builders, self._to_update)
        self._prepared_for = params

    @property
    def model(self) -> Model:
        return self.state.model

    @property
    def params(self) -> Params:
        return self.state.params

    def reconfigure(self, params: Params) -> None:
        """Use `params` from the next round on. They must keep the outputs."""
        if params is self._prepared_for is self.state.params:
            return
        self.state.configure(params)
        self._boosting.prepare()
        if strategy_of(params) != strategy_of(self._prepared_for):
            self._boosting = make_boosting(self._builders, self._to_update)
        self._task.use_threads(self.state.n_threads)
        self._prepared_for = self.state.params
        if self._events:
            self._events.tell_params()

    def add_round(self, objective: CustomObjective | None) -> None:
        """Add one round, fitted to a user's function or else to the built-in objective."""
        self.boost(None if objective is None else self.custom_gradients(objective))

    def boost(
        self, gradients: GivenGradients | None = None, forced: ForcedTrees | None = None
    ) -> BuiltRound:
        """Add one round, fitted to the objective's gradients and hessians or to the given ones.

        forced : the round's trees, if they were grown elsewhere. Their events are emitted as usual.
        """
        state, iteration, processor = self.state, self.state.model.n_rounds, self.state.processor()
        self._follow_labels()
        refuses_huge_values = forced is None and self._rules_version > 1
        if refuses_huge_values and gradients is None:
            self._task.remember("no huge input", refuse_huge_input, state.objective, self._task)
        margin = processor.hold(state.margins.take(self.dtrain, state.n_threads, processor))
        if gradients is None:
            pairs, refit = self._built_in_gradients(processor, margin, iteration, forced)
        else:
            given = as_pairs(gradients, iteration, self._pair_shape)
            pairs, refit = processor.hold(given, self._room_for_pairs(processor)), None
        if refuses_huge_values and iteration == 0:
            refuse_huge_pairs(pairs, processor, self._collective)
        if self._events:
            self._events.round_begins(margin, pairs, self._task if gradients is None else None)

        inputs = RoundInputs(
            iteration,
            state.params,
            pairs,
            margin,
            self._events.dispatcher if self._events else _NO_LISTENERS,
            self._gain_scale(),
            refit,
            explain_roots=forced is None and iteration == 0,
            forced=forced,
            feature_weights=self.dtrain.meta.feature_weights,
            split_pairs=self._split_pairs(gradients[2:], pairs) if gradients else None,
        )
        built = self._boosting.add_round(inputs)
        if gradients is None and state.objective.learns_biases:
            state.model.objective = self._next_block
        state.margins.put(self.dtrain, margin)
        if built.trees and len(built.unsplit_roots) == len(built.trees):
            warn_of_stumps(built.unsplit_roots, inputs, self._task, gradients is not None)
        return built

    def custom_gradients(self, objective: CustomObjective) -> GivenGradients:
        """Return what a user's function gives for the next round."""
        margin = self._boosting.margin_to_fit(self.state.margin(self.dtrain))
        given = squeezed(np.array(margin)), self.dtrain
        return call_objective(objective, self.model.n_rounds, *given, self._collective)

    # Watching

    @contextmanager
    def watched_by(
        self, listeners: Sequence[Listener], evals: Sequence[tuple[DMatrix, str]] = ()
    ) -> Iterator[None]:
        """Send the events of the rounds inside the block, and those that frame a run."""
        error = None
        try:
            self.watch(listeners, evals)
            yield
            if self._events:
                self._events.run_ends()
            self._stopwatch.report()
        except BaseException as raised:
            error = raised
            raise
        finally:
            self.unwatch().finish(error)

    def watch(
        self, listeners: Sequence[Listener], evals: Sequence[tuple[DMatrix, str]] = ()
    ) -> None:
        """Start `listeners`, and send them the events up to the first round."""
        self._events = None
        peers = self.dtrain.peers if isinstance(self.dtrain, SpreadMatrix) else self._collective
        if dispatcher := Dispatcher(listeners, peers.rank if peers is not ALONE else None):
            self._events = RunEvents(
                dispatcher, self.state, self.dtrain, evals, self._collective, self.custom_objective
            )
            self._events.run_begins(self._boosting.binned, self._rules_version)

    def unwatch(self) -> Dispatcher:
        """Send no more events. Return the dispatcher, which is yet to finish."""
        events, self._events = self._events, None
        return events.dispatcher if events else Dispatcher()

    @property
    def is_watched(self) -> bool:
        return self._events is not None

    def end_round(self, scores: Mapping[str, Mapping[str, float]]) -> None:
        """Close the latest round for the listeners, given the metrics by evaluation set."""
        if self._events:
            self._events.round_ends(scores)

    # The steps of a round

    def _follow_labels(self) -> None:
        """The matrix may have been given other labels or weights since the last round."""
        if self._task.meta is not self.dtrain.meta:
            task = Task(self.dtrain.meta, self.state.n_threads, self._collective)
            if not self.custom_objective:
                self.state.objective.validate(task)
            self._task = task

    @property
    def _pair_shape(self) -> tuple[int, int, int]:
        return self.model.n_outputs, self.dtrain.meta.n_rows, 2

    def _split_pairs(self, reduced: GivenGradients, full: Held) -> Held | None:
        if not reduced:
            return None
        n_outputs, n_rows, _ = self._pair_shape
        width = split_width(reduced, n_rows)
        pairs = as_pairs(reduced, self.model.n_rounds, (width, n_rows, 2), "`split_grad`")
        if width == n_outputs and not self._task.anywhere((pairs != np.asarray(full)).any()):
            return None  # Nothing is reduced, so any kind of tree will do.
        check_reduced_gradient(width, n_outputs, self.params)
        if self._events:
            self._events.gradient_reduced(pairs)
        return self.state.processor().hold(pairs)

    def _built_in_gradients(
        self, processor: Processor, margin: Held, iteration: int, forced: ForcedTrees | None
    ) -> tuple[Held, Refit | None]:
        objective = (forced and forced.objective) or self.state.objective
        if forced and forced.fitted_margin is not None:
            margin = processor.hold(forced.fitted_margin)
        else:
            margin = self._boosting.margin_to_fit(margin)
        pairs, refit = self._room_for_pairs(processor), None
        if objective.refits_leaves:  # On the host, as its gradients are.
            margin = np.array(margin)
            refit = partial(objective.refit_leaves, margin, self._task)
        if objective.learns_biases:
            pairs = processor.hold(self._debiased_pairs(np.asarray(margin), iteration), pairs)
        else:
            processor.gradient(objective, margin, self._task, iteration, pairs)
        factors = self._gain_scale().pair_factors
        if factors is not None and objective is self.state.objective:
            scaled = np.asarray(pairs) * factors.astype(np.float32)[:, None, None]
            pairs = processor.hold(scaled, pairs)
        return pairs, refit

    def _room_for_pairs(self, processor: Processor) -> Held:
        if self._pair_buffer is None or self._pair_buffer[0] is not processor:
            self._pair_buffer = processor, processor.empty(self._pair_shape, np.float32)
        return self._pair_buffer[1]

    def _debiased_pairs(self, margin: Floats, iteration: int) -> Floats:
        """The model gets the new biases only with the round, which may yet fail."""
        objective, pairs = self.state.objective, np.empty(self._pair_shape, np.float32)
        block = self.model.objective if iteration else objective.block()
        self._next_block = objective.debiased_gradient(margin, self._task, iteration, block, pairs)
        return pairs

    def _gain_scale(self) -> GainScale:
        key = "gain scale", type(self.state.objective)
        return self._task.remember(key, self._measure_gain_scale)

    def _measure_gain_scale(self) -> GainScale:
        if self._rules_version == 1:
            return GainScale.plain(self.model.n_outputs)
        objective, n_outputs = self.state.objective, self.model.n_outputs
        return gain_scale_of(objective, self._task, n_outputs, self.custom_objective)

    def _refuse_other_outputs(self) -> None:
        wanted = self.state.objective.n_outputs(self.dtrain.meta)
        if not self.custom_objective and wanted != self.model.n_outputs:
            raise GlassboostError(
                f"The model has {self.model.n_outputs} outputs, but these labels and parameters "
                f"call for {wanted}."
            )


def _refuse_empty(dtrain: DMatrix, collective: Collective) -> None:
    n_rows = int(collective.allreduce(np.array([dtrain.meta.n_rows]))[0])
    if not n_rows or not dtrain.schema.n_columns:
        raise GlassboostError(
            f"The training matrix is empty: {n_rows} rows and {dtrain.schema.n_columns} columns."
        )


def as_pairs(
    gradients: GivenGradients, iteration: int, shape: tuple[int, ...], source: str = "the objective"
) -> Floats:
    """Return a custom objective's result in `shape`, which is (outputs, rows, 2)."""
    out, (n_outputs, n_rows, _) = np.empty(shape, np.float32), shape
    for half, name in enumerate(("gradient", "hessian")):
        try:
            values: Array = np.asarray(on_host(gradients[half]), np.float64)
        except (TypeError, ValueError, IndexError):
            raise GlassboostError(
                f"In round {iteration}, {source} did not return a numeric {name}. "
                "It must return two arrays: gradients and hessians."
            ) from None
        if values.shape not in (
            (n_rows, n_outputs),
            (n_rows * n_outputs,),
            (n_rows * n_outputs, 1),
        ):
            raise GlassboostError(
                f"In round {iteration}, {source}'s {name} has shape {values.shape}, "
                f"but the model needs {(n_rows, n_outputs)}: one value for each row and output."
            )
        with np.errstate(over="ignore"):  # The tree builder names the row of an infinity.
            out[:, :, half] = values.reshape(n_rows, n_outputs).T
    return out
